//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use std::collections::BTreeSet;
use std::path::Component;

use http::header::RANGE;
use http::{HeaderMap, Request};

use self::check::{Check, check, pairs, text};
// Not by `crate`, since fuzz/main.rs includes these files as a module of its own.
use super::log::lines::take_lines;
use super::modes::cgi;
use super::modes::files::request::{ranges, relative_path};

pub fn checks() -> Vec<Check> {
    let request = "POST /a%20b?c=d\nx-my-header 1\nx_my.header 2\nproxy a\npath /b\ncontent-length 0";
    vec![
        check("range-header", range_headers, &["bytes=0-99", "bytes=-5", "bytes=10-19, 500-,30-40"]),
        check("static-path", paths, &["/a/b%20c//index.html", "/./%252e%252e/.a"]),
        check("cgi-variables", variables, &[request]),
        check("log-lines", log_lines, &[b"\x04\x03abcd\n\n123456789\r\nrest"]),
    ]
}

fn range_headers(input: &[u8]) -> Option<()> {
    const SIZE: u64 = 1000;
    let mut asked = ranges(&HeaderMap::from_iter([(RANGE, input.try_into().ok()?)]), SIZE, None)?;
    assert!(asked.iter().all(|range| range.start < range.end && range.end <= SIZE));
    // So no answer has more of the file than the file has.
    asked.sort_by_key(|range| range.start);
    assert!(asked.is_sorted_by(|one, next| one.end <= next.start));
    asked.first().map(drop)
}

fn paths(input: &[u8]) -> Option<()> {
    let path = relative_path(text(input)?)?;
    assert!(path.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir)));
    assert!(!path.as_os_str().as_encoded_bytes().contains(&0));
    Some(())
}

/// A method and a target, then headers.
fn variables(input: &[u8]) -> Option<()> {
    let mut lines = pairs(input);
    let (method, target) = lines.next()?;
    let request = lines.fold(Request::builder().method(method).uri(target), |head, (k, v)| head.header(k, v));
    let (head, ()) = request.body(()).ok()?.into_parts();
    let mut seen = BTreeSet::new();
    for (name, value) in cgi::variables(&head, true).ok()? {
        assert!(
            name.starts_with("Http_")
                && !name.contains(['=', '\0'])
                && !value.as_encoded_bytes().contains(&0)
        );
        assert!(!name.eq_ignore_ascii_case("HTTP_PROXY"));
        // No header poses as a part of the request line.
        assert!(!["Http_Method", "Http_Path", "Http_Query"].contains(&&*name) || seen.insert(name));
    }
    Some(())
}

/// The longest line, the size of a read, and what a function wrote. No byte is lost, however it arrives.
fn log_lines(input: &[u8]) -> Option<()> {
    let (sizes, written) = input.split_first_chunk::<2>()?;
    let [longest, read] = sizes.map(|size| usize::from(size).max(1));
    let (mut log, mut unfinished) = (Vec::new(), Vec::new());
    for piece in written.chunks(read) {
        unfinished.extend_from_slice(piece);
        log.extend(take_lines(&mut unfinished, "", longest));
        assert!(unfinished.len() <= longest);
    }
    assert_eq!(log, take_lines(&mut written.to_vec(), "", longest));
    assert!(log.split(|byte| *byte == b'\n').all(|line| line.len() <= longest));
    let is_text = |byte: &&u8| **byte != b'\n';
    assert!(log.iter().chain(&unfinished).filter(is_text).eq(written.iter().filter(is_text)));
    Some(())
}
