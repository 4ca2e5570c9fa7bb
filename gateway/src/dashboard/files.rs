//! The page's files, which are part of the binary.

use bytes::Bytes;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use http::{HeaderValue, Response};
use include_dir::{Dir, include_dir};
use qfaas_transport::Body;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../dashboard/page");

/// With Trusted Types and no policy, the browser itself refuses to turn a string into markup.
const PAGE_POLICY: HeaderValue = HeaderValue::from_static(
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
     base-uri 'none'; form-action 'none'; frame-ancestors 'none'; worker-src 'none'; \
     require-trusted-types-for 'script'; trusted-types 'none'",
);

pub(super) fn find(path: &str) -> Option<Response<Body>> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    let mut response = Response::new(Bytes::from_static(FILES.get_file(name)?.contents()).into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, PAGE_POLICY);
    Some(response)
}
