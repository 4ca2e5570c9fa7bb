//! The real decisions of both ends, `Sends` and `Guard`, in a model of all that lies between them:
//! sends and answers are lost or held back, early data is copied, and workers fill up and restart.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::sends::{Failure, Sends};
use crate::CallError;
use crate::replay::{Attempt, Guard, Refusal, Sending};
use crate::seeds::for_each_seed;

const SIBLINGS: usize = 3;

/// Its index is the name of its ticket key.
struct Process {
    guard: Guard,
    is_alive: bool,
}

#[derive(Clone, Copy)]
struct Connection {
    process: usize,
    accepted: Instant,
    established: Instant,
}

#[derive(Clone, Copy)]
struct Flight {
    call: usize,
    attempt: Attempt,
    connection: Connection,
}

struct World {
    random: Rng,
    start: Instant,
    now: Instant,
    /// How many of 100 things go wrong.
    trouble: u8,
    capacity: usize,
    processes: Vec<Process>,
    /// The process at each sibling's address.
    serving: Vec<usize>,
    held_back: Vec<Flight>,
    /// For each call, where it ran.
    runs: Vec<Vec<usize>>,
    is_safe: Vec<bool>,
}

impl World {
    fn new(random: Rng, trouble: u8, capacity: usize) -> Self {
        let start = Instant::now();
        let (processes, serving, held_back, runs, is_safe) = Default::default();
        let mut world = Self {
            random,
            start,
            now: start,
            trouble,
            capacity,
            processes,
            serving,
            held_back,
            runs,
            is_safe,
        };
        world.serving = (0..SIBLINGS).map(|_| world.spawn()).collect();
        world
    }

    fn spawn(&mut self) -> usize {
        self.processes.push(Process { guard: Guard::with_capacity(self.now, self.capacity), is_alive: true });
        self.processes.len() - 1
    }

    fn goes_wrong(&mut self) -> bool {
        self.random.u8(..100) < self.trouble
    }

    fn pass_time(&mut self) {
        let longest = [10, 1000, 300_000][self.random.usize(..3)];
        self.now += Duration::from_micros(self.random.u64(1..longest));
        if self.goes_wrong() && self.goes_wrong() && self.random.u8(..4) == 0 {
            let address = self.random.usize(..SIBLINGS);
            self.processes[self.serving[address]].is_alive = false;
            self.serving[address] = self.spawn();
        }
        while !self.held_back.is_empty() && self.goes_wrong() {
            let at = self.held_back.len() - 1 - self.random.usize(..self.held_back.len().min(8));
            self.release(at);
        }
    }

    /// A copy of early data opens a connection of its own, at any time. Anything else needs the old one.
    fn release(&mut self, at: usize) {
        let mut flight = self.held_back[at];
        if flight.attempt.sending == Sending::Early {
            flight.connection.accepted = self.now;
        } else {
            self.held_back.remove(at);
        }
        if self.now < flight.connection.accepted + Duration::from_secs(70) {
            self.arrive(flight);
        }
    }

    fn arrive(&mut self, Flight { call, attempt, connection }: Flight) -> Option<Result<(), Refusal>> {
        let is_full = self.goes_wrong();
        let process = Some(&mut self.processes[connection.process]).filter(|process| process.is_alive)?;
        let attempt = Attempt::parse(&attempt.to_header()).unwrap();
        let any_age = self.is_safe[call] || attempt.meant_for == Some(connection.process as u64);
        let verdict = process.guard.admit(attempt, any_age, connection.accepted, self.now);
        let verdict = verdict.and(if is_full { Err(Refusal::Rejected) } else { Ok(()) });
        self.runs[call].extend(verdict.ok().map(|()| connection.process));
        Some(verdict)
    }

    fn connect(&mut self, address: usize) -> Connection {
        self.pass_time();
        let (process, accepted) = (self.serving[address], self.now);
        self.pass_time();
        Connection { process, accepted, established: self.now }
    }

    /// `None` if no answer comes.
    fn exchange(&mut self, flight: Flight) -> Option<Result<(), Refusal>> {
        let is_held = self.goes_wrong();
        if is_held || flight.attempt.sending == Sending::Early {
            self.held_back.push(flight);
        }
        self.pass_time();
        let verdict = if is_held { None } else { self.arrive(flight) };
        self.pass_time();
        verdict.filter(|_| !self.goes_wrong())
    }

    /// As `Delivery` goes about it.
    fn deliver(&mut self, call: usize, address: usize) -> Result<(), CallError> {
        let (sender, ticket_for) = (self.random.u64(..4), self.serving[address]);
        let first_sent = sender * 20_000 + (self.now - self.start).as_millis() as u64;
        let meant_for = self.random.bool().then_some(ticket_for as u64);
        let sender = sender * SIBLINGS as u64 + address as u64;
        let (mut sends, mut kept) = (Sends::new(self.now), None::<Connection>);
        loop {
            let is_early = sends.may_be_early() && self.random.bool();
            if is_early {
                sends.sent(self.now);
            }
            let connection = kept.take().unwrap_or_else(|| self.connect(address));
            let sending = sends.sending(Some(connection.established).filter(|_| !is_early));
            let attempt = Attempt { sender, sequence: call as u64, first_sent, sending, meant_for };
            let failure = if is_early && (connection.process != ticket_for || self.goes_wrong()) {
                // The holder of the ticket key may have had it all the same.
                let connection = Connection { process: ticket_for, ..connection };
                self.held_back.push(Flight { call, attempt, connection });
                Failure::EarlyDataRefused
            } else if !is_early && self.goes_wrong() {
                Failure::NotSent { cause: "closed".into(), passing: self.random.bool() }
            } else {
                if !is_early {
                    sends.sent(self.now);
                }
                match self.exchange(Flight { call, attempt, connection }) {
                    Some(Ok(())) => return Ok(()),
                    Some(Err(refusal)) => Failure::Refused(refusal),
                    None => Failure::Lost("silent".into()),
                }
            };
            if matches!(failure, Failure::EarlyDataRefused | Failure::Refused(Refusal::TooEarly)) {
                kept = Some(connection);
            }
            sends.after(failure, self.now)?;
        }
    }

    /// As a gateway does: a call that did not run goes to the next sibling.
    fn call(&mut self) -> Result<(), CallError> {
        if self.random.u8(..20) == 0 {
            self.now += Duration::from_secs(self.random.u64(..1500));
        }
        let (call, first) = (self.runs.len(), self.random.usize(..SIBLINGS));
        self.runs.push(Vec::new());
        self.is_safe.push(self.random.u8(..4) == 0);
        let outcomes = (0..SIBLINGS).map(|turn| self.deliver(call, (first + turn) % SIBLINGS));
        let mut settled =
            outcomes.filter(|outcome| outcome.as_ref().err().is_none_or(CallError::may_have_run));
        settled.next().unwrap_or(Err(CallError::Rejected))
    }
}

#[test]
fn a_call_runs_at_most_once_and_its_caller_is_told_the_truth() {
    for_each_seed(300, |mut random| {
        let (trouble, capacity) = (random.u8(5..60), random.usize(1..6));
        let mut world = World::new(random, trouble, capacity);
        let outcomes: Vec<_> = (0..100).map(|_| world.call()).collect();
        (0..world.held_back.len()).rev().for_each(|at| world.release(at));
        for (call, (outcome, mut runs)) in outcomes.into_iter().zip(world.runs).enumerate() {
            let case = format!("call {call} gave {outcome:?}, and ran in {runs:?}");
            let count = runs.len();
            runs.sort_unstable();
            runs.dedup();
            assert_eq!(runs.len(), count, "{case}");
            assert!(count > 0 || outcome.is_err(), "{case}");
            let most = usize::from(outcome.err().is_none_or(|error| error.may_have_run()));
            assert!(count <= most || world.is_safe[call], "{case}");
        }
    });
}

#[test]
fn where_nothing_is_lost_every_call_runs_however_full_the_guard_is() {
    for_each_seed(50, |mut random| {
        let capacity = random.usize(..6);
        let mut world = World::new(random, 0, capacity);
        for call in 0..100 {
            assert_eq!((world.call(), world.runs[call].len()), (Ok(()), 1));
        }
    });
}
