//! Listing and removing. An image stays while a deployment has pinned it or a process has leased it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::Cache;
use super::index::Index;
use crate::digest::Digest;
use crate::error::{At, Error, Result, bail};
use crate::name::Name;

/// How long the finished layers of a failed pull wait for its next try.
const KEEP_UNFINISHED: SignedDuration = SignedDuration::from_hours(24);
const SHORTEST_ID: usize = 4;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: Digest,
    pub names: Vec<String>,
    /// Unpacked, with the layers that it shares.
    pub bytes: u64,
    pub layers: usize,
    pub loaded: bool,
    pub last_used: Timestamp,
    /// The deployed functions that use it.
    pub functions: Vec<String>,
    /// Whether a process has it open.
    pub running: bool,
}

#[derive(Default, Serialize)]
pub struct Freed {
    pub names: Vec<String>,
    pub images: Vec<Digest>,
    pub bytes: u64,
}

pub fn no_such_image(image: &str) -> Error {
    Error::new(format_args!("the cache has no image {image:?}. See `qfaas image list`"))
}

impl Cache<'_> {
    pub fn list(&self) -> Result<Vec<Summary>> {
        let (index, _lock) = self.index()?;
        let sizes = self.layer_sizes(&index);
        let complete = index.images.iter().filter(|(_, record)| record.complete);
        let summaries = complete.map(|(&id, record)| Summary {
            id,
            names: index.names_of(id).map(|(name, _)| name.clone()).collect(),
            bytes: BTreeSet::from_iter(&record.layers).into_iter().filter_map(|layer| sizes.get(layer)).sum(),
            layers: record.layers.len(),
            loaded: is_loaded(&index, id),
            last_used: record.used,
            functions: index.functions_using(id),
            running: self.is_leased(id),
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries.sort_by(|a, b| a.names.cmp(&b.names));
        Ok(summaries)
    }

    pub fn remove(&self, image: &str) -> Result<Freed> {
        let (mut index, lock) = self.index()?;
        let name = Name::parse(image).map(|name| name.to_string()).unwrap_or_default();
        let id = match index.names.remove(&name) {
            Some(named) if index.names_of(named.image).next().is_some() => {
                self.save(&index)?;
                return Ok(Freed { names: vec![name], ..Freed::default() });
            }
            Some(named) => index.names.entry(name).or_insert(named).image,
            None => by_id(&index, image)?,
        };
        let functions = index.functions_using(id).join(", ");
        if !functions.is_empty() {
            bail!(
                "{image} is used by {functions}: remove or update that first. \
                 If its data folder is gone, use `qfaas image prune`"
            );
        }
        if self.is_leased(id) {
            bail!("{image} is used by a running worker or a pull: try again when that has ended");
        }
        self.sweep(index, lock, vec![id])
    }

    pub fn prune(&self, loaded_too: bool) -> Result<Freed> {
        let (mut index, lock) = self.index()?;
        index.pins.retain(|pin| pin.owner.folder.try_exists().unwrap_or(true));
        self.save(&index)?;
        let unused = self.unused(&index, loaded_too);
        self.sweep(index, lock, unused)
    }

    /// Brings the cache down to its size, as far as unused images allow. The caller's work stands if it fails.
    pub fn tidy(&self) {
        match self.evict() {
            Ok(freed) if freed.images.is_empty() => {}
            Ok(Freed { images, bytes, .. }) => {
                tracing::info!(
                    "removed {} unused images from the cache, which freed {bytes} bytes",
                    images.len()
                );
            }
            Err(error) => tracing::warn!("cannot remove unused images: {error}"),
        }
    }

    fn evict(&self) -> Result<Freed> {
        let (index, lock) = self.index()?;
        let sizes = self.layer_sizes(&index);
        let mut victims = Vec::new();
        for id in self.unused(&index, false) {
            let kept = index.images.iter().filter(|(id, _)| !victims.contains(*id));
            let layers: BTreeSet<_> = kept.flat_map(|(_, record)| &record.layers).collect();
            let bytes: u64 = layers.into_iter().filter_map(|layer| sizes.get(layer)).sum();
            let record = &index.images[&id];
            let is_abandoned =
                !record.complete && Timestamp::now().duration_since(record.used) > KEEP_UNFINISHED;
            if is_abandoned || bytes > self.job.settings.cache_size {
                victims.push(id);
            }
        }
        self.sweep(index, lock, victims)
    }

    /// In the order to evict them: those with no name first, and then the longest unused.
    fn unused(&self, index: &Index, loaded_too: bool) -> Vec<Digest> {
        let is_needed = |id| index.pins.iter().any(|pin| pin.image == id) || self.is_leased(id);
        let ids = index.images.keys().copied();
        let mut unused: Vec<_> =
            ids.filter(|&id| !is_needed(id) && (loaded_too || !is_loaded(index, id))).collect();
        unused.sort_by_cached_key(|id| (index.names_of(*id).next().is_some(), index.images[id].used));
        unused
    }

    /// Forgets `victims`, then deletes all that the index does not account for, the leavings of crashes too.
    fn sweep(&self, mut index: Index, lock: File, victims: Vec<Digest>) -> Result<Freed> {
        let mut sizes = if victims.is_empty() { BTreeMap::new() } else { self.layer_sizes(&index) };
        index.images.retain(|id, _| !victims.contains(id));
        let (gone, names): (BTreeMap<_, _>, _) = std::mem::take(&mut index.names)
            .into_iter()
            .partition(|(_, named)| victims.contains(&named.image));
        index.names = names;
        if !victims.is_empty() {
            self.save(&index)?;
        }
        let layers: BTreeSet<_> = index.images.values().flat_map(|record| &record.layers).collect();
        sizes.retain(|layer, _| !layers.contains(layer));
        let leased = index.images.iter().filter(|(id, _)| self.is_leased(**id));
        self.discard_all_but("work", leased.flat_map(|(id, record)| record.layers.iter().chain([id])))?;
        self.discard_all_but("images", index.images.keys())?;
        self.discard_all_but("layers", layers)?;
        drop(lock);

        let trash = self.root.join("trash");
        for entry in fs::read_dir(&trash).at(&trash)?.flatten() {
            // Another process may be deleting the same. What stays goes the next time.
            let _ = fs::remove_dir_all(entry.path());
        }
        Ok(Freed { names: gone.into_keys().collect(), images: victims, bytes: sizes.values().sum() })
    }

    fn discard_all_but<'d>(&self, folder: &str, keep: impl IntoIterator<Item = &'d Digest>) -> Result<()> {
        let keep: BTreeSet<OsString> = keep.into_iter().map(|digest| digest.hex().into()).collect();
        let (path, moment) = (self.root.join(folder), Timestamp::now().as_nanosecond());
        for (count, entry) in fs::read_dir(&path).at(&path)?.enumerate() {
            let entry = entry.at(&path)?;
            if !keep.contains(&entry.file_name()) {
                let bin = self.root.join(format!("trash/{folder}-{moment}-{count}"));
                fs::rename(entry.path(), bin).at(&entry.path())?;
            }
        }
        Ok(())
    }

    fn layer_sizes(&self, index: &Index) -> BTreeMap<Digest, u64> {
        let layers: BTreeSet<_> = index.images.values().flat_map(|record| &record.layers).collect();
        layers.into_iter().filter_map(|&layer| Some((layer, self.layer(layer).ok()??.facts.bytes))).collect()
    }
}

fn is_loaded(index: &Index, id: Digest) -> bool {
    index.names_of(id).any(|(_, named)| named.loaded)
}

fn by_id(index: &Index, image: &str) -> Result<Digest> {
    let start = image.strip_prefix("sha256:").unwrap_or(image);
    let mut matching =
        index.images.keys().filter(|id| start.len() >= SHORTEST_ID && id.hex().starts_with(start));
    match (matching.next(), matching.next()) {
        (Some(id), None) => Ok(*id),
        (Some(_), Some(_)) => bail!("several images' ids start with {start}: give more of it"),
        (None, _) => Err(no_such_image(image)),
    }
}
