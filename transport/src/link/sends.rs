//! Whether a call that got no answer is sent again, and what its caller is told if it is not.

use std::time::{Duration, Instant};

use http::Response;
use qfaas_api::protocol::Mismatch;

use crate::replay::{Refusal, Sending};
use crate::{CallError, version};

/// No send starts later than this after the call did.
const RESEND_WINDOW: Duration = Duration::from_secs(5);
const MAX_TRIES: u32 = 6;

/// Why one send got no answer.
#[derive(Debug)]
pub(super) enum Failure {
    /// Nothing of this send left. `passing` if another connection may do better.
    NotSent {
        cause: String,
        passing: bool,
    },
    /// It left, and its connection ended.
    Lost(String),
    EarlyDataRefused,
    Refused(Refusal),
    Incompatible(Mismatch),
    /// The peer took it, and broke off.
    Broken(String),
}

impl Failure {
    /// `None` if it is an answer.
    pub fn of<B>(response: &Response<B>) -> Option<Self> {
        let refusal = Refusal::of(response)?;
        Some(version::mismatch(response).map_or(Self::Refused(refusal), Self::Incompatible))
    }
}

/// What one call has been through.
pub(super) struct Sends {
    started: Instant,
    tries: u32,
    /// When the first send that may have been delivered left.
    first_sent: Option<Instant>,
    departures: u32,
    /// The peer has just said that it has not run the call, and the same connection is used again.
    vouched: bool,
    first_loss: Option<String>,
}

impl Sends {
    pub fn new(now: Instant) -> Self {
        Self { started: now, tries: 0, first_sent: None, departures: 0, vouched: false, first_loss: None }
    }

    /// A resend is never early data: only after a handshake can the peer tell how old it is.
    pub fn may_be_early(&self) -> bool {
        self.first_sent.is_none()
    }

    /// How to mark the next send on a connection that was `established` then, or is not yet.
    pub fn sending(&self, established: Option<Instant>) -> Sending {
        match (established, self.first_sent.filter(|_| !self.vouched)) {
            (None, _) => Sending::Early,
            (Some(_), None) => Sending::Late,
            (Some(established), Some(first)) => {
                Sending::Again { lead: established.saturating_duration_since(first) }
            }
        }
    }

    pub fn sent(&mut self, now: Instant) {
        self.first_sent.get_or_insert(now);
        self.departures += 1;
    }

    /// `Ok` means: send it again.
    pub fn after(&mut self, failure: Failure, now: Instant) -> Result<(), CallError> {
        self.tries += 1;
        self.vouched = matches!(failure, Failure::Refused(Refusal::TooEarly));
        let (cause, again) = match failure {
            Failure::Refused(Refusal::Rejected) => return Err(CallError::Rejected),
            Failure::Broken(cause) => return Err(CallError::Interrupted(cause)),
            Failure::Refused(Refusal::Repeated) => {
                return Err(CallError::Interrupted("the call reached it, but the answer was lost".into()));
            }
            Failure::Refused(Refusal::Restarted) => {
                return Err(CallError::Interrupted("it restarted while the call was on its way".into()));
            }
            // No guard has seen it, so the refusal speaks for this send alone.
            Failure::Incompatible(mismatch) if self.departures == 1 => {
                return Err(CallError::Incompatible(mismatch));
            }
            Failure::Incompatible(mismatch) => (mismatch.to_string(), false),
            Failure::Refused(Refusal::Unmarked | Refusal::Version) => {
                ("it does not understand the call: run one release of qfaas and qfaas-handler".into(), false)
            }
            Failure::Refused(Refusal::Expired) => {
                ("it says that our certificate has expired: check both clocks".into(), true)
            }
            Failure::Refused(Refusal::TooEarly) | Failure::EarlyDataRefused => {
                ("it refused early data".into(), true)
            }
            Failure::NotSent { cause, passing } => (cause, passing),
            Failure::Lost(cause) => (self.first_loss.get_or_insert(cause).clone(), true),
        };
        if again && self.tries < MAX_TRIES && now < self.started + RESEND_WINDOW {
            return Ok(());
        }
        Err(self.give_up(cause))
    }

    /// The error for the caller, which says truly whether the call may have run.
    pub fn give_up(&mut self, cause: String) -> CallError {
        let cause = match self.first_loss.take() {
            Some(first) if first != cause => format!("{first}, and on a new connection: {cause}"),
            _ => cause,
        };
        match self.first_sent {
            None => CallError::Unreachable(cause),
            Some(_) => CallError::Interrupted(cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOMENT: Duration = Duration::from_millis(20);

    fn lost() -> Failure {
        Failure::Lost("gone".into())
    }

    fn refused_connection() -> Failure {
        Failure::NotSent { cause: "closed".into(), passing: false }
    }

    #[test]
    fn only_a_call_that_never_left_did_not_run() {
        let now = Instant::now();
        assert!(!Sends::new(now).after(refused_connection(), now).unwrap_err().may_have_run());
        for failure in [lost(), Failure::EarlyDataRefused] {
            let mut sends = Sends::new(now);
            sends.sent(now);
            assert_eq!(sends.after(failure, now), Ok(()));
            assert!(sends.after(refused_connection(), now).unwrap_err().may_have_run());
        }
    }

    #[test]
    fn a_resend_says_how_long_before_its_connection_the_first_left() {
        let now = Instant::now();
        let mut sends = Sends::new(now);
        assert_eq!((sends.sending(None), sends.sending(Some(now))), (Sending::Early, Sending::Late));
        sends.sent(now);
        sends.after(Failure::Refused(Refusal::TooEarly), now).unwrap();
        assert_eq!((sends.may_be_early(), sends.sending(Some(now + MOMENT))), (false, Sending::Late));
        sends.sent(now + MOMENT);
        sends.after(lost(), now).unwrap();
        assert_eq!(sends.sending(Some(now + 3 * MOMENT)), Sending::Again { lead: 3 * MOMENT });
    }

    #[test]
    fn resends_are_bounded_in_number_and_time() {
        let now = Instant::now();
        let mut sends = Sends::new(now);
        assert_eq!((0..100).take_while(|_| sends.after(lost(), now).is_ok()).count(), MAX_TRIES as usize - 1);
        assert!(Sends::new(now).after(lost(), now + RESEND_WINDOW).is_err());
    }
}
