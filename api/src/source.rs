//! Code written for one of OpenFaaS's templates.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub template: Template,
    /// Absolute.
    pub handler: PathBuf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copied: Vec<Copied>,
}

/// A file or folder that a stack file's `configuration.copy` adds to each handler folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    /// Absolute.
    pub from: PathBuf,
    /// Inside the handler folder: relative, and with no `..`.
    pub to: PathBuf,
}

impl Source {
    /// The files and folders that hold the code.
    pub fn places(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(&*self.handler).chain(self.copied.iter().map(|copied| &*copied.from))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Template {
    #[serde(rename = "python3-http")]
    Python3Http,
    #[serde(rename = "python3-flask")]
    Python3Flask,
    #[serde(rename = "node")]
    Node,
    /// The templates up to `node20`, whose Express reads requests in its own way.
    #[serde(rename = "node-express4")]
    NodeExpress4,
}

impl Template {
    pub const NAMES: &str = "python3-http, python3-flask and node";

    /// Reads a stack file's `lang`, with any version, `-debian` suffix or `@ref` of the template store.
    pub fn from_lang(lang: &str) -> Option<Self> {
        let lang = lang.split_once('@').map_or(lang, |(lang, _)| lang);
        let lang = lang.strip_suffix("-debian").unwrap_or(lang);
        let is_version = |c: char| c.is_ascii_digit() || c == '.';
        if let Some(rest) = lang.strip_prefix("python3") {
            return match rest.trim_start_matches(is_version) {
                "-http" => Some(Self::Python3Http),
                "-flask" => Some(Self::Python3Flask),
                _ => None,
            };
        }
        let version = lang.strip_suffix("-express").unwrap_or(lang).strip_prefix("node")?;
        match version.split('.').next()?.parse::<u32>() {
            _ if !version.chars().all(is_version) => None,
            Ok(..=20) => Some(Self::NodeExpress4),
            _ => Some(Self::Node),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Python3Http => "python3-http",
            Self::Python3Flask => "python3-flask",
            Self::Node | Self::NodeExpress4 => "node",
        }
    }

    /// A handler folder must hold one of these. The first is the usual one.
    pub fn entry_files(self) -> &'static [&'static str] {
        match self {
            Self::Python3Http | Self::Python3Flask => &["handler.py"],
            Self::Node | Self::NodeExpress4 => &["handler.js", "handler.mjs", "handler.cjs"],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lang_may_carry_a_version_and_a_base() {
        for (langs, template) in [
            (
                "python3-http python3-http-debian python3.12-http python311-http@0.4",
                Some(Template::Python3Http),
            ),
            ("python3-flask python3.13-flask-debian", Some(Template::Python3Flask)),
            ("node node22 node24-debian", Some(Template::Node)),
            ("node20 node18-debian node10-express", Some(Template::NodeExpress4)),
            ("python3 python27-flask python3-https golang-http nodejs node-red", None),
        ] {
            langs.split(' ').for_each(|lang| assert_eq!(Template::from_lang(lang), template, "{lang}"));
        }
    }
}
