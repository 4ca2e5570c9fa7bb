//! What a request asks for: which file, on what conditions, and which parts of it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};
use percent_encoding::percent_decode_str;

/// `None` for a target that could name something outside the root.
pub fn relative_path(target: &str) -> Option<PathBuf> {
    let name = |segment| {
        let name: Vec<u8> = percent_decode_str(segment).collect();
        let plain = name != b".." && !name.contains(&b'/') && !name.contains(&0);
        plain.then(|| OsStr::from_bytes(&name).to_owned())
    };
    target.strip_prefix('/')?.split('/').filter(|segment| !segment.is_empty()).map(name).collect()
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

pub fn failed_condition(request: &Parts, modified: SystemTime) -> Option<StatusCode> {
    let headers = &request.headers;
    if date(headers, IF_UNMODIFIED_SINCE).is_some_and(|known| modified > known) {
        return Some(StatusCode::PRECONDITION_FAILED);
    }
    let by_date =
        matches!(request.method, Method::GET | Method::HEAD) && !headers.contains_key(IF_NONE_MATCH);
    (by_date && date(headers, IF_MODIFIED_SINCE)? >= modified).then_some(StatusCode::NOT_MODIFIED)
}

/// Empty for the whole file, which also answers ranges that are malformed or overlap. `None` if all
/// of them lie past the end.
pub fn ranges(headers: &HeaderMap, size: u64, modified: Option<SystemTime>) -> Option<Vec<Range<u64>>> {
    let current =
        !headers.contains_key(IF_RANGE) || modified.is_some_and(|it| date(headers, IF_RANGE) == Some(it));
    let asked = headers.get(RANGE).and_then(|value| value.to_str().ok()).filter(|_| current && size > 0);
    match asked.map(|text| parse_range_header(text)?.validate(size)) {
        Some(Ok(ranges)) => {
            let ranges: Vec<_> = ranges.into_iter().map(|range| *range.start()..range.end() + 1).collect();
            Some(if overlap(&ranges) { Vec::new() } else { ranges })
        }
        Some(Err(RangeUnsatisfiableError::Unsatisfiable)) => None,
        Some(Err(_)) | None => Some(Vec::new()),
    }
}

/// The parser lets one overlap pass, with which an answer could hold its file twice.
fn overlap(ranges: &[Range<u64>]) -> bool {
    let mut ranges = ranges.to_vec();
    ranges.sort_by_key(|range| range.start);
    !ranges.is_sorted_by(|one, next| one.end <= next.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_ranges_get_the_whole_file_once() {
        let asked = |text: &str| ranges(&HeaderMap::from_iter([(RANGE, text.parse().unwrap())]), 1000, None);
        assert_eq!(asked("bytes=0-,0-"), Some(vec![]));
        assert_eq!(asked("bytes=0-911,1500-,30-39"), Some(vec![]));
        assert_eq!(asked("bytes=10-19,0-9"), Some(vec![10..20, 0..10]));
    }

    #[test]
    fn no_target_leaves_the_root() {
        assert_eq!(relative_path("//a%20b/%252e/c"), Some("a b/%2e/c".into()));
        for target in ["/..", "/a/../..", "/%2e%2E/x", "/..%2fx", "/%2fetc", "/a%00", "*"] {
            assert_eq!(relative_path(target), None, "{target}");
        }
    }
}
