//! The attempt id that a call carries, and the refusals that it can get.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::Body;

pub(crate) const ATTEMPT: HeaderName = HeaderName::from_static("x-qfaas-once");
const REFUSED: HeaderName = HeaderName::from_static("x-qfaas-refused");

/// One send of a call. All sends of a call differ in `sending` alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Attempt {
    /// Random, and one for each link, so that its receiver sees sequence numbers with few gaps.
    pub sender: u64,
    pub sequence: u64,
    /// Unix milliseconds on the sender's clock. Only ever compared with other senders' times.
    pub first_sent: u64,
    pub sending: Sending,
    /// The name of the ticket key that the provider had given the peer before the first send. Its
    /// holder was there already, however young it is. Only a resend carries it.
    pub meant_for: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    /// The first send, before the handshake's end: anyone on the path can copy it.
    Early,
    /// The first send that can have been delivered, on an established connection.
    Late,
    /// An earlier send may have been delivered, `lead` before this connection was established.
    Again { lead: Duration },
}

impl Attempt {
    /// `SENDER.SEQUENCE.TIME.SENDING` in decimal; the last is `e`, `l`, or the lead in microseconds,
    /// which `.MEANT_FOR` may follow.
    pub fn to_header(self) -> HeaderValue {
        let mut text = String::with_capacity(64);
        let mut digits = itoa::Buffer::new();
        for number in [self.sender, self.sequence, self.first_sent] {
            text.extend([digits.format(number), "."]);
        }
        text.push_str(match self.sending {
            Sending::Early => "e",
            Sending::Late => "l",
            Sending::Again { lead } => digits.format(lead.as_micros() + 1),
        });
        if let (Sending::Again { .. }, Some(key_name)) = (self.sending, self.meant_for) {
            text.extend([".", digits.format(key_name)]);
        }
        HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static(""))
    }

    pub fn parse(value: &HeaderValue) -> Option<Self> {
        let mut fields = value.to_str().ok()?.splitn(5, '.');
        let mut number = || fields.next()?.parse().ok();
        let (sender, sequence, first_sent) = (number()?, number()?, number()?);
        let sending = match fields.next()? {
            "e" => Sending::Early,
            "l" => Sending::Late,
            micros => Sending::Again { lead: Duration::from_micros(micros.parse().ok()?) },
        };
        let meant_for = fields.next().map(str::parse).transpose().ok()?;
        Some(Self { sender, sequence, first_sent, sending, meant_for })
    }
}

/// Why a receiver did not run this send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// Full or draining. No send of this attempt will ever run here.
    Rejected,
    /// It can't be checked as early data. It may come again after the handshake.
    TooEarly,
    /// Another send of it has arrived, or may have.
    Repeated,
    /// The receiver started after the first send, which its predecessor may have run.
    Restarted,
    /// The certificate behind this connection has expired.
    Expired,
    /// It carries no readable attempt id.
    Unmarked,
    /// It is in a version of the protocol that the receiver lacks.
    Version,
}

impl Refusal {
    const ALL: [Self; 7] = [
        Self::Rejected,
        Self::TooEarly,
        Self::Repeated,
        Self::Restarted,
        Self::Expired,
        Self::Unmarked,
        Self::Version,
    ];

    fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::TooEarly => "too-early",
            Self::Repeated => "repeated",
            Self::Restarted => "restarted",
            Self::Expired => "expired",
            Self::Unmarked => "unmarked",
            Self::Version => "version",
        }
    }

    pub fn into_response(self) -> Response<Body> {
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        response.headers_mut().insert(REFUSED, HeaderValue::from_static(self.as_str()));
        if self == Self::Version {
            crate::version::name_spoken(response.headers_mut());
        }
        response
    }

    /// A refusal from a later version counts as the one that promises least.
    pub fn of<B>(response: &Response<B>) -> Option<Self> {
        if response.status() != StatusCode::SERVICE_UNAVAILABLE {
            return None;
        }
        let text = response.headers().get(REFUSED)?;
        Some(Self::ALL.into_iter().find(|refusal| text == refusal.as_str()).unwrap_or(Self::Repeated))
    }

    /// Keeps an answer from passing for a refusal, which would have its call run a second time.
    pub fn disclaim(headers: &mut HeaderMap) {
        headers.remove(REFUSED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_keeps_its_form() {
        let again = Sending::Again { lead: Duration::from_nanos(2_500) };
        for (sending, text) in [(Sending::Early, "7.8.9.e"), (Sending::Late, "7.8.9.l"), (again, "7.8.9.3.6")]
        {
            let header =
                Attempt { sender: 7, sequence: 8, first_sent: 9, sending, meant_for: Some(6) }.to_header();
            assert_eq!(header, text);
            assert_eq!(Attempt::parse(&header).map(|read| (read.sender, read.sequence)), Some((7, 8)));
        }
    }

    #[test]
    fn refusals_keep_their_names() {
        let names =
            ["rejected", "too-early", "repeated", "restarted", "expired", "unmarked", "version", "later"];
        let read = names.map(|name| {
            Refusal::of(&Response::builder().status(503).header("x-qfaas-refused", name).body(()).unwrap())
        });
        assert_eq!(read[..7], Refusal::ALL.map(Some));
        assert_eq!(read[7], Some(Refusal::Repeated));
    }

    #[test]
    fn a_damaged_header_is_no_attempt() {
        for text in ["", "1.2.3", "1.2.3.x", "1.2.3.4.5.6", "-1.2.3.e", "99999999999999999999.2.3.e"] {
            assert_eq!(Attempt::parse(&HeaderValue::from_static(text)), None, "{text}");
        }
    }
}
