//! One file as an answer: its type, its date, and the ranges that the caller asks for.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, LAST_MODIFIED};
use http::request::Parts;
use http::{Response, StatusCode};
use http_body::{Frame, SizeHint};
use qfaas_transport::Body;

use super::request::{failed_condition, ranges};

const READ_BYTES: u64 = 64 << 10;
const SNIFFED_BYTES: usize = 512;
/// The seconds since 1970 that make a date. Reproducible builds give every version of a file 0 or 1,
/// and an HTTP date ends with the year 9999.
const REAL_DATES: Range<i64> = 2..253_402_300_800;

pub fn respond(request: &Parts, name: &Path, file: File) -> io::Result<Response<Body>> {
    let (headers, metadata) = (&request.headers, file.metadata()?);
    let size = metadata.len();
    let modified = REAL_DATES
        .contains(&metadata.mtime())
        .then(|| UNIX_EPOCH + Duration::from_secs(metadata.mtime().unsigned_abs()));
    let mut response = Response::builder().header(ACCEPT_RANGES, "bytes");
    if let Some(modified) = modified {
        response = response.header(LAST_MODIFIED, httpdate::fmt_http_date(modified));
        if let Some(status) = failed_condition(request, modified) {
            return response.status(status).body(Body::empty()).map_err(io::Error::other);
        }
    }

    let mut content_type = content_type(name, &file)?;
    let describe = |range: &Range<u64>| format!("bytes {}-{}/{size}", range.start, range.end - 1);
    let pieces = match ranges(headers, size, modified).as_deref() {
        None => {
            response = response.status(StatusCode::RANGE_NOT_SATISFIABLE);
            response = response.header(CONTENT_RANGE, format!("bytes */{size}"));
            Vec::new()
        }
        Some([]) => vec![Piece::Span(0..size)],
        Some([range]) => {
            response = response.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, describe(range));
            vec![Piece::Span(range.clone())]
        }
        Some(several) => {
            response = response.status(StatusCode::PARTIAL_CONTENT);
            let boundary = format!("{:032x}", fastrand::u128(..));
            let part = |range: &Range<u64>| {
                let head = format!("Content-Type: {content_type}\r\nContent-Range: {}", describe(range));
                [Piece::Text(format!("\r\n--{boundary}\r\n{head}\r\n\r\n")), Piece::Span(range.clone())]
            };
            let end = Piece::Text(format!("\r\n--{boundary}--\r\n"));
            let pieces = several.iter().flat_map(part).chain([end]).collect();
            content_type = format!("multipart/byteranges; boundary={boundary}");
            pieces
        }
    };
    let pieces: VecDeque<_> = pieces.into_iter().filter(|piece| piece.length() > 0).collect();
    let body = Pieces { file, pieces };
    let response = response.header(CONTENT_TYPE, content_type).header(CONTENT_LENGTH, body.length());
    response.body(Body::boxed(body)).map_err(io::Error::other)
}

fn content_type(name: &Path, file: &File) -> io::Result<String> {
    Ok(match mime_guess::from_path(name).first_raw() {
        Some(known) if known.starts_with("text/") => format!("{known}; charset=utf-8"),
        Some(known) => known.to_owned(),
        None => {
            let mut start = [0; SNIFFED_BYTES];
            let length = file.read_at(&mut start, 0)?;
            sniff(&start[..length]).to_owned()
        }
    })
}

/// Tells pages from text, and text from everything else.
pub fn sniff(content: &[u8]) -> &'static str {
    let start = content[..content.len().min(SNIFFED_BYTES)].trim_ascii_start();
    let begins = |tag: &[u8]| start.get(..tag.len()).is_some_and(|it| it.eq_ignore_ascii_case(tag));
    if begins(b"<!doctype html") || begins(b"<html") {
        "text/html; charset=utf-8"
    } else if start.iter().any(|byte| *byte < b' ' && !byte.is_ascii_whitespace() && *byte != 0x1b) {
        "application/octet-stream"
    } else {
        "text/plain; charset=utf-8"
    }
}

enum Piece {
    Text(String),
    Span(Range<u64>),
}

impl Piece {
    fn length(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::Span(span) => span.end - span.start,
        }
    }
}

struct Pieces {
    file: File,
    /// None is empty.
    pieces: VecDeque<Piece>,
}

impl Pieces {
    fn length(&self) -> u64 {
        self.pieces.iter().map(Piece::length).sum()
    }

    /// Fails if the file has shrunk, so that the caller sees a cut.
    fn read(&mut self, span: Range<u64>) -> io::Result<Bytes> {
        let end = span.end.min(span.start + READ_BYTES);
        let mut data = vec![0; (end - span.start) as usize];
        self.file.read_exact_at(&mut data, span.start)?;
        if end < span.end {
            self.pieces.push_front(Piece::Span(end..span.end));
        }
        Ok(data.into())
    }
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        // A file is always ready, and would otherwise keep the thread from other calls.
        ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
        Poll::Ready(self.pieces.pop_front().map(|piece| match piece {
            Piece::Text(text) => Ok(Frame::data(text.into())),
            Piece::Span(span) => self.read(span).map(Frame::data),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length())
    }
}
