//! Adds a function to a stack file's text, and leaves every other byte as it is.

use std::path::Path;

use super::fields::Reader;
use super::yaml::{self, Entry, Node, Value};
use super::{Severity, Surroundings};

const EMPTY_STACK: &str =
    "version: 1.0\nprovider:\n  name: openfaas\n  gateway: http://127.0.0.1:8080\nfunctions:\n";

/// A function to add. Its name and `lang` must be valid, so that neither needs escapes.
pub struct NewFunction<'a> {
    pub name: &'a str,
    pub lang: &'a str,
}

impl NewFunction<'_> {
    /// The image is for `faas-cli build`. qfaas runs the source.
    fn lines(&self, indent: &str, step: &str, newline: &str) -> String {
        let Self { name, lang } = self;
        let is_typed = name.starts_with(|c: char| c.is_ascii_digit())
            || ["null", "true", "false", "yes", "no", "on", "off", "y", "n"].contains(name);
        let key = if is_typed { format!("\"{name}\"") } else { name.to_string() };
        let fields = [format!("lang: {lang}"), format!("handler: ./{name}"), format!("image: {name}:latest")];
        fields
            .iter()
            .fold(format!("{indent}{key}:{newline}"), |text, field| text + indent + step + field + newline)
    }
}

/// Returns the file's new content. An error is a sentence for the user.
pub fn add_function(
    file: &Path,
    bytes: &[u8],
    function: &NewFunction,
    surroundings: &dyn Surroundings,
) -> Result<Vec<u8>, String> {
    let parse = |bytes: &[u8]| {
        let mut reader = Reader::new(file, surroundings);
        yaml::parse(bytes, &mut reader).ok_or_else(|| {
            let errors = reader.findings.iter().filter(|finding| finding.severity == Severity::Error);
            errors.map(ToString::to_string).collect::<Vec<_>>().join("\n")
        })
    };
    let before = parse(bytes)?;
    let functions = entries(&before).iter().find(|entry| entry.key == "functions");
    if let Some(taken) = functions.and_then(|all| entries(&all.node).iter().find(|f| f.key == function.name))
    {
        let (file, line) = (file.display(), taken.line);
        return Err(format!("{file}:{line} already has a function {}: choose another name", function.name));
    }
    let text = yaml::decode(bytes).unwrap_or_default();
    // Text is edited by lines, and YAML has more forms than that. Reading the result again proves the edit.
    let mut edited =
        [true, false].into_iter().map(|tidy| encode(&insert(&text, &before, function, tidy), bytes));
    edited.find(|bytes| parse(bytes).is_ok_and(|after| only_adds(&before, after, function.name))).ok_or_else(
        || {
            let lines = function.lines("  ", "  ", "\n");
            format!(
                "cannot add to {} as it is laid out: put these lines under \"functions\"\n{lines}",
                file.display()
            )
        },
    )
}

/// With `tidy`, blank lines and comments after the last function stay with what follows them.
fn insert(text: &str, root: &Node, function: &NewFunction, tidy: bool) -> String {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<_> = text.split_inclusive('\n').map(str::to_owned).collect();
    if let Some(last) = lines.last_mut().filter(|last| !last.ends_with('\n')) {
        last.push_str(newline);
    }
    let is_content = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let indent_of = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let found = entries(root).iter().find(|entry| entry.key == "functions");
    let Some((start, functions)) =
        found.map(|entry| (entry.line as usize, entry)).filter(|(at, _)| (1..=lines.len()).contains(at))
    else {
        let head = if entries(root).is_empty() { EMPTY_STACK } else { "functions:\n" };
        return lines.concat() + &head.replace('\n', newline) + &function.lines("  ", "  ", newline);
    };

    let heading = &mut lines[start - 1];
    let margin = indent_of(heading);
    if entries(&functions.node).is_empty()
        && let Some(empty) = [" {}", " null", " ~"].into_iter().find(|empty| heading.contains(empty))
    {
        *heading = heading.replacen(empty, "", 1);
    }
    let inside = lines[start..].iter().take_while(|line| !is_content(line) || indent_of(line) > margin);
    let mut indents = inside.clone().filter(|line| is_content(line)).map(|line| indent_of(line));
    let indent = indents.next().unwrap_or(margin + 2);
    let step = indents.find(|deeper| *deeper > indent).map_or(indent - margin, |deeper| deeper - indent);
    let mut end = start + inside.count();
    while tidy && end > start && (lines[end - 1].trim().is_empty() || lines[end - 1].starts_with('#')) {
        end -= 1;
    }
    lines.insert(end, function.lines(&" ".repeat(indent), &" ".repeat(step), newline));
    lines.concat()
}

/// In the encoding of `original`.
fn encode(text: &str, original: &[u8]) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match original {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => marked.into_bytes(),
        _ => text.into(),
    }
}

fn only_adds(before: &Node, mut after: Node, name: &str) -> bool {
    let Value::Map(top) = &mut after.value else { return false };
    let Some(Value::Map(functions)) =
        top.iter_mut().find(|e| e.key == "functions").map(|e| &mut e.node.value)
    else {
        return false;
    };
    let Some(added) = functions.iter().position(|entry| entry.key == name) else { return false };
    functions.remove(added);
    entries(before)
        .iter()
        .all(|old| top.iter().any(|new| old.key == new.key && says_the_same(&old.node, &new.node)))
}

fn says_the_same(old: &Node, new: &Node) -> bool {
    match (&old.value, &new.value) {
        (Value::Text(old), Value::Text(new)) => old == new,
        (Value::List(old), Value::List(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| says_the_same(old, new))
        }
        (Value::Null | Value::Map(_), Value::Null | Value::Map(_)) => {
            let (old, new) = (entries(old), entries(new));
            old.len() == new.len()
                && old
                    .iter()
                    .zip(new)
                    .all(|(old, new)| old.key == new.key && says_the_same(&old.node, &new.node))
        }
        _ => false,
    }
}

fn entries(node: &Node) -> &[Entry] {
    match &node.value {
        Value::Map(entries) => entries,
        _ => &[],
    }
}
