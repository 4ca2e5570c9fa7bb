//! Guesses what the writer of an unknown or misplaced key meant.

use super::yaml::{Entry, Node, Value};

pub const TOP_KEYS: &[&str] = &["version", "provider", "functions", "configuration"];
pub const PROVIDER_KEYS: &[&str] = &["name", "gateway", "network"];
pub const CONFIGURATION_KEYS: &[&str] = &["templates", "copy"];
pub const RESOURCE_KEYS: &[&str] = &["memory", "cpu", "nvidia.com/gpu", "amd.com/gpu", "intel.com/gpu"];
pub const ENVIRONMENT_FILE_KEYS: &[&str] = &["environment"];
pub const FUNCTION_KEYS: &[&str] = &[
    "lang",
    "handler",
    "image",
    "fprocess",
    "namespace",
    "environment",
    "environment_file",
    "labels",
    "annotations",
    "secrets",
    "constraints",
    "limits",
    "requests",
    "readonly_root_filesystem",
    "skip_build",
    "build_args",
    "build_options",
    "build_secrets",
    "platforms",
];

/// What Compose, Kubernetes and the API call the same things.
const SYNONYMS: &[(&str, &str)] = &[
    ("services", "functions"),
    ("language", "lang"),
    ("runtime", "lang"),
    ("template", "lang"),
    ("command", "fprocess"),
    ("cmd", "fprocess"),
    ("entrypoint", "fprocess"),
    ("envprocess", "fprocess"),
    ("envvars", "environment"),
    ("env_vars", "environment"),
    ("env_file", "environment_file"),
    ("resources", "limits"),
    ("ram", "memory"),
    ("url", "gateway"),
];

/// Names that have their effect under one key of a function only.
const SETTINGS: &[(&str, &[&str])] = &[
    (
        "environment",
        &[
            "exec_timeout",
            "read_timeout",
            "write_timeout",
            "max_inflight",
            "upstream_url",
            "write_debug",
            "prefix_logs",
            "RAW_BODY",
            "MAX_JSON_SIZE",
            "MAX_RAW_SIZE",
        ],
    ),
    (
        "labels",
        &[
            "com.openfaas.scale.min",
            "com.openfaas.scale.max",
            "com.openfaas.scale.factor",
            "com.openfaas.scale.zero",
            "com.openfaas.scale.zero-duration",
            "com.openfaas.scale.target",
            "com.openfaas.scale.type",
            "com.openfaas.scale.target-proportion",
            "com.openfaas.scale.down.window",
            "com.qfaas.scale.spares",
            "com.qfaas.start-timeout",
            "com.qfaas.max-waiting",
            "com.qfaas.wait-timeout",
            "com.qfaas.rate-limit",
            "com.qfaas.rate-period",
            "com.qfaas.rate-burst",
            "com.qfaas.isolation",
            "com.qfaas.confidential",
        ],
    ),
    (
        "annotations",
        &[
            "com.qfaas.callers",
            "com.qfaas.confidential.address",
            "com.qfaas.sandbox.egress",
            "com.qfaas.sandbox.files",
            "com.openfaas.ready.http.path",
            "com.openfaas.health.http.path",
        ],
    ),
];

/// The remedy for the last of `entries`, whose key is not among the `known` of its mapping.
pub fn remedy(entries: &[Entry], known: &[&str]) -> String {
    let Some((Entry { key, node, .. }, before)) = entries.split_last() else { return String::new() };
    // Lines that have slipped to the left leave the key above them empty.
    let emptied = before.iter().rev().find(|entry| known.contains(&entry.key.as_str()));
    let emptied = emptied.filter(|entry| matches!(entry.node.value, Value::Null)).map(|entry| &entry.key);
    if let Some(place) = place_of(key) {
        format!("it belongs {place}")
    } else if let Some(meant) = meant_key(key, known) {
        format!("did you mean {meant:?}?")
    } else if let Some(parent) = emptied {
        format!("indent it under {parent:?}")
    } else if looks_like_function(node) {
        "if it is a function, it belongs directly under \"functions\"".to_owned()
    } else if key == "replicas" {
        "write com.openfaas.scale.min under the function's \"labels\"".to_owned()
    } else if known == ENVIRONMENT_FILE_KEYS || !key.contains(char::is_lowercase) {
        "if it is a variable, it belongs under \"environment\"".to_owned()
    } else {
        format!("the keys here are {}", known.join(", "))
    }
}

/// Where a key that stack files know has its effect.
fn place_of(key: &str) -> Option<String> {
    let under_function = SETTINGS.iter().find(|(_, names)| names.contains(&key)).map(|(parent, _)| *parent);
    let under_function = under_function.or(match key {
        "mode" | "content_type" | "static_path" => Some("environment"),
        "topic" | "schedule" => Some("annotations"),
        _ if RESOURCE_KEYS.contains(&key) => Some("limits"),
        _ => key.starts_with("com.").then_some("labels"),
    });
    Some(match key {
        _ if TOP_KEYS.contains(&key) => "at the top level, with no indentation".to_owned(),
        _ if FUNCTION_KEYS.contains(&key) => "directly under a function's name".to_owned(),
        _ if CONFIGURATION_KEYS.contains(&key) => "under \"configuration\"".to_owned(),
        "gateway" => "under \"provider\"".to_owned(),
        _ => format!("under a function's {:?}", under_function?),
    })
}

/// The warning for a name under a function's `environment`, `labels` or `annotations` that was meant as a setting.
pub fn stray_setting(name: &str, parent: &str) -> Option<String> {
    let homes = || SETTINGS.iter().flat_map(|(home, names)| names.iter().map(move |name| (*name, *home)));
    if let Some((_, home)) = homes().find(|(setting, _)| *setting == name) {
        // That case is an error, and reported as one.
        let is_refused = home == "annotations" && parent == "labels";
        return (home != parent && !is_refused)
            .then(|| format!("{name:?} has no effect under {parent:?}: move it to {home:?}"));
    }
    // Any name may be the function's own, so only a near miss counts. Nor does READ_TIMEOUT.
    let distances = homes()
        .filter(|(_, home)| *home == parent)
        .map(|(setting, _)| (strsim::osa_distance(name, setting), setting));
    let (_, meant) = distances.min().filter(|(distance, _)| *distance == 1)?;
    Some(format!("{name:?} is not a setting of qfaas: did you mean {meant:?}?"))
}

/// Whether a mapping has any of the keys that say what a function runs.
pub fn looks_like_function(node: &Node) -> bool {
    matches!(&node.value, Value::Map(entries) if entries.iter().any(|entry| FUNCTION_KEYS[..4].contains(&entry.key.as_str())))
}

/// The known key that `written` is another name for, a slip of the keyboard for, or the start of.
fn meant_key<'k>(written: &str, known: &[&'k str]) -> Option<&'k str> {
    let written = written.to_lowercase();
    if let Some((_, meant)) =
        SYNONYMS.iter().find(|(other, meant)| *other == written && known.contains(meant))
    {
        return Some(meant);
    }
    let (distance, nearest) = known.iter().map(|word| (strsim::osa_distance(&written, word), *word)).min()?;
    if distance <= 2 && distance < written.len() / 2 {
        return Some(nearest);
    }
    known.iter().copied().find(|word| written.len() >= 3 && word.starts_with(&written))
}
