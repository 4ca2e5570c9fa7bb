//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use std::collections::BTreeSet;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use self::check::{Check, check, parts, text};
use crate::function::FunctionId;
use crate::openfaas::{FunctionSpec, Resources};
use crate::policy::Policy;
use crate::settings::{SettingKind, Settings, conflicting_limits};
use crate::stack::{self, NewFunction, Surroundings};
use crate::upstream::UpstreamUrl;
use crate::{callers, command, duration};

const SETTINGS: [&str; 3] = [
    "com.openfaas.scale.min 2\ncom.openfaas.scale.max 9\ncom.openfaas.scale.factor 20\n\
     com.openfaas.scale.zero true\ncom.openfaas.scale.zero-duration 5m\ncom.qfaas.rate-limit 10\n\
     com.qfaas.rate-period 1m\ncom.qfaas.rate-burst 3\ncom.qfaas.max-waiting 0\n\n\n\n",
    "com.openfaas.scale.type cpu\ncom.openfaas.scale.target-proportion 0.9\ncom.qfaas.isolation sandbox\n\n\
     com.qfaas.callers a, b.shop\ncom.qfaas.sandbox.egress a.test:443,192.0.2.1:80\n\
     com.qfaas.sandbox.files ./lib,data/a.db\ncom.openfaas.ready.http.path ready?a=%20\n\n",
    "com.qfaas.confidential true\n\ncom.qfaas.confidential.address 192.0.2.1:8444\n\
     com.openfaas.retry.codes 429,503\ncom.openfaas.retry.max_wait 2m\n\n\
     mode http\nupstream_url http://127.0.0.1:3000\nexec_timeout 90\nwrite_timeout 5s\nmax_inflight 4",
];

const STACKS: [&str; 2] = [
    "version: 1.0\nprovider:\n  name: openfaas\nx-env: &env\n  a: 1.10\nfunctions:\n  one:\n    fprocess: cat\n\
     \x20   environment:\n      <<: *env\n      b: \"${V:-x}\"\n    secrets: [key]\n  # The end.\n",
    "configuration:\n  copy: [./common]\nfunctions:\n  two:\n    lang: python3-http\n    handler: ./two\n\
     \x20   namespace: ${UNSET:-shop}\n    limits: {memory: 128Mi}\n    labels:\n      com.openfaas.scale.min: 2\n",
];

pub fn checks() -> Vec<Check> {
    let references =
        ["${V^^}-${V:1:2}\na: b # c", "'${U:-${V//a/b}}'\n\"a\"\n- b", "${V##*/}$$ $${V%.*}\na/${b}.c"];
    vec![
        check("duration", durations, &["30", "1m05s", "0.5ms", "1h2us3µs4ns"]),
        check("quantity", quantities, &["128Mi", "100m", "0.5", "1e3", "2G"]),
        check("function-name", names, &["echo", "a-1.shop"]),
        check("command", commands, &["tr -d \\n", "sh -c 'echo \"$a\"' --b=\"c d\""]),
        check("upstream-url", upstream_urls, &["http://127.0.0.1:5000", "http://[::1]/a/", "http://a"]),
        check("labels", settings, &SETTINGS),
        check("stack-file", stack_files, &STACKS),
        check("stack-variables", variables, &references),
    ]
}

fn durations(input: &[u8]) -> Option<()> {
    let read = duration::parse(text(input)?).ok()?;
    assert!(input.iter().any(u8::is_ascii_digit) && Instant::now().checked_add(read).is_some());
    // Errors show durations in this form, for people to copy. Half keeps rounding away from the limit.
    let half = read / 2;
    let again = duration::parse(&format!("{half:?}")).expect("its own spelling");
    assert!(again.abs_diff(half) <= Duration::from_nanos(half.as_secs() >> 20), "{again:?} for {half:?}");
    Some(())
}

fn quantities(input: &[u8]) -> Option<()> {
    let limits =
        |text: &str| Resources { memory: Some(text.into()), cpu: Some(text.into()), ..<_>::default() };
    let written = limits(text(input)?);
    assert_eq!(written.memory_bytes().is_ok(), written.cpu_millis().is_ok());
    let (bytes, millis) = (written.memory_bytes().ok()??, written.cpu_millis().ok()??);
    assert!(bytes > 0 && millis > 0 && !input.trim_ascii().starts_with(b"-"));
    if millis < 1 << 50 {
        assert_eq!(limits(&format!("{millis}m")).cpu_millis(), Ok(Some(millis)));
    }
    Some(())
}

fn names(input: &[u8]) -> Option<()> {
    let id = FunctionId::parse(text(input)?).ok()?;
    let full = id.to_string();
    assert!(full.as_bytes().starts_with(input) && full.matches('.').count() == 1);
    assert!(full.parse::<http::uri::Authority>().is_ok_and(|name| name.host() == full.to_lowercase()));
    assert_eq!(FunctionId::parse(&full), Ok(id));
    Some(())
}

fn commands(input: &[u8]) -> Option<()> {
    let words = command::split(text(input)?)?;
    assert_eq!(command::split(&command::join(words.iter().map(String::as_str))), Some(words));
    Some(())
}

fn upstream_urls(input: &[u8]) -> Option<()> {
    let url: UpstreamUrl = text(input)?.parse().ok()?;
    assert!(!url.host.is_empty() && url.port != 0);
    let host = if url.host.contains(':') { format!("[{}]", url.host) } else { url.host.clone() };
    assert_eq!(format!("http://{host}:{}{}", url.port, url.path_prefix).parse(), Ok(url));
    Some(())
}

/// Labels, annotations and variables, with an empty line between them.
fn settings(input: &[u8]) -> Option<()> {
    let mut maps = text(input)?.split("\n\n").map(|lines| {
        lines.lines().filter_map(|line| line.split_once(' ')).map(|(k, v)| (k.into(), v.into())).collect()
    });
    let (labels, annotations, env_vars) = (maps.next()?, maps.next()?, maps.next()?);
    let spec = FunctionSpec { labels, annotations, env_vars, ..FunctionSpec::default() };

    // A gateway uses the policy even where the labels have mistakes.
    let (policy, _) = Policy::read(&spec);
    let (min, max) = (policy.scaling.min, policy.scaling.max);
    assert!(min >= 1 && (min..=max).contains(&policy.scaling.after_alert(min, true)));
    let sent = serde_json::to_vec(&policy).expect("a policy in JSON");
    assert_eq!(serde_json::from_slice(&sent).ok(), Some(policy));
    let callers = callers::read(&FunctionId::parse("f").ok()?, &spec);
    assert!(callers != Ok(None) || !spec.annotations.contains_key(callers::ANNOTATION));

    // A stack file finds a mistake's line by its key.
    let read = Settings::read(&spec);
    for mistake in conflicting_limits(&spec).iter().chain(read.as_ref().err().into_iter().flatten()) {
        let written = match mistake.kind {
            SettingKind::Label => &spec.labels,
            SettingKind::Annotation => &spec.annotations,
            SettingKind::Variable => &spec.env_vars,
        };
        assert!(written.contains_key(&mistake.key), "{mistake}");
    }
    let Settings { openings, probes, .. } = read.ok()?;
    let mut steps = openings.files.iter().flat_map(|file| file.components());
    assert!(steps.all(|step| matches!(step, Component::Normal(_))));
    assert!(openings.egress.iter().all(|place| place.to_string().parse().as_ref() == Ok(place)));
    for probe in probes.into_iter().flat_map(|probes| [probes.ready, probes.health]) {
        assert!(probe.path.parse::<http::Uri>().is_ok_and(|uri| uri.host().is_none()), "{}", probe.path);
        assert!(!probe.period.is_zero() && probe.failures > 0);
    }
    Some(())
}

/// A stack file, and the value of `V`. Every path exists, and no other can be read.
struct Project<'a>(&'a [u8], &'a str);

impl Project<'_> {
    const FILE: &'static str = "stack.yml";

    fn load(&self) -> Result<stack::Stack, Vec<stack::Finding>> {
        stack::load(Path::new(Self::FILE), self)
    }
}

impl Surroundings for Project<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        (path == Path::new(Self::FILE)).then(|| self.0.to_vec()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(Path::new("/app").join(path))
    }

    fn variable(&self, name: &str) -> Option<String> {
        (name == "V").then(|| self.1.to_owned())
    }
}

fn stack_files(input: &[u8]) -> Option<()> {
    let project = Project(input, "a: é");
    let loaded = project.load();
    let lines = input.iter().filter(|byte| b"\r\n".contains(byte)).count() as u64 + 1;
    for finding in loaded.as_ref().map_or_else(|findings| findings, |stack| &stack.warnings) {
        // The end of a file may count as the line after its last.
        assert!(finding.line.is_none_or(|line| line <= lines + 1), "{finding}");
    }
    let new = NewFunction { name: "added", lang: "node22" };
    let edited = stack::add_function(Path::new(Project::FILE), input, &new, &project);

    let functions = loaded.ok()?.functions;
    assert!(
        functions.iter().all(|function| function.way().is_some() && Settings::read(&function.spec).is_ok())
    );
    assert_eq!(functions.iter().map(|function| &function.id).collect::<BTreeSet<_>>().len(), functions.len());
    if let Ok(edited) = edited {
        let after = Project(&edited, project.1).load().expect("the edited file").functions;
        assert!(functions.iter().all(|old| after.contains(old)) && after.len() == functions.len() + 1);
    }
    Some(())
}

/// A value as the file has it, then that of the variable, which can change no structure.
fn variables(input: &[u8]) -> Option<()> {
    let [written, value] = parts::<2>(input).filter(|[written, _]| !written.contains('\r'))?;
    let file =
        format!("functions:\n  f:\n    image: i\n    environment:\n      a: ${{V}}\n      b: {written}\n");
    let stack = Project(file.as_bytes(), value).load().ok()?;
    let [function] = &stack.functions[..] else { panic!("{} functions", stack.functions.len()) };
    assert_eq!(function.spec.env_vars["a"], value);
    assert!(function.spec.env_vars.keys().all(|name| name == "a" || name == "b"));
    Some(())
}
