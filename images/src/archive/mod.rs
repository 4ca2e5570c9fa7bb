//! Images from files: OCI layouts, as folders or archives, and what `docker save` writes.

mod files;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use oci_client::annotations::ORG_OPENCONTAINERS_IMAGE_REF_NAME;
use oci_client::manifest::{ImageIndexEntry, OciImageIndex};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::files::Files;
use crate::cache::{Cache, Named};
use crate::digest::Digest;
use crate::error::{Error, Result, bail};
use crate::images::Installed;
use crate::install::install;
use crate::job::Job;
use crate::manifest::{self, Blob, Config, Plan, Source, or_default};
use crate::name::Name;

const CONTAINERD_NAME: &str = "io.containerd.image.name";

struct Archive {
    files: Files,
    /// The files of the layers that `docker save` does not name by their digests.
    layer_files: HashMap<Digest, String>,
}

struct Member {
    names: Vec<String>,
    digest: Option<Digest>,
    plan: Plan,
}

/// An entry of `docker save`'s `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    #[serde(default, deserialize_with = "or_default")]
    repo_tags: Vec<String>,
    layers: Vec<String>,
}

/// `name` replaces the archive's own.
pub fn load(job: &Job, path: &Path, name: Option<&str>) -> Result<Vec<Installed>> {
    name.map(Name::parse).transpose()?;
    let cache = Cache::create(job)?;
    let mut archive = Archive { files: Files::open(job, &cache, path)?, layer_files: HashMap::new() };
    // Docker writes both lists, and only its own is sure to have the names and to lack no layer.
    let mut members = match (archive.files.find("manifest.json")?, archive.files.find("index.json")?) {
        (Some(_), _) => archive.saved_by_docker()?,
        (None, Some(_)) => archive.in_layout()?,
        (None, None) => {
            bail!("it has no index.json or manifest.json. Give an OCI layout, or use `docker save`")
        }
    };
    match (name, members.as_mut_slice()) {
        (_, []) => bail!("it holds no image"),
        (Some(name), [only]) => only.names = vec![name.to_owned()],
        (Some(_), _) => bail!("it holds several images, so --name can't be used"),
        (None, all) if all.iter().any(|member| member.names.is_empty()) => {
            bail!("it does not say what its image is called: give --name NAME:TAG")
        }
        (None, _) => {}
    }

    let mut installed = Vec::new();
    for Member { names, digest, plan } in members {
        let names = names.iter().map(|name| Name::parse(name)).collect::<Result<Vec<_>>>()?;
        if let Some(name) = names.iter().find(|name| name.digest.is_some() && name.digest != digest) {
            bail!("the image does not have the digest in the name {name}: give --name NAME:TAG");
        }
        let image = install(job, &cache, &archive, &plan)?;
        for name in names {
            let changed = cache.set_name(&name, Named { image: *image.id(), digest, loaded: true })?;
            installed.push(Installed { name: name.to_string(), digest, image: image.clone(), changed });
        }
    }
    cache.tidy();
    Ok(installed)
}

impl Archive {
    fn parse<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(&self.files.document(name)?)
            .map_err(|error| Error::new(format_args!("its {name} can't be read: {error}")))
    }

    fn saved_by_docker(&mut self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        for saved in self.parse::<Vec<Saved>>("manifest.json")? {
            let config = self.files.document(&saved.config)?;
            let stem = saved.config.rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".json");
            if let Ok(id) = format!("sha256:{stem}").parse::<Digest>() {
                id.verify(Digest::of(&config))?;
            }
            let mut blobs = Vec::new();
            for (file, digest) in saved.layers.into_iter().zip(Config::parse(&config)?.rootfs.diff_ids) {
                blobs.push(Blob { digest, size: self.files.get(&file)?.size });
                self.layer_files.insert(digest, file);
            }
            members.push(Member { names: saved.repo_tags, digest: None, plan: Plan::new(config, blobs)? });
        }
        Ok(members)
    }

    /// Entries of one name are the platforms of one image.
    fn in_layout(&self) -> Result<Vec<Member>> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for entry in self.parse::<OciImageIndex>("index.json")?.manifests {
            by_name.entry(label(&entry)).or_default().push(entry);
        }
        let member = |(label, entries): (Option<String>, Vec<ImageIndexEntry>)| {
            let digest: Digest = manifest::choose(&entries)?.digest.parse()?;
            let document = self.manifest(digest)?;
            digest.verify(Digest::of(&document))?;
            // Many tools record the tag alone, which names no image.
            let names = label.into_iter().filter(|label| label.contains([':', '/'])).collect();
            Ok(Member { names, digest: Some(digest), plan: Plan::follow(self, document)? })
        };
        by_name.into_iter().map(member).collect()
    }
}

fn label(entry: &ImageIndexEntry) -> Option<String> {
    let annotations = entry.annotations.as_ref()?;
    annotations.get(CONTAINERD_NAME).or_else(|| annotations.get(ORG_OPENCONTAINERS_IMAGE_REF_NAME)).cloned()
}

fn blob_file(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

impl Source for Archive {
    fn manifest(&self, digest: Digest) -> Result<Vec<u8>> {
        self.files.document(&blob_file(digest))
    }

    fn config(&self, digest: Digest) -> Result<Vec<u8>> {
        self.files.document(&blob_file(digest))
    }

    /// Unpacking checks its content, against the diff id.
    fn layer(&self, blob: Blob, _: &dyn Fn() -> Result<File>, _: &dyn Fn(u64)) -> Result<Box<dyn Read>> {
        let file = self.layer_files.get(&blob.digest).cloned().unwrap_or_else(|| blob_file(blob.digest));
        Ok(Box::new(self.files.get(&file)?))
    }
}
