//! Attesting confidential workers, and keeping calls away from those that are not attested.
//!
//! [`Guests`] stands between the provider and the directory. The attestations run on a thread of their
//! own, with one task for each guest, so that no call waits behind a signature check or a file.

mod guest;
mod guests;
mod judge;
mod keeper;
mod meters;
mod terms;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use qfaas_api::link::LinkSettings;
use qfaas_api::provider::Provider;
use qfaas_transport::Keyring;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub(crate) use guest::Guest;
pub(crate) use guests::Guests;
use judge::Judge;
use keeper::Keeper;
pub use terms::PolicyFile;

use crate::directory::Directory;
use crate::thread::Shared;

/// How long a guest may take over a report. Hosts throttle them.
pub const REPORT_LIMIT: Duration = Duration::from_secs(15);

/// Whom a gateway accepts as a confidential worker.
pub struct Attesting {
    /// Without one, no confidential function is served.
    pub policy: Option<PolicyFile>,
    /// How long one report counts.
    pub lifetime: Duration,
}

impl Default for Attesting {
    fn default() -> Self {
        Self { policy: None, lifetime: Duration::from_secs(600) }
    }
}

/// What the attestations need of the gateway.
pub(crate) struct Attestor {
    directory: Arc<Directory>,
    provider: Arc<dyn Provider>,
    keyring: Arc<Keyring>,
    link: LinkSettings,
    ending: CancellationToken,
}

impl Attestor {
    /// Before the directory hears of any function. Without a policy, the thread waits for a first guest.
    pub fn start(shared: &Shared, attesting: Attesting) -> io::Result<()> {
        let attestor = Self {
            directory: Arc::clone(&shared.directory),
            provider: Arc::clone(&shared.provider),
            keyring: Arc::clone(&shared.keyring),
            link: shared.link,
            ending: shared.ending.clone(),
        };
        let watches_a_file = attesting.policy.is_some();
        let (arrivals, arrived) = mpsc::unbounded_channel();
        let spawn = move || attestor.spawn(attesting, arrived);
        let postponed: Option<guests::Start> = match watches_a_file {
            true => spawn().map(|()| None)?,
            false => Some(Box::new(spawn)),
        };
        shared.directory.guests.attest_by(Arc::clone(&shared.acceptor), arrivals, postponed);
        Ok(())
    }

    fn spawn(self, attesting: Attesting, arrived: mpsc::UnboundedReceiver<Arc<Guest>>) -> io::Result<()> {
        let thread = std::thread::Builder::new().name("attestation".to_owned()).spawn(move || {
            let ending = self.ending.clone();
            match tokio::runtime::LocalRuntime::new() {
                Ok(runtime) => {
                    _ = runtime.block_on(ending.run_until_cancelled(self.run(attesting, arrived)));
                }
                Err(error) => tracing::error!("no confidential worker can be attested: {error}"),
            }
        });
        thread.map(drop)
    }

    async fn run(self, attesting: Attesting, mut arrived: mpsc::UnboundedReceiver<Arc<Guest>>) {
        let judge = Rc::new(Judge::new(attesting.policy.as_ref(), attesting.lifetime));
        if let Some(file) = attesting.policy {
            let (judge, directory) = (Rc::clone(&judge), Arc::clone(&self.directory));
            tokio::task::spawn_local(async move { file.follow(&judge, &directory).await });
        }
        let attestor = Rc::new(self);
        while let Some(guest) = arrived.recv().await {
            tokio::task::spawn_local(Keeper::new(Rc::clone(&attestor), Rc::clone(&judge), guest).run());
        }
    }
}
