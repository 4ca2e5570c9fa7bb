//! The cache as async callers see it. Each operation has a thread of its own.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, WeakShared};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::cache::{Cache, Freed, Holder, Summary};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::image::Image;
use crate::job::{Job, Observer};
use crate::settings::Settings;
use crate::{archive, pull};

type Flights = HashMap<(Option<Holder>, String), WeakShared<BoxFuture<'static, Result<Image>>>>;

#[derive(Clone)]
pub struct Images {
    settings: Arc<Settings>,
    flights: Arc<Mutex<Flights>>,
}

#[derive(Default)]
pub struct Request {
    pub reference: String,
    pub holder: Option<Holder>,
    /// The values of the function's secrets. Those that are Docker configurations are used to log in.
    pub secrets: Vec<Vec<u8>>,
    pub progress: Option<Observer>,
}

/// What a pull or a load has put in the cache.
pub struct Installed {
    /// In full.
    pub name: String,
    /// Of the manifest or index that the name stands for. `docker save` may record none.
    pub digest: Option<Digest>,
    pub image: Image,
    /// Whether the name stood for another image before, or for none.
    pub changed: bool,
}

impl Images {
    /// Touches nothing yet.
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), flights: Arc::default() }
    }

    /// The image for a deployment. A holder's first call settles what its tag means, for good: later ones
    /// ask no registry. Calls at the same time share one pull, which stops when all of them are dropped.
    pub async fn acquire(&self, request: Request) -> Result<Image> {
        let flight = {
            let mut flights = self.flights.lock();
            flights.retain(|_, flight| flight.upgrade().is_some_and(|flight| flight.peek().is_none()));
            let key = (request.holder.clone(), request.reference.clone());
            flights.get(&key).and_then(WeakShared::upgrade).unwrap_or_else(|| {
                let work = self.run(request.progress.clone(), move |job| pull::acquire(job, &request));
                let flight = work.shared();
                flights.extend(flight.downgrade().map(|flight| (key, flight)));
                flight
            })
        };
        flight.await
    }

    /// Lets go of the images of those of `owner`'s revisions that `keep` declines, and collects garbage.
    pub async fn retain(
        &self,
        owner: &Path,
        keep: impl Fn(&str, u64) -> bool + Send + 'static,
    ) -> Result<()> {
        if !rustix::process::geteuid().is_root() {
            // It has pinned nothing, and could not read the machine's cache.
            return Ok(());
        }
        let (owner, asked) = (owner.to_owned(), Timestamp::now());
        self.if_cached(move |cache| cache.unpin(&owner, asked, &keep)).await
    }

    /// Asks the registry, whatever the policy and the cache say.
    pub async fn pull(&self, reference: String, progress: Option<Observer>) -> Result<Installed> {
        self.run(progress, move |job| pull::refresh(job, &reference)).await
    }

    /// The image's configuration, as its registry has it. This needs neither the cache nor root.
    pub async fn config(&self, reference: String, secrets: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        self.run(None, move |job| pull::config(job, &reference, &secrets)).await
    }

    /// Takes in an OCI layout, an OCI archive or what `docker save` wrote. `-` is standard input.
    pub async fn load(
        &self,
        path: PathBuf,
        name: Option<String>,
        progress: Option<Observer>,
    ) -> Result<Vec<Installed>> {
        self.run(progress, move |job| {
            let loaded = archive::load(job, &path, name.as_deref());
            loaded.map_err(|error| error.during(format_args!("cannot load {}", path.display())))
        })
        .await
    }

    pub async fn list(&self) -> Result<Vec<Summary>> {
        self.if_cached(|cache| cache.list()).await
    }

    /// `image` is a name, or the start of an id. An image goes with its last name, unless it is in use.
    pub async fn remove(&self, image: String) -> Result<Freed> {
        self.run(None, move |job| match Cache::existing(job)? {
            Some(cache) => cache.remove(&image),
            None => Err(crate::cache::no_such_image(&image)),
        })
        .await
    }

    /// Removes what nothing uses. Loaded images can't be pulled again, and go only if `loaded_too`.
    pub async fn prune(&self, loaded_too: bool) -> Result<Freed> {
        self.if_cached(move |cache| cache.prune(loaded_too)).await
    }

    async fn if_cached<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&Cache) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(None, |job| Cache::existing(job)?.map_or_else(|| Ok(T::default()), |cache| work(&cache)))
            .await
    }

    fn run<T: Send + 'static>(
        &self,
        observer: Option<Observer>,
        work: impl FnOnce(&Job) -> Result<T> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let job = Arc::new(Job::new(self.settings.clone(), observer));
        Box::pin(async move {
            let _cancel = CancelOnDrop(job.clone());
            let (finish, finished) = oneshot::channel();
            std::thread::Builder::new().name("images".into()).spawn(move || drop(finish.send(work(&job))))?;
            finished.await.unwrap_or_else(|_| Err(Error::new("the work on the image ended in a panic")))
        })
    }
}

struct CancelOnDrop(Arc<Job>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
