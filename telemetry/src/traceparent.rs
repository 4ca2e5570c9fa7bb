//! W3C Trace Context. The SDK's own reader refuses the flags `03`, which newer SDKs send.

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

pub(crate) fn read(fields: &HeaderMap) -> Option<SpanContext> {
    let mut values = fields.get_all(TRACEPARENT).iter();
    let (Some(value), None) = (values.next(), values.next()) else { return None };
    let mut parts = value.to_str().ok()?.split('-');
    let mut hex = |digits: usize| {
        let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(parts.next().filter(|part| part.len() == digits).filter(is_hex)?, 16).ok()
    };
    let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // A later version may add parts.
    if version == 0xff || (version == 0 && parts.next().is_some()) {
        return None;
    }
    let (trace, span) = (TraceId::from(trace), SpanId::from(span as u64));
    let context = SpanContext::new(trace, span, TraceFlags::new(flags as u8), true, TraceState::NONE);
    context.is_valid().then_some(context)
}

/// `tracestate` passes as it came, unless it belonged to no valid trace or to another.
pub(crate) fn write(context: &SpanContext, fields: &mut HeaderMap) {
    if fields.contains_key(TRACESTATE) && read(fields).is_none_or(|old| old.trace_id() != context.trace_id())
    {
        fields.remove(TRACESTATE);
    }
    let text = format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags());
    if let Ok(value) = HeaderValue::try_from(text) {
        fields.insert(TRACEPARENT, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7";

    fn fields(traceparent: &str) -> HeaderMap {
        HeaderMap::from_iter([(TRACEPARENT, traceparent.parse().unwrap()), (TRACESTATE, 1.into())])
    }

    #[test]
    fn newer_flags_and_versions_are_read() {
        for text in [format!("00-{IDS}-03"), format!("01-{IDS}-03-more")] {
            let mut fields = fields(&text);
            write(&read(&fields).unwrap(), &mut fields);
            assert_eq!(fields, self::fields(&format!("00-{IDS}-03")));
        }
    }

    #[test]
    fn a_wrong_one_is_ignored_with_its_state() {
        let valid = read(&fields(&format!("00-{IDS}-01"))).unwrap();
        let zeros = format!("00-{:032}-00f067aa0ba902b7-01", 0);
        for text in [format!("ff-{IDS}-01"), format!("00-{IDS}-01-more"), format!("00-{IDS}-+1"), zeros] {
            let mut fields = fields(&text);
            assert_eq!(read(&fields), None, "{text}");
            write(&valid, &mut fields);
            assert!(!fields.contains_key(TRACESTATE));
        }
    }
}
