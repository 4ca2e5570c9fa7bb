//! The `Http_*` variables that describe a request to a process.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use http::header::CONTENT_LENGTH;
use http::request::Parts;
use percent_encoding::percent_decode_str;

/// `Http_Proxy` is HTTP_PROXY to programs that ignore case, and would let a caller redirect their
/// traffic. The others would pose as variables that don't come from headers.
const WITHHELD: [&str; 6] = ["proxy", "host", "method", "path", "query", "transfer-encoding"];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the path holds %00, which an environment variable can't carry")]
pub struct NulInPath;

pub fn variables(request: &Parts, has_body: bool) -> Result<Vec<(String, OsString)>, NulInPath> {
    let path: Vec<u8> = percent_decode_str(request.uri.path()).collect();
    if path.contains(&0) {
        return Err(NulInPath);
    }
    let mut variables = Vec::with_capacity(request.headers.keys_len() + 4);
    for name in request.headers.keys().filter(|name| !WITHHELD.contains(&name.as_str())) {
        let first = request.headers[name].as_bytes().to_vec();
        variables.push((variable_name(name.as_str()), OsString::from_vec(first)));
    }
    variables.push(("Http_Method".into(), request.method.as_str().into()));
    variables.push(("Http_Path".into(), OsString::from_vec(path)));
    if let Some(query) = request.uri.query().filter(|query| !query.is_empty()) {
        variables.push(("Http_Query".into(), query.into()));
    }
    if has_body && !request.headers.contains_key(CONTENT_LENGTH) {
        variables.push(("Http_Transfer_Encoding".into(), "chunked".into()));
    }
    Ok(variables)
}

/// Only a hyphen starts a new word, so `x_qfaas_caller` can't pose as `x-qfaas-caller`.
fn variable_name(header: &str) -> String {
    format!("Http_{}", capitalised(header).replace('-', "_"))
}

/// A header's name as Go spells it: `X-My-Header`.
pub fn capitalised(header: &str) -> String {
    let starts_word = std::iter::once(true).chain(header.chars().map(|letter| letter == '-'));
    header
        .chars()
        .zip(starts_word)
        .map(|(letter, first)| if first { letter.to_ascii_uppercase() } else { letter })
        .collect()
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn lines(target: &str, headers: &[(&str, &str)], has_body: bool) -> Result<Vec<String>, NulInPath> {
        let request = headers.iter().fold(Request::put(target), |request, (k, v)| request.header(*k, *v));
        let variables = variables(&request.body(()).unwrap().into_parts().0, has_body)?;
        Ok(variables.iter().map(|(name, value)| format!("{name}={}", value.display())).collect())
    }

    #[test]
    fn describes_the_request() {
        let found = lines("/a%20b?q=1%2B1", &[("x-my-hdr", "first"), ("x-my-hdr", "second")], true).unwrap();
        let expected = "Http_X_My_Hdr=first|Http_Method=PUT|Http_Path=/a b|Http_Query=q=1%2B1|Http_Transfer_Encoding=chunked";
        assert_eq!(found.join("|"), expected);
    }

    #[test]
    fn no_header_poses_as_something_else() {
        let headers = [("Proxy", "a"), ("Query", "b"), ("Host", "c"), ("X_Qfaas_Caller", "d")];
        assert_eq!(
            lines("/", &headers, false).unwrap(),
            ["Http_X_qfaas_caller=d", "Http_Method=PUT", "Http_Path=/"]
        );
    }

    #[test]
    fn refuses_a_path_that_would_be_cut() {
        assert_eq!(lines("/a%00b", &[], false), Err(NulInPath));
    }
}
