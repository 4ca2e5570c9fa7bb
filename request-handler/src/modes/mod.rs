//! The watchdog's modes: the ways in which a call reaches the function's code.

mod beside;
mod buffer;
pub(crate) mod cgi;
mod child;
mod classic;
pub(crate) mod files;
mod http;
mod port;
mod serializing;
mod server;
mod streaming;

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use ::http::{Request, Response};
use qfaas_transport::{Body, Rejected, headers, upgrade};

use self::classic::Classic;
use self::files::Files;
use self::http::Proxy;
use self::serializing::Serializing;
use self::server::FunctionServer;
use self::streaming::Streaming;
use crate::failure::{Failure, while_trying};
use crate::process::{Exit, Launcher, Reaper, User};
use crate::settings::{LogSettings, ModeSettings};

/// What a function's place offers it, and asks of it.
pub struct Surroundings {
    /// Added to its environment.
    pub variables: Vec<(&'static str, OsString)>,
    /// Where it listens if it is one of qfaas's own runtimes.
    pub socket: Option<PathBuf>,
    /// Whether strangers may listen on loopback.
    pub shares_network: bool,
    pub own_ports: Vec<u16>,
    pub logs: LogSettings,
    /// `None` is the handler's own.
    pub user: Option<User>,
}

/// The function, from its start to its end.
pub enum Function {
    Server(FunctionServer),
    PerCall(Rc<PerCall>),
    /// It serves on this port, from another container.
    Beside(u16),
}

impl Function {
    pub fn start(settings: ModeSettings, around: &Surroundings) -> Result<Self, Failure> {
        // Even without children of its own, the first process of a container inherits orphans.
        let reaper = Reaper::start().map_err(while_trying("watch its children"))?;
        let launcher =
            |command| Launcher::new(command, around.variables.clone(), around.logs, around.user, reaper);
        Ok(Self::PerCall(Rc::new(match settings {
            ModeSettings::Http(command, settings) => {
                return FunctionServer::start(settings, &launcher(command)?, around).map(Self::Server);
            }
            ModeSettings::Beside(port) => return Ok(Self::Beside(port)),
            ModeSettings::Streaming { command, content_type } => {
                PerCall::Streaming(Streaming { launcher: launcher(command)?, content_type })
            }
            ModeSettings::Serializing { command, content_type, buffer_limit } => {
                PerCall::Serializing(Serializing { launcher: launcher(command)?, content_type, buffer_limit })
            }
            ModeSettings::Classic(command, settings) => {
                PerCall::Classic(Classic { launcher: launcher(command)?, settings })
            }
            ModeSettings::Static { root } => PerCall::Static(Files::new(root)?),
        })))
    }

    /// Waits until calls can reach the function.
    pub async fn ready(&self) -> Mode {
        match self {
            Self::Server(server) => Mode::Http(server.listening().await),
            Self::Beside(port) => Mode::Http(beside::listening(*port).await),
            Self::PerCall(mode) => Mode::PerCall(mode.clone()),
        }
    }

    /// Waits until the function can take no more calls.
    pub async fn exited(&self) -> Exit {
        match self {
            Self::Server(server) => {
                let exit = server.exited().await;
                server.last_words().await;
                exit
            }
            Self::PerCall(_) | Self::Beside(_) => std::future::pending().await,
        }
    }

    /// Gives the function its chance to end in good order.
    pub async fn stop(&self) {
        if let Self::Server(server) = self {
            server.stop().await;
            server.last_words().await;
        }
    }
}

pub enum Mode {
    Http(Proxy),
    PerCall(Rc<PerCall>),
}

impl Mode {
    /// Dropping the future, or the body of its answer, cancels the call.
    pub async fn run(&self, mut request: Request<Body>) -> Result<Response<Body>, Rejected> {
        headers::join_cookies(request.headers_mut());
        match self {
            Self::Http(proxy) => proxy.run(request).await,
            // Inline, its large state would be copied for every call of the other mode too.
            Self::PerCall(mode) => Ok(Box::pin(mode.run(request)).await),
        }
    }
}

/// The modes in which nothing runs between calls.
pub enum PerCall {
    Streaming(Streaming),
    Serializing(Serializing),
    Classic(Classic),
    Static(Files),
}

impl PerCall {
    async fn run(&self, mut request: Request<Body>) -> Response<Body> {
        upgrade::decline(&mut request);
        let outcome = match self {
            Self::Streaming(mode) => mode.run(request).await,
            Self::Serializing(mode) => mode.run(request).await,
            Self::Classic(mode) => mode.run(request).await,
            Self::Static(files) => Ok(files.serve(&request.into_parts().0)),
        };
        outcome.unwrap_or_else(|error| error)
    }
}
