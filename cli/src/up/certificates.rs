//! The authority, from the operator's files or the data folder, and the listeners' certificates that it signs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use qfaas_gateway::{Gateway, PublicCertificate};
use qfaas_provider::{DataFolder, until_renewal};
use qfaas_transport::Authority;

use crate::flags::{Signing, read_authority};

const EXPIRY_WARNING_DAYS: u64 = 30;

#[derive(Clone)]
pub struct Signer {
    pub authority: Arc<Authority>,
    /// What a client must trust to accept a certificate that the authority signs.
    pub authority_file: PathBuf,
    pub lifetime: Duration,
}

impl Signer {
    pub fn load(flags: &Signing, data: &DataFolder) -> anyhow::Result<Self> {
        let own = read_authority(flags.ca_cert.as_deref(), flags.ca_key.as_deref())?;
        let authority = own.map_or_else(|| data.authority(), Ok)?;
        let authority_file = flags.ca_cert.clone().unwrap_or_else(|| data.certificate_file());
        let days =
            authority.expires().duration_since(SystemTime::now()).unwrap_or_default().as_secs() / 86_400;
        if days < EXPIRY_WARNING_DAYS {
            let file = authority_file.display();
            tracing::warn!(
                "calls will fail when the authority in {file} expires, in {days} days: replace it"
            );
        }
        Ok(Self { authority: Arc::new(authority), authority_file, lifetime: flags.certificate_lifetime })
    }

    pub fn issue(&self, hosts: &[String]) -> anyhow::Result<PublicCertificate> {
        let issued = self.authority.issue_public(hosts, self.lifetime);
        let issued = issued.context("cannot issue the certificate for HTTPS")?;
        Ok(PublicCertificate { chain_pem: issued.certificate_pem, key_pem: issued.private_key_pem })
    }

    /// Never resolves.
    pub async fn keep_renewed(&self, hosts: &[String], gateway: &Gateway) {
        loop {
            until_renewal(self.lifetime).await;
            if let Err(error) =
                self.issue(hosts).and_then(|renewed| Ok(gateway.replace_certificate(&renewed)?))
            {
                tracing::error!("cannot renew the certificate for HTTPS: {error:#}");
            }
        }
    }
}
