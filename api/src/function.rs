//! What functions and namespaces are called.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The namespace of a function that names none, as in OpenFaaS.
pub const DEFAULT_NAMESPACE: &str = "openfaas-fn";

const MAX_LABEL_BYTES: usize = 63;

/// A function's name and namespace. Both are DNS labels, so they are safe in paths and certificates.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FunctionId {
    name: String,
    namespace: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{what} {text:?} is not valid: use 1 to {MAX_LABEL_BYTES} lower-case letters, digits and inner hyphens"
)]
pub struct InvalidName {
    what: &'static str,
    text: String,
}

impl FunctionId {
    /// An absent or empty namespace means the default one.
    pub fn new(name: &str, namespace: Option<&str>) -> Result<Self, InvalidName> {
        let namespace = namespace.filter(|text| !text.is_empty()).unwrap_or(DEFAULT_NAMESPACE);
        Ok(Self { name: dns_label("function name", name)?, namespace: dns_label("namespace", namespace)? })
    }

    /// Reads `name` or `name.namespace`.
    pub fn parse(text: &str) -> Result<Self, InvalidName> {
        match text.rsplit_once('.') {
            Some((name, namespace)) => Self::new(name, Some(namespace)),
            None => Self::new(text, None),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }
}

/// A DNS label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Namespace(String);

impl Namespace {
    pub fn new(name: &str) -> Result<Self, InvalidName> {
        dns_label("namespace", name).map(Self)
    }

    pub fn of(function: &FunctionId) -> Self {
        Self(function.namespace.clone())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self(DEFAULT_NAMESPACE.to_owned())
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn dns_label(what: &'static str, text: &str) -> Result<String, InvalidName> {
    let valid = (1..=MAX_LABEL_BYTES).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-');
    if valid { Ok(text.to_owned()) } else { Err(InvalidName { what, text: text.to_owned() }) }
}

impl fmt::Display for FunctionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.name, self.namespace)
    }
}

impl TryFrom<String> for FunctionId {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        Self::parse(&text)
    }
}

impl From<FunctionId> for String {
    fn from(id: FunctionId) -> Self {
        id.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_is_in_the_default_namespace() {
        assert_eq!(FunctionId::parse("echo"), FunctionId::parse("echo.openfaas-fn"));
        assert_eq!(FunctionId::parse("echo.shop").unwrap().to_string(), "echo.shop");
    }

    #[test]
    fn only_dns_labels_are_names() {
        for text in ["", "Echo", "-a", "a-", "a_b", "a/b", "a.b.c", "..", &"a".repeat(64)] {
            assert!(FunctionId::parse(text).is_err(), "{text:?}");
        }
    }
}
