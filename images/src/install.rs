//! Brings an image's layers into the cache, several at a time, and each only once.

use std::collections::BTreeSet;
use std::fs;

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::digest::Digest;
use crate::error::{At, Error, Result};
use crate::image::Image;
use crate::job::{Job, Progress, Stage};
use crate::layer;
use crate::manifest::{Blob, Plan, Source};

const LAYERS_AT_ONCE: usize = 4;

pub fn install(job: &Job, cache: &Cache, source: &dyn Source, plan: &Plan) -> Result<Image> {
    job.begin_image();
    let diff_ids: Vec<Digest> = plan.layers.iter().map(|(_, diff_id)| *diff_id).collect();
    let mut seen = BTreeSet::new();
    let layers: Vec<_> = plan.layers.iter().copied().filter(|(_, diff_id)| seen.insert(*diff_id)).collect();
    job.check_size(layers.iter().fold(0, |sum: u64, (blob, _)| sum.saturating_add(blob.size)))?;
    // From here on, no collection takes a layer that this image has or gets.
    let lease = cache.reserve(&plan.config, &diff_ids)?;
    for (blob, _) in &layers {
        job.report(Progress { layer: blob.digest, stage: Stage::Waiting, done: 0, total: blob.size });
    }

    let threads = LAYERS_AT_ONCE.min(layers.len());
    let (queue, failure) = (Mutex::new(layers.into_iter()), Mutex::new(None::<Error>));
    let next = || queue.lock().next();
    let work = || {
        while let Some((blob, diff_id)) = next() {
            if let Err(error) = install_layer(job, cache, source, blob, diff_id) {
                failure.lock().get_or_insert(error.during(format_args!("layer {}", blob.digest.short())));
                job.cancel();
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // With fewer threads it only takes longer.
            let _ = std::thread::Builder::new().name("images".into()).spawn_scoped(scope, work);
        }
        work();
    });
    if let Some(error) = failure.into_inner() {
        return Err(error);
    }

    let top = cache.top_layer(lease.id);
    let draft = cache.draft(lease.id)?;
    if !top.exists() && layer::restore_folders(&cache.visible_layers(&diff_ids)?, &draft.path)? {
        draft.publish(&top)?;
    }
    Image::open(cache, lease)
}

fn install_layer(job: &Job, cache: &Cache, source: &dyn Source, blob: Blob, diff_id: Digest) -> Result<()> {
    let report = |stage, done| job.report(Progress { layer: blob.digest, stage, done, total: blob.size });
    // Whoever had the draft before may have finished the layer.
    let draft = cache.draft(diff_id)?;
    if let Some(cached) = cache.layer(diff_id)? {
        report(Stage::Cached, blob.size);
        return job.charge(cached.facts.bytes);
    }
    let packed = source.layer(blob, &|| cache.spool(), &|done| report(Stage::Downloading, done))?;
    let packed = job.watch(packed, |done| report(Stage::Unpacking, done));
    let facts = layer::unpack(job, packed, diff_id, &draft.path.join(layer::ROOT))?;
    let file = draft.path.join(layer::FACTS);
    fs::write(&file, serde_json::to_vec(&facts).map_err(Error::new)?).at(&file)?;
    draft.publish(&cache.layer_folder(diff_id))?;
    report(Stage::Done, blob.size);
    Ok(())
}
