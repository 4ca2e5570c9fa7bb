//! A function's count. Every gateway runs its scaler, on the same loads and the same Deployment, so any
//! of them can take over. A note on the Deployment tells them why the count changed.

use std::time::Instant;

use qfaas_api::scaling::{Scaler, Scaling};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::Json;
use crate::names;
use crate::view::Deployed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// If the Deployment has another, something else has scaled it.
    pub replicas: u32,
    pub by: By,
    /// Set by hand. It takes the place of the minimum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Deploy,
    Hand,
    Call,
    Load,
}

impl Count {
    pub fn read(deployment: &Value) -> Option<Self> {
        serde_json::from_str(deployment.annotation(names::COUNT)?).ok()
    }

    pub fn by_hand(replicas: u32) -> Self {
        Self { replicas, by: By::Hand, floor: Some(replicas).filter(|count| *count > 0) }
    }

    pub fn woken(deployed: &Deployed) -> Self {
        let floor = deployed.count.and_then(|count| count.floor);
        Self { replicas: floor.unwrap_or(deployed.policy.scaling.min), by: By::Call, floor }
    }

    /// An update keeps the replicas that the load or the operator has asked for, and starts a function at zero.
    pub fn deployed(scaling: &Scaling, earlier: Option<&Deployed>) -> Self {
        let floor = earlier.and_then(|it| it.count?.floor);
        let kept = earlier.filter(|it| scaling.target.is_some() || it.policy.scaling.min == scaling.min);
        let most = if scaling.target.is_some() { scaling.max } else { u32::MAX };
        let replicas = floor.unwrap_or(scaling.min).max(kept.map_or(0, |it| it.replicas.min(most)));
        Self { replicas, by: By::Deploy, floor }
    }

    pub fn write(self, deployment: &mut Value) {
        deployment["spec"]["replicas"] = self.replicas.into();
        deployment["metadata"]["annotations"][names::COUNT] = json!(self).to_string().into();
    }

    /// A JSON patch, which fails unless the field at `path` is still as `expected`.
    pub fn patch_if(self, path: &str, expected: u64) -> Value {
        let note = format!("/metadata/annotations/{}", names::COUNT);
        json!([
            {"op": "test", "path": path, "value": expected},
            {"op": "add", "path": "/spec/replicas", "value": self.replicas},
            {"op": "add", "path": note, "value": json!(self).to_string()},
        ])
    }
}

pub struct Pace {
    pub scaler: Scaler,
    /// From the last look at the cluster's metrics.
    pub millicores: f64,
    seen: Option<(u32, Option<Count>)>,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { scaler: Scaler::new(now), millicores: 0.0, seen: None }
    }

    pub fn follow(&mut self, deployed: &Deployed, now: Instant) {
        let (scaler, Deployed { replicas, count, .. }) = (&mut self.scaler, deployed);
        scaler.configure(deployed.policy.scaling, deployed.max_inflight);
        let before = self.seen.replace((*replicas, *count));
        match count.filter(|count| count.replicas == *replicas) {
            _ if before == self.seen => {}
            None => scaler.found(*replicas, now),
            Some(Count { by: By::Hand, .. }) => scaler.scale_by_hand(*replicas, now),
            Some(Count { replicas: 0, .. }) if scaler.replicas() == 0 => {}
            Some(Count { replicas: 0, .. }) => scaler.set_floor(Some(0), now),
            Some(Count { by: By::Load, .. }) if before.is_some_and(|(earlier, _)| earlier > 0) => {}
            Some(Count { floor, by, .. }) => {
                // A new gateway has not seen the load that raised the count. Without a target, none did.
                let is_unexplained = before.is_none() || deployed.policy.scaling.target.is_none();
                if by != By::Call
                    && is_unexplained
                    && *replicas > floor.unwrap_or(deployed.policy.scaling.min)
                {
                    scaler.set_floor(floor, now);
                    scaler.found(*replicas, now);
                    if deployed.policy.scaling.target.is_none() {
                        return scaler.decide(now);
                    }
                }
                scaler.set_floor(floor, now);
            }
        }
        scaler.decide(now);
    }

    /// The count to write, for the gateway that leads. One that may have missed loads only ever raises it.
    pub fn change(&self, deployed: &Deployed, has_heard_all: bool) -> Option<Count> {
        let (replicas, floor) = (self.scaler.replicas(), deployed.count.and_then(|count| count.floor));
        (replicas > deployed.replicas || replicas < deployed.replicas && has_heard_all).then_some(Count {
            replicas,
            by: By::Load,
            floor,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use qfaas_api::scaling::{Level, Load};

    use super::*;
    use crate::objects::tests::equipped;

    fn deployed(count: Count) -> Deployed {
        let labels = json!({
            "com.openfaas.scale.type": "capacity", "com.openfaas.scale.target": "4",
            "com.openfaas.scale.target-proportion": "1",
            "com.openfaas.scale.zero": "true", "com.openfaas.scale.zero-duration": "1m",
        });
        let mut deployment = equipped(json!({"labels": labels})).unwrap();
        count.write(&mut deployment);
        Deployed::read(&deployment)
    }

    fn by(by: By, replicas: u32) -> Deployed {
        deployed(Count { replicas, by, floor: None })
    }

    fn wanted(pace: &mut Pace, deployed: &Deployed, now: Instant) -> Option<u32> {
        pace.follow(deployed, now);
        pace.change(deployed, true).map(|count| count.replicas)
    }

    #[test]
    fn loads_that_are_each_below_the_target_add_up() {
        let (now, one) = (Instant::now(), by(By::Deploy, 1));
        let mut pace = Pace::new(now);
        for (gateway, expected) in [(1, None), (2, Some(2))] {
            let load = Load { open: Level { mean: 3.0, recent: 3.0 }, ..Load::default() };
            pace.scaler.report(gateway, load, now);
            assert_eq!(wanted(&mut pace, &one, now), expected);
        }
    }

    #[test]
    fn the_leader_does_not_undo_another_gateways_wake_up() {
        let start = Instant::now();
        let (mut pace, later) = (Pace::new(start), start + Duration::from_secs(61));
        assert_eq!(wanted(&mut pace, &by(By::Deploy, 1), start), None);
        assert_eq!(wanted(&mut pace, &by(By::Deploy, 1), later), Some(0));
        assert_eq!(pace.change(&by(By::Deploy, 1), false), None);
        assert_eq!(wanted(&mut pace, &by(By::Load, 0), later), None);
        assert_eq!(wanted(&mut pace, &deployed(Count::woken(&by(By::Load, 0))), later), None);
    }

    #[test]
    fn a_gateway_that_has_just_started_changes_no_count() {
        let now = Instant::now();
        let mut by_kubectl = by(By::Load, 1);
        by_kubectl.replicas = 4;
        for found in [by(By::Load, 0), by(By::Load, 5), deployed(Count::by_hand(3)), by_kubectl] {
            assert_eq!(wanted(&mut Pace::new(now), &found, now), None, "{:?}", found.count);
        }
    }
}
