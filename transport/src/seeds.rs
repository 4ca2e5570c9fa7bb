//! Runs a property on many seeds. `QFAAS_TEST_SEED=N` runs that one alone, and `QFAAS_TEST_CASES=N` runs
//! so many in place of the usual few, from that seed on.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const MOST_FAILURES: usize = 10;

pub fn for_each_seed(usual_cases: u64, property: impl Fn(Rng)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = number("QFAAS_TEST_SEED");
    let cases = number("QFAAS_TEST_CASES").unwrap_or(first.map_or(usual_cases, |_| 1));
    let fails = |seed: &u64| {
        let outcome = catch_unwind(AssertUnwindSafe(|| property(Rng::with_seed(*seed))));
        outcome.inspect_err(|_| eprintln!("that was QFAAS_TEST_SEED={seed}")).is_err()
    };
    let seeds = (0..cases).map(|case| first.unwrap_or(0).wrapping_add(case));
    let failed: Vec<u64> = seeds.filter(fails).take(MOST_FAILURES).collect();
    assert!(failed.is_empty(), "it fails with QFAAS_TEST_SEED set to any of {failed:?}");
}
