//! The guard against a set that never forgets, while sends arrive in any order and time passes.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;

use super::*;
use crate::seeds::for_each_seed;

/// As documented, and not the guard's own constants.
const TEN_MINUTES: Duration = Duration::from_secs(600);
const ELEVEN_MINUTES: Duration = Duration::from_secs(660);

/// Senders whose clocks disagree, and a network that holds their sends back and copies the early ones.
struct Traffic {
    random: Rng,
    clock_offsets: Vec<u64>,
    next_sequence: u64,
    /// Each with when its connection ends. Early data needs none.
    under_way: Vec<(Attempt, Option<Duration>)>,
}

impl Traffic {
    fn next(&mut self, elapsed: Duration) -> Attempt {
        self.under_way.retain(|(_, ends)| ends.is_none_or(|ends| elapsed < ends));
        if self.under_way.is_empty() || self.random.u8(..3) == 0 {
            self.start_call(elapsed);
        }
        let among = if self.random.bool() { self.under_way.len().min(6) } else { self.under_way.len() };
        let at = self.under_way.len() - 1 - self.random.usize(..among);
        match self.under_way[at] {
            (copy, None) => copy,
            _ => self.under_way.remove(at).0,
        }
    }

    fn start_call(&mut self, elapsed: Duration) {
        let sender = self.random.usize(..self.clock_offsets.len());
        let first_sent = self.clock_offsets[sender] + elapsed.as_millis() as u64;
        self.next_sequence += 1;
        let (sender, sequence) = (sender as u64, self.next_sequence);
        for sending in [Sending::Early, Sending::Late, Sending::Again { lead: Duration::ZERO }] {
            let ends = (sending != Sending::Early).then(|| elapsed + Duration::from_secs(70));
            let attempt = Attempt { sender, sequence, first_sent, sending, meant_for: None };
            self.under_way
                .extend((sending == Sending::Late || self.random.bool()).then_some((attempt, ends)));
        }
    }
}

#[test]
fn no_attempt_is_admitted_twice_and_a_fresh_one_is_while_there_is_room() {
    for_each_seed(200, |mut random| {
        let (start, capacity) = (Instant::now(), random.usize(1..8));
        let clock_offsets = (0..random.usize(1..12)).map(|_| random.u64(..120_000)).collect();
        let mut traffic =
            Traffic { random: random.fork(), clock_offsets, next_sequence: 0, under_way: vec![] };
        let mut guard = Guard::with_capacity(start, capacity);
        let (mut elapsed, mut admitted, mut last_heard) = (Duration::ZERO, HashSet::new(), HashMap::new());
        // The latest `first_sent` of what the guard has had leave to forget, or no room for.
        let mut excused = None;
        for _ in 0..500 {
            let longest = [2, 50, 5000, 400_000][random.usize(..4)];
            elapsed += Duration::from_millis(random.u64(..longest));
            let attempt = traffic.next(elapsed);
            let within = |span| last_heard.iter().filter(move |(_, (heard, _))| elapsed - *heard < span);
            let others = within(ELEVEN_MINUTES).filter(|(sender, _)| **sender != attempt.sender).count();
            let quiet = last_heard.values().filter(|(heard, _)| elapsed - *heard >= TEN_MINUTES);
            excused = excused.max(quiet.map(|(_, latest_sent)| *latest_sent).max());
            excused = excused.max(Some(attempt.first_sent).filter(|_| others >= capacity));

            let verdict = guard.admit(attempt, false, start + elapsed, start + elapsed);

            let id = (attempt.sender, attempt.sequence);
            if admitted.contains(&id) {
                assert!(verdict.is_err(), "{attempt:?} is admitted twice");
            } else if attempt.sending == Sending::Late || Some(attempt.first_sent) > excused {
                assert_eq!(verdict, Ok(()), "{attempt:?} is fresh");
            }
            admitted.extend(verdict.ok().map(|()| id));
            let known: &mut (Duration, u64) = last_heard.entry(attempt.sender).or_default();
            *known = (elapsed, attempt.first_sent.max(known.1));
            let recent = last_heard.values().filter(|(heard, _)| elapsed - *heard < ELEVEN_MINUTES).count();
            assert!(guard.senders.len() <= capacity.min(recent), "it holds {}", guard.senders.len());
        }
    });
}

#[test]
fn with_more_gaps_than_it_can_hold_it_loses_only_old_ones() {
    for_each_seed(4, |mut random| {
        let now = Instant::now();
        let (mut guard, mut admitted) = (Guard::new(now), HashSet::new());
        let (mut newest, disorder) = (random.u64(1 << 20..u64::MAX / 2), random.u64(1..500));
        for _ in 0..20_000 {
            newest += random.u64(..8);
            let farthest = if random.bool() { disorder } else { 1 << 16 };
            let behind = random.u64(..farthest);
            let sequence = newest - behind;
            let attempt =
                Attempt { sender: 1, sequence, first_sent: 0, sending: Sending::Late, meant_for: None };
            match guard.admit(attempt, false, now, now) {
                Ok(()) => assert!(admitted.insert(sequence), "{sequence} is admitted twice"),
                Err(_) => assert!(admitted.contains(&sequence) || behind > 2000, "{sequence} is fresh"),
            }
            assert!(guard.senders[&1].seen.len() <= MAX_RANGES);
        }
        assert_eq!(guard.senders[&1].seen.len(), MAX_RANGES);
    });
}
