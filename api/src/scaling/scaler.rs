//! Decides how many replicas one function has. Whoever owns the count keeps one of these.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use super::loads::{Loads, last_work};
use super::spares::Starts;
use super::{Level, Load, Metric, Reason, Scaling, TICK, Target, Trend};

/// A recent load of this many times the replicas' target is acted on before the mean shows it.
const BURST: f64 = 2.0;
/// Keeps a load of exactly the target from being rounded up for its last bit.
const ROUNDING: f64 = 1e-6;
/// How long a count that someone else has set stands.
pub(super) const FOUND_HOLD: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Scaler {
    pub(super) scaling: Scaling,
    pub(super) max_inflight: Option<NonZeroUsize>,
    /// Set by hand. It takes the place of the minimum.
    floor: Option<u32>,
    /// Set behind the owner's back, and until when it stands.
    found: Option<(u32, Instant)>,
    /// `Idle` or `Manual`, while it has no replicas.
    sleep: Option<Reason>,
    last_work: Instant,
    pub(super) loads: Loads,
    cpu: Trend,
    /// The needs within the scale-down window that no later one has reached, highest first.
    peaks: VecDeque<(u32, Instant)>,
    starts: Starts,
    pub(super) replicas: u32,
    pub(super) reason: Reason,
}

impl Scaler {
    pub fn new(now: Instant) -> Self {
        Self {
            scaling: Scaling::default(),
            max_inflight: None,
            floor: None,
            found: None,
            sleep: None,
            last_work: now,
            loads: Loads::default(),
            cpu: Trend::default(),
            peaks: VecDeque::new(),
            starts: Starts::default(),
            replicas: 1,
            reason: Reason::Fixed,
        }
    }

    /// What the load needs carries over, so that an update under load starts enough replicas.
    pub fn configure(&mut self, scaling: Scaling, max_inflight: Option<NonZeroUsize>) {
        if scaling.target != self.scaling.target || scaling.max < self.scaling.max {
            self.peaks.clear();
        }
        (self.scaling, self.max_inflight) = (scaling, max_inflight);
    }

    /// A count by hand. Zero lasts until the next call, and `None` goes back to the minimum.
    pub fn set_floor(&mut self, replicas: Option<u32>, now: Instant) {
        self.floor = replicas.filter(|count| *count > 0);
        self.sleep = (replicas == Some(0)).then_some(Reason::Manual);
        self.last_work = now;
    }

    /// Whoever scales by hand expects the count now, unless the present load needs more.
    pub fn scale_by_hand(&mut self, replicas: u32, now: Instant) {
        self.set_floor(Some(replicas), now);
        self.peaks.clear();
        self.found = None;
    }

    /// A stock provider has a count that this scaler did not ask for.
    pub fn found(&mut self, replicas: u32, now: Instant) {
        // With no target, there is no better count to return to.
        if replicas == 0 || self.scaling.target.is_none() {
            return self.scale_by_hand(replicas, now);
        }
        if !self.wake(now) {
            self.set_floor(None, now);
            self.peaks.clear();
        }
        self.found = Some((replicas, now + FOUND_HOLD));
    }

    /// Returns whether it was at zero.
    pub fn wake(&mut self, now: Instant) -> bool {
        self.keep_awake(now);
        self.sleep.take().is_some()
    }

    /// Starts its idle time anew.
    pub fn keep_awake(&mut self, now: Instant) {
        self.last_work = now;
    }

    pub fn report(&mut self, gateway: u64, load: Load, now: Instant) {
        self.last_work = last_work(&load, now).map_or(self.last_work, |told| told.max(self.last_work));
        // Work that began just before it was found idle.
        self.sleep.take_if(|reason| *reason == Reason::Idle && load.quiet_for.is_none());
        self.loads.replace(gateway, load, now);
    }

    /// Whether [`Self::used_cpu`] is wanted at each tick.
    pub fn needs_cpu(&self) -> bool {
        self.scaling.target.is_some_and(|target| target.metric == Metric::Cpu)
            && (self.is_stirred() || self.cpu.level().mean > 0.0)
    }

    /// By all its replicas, since the last tick.
    pub fn used_cpu(&mut self, millicores: f64) {
        let is_stirred = self.is_stirred();
        self.cpu.push(if is_stirred { millicores } else { 0.0 });
    }

    pub fn start_took(&mut self, duration: Duration) {
        self.starts.took(duration);
    }

    /// Brings [`Self::replicas`] and [`Self::spares`] up to date.
    pub fn decide(&mut self, now: Instant) {
        self.loads.expire(now);
        self.starts.expire(now);
        self.found.take_if(|(_, until)| *until <= now);
        if self.idle_at().is_some_and(|due| due <= now) && !self.loads.has_work() {
            self.sleep = Some(Reason::Idle);
            self.found = None;
        }
        let (replicas, reason) = match self.sleep {
            Some(reason) => {
                self.peaks.clear();
                (0, reason)
            }
            None => self.awake_count(now),
        };
        let demanded = replicas.saturating_sub(self.replicas.max(self.base()));
        if demanded > 0 && self.scaling.spares > 1 {
            self.starts.demanded(demanded, now);
        }
        (self.replicas, self.reason) = (replicas, reason);
    }

    pub fn replicas(&self) -> u32 {
        self.replicas
    }

    pub fn spares(&self) -> u32 {
        if self.replicas == 0 { 0 } else { self.starts.pool().min(self.scaling.spares) }
    }

    /// Whether any gateway has a call open on this worker.
    pub fn is_busy(&self, serial: u64) -> bool {
        self.loads.is_busy(serial)
    }

    /// When to decide again if nothing happens. A function at rest has no such time.
    pub fn next_decision(&self, now: Instant) -> Option<Instant> {
        if self.is_stirred() || self.needs_cpu() {
            return Some(now + TICK);
        }
        self.idle_at().into_iter().chain(self.starts.next_expiry()).min()
    }

    pub(super) fn level(&self, metric: Metric) -> Level {
        match metric {
            Metric::Rps => self.loads.rate(),
            Metric::Capacity => self.loads.open(),
            Metric::Cpu => self.cpu.level(),
            Metric::Queue => self.loads.backlog(),
        }
    }

    fn base(&self) -> u32 {
        self.floor.unwrap_or(self.scaling.min)
    }

    fn is_stirred(&self) -> bool {
        !self.loads.is_empty() || self.replicas > self.base()
    }

    fn idle_at(&self) -> Option<Instant> {
        self.last_work.checked_add(self.scaling.zero_after.filter(|_| self.sleep.is_none())?)
    }

    /// The highest of all claims. Among equals, the last explains it.
    fn awake_count(&mut self, now: Instant) -> (u32, Reason) {
        let (needed, why) = self.scaling.target.map_or((0, Reason::Load), |target| self.needed(target));
        let window = self.scaling.down_window;
        self.peaks.retain(|(count, at)| *count > needed && now.duration_since(*at) < window);
        self.peaks.push_back((needed, now));
        let resting = match self.floor {
            Some(floor) if floor != self.scaling.min => Reason::Manual,
            _ if self.scaling.target.is_some() => Reason::Minimum,
            _ => Reason::Fixed,
        };
        let claims = [
            (self.found.map_or(0, |(count, _)| count), Reason::External),
            (self.peaks.front().map_or(0, |(count, _)| *count), Reason::Window),
            (needed, why),
            (self.base(), resting),
        ];
        claims.into_iter().fold((0, resting), |best, claim| if claim.0 >= best.0 { claim } else { best })
    }

    fn needed(&self, target: Target) -> (u32, Reason) {
        let Scaling { min, max, is_targeted, .. } = self.scaling;
        let each = f64::from(target.load) * f64::from(target.permille) / 1000.0;
        let for_load = |load: f64, each: f64| (load / each - ROUNDING).ceil() as u32;
        let Level { mean, recent } = self.level(target.metric);
        let mut need = (for_load(mean, each), Reason::Load);
        if recent >= BURST * each * f64::from(self.replicas.max(1)) && for_load(recent, each) > need.0 {
            need = (for_load(recent, each), Reason::Burst);
        }
        // Whatever the metric says, no call should wait for a place while the count may grow.
        let for_places =
            self.max_inflight.map_or(0, |it| for_load(self.loads.open().recent, it.get() as f64));
        if for_places > need.0 {
            need = (for_places, Reason::MaxInflight);
        }
        match need {
            (count, _) if count > max => (max, Reason::Maximum),
            (count, why) if count > min && !is_targeted => {
                let step = self.scaling.step().max(1);
                (min.saturating_add((count - min).div_ceil(step).saturating_mul(step)).min(max), why)
            }
            need => need,
        }
    }
}
