//! The policy's `[endorsements]` and `[trustee]`.

use std::path::{Path, PathBuf};

use boring::nid::Nid;
use boring::pkey::PKey;
use serde::Deserialize;

use super::file::Mistake;
use super::values::{self, Text, mistake};
use crate::chain::certificates_in;

/// Where certificates and revocation lists come from, beside the evidence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sources {
    /// Files and folders, the key service's cache among them.
    pub places: Vec<PathBuf>,
    pub key_service: Option<KeyService>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyService {
    pub url: String,
    pub authority_pem: Option<String>,
    pub cache: PathBuf,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Trustee {
    pub url: String,
    pub authority_pem: Option<String>,
    /// The P-256 key that signs its tokens, as a SubjectPublicKeyInfo.
    pub key: Vec<u8>,
    pub issuer: String,
    pub policy_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EndorsementsTable {
    folder: Option<Text>,
    key_service: Option<Text>,
    ca: Option<Text>,
    cache: Option<Text>,
}

impl EndorsementsTable {
    pub fn check(self, base: &Path) -> Result<Sources, Mistake> {
        let mut sources = Sources::default();
        if let Some(folder) = &self.folder {
            let path = base.join(folder.get_ref());
            path.read_dir().map_err(|error| unreadable(folder, &path, &error))?;
            sources.places.push(path);
        }
        match (&self.key_service, &self.cache) {
            (Some(url), Some(cache)) => {
                let (cache, authority_pem) = (base.join(cache.get_ref()), authority(self.ca.as_ref(), base)?);
                sources.places.push(cache.clone());
                sources.key_service =
                    Some(KeyService { url: values::url("key_service", url)?, authority_pem, cache });
            }
            (Some(url), None) => {
                return Err(mistake(
                    url.span(),
                    "key_service needs a cache: add cache = \"FOLDER\", a writable one",
                ));
            }
            (None, cache) => {
                if let Some(stray) = cache.as_ref().or(self.ca.as_ref()) {
                    return Err(mistake(
                        stray.span(),
                        "this is only for a key service: add key_service, or remove it",
                    ));
                }
            }
        }
        Ok(sources)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TrusteeTable {
    url: Text,
    key: Text,
    issuer: Text,
    ca: Option<Text>,
    policy_id: Option<String>,
}

impl TrusteeTable {
    pub fn check(self, base: &Path) -> Result<Trustee, Mistake> {
        let file = read(&self.key, base)?;
        let key = PKey::public_key_from_pem(&file)
            .ok()
            .or_else(|| certificates_in(&file).first()?.public_key().ok());
        let is_p256 = |key: &PKey<_>| {
            key.ec_key().is_ok_and(|key| key.group().curve_name() == Some(Nid::X9_62_PRIME256V1))
        };
        let key = key.filter(is_p256).and_then(|key| key.public_key_to_der().ok()).ok_or_else(|| {
            mistake(
                self.key.span(),
                "key must be the P-256 public key or certificate, in PEM, that signs Trustee's tokens",
            )
        })?;
        if self.issuer.get_ref().is_empty() {
            return Err(mistake(self.issuer.span(), "issuer is empty: give Trustee's issuer_name"));
        }
        Ok(Trustee {
            url: values::url("url", &self.url)?,
            authority_pem: authority(self.ca.as_ref(), base)?,
            key,
            issuer: self.issuer.into_inner(),
            policy_id: self.policy_id,
        })
    }
}

fn authority(name: Option<&Text>, base: &Path) -> Result<Option<String>, Mistake> {
    let Some(name) = name else { return Ok(None) };
    let pem =
        String::from_utf8(read(name, base)?).ok().filter(|pem| !certificates_in(pem.as_bytes()).is_empty());
    pem.map(Some).ok_or_else(|| mistake(name.span(), "ca must be a file of certificates in PEM"))
}

fn read(name: &Text, base: &Path) -> Result<Vec<u8>, Mistake> {
    let path = base.join(name.get_ref());
    std::fs::read(&path).map_err(|error| unreadable(name, &path, &error))
}

fn unreadable(name: &Text, path: &Path, error: &std::io::Error) -> Mistake {
    mistake(
        name.span(),
        format!("cannot read {}: {error}. Paths start at the policy's folder", path.display()),
    )
}
