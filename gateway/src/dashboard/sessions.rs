//! Who is signed in, and who has guessed too often. Both live in memory, on the dashboard's one thread.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use boring::sha::sha256;
use tokio_util::sync::CancellationToken;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Beyond this, the oldest login ends.
const MAX_SESSIONS: usize = 1024;

const FAILURE_WINDOW: Duration = Duration::from_secs(60);
const FAILURES_PER_CLIENT: usize = 10;
const MAX_FAILURES_KEPT: usize = 4096;

/// Both lists have their oldest entry first.
#[derive(Default)]
pub(super) struct Sessions {
    open: RefCell<VecDeque<Session>>,
    failures: RefCell<VecDeque<(IpAddr, Instant)>>,
}

#[derive(Clone)]
pub(super) struct Session {
    /// The time that comparing digests takes shows nothing of the token.
    digest: [u8; 32],
    expires: Instant,
    closed: CancellationToken,
}

impl Session {
    pub async fn ended(self) {
        let _ = tokio::time::timeout_at(self.expires.into(), self.closed.cancelled()).await;
    }
}

impl Sessions {
    /// Returns the new login's token.
    pub fn open(&self, now: Instant) -> String {
        let token = hex::encode(qfaas_transport::random_key().0);
        let mut open = self.open.borrow_mut();
        if open.len() == MAX_SESSIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.closed.cancel();
        }
        let (digest, closed) = (sha256(token.as_bytes()), CancellationToken::new());
        open.push_back(Session { digest, expires: now + LIFETIME, closed });
        token
    }

    pub fn find(&self, token: &[u8], now: Instant) -> Option<Session> {
        let digest = sha256(token);
        self.open.borrow().iter().find(|session| session.digest == digest && now < session.expires).cloned()
    }

    pub fn close(&self, token: &[u8]) {
        let (digest, mut open) = (sha256(token), self.open.borrow_mut());
        let place = open.iter().position(|session| session.digest == digest);
        if let Some(session) = place.and_then(|place| open.remove(place)) {
            session.closed.cancel();
        }
    }

    /// How long `client` must wait before it may try a password again.
    pub fn penalty(&self, client: IpAddr, now: Instant) -> Option<Duration> {
        let failures = self.failures.borrow();
        let (_, at) = failures.iter().rev().filter(|(who, _)| *who == client).nth(FAILURES_PER_CLIENT - 1)?;
        (*at + FAILURE_WINDOW).checked_duration_since(now)
    }

    pub fn note_failure(&self, client: IpAddr, now: Instant) {
        tracing::warn!("a login to the dashboard from {client} had a wrong user or password");
        let mut failures = self.failures.borrow_mut();
        if failures.len() == MAX_FAILURES_KEPT {
            failures.pop_front();
        }
        failures.push_back((client, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_login_ends_with_its_time_its_closing_or_too_many_others() {
        let (sessions, start) = (Sessions::default(), Instant::now());
        let is_open = |token: &str, now| sessions.find(token.as_bytes(), now).is_some();
        let [first, second] = [(); 2].map(|()| sessions.open(start));
        assert!(is_open(&first, start + LIFETIME - SECOND) && !is_open(&first, start + LIFETIME));
        sessions.close(second.as_bytes());
        assert!(is_open(&first, start) && !is_open(&second, start) && !is_open("", start));
        let later: Vec<_> = (0..MAX_SESSIONS).map(|_| sessions.open(start)).collect();
        assert!(!is_open(&first, start) && is_open(&later[0], start));
    }

    #[test]
    fn only_the_client_that_guesses_waits_and_only_for_the_window() {
        let (sessions, start) = (Sessions::default(), Instant::now());
        let [guesser, other] = [[10, 0, 0, 1], [10, 0, 0, 2]].map(IpAddr::from);
        for second in 0..10 {
            assert_eq!(sessions.penalty(guesser, start + SECOND * second), None);
            sessions.note_failure(guesser, start + SECOND * second);
        }
        assert_eq!(sessions.penalty(guesser, start + SECOND * 10), Some(SECOND * 50));
        assert_eq!(sessions.penalty(other, start + SECOND * 10), None);
        assert_eq!(sessions.penalty(guesser, start + SECOND * 61), None);
    }
}
