//! Version 1, as released handlers write and read it. Add samples here, and change none.

use std::fmt::Debug;

use serde_json::{Value, json};

use super::*;
use crate::confidential::{Claims, Provision};
use crate::control::{FromHandler, ToHandler};
use crate::pod::{self, PodKeys};
use crate::watch::{Hello, Update};

const KEY: [u8; 32] = [7; 32];

fn credentials() -> Value {
    json!({"authority_pem": "a", "certificate_pem": "c", "private_key_pem": "p", "ticket_key": KEY, "reset_key": KEY})
}

fn link() -> Value {
    json!({"transport": "quic", "keepalive": {"secs": 90, "nanos": 0}, "post_quantum": false})
}

fn time() -> Value {
    json!({"secs_since_epoch": 1, "nanos_since_epoch": 2})
}

/// Whether `written` has all of `sample`. It may have more.
fn covers(written: &Value, sample: &Value) -> bool {
    match (written, sample) {
        (Value::Object(written), Value::Object(sample)) => {
            sample.iter().all(|(name, part)| written.get(name).is_some_and(|field| covers(field, part)))
        }
        (Value::Array(written), Value::Array(sample)) => {
            written.len() == sample.len() && written.iter().zip(sample).all(|(item, part)| covers(item, part))
        }
        _ => written == sample,
    }
}

/// It is read, also with a field of a later release, and is written with nothing missing.
fn keeps_its_form<T: Serialize + DeserializeOwned + Debug>(sample: Value) {
    let mut later = sample.clone();
    later["later"] = json!({"type": [1]});
    for json in [&sample, &later] {
        let message: T = read(json.to_string().as_bytes()).unwrap_or_else(|error| panic!("{json}: {error}"));
        let written = serde_json::to_value(&message).unwrap();
        assert!(covers(&written, &sample), "{written} has lost a part of {sample}");
    }
}

#[test]
fn the_control_socket_keeps_its_form() {
    let mut renewal = credentials();
    renewal["type"] = "renew".into();
    for sample in [
        json!({"type": "start", "credentials": credentials(), "link": link(), "listen": "127.0.0.1:0",
            "gateway": "[::1]:8444", "runtime_dir": "/run/a"}),
        json!({"type": "start_guest", "authority_pem": "a", "id": "f.n", "revision": 3, "link": link(),
            "listen": "0.0.0.0:8444", "gateway": null, "runtime_dir": "/run/a"}),
        renewal,
        json!({"type": "gateway", "address": "10.0.0.1:8444"}),
        json!({"type": "ping"}),
    ] {
        keeps_its_form::<ToHandler>(sample);
    }
    for sample in [
        json!({"type": "listening", "address": "127.0.0.1:1"}),
        json!({"type": "ready", "address": "127.0.0.1:1"}),
        json!({"type": "unready"}),
        json!({"type": "stopping", "fault": "f"}),
        json!({"type": "pong"}),
        json!({"type": "renewed"}),
        json!({"type": "failed", "reason": "r"}),
    ] {
        keeps_its_form::<FromHandler>(sample);
    }
    assert_eq!(write(&ToHandler::Ping).unwrap(), b"{\"protocol\":1,\"type\":\"ping\"}\n");
}

#[test]
fn a_pod_finds_its_keys_and_its_ports() {
    keeps_its_form::<PodKeys>(json!({"protocol": 1, "credentials": credentials(), "expires": time(),
        "ticket_secret": KEY, "link": link(), "gateways": "10.96.0.1:8444"}));
    assert_eq!([pod::WORKER_PORT, pod::STATUS_PORT, pod::OUTGOING_PORT], [8444, 8445, 8446]);
    for (name, released) in [
        (pod::INSTALL_FLAG, "--pod-install"),
        (pod::SERVE_FLAG, "--pod-serve"),
        (pod::AWAIT_FLAG, "--pod-await"),
        (pod::TOOLS_DIR, "/var/qfaas/tools"),
        (pod::RUN_DIR, "/var/qfaas/run"),
        (pod::KEYS_DIR, "/var/qfaas/keys"),
        (pod::STATE_DIR, "/var/qfaas/state"),
        (pod::KEYS_FILE, "keys.json"),
        (pod::SOCKET_FILE, "gateway.sock"),
        (pod::UID_VARIABLE, "QFAAS_POD_UID"),
        (pod::FUNCTION_PORT_VARIABLE, "QFAAS_POD_FUNCTION_PORT"),
        (pod::READY_PATH_VARIABLE, "QFAAS_POD_READY_PATH"),
        (pod::HEALTH_PATH_VARIABLE, "QFAAS_POD_HEALTH_PATH"),
        (pod::BEACON_PATH, "/qfaas/v1/beacon"),
        (pod::BEACON_HEADER, "x-qfaas-gateway"),
    ] {
        assert_eq!(name, released);
    }
}

#[test]
fn a_guest_is_understood_and_gets_its_secrets() {
    keeps_its_form::<Provision>(json!({"version": 4, "secrets": {"key": "c2VjcmV0"}}));
    let claims = json!({"state": "bound", "function": "f.n", "revision": 3, "configuration": "c", "unisolated": "why"});
    // Exactly so: a gateway refuses a claim that it does not know.
    assert_eq!(json!(serde_json::from_value::<Claims>(claims.clone()).unwrap()), claims);
}

#[test]
fn the_feed_of_a_separate_provider_keeps_its_form() {
    keeps_its_form::<Hello>(
        json!({"worker_listener": "0.0.0.0:8444", "transport": "tls", "post_quantum": true, "hosts": ["h"]}),
    );
    let replica = json!({"serial": 1, "revision": 3, "address": "10.0.0.2:1", "max_inflight": 2,
        "ticket": {"key": KEY, "expires": time()}, "exec_timeout": {"secs": 5, "nanos": 0}});
    let function = json!({"id": "f.n", "replicas": [replica], "replicas_wanted": 1, "live_revisions": [3],
        "problem": null, "deleted": false, "callers": ["g.n"], "confidential": false});
    keeps_its_form::<Update>(json!({"position": {"run": 1, "change": 2}, "changed": [function],
        "removed": ["h.n"], "keys": {"credentials": credentials(), "https": ["c", "k"]}}));
}

#[test]
fn a_message_of_a_later_release_is_no_error() {
    let later = br#"{"protocol":1,"type":"snapshot","to":{"file":"/a"}}"#;
    assert!(matches!(read(later), Ok(ToHandler::Unknown)));
    assert_eq!(read(later), Ok(FromHandler::Unknown));
}

#[test]
fn another_version_is_named_whatever_else_it_says() {
    for json in [r#"{"type":"pong","protocol":7}"#, r#"{"protocol":7,"type":{}}"#] {
        let error = read::<FromHandler>(json.as_bytes()).unwrap_err().to_string();
        assert!(error.contains("version 7 ") && error.contains("speaks 1."), "{error}");
    }
}

#[test]
fn damage_is_reported_without_a_quote() {
    for json in ["", "{", r#"{"protocol":"KEY"}"#, r#"{"type":"ready","address":"KEY"}"#] {
        let error = read::<FromHandler>(json.as_bytes()).unwrap_err();
        assert!(matches!(error, Unreadable::Damaged(_)) && !error.to_string().contains("KEY"), "{json}");
    }
}

#[test]
fn versions_are_one_number_or_a_range() {
    for text in ["1", "2-4"] {
        assert_eq!(text.parse::<Versions>().unwrap().to_string(), text);
    }
    assert!(["", "-", "1-", "a", "1-2-3"].iter().all(|text| text.parse::<Versions>().is_err()));
}
