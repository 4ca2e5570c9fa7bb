//! Decides whether the registry is asked, and asks it.

use std::time::Instant;

use crate::cache::{Cache, Named};
use crate::digest::Digest;
use crate::error::{Result, bail};
use crate::image::Image;
use crate::images::{Installed, Request};
use crate::install::install;
use crate::job::Job;
use crate::manifest::Plan;
use crate::name::Name;
use crate::registry::Repository;
use crate::settings::PullPolicy;

pub fn acquire(job: &Job, request: &Request) -> Result<Image> {
    let name = Name::parse(&request.reference)?;
    for_deployment(job, &name, request).map_err(|error| error.during(format_args!("cannot pull {name}")))
}

pub fn refresh(job: &Job, reference: &str) -> Result<Installed> {
    let name = Name::parse(reference)?;
    let pull = || {
        let cache = Cache::create(job)?;
        let known = cache.named(&name)?.filter(|(named, _)| !named.loaded);
        let repository = Repository::new(job, &name, &[])?;
        match known {
            Some((Named { digest, .. }, image)) if digest.is_some() && repository.peek()? == digest => {
                cache.touch(&image, &name, None)?;
                Ok(Installed { name: name.to_string(), digest, image, changed: false })
            }
            _ => fetch(job, &cache, &repository, &name),
        }
    };
    pull().map_err(|error| error.during(format_args!("cannot pull {name}")))
}

pub fn config(job: &Job, reference: &str, secrets: &[Vec<u8>]) -> Result<Vec<u8>> {
    let name = Name::parse(reference)?;
    let plan = Repository::new(job, &name, secrets).and_then(|repository| plan(&repository, &name));
    plan.map(|(plan, _)| plan.config).map_err(|error| error.during(format_args!("cannot read {name}")))
}

fn for_deployment(job: &Job, name: &Name, request: &Request) -> Result<Image> {
    let cache = Cache::create(job)?;
    if let Some(holder) = &request.holder
        && let Some(image) = cache.pinned(holder, name)?
    {
        return Ok(image);
    }
    let policy = job.settings.policy;
    let image = match cache.named(name)? {
        Some((named, image)) if named.loaded || name.digest.is_some() || policy != PullPolicy::Always => {
            image
        }
        None if policy == PullPolicy::Never => {
            bail!("it is not in the cache, and --image-pull is never. Use `qfaas image pull` or `load`")
        }
        known => ask_registry(job, &cache, name, request, known)?,
    };
    cache.touch(&image, name, request.holder.as_ref())?;
    Ok(image)
}

fn ask_registry(
    job: &Job,
    cache: &Cache,
    name: &Name,
    request: &Request,
    known: Option<(Named, Image)>,
) -> Result<Image> {
    let repository = Repository::new(job, name, &request.secrets)?;
    if let Some((named, image)) = known {
        match repository.peek() {
            Ok(digest) if digest.is_some() && digest == named.digest => return Ok(image),
            Ok(_) => {}
            Err(error) if error.is_transient() => {
                tracing::warn!("using the cached {name}, which may be out of date: {error}");
                return Ok(image);
            }
            Err(error) => return Err(error),
        }
    }
    let started = Instant::now();
    tracing::info!("pulling {name}");
    let image = fetch(job, cache, &repository, name)?.image;
    tracing::info!("pulled {name} as {} in {:.1?}", image.id().short(), started.elapsed());
    Ok(image)
}

fn fetch(job: &Job, cache: &Cache, repository: &Repository, name: &Name) -> Result<Installed> {
    let (plan, digest) = plan(repository, name)?;
    let image = install(job, cache, repository, &plan)?;
    let changed = cache.set_name(name, Named { image: *image.id(), digest: Some(digest), loaded: false })?;
    cache.tidy();
    Ok(Installed { name: name.to_string(), digest: Some(digest), image, changed })
}

/// With the digest that the name stands for.
fn plan(repository: &Repository, name: &Name) -> Result<(Plan, Digest)> {
    let top = repository.top_manifest()?;
    let digest = Digest::of(&top);
    if let Some(wanted) = name.digest {
        wanted.verify(digest)?;
    }
    Ok((Plan::follow(repository, top)?, digest))
}
