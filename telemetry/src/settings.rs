//! The `OTEL_*` variables that say where spans go, and whose they are.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    Http,
    Grpc,
}

pub(crate) struct Settings {
    pub protocol: Protocol,
    pub url: Uri,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub authority_file: Option<PathBuf>,
    /// A certificate chain and its key.
    pub client_files: Option<(PathBuf, PathBuf)>,
    pub resource: BTreeMap<String, String>,
}

/// Unlike an SDK's, the default is off: nobody has chosen to trace by merely running qfaas.
pub(crate) fn asks_for_traces(variables: Variables) -> bool {
    let asked = match get(variables, "OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters != "none",
        None => otlp(variables, "ENDPOINT").is_some(),
    };
    asked && !get(variables, "OTEL_SDK_DISABLED").is_some_and(|value| is_true(&value))
}

impl Settings {
    #[cold]
    #[inline(never)]
    pub fn read(variables: Variables, service: &str) -> Result<Self, String> {
        if let Some(exporters) = get(variables, "OTEL_TRACES_EXPORTER")
            && !exporters.split(',').any(|exporter| exporter.trim() == "otlp")
        {
            return Err(format!("OTEL_TRACES_EXPORTER is {exporters:?}, and qfaas has only otlp"));
        }
        let protocol = match otlp(variables, "PROTOCOL").as_deref() {
            // Every OTLP/HTTP receiver takes protobuf, at the same address as JSON.
            None | Some("http/protobuf" | "http/json") => Protocol::Http,
            Some("grpc") => Protocol::Grpc,
            Some(other) => {
                return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is {other:?}: write http/protobuf or grpc"));
            }
        };
        let timeout = otlp(variables, "TIMEOUT").map(|text| {
            let millis = text.parse::<u32>().ok().filter(|millis| *millis > 0);
            millis.ok_or("OTEL_EXPORTER_OTLP_TIMEOUT is not valid: write milliseconds, such as 10000")
        });
        let file = |name| otlp(variables, name).map(PathBuf::from);
        let client_files = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY".into()),
        };
        Ok(Self {
            protocol,
            url: url(variables, protocol)?,
            // The message quotes nothing, because the values are secrets.
            headers: headers(&otlp(variables, "HEADERS").unwrap_or_default())
                .ok_or("OTEL_EXPORTER_OTLP_HEADERS is not valid: write name=value,name=value")?,
            timeout: timeout
                .transpose()?
                .map_or(DEFAULT_TIMEOUT, |millis| Duration::from_millis(millis.into())),
            authority_file: file("CERTIFICATE"),
            client_files,
            resource: resource(variables, service)?,
        })
    }
}

fn url(variables: Variables, protocol: Protocol) -> Result<Uri, String> {
    let given = otlp(variables, "ENDPOINT");
    let text = match protocol {
        Protocol::Http => get(variables, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").unwrap_or_else(|| {
            format!("{}/v1/traces", given.as_deref().unwrap_or("http://localhost:4318").trim_end_matches('/'))
        }),
        Protocol::Grpc => {
            let given = given.as_deref().unwrap_or("http://localhost:4317").trim_end_matches('/');
            let scheme = match otlp(variables, "INSECURE") {
                _ if given.contains("://") => "",
                Some(insecure) if is_true(&insecure) => "http://",
                _ => "https://",
            };
            format!("{scheme}{given}{GRPC_METHOD}")
        }
    };
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
    };
    text.parse().ok().filter(is_usable).ok_or_else(|| {
        "OTEL_EXPORTER_OTLP_ENDPOINT is not valid: write a URL such as http://localhost:4318, with any \
         password in OTEL_EXPORTER_OTLP_HEADERS"
            .into()
    })
}

fn headers(list: &str) -> Option<HeaderMap> {
    let header = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    pairs(list)?.into_iter().map(header).collect()
}

fn resource(variables: Variables, service: &str) -> Result<BTreeMap<String, String>, String> {
    let given = pairs(&get(variables, "OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default());
    let mut resource = BTreeMap::from([
        ("service.name".to_owned(), service.to_owned()),
        ("process.pid".to_owned(), std::process::id().to_string()),
    ]);
    resource.extend(given.ok_or("OTEL_RESOURCE_ATTRIBUTES is not valid: write key=value,key=value")?);
    resource.extend(get(variables, "OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
    Ok(resource)
}

/// Reads `key=value,key=value`, whose values are percent-encoded.
fn pairs(list: &str) -> Option<Vec<(String, String)>> {
    let pair = |entry: &str| {
        let (key, value) = entry.split_once('=')?;
        Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
    };
    list.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect()
}

/// A setting for traces alone beats the one for all signals.
fn otlp(variables: Variables, setting: &str) -> Option<String> {
    let spellings = ["OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_"];
    spellings.iter().find_map(|prefix| get(variables, &[prefix, setting].concat()))
}

fn get(variables: Variables, name: &str) -> Option<String> {
    variables(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_true(value: &str) -> bool {
    value.eq_ignore_ascii_case("true")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `~` stands for `OTEL_EXPORTER_OTLP_`.
    fn read(line: &str) -> Option<Result<Settings, String>> {
        let line = line.replace('~', "OTEL_EXPORTER_OTLP_");
        let variables = |name: &str| {
            line.split(' ').find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        asks_for_traces(&variables).then(|| Settings::read(&variables, "default"))
    }

    #[test]
    fn it_is_off_until_asked_for() {
        for line in [
            "OTEL_SERVICE_NAME=a",
            "~ENDPOINT=",
            "~ENDPOINT=http://a OTEL_SDK_DISABLED=TRUE",
            "~ENDPOINT=http://a OTEL_TRACES_EXPORTER=none",
        ] {
            assert!(read(line).is_none(), "{line}");
        }
    }

    #[test]
    fn only_the_general_endpoint_gets_a_path() {
        for (line, url) in [
            ("OTEL_TRACES_EXPORTER=console,otlp", "http://localhost:4318/v1/traces"),
            ("~ENDPOINT=https://a/otlp/", "https://a/otlp/v1/traces"),
            ("~ENDPOINT=http://a ~TRACES_ENDPOINT=http://b/in", "http://b/in"),
            ("~ENDPOINT=a:4317 ~PROTOCOL=grpc", &format!("https://a:4317{GRPC_METHOD}")),
            ("~ENDPOINT=a:4317 ~PROTOCOL=grpc ~INSECURE=true", &format!("http://a:4317{GRPC_METHOD}")),
        ] {
            assert_eq!(read(line).unwrap().unwrap().url, url);
        }
    }

    #[test]
    fn a_mistake_is_named_without_its_secret() {
        for (line, named) in [
            ("~ENDPOINT=a:4318", "ENDPOINT"),
            ("~ENDPOINT=http://user:hunter2@a", "ENDPOINT"),
            ("~ENDPOINT=http://a ~HEADERS=key=hunter2%0A", "HEADERS"),
            ("~ENDPOINT=http://a ~TIMEOUT=5s", "TIMEOUT"),
            ("~ENDPOINT=http://a ~CLIENT_KEY=k", "CLIENT_CERTIFICATE"),
            ("OTEL_TRACES_EXPORTER=zipkin", "OTEL_TRACES_EXPORTER"),
        ] {
            let mistake = read(line).unwrap().err().unwrap();
            assert!(mistake.contains(named) && !mistake.contains("hunter2"), "{mistake}");
        }
    }
}
