//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Uri};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use self::check::parts;
pub(crate) use self::check::{Check, check, text};
use crate::api::guard;
use crate::pipeline::steps;
use crate::stock::calls::climbs_out;
use crate::{DashboardOrigin, ProviderUrl, context, target};

pub fn checks() -> Vec<Check> {
    let pipelines = ["/chain/a,b.shop%2Fx%3Fy%3D1%2C2,c%2F%2520?z=1", "/chain/a/b%20c"];
    let mut checks = vec![
        check("function-target", targets, &["/function/f.shop/a//%2e?b=/c", "/function/f?a", "/function/f"]),
        check("pipeline", pipeline_steps, &pipelines),
        check("stock-path", stock_paths, &["/a/../b/./c", "/a/%2E%2e%2f..", "/%252e./.a"]),
        check("chain-header", chains, &["a.openfaas-fn,b-2.shop"]),
        check("basic-login", logins, &["Basic YWRtaW46c2VjcmV0", "basic  YTo="]),
        check("provider-url", provider_urls, &["http://127.0.0.1:8081/\n/healthz", "https://[::1]/a/\n/b?c"]),
        check("dashboard-origin", origins, &["https://Faas.test:443/", "http://[::1]:8083"]),
    ];
    checks.extend(crate::asynchronous::fuzzing::checks());
    checks.extend(crate::asynchronous::callback::fuzzing::checks());
    checks
}

fn targets(input: &[u8]) -> Option<()> {
    let uri = Uri::try_from(input).ok()?;
    let split = target::split(&uri);
    assert_eq!(split.as_ref().map(|(name, _)| *name), target::name(&uri));
    let (name, rest) = split?;
    let path = format!("/function/{name}{}", rest.path());
    assert!(path == uri.path() || path == format!("{}/", uri.path()));
    assert!(rest.query() == uri.query() && rest.authority().is_none());
    Some(())
}

fn pipeline_steps(input: &[u8]) -> Option<()> {
    let uri = Uri::try_from(input).ok()?;
    let steps = steps::parse(&uri).ok()?;
    assert_eq!(steps.len(), uri.path().split(',').count());
    assert!(steps.iter().all(|step| !step.name.contains(['/', '?']) && step.target.path().starts_with('/')));
    // As the libraries write them. The request's own query is not encoded, and so may differ.
    let encode = |text: String| utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string();
    let written: Vec<_> = steps.iter().map(|step| encode(format!("{}{}", step.name, step.target))).collect();
    let again = format!("/chain/{}", written.join(",")).parse().ok().filter(|_| uri.query().is_none());
    assert!(again.is_none_or(|again| steps::parse(&again) == Ok(steps)));
    Some(())
}

/// Agrees with a server that decodes a path, then cleans it.
fn stock_paths(input: &[u8]) -> Option<()> {
    let path = text(input)?;
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    let (mut inside, mut left) = (Vec::new(), false);
    for segment in decoded.split(|byte| *byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => left |= inside.pop().is_none(),
            _ => inside.push(segment),
        }
    }
    assert_eq!(climbs_out(path), left);
    Some(())
}

fn chains(input: &[u8]) -> Option<()> {
    let caller = HeaderValue::from_static("caller.shop");
    let chain = context::extend(&HeaderValue::from_bytes(input).ok()?, &caller)?;
    assert_eq!(chain.as_bytes().strip_suffix(b",caller.shop"), Some(input));
    // It goes into logs and errors as it is, and the next hop must take it.
    assert!(input.iter().all(u8::is_ascii_graphic) && context::extend(&chain, &caller).is_some());
    Some(())
}

fn logins(input: &[u8]) -> Option<()> {
    let login = guard::presented(&HeaderMap::from_iter([(AUTHORIZATION, input.try_into().ok()?)]))?;
    assert!(input[..6].eq_ignore_ascii_case(b"basic "));
    assert_eq!(STANDARD.encode(login).as_bytes(), input[6..].trim_ascii());
    Some(())
}

/// A provider's URL, then a path below it.
fn provider_urls(input: &[u8]) -> Option<()> {
    let [written, path] = parts(input)?;
    let url: ProviderUrl = written.parse().ok()?;
    assert!(url.port() != 0 && !url.host().is_empty());
    assert!(url.target(path).is_none_or(|target| target.authority().is_none()));
    assert_eq!(format!("{}://{url}", if url.is_https() { "https" } else { "http" }).parse(), Ok(url));
    Some(())
}

fn origins(input: &[u8]) -> Option<()> {
    let origin: DashboardOrigin = text(input)?.parse().ok()?;
    let shown = origin.to_string();
    assert!(!shown.contains('@') && shown.matches('/').count() == 2);
    assert_eq!(shown.parse(), Ok(origin));
    Some(())
}
