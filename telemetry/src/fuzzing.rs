//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use http::{HeaderMap, HeaderValue};

use self::check::{Check, check, parts};
use crate::settings::Settings;
use crate::traceparent;

pub fn checks() -> Vec<Check> {
    let parents = [
        "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "cc-00000000000000000000000000000001-0000000000000001-03-later",
    ];
    let variables =
        ["grpc\ncollector:4317\nkey=a%20b, x-b=c\na=b,c=%C3%A9", "http/json\nhttps://[::1]:4318/otlp/\n\n"];
    vec![check("traceparent", traceparents, &parents), check("otel-variables", settings, &variables)]
}

fn traceparents(input: &[u8]) -> Option<()> {
    let mut fields = HeaderMap::new();
    fields.insert("traceparent", HeaderValue::from_bytes(input).ok()?);
    let context = traceparent::read(&fields)?;
    traceparent::write(&context, &mut fields);
    // All but the version, and what a later one adds.
    assert_eq!(fields["traceparent"].as_bytes()[2..], input[2..55]);
    assert!(input.len() == 55 || (input[55] == b'-' && !input.starts_with(b"00")));
    assert_eq!(traceparent::read(&fields), Some(context));
    Some(())
}

fn settings(input: &[u8]) -> Option<()> {
    const NAMES: [&str; 4] = ["OTLP_PROTOCOL", "OTLP_ENDPOINT", "OTLP_HEADERS", "RESOURCE_ATTRIBUTES"];
    let values = parts::<4>(input)?;
    let variable = |name: &str| Some(values[NAMES.iter().position(|end| name.ends_with(end))?].to_owned());
    let Settings { url, headers, resource, .. } = Settings::read(&variable, "service").ok()?;
    assert!(matches!(url.scheme_str(), Some("http" | "https")));
    assert!(url.authority().is_some_and(|authority| !authority.as_str().contains('@')));
    assert_eq!(headers.len(), values[2].split(',').filter(|entry| entry.contains('=')).count());
    assert!(resource.contains_key("service.name"));
    Some(())
}
