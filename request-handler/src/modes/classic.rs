//! `mode: classic`. Like `serializing`, with the habits of OpenFaaS's classic watchdog.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use qfaas_transport::Body;

use super::buffer::{self, BufferError};
use super::cgi::{self, NulInPath};
use super::child::{Child, RunError, Stderr};
use super::serializing::with_body;
use crate::errors::{bad_request, function_failed, wrong_method};
use crate::log::{self, STDOUT};
use crate::process::Launcher;
use crate::settings::ClassicSettings;

pub struct Classic {
    pub launcher: Launcher,
    pub settings: ClassicSettings,
}

impl Classic {
    pub async fn run(&self, request: Request<Body>) -> Result<Response<Body>, Response<Body>> {
        let (settings, started) = (&self.settings, Instant::now());
        let (head, body) = request.into_parts();
        if !matches!(head.method, Method::GET | Method::POST | Method::PUT | Method::PATCH | Method::DELETE) {
            return Err(wrong_method("GET, POST, PUT, PATCH, DELETE"));
        }
        self.debug_headers("in", &head.headers);
        let mut input =
            buffer::read(body, settings.buffer_limit).await.map_err(BufferError::into_response)?;
        let variables = if settings.cgi_headers {
            variables(&head, input.len()).map_err(bad_request)?
        } else {
            Vec::new()
        };
        if settings.marshal_request {
            input = marshal(&head.headers, &input);
        }

        log::note_on(&head.headers, "Forking fprocess.");
        let stderr = if settings.combine_output { Stderr::ToOutput } else { Stderr::ToLog };
        let child = Child::spawn(&self.launcher, variables, stderr).map_err(RunError::into_response)?;
        let mut output = Vec::new();
        let outcome = child.run_buffered(input, &mut output, settings.buffer_limit).await;
        if settings.write_debug && !output.is_empty() {
            STDOUT.send(&[output.strip_suffix(b"\n").unwrap_or(&output), b"\n"].concat()).await;
        }
        if let Err(RunError::Exited { exit, .. }) = outcome {
            let reason =
                exit.status().map_or_else(|| exit.to_string(), |status| format!("exit status {status}"));
            return Err(with_body(function_failed(""), [reason.as_bytes(), b"\n", &output].concat()));
        }
        outcome.map_err(RunError::into_response)?;

        log::note_on(
            &head.headers,
            format_args!("Wrote {} Bytes - Duration: {:.6}s", output.len(), started.elapsed().as_secs_f64()),
        );
        let content_type = settings.content_type.as_ref().or(head.headers.get(CONTENT_TYPE)).cloned();
        let content_type =
            content_type.unwrap_or_else(|| HeaderValue::from_static(super::files::sniff(&output)));
        let mut response = with_body(Response::default(), output);
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        self.debug_headers("out", response.headers());
        Ok(response)
    }

    fn debug_headers(&self, direction: &str, headers: &HeaderMap) {
        if self.settings.debug_headers {
            for (name, values) in by_name(headers) {
                STDOUT.offer(format!("[{direction}] {name}=[{}]\n", values.join(" ")).as_bytes());
            }
        }
    }
}

fn variables(head: &Parts, length: usize) -> Result<Vec<(String, OsString)>, NulInPath> {
    let mut variables = cgi::variables(head, length > 0)?;
    let chunked = length > 0 && !head.headers.contains_key(CONTENT_LENGTH);
    let length = if chunked { "-1".to_owned() } else { length.to_string() };
    variables
        .extend(["Http_ContentLength", "Http_Content_Length"].map(|name| (name.into(), (&length).into())));
    let host = head.headers.get(HOST).map(|host| OsString::from_vec(host.as_bytes().to_vec()));
    variables.extend(host.map(|host| ("Http_Host".into(), host)));
    Ok(variables)
}

fn marshal(headers: &HeaderMap, body: &[u8]) -> Vec<u8> {
    let header = serde_json::json!(by_name(headers));
    format!(r#"{{"header":{header},"body":{{"raw":"{}"}}}}"#, BASE64_STANDARD.encode(body)).into_bytes()
}

/// The headers as a Go server holds them, which is without `Host`.
fn by_name(headers: &HeaderMap) -> BTreeMap<String, Vec<String>> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in headers.iter().filter(|(name, _)| *name != HOST) {
        let text = String::from_utf8_lossy(value.as_bytes()).into_owned();
        names.entry(cgi::capitalised(name.as_str())).or_default().push(text);
    }
    names
}
