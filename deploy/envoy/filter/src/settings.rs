//! The filter's configuration. Whatever is unclear in it keeps Envoy from starting.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hmac::{Hmac, Mac};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use crate::headers;
use crate::signature::{Encoding, Scheme};

const DEFAULT_MAX_BODY_BYTES: usize = 1 << 20;
/// envoy.yaml lets a request's body take this much of a buffer.
const LARGEST_BODY_BYTES: usize = 8 << 20;
const DEFAULT_MAX_HELD_BYTES: usize = 128 << 20;
const DEFAULT_BODY_SECONDS: u64 = 30;
/// envoy.yaml ends a request that has been silent for so long.
const LONGEST_BODY_SECONDS: u64 = 3600;

pub struct Settings {
    /// By name in lower case, or `*.` and a domain, or `*`.
    pub hosts: BTreeMap<String, Host>,
    pub max_held_bytes: usize,
}

pub struct Host {
    pub target: Target,
    pub queues: bool,
    pub signature: Option<Scheme>,
}

pub enum Target {
    Function(Function),
    /// The host's first label is the function's name.
    Label {
        namespace: Option<String>,
    },
    /// The gateway's own paths for calls.
    Gateway,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Name<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
}

pub struct Function(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(deserialize_with = "entries")]
    hosts: Vec<(String, WrittenHost)>,
    max_held_bytes: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenHost {
    function: Option<String>,
    #[serde(default)]
    gateway: bool,
    #[serde(default, rename = "async")]
    queues: bool,
    signature: Option<WrittenSignature>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSignature {
    header: String,
    #[serde(default)]
    prefix: String,
    #[serde(default)]
    encoding: Encoding,
    secret_env: String,
    previous_secret_env: Option<String>,
    max_body_bytes: Option<usize>,
    body_timeout_seconds: Option<u64>,
}

impl Settings {
    /// The error lists every host that is wrong.
    pub fn parse(json: &[u8], variable: impl Fn(&str) -> Option<Vec<u8>>) -> Result<Self, String> {
        let written: Written = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        let (mut hosts, mut mistakes) = (BTreeMap::new(), Vec::new());
        for (name, host) in written.hosts {
            let name = name.to_ascii_lowercase();
            match host.check(&name, &variable).map(|host| hosts.insert(name.clone(), host)) {
                Ok(None) => {}
                Ok(Some(_)) => mistakes.push(format!("host {name:?}: it is there twice")),
                Err(mistake) => mistakes.push(format!("host {name:?}: {mistake}")),
            }
        }
        let max_held_bytes = written.max_held_bytes.unwrap_or(DEFAULT_MAX_HELD_BYTES);
        let mut schemes = hosts.values().filter_map(|host| host.signature.as_ref());
        if schemes.any(|scheme| scheme.max_body_bytes > max_held_bytes) {
            mistakes.push("max_held_bytes must be at least each max_body_bytes".to_owned());
        }
        match (mistakes.is_empty(), hosts.is_empty()) {
            (true, false) => Ok(Self { hosts, max_held_bytes }),
            (true, true) => Err("\"hosts\" is empty, so nothing would be served".to_owned()),
            (false, _) => Err(mistakes.join("; ")),
        }
    }
}

impl WrittenHost {
    fn check(self, name: &str, variable: impl Fn(&str) -> Option<Vec<u8>>) -> Result<Host, String> {
        let domain = name.strip_prefix("*.");
        if name != "*" && !domain.unwrap_or(name).split('.').all(is_label) {
            return Err("write a DNS name with no port, *.DOMAIN, or *".into());
        }
        let target = match (self.function, self.gateway) {
            (None, true) if self.queues => return Err("\"async\" needs a \"function\"".into()),
            (None, true) => Target::Gateway,
            (Some(function), false) => target(function, domain.is_some())?,
            _ => return Err("give it either \"function\": NAME or \"gateway\": true".into()),
        };
        if self.signature.is_some() && !matches!(target, Target::Function(_)) {
            return Err("\"signature\" needs a \"function\" that is named in full".into());
        }
        let signature = self.signature.map(|signature| signature.check(variable)).transpose()?;
        Ok(Host { target, queues: self.queues, signature })
    }
}

fn target(function: String, has_label: bool) -> Result<Target, String> {
    match Name::of(&function) {
        Name { name, namespace } if !(is_label(name) || name == "*") || !namespace.is_none_or(is_label) => {
            Err(format!("{function:?} is no function: write NAME or NAME.NAMESPACE, in lower case"))
        }
        Name { name: "*", .. } if !has_label => Err("only a host *.DOMAIN can have the function *".into()),
        Name { name: "*", namespace } => Ok(Target::Label { namespace: namespace.map(str::to_owned) }),
        _ => Ok(Target::Function(Function(function))),
    }
}

impl WrittenSignature {
    fn check(self, variable: impl Fn(&str) -> Option<Vec<u8>>) -> Result<Scheme, String> {
        let header = self.header.to_ascii_lowercase();
        if !is_label(&header) || headers::is_forged(&header) {
            return Err(format!("{header:?} cannot be the header of a signature"));
        }
        let max_body_bytes = self.max_body_bytes.unwrap_or(DEFAULT_MAX_BODY_BYTES);
        if !(1..=LARGEST_BODY_BYTES).contains(&max_body_bytes) {
            return Err(format!("max_body_bytes must be from 1 to {LARGEST_BODY_BYTES}"));
        }
        let seconds = self.body_timeout_seconds.unwrap_or(DEFAULT_BODY_SECONDS);
        if !(1..=LONGEST_BODY_SECONDS).contains(&seconds) {
            return Err(format!("body_timeout_seconds must be from 1 to {LONGEST_BODY_SECONDS}"));
        }
        let key = |name: String| {
            let secret = variable(&name).filter(|secret| !secret.is_empty());
            secret.and_then(|secret| Hmac::new_from_slice(&secret).ok()).ok_or_else(|| {
                format!(
                    "the variable {name} is unset or empty: set it for Envoy, and list it in host_env_keys"
                )
            })
        };
        let keys = [self.secret_env].into_iter().chain(self.previous_secret_env).map(key);
        let keys = keys.collect::<Result<_, _>>()?;
        let (prefix, encoding, body_timeout) = (self.prefix, self.encoding, Duration::from_secs(seconds));
        Ok(Scheme { header, prefix, encoding, keys, max_body_bytes, body_timeout })
    }
}

impl Function {
    pub fn name(&self) -> Name<'_> {
        Name::of(&self.0)
    }
}

impl<'a> Name<'a> {
    pub fn of(text: &'a str) -> Self {
        let (name, namespace) = text.split_once('.').map_or((text, None), |(name, rest)| (name, Some(rest)));
        Self { name, namespace }
    }

    /// The filter does not know the gateway's default namespace, so a bare name may be in any.
    pub fn may_be(self, other: Name<'_>) -> bool {
        self.name == other.name && self.namespace.zip(other.namespace).is_none_or(|(own, its)| own == its)
    }

    pub fn is_valid(self) -> bool {
        is_label(self.name) && self.namespace.is_none_or(is_label)
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.namespace.map_or(Ok(()), |namespace| write!(f, ".{namespace}"))
    }
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// A map would keep the last of two entries with one name, and might so lose a signature.
fn entries<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(String, WrittenHost)>, D::Error> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, WrittenHost)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object with an entry for each host name")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    input.deserialize_map(Entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_is_named() {
        let signed = |fields| format!(r#""a.test": {{"function": "f", "signature": {{{fields}}}}}"#);
        for (hosts, expected) in [
            ("", "is empty"),
            (r#""a.test": {}"#, "either"),
            (r#""a.test": {"function": "f", "gateway": true}"#, "either"),
            (r#""a.test": {"function": "f", "signatur": {}}"#, "unknown field `signatur`"),
            (r#""a.test": {"function": "f"}, "A.test": {"function": "g"}"#, "twice"),
            (r#""a.test:443": {"function": "f"}"#, "no port"),
            (r#""a.test": {"function": "../system"}"#, "is no function"),
            (r#""a.test": {"function": "*"}"#, "only a host *.DOMAIN"),
            (r#""a.test": {"gateway": true, "async": true}"#, "needs a \"function\""),
            (r#""a": {}, "b": {}"#, "; host \"b\""),
            (r#""*": {"gateway": true, "signature": {"header": "s", "secret_env": "SET"}}"#, "in full"),
            (&signed(r#""header": "s", "secret_env": "UNSET""#), "UNSET is unset"),
            (&signed(r#""header": "s", "secret_env": "SET", "previous_secret_env": "EMPTY""#), "EMPTY is"),
            (&signed(r#""header": "x-qfaas-s", "secret_env": "SET""#), "cannot be the header"),
            (&signed(r#""header": "s", "secret_env": "SET", "max_body_bytes": 0"#), "from 1 to"),
            (&signed(r#""header": "s", "secret_env": "SET", "body_timeout_seconds": 0"#), "1 to 3600"),
        ] {
            let variable = |name: &str| (name != "UNSET").then(|| name.replace("EMPTY", "").into_bytes());
            let error = Settings::parse(format!(r#"{{"hosts": {{{hosts}}}}}"#).as_bytes(), variable).err();
            assert!(error.as_ref().is_some_and(|error| error.contains(expected)), "{hosts}: {error:?}");
        }
    }

    #[test]
    fn there_must_be_room_for_one_body() {
        let json = r#"{"max_held_bytes": 1000,
            "hosts": {"a.test": {"function": "f", "signature": {"header": "s", "secret_env": "S"}}}}"#;
        let error = Settings::parse(json.as_bytes(), |_| Some(vec![1])).err();
        assert_eq!(error.as_deref(), Some("max_held_bytes must be at least each max_body_bytes"));
    }
}
