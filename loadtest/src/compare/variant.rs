//! The configurations that are compared, and what a right answer from each looks like.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use http::HeaderMap;
use qfaas_api::link::Transport;
use serde::{Deserialize, Serialize};

use crate::route;
use crate::statistics::Failure;

pub const WRONG_TRANSPORT: &str = "wrong-transport";

/// An enum whose variants are written as one word, on the command line and in JSON alike.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("use {}", [$($word),+].join(" or "))),
                }
            }
        }
    };
}

words!(Connections {
    /// Every hop of every call makes a new connection.
    Fresh = "fresh",
    Warm = "warm",
});

words!(Functions {
    Native = "native",
    Python = "python",
});

words!(Experiment {
    /// Chains over each transport, on fresh and on warm connections.
    Transports = "transports",
    /// Python chains with default settings: `qfaas.post` over `quic`, `requests.post` over `tls`.
    Libraries = "libraries",
    /// The first call to a new replica, with default settings.
    FirstCall = "first-call",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub transport: Transport,
    pub connections: Connections,
    /// Functions call each other through the public HTTPS listener, with `requests`.
    pub uses_requests: bool,
}

impl Variant {
    /// A chain of n has n hops to workers, and n - 1 back to the gateway between them.
    fn expected_route(self, chain: usize) -> Vec<&'static str> {
        let to_worker = match (self.transport, self.connections) {
            (Transport::Quic, Connections::Fresh) => "quic-0rtt",
            (Transport::Quic, Connections::Warm) => "quic-warm",
            (Transport::Tls, _) => "tls",
            (Transport::Tcp, _) => "tcp",
        };
        let to_gateway = if self.uses_requests { "https" } else { to_worker };
        [to_worker, to_gateway].into_iter().cycle().take(2 * chain - 1).collect()
    }

    /// A time counts only if the body came back whole, and by the route that the row claims.
    pub fn check(
        self,
        chain: usize,
        sent: &[u8],
        headers: &HeaderMap,
        body: &[Bytes],
    ) -> Result<(), Failure> {
        if body.iter().try_fold(sent, |rest, piece| rest.strip_prefix(&piece[..])) != Some(&[]) {
            let (got, sent) = (body.iter().map(Bytes::len).sum::<usize>(), sent.len());
            return Err(Failure::new(
                "wrong-body",
                format_args!("{got} bytes that differ from the {sent} sent"),
            ));
        }
        let (used, expected) = (Vec::from_iter(route::from_gateway(headers)), self.expected_route(chain));
        if used != expected {
            let (used, expected) = (used.join(", "), expected.join(", "));
            return Err(Failure::new(
                WRONG_TRANSPORT,
                format_args!("the hops used {used} instead of {expected}"),
            ));
        }
        Ok(())
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.transport, self.connections)
    }
}

#[cfg(test)]
mod tests {
    use qfaas_transport::headers::TRANSPORT;

    use super::*;

    fn verdict(onward: &str, body: &[&'static str]) -> Result<(), String> {
        let variant =
            Variant { transport: Transport::Quic, connections: Connections::Fresh, uses_requests: false };
        let headers = [(TRANSPORT, "quic-0rtt"), (route::HEADER, onward)];
        let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, value.parse().unwrap())));
        let body = Vec::from_iter(body.iter().copied().map(Bytes::from));
        variant.check(2, b"hello", &headers, &body).map_err(|failure| failure.kind)
    }

    #[test]
    fn every_hop_must_use_the_transport_of_its_row() {
        assert_eq!(verdict("quic-0rtt,quic-0rtt", &["hel", "lo"]), Ok(()));
        for onward in ["quic-warm,quic-0rtt", "quic-0rtt,tls", "quic-0rtt", "quic-0rtt,quic-0rtt,quic-0rtt"] {
            assert_eq!(verdict(onward, &["hello"]).unwrap_err(), WRONG_TRANSPORT, "{onward}");
        }
    }

    #[test]
    fn the_body_must_come_back_whole() {
        for body in [&["hell"][..], &["hello", "!"], &["lo", "hel"], &[]] {
            assert_eq!(verdict("quic-0rtt,quic-0rtt", body).unwrap_err(), "wrong-body", "{body:?}");
        }
    }
}
