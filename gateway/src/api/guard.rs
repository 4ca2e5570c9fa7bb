//! Who may use the API: whoever has the password, and never a web page.
//!
//! The API starts code. Functions serve pages on its very origin, and a browser would add the
//! operator's login to what such a page sends; with no password, any site's page could use it.

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use boring::sha::sha256;
use http::header::{ACCEPT_LANGUAGE, AUTHORIZATION, HOST, ORIGIN, USER_AGENT, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use qfaas_api::credentials::Secret;
use qfaas_transport::platform_error_text;

/// No stranger can have a name in these, so none can point one at this machine.
const PRIVATE_DOMAINS: [&str; 5] = [".localhost", ".internal", ".openfaas", ".svc", ".cluster.local"];

#[derive(Clone, Debug)]
pub struct BasicAuth {
    pub user: String,
    pub password: Secret<String>,
}

/// Stands before `/system/*`, and lets every other path through.
#[derive(Clone)]
pub struct Guard(Rule);

#[derive(Clone)]
enum Rule {
    /// Digests are compared, so that the time taken shows neither the password nor its length.
    Password([u8; 32]),
    KnownHost(Arc<[String]>),
}

impl Guard {
    pub fn with_password(BasicAuth { user, password }: &BasicAuth) -> Self {
        Self(Rule::Password(sha256(format!("{user}:{}", password.0).as_bytes())))
    }

    /// For `basic_auth=false`. `hosts` is `QFAAS_API_HOSTS`: the public DNS names that the API goes by.
    /// Any other is taken for a site that has pointed its own name here.
    pub fn without_password(hosts: Vec<String>) -> Self {
        Self(Rule::KnownHost(hosts.into()))
    }

    pub(crate) fn needs_password(&self) -> bool {
        matches!(self.0, Rule::Password(_))
    }

    /// `login` is `USER:PASSWORD`.
    pub(crate) fn takes_login(&self, login: &[u8]) -> bool {
        match &self.0 {
            Rule::Password(expected) => boring::memcmp::eq(&sha256(login), expected),
            Rule::KnownHost(_) => true,
        }
    }

    /// The name that a request came by, if a stranger could have pointed it here.
    pub(crate) fn strange_host(&self, uri: &Uri, headers: &HeaderMap) -> Option<String> {
        let known = if let Rule::KnownHost(known) = &self.0 { &known[..] } else { &[] };
        host(uri, headers).filter(|host| !is_known(host, known))
    }

    pub(super) fn refusal(&self, uri: &Uri, headers: &HeaderMap) -> Option<Response<String>> {
        if !super::is_guarded(uri.path()) {
            return None;
        }
        if is_from_a_browser(headers) {
            let message =
                "The API takes no requests from browsers or web pages. Use faas-cli, curl or the dashboard.";
            return Some(platform_error_text(StatusCode::FORBIDDEN, "forbidden", message));
        }
        match &self.0 {
            Rule::Password(_) => {
                if presented(headers).is_some_and(|given| self.takes_login(&given)) {
                    return None;
                }
                let message = "The API needs Basic auth: the user and password are in the files \
                               basic-auth-user and basic-auth-password. faas-cli login saves them.";
                let mut response = platform_error_text(StatusCode::UNAUTHORIZED, "unauthorized", message);
                let challenge = HeaderValue::from_static("Basic realm=\"Restricted\"");
                response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
                Some(response)
            }
            Rule::KnownHost(_) => {
                let host = self.strange_host(uri, headers)?;
                let message = format_args!(
                    "With basic_auth off, the API does not answer as {host:?}, since a web page could be behind \
                     that name. Turn basic_auth on, or add the name to QFAAS_API_HOSTS."
                );
                Some(platform_error_text(StatusCode::FORBIDDEN, "forbidden", message))
            }
        }
    }
}

/// Also where the operator typed the address, since a function's service worker could be listening.
/// So a browser is never asked for the password, and has none to add to a page's requests.
fn is_from_a_browser(headers: &HeaderMap) -> bool {
    // On plain HTTP there is no Sec-Fetch-Site. PowerShell calls itself Mozilla too, but has no language.
    let looks_like_one = headers.contains_key(ACCEPT_LANGUAGE)
        && headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"));
    // Not Sec-Fetch-Mode, which Node's fetch sends.
    looks_like_one
        || [ORIGIN.as_str(), "sec-fetch-site", "sec-fetch-dest"]
            .iter()
            .any(|name| headers.contains_key(*name))
}

pub(crate) fn presented(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    STANDARD.decode(token.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

/// In lower case, without its port. A browser always names one.
fn host(uri: &Uri, headers: &HeaderMap) -> Option<String> {
    let written = headers.get(HOST).map(HeaderValue::as_bytes).or(uri.host().map(str::as_bytes))?;
    let host =
        Authority::try_from(written).map_or_else(|_| "?.invalid".to_owned(), |name| name.host().to_owned());
    Some(host.trim_end_matches('.').to_ascii_lowercase())
}

fn is_known(host: &str, known: &[String]) -> bool {
    !host.contains('.')
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || PRIVATE_DOMAINS.iter().any(|domain| host.ends_with(domain))
        || known.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_password_only_names_that_no_stranger_controls_are_served() {
        let guard = Guard::without_password(vec!["FaaS.example.com".to_owned()]);
        let passes = |path, host| {
            let headers = HeaderMap::from_iter([(HOST, HeaderValue::from_static(host))]);
            guard.refusal(&Uri::from_static(path), &headers).is_none()
        };
        for host in [
            "127.0.0.1:8080",
            "[::1]:8080",
            "localhost",
            "gateway:8080",
            "gateway.openfaas:8080",
            "gateway.faas.svc.cluster.local.:8080",
            "faas.EXAMPLE.com:443",
        ] {
            assert!(passes("/system/functions", host), "{host}");
        }
        for host in ["example.com", "localhost.example.com:8080", "127.0.0.1.example.com", "a b.example.com"]
        {
            assert!(!passes("/system/functions", host) && passes("/healthz", host), "{host}");
        }
    }
}
