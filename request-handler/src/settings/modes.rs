//! The variables that belong to one mode.

use std::path::PathBuf;

use http::HeaderValue;
use qfaas_api::pod::FUNCTION_PORT_VARIABLE;
use qfaas_api::upstream::{self, UpstreamUrl};
use qfaas_api::watchdog::{Mode, UPSTREAM_VARIABLE};

use super::reader::Reader;

pub const BUFFER_LIMIT_VARIABLE: &str = "QFAAS_MAX_BUFFER_BYTES";

const DEFAULT_BUFFER_LIMIT: usize = 64 << 20;
const DEFAULT_STATIC_PATH: &str = "/home/app/public";

#[derive(Debug, PartialEq)]
pub enum ModeSettings {
    Http(CommandLine, HttpSettings),
    Streaming {
        command: CommandLine,
        content_type: HeaderValue,
    },
    Serializing {
        command: CommandLine,
        content_type: HeaderValue,
        buffer_limit: usize,
    },
    Classic(CommandLine, ClassicSettings),
    Static {
        root: PathBuf,
    },
    /// The port of a server in another container of the pod.
    Beside(u16),
}

#[derive(Debug, PartialEq)]
pub struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct HttpSettings {
    pub upstream: Upstream,
    /// Set if the function must be told the length of every body.
    pub buffer_limit: Option<usize>,
}

/// Where a function in `http` mode listens.
#[derive(Debug, PartialEq)]
pub enum Upstream {
    UnixSocket,
    FreePort,
    Url(UpstreamUrl),
}

#[derive(Debug, PartialEq)]
pub struct ClassicSettings {
    /// Without one, the answer has the request's type.
    pub content_type: Option<HeaderValue>,
    pub buffer_limit: usize,
    pub cgi_headers: bool,
    pub combine_output: bool,
    pub marshal_request: bool,
    pub write_debug: bool,
    pub debug_headers: bool,
}

impl ModeSettings {
    /// `None` comes with a mistake in `reader`.
    pub(super) fn read(mode: Mode, reader: &mut Reader) -> Option<Self> {
        if let Some(port) = reader.parsed(FUNCTION_PORT_VARIABLE, "a port number") {
            return Some(Self::Beside(port));
        }
        let command = if mode == Mode::Static { None } else { command(reader) };
        let buffer_limit =
            reader.parsed(BUFFER_LIMIT_VARIABLE, "a number of bytes").unwrap_or(DEFAULT_BUFFER_LIMIT);
        let given_type = reader.read(&["content_type"], |text| {
            HeaderValue::from_str(text).map_err(|_| format!("{text:?} can't be a header's value"))
        });
        let content_type = given_type.clone().unwrap_or(HeaderValue::from_static("application/octet-stream"));
        Some(match mode {
            Mode::Http => {
                let upstream = match reader.text(UPSTREAM_VARIABLE).as_deref() {
                    Some("unix") => Upstream::UnixSocket,
                    _ => reader
                        .read(&upstream::VARIABLES, str::parse)
                        .map_or(Upstream::FreePort, Upstream::Url),
                };
                let buffers = ["http_buffer_req_body", "buffer_http"].map(|name| reader.switch(name));
                let buffer_limit = buffers.contains(&Some(true)).then_some(buffer_limit);
                Self::Http(command?, HttpSettings { upstream, buffer_limit })
            }
            Mode::Streaming => Self::Streaming { command: command?, content_type },
            Mode::Serializing => Self::Serializing { command: command?, content_type, buffer_limit },
            Mode::Classic => {
                let settings = ClassicSettings {
                    content_type: given_type,
                    buffer_limit,
                    cgi_headers: reader.switch("cgi_headers").unwrap_or(true),
                    combine_output: reader.switch("combine_output").unwrap_or(true),
                    marshal_request: reader.switch("marshal_request").unwrap_or(false),
                    write_debug: reader.switch("write_debug").unwrap_or(false),
                    debug_headers: reader.switch("debug_headers").unwrap_or(false),
                };
                Self::Classic(command?, settings)
            }
            Mode::Static => {
                Self::Static { root: reader.text("static_path").unwrap_or(DEFAULT_STATIC_PATH.into()).into() }
            }
        })
    }
}

fn command(reader: &mut Reader) -> Option<CommandLine> {
    const NAMES: &[&str] = &["function_process", "fprocess"];
    if NAMES.iter().all(|name| reader.text(name).is_none()) {
        reader.mistakes.push("fprocess is not set: give the command that runs the function".into());
    }
    reader.read(NAMES, |text| {
        let mut words =
            qfaas_api::command::split(text).ok_or("a quote or backslash is left open")?.into_iter();
        let program = words.next().ok_or("it holds no command")?;
        Ok(CommandLine { program, arguments: words.collect() })
    })
}
