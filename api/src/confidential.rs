//! Confidential functions: those that may be reached only on a connection that proves what runs them.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::credentials::Secret;
use crate::function::FunctionId;
use crate::openfaas::FunctionSpec;
use crate::settings::{InvalidSetting, Reader, SettingKind};

pub const LABEL: &str = "com.qfaas.confidential";
/// Where a worker listens that something other than the provider has started.
pub const ADDRESS_ANNOTATION: &str = "com.qfaas.confidential.address";

/// The most that a [`Provision`] may take as JSON.
pub const MAX_PROVISION_BYTES: usize = 16 << 20;

/// It protects a function, so it also counts among the annotations, and with any value but "false".
pub fn is_marked(spec: &FunctionSpec) -> bool {
    [&spec.labels, &spec.annotations].iter().filter_map(|map| map.get(LABEL)).any(|value| value != "false")
}

pub(crate) fn guest_address(spec: &FunctionSpec, mistakes: &mut Vec<InvalidSetting>) -> Option<SocketAddr> {
    let mut labels = Reader::new(SettingKind::Label, &spec.labels);
    if labels.text(ADDRESS_ANNOTATION).is_some() {
        labels.refuse(ADDRESS_ANNOTATION, "make it an annotation");
    }
    let mut annotations = Reader::new(SettingKind::Annotation, &spec.annotations);
    let address = annotations.get(ADDRESS_ANNOTATION, |text| {
        let address =
            text.parse::<SocketAddr>().ok().filter(|it| it.port() != 0 && !it.ip().is_unspecified());
        address
            .ok_or_else(|| format!("{text:?} is not one guest's IP address and port, such as 10.0.0.5:8444"))
    });
    if address.is_some() && !is_marked(spec) {
        annotations.refuse(ADDRESS_ANNOTATION, format!("it needs the label {LABEL}: \"true\""));
    }
    mistakes.extend(labels.mistakes.into_iter().chain(annotations.mistakes));
    address
}

/// A confidential worker that listens, whether it is starting, spare, ready or draining.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guest {
    /// That of its replica, once it is one.
    pub serial: u64,
    pub revision: u64,
    pub address: SocketAddr,
    /// What its [`Claims`] must say.
    pub configuration: String,
    /// Changes with the function's secrets, which gateways then hand over again.
    pub secrets_version: u64,
}

/// What a handler says of itself. Its report vouches for these very bytes.
///
/// A field that this version does not know may be a warning, so it is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claims {
    pub state: ClaimedState,
    /// Its namespace is the tenant.
    pub function: FunctionId,
    pub revision: u64,
    /// A digest of what the handler runs, and how.
    pub configuration: String,
    /// Why function code could get reports of its own, if it can.
    pub unisolated: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimedState {
    /// It has not been given a function, so it gets neither secrets nor calls.
    Unbound,
    Bound,
}

/// What a gateway hands to a guest on the connection that it has attested.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provision {
    /// The [`Guest::secrets_version`] of these values.
    pub version: u64,
    #[serde(with = "in_base64")]
    pub secrets: BTreeMap<String, Secret<Vec<u8>>>,
}

/// What one gateway has made of one guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Outcome {
    /// It holds its secrets too.
    Attested(Attestation),
    Refused {
        cause: String,
    },
    /// The guest or a service that the check needs gave no answer. The gateway tries again.
    Undecided {
        cause: String,
    },
}

/// What a function's status shows of a report that was accepted. Digests are in hex, times in RFC 3339.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attestation {
    pub simulated: bool,
    pub product: String,
    pub measurement: String,
    pub host_data: String,
    pub chip_id: String,
    pub verified_at: String,
    pub expires_at: String,
}

mod in_base64 {
    use std::collections::BTreeMap;

    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::credentials::Secret;

    type Secrets = BTreeMap<String, Secret<Vec<u8>>>;

    pub fn serialize<S: Serializer>(secrets: &Secrets, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(secrets.iter().map(|(name, value)| (name, STANDARD.encode(&value.0))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Secrets, D::Error> {
        let decode = |(name, text): (String, String)| match STANDARD.decode(text) {
            Ok(value) => Ok((name, Secret(value))),
            // The decoder's own message quotes a byte of the value.
            Err(_) => Err(D::Error::custom("a secret is not in base64")),
        };
        BTreeMap::<String, String>::deserialize(deserializer)?.into_iter().map(decode).collect()
    }
}
