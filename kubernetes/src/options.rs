//! What the operator chooses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use qfaas_api::function::Namespace;
use qfaas_api::isolation::{Isolation, Levels};
use qfaas_api::link::LinkSettings;
use qfaas_provider::http::{Handler, Level, Machine};
use qfaas_transport::Authority;
use serde_json::Value;

const CONFIDENTIAL: &str = "confidential";

pub struct Options {
    /// This gateway's pod.
    pub pod_name: String,
    /// Where workers reach it.
    pub worker_address: SocketAddr,
    /// The Service in front of all gateways' worker listeners.
    pub worker_service: String,
    /// The operator's own, in place of the one in `authority_secret`.
    pub authority: Option<Arc<Authority>>,
    pub authority_secret: String,
    pub certificate_lifetime: Duration,
    pub link: LinkSettings,
    pub default_namespace: Namespace,
    pub namespaces: Namespaces,
    pub network_policy: bool,
    /// Whether to scale functions that have no handler.
    pub scales_plain: bool,
    pub pods: PodOptions,
    /// For reading the configuration of a confidential function's image.
    pub images: qfaas_images::Images,
}

/// Those that hold functions, beside the default one.
pub enum Namespaces {
    Listed(BTreeSet<Namespace>),
    /// Every one with OpenFaaS's mark.
    Marked,
}

#[derive(Clone, Debug, Default)]
pub struct PodOptions {
    pub handler_image: String,
    pub handler_resources: Value,
    pub pull_policy: String,
    pub pull_secrets: Vec<String>,
    pub levels: Levels,
    pub runtime_classes: RuntimeClasses,
}

impl PodOptions {
    /// Whether a class works shows only when a function uses it.
    pub(crate) fn offer(&self) -> Machine {
        let level = |level| {
            let (detail, remedy) = match self.runtime_classes.of(level) {
                Ok(Some(class)) => (format!("the RuntimeClass {class} is named for it"), None),
                Ok(None) => ("the cluster's default runtime".to_owned(), None),
                Err(_) => (
                    "no RuntimeClass is named for it".to_owned(),
                    Some(format!("Install one, and name it in the chart's functions.runtimeClasses.{level}")),
                ),
            };
            Level { level, detail, remedy }
        };
        Machine {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            handler: Handler::InImage { image: self.handler_image.clone() },
            isolation: Isolation::ALL.into_iter().filter(|level| level.needs_image()).map(level).collect(),
        }
    }

    /// For a trial whose pods are never made.
    pub(crate) fn with_every_class() -> Self {
        let levels = Isolation::ALL.into_iter().map(Isolation::name).chain([CONFIDENTIAL]);
        let classes = levels.map(|level| (level.to_owned(), level.to_owned()));
        Self { runtime_classes: RuntimeClasses(classes.collect()), ..Self::default() }
    }
}

/// By isolation level, and for confidential functions.
#[derive(Clone, Debug, Default)]
pub struct RuntimeClasses(BTreeMap<String, String>);

impl RuntimeClasses {
    /// `None` is the cluster's default runtime. No level ever gets that for want of a class.
    pub(crate) fn of(&self, level: Isolation) -> Result<Option<&str>, String> {
        match level {
            Isolation::Container => Ok(self.named(level.name()).ok()),
            _ => self.named(level.name()).map(Some),
        }
    }

    pub(crate) fn confidential(&self) -> Result<&str, String> {
        self.named(CONFIDENTIAL)
    }

    pub(crate) fn level_of(&self, class: &str) -> Option<Isolation> {
        Isolation::ALL.into_iter().find(|level| self.named(level.name()) == Ok(class))
    }

    fn named(&self, level: &str) -> Result<&str, String> {
        self.0.get(level).map(String::as_str).ok_or_else(|| {
            format!(
                "this cluster has no RuntimeClass for {level} functions: the operator names one with \
                 QFAAS_RUNTIME_CLASSES={level}=CLASS"
            )
        })
    }
}

impl FromStr for RuntimeClasses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let levels = Isolation::ALL.into_iter().filter(|level| level.needs_image()).map(Isolation::name);
        let known: Vec<_> = levels.chain([CONFIDENTIAL]).collect();
        let pair =
            |entry: &str| match entry.split_once('=').map(|(level, class)| (level.trim(), class.trim())) {
                Some((level, class)) if known.contains(&level) && !class.is_empty() => {
                    Ok((level.to_owned(), class.to_owned()))
                }
                _ => Err(format!("{entry:?} is not LEVEL=CLASS, with a level of {}", known.join(", "))),
            };
        text.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_without_a_class_is_refused_rather_than_weakened() {
        let classes: RuntimeClasses = "gvisor=runsc, kata-firecracker=kata-fc,".parse().unwrap();
        assert_eq!(classes.of(Isolation::KataFirecracker), Ok(Some("kata-fc")));
        assert_eq!(classes.of(Isolation::Container), Ok(None));
        assert!(classes.of(Isolation::Kata).is_err() && classes.confidential().is_err());
        for wrong in ["gvisor", "gvisor=", "process=x", "runsc=gvisor"] {
            assert!(wrong.parse::<RuntimeClasses>().is_err(), "{wrong}");
        }
    }
}
