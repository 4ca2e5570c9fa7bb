//! Where a function from source runs, and with it the installers of its packages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::backend::os;
use crate::backend::session::Session;
use crate::logs::excerpt_of;

#[derive(Clone)]
pub struct Interpreter {
    /// The program itself: a version manager's shim is slow, and needs the operator's variables.
    pub program: PathBuf,
    /// The folders in whose `lib` it has its libraries.
    pub prefixes: Vec<PathBuf>,
}

/// One run of an installer.
pub struct Job {
    /// As messages name it.
    pub tool: &'static str,
    /// Its paths are those of the venue.
    pub command: Command,
    pub interpreter: Interpreter,
    /// What it fills, on the host.
    pub folder: PathBuf,
    /// The function chose the packages, and not qfaas.
    pub is_functions_own: bool,
    /// It may write to its working folder.
    pub builds_in_place: bool,
}

pub trait Venue {
    /// Tells its sets of packages from those of other venues.
    fn key(&self, is_functions_own: bool) -> String;

    /// Where it sees a set of packages.
    fn packages(&self, folder: &Path) -> PathBuf;

    /// Where it sees a worker's home.
    fn home(&self, folder: &Path) -> PathBuf;

    /// Dropping the future ends the installer.
    fn install(self: Rc<Self>, job: Job) -> LocalBoxFuture<'static, Result<(), String>>;
}

/// No isolation.
pub struct OnHost;

impl Venue for OnHost {
    fn key(&self, _: bool) -> String {
        String::new()
    }

    fn packages(&self, folder: &Path) -> PathBuf {
        folder.to_owned()
    }

    fn home(&self, folder: &Path) -> PathBuf {
        folder.to_owned()
    }

    /// The installer gets the operator's whole environment, which names the registry, proxy and compilers.
    fn install(
        self: Rc<Self>,
        Job { tool, mut command, .. }: Job,
    ) -> LocalBoxFuture<'static, Result<(), String>> {
        async move {
            // It cannot notice the provider's death by itself.
            os::signal_when_this_thread_ends(&mut command, rustix::process::Signal::KILL);
            let (session, output) = Session::start(command)
                .map_err(|error| format!("cannot run {tool} ({error}): put it on the PATH of qfaas"))?;
            let (outcome, last_lines) = tokio::join!(session.wait(), excerpt_of(output));
            outcome.map_err(|ending| format!("{tool} {ending}{last_lines}"))
        }
        .boxed_local()
    }
}
