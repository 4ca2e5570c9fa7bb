//! What the gateway knows of a call besides its message: who made it, by way of whom, and by when.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue, Response, StatusCode};
use qfaas_telemetry::Span;
use qfaas_transport::headers::{self, CHAIN, DEADLINE};
use qfaas_transport::{Body, platform_error};

use crate::directory::Function;
use crate::live::Trail;
use crate::stamp::Origin;

/// Stands in the chain for a worker on the `tcp` transport, so that its loops end too.
const UNIDENTIFIED: &str = "unidentified";

/// `name.namespace`, both at their longest.
const MAX_ENTRY_BYTES: usize = 127;

pub(crate) struct Context<'a> {
    pub span: &'a Span,
    /// From the calling worker's certificate.
    caller: Option<HeaderValue>,
    from_worker: bool,
    /// The address of a caller from outside.
    client: Option<HeaderValue>,
    chain: Option<HeaderValue>,
    pub deadline: Option<Instant>,
    pub trail: Trail,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} is not valid. The call did not run. Pass on the value that the function received.")]
    Malformed(&'static str),
    #[error(
        "The chain of calls is more than {limit} deep, so this call did not run: {path} -> {callee}. \
         End the loop, or raise the gateway's QFAAS_MAX_CHAIN_DEPTH."
    )]
    TooDeep { limit: NonZeroUsize, path: String, callee: String },
}

impl<'a> Context<'a> {
    /// Takes what a worker says of its call out of the headers. Nobody else is believed.
    pub fn take(
        fields: &mut HeaderMap,
        origin: &Origin,
        callee: &Function,
        max_depth: NonZeroUsize,
        span: &'a Span,
    ) -> Result<Self, Refusal> {
        let name = match origin {
            Origin::Worker { name } => name,
            Origin::Outside { address } => {
                let client = Some(address.clone());
                return Ok(Self {
                    span,
                    caller: None,
                    from_worker: false,
                    client,
                    chain: None,
                    deadline: None,
                    trail: Trail::default(),
                });
            }
        };
        let mut take = |name| fields.remove(name).filter(|value: &HeaderValue| !value.is_empty());
        let deadline = take(DEADLINE)
            .map(|value| headers::read_deadline(&value).ok_or(Refusal::Malformed("X-Qfaas-Deadline")));
        let deadline = deadline.transpose()?.map(|remaining| Instant::now() + remaining);
        let caller = name.clone().unwrap_or(HeaderValue::from_static(UNIDENTIFIED));
        let chain = match take(CHAIN) {
            Some(earlier) => extend(&earlier, &caller).ok_or(Refusal::Malformed("X-Qfaas-Chain"))?,
            None => caller,
        };
        if entries(&chain).count() > max_depth.get() {
            let path = chain.to_str().unwrap_or_default().replace(',', " -> ");
            return Err(Refusal::TooDeep { limit: max_depth, path, callee: callee.id.to_string() });
        }
        Ok(Self {
            span,
            caller: name.clone(),
            from_worker: true,
            client: None,
            chain: Some(chain),
            deadline,
            trail: Trail::default(),
        })
    }

    /// Of a queued call, from what `write` left in its headers. Nobody waits for it, so it has no deadline.
    pub fn resume(fields: &HeaderMap, span: &'a Span) -> Self {
        let (caller, chain) = (fields.get(headers::CALLER).cloned(), fields.get(CHAIN).cloned());
        Self {
            span,
            caller,
            from_worker: chain.is_some(),
            chain,
            deadline: None,
            client: None,
            trail: Trail::default(),
        }
    }

    /// Tells the callee. It comes after the stamp, which removes every `X-Qfaas-*` header.
    pub fn write(&self, fields: &mut HeaderMap) {
        if let Some(caller) = &self.caller {
            self.span.set_header("qfaas.caller", caller);
            fields.insert(headers::CALLER, caller.clone());
        }
        if let Some(chain) = &self.chain {
            self.span.set_header("qfaas.chain", chain);
            fields.insert(CHAIN, chain.clone());
        }
    }

    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// The calling function's name, or the client's address. No header has a say in it.
    pub fn source(&self) -> &str {
        self.caller
            .as_ref()
            .or(self.client.as_ref())
            .and_then(|source| source.to_str().ok())
            .unwrap_or_default()
    }

    pub fn caller(&self) -> Option<&HeaderValue> {
        self.caller.as_ref()
    }

    /// How many callers the chain has. From outside, none.
    pub fn depth(&self) -> usize {
        self.chain.iter().flat_map(entries).count()
    }

    /// How often the chain has passed through `function` before this call.
    pub fn visits_to(&self, function: &Function) -> usize {
        self.chain.iter().flat_map(entries).filter(|entry| *entry == function.as_caller.as_bytes()).count()
    }

    /// `callers` is a private function's list.
    pub fn is_among(&self, callers: Option<&[String]>) -> bool {
        let Some(callers) = callers else { return true };
        self.caller.as_ref().is_some_and(|caller| callers.iter().any(|listed| caller == listed))
    }

    /// It does not show the list, which is the operator's business.
    pub fn not_allowed(&self, callee: &Function) -> Response<Body> {
        let (who, remedy) = match self.caller.as_ref().and_then(|caller| caller.to_str().ok()) {
            Some(caller) => (caller, "Add the caller to its com.qfaas.callers annotation"),
            None if self.from_worker => {
                ("a worker on the tcp transport, which proves no identity", "Use QFAAS_TRANSPORT=quic or tls")
            }
            None => ("outside", "Call it through a function that its com.qfaas.callers annotation lists"),
        };
        let id = &callee.id;
        let message = format_args!(
            "Function {id} is private, and takes no calls from {who}. The call did not run. {remedy}."
        );
        platform_error(StatusCode::FORBIDDEN, "caller-not-allowed", message)
    }
}

impl Refusal {
    pub fn into_response(self) -> Response<Body> {
        match self {
            Self::Malformed(_) => platform_error(StatusCode::BAD_REQUEST, "bad-request", self),
            Self::TooDeep { .. } => platform_error(StatusCode::LOOP_DETECTED, "chain-too-deep", self),
        }
    }
}

fn entries(chain: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    chain.as_bytes().split(|byte| *byte == b',')
}

pub(crate) fn extend(earlier: &HeaderValue, caller: &HeaderValue) -> Option<HeaderValue> {
    let is_name = |entry: &[u8]| {
        (1..=MAX_ENTRY_BYTES).contains(&entry.len())
            && entry.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    let joined = || [earlier.as_bytes(), b",", caller.as_bytes()].concat();
    HeaderValue::try_from(entries(earlier).all(is_name).then(joined)?).ok()
}
