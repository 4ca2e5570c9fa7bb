use std::num::NonZeroUsize;
use std::time::Instant;

use super::*;
use crate::openfaas::FunctionSpec;
use crate::policy::Policy;

/// `labels` is like `max=5 zero=true`.
fn read(labels: &str) -> (Scaling, Vec<String>) {
    let label = |pair: &str| {
        let (key, value) = pair.split_once('=').unwrap();
        let maker = if key == "spares" { "qfaas" } else { "openfaas" };
        (format!("com.{maker}.scale.{key}"), value.to_owned())
    };
    let spec = FunctionSpec { labels: labels.split_whitespace().map(label).collect(), ..Default::default() };
    let (policy, mistakes) = Policy::read(&spec);
    (policy.scaling, mistakes.into_iter().map(|mistake| mistake.key).collect())
}

fn steady(level: f64) -> Level {
    Level { mean: level, recent: level }
}

fn rate(calls: f64) -> Load {
    Load { rate: steady(calls), ..Load::default() }
}

fn open(calls: f64) -> Load {
    Load { open: steady(calls), ..Load::default() }
}

fn quiet(seconds: u64) -> Load {
    Load { quiet_for: Some(Duration::from_secs(seconds)), ..Load::default() }
}

struct Rig {
    scaler: Scaler,
    now: Instant,
}

impl Rig {
    fn new(labels: &str) -> Self {
        Self::limited(labels, 0)
    }

    fn limited(labels: &str, max_inflight: usize) -> Self {
        let now = Instant::now();
        let mut rig = Self { scaler: Scaler::new(now), now };
        rig.scaler.configure(read(labels).0, NonZeroUsize::new(max_inflight));
        rig.after(0);
        rig
    }

    fn after(&mut self, seconds: u64) -> (u32, Reason) {
        self.now += Duration::from_secs(seconds);
        self.scaler.decide(self.now);
        (self.scaler.replicas(), self.scaler.status(0).reason)
    }

    fn told(&mut self, gateway: u64, load: Load) -> (u32, Reason) {
        self.scaler.report(gateway, load, self.now);
        self.after(0)
    }
}

#[test]
fn only_labels_that_ask_for_it_make_a_count_automatic() {
    for fixed in ["", "min=3", "min=3 max=3", "min=9 max=2", "max=9 factor=0", "zero-duration=1m", "spares=2"]
    {
        assert!(!read(fixed).0.is_automatic(), "{fixed}");
    }
    for automatic in ["max=2", "factor=20", "type=CPU", "target=9 factor=0", "min=2 max=2 zero=true"] {
        assert!(read(automatic).0.is_automatic(), "{automatic}");
    }
    assert_eq!(["factor=20", "type=rps", "type=rps min=30"].map(|labels| read(labels).0.max), [5, 20, 30]);
}

#[test]
fn each_bad_label_is_named_and_scales_nothing() {
    let bad = "min=-1 max=5000000000 factor=101 type=latency target=0 target-proportion=NaN \
               zero-duration=0 down.window=soon zero=yes spares=auto";
    let (scaling, keys) = read(bad);
    assert_eq!((scaling, keys.len()), (Scaling::default(), 10));
    assert_eq!(read("max=9 type=latency").0.target, None);
}

#[test]
fn an_alert_moves_the_count_within_its_range() {
    let range = read("min=2 max=10 factor=25").0;
    assert_eq!([0, 2, 9, 10, 40].map(|now| range.after_alert(now, true)), [3, 5, 10, 10, 40]);
    assert_eq!([0, 1, 9].map(|now| range.after_alert(now, false)), [0, 2, 2]);
    for deaf in ["max=10 factor=0", "max=10 type=capacity"] {
        assert_eq!([true, false].map(|firing| read(deaf).0.after_alert(7, firing)), [7, 7]);
    }
    assert_eq!(read("max=4294967295 factor=100").0.after_alert(5, true), u32::MAX);
}

#[test]
fn a_range_alone_grows_above_five_calls_a_second_in_steps() {
    let counts = |labels| [5.0, 5.5, 21.0, 1e30].map(|calls| Rig::new(labels).told(1, rate(calls)).0);
    assert_eq!(counts("max=5"), [1, 2, 5, 5]);
    assert_eq!(counts("max=10 factor=30"), [1, 4, 7, 10]);
    assert_eq!(counts("min=2"), [2, 2, 2, 2]);
}

#[test]
fn each_type_divides_its_load_by_its_share_of_the_target() {
    assert_eq!(Rig::new("type=rps").told(1, rate(90.0)), (2, Reason::Load));
    assert_eq!(Rig::new("type=rps").told(1, rate(91.0)).0, 3);
    assert_eq!(Rig::new("type=capacity target=10 target-proportion=0.7").told(1, open(21.0)).0, 3);
    assert_eq!(Rig::new("type=capacity").told(1, rate(999.0)), (1, Reason::Minimum));
    let backlog = Load { backlog: 1000, ..Load::default() };
    assert_eq!(Rig::new("type=queue target=10").told(1, backlog), (20, Reason::Maximum));

    let mut rig = Rig::new("type=cpu target=100 target-proportion=1");
    assert!(!rig.scaler.needs_cpu());
    rig.told(1, rate(1.0));
    assert!(rig.scaler.needs_cpu());
    (0..5).for_each(|_| rig.scaler.used_cpu(350.0));
    assert_eq!(rig.after(0), (4, Reason::Load));
}

#[test]
fn a_burst_does_not_wait_for_the_mean() {
    let rising = |recent| Load { rate: Level { mean: 4.0, recent }, ..Load::default() };
    assert_eq!(Rig::new("max=9").told(1, rising(9.0)).0, 1);
    assert_eq!(Rig::new("max=9").told(1, rising(20.0)), (4, Reason::Burst));
    let waiting = Load { open: Level { mean: 0.0, recent: 7.0 }, ..Load::default() };
    assert_eq!(Rig::limited("type=rps", 2).told(1, waiting.clone()), (4, Reason::MaxInflight));
    assert_eq!(Rig::limited("", 2).told(1, waiting), (1, Reason::Fixed));
}

#[test]
fn the_count_falls_to_the_highest_need_within_the_window() {
    let mut rig = Rig::new("max=9");
    rig.told(1, rate(40.0));
    rig.after(9);
    assert_eq!(rig.told(1, rate(15.0)), (8, Reason::Window));
    rig.told(1, quiet(5));
    assert_eq!([20, 1, 8, 1].map(|seconds| rig.after(seconds).0), [8, 8, 8, 1]);
    assert_eq!(rig.scaler.next_decision(rig.now), None);

    let mut rig = Rig::new("max=9 down.window=5s");
    rig.told(1, rate(40.0));
    rig.now += Duration::from_secs(3);
    rig.told(1, rate(15.0));
    rig.told(1, quiet(5));
    assert_eq!([1, 1, 2, 1].map(|seconds| rig.after(seconds).0), [8, 3, 3, 1]);
}

#[test]
fn gateways_add_up_until_one_vanishes() {
    let mut rig = Rig::new("max=9 down.window=0");
    assert_eq!([1, 2, 2].map(|gateway| rig.told(gateway, rate(10.0)).0), [2, 4, 4]);
    assert_eq!(rig.told(3, quiet(60)).0, 4);
    rig.after(9);
    assert_eq!([rig.told(1, rate(10.0)).0, rig.after(1).0], [4, 2]);

    let mut rig = Rig::new("type=queue target=10 target-proportion=1");
    let backlog = |backlog_is_shared| Load { backlog: 20, backlog_is_shared, ..Load::default() };
    let told = [(1, true), (2, true), (3, false), (4, false)];
    assert_eq!(told.map(|(gateway, shared)| rig.told(gateway, backlog(shared)).0), [2, 2, 4, 6]);
}

#[test]
fn only_a_function_with_no_work_on_any_gateway_is_idle() {
    let mut rig = Rig::new("min=2 zero=true zero-duration=3s");
    assert_eq!(rig.scaler.next_decision(rig.now), Some(rig.now + Duration::from_secs(3)));
    rig.told(1, open(1.0));
    rig.after(8);
    assert_eq!(rig.told(2, quiet(60)).0, 2);
    rig.told(1, quiet(1));
    assert_eq!([rig.after(1), rig.after(1)], [(2, Reason::Fixed), (0, Reason::Idle)]);
    assert_eq!(rig.scaler.next_decision(rig.now), None);
    assert_eq!(rig.told(2, quiet(9)).0, 0);
    assert_eq!(rig.told(2, open(1.0)).0, 2, "a call that raced the decision");
}

#[test]
fn a_count_by_hand_is_a_floor() {
    let mut rig = Rig::new("max=5 zero=true");
    rig.scaler.scale_by_hand(3, rig.now);
    assert_eq!([rig.after(600), rig.told(1, rate(20.0))], [(3, Reason::Manual), (4, Reason::Load)]);
    rig.told(1, rate(10.0));
    rig.scaler.scale_by_hand(1, rig.now);
    assert_eq!(rig.after(0), (2, Reason::Load));
    rig.scaler.scale_by_hand(0, rig.now);
    assert_eq!(rig.told(1, open(1.0)), (0, Reason::Manual), "calls that drain do not undo it");

    rig.scaler.scale_by_hand(8, rig.now);
    assert_eq!([rig.after(0).0, rig.after(900).0], [8, 0]);
    assert!(rig.scaler.wake(rig.now));
    assert_eq!(rig.after(0), (8, Reason::Manual));
}

#[test]
fn a_count_that_another_has_set_stands_for_a_while() {
    let mut rig = Rig::new("max=5");
    rig.scaler.scale_by_hand(9, rig.now);
    rig.scaler.found(4, rig.now);
    assert_eq!([rig.after(299), rig.after(1)], [(4, Reason::External), (1, Reason::Minimum)]);

    let mut rig = Rig::new("zero=true");
    rig.scaler.found(4, rig.now);
    assert_eq!([rig.after(899), rig.after(1)], [(4, Reason::Manual), (0, Reason::Idle)]);
}

#[test]
fn the_spares_are_the_rate_of_starts_times_the_time_of_one() {
    for (most, expected) in [(9, 6), (4, 4), (0, 0)] {
        let mut rig = Rig::new(&format!("type=capacity target=1 target-proportion=1 max=50 spares={most}"));
        rig.scaler.start_took(Duration::from_secs(3));
        assert_eq!(rig.scaler.spares(), most.min(1));
        rig.told(1, open(11.0));
        rig.after(5);
        rig.told(1, open(21.0));
        assert_eq!(rig.scaler.spares(), expected, "2 starts a second, of 3 s each");
        rig.after(295);
        assert_eq!(rig.scaler.spares(), most.min(1));
        rig.scaler.scale_by_hand(0, rig.now);
        assert_eq!((rig.after(0).0, rig.scaler.spares()), (0, 0));
    }
}
