//! The gateways, as their Leases show them, and which of them leads.
//!
//! The oldest that is alive leads. Each gateway judges that by its own clock, from when it last saw a Lease
//! change. Two may both lead for a moment: they have the same loads, and each write names the state that it
//! replaces, so they don't fight.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use qfaas_api::watch::SILENCE_LIMIT;

const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

pub struct Members {
    own: String,
    all: BTreeMap<String, Member>,
    /// Since when this gateway has seen its own Lease change without a break.
    in_touch_since: Option<Instant>,
}

struct Member {
    /// By the API server's clock.
    born: Timestamp,
    renewed: Option<Timestamp>,
    heard: Instant,
}

impl Members {
    pub fn new(own: String) -> Self {
        Self { own, all: BTreeMap::new(), in_touch_since: None }
    }

    /// Tells whether this is news from another gateway.
    pub fn hear(&mut self, name: &str, born: Timestamp, renewed: Option<Timestamp>, now: Instant) -> bool {
        if self.all.get(name).is_some_and(|known| known.renewed == renewed) {
            return false;
        }
        if name == self.own && !self.is_alive(name, now) {
            self.in_touch_since = Some(now);
        }
        self.all.insert(name.to_owned(), Member { born, renewed, heard: now });
        name != self.own
    }

    pub fn remove(&mut self, name: &str) {
        self.all.remove(name);
    }

    pub fn leads(&self, now: Instant) -> bool {
        let alive = self.all.iter().filter(|(name, _)| self.is_alive(name, now));
        alive.min_by_key(|(name, member)| (member.born, *name)).is_some_and(|(name, _)| *name == self.own)
    }

    /// Whether every gateway that has work has had the time to say so.
    pub fn has_heard_all(&self, now: Instant) -> bool {
        self.is_alive(&self.own, now)
            && self.in_touch_since.is_some_and(|since| now.duration_since(since) >= SILENCE_LIMIT)
    }

    /// The Leases that gateways have left behind.
    pub fn dead(&self, now: Instant) -> Vec<String> {
        let dead = self.all.iter().filter(|(_, member)| now.duration_since(member.heard) > FORGOTTEN_AFTER);
        dead.filter(|_| self.has_heard_all(now)).map(|(name, _)| name.clone()).collect()
    }

    fn is_alive(&self, name: &str, now: Instant) -> bool {
        self.all.get(name).is_some_and(|member| now.duration_since(member.heard) < SILENCE_LIMIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_leads_for_as_long_as_it_is_heard() {
        let (start, mut members) = (Instant::now(), Members::new("a-young".into()));
        let at = |second: u64| start + Duration::from_secs(second);
        let time = |second: u64| Timestamp::from_second(second as i64).unwrap();
        assert!(members.hear("old", time(0), Some(time(0)), at(0)));
        for second in (0..=12).step_by(2) {
            members.hear("a-young", time(5), Some(time(second)), at(second));
            assert!(
                !members.hear("old", time(0), Some(time(0)), at(second)),
                "a new list is no sign of life"
            );
            assert_eq!(members.leads(at(second)), second >= 10);
        }
        assert!(members.has_heard_all(at(12)));

        // The API server was away, and with it the others' loads.
        assert!(!members.leads(at(90)));
        members.hear("a-young", time(5), Some(time(90)), at(90));
        assert!(members.leads(at(90)) && !members.has_heard_all(at(90)) && members.dead(at(90)).is_empty());
    }
}
