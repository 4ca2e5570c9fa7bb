//! Bounds the bodies that wait for their signature's check. Anyone can start one, and never end it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::refusal::Refusal;

/// Of one of Envoy's threads. Requests go by their context's id.
pub struct Holding {
    bodies: BTreeMap<u32, Body>,
    bytes: usize,
    max_bytes: usize,
}

struct Body {
    bytes: usize,
    began: SystemTime,
    limit: Duration,
}

impl Holding {
    pub fn new(max_bytes: usize) -> Self {
        Self { bodies: BTreeMap::new(), bytes: 0, max_bytes }
    }

    pub fn begin(&mut self, request: u32, now: SystemTime, limit: Duration) {
        self.end(request);
        self.bodies.insert(request, Body { bytes: 0, began: now, limit });
    }

    pub fn grow(&mut self, request: u32, more: usize) -> Result<(), Refusal> {
        let has_room = more <= self.max_bytes - self.bytes;
        let body = self.bodies.get_mut(&request).filter(|_| has_room);
        body.ok_or(Refusal::NoRoom { limit: self.max_bytes })?.bytes += more;
        self.bytes += more;
        Ok(())
    }

    pub fn end(&mut self, request: u32) {
        self.bytes -= self.bodies.remove(&request).map_or(0, |body| body.bytes);
    }

    /// Ends those whose time is up.
    pub fn overdue(&mut self, now: SystemTime) -> Vec<(u32, Refusal)> {
        let late = self.bodies.iter().filter(|(_, body)| now > body.began + body.limit);
        let late: Vec<_> = late.map(|(id, body)| (*id, Refusal::TooSlow { limit: body.limit })).collect();
        late.iter().for_each(|(request, _)| self.end(*request));
        late
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_comes_back_when_a_body_ends_or_its_time_is_up() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let (mut holding, limit) = (Holding::new(10), Duration::from_secs(30));
        holding.begin(1, at(0), limit);
        holding.begin(2, at(20), limit);
        assert_eq!([holding.grow(1, 6), holding.grow(2, 4)], [Ok(()); 2]);
        assert_eq!(holding.grow(2, 1), Err(Refusal::NoRoom { limit: 10 }));
        assert_eq!(holding.overdue(at(30)), []);
        assert_eq!(holding.overdue(at(31)), [(1, Refusal::TooSlow { limit })]);
        assert!(holding.grow(1, 1).is_err() && holding.grow(2, 6).is_ok());
        holding.end(2);
        assert_eq!((holding.bytes, holding.overdue(at(99))), (0, vec![]));
    }
}
