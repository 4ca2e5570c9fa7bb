//! Any calls, under any faults.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::calls::{Outcome, Plan, span, up_to};
use super::clock::simulate;
use super::path::Conditions;
use super::seeds::for_each_seed;
use super::world::{Ticket, World};
use crate::rig::pause;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Outage { is_cut: [bool; 2], lasts: Duration },
    Mtu(usize),
    Delay(Duration),
    StalePorts,
    Restart { downtime: Duration },
}

#[derive(Clone, Debug)]
struct Scenario {
    keepalive: Duration,
    ticket: Ticket,
    conditions: Conditions,
    /// Each with the time at which it starts.
    calls: Vec<(Duration, Plan)>,
    faults: Vec<(Duration, Fault)>,
}

fn any_mtu(random: &mut Rng) -> usize {
    1200 + up_to(random, 16_000) as usize
}

impl Fault {
    fn any(random: &mut Rng) -> Self {
        match random.u8(..8) {
            way @ 0..3 => {
                let lasts = Duration::from_millis(1 + up_to(random, 30_000));
                Self::Outage { is_cut: [way != 0, way != 1], lasts }
            }
            3 => Self::Mtu(any_mtu(random)),
            4 => Self::Delay(span(random, 400)),
            5 => Self::StalePorts,
            _ => Self::Restart { downtime: span(random, 5000) },
        }
    }

    async fn strike(self, world: &World) {
        let path = &world.path;
        match self {
            Self::Outage { is_cut, lasts } => {
                path.change(|it| it.is_cut = is_cut);
                sleep(lasts).await;
                path.change(|it| it.is_cut = [false; 2]);
            }
            Self::Mtu(mtu) => path.change(|it| it.mtu = mtu),
            Self::Delay(one_way) => path.change(|it| it.one_way = one_way),
            Self::StalePorts => path.stale_ports.set(path.ports.borrow().len()),
            Self::Restart { downtime } => world.restart_worker(downtime).await,
        }
    }
}

impl Scenario {
    fn any(random: &mut Rng, most_loss: u32, fault: fn(&mut Rng) -> Fault) -> Self {
        let one_way = Duration::from_micros(20) + span(random, 40);
        let mut chance = |most| if random.bool() { random.u32(..=most) } else { 0 };
        let (loss, duplication, replay) = (chance(most_loss), chance(100), chance(100));
        let (jitter, mtu) = (one_way * random.u32(..3), any_mtu(random));
        let (period, count) = (1 + up_to(random, 30_000), 1 + up_to(random, 40));
        let most_bytes = if random.u8(..10) == 0 { (8 << 20) / count } else { 200_000 };
        let moment = |random: &mut Rng| Duration::from_micros(random.u64(..period * 1000));
        Self {
            keepalive: Duration::from_millis([0, 300, 90_000][random.usize(..3)]),
            ticket: [Ticket::Minted, Ticket::Minted, Ticket::Missing, Ticket::OfAnotherWorker]
                [random.usize(..4)],
            conditions: Conditions { jitter, loss, duplication, replay, mtu, ..Conditions::clear(one_way) },
            calls: (0..count).map(|_| (moment(random), Plan::any(random, most_bytes))).collect(),
            faults: (0..random.usize(..5)).map(|_| (moment(random), fault(random))).collect(),
        }
    }

    /// Checks what holds on any path, and that the link works again once the path does.
    async fn play(&self, random: Rng) -> Vec<(Plan, Outcome)> {
        let world = World::start(self.keepalive, self.ticket, self.conditions, random).await;
        let calls = self.calls.iter().map(async |(start, plan)| {
            sleep(*start).await;
            (*plan, world.call(*plan).await.0)
        });
        let faults = self.faults.iter().map(async |(start, fault)| {
            sleep(*start).await;
            fault.strike(&world).await;
        });
        let (outcomes, _) = join(join_all(calls), join_all(faults)).await;
        world.path.change(|it| it.loss = 0);
        pause(20_000).await;
        let before = world.path.offered.get();
        pause(10_000).await;
        // A ping, and the search for the MTU that its answer may carry on.
        let chatter = world.path.offered.get() - before;
        assert!(chatter <= 100, "an idle link sent {chatter} datagrams in 10 s");
        assert_eq!(world.call(Plan::echo(50_000)).await.0, Outcome::Answered, "the link does not recover");
        world.end().await;
        outcomes
    }
}

/// Shows the scenario of a case that fails.
struct Shown(Scenario);

impl Drop for Shown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Scenario { keepalive, ticket, conditions, calls, faults } = &self.0;
            eprintln!(
                "{} calls, keepalive {keepalive:?}, {ticket:?}, {conditions:?}, {faults:?}",
                calls.len()
            );
        }
    }
}

#[test]
fn on_any_path_each_call_ends_runs_at_most_once_and_leaves_nothing() {
    for_each_seed(40, |mut random| {
        let scenario = Shown(Scenario::any(&mut random, 300, Fault::any));
        simulate(async move || drop(scenario.0.play(random).await));
    });
}

#[test]
fn loss_disorder_copies_and_a_changing_mtu_fail_no_call() {
    for_each_seed(20, |mut random| {
        let scenario = Shown(Scenario::any(&mut random, 50, |random| Fault::Mtu(any_mtu(random))));
        simulate(async move || {
            for (plan, outcome) in scenario.0.play(random).await {
                assert!(outcome == Outcome::Answered || !plan.should_be_answered(), "{outcome:?}: {plan:?}");
            }
        });
    });
}
