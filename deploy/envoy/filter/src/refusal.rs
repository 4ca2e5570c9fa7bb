//! The answers that the filter gives itself. After each of them, no function has run.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    UnknownHost,
    NotPublic,
    BadPath,
    NeedsPost,
    BadSignature,
    ClosedCallback,
    BodyTooLarge { limit: usize },
    TooSlow { limit: Duration },
    NoRoom { limit: usize },
}

impl Refusal {
    /// The status, the `X-Qfaas-Error` and the body.
    pub fn answer(self) -> (u32, &'static str, String) {
        let (status, code, text) = match self {
            Self::UnknownHost => (404, "unknown-host", "No function is served under this host name."),
            Self::NotPublic => {
                (404, "no-such-route", "There is no such route. Functions are at /function/NAME.")
            }
            Self::BadPath => (400, "bad-request", "The path must start with a slash, and have no .. in it."),
            Self::NeedsPost => (405, "bad-request", "This host queues calls, and takes only POST."),
            Self::BadSignature => {
                (401, "bad-signature", "The body's signature is missing or wrong. The call did not run.")
            }
            Self::ClosedCallback => (
                403,
                "callback-refused",
                "X-Callback-Url names a function that is not public here, or takes only signed calls.",
            ),
            Self::TooSlow { limit } => {
                let text = format!("A signed body may take {limit:?}, the filter's body_timeout_seconds.\n");
                return (408, "request-body", text);
            }
            Self::NoRoom { limit } => {
                let text = format!("Signed bodies fill the filter's max_held_bytes, {limit}. Try again.\n");
                return (503, "rejected", text);
            }
            Self::BodyTooLarge { limit } => {
                let text = format!("A signed body may have {limit} bytes, the filter's max_body_bytes.\n");
                return (413, "body-too-large", text);
            }
        };
        (status, code, format!("{text}\n"))
    }
}
