//! References to images, read as Docker reads them.

use std::fmt;

use oci_client::Reference;

use crate::digest::Digest;
use crate::error::{Error, Result, bail};

pub(crate) struct Name {
    reference: Reference,
    /// It wins over a tag.
    pub digest: Option<Digest>,
}

impl Name {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |why: &dyn fmt::Display| {
            Error::new(format_args!(
                "{text:?} is not an image's name ({why}): write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], \
                 with NAME in lower case"
            ))
        };
        if !text.is_ascii() {
            return Err(invalid(&"it is not ASCII"));
        }
        let reference: Reference = text.parse().map_err(|error| invalid(&error))?;
        // oci-client takes a first part in upper case for a registry, and then for a part of the name.
        if reference.repository().contains(|letter: char| letter.is_ascii_uppercase()) {
            return Err(invalid(&"it has an upper-case letter"));
        }
        if reference.registry().split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err()) {
            bail!("the registry's port in {text:?} is not a number up to 65535");
        }
        let digest = reference.digest().map(str::parse).transpose()?;
        Ok(Self { reference, digest })
    }

    /// As users write it: `docker.io` for Docker Hub.
    pub fn registry(&self) -> &str {
        self.reference.registry()
    }

    /// The `HOST[:PORT]` to connect to.
    pub fn authority(&self) -> &str {
        match self.registry() {
            "docker.io" => "registry-1.docker.io",
            other => other,
        }
    }

    pub fn repository(&self) -> &str {
        self.reference.repository()
    }

    /// The digest, or else the tag.
    pub fn version(&self) -> String {
        self.digest.map_or_else(|| self.reference.tag().unwrap_or("latest").to_owned(), String::from)
    }
}

/// In full, so that each spelling of a name gives the same text.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.digest.is_some() { '@' } else { ':' };
        write!(f, "{}/{}{separator}{}", self.registry(), self.repository(), self.version())
    }
}

pub fn check_reference(text: &str) -> Result<()> {
    Name::parse(text).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_and_a_tag_may_have_upper_case_letters() {
        assert!(check_reference("Team/a/b:1.0").is_err());
        assert!(check_reference("Registry.example/a/b:RC1").is_ok());
    }
}
