//! The calls that the dashboard makes, whose waterfalls it then looks for. Any caller can write such an
//! id, so it counts only if it was handed out here, and only once.

use std::collections::VecDeque;

use parking_lot::Mutex;

const PREFIX: &str = "dashboard-";
/// A queued call comes for its id later, and a refused one never.
const AWAITED: usize = 16;

#[derive(Default)]
pub(crate) struct OperatorCalls(Mutex<VecDeque<String>>);

impl OperatorCalls {
    pub fn new_id(&self) -> String {
        let (id, mut awaited) = (format!("{PREFIX}{:016x}", fastrand::u64(..)), self.0.lock());
        awaited.truncate(AWAITED - 1);
        awaited.push_front(id.clone());
        id
    }

    pub(super) fn redeem(&self, call_id: &[u8]) -> bool {
        if !call_id.starts_with(PREFIX.as_bytes()) {
            return false;
        }
        let mut awaited = self.0.lock();
        let found = awaited.iter().position(|id| id.as_bytes() == call_id);
        found.and_then(|index| awaited.remove(index)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_counts_once_and_only_if_it_was_handed_out() {
        let calls = OperatorCalls::default();
        let id = calls.new_id();
        assert_eq!(["dashboard-1", &id, &id].map(|id| calls.redeem(id.as_bytes())), [false, true, false]);
    }
}
