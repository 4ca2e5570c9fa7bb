//! The revision's Secret, as the kubelet mounts it and keeps it up to date.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use qfaas_api::pod::{KEYS_FILE, PodKeys};
use qfaas_api::protocol;
use qfaas_transport::{Keyring, pod_ticket_key};

use crate::gateway_link::GatewayLink;

/// The file is read after a tenth of the time that the certificate has left, within these bounds.
const LOOK_AGAIN: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

pub struct Mount {
    file: PathBuf,
    /// `None` if an earlier process of this pod may have used the ticket key that gateways derive.
    uid: Option<String>,
}

impl Mount {
    /// `state` outlives the container, and even a restart of the node.
    pub fn open(keys: &Path, state: &Path, uid: String) -> Self {
        let mark = || File::create_new(state.join("started")).and_then(|_| File::open(state)?.sync_all());
        Self { file: keys.join(KEYS_FILE), uid: mark().ok().map(|()| uid) }
    }

    pub fn read(&self) -> Result<PodKeys, Box<dyn Error>> {
        let mut keys: PodKeys = protocol::read(&fs::read(&self.file)?)
            .map_err(|error| format!("the gateway that wrote them is not understood: {error}"))?;
        keys.credentials.ticket_key =
            self.uid.as_ref().map(|uid| pod_ticket_key(&keys.ticket_secret, uid)).transpose()?;
        Ok(keys)
    }

    pub async fn keep_renewed(self, mut keys: PodKeys, keyring: Arc<Keyring>, gateway: Rc<GatewayLink>) {
        loop {
            let left = keys.expires.duration_since(SystemTime::now()).unwrap_or_default();
            tokio::time::sleep((left / 10).clamp(LOOK_AGAIN.0, LOOK_AGAIN.1)).await;
            match self.renew(&keys, &keyring) {
                Ok(None) => {}
                Ok(Some(renewed)) => {
                    keys = renewed;
                    tracing::info!("the certificate is renewed");
                    // If this fails, the function's next call makes the handshake.
                    let _ = gateway.warm_up().await;
                }
                Err(error) => tracing::warn!("the certificate can't be renewed, and lasts {left:?}: {error}"),
            }
        }
    }

    fn renew(&self, present: &PodKeys, keyring: &Keyring) -> Result<Option<PodKeys>, Box<dyn Error>> {
        let keys = self.read()?;
        if keys.credentials.certificate_pem == present.credentials.certificate_pem {
            return Ok(None);
        }
        keyring.renew(&keys.credentials)?;
        Ok(Some(keys))
    }
}

#[cfg(test)]
mod tests {
    use qfaas_api::credentials::Identity;
    use qfaas_transport::{Authority, random_key};

    use super::*;

    #[test]
    fn only_the_first_process_of_a_pod_takes_the_derived_ticket_key() {
        let folder = tempfile::tempdir().unwrap();
        let credentials = Authority::generate().unwrap().credentials(&Identity::Gateway, Duration::MAX);
        let keys = PodKeys {
            protocol: protocol::CURRENT,
            credentials: credentials.unwrap(),
            expires: SystemTime::now(),
            ticket_secret: random_key(),
            link: Default::default(),
            gateways: ([127, 0, 0, 1], 1).into(),
        };
        fs::write(folder.path().join(KEYS_FILE), serde_json::to_vec(&keys).unwrap()).unwrap();
        let start = |state: &Path| Mount::open(folder.path(), state, "a".into()).read().unwrap();

        let derived = |uid| Some(pod_ticket_key(&keys.ticket_secret, uid).unwrap());
        assert_eq!(start(folder.path()).credentials.ticket_key, derived("a"));
        assert_ne!(derived("a"), derived("b"));
        assert_eq!(start(folder.path()).credentials.ticket_key, None);
        assert_eq!(start(&folder.path().join("missing")).credentials.ticket_key, None);
    }
}
