//! Tells when something within a scope has been saved, and the saving has stopped.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use notify::event::{AccessKind, AccessMode};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::files::Scope;
use crate::terminal::complain;

/// An editor's save or a checkout is many events.
const QUIET: Duration = Duration::from_millis(120);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const LIMIT_REMEDY: &str = "on Linux, the limits are the fs.inotify settings of sysctl";

pub struct Events {
    watcher: RecommendedWatcher,
    scope: Arc<Mutex<Scope>>,
    stirred: Arc<Notify>,
    /// With the inode of each, since a folder that is made again is no longer watched.
    watched: BTreeSet<(PathBuf, u64)>,
    /// When the events that are not yet reported began.
    since: Option<Instant>,
    has_warned: bool,
}

impl Events {
    pub fn new() -> anyhow::Result<Self> {
        let (scope, stirred) = (Arc::new(Mutex::new(Scope::default())), Arc::new(Notify::new()));
        let on_event = {
            let (scope, stirred) = (scope.clone(), stirred.clone());
            move |event: notify::Result<Event>| {
                if event.ok().is_none_or(|event| matters(&event, &scope)) {
                    stirred.notify_one();
                }
            }
        };
        let watcher = notify::recommended_watcher(on_event)
            .with_context(|| format!("cannot watch files ({LIMIT_REMEDY})"))?;
        Ok(Self { watcher, scope, stirred, watched: BTreeSet::new(), since: None, has_warned: false })
    }

    /// Watches this scope from now on. Returns whether it holds anything that was not watched before.
    pub fn follow(&mut self, scope: Scope) -> bool {
        let folders = scope.folders.clone();
        let mut current = self.scope.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = *current != scope;
        *current = scope;
        drop(current);
        for (gone, _) in self.watched.difference(&folders) {
            let _ = self.watcher.unwatch(gone);
        }
        // Each by itself, so that a node_modules costs no watches. Again, since inodes are reused.
        for (folder, _) in &folders {
            if let Err(error) = self.watcher.watch(folder, RecursiveMode::NonRecursive)
                && matches!(error.kind, notify::ErrorKind::MaxFilesWatch)
                && !std::mem::replace(&mut self.has_warned, true)
            {
                complain(format_args!(
                    "warning: too many folders to watch {}: {LIMIT_REMEDY}",
                    folder.display()
                ));
            }
        }
        self.watched = folders;
        is_new
    }

    /// Dropping the future loses no event.
    pub async fn next(&mut self) {
        if self.since.is_none() {
            self.stirred.notified().await;
        }
        let since = *self.since.get_or_insert_with(Instant::now);
        while timeout(QUIET, self.stirred.notified()).await.is_ok() && since.elapsed() < LONGEST_WAIT {}
        self.since = None;
    }
}

fn matters(event: &Event, scope: &Mutex<Scope>) -> bool {
    // Looking at the files causes these.
    if matches!(event.kind, EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write)) {
        return false;
    }
    let scope = scope.lock().unwrap_or_else(PoisonError::into_inner);
    event.need_rescan() || event.paths.iter().any(|path| scope.holds(path))
}
