//! From an index or a manifest to the configuration and layers for this machine.

use std::fs::File;
use std::io::Read;

use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE, ImageIndexEntry, OciDescriptor, OciManifest,
    Platform, Versioned,
};
use serde::{Deserialize, Deserializer};

use crate::digest::Digest;
use crate::error::{Error, Result, bail};

/// For a manifest, an index or a configuration.
pub const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
/// Docker builds at most 127. The names of these still fit in the one page of a mount's options.
const MAX_LAYERS: usize = 160;
const MAX_NESTED_INDEXES: usize = 4;

/// A registry's repository, or an archive.
pub trait Source: Sync {
    fn manifest(&self, digest: Digest) -> Result<Vec<u8>>;
    fn config(&self, digest: Digest) -> Result<Vec<u8>>;
    /// A download goes to the file that `spool` makes, and tells `advance` its bytes so far.
    fn layer(
        &self,
        blob: Blob,
        spool: &dyn Fn() -> Result<File>,
        advance: &dyn Fn(u64),
    ) -> Result<Box<dyn Read>>;
}

#[derive(Clone, Copy)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

/// An image that is yet to be fetched.
pub struct Plan {
    pub config: Vec<u8>,
    /// Bottom first, each with the digest of its unpacked tar.
    pub layers: Vec<(Blob, Digest)>,
}

impl Plan {
    /// `document` is an index or a manifest.
    pub fn follow(source: &dyn Source, mut document: Vec<u8>) -> Result<Self> {
        for _ in 0..=MAX_NESTED_INDEXES {
            match parse(&document)? {
                OciManifest::ImageIndex(index) => {
                    let digest: Digest = choose(&index.manifests)?.digest.parse()?;
                    document = source.manifest(digest)?;
                    digest.verify(Digest::of(&document))?;
                }
                OciManifest::Image(manifest) => {
                    let kind = manifest.config.media_type.as_str();
                    if ![IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_CONFIG_MEDIA_TYPE].contains(&kind) {
                        bail!("it is not a container image, but an artifact of the type {kind:?}");
                    }
                    let blobs = manifest.layers.iter().map(blob).collect::<Result<_>>()?;
                    let id: Digest = manifest.config.digest.parse()?;
                    let config = source.config(id)?;
                    id.verify(Digest::of(&config))?;
                    return Self::new(config, blobs);
                }
            }
        }
        bail!("its indexes are nested more than {MAX_NESTED_INDEXES} deep")
    }

    pub fn new(config: Vec<u8>, blobs: Vec<Blob>) -> Result<Self> {
        let Config { os, architecture, rootfs, .. } = Config::parse(&config)?;
        let (wanted, count) = (architecture_here(), blobs.len());
        if !["linux", ""].contains(&os.as_str()) || ![wanted, ""].contains(&architecture.as_str()) {
            return Err(wrong_platform(&format!("{os}/{architecture}")));
        }
        if count != rootfs.diff_ids.len() {
            bail!("its manifest has {count} layers, and its configuration {}", rootfs.diff_ids.len());
        }
        if !(1..=MAX_LAYERS).contains(&count) {
            bail!("it has {count} layers, and an image must have from 1 to {MAX_LAYERS}");
        }
        Ok(Self { config, layers: blobs.into_iter().zip(rootfs.diff_ids).collect() })
    }
}

fn parse(document: &[u8]) -> Result<OciManifest> {
    let unreadable = |error| Error::new(format_args!("its manifest can't be read: {error}"));
    if serde_json::from_slice::<Versioned>(document).map_err(unreadable)?.schema_version != 2 {
        bail!("its manifest is not of schema version 2. Push it again with a current tool");
    }
    serde_json::from_slice(document).map_err(unreadable)
}

fn blob(layer: &OciDescriptor) -> Result<Blob> {
    let kind = &layer.media_type;
    if ![".tar", ".tar+gzip", ".tar.gzip", ".tar+zstd", ".tar.zstd"].iter().any(|end| kind.ends_with(end)) {
        bail!("it has a layer of the type {kind:?}. Layers must be tar files: plain, gzip or zstd");
    }
    let size = layer.size.try_into().map_err(|_| Error::new("its manifest gives a size below zero"))?;
    Ok(Blob { digest: layer.digest.parse()?, size })
}

fn architecture_here() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Takes the baseline of this architecture over a variant such as `amd64/v3`, which the CPU may lack.
pub fn choose(entries: &[ImageIndexEntry]) -> Result<&ImageIndexEntry> {
    let here = format!("linux/{}", architecture_here());
    let label = |platform: &Platform| format!("{}/{}", platform.os, platform.architecture);
    let fitting = entries.iter().filter(|entry| entry.platform.as_ref().is_none_or(|it| label(it) == here));
    let best = fitting.min_by_key(|entry| match &entry.platform {
        Some(platform) => (false, platform.variant.clone()),
        None => (true, None),
    });
    best.ok_or_else(|| {
        let labels = entries.iter().filter_map(|entry| entry.platform.as_ref()).map(label);
        // Attestations are listed under a platform of their own.
        wrong_platform(&labels.filter(|label| label != "unknown/unknown").collect::<Vec<_>>().join(", "))
    })
}

fn wrong_platform(offered: &str) -> Error {
    let here = architecture_here();
    Error::new(format_args!(
        "it is built for [{offered}], and this machine is linux/{here}. \
         Build it with `faas-cli publish --platforms linux/{here}`"
    ))
}

/// The part of an image's configuration that matters here. Builders write `null` for what is unset.
#[derive(Deserialize)]
pub struct Config {
    #[serde(default, deserialize_with = "or_default")]
    os: String,
    #[serde(default, deserialize_with = "or_default")]
    architecture: String,
    #[serde(default, deserialize_with = "or_default")]
    pub config: RunConfig,
    pub rootfs: RootFs,
}

impl Config {
    pub fn parse(document: &[u8]) -> Result<Self> {
        serde_json::from_slice(document)
            .map_err(|error| Error::new(format_args!("its configuration can't be read: {error}")))
    }
}

#[derive(Deserialize)]
pub struct RootFs {
    #[serde(default, deserialize_with = "or_default")]
    pub diff_ids: Vec<Digest>,
}

/// How an image asks to be run. What it leaves unset is empty.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RunConfig {
    #[serde(deserialize_with = "or_default")]
    pub user: String,
    #[serde(deserialize_with = "or_default")]
    pub working_dir: String,

    /// Each is `NAME=VALUE`.
    #[serde(deserialize_with = "or_default")]
    pub env: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub entrypoint: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub cmd: Vec<String>,
}

pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> std::result::Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
