//! The headers that only qfaas or the edge may set.

pub const CALL_ID: &str = "x-call-id";
pub const CALLBACK: &str = "x-callback-url";
pub const FORWARDED_FOR: &str = "x-forwarded-for";

const CLAIMS: [&str; 7] =
    [CALL_ID, "x-start-time", "forwarded", "x-real-ip", "x-client-ip", "true-client-ip", "proxy"];
const FAMILIES: [&str; 3] = ["x-qfaas-", "x-forwarded-", "x-envoy-"];
/// Envoy has already set these itself.
const ENVOYS: [&str; 2] = ["x-forwarded-proto", "x-request-id"];

/// A watchdog turns `X_Qfaas_Caller` and `X-Qfaas-Caller` into one variable, so every separator counts.
pub fn is_forged(name: &str) -> bool {
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect();
    if ENVOYS.contains(&&*plain) {
        return !name.eq_ignore_ascii_case(&plain);
    }
    CLAIMS.contains(&&*plain) || FAMILIES.iter().any(|family| plain.starts_with(family))
}

/// Without its port and its brackets.
pub fn host_of(address: &str) -> &str {
    match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next().unwrap_or_default(),
        None => address.split(':').next().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_go_under_any_spelling_and_the_rest_stay() {
        for name in [
            "x-qfaas-caller",
            "X_Qfaas.Caller",
            "x-call-id",
            "x_call_id",
            "x-forwarded-host",
            "x_forwarded_proto",
            "x_request_id",
            "forwarded",
            "x-envoy-retry-on",
        ] {
            assert!(is_forged(name), "{name}");
        }
        for name in [":path", "x-forwarded-proto", "x-request-id", "x-callback-url", "traceparent", "x_own"] {
            assert!(!is_forged(name), "{name}");
        }
    }

    #[test]
    fn an_address_loses_its_port() {
        let hosts = ["a.test", "a.test:8443", "10.0.0.1:80", "[::1]:80", ""].map(host_of);
        assert_eq!(hosts, ["a.test", "a.test", "10.0.0.1", "::1", ""]);
    }
}
