//! The authority that all gateways share. The first to start makes it, so no chart or upgrade handles its key.

use qfaas_transport::Authority;
use serde_json::json;

use crate::StartError;
use crate::cluster::{Cluster, Kind};
use crate::json::{Json, encoded};

pub async fn load(cluster: &Cluster, name: &str) -> Result<Authority, StartError> {
    let namespace = cluster.own_namespace();
    let unfit = |cause: &dyn std::fmt::Display| {
        StartError::Setup(format!("the authority in Secret {namespace}/{name} is not usable: {cause}"))
    };
    let mut stored = cluster.get(Kind::Secret, namespace, name).await?;
    if stored.is_none() {
        let made = Authority::generate().map_err(|error| unfit(&error))?;
        let key = made.private_key_pem().map_err(|error| unfit(&error))?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": namespace},
            "type": "kubernetes.io/tls",
            "data": {"tls.crt": encoded(made.certificate_pem()), "tls.key": encoded(key)},
        });
        if cluster.create(Kind::Secret, &secret).await?.is_some() {
            tracing::info!("a new authority is in Secret {namespace}/{name}");
            return Ok(made);
        }
        stored = cluster.get(Kind::Secret, namespace, name).await?;
    }
    let stored = stored.unwrap_or_default();
    let pem = |key: &str| stored["data"][key].decoded().and_then(|pem| String::from_utf8(pem).ok());
    let (certificate, key) =
        pem("tls.crt").zip(pem("tls.key")).ok_or_else(|| unfit(&"it needs tls.crt and tls.key"))?;
    Authority::from_pem(&certificate, &key).map_err(|error| unfit(&error))
}
