//! What a handler runs, as one digest: it claims this, and its provider expects it.

use std::ffi::OsString;

use boring::sha::Sha256;

/// They decide which code gets a call. A guest's `host_data` fixes the rest of its environment.
/// Of two names for one setting, the first wins.
const SETTINGS: [&[&str]; 4] =
    [&["function_process", "fprocess"], &["mode"], &["http_upstream_url", "upstream_url"], &["static_path"]];

/// In hex. An empty variable is the same as none, as it is to the handler.
pub fn configuration_digest(variable: impl Fn(&str) -> Option<OsString>) -> String {
    let mut digest = Sha256::new();
    for names in SETTINGS {
        let values = names.iter().filter_map(|name| variable(name));
        let mut values = values.map(|value| value.as_encoded_bytes().trim_ascii().to_vec());
        let value = values.find(|value| !value.is_empty()).unwrap_or_default();
        digest.update(&(value.len() as u64).to_be_bytes());
        digest.update(&value);
    }
    hex::encode(digest.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(variables: &[(&str, &str)]) -> String {
        configuration_digest(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    }

    #[test]
    fn it_follows_the_command_and_not_the_rest() {
        let cat = digest(&[("fprocess", "cat")]);
        assert_eq!(cat, digest(&[("fprocess", "cat"), ("mode", ""), ("HOSTNAME", "a")]));
        assert_ne!(cat, digest(&[("fprocess", "tac")]));
        assert_eq!(cat, digest(&[("fprocess", "tac"), ("function_process", " cat")]));
        assert_ne!(cat, digest(&[("fprocess", "ca"), ("mode", "t")]));
    }
}
