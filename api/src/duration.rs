//! Durations as OpenFaaS writes them: bare seconds, or Go's syntax such as `1m05s` and `0.5ms`.

use std::time::Duration;

const UNIT_NANOS: [(&str, f64); 7] =
    [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9), ("h", 3600e9)];

/// Go's own limit, about 292 years. It keeps `Instant + Duration` from overflowing.
const MAX_NANOS: f64 = i64::MAX as f64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write whole seconds (30) or numbers with units (500ms, 1m30s)")]
pub struct InvalidDuration(String);

pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    nanoseconds(text.trim())
        .filter(|nanos| *nanos <= MAX_NANOS)
        .map(|nanos| Duration::from_nanos(nanos.round() as u64))
        .ok_or_else(|| InvalidDuration(text.to_owned()))
}

fn nanoseconds(mut rest: &str) -> Option<f64> {
    if rest.bytes().all(|byte| byte.is_ascii_digit()) {
        return rest.parse::<f64>().ok().map(|seconds| seconds * 1e9);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0.0;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let (_, nanos) = UNIT_NANOS.iter().find(|(name, _)| *name == unit)?;
        total += number.parse::<f64>().ok()? * nanos;
        rest = tail;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_bare_seconds_and_go_syntax() {
        for (text, micros) in
            [("0", 0), ("90", 90_000_000), ("1m05s", 65_000_000), ("0.5ms", 500), ("1.5h", 5_400_000_000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_micros(micros)), "{text}");
        }
    }

    #[test]
    fn refuses_anything_else() {
        for text in ["", "-1", "1.5", "s", "5 s", "1d", "1s2", "1..2s", "99999999999999h"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }
}
