//! The page for a folder that has no index.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use qfaas_transport::Body;

use crate::modes::serializing::with_body;

const MAX_ENTRIES: usize = 10_000;
/// All but RFC 3986's unreserved characters, so that no name reads as a scheme, a query or markup.
const ESCAPED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn respond(folder: &Path) -> io::Result<Response<Body>> {
    let describe =
        |entry: std::fs::DirEntry| (entry.file_name(), entry.file_type().is_ok_and(|it| it.is_dir()));
    let mut entries: Vec<_> = folder.read_dir()?.flatten().take(MAX_ENTRIES + 1).map(describe).collect();
    entries.sort_unstable();
    let mut page =
        String::from("<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<pre>\n");
    for (name, is_folder) in entries.iter().take(MAX_ENTRIES) {
        let (link, text) =
            (percent_encode(name.as_bytes(), ESCAPED_IN_LINKS), as_text(&name.to_string_lossy()));
        let slash = if *is_folder { "/" } else { "" };
        page += &format!("<a href=\"{link}{slash}\">{text}{slash}</a>\n");
    }
    if entries.len() > MAX_ENTRIES {
        page += &format!("Only {MAX_ENTRIES} entries are listed.\n");
    }
    page += "</pre>\n";
    let mut response = with_body(Response::default(), page.into_bytes());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    Ok(response)
}

fn as_text(name: &str) -> String {
    name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
