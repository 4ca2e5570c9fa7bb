//! From a public host and path to the gateway's path.
//!
//! Nothing is looked for and blocked. A path that leaves here starts with one of three prefixes and a
//! valid name, and cannot climb out of them, so no spelling of `/system` reaches the API.

use percent_encoding::percent_decode_str;

use crate::headers::host_of;
use crate::refusal::Refusal;
use crate::settings::{Host, Name, Settings, Target};
use crate::signature::Scheme;

const CALL: &str = "/function/";
const QUEUE: &str = "/async-function/";
const PIPELINE: &str = "/chain/";

pub struct Route<'a> {
    pub path: String,
    pub signature: Option<&'a Scheme>,
}

impl Settings {
    pub fn route(&self, method: &str, authority: &str, path: &str) -> Result<Route<'_>, Refusal> {
        let name = host_of(authority).to_ascii_lowercase();
        let name = name.strip_suffix('.').unwrap_or(&name);
        let host = self.host(name).ok_or(Refusal::UnknownHost)?;
        if !path.starts_with('/') || climbs(without_query(path)) {
            return Err(Refusal::BadPath);
        }
        let function = match &host.target {
            Target::Gateway => return self.as_on_the_gateway(path),
            Target::Function(function) => function.name(),
            Target::Label { namespace } => {
                let function = Name { name: Name::of(name).name, namespace: namespace.as_deref() };
                Some(function).filter(|function| self.is_open(*function)).ok_or(Refusal::UnknownHost)?
            }
        };
        // With another method, the gateway takes the name for a queued call's id, and runs nothing.
        let prefix = match (host.queues, method) {
            (false, _) => CALL,
            (true, "POST") => QUEUE,
            (true, "GET" | "DELETE") if is_queued_call(path) => {
                return Ok(Route { path: path.to_owned(), signature: None });
            }
            (true, _) => return Err(Refusal::NeedsPost),
        };
        Ok(Route { path: format!("{prefix}{function}{path}"), signature: host.signature.as_ref() })
    }

    fn host(&self, name: &str) -> Option<&Host> {
        let by_domain = || self.hosts.get(&format!("*.{}", name.split_once('.')?.1));
        self.hosts.get(name).or_else(by_domain).or_else(|| self.hosts.get("*"))
    }

    fn as_on_the_gateway(&self, path: &str) -> Result<Route<'_>, Refusal> {
        let is_public = all_called(path, |function| self.is_open(function)).unwrap_or(false);
        is_public.then(|| Route { path: path.to_owned(), signature: None }).ok_or(Refusal::NotPublic)
    }

    /// The gateway would post a queued call's answer to a function, around this filter. Many names lead to
    /// a gateway, so the URL's path alone counts.
    pub fn allows_callback(&self, url: &[u8]) -> bool {
        let url = String::from_utf8_lossy(url);
        let rest = url.split_once("://").and_then(|(_, rest)| rest.split('#').next()).unwrap_or_default();
        let path = rest.find(['/', '?']).map_or("", |start| &rest[start..]);
        let is_public = all_called(path, |function| self.is_open(function) && self.is_served(function));
        is_public.is_none_or(|is_public| is_public && !climbs(without_query(path)))
    }

    fn is_served(&self, function: Name<'_>) -> bool {
        self.hosts.values().any(|host| match &host.target {
            Target::Gateway => true,
            Target::Label { namespace } => namespace.as_deref() == function.namespace,
            Target::Function(own) => own.name() == function,
        })
    }

    /// A function that needs a signature is reached only by the hosts that name it.
    fn is_open(&self, function: Name<'_>) -> bool {
        function.is_valid() && !self.is_signed(function)
    }

    fn is_signed(&self, function: Name<'_>) -> bool {
        let guards = |host: &Host| {
            host.signature.is_some()
                && matches!(&host.target, Target::Function(own) if own.name().may_be(function))
        };
        self.hosts.values().any(guards)
    }
}

/// Whether each function passes that a gateway would run for this path. `None` if it is no call.
fn all_called(path: &str, passes: impl Fn(Name<'_>) -> bool) -> Option<bool> {
    let passes = |named: &str| passes(Name::of(named.split(['/', '?']).next().unwrap_or_default()));
    let step_passes = |step| {
        let step = percent_decode_str(step).decode_utf8_lossy();
        passes(&step) && !climbs(without_query(&step))
    };
    match without_query(path).strip_prefix(PIPELINE) {
        Some(steps) => Some(steps.split(',').all(step_passes)),
        None => [CALL, QUEUE].iter().find_map(|prefix| path.strip_prefix(prefix)).map(passes),
    }
}

/// The `Location` of a gateway's 202.
fn is_queued_call(path: &str) -> bool {
    let is_uuid =
        |id: &str| id.len() == 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    path.strip_prefix(QUEUE).is_some_and(is_uuid)
}

fn without_query(path: &str) -> &str {
    path.split('?').next().unwrap_or_default()
}

/// qfaas takes a path as it is, but a stock provider or a function behind it may resolve `..`.
fn climbs(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| segment.split([';', '#']).next() == Some(".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTS: &str = r#"{"hosts": {
        "shop.test": {"function": "shop"},
        "jobs.test": {"function": "render.batch", "async": true},
        "*.fn.test": {"function": "*"},
        "*.staging.test": {"function": "*.staging"},
        "own.fn.test": {"function": "other"},
        "faas.test": {"gateway": true},
        "hook.test": {"function": "hook.prod", "signature": {"header": "s", "secret_env": "S"}}
    }}"#;

    fn routed(method: &str, host: &str, path: &str) -> Result<(String, bool), Refusal> {
        let settings = Settings::parse(HOSTS.as_bytes(), |_| Some(vec![1])).unwrap();
        settings.route(method, host, path).map(|route| (route.path, route.signature.is_some()))
    }

    #[test]
    fn a_host_names_its_function_and_the_rest_is_kept() {
        for (host, path, expected) in [
            ("shop.test", "/", "/function/shop/"),
            ("SHOP.test.:8443", "//a%2Fb/..c?q=/../", "/function/shop//a%2Fb/..c?q=/../"),
            ("shop.test", "/system/functions", "/function/shop/system/functions"),
            ("jobs.test", "/x", "/async-function/render.batch/x"),
            ("echo.fn.test", "/", "/function/echo/"),
            ("own.fn.test", "/", "/function/other/"),
            ("hook.staging.test", "/", "/function/hook.staging/"),
            ("faas.test", "/function/echo.ns?a", "/function/echo.ns?a"),
            ("faas.test", "/async-function/echo", "/async-function/echo"),
            ("faas.test", "/chain/a,b%2Fx?q=1,hook", "/chain/a,b%2Fx?q=1,hook"),
        ] {
            assert_eq!(routed("POST", host, path), Ok((expected.to_owned(), false)));
        }
        for host in ["", "other.test", "fn.test", "a.b.fn.test", "a/b.fn.test", "*.fn.test", ".fn.test"] {
            assert_eq!(routed("GET", host, "/"), Err(Refusal::UnknownHost), "{host}");
        }
    }

    #[test]
    fn a_host_that_queues_also_serves_the_location_of_a_call() {
        let location = "/async-function/0b0e7dee-87d2-4c3a-9a53-2f1d6f3e8c11";
        for method in ["GET", "DELETE"] {
            assert_eq!(routed(method, "jobs.test", location), Ok((location.to_owned(), false)));
            for path in ["/", "/async-function/other", &format!("{location}/x")] {
                assert_eq!(routed(method, "jobs.test", path), Err(Refusal::NeedsPost));
            }
        }
        let queued = format!("/async-function/render.batch{location}");
        assert_eq!(routed("POST", "jobs.test", location), Ok((queued, false)));
    }

    #[test]
    fn no_spelling_reaches_the_api() {
        for path in [
            "/system/functions",
            "//system/functions",
            "/%73ystem/functions",
            "/./system/functions",
            "/function//system",
            "/function/./system",
            "/Function/echo",
            "/ui/",
            "/?/function/echo",
            "/chain/a,b%2F%252e%252e%2Fsystem",
        ] {
            assert_eq!(routed("GET", "faas.test", path), Err(Refusal::NotPublic), "{path}");
        }
        for tail in ["/../../system", "/%2e%2E/x", "/..%2f..%2fsystem", "/..\\system", "/..;a/x", "/.."] {
            assert_eq!(routed("GET", "faas.test", &format!("/function/echo{tail}")), Err(Refusal::BadPath));
            assert_eq!(routed("GET", "shop.test", tail), Err(Refusal::BadPath));
        }
        for path in ["", "*", "-admin/"] {
            assert_eq!(routed("OPTIONS", "shop.test", path), Err(Refusal::BadPath));
        }
    }

    #[test]
    fn a_signed_function_has_no_other_door() {
        assert_eq!(routed("POST", "hook.test", "/"), Ok(("/function/hook.prod/".to_owned(), true)));
        assert_eq!(routed("POST", "hook.fn.test", "/"), Err(Refusal::UnknownHost));
        for path in [
            "/function/hook",
            "/function/hook.prod/x",
            "/function/hook.prod.",
            "/function/%68ook",
            "/async-function/hook?a",
            "/chain/echo,hook",
            "/chain/echo,%68ook%2Eprod%3Fa",
        ] {
            assert_eq!(routed("POST", "faas.test", path), Err(Refusal::NotPublic), "{path}");
        }
    }

    #[test]
    fn nor_is_a_callback_one() {
        let settings = Settings::parse(HOSTS.as_bytes(), |_| Some(vec![1])).unwrap();
        let allows = |path| settings.allows_callback(format!("http://gateway:8080{path}").as_bytes());
        assert!(["/hook", "/function/echo/hook", "/function/hook.staging"].into_iter().all(allows));
        assert!(!["/function/hook#", "/async-function/hook.prod", "/chain/a,%68ook"].into_iter().any(allows));
        assert!(!allows("/function/echo/../hook"));
    }

    #[test]
    fn a_callback_reaches_no_function_that_has_no_host() {
        let hosts = r#"{"hosts": {"a.test": {"function": "shop"}, "*.b.test": {"function": "*.open"}}}"#;
        let settings = Settings::parse(hosts.as_bytes(), |_| None).unwrap();
        let allows = |path| settings.allows_callback(format!("http://gateway:8080{path}").as_bytes());
        let open = ["", "?/function/a", "/api/function/a", "/function/shop/x", "/chain/shop,any.open"];
        assert!(open.into_iter().all(allows));
        let closed = ["/function/payroll", "/function/shop.other", "/async-function/any", "/chain/shop,any"];
        assert!(!closed.into_iter().any(allows));
    }
}
