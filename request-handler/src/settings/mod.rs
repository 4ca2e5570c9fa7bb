//! The watchdog's variables, read once. Every mistake is reported, not only the first.

mod front;
mod modes;
mod reader;

use std::net::{Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use qfaas_api::watchdog::{
    CallLimit, FRONTED_VARIABLE, LISTEN_VARIABLE, METRICS_LISTEN_VARIABLE, Mode, Timeouts,
};
use qfaas_api::{pod, probes};

pub use self::front::fronts_a_watchdog;
pub use self::modes::{
    BUFFER_LIMIT_VARIABLE, ClassicSettings, CommandLine, HttpSettings, ModeSettings, Upstream,
};
pub use self::reader::{InvalidSettings, Reader};

const LOCK_FILE_VARIABLE: &str = "QFAAS_LOCK_FILE";

const DEFAULT_PORT: u16 = 8080;
const DEFAULT_METRICS_PORT: u16 = 8081;
const DEFAULT_LINE_BYTES: usize = 64 << 10;
/// What `log_buffer_size: -1` stands for.
const LONGEST_LINE_BYTES: usize = 16 << 20;

/// Who started the handler. It decides the defaults of whatever handlers on one host could fight over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A qfaas provider did, and gave it credentials.
    Worker,
    /// Anything else did, as it would start `fwatchdog`.
    Standalone,
}

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub mode: Mode,
    pub function: ModeSettings,
    pub call_limit: Option<CallLimit>,
    pub max_inflight: Option<NonZeroUsize>,
    pub probes: ProbeSettings,
    pub ports: PortSettings,
    pub logs: LogSettings,
    /// How long a standalone handler takes new calls after SIGTERM.
    pub healthcheck_interval: Option<Duration>,
    /// Limits that don't do what they seem to.
    pub conflicts: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeSettings {
    pub lock_file: Option<PathBuf>,
    pub suppress_lock: bool,
    pub ready_path: Option<Uri>,
    /// What the provider has read from the annotations.
    pub annotated: Option<probes::Probes>,
}

/// The ports that speak plain HTTP.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PortSettings {
    pub main: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogSettings {
    pub prefix: bool,
    /// A longer line is logged in parts.
    pub line_bytes: usize,
    pub access: bool,
    pub call_id: bool,
    /// Whether a failed call's answer quotes the function's standard error.
    pub quoted_in_errors: bool,
}

impl Settings {
    pub fn from_environment(role: Role) -> Result<Self, InvalidSettings> {
        match front::asked_for().filter(|_| role == Role::Worker) {
            Some(front) => Self::read(role, &|name| front::variable(&front, name)),
            None => Self::read(role, &environment),
        }
    }

    fn read(role: Role, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, InvalidSettings> {
        let reader = &mut Reader { variable, mistakes: Vec::new() };
        let mode = reader.read(&["mode"], str::parse);
        // In a pod nobody has seen the watchdog that it hides, and only the classic one's images name no mode.
        let is_in_pod = reader.text(FRONTED_VARIABLE).is_some_and(|place| place == pod::IN_POD);
        let mode = mode.or(is_in_pod.then_some(Mode::Classic));
        let mode = mode.unwrap_or_else(|| Mode::implied(|name| reader.text(name).is_some()));
        let function = ModeSettings::read(mode, reader);
        let timeouts = Timeouts::read(|name| reader.duration(name));
        reader.read(&["jwt_auth"], refuse_protection);
        let max_inflight = reader.parsed("max_inflight", "a number of calls (0 is no limit)");
        let probes = ProbeSettings {
            lock_file: lock_file(role, reader),
            suppress_lock: reader.switch("suppress_lock").unwrap_or(false),
            ready_path: reader.read(&["ready_path"], ready_path),
            annotated: reader.read(&[probes::VARIABLE], annotated_probes),
        };
        let (ports, logs) = (PortSettings::read(role, reader), LogSettings::read(role, reader));
        let healthcheck_interval = reader.duration("healthcheck_interval");
        match function {
            Some(function) if reader.mistakes.is_empty() => Ok(Self {
                mode,
                function,
                call_limit: timeouts.call_limit(mode),
                max_inflight: max_inflight.and_then(NonZeroUsize::new),
                probes,
                ports,
                logs,
                healthcheck_interval,
                conflicts: timeouts.conflicts(mode),
            }),
            _ => Err(InvalidSettings(std::mem::take(&mut reader.mistakes))),
        }
    }
}

impl PortSettings {
    fn read(role: Role, reader: &mut Reader) -> Self {
        let everywhere = |port| Some(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)));
        let (main, metrics) = match role {
            Role::Worker => (None, None),
            Role::Standalone => (
                everywhere(reader.parsed("port", "a port number").unwrap_or(DEFAULT_PORT)),
                everywhere(DEFAULT_METRICS_PORT),
            ),
        };
        let metrics = match reader.text(METRICS_LISTEN_VARIABLE).as_deref() {
            Some("off") => None,
            _ => reader.parsed(METRICS_LISTEN_VARIABLE, "off, or an address like 0.0.0.0:8081").or(metrics),
        };
        Self { main: reader.parsed(LISTEN_VARIABLE, "an address like 0.0.0.0:8080").or(main), metrics }
    }
}

impl LogSettings {
    /// A worker's provider stamps each line itself, and its gateway counts the calls.
    fn read(role: Role, reader: &mut Reader) -> Self {
        let standalone = role == Role::Standalone;
        let call_id = reader.switch("log_callid").unwrap_or(false);
        let line_bytes = match reader.parsed::<isize>("log_buffer_size", "a number of bytes, or -1") {
            None | Some(0) => DEFAULT_LINE_BYTES,
            Some(bytes) => usize::try_from(bytes).unwrap_or(usize::MAX).min(LONGEST_LINE_BYTES),
        };
        Self {
            prefix: reader.switch("prefix_logs").unwrap_or(standalone),
            line_bytes,
            access: reader.switch("QFAAS_ACCESS_LOG").unwrap_or(standalone || call_id),
            call_id,
            quoted_in_errors: reader.switch("QFAAS_LOG_IN_ERRORS").unwrap_or(!standalone),
        }
    }
}

/// Where `--run-healthcheck` looks. It needs none of the other settings.
pub fn standalone_lock_file() -> PathBuf {
    lock_file(Role::Standalone, &Reader { variable: &environment, mistakes: Vec::new() }).unwrap_or_default()
}

fn environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

fn lock_file(role: Role, reader: &Reader) -> Option<PathBuf> {
    let usual = || PathBuf::from(reader.text("TMPDIR").unwrap_or("/tmp".into())).join(".lock");
    reader.text(LOCK_FILE_VARIABLE).map(PathBuf::from).or_else(|| (role == Role::Standalone).then(usual))
}

fn ready_path(text: &str) -> Result<Uri, String> {
    format!("/{}", text.trim_start_matches('/'))
        .parse()
        .map_err(|_| format!("{text:?} is not a path like /ready"))
}

fn annotated_probes(text: &str) -> Result<probes::Probes, String> {
    serde_json::from_str(text)
        .map_err(|_| "it is the provider's: set the com.openfaas.ready.http annotations".into())
}

/// Anything but a clear "off" counts as on: a typing mistake must not leave the function open.
fn refuse_protection(text: &str) -> Result<(), String> {
    if text == "0" || text.eq_ignore_ascii_case("false") {
        return Ok(());
    }
    Err("this handler does not check tokens, and won't run the function unprotected: \
         check them in the function, then remove the setting"
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(role: Role, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, text)| text.to_string());
        Settings::read(role, &variable).map_err(|error| error.to_string())
    }

    #[test]
    fn a_command_is_enough() {
        let variables = [("fprocess", "sh -c 'echo a  b'"), ("mode", ""), ("jwt_auth", "false")];
        let settings = read(Role::Worker, &variables).unwrap();
        let ModeSettings::Streaming { command, .. } = settings.function else { panic!("not streaming") };
        assert_eq!(command.arguments, ["-c", "echo a  b"]);
        assert_eq!(settings.call_limit.unwrap().duration, Duration::from_secs(30));
    }

    #[test]
    fn only_a_standalone_handler_takes_the_shared_ports_and_lock_file() {
        let standalone = read(Role::Standalone, &[("fprocess", "cat")]).unwrap();
        let PortSettings { main, metrics } = standalone.ports;
        assert_eq!((main.unwrap().port(), metrics.unwrap().port()), (8080, 8081));
        assert_eq!(standalone.probes.lock_file, Some("/tmp/.lock".into()));

        let worker = read(Role::Worker, &[("fprocess", "cat"), ("port", "the function's own")]).unwrap();
        assert_eq!((worker.ports.main, worker.ports.metrics, worker.probes.lock_file), (None, None, None));
    }

    #[test]
    fn zero_lifts_a_limit() {
        let variables = [("fprocess", "cat"), ("exec_timeout", "0"), ("max_inflight", "0")];
        let settings = read(Role::Worker, &variables).unwrap();
        assert_eq!((settings.call_limit, settings.max_inflight), (None, None));
    }

    #[test]
    fn the_longer_names_win() {
        let variables = [
            ("mode", "http"),
            ("fprocess", "a"),
            ("function_process", "b"),
            ("upstream_url", "http://a"),
            ("http_upstream_url", "http://[::1]:81/api/"),
        ];
        let ModeSettings::Http(command, http) = read(Role::Worker, &variables).unwrap().function else {
            panic!("not http")
        };
        assert_eq!(command.program, "b");
        assert_eq!(
            http.upstream,
            Upstream::Url(qfaas_api::upstream::UpstreamUrl {
                host: "::1".into(),
                port: 81,
                path_prefix: "/api".into()
            })
        );
    }

    #[test]
    fn every_mistake_is_named() {
        let wrong = [
            ("mode", "afterburn"),
            ("exec_timeout", "soon"),
            ("max_inflight", "-1"),
            ("jwt_auth", "Yes"),
            ("port", "80800"),
            ("prefix_logs", "maybe"),
        ];
        let message = read(Role::Standalone, &wrong).unwrap_err();
        for name in wrong.iter().map(|(name, _)| *name).chain(["fprocess"]) {
            assert!(message.contains(name), "{name} in {message}");
        }
    }
}
