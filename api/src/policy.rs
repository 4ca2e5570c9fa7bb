//! What a function's labels and annotations ask of the gateway.

use serde::{Deserialize, Serialize};

use crate::asynchronous::AsyncPolicy;
use crate::openfaas::FunctionSpec;
use crate::scaling::Scaling;
use crate::settings::{InvalidSetting, Reader, SettingKind};
use crate::traffic::Traffic;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub scaling: Scaling,
    pub traffic: Traffic,
    pub asynchronous: AsyncPolicy,
}

impl Policy {
    /// A value with a mistake takes its default, since a stock provider stores whatever it is given.
    pub fn read(spec: &FunctionSpec) -> (Self, Vec<InvalidSetting>) {
        let mut labels = Reader::new(SettingKind::Label, &spec.labels);
        let policy = Self {
            scaling: Scaling::read(&mut labels),
            traffic: Traffic::read(&mut labels),
            asynchronous: AsyncPolicy::read(&spec.annotations),
        };
        (policy, labels.mistakes)
    }
}
