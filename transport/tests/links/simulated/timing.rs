//! What the driver promises about time and size, on paths of any length.

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join;
use qfaas_api::link::Transport::Quic;
use tokio::time::sleep;

use super::calls::{Outcome, Plan, span, up_to};
use super::clock::{simulate, wake_ups};
use super::path::Conditions;
use super::seeds::for_each_seed;
use super::world::{Ticket, World};
use crate::rig::{HOUR, Rig, pause, post};

/// Gives the test a warm link, and its round trip.
fn on_any_clear_path(cases: u64, test: impl AsyncFn(&World, Duration, &mut Rng) + Copy + Send + 'static) {
    for_each_seed(cases, move |mut random| {
        simulate(async move || {
            let one_way = Duration::from_micros(20) + span(&mut random, 90);
            let world = World::start(HOUR, Ticket::Minted, Conditions::clear(one_way), random.fork()).await;
            assert_eq!(world.call(Plan::echo(10)).await, (Outcome::Answered, 2 * one_way));
            pause(1000).await;
            test(&world, 2 * one_way, &mut random).await;
            world.end().await;
        });
    });
}

#[test]
fn the_search_finds_each_mtu_of_a_shrinking_path() {
    on_any_clear_path(2, async |world, _, random| {
        let mut mtu = 16_250;
        for _ in 0..3 {
            mtu = 1200 + up_to(random, mtu as u64 - 1200) as usize;
            world.path.change(|it| it.mtu = mtu);
            let mut found = Vec::new();
            while found.last() != Some(&[mtu; 2]) {
                assert!(found.len() < 60, "a path of {mtu} bytes carries {found:?}");
                assert_eq!(world.call(Plan::echo(100_000)).await.0, Outcome::Answered);
                found.push(world.path.largest.each_ref().map(|largest| largest.take()));
            }
        }
    });
}

#[test]
fn a_quiet_call_is_never_given_up_or_moved() {
    on_any_clear_path(10, async |world, round_trip, random| {
        let work = Duration::from_secs(random.u64(1..200));
        let (outcome, took) = world.call(Plan { work, ..Plan::echo(10) }).await;
        assert_eq!((outcome, world.path.ports.borrow().len()), (Outcome::Answered, 1));
        assert!(took < work + round_trip + Duration::from_millis(2), "{took:?}");
    });
}

#[test]
fn an_idle_link_keeps_its_place_in_a_nat_and_does_little_else() {
    on_any_clear_path(5, async |world, round_trip, _| {
        let (offered, woken) = (world.path.offered.get(), wake_ups());
        for _ in 0..20 {
            let before = world.path.offered.get();
            pause(29_000).await;
            assert!(world.path.offered.get() > before);
        }
        let (datagrams, wake_ups) = (world.path.offered.get() - offered, wake_ups() - woken);
        assert!(datagrams <= 64 && wake_ups < 300, "{datagrams} datagrams, {wake_ups} wake-ups");
        assert_eq!(world.call(Plan::echo(10)).await, (Outcome::Answered, round_trip));
    });
}

#[test]
fn a_path_that_dies_ends_the_call_after_ten_seconds_of_silence() {
    on_any_clear_path(10, async |world, round_trip, random| {
        let die = async {
            sleep(round_trip + span(random, 5000)).await;
            world.path.change(|it| it.is_cut = [true; 2]);
            Instant::now()
        };
        let call = async { (world.call(Plan { work: HOUR, ..Plan::echo(10) }).await.0, Instant::now()) };
        let ((outcome, ended), died) = join(call, die).await;
        assert!(matches!(&outcome, Outcome::Failed(error) if error.may_have_run()), "{outcome:?}");
        let (silence, limit) = (ended - died, Duration::from_secs(10));
        // An acknowledgement may have been owed already, or else a ping is sent first.
        let (sooner, later) =
            (Duration::from_millis(5) + round_trip, Duration::from_millis(250) + round_trip);
        assert!((limit - sooner..=limit + later).contains(&silence), "{silence:?}");
    });
}

#[test]
fn a_shorter_outage_fails_no_call() {
    on_any_clear_path(20, async |world, _, random| {
        let (before, lasts) = (span(random, 500), Duration::from_millis(random.u64(..9000)));
        let (way, plan) = (random.u8(..3), Plan { work: span(random, 3000), ..Plan::echo(5000) });
        let outage = async {
            sleep(before).await;
            world.path.change(|it| it.is_cut = [way != 0, way != 1]);
            sleep(lasts).await;
            world.path.change(|it| it.is_cut = [false; 2]);
        };
        let ((outcome, took), ()) = join(world.call(plan), outage).await;
        assert_eq!(outcome, Outcome::Answered, "after {took:?}, with an outage of {lasts:?} on way {way}");
    });
}

#[test]
fn a_restart_costs_round_trips_and_no_timeout() {
    on_any_clear_path(10, async |world, round_trip, random| {
        world.restart_worker(span(random, 5000)).await;
        pause(2000).await;
        let (outcome, took) = world.call(Plan::echo(10)).await;
        // The reset, the handshake, and the call.
        assert_eq!((outcome, took), (Outcome::Answered, 3 * round_trip));
    });
}

#[test]
fn a_stale_port_is_left_within_a_second() {
    on_any_clear_path(10, async |world, round_trip, _| {
        world.path.stale_ports.set(1);
        let (outcome, took) = world.call(Plan::echo(10)).await;
        assert_eq!(outcome, Outcome::Answered);
        assert!(took <= Duration::from_millis(302) + 6 * round_trip, "{took:?} on a path of {round_trip:?}");
    });
}

/// On a real clock, a stall between the flight's packets would pass for a further round trip.
#[test]
fn a_first_call_of_40_kb_each_way_still_takes_one_round_trip() {
    simulate(async || {
        let rig = Rig::new(Quic);
        let (trips, answer) = rig.relay.round_trips(post(&rig.link, "/", vec![1; 40_000])).await;
        assert_eq!((trips, answer.unwrap().1.len()), (1, 40_000));
    });
}
