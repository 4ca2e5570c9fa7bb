//! Finds interpreters, and installs each distinct set of packages once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use boring::sha::sha256;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, WeakShared};
use tokio::time::timeout;

use super::venue::{Job, Venue};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const INSTALL_TIMEOUT: Duration = Duration::from_secs(15 * 60);

type Installation = LocalBoxFuture<'static, Result<(), String>>;

/// One language's installed packages.
pub struct Packages {
    folder: PathBuf,
    /// By target folder. An installation that nobody waits for is dropped, which ends it.
    installing: RefCell<HashMap<PathBuf, WeakShared<Installation>>>,
}

impl Packages {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, installing: RefCell::default() }
    }

    /// The folder of the set that `key` describes. If there is none yet, `job` is given an empty
    /// folder, and says how to fill it.
    pub async fn provide(
        &self,
        venue: &Rc<dyn Venue>,
        key: &str,
        what: String,
        job: impl FnOnce(&Path) -> std::io::Result<Job> + 'static,
    ) -> Result<PathBuf, String> {
        let target = self.folder.join(hex::encode(&sha256(key.as_bytes())[..12]));
        if !target.is_dir() {
            let running = self.installing.borrow().get(&target).and_then(WeakShared::upgrade);
            let installation = running.filter(|running| running.peek().is_none()).unwrap_or_else(|| {
                tracing::info!("installing {what}");
                let started = install(venue.clone(), target.clone(), job)
                    .map(move |outcome| outcome.map_err(|cause| format!("cannot install {what}: {cause}")))
                    .boxed_local()
                    .shared();
                self.installing.borrow_mut().extend(started.downgrade().map(|weak| (target.clone(), weak)));
                started
            });
            installation.await?;
        }
        Ok(target)
    }
}

async fn install(
    venue: Rc<dyn Venue>,
    target: PathBuf,
    job: impl FnOnce(&Path) -> std::io::Result<Job>,
) -> Result<(), String> {
    // Only a whole installation gets the target's name.
    let partial = target.with_extension("partial");
    let _ = fs::remove_dir_all(&partial);
    let job = fs::create_dir_all(&partial).and_then(|()| job(&partial)).map_err(|error| error.to_string())?;
    let tool = job.tool;
    timeout(INSTALL_TIMEOUT, venue.install(job)).await.map_err(|_| {
        format!("{tool} took more than {INSTALL_TIMEOUT:?}: fill its own cache first, by running it yourself")
    })??;
    fs::rename(partial, target).map_err(|error| error.to_string())
}

/// Runs an interpreter's script that prints `N` lines about it. An error is only the cause.
pub async fn probe<const N: usize>(program: &str, arguments: &[&str]) -> Result<[String; N], String> {
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(PROBE_TIMEOUT, command.output())
        .await
        .map_err(|_| format!("no answer within {PROBE_TIMEOUT:?}"))?
        .map_err(|error| error.to_string())?;
    let lines: Vec<_> = String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect();
    let answer = lines.try_into().ok().filter(|_| output.status.success());
    answer.ok_or_else(|| String::from_utf8_lossy(&output.stderr).trim().to_owned())
}
