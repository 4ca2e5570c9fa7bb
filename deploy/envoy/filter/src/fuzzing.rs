//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../../../fuzz/check.rs"]
mod check;

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use percent_encoding::percent_decode_str;
use sha2::Sha256;

use self::check::{Check, check, parts, text};
use crate::settings::{Settings, Target};

const SECRET: &[u8] = b"secret";
const BODY: &[u8] = b"the body";
const HOSTS: &str = r#"{"max_held_bytes": 4096, "hosts": {
    "hex.test": {"function": "signed.shop",
        "signature": {"header": "X-Sum", "prefix": "sha256=", "secret_env": "A", "max_body_bytes": 64}},
    "base64.test": {"function": "signed", "async": true,
        "signature": {"header": "X-Sum", "encoding": "base64", "secret_env": "A", "max_body_bytes": 64}},
    "*.fn.test": {"function": "*.shop"}, "*": {"gateway": true}}}"#;

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| read(HOSTS.as_bytes()).expect("sound settings"));

pub fn checks() -> Vec<Check> {
    let requests = [
        "GET\nsigne.fn.test:8443\n/a?b=..",
        "POST\nBase64.test.\n/",
        "POST\n[::1]:80\n/chain/a,signe.shop%2Fb%3Fc",
        "GET\na\n/function/signe/a/.%2e.",
    ];
    vec![
        check("envoy-settings", settings, &[HOSTS]),
        check("envoy-route", routes, &requests),
        check("envoy-signature", signatures, &true_claims()),
    ]
}

fn read(json: &[u8]) -> Option<Settings> {
    Settings::parse(json, |name| (name == "A").then(|| SECRET.to_vec())).ok()
}

fn settings(input: &[u8]) -> Option<()> {
    let settings = read(input)?;
    for (name, host) in &settings.hosts {
        let Some(scheme) = &host.signature else { continue };
        assert!(!scheme.keys.is_empty() && scheme.max_body_bytes <= settings.max_held_bytes);
        let Target::Function(function) = &host.target else {
            panic!("{name} is signed, and has no function")
        };
        let path = format!("/function/{}", function.name());
        assert!(!settings.allows_callback(format!("http://gateway{path}").as_bytes()));
        // By way of the hosts that name no function.
        let mut others = settings.hosts.iter().filter(|(_, host)| matches!(host.target, Target::Gateway));
        assert!(others.all(|(other, _)| settings.route("POST", other, &path).is_err()));
    }
    Some(())
}

/// A method, a host and a path. Only calls get through, and none to `signed` without a signature.
fn routes(input: &[u8]) -> Option<()> {
    let [method, authority, path] = parts(input)?;
    let route = SETTINGS.route(method, authority, path).ok()?;
    let (kind, rest) = route.path.split('?').next()?[1..].split_once('/').expect("a call's path");
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let called: Vec<_> = match kind {
        "chain" => rest.split(',').map(decode).collect(),
        "function" | "async-function" => vec![rest.into()],
        other => panic!("/{other} is public"),
    };
    for call in called {
        let name = call.split(['/', '?']).next()?;
        assert!(route.signature.is_some() || !["signed", "signed.", "signed.shop"].contains(&name));
    }
    assert!(decode(rest).split('/').all(|segment| segment != ".."));
    Some(())
}

fn true_claims() -> [String; 2] {
    let digest =
        Hmac::<Sha256>::new_from_slice(SECRET).expect("any key").chain_update(BODY).finalize().into_bytes();
    [format!("sha256={}", hex::encode(digest)), STANDARD.encode(digest)]
}

fn signatures(input: &[u8]) -> Option<()> {
    let passes = |host: &str| {
        let mut check = SETTINGS.hosts[host].signature.as_ref()?.begin(Some(input), None).ok()?;
        check.take(BODY).ok()?;
        check.finish().ok()
    };
    passes("hex.test").or_else(|| passes("base64.test"))?;
    let [hex, base64] = true_claims();
    assert!(text(input).is_some_and(|claim| claim.eq_ignore_ascii_case(&hex) || claim == base64));
    Some(())
}
