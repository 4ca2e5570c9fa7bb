//! A note in the data folder of where `qfaas up` listens, by which `qfaas doctor` finds it.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use boring::hash::MessageDigest;
use boring::x509::{X509, X509Ref};
use qfaas_gateway::PublicCertificate;
use qfaas_provider::DataFolder;
use qfaas_transport::socket::reachable;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Listeners {
    format: u32,
    pub https: SocketAddr,
    /// The file of the authority that signs the listener's certificate, unless that is the operator's.
    pub authority: Option<PathBuf>,
    /// The fingerprint of the operator's certificate.
    pub certificate: Option<String>,
}

/// Removes the note, so one that is left over tells of a crash.
pub struct Published(PathBuf);

pub enum Shown<'a> {
    SignedBy(&'a Path),
    Operators(&'a PublicCertificate),
}

/// Nothing but the doctor depends on it, so it is not synced and a failure stops nothing.
pub fn publish(folder: &Path, https: SocketAddr, shown: Shown<'_>) -> Published {
    let (authority, certificate) = match shown {
        Shown::SignedBy(file) => (std::path::absolute(file).ok(), None),
        Shown::Operators(own) => {
            (None, X509::from_pem(own.chain_pem.as_bytes()).ok().and_then(|leaf| fingerprint(&leaf)))
        }
    };
    let note =
        serde_json::to_vec(&Listeners { format: FORMAT, https: reachable(https), authority, certificate });
    let file = folder.join(DataFolder::LISTENERS);
    if let Err(error) = note.map_err(Into::into).and_then(|note| fs::write(&file, note)) {
        tracing::warn!("cannot write {}, so `qfaas doctor` needs --gateway: {error}", file.display());
    }
    Published(file)
}

pub fn read(folder: &Path) -> Option<Listeners> {
    let note: Listeners = serde_json::from_slice(&fs::read(folder.join(DataFolder::LISTENERS)).ok()?).ok()?;
    (note.format == FORMAT).then_some(note)
}

pub fn fingerprint(certificate: &X509Ref) -> Option<String> {
    certificate.digest(MessageDigest::sha256()).ok().map(hex::encode)
}

impl Drop for Published {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
