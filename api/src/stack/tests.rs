use super::*;
use crate::definition::{Template, Way};

/// A folder `/app` with a handler, two environment files and one stack file.
struct Project(Vec<u8>);

impl Surroundings for Project {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        match path.to_str().unwrap() {
            "stack.yml" => Ok(self.0.clone()),
            "good.yml" => Ok(b"environment:\n  shared: file\n  port: 080\n".into()),
            "/app/hello/handler.py" => Ok(b"key = open('/var/openfaas/secrets/key').read()".into()),
            "bad.yml" => Ok(b"environment:\n  a: b\n  exec_timeout: soon\n".into()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        let path: PathBuf = Path::new("/app").join(path).components().collect();
        let exists =
            ["/app", "/app/empty", "/app/hello", "/app/hello/handler.py"].contains(&path.to_str().unwrap());
        if exists { Ok(path) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn variable(&self, name: &str) -> Option<String> {
        let known = [("AWKWARD", "a: b # c\n\"d\" ${e}"), ("EMPTY", ""), ("NAME", "shop")];
        known.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
    }
}

fn read(text: impl Into<Vec<u8>>) -> Result<Stack, Vec<Finding>> {
    load(Path::new("stack.yml"), &Project(text.into()))
}

/// A stack whose line 3 is the first of `body`.
fn one_function(body: &str) -> String {
    body.lines().fold("functions:\n  f:\n".to_owned(), |text, line| format!("{text}    {line}\n"))
}

fn variables(environment: &str) -> BTreeMap<String, String> {
    let stack = read(one_function(&format!("fprocess: env\n{environment}"))).unwrap();
    stack.functions[0].spec.env_vars.clone()
}

#[test]
fn scalars_keep_their_written_text() {
    for written in [
        "true",
        "no",
        "On",
        "01234",
        "1.10",
        "0x1F",
        "0o17",
        "1e3",
        "1e999",
        "+1",
        "1_000",
        ".inf",
        ".NaN",
        "-0",
        "2001-01-01",
        "12:30",
        "123456789012345678901234567890123456789012345",
        "é",
    ] {
        let found = variables(&format!("environment:\n  é: &a {written} # why\n  b: *a\n  {written}0: x"));
        assert_eq!((found["é"].as_str(), found["b"].as_str()), (written, written));
        assert!(found.contains_key(&format!("{written}0")), "{found:?}");
    }
}

#[test]
fn null_means_absent() {
    let found = variables("limits: ~\nlabels:\nsecrets: null\nenvironment: {a: null, b: , c: 'null', d: ''}");
    assert_eq!(found, [("c".into(), "null".into()), ("d".into(), String::new())].into());
}

#[test]
fn windows_encodings_read_the_same() {
    let text = one_function("fprocess: cat\nenvironment:\n  zip: 01234\n  poem: |\n    é\n    b");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(read(bytes).unwrap().functions, read(text.clone()).unwrap().functions);
    }
}

#[test]
fn many_functions_merge_one_anchor_and_keep_their_order() {
    let mut text = "x-base: &base\n  fprocess: cat\n  environment: {v: 1.10}\nfunctions:\n".to_owned();
    text += "  own: {fprocess: env, <<: *base}\n";
    text.extend((0..300).map(|n| format!("  f{n}:\n    <<: *base\n")));
    let stack = read(text).unwrap();
    assert_eq!(stack.warnings, []);
    assert_eq!(stack.functions[0].command(), Some("env"));
    assert_eq!(stack.functions[300].id.name(), "f299");
    assert_eq!(stack.functions[300].spec.env_vars["v"], "1.10");
}

#[test]
fn variables_expand_whatever_they_hold() {
    for (written, expected) in [
        ("${AWKWARD}", "a: b # c\n\"d\" ${e}"),
        ("'<${NAME:-x}${NAME}>'", "<shopshop>"),
        ("${UNSET:-http://a:1/b}", "http://a:1/b"),
        ("${EMPTY:-007}", "007"),
        ("${UNSET:-${NAME}}", "shop"),
        ("${UNSET:-}", ""),
        ("${UNSET:-#fff, a: b *}", "#fff, a: b *"),
        ("${UNSET:-{\"a\": [1]}}", "{\"a\": [1]}"),
        ("${UNSET:-\"a b\"}", "a b"),
        ("\"${UNSET:-'a'\\n}\"", "'a'\n"),
        ("${EMPTY-a}${EMPTY:=b}${UNSET=c}${NAME:+d}${UNSET:+e}${NAME:?}", "bcdshop"),
        ("${NAME^} ${NAME^^} ${NAME:1:2} ${NAME:9}.", "Shop SHOP ho ."),
        ("${NAME#s} ${NAME##*o} ${NAME%p} ${NAME%%h*} ${NAME//o/\\/}", "hop p sho s sh/p"),
        ("'$NAME $$ $${NAME} \u{e000}0\u{e000}'", "$NAME $$ ${NAME} \u{e000}0\u{e000}"),
    ] {
        assert_eq!(variables(&format!("environment: {{v: {written}}} # ${{?}}"))["v"], expected);
    }
}

#[test]
fn an_environment_file_beats_inline_values() {
    let found = variables("environment: {shared: inline, own: x}\nenvironment_file: [./good.yml]");
    assert_eq!([&found["shared"], &found["own"], &found["port"]], ["file", "x", "080"]);
}

#[test]
fn source_comes_before_an_image_unless_it_is_built_elsewhere() {
    let stack = read(one_function("lang: python3-http-debian\nhandler: .\\hello\nimage: a/b")).unwrap();
    let source = stack.functions[0].source.as_ref().unwrap();
    assert_eq!((source.template, source.handler.to_str()), (Template::Python3Http, Some("/app/hello")));
    let stack =
        read(one_function("lang: python3-http\nhandler: gone\nimage: a/b\nskip_build: true")).unwrap();
    assert_eq!(stack.functions[0].way(), Some(Way::Image("a/b")));
}

#[test]
fn warnings_name_their_line() {
    for (body, expected) in [
        ("image: a\nenviroment: {}", "did you mean \"environment\"?"),
        ("image: a\nenv: {}", "did you mean \"environment\"?"),
        ("image: a\nlimits: {ram: 1}", "\"ram\" is not a key of limits"),
        ("image: a\nlang: go", "needs its image"),
        ("lang: python3-http\nsecrets: [key]\nhandler: hello", "the folder in QFAAS_SECRETS_DIR"),
        ("image: a\nlabels: {a: '${UNSET}'}", "UNSET is not set"),
    ] {
        let warning = read(one_function(body)).unwrap().warnings[0].to_string();
        assert!(warning.starts_with("stack.yml:4: warning: ") && warning.contains(expected), "{warning}");
    }
}

#[test]
fn errors_name_file_line_and_cause() {
    let f = |body| one_function(body).into_bytes();
    for (text, place, cause) in [
        (f("fprocess: cat\nfprocess: env"), "stack.yml:4", "fprocess"),
        (f("fprocess: cat\n  labels: {}"), "stack.yml:4", "not valid YAML"),
        (f("fprocess: cat\nlabels: *missing"), "stack.yml:4", "not valid YAML"),
        (b"functions:\n\tf:\n\t\timage: a".into(), "stack.yml:2", "not tabs"),
        (b"functions:\n  f:\n    image: caf\xe9".into(), "stack.yml:3", "UTF-8"),
        (b"functions:\n  My_Fn:\n    image: a".into(), "stack.yml:2", "lower-case"),
        (b"functions:\n  ${NAME}: {image: a}\n  shop: {image: b}".into(), "stack.yml:3", "also on line 2"),
        (b"functions:\n  - f".into(), "stack.yml:2", "must be a mapping"),
        (b"```yaml\nfunctions:\n```".into(), "stack.yml:1", "Markdown"),
        (f("image:\u{a0}a\nlang: go"), "stack.yml:3", "no-break"),
        (f("fprocess: echo a: b"), "stack.yml:3", "quote a value"),
        (b"version: 3\nfunctions:".into(), "stack.yml:1", "version"),
        (b"provider:\n  name: aws\nfunctions:".into(), "stack.yml:2", "openfaas"),
        (b"services: {}".into(), "stack.yml:1", "no \"functions\""),
        (Vec::new(), "stack.yml", "no \"functions\""),
        (f(""), "stack.yml:2", "nothing to run"),
        (f("image: a\nnamespace: A"), "stack.yml:4", "namespace"),
        (f("lang: cobol\nhandler: hello"), "stack.yml:3", "python3-http"),
        (f("lang: python3-http"), "stack.yml:3", "needs \"handler\""),
        (f("lang: python3-http\nhandler: ./gone"), "stack.yml:4", "./gone"),
        (f("lang: python3-http\nhandler: empty"), "stack.yml:4", "handler.py"),
        (f("fprocess: sh -c 'echo"), "stack.yml:3", "never closed"),
        (f("fprocess: ${UNSET:?name a command}"), "stack.yml:3", "UNSET is not set: name a command"),
        (f("fprocess: ${NAME#s?}"), "stack.yml:3", "cannot expand"),
        (f("image: a\nsecrets: ${UNSET:-[a, b]}"), "stack.yml:4", "looks like a list"),
        (f("fprocess: [cat]"), "stack.yml:3", "single value"),
        (f("fprocess: echo ${A@b}"), "stack.yml:3", "cannot expand ${A@b}"),
        (f("image: a\nenvironment:\n  - A=b"), "stack.yml:5", "must be a mapping"),
        (
            f("image: a\nenvironment:\n  v: ${AWKWARD}\n  exec_timeout: 5 min"),
            "stack.yml:6",
            "not a duration",
        ),
        (f("image: a\nlabels:\n  com.openfaas.scale.min: two"), "stack.yml:5", "not a count"),
        (f("image: a\nreadonly_root_filesystem: maybe"), "stack.yml:4", "true or false"),
        (f("image: a\nenvironment_file:\n  - gone.yml"), "stack.yml:5", "gone.yml"),
        (f("image: a\nenvironment_file: bad.yml"), "bad.yml:3", "not a duration"),
    ] {
        let findings: Vec<_> = read(text).unwrap_err().iter().map(Finding::to_string).collect();
        let expected =
            |text: &String| text.starts_with(place) && text.contains(": error: ") && text.contains(cause);
        assert!(findings.iter().any(expected), "no {place} {cause} in {findings:#?}");
    }
}
