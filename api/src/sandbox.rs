//! What a function asks of its sandbox, and what a provider tells the first process inside one.

use std::ffi::OsString;
use std::fmt;
use std::net::Ipv4Addr;
use std::path::{Component, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::settings::Reader;

pub const EGRESS_ANNOTATION: &str = "com.qfaas.sandbox.egress";
pub const FILES_ANNOTATION: &str = "com.qfaas.sandbox.files";
/// The handler's flag that names the descriptor on which it gets its [`Entry`].
pub const SANDBOX_FD_FLAG: &str = "--sandbox-fd";

const MOST_ENTRIES: usize = 64;

/// The openings that a function's annotations ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Openings {
    pub egress: Vec<Destination>,
    /// Inside the stack file's folder: relative, and with no `..`.
    pub files: Vec<PathBuf>,
}

impl Openings {
    pub(crate) fn read(annotations: &mut Reader) -> Self {
        Self {
            egress: annotations.get(EGRESS_ANNOTATION, |text| list(text, str::parse)).unwrap_or_default(),
            files: annotations.get(FILES_ANNOTATION, |text| list(text, inner_path)).unwrap_or_default(),
        }
    }
}

fn list<T>(text: &str, read: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let entries: Vec<_> = text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()).collect();
    if entries.len() > MOST_ENTRIES {
        return Err(format!("it has {} entries, and {MOST_ENTRIES} is the most", entries.len()));
    }
    entries.into_iter().map(read).collect()
}

pub fn inner_path(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    let parts = path.components().filter(|part| *part != Component::CurDir);
    if text.contains('\0') || parts.clone().any(|part| !matches!(part, Component::Normal(_))) {
        return Err(format!(
            "{text:?} is not a path inside the stack file's folder, such as lib or data/a.db"
        ));
    }
    Ok(parts.collect())
}

/// A TCP server outside the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// A name in lower case, or an IPv4 address.
    pub host: String,
    pub port: u16,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_host = |host: &str| match host.parse::<Ipv4Addr>() {
            Ok(address) => !(address.is_unspecified() || address.is_multicast() || address.is_broadcast()),
            Err(_) => host.len() <= 253 && host.split('.').all(is_label),
        };
        let read = || {
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|port| *port != 0)?;
            is_host(host).then(|| Self { host: host.to_ascii_lowercase(), port })
        };
        read().ok_or_else(|| {
            format!("{text:?} is not a name or an IPv4 address with a port, such as api.example.com:443")
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Sent as JSON, after its length in 4 bytes, big-endian. The answer is one byte for each of `listeners`,
/// which carries a socket, and one more. If there were any, the provider sends a byte once they listen.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// They come this way so that none acts on a program's loader, outside the sandbox or as root.
    pub variables: Vec<(OsString, OsString)>,
    /// The user and group to become, where root has made the sandbox.
    pub user: Option<u32>,
    pub most_tasks: Option<u64>,
    /// How many TCP sockets of the sandbox's network the provider wants.
    pub listeners: usize,
    /// What to run instead of serving a function.
    pub command: Vec<OsString>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_one_host_and_one_port() {
        assert_eq!("API.example.com:443".parse::<Destination>().unwrap().to_string(), "api.example.com:443");
        for text in
            ["a", "a:0", "a:65536", ":1", "*.a:1", "a b:1", "a\n:1", "https://a:1", "[::1]:1", "0.0.0.0:1"]
        {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_file_is_inside_the_folder() {
        assert_eq!([inner_path("./a/./b/"), inner_path(".")], [Ok("a/b".into()), Ok("".into())]);
        assert!(["/a", "..", "a/../../b", "a\0"].into_iter().all(|text| inner_path(text).is_err()));
    }
}
