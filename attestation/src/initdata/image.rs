//! A function's image: a name that fixes its content, and what its configuration says.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::InitdataError;

/// The part of an OCI image's configuration that decides what runs.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageConfig {
    pub(super) entrypoint: Option<Vec<String>>,
    pub(super) cmd: Option<Vec<String>>,
    pub(super) env: Option<Vec<String>>,
    pub(super) working_dir: Option<String>,
    pub(super) volumes: Option<BTreeMap<String, IgnoredAny>>,
}

impl ImageConfig {
    /// Reads the configuration as a registry holds it, or as `docker inspect` prints it.
    pub fn parse(json: &[u8]) -> Result<Self, InitdataError> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            InitdataError(format!(
                "the image's configuration is unreadable ({cause}): save it with `crane config IMAGE`, \
                 `skopeo inspect --config docker://IMAGE` or `docker inspect IMAGE`"
            ))
        };
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let whole: serde_json::Value = serde_json::from_slice(json).map_err(|error| unreadable(&error))?;
        let config = ["/config", "/Config", "/0/Config"].iter().find_map(|place| whole.pointer(place));
        // A manifest has a `config` too, which only points to the real one.
        let config = config.filter(|config| config.is_object() && config.get("digest").is_none());
        Self::deserialize(config.ok_or_else(|| unreadable(&"it is some other document"))?)
            .map_err(|error| unreadable(&error))
    }
}

/// The guest compares names as text, so this takes only the one spelling that a runtime passes on.
pub(super) fn check_reference(image: &str) -> Result<(), String> {
    let Some((name, digest)) = image.split_once('@') else {
        return Err(format!(
            "image {image:?} has no digest, so its registry could serve other code: write REGISTRY/NAME@sha256:HEX"
        ));
    };
    let is_hex = |text: &str| text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if !digest.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && is_hex(hex)) {
        return Err(format!("the digest of image {image:?} is not sha256: and 64 lower-case hex digits"));
    }
    let (registry, path) = name.split_once('/').unwrap_or_default();
    if !registry.contains(['.', ':']) && registry != "localhost" {
        return Err(format!(
            "image {image:?} names no registry: write it in full, as in docker.io/library/NAME"
        ));
    }
    if path.contains(':') {
        return Err(format!(
            "image {image:?} has a tag beside its digest, which runtimes drop: leave the tag out"
        ));
    }
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-/:".contains(&byte);
    if !name.bytes().all(is_plain) || path.split('/').any(str::is_empty) {
        return Err(format!("{name:?} is not an image's name"));
    }
    Ok(())
}
