//! What the threads of one pull or load share: its limits, its progress, and the word to stop.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::digest::Digest;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::settings::Settings;

const LONGEST_LOCK_PAUSE: Duration = Duration::from_millis(100);

pub type Observer = Arc<dyn Fn(Progress) + Send + Sync>;

/// Of one layer. The counts are of its packed bytes.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub layer: Digest,
    pub stage: Stage,
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// For its turn, or for another pull that is fetching it.
    Waiting,
    Downloading,
    Unpacking,
    Done,
    Cached,
}

pub(crate) struct Job {
    pub settings: Arc<Settings>,
    observer: Option<Observer>,
    started: Instant,
    cancelled: AtomicBool,
    stored_bytes: AtomicU64,
}

impl Job {
    pub fn new(settings: Arc<Settings>, observer: Option<Observer>) -> Self {
        Self { settings, observer, started: Instant::now(), cancelled: false.into(), stored_bytes: 0.into() }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Fails once the job should stop.
    pub fn check(&self) -> Result<()> {
        let timeout = self.settings.timeout;
        if self.cancelled.load(Relaxed) {
            bail!("it was cancelled");
        }
        if self.started.elapsed() > timeout {
            let message = format!("it took more than {timeout:?}. Try again, or raise --image-pull-timeout");
            return Err(Error::of(ErrorKind::Unreachable, message));
        }
        Ok(())
    }

    pub fn report(&self, progress: Progress) {
        if let Some(observer) = &self.observer {
            observer(progress);
        }
    }

    /// Each image of an archive has the size limit to itself.
    pub fn begin_image(&self) {
        self.stored_bytes.store(0, Relaxed);
    }

    /// Counts bytes against the image's limit, before they are written.
    pub fn charge(&self, bytes: u64) -> Result<()> {
        self.check_size(bytes)?;
        self.check_size(self.stored_bytes.fetch_add(bytes, Relaxed).saturating_add(bytes))
    }

    pub fn check_size(&self, bytes: u64) -> Result<()> {
        let limit = self.settings.max_size;
        if bytes > limit {
            bail!(
                "the image takes more than {limit} bytes. If that is as it should be, raise --image-max-size"
            );
        }
        Ok(())
    }

    /// Waits for sole use of `file`. A blocking `flock` could not be cancelled.
    pub fn lock(&self, file: &File) -> Result<()> {
        let mut pause = Duration::from_millis(1);
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => self.check()?,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
            std::thread::sleep(pause);
            pause = LONGEST_LOCK_PAUSE.min(pause * 2);
        }
    }

    /// A reader that fails once the job should stop, and tells `advance` the count of bytes so far.
    pub fn watch<'a>(&'a self, inner: impl Read + 'a, advance: impl Fn(u64) + 'a) -> impl Read + 'a {
        Watched { inner, job: self, advance, count: 0 }
    }
}

struct Watched<'a, R, F> {
    inner: R,
    job: &'a Job,
    advance: F,
    count: u64,
}

impl<R: Read, F: Fn(u64)> Read for Watched<'_, R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.job.check().map_err(io::Error::other)?;
        let count = self.inner.read(buffer)?;
        self.count += count as u64;
        (self.advance)(self.count);
        Ok(count)
    }
}
