//! The transports that a call down a chain really used. Each function puts its two hops before
//! those that the next one reports, so the client sees them all, in order.

use http::{HeaderMap, HeaderName};
use qfaas_transport::headers;

pub const HEADER: HeaderName = HeaderName::from_static("x-chain-route");

const UNKNOWN: &str = "unknown";

/// What a function reports, given the answer to its own call.
pub fn of_outgoing_call(answer: &HeaderMap) -> String {
    let timings = answer.get_all("server-timing").iter().filter_map(|value| value.to_str().ok());
    let to_gateway = timings
        .flat_map(|value| value.split(','))
        .filter(|timing| timing.trim_start().starts_with("to-gateway;"))
        .find_map(|timing| timing.split('"').nth(1));
    let mut route = to_gateway.unwrap_or(UNKNOWN).to_owned();
    for hop in from_gateway(answer) {
        route.extend([",", hop]);
    }
    route
}

/// Every hop behind an answer from the gateway.
pub fn from_gateway(answer: &HeaderMap) -> impl Iterator<Item = &str> {
    let text = |name| answer.get(name).and_then(|value| value.to_str().ok());
    let onward = text(HEADER).into_iter().flat_map(|route| route.split(','));
    std::iter::once(text(headers::TRANSPORT).unwrap_or(UNKNOWN)).chain(onward)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_puts_its_hops_first() {
        let mut answer = HeaderMap::new();
        assert_eq!(of_outgoing_call(&answer), "unknown,unknown");
        let timing = r#"to-worker;dur=1;desc="b", to-gateway;dur=2;desc="a""#;
        answer.insert("server-timing", timing.parse().unwrap());
        answer.insert(headers::TRANSPORT, "b".parse().unwrap());
        answer.insert(HEADER, "c,d".parse().unwrap());
        assert_eq!(of_outgoing_call(&answer), "a,b,c,d");
    }
}
