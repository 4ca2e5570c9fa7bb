//! Follows a client's HTTP/1.1 requests on their way to hyper, for what its parser does not tell: it takes
//! a bare LF for a line's end, drops a length that stands beside chunks, and has no words for a head that
//! is too large. Whatever else is malformed is left for hyper to refuse.

use super::{MAX_HEADER_LINES, Malformed, TWO_FRAMINGS, number};
use crate::MAX_HEADER_BYTES;

/// Of each line. Any length that is not padded fits.
const KEPT_BYTES: usize = 64;
const BARE_LF: Malformed = Malformed("a line ends in LF without CR");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Malformed(Malformed),
    TooLarge,
    TooManyLines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expecting {
    RequestLine,
    Field,
    Body(u64),
    ChunkSize,
    /// With its CRLF.
    Chunk(u64),
    Trailer,
    /// These replace the next bytes. They end a head that is too large, so that it can be answered.
    Ending(&'static [u8]),
    Nothing,
}

#[derive(Default)]
struct Head {
    bytes: usize,
    fields: usize,
    length: Option<u64>,
    is_chunked: bool,
}

pub(super) struct Scanner {
    expecting: Expecting,
    /// How many heads have ended.
    heads: u64,
    head: Head,
    line: [u8; KEPT_BYTES],
    line_bytes: usize,
    last_byte: u8,
    /// The first, with the number of the request to refuse, from 0.
    pub fault: Option<(u64, Fault)>,
}

impl Scanner {
    pub fn new() -> Self {
        Self {
            expecting: Expecting::RequestLine,
            heads: 0,
            head: Head::default(),
            line: [0; KEPT_BYTES],
            line_bytes: 0,
            last_byte: 0,
            fault: None,
        }
    }

    /// It changes the bytes only of a request that is refused.
    pub fn scan(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let taken = match self.expecting {
                Expecting::RequestLine | Expecting::Field => self.take_head(bytes),
                Expecting::Body(left) => self.skip(bytes, left, Expecting::Body, Expecting::RequestLine),
                Expecting::Chunk(left) => self.skip(bytes, left, Expecting::Chunk, Expecting::ChunkSize),
                Expecting::Trailer if self.line_bytes == 0 && bytes[0] == b'\n' => {
                    // The one place in a body where hyper lets a bare LF pass. It does not a NUL.
                    bytes[0] = 0;
                    self.give_up(BARE_LF);
                    1
                }
                Expecting::ChunkSize | Expecting::Trailer => self.take_line(bytes),
                Expecting::Ending([first, rest @ ..]) => {
                    (bytes[0], self.expecting) = (*first, Expecting::Ending(rest));
                    1
                }
                Expecting::Ending([]) | Expecting::Nothing => return,
            };
            bytes = &mut bytes[taken..];
        }
    }

    fn skip(&mut self, bytes: &[u8], left: u64, more: fn(u64) -> Expecting, then: Expecting) -> usize {
        let taken = left.min(bytes.len() as u64);
        self.expecting = if taken == left { then } else { more(left - taken) };
        taken as usize
    }

    fn take_head(&mut self, bytes: &[u8]) -> usize {
        let room = MAX_HEADER_BYTES.saturating_sub(self.head.bytes);
        let is_over = room == 0 || (self.head.fields == MAX_HEADER_LINES && self.line_bytes == 0);
        if is_over && !matches!(bytes[0], b'\r' | b'\n') {
            self.note(if room == 0 { Fault::TooLarge } else { Fault::TooManyLines });
            self.expecting = Expecting::Ending(match self.expecting {
                Expecting::RequestLine => b" HTTP/1.1\n\n",
                _ if self.line_bytes == 0 => b"\n",
                _ => b":\n\n",
            });
            return 0;
        }
        let (heads, taken) = (self.heads, self.take_line(&bytes[..room.clamp(1, bytes.len())]));
        if self.heads == heads {
            self.head.bytes += taken;
        }
        taken
    }

    fn take_line(&mut self, bytes: &[u8]) -> usize {
        let end = bytes.iter().position(|byte| *byte == b'\n');
        let text = &bytes[..end.unwrap_or(bytes.len())];
        if let Some(free) = self.line.get_mut(self.line_bytes..) {
            let kept = free.len().min(text.len());
            free[..kept].copy_from_slice(&text[..kept]);
        }
        self.line_bytes = self.line_bytes.saturating_add(text.len());
        self.last_byte = text.last().copied().unwrap_or(self.last_byte);
        if end.is_none() {
            return text.len();
        }
        let has_cr = std::mem::take(&mut self.last_byte) == b'\r';
        let (line, length) = (self.line, std::mem::take(&mut self.line_bytes) - usize::from(has_cr));
        // Empty lines between requests mean nothing, however they end.
        if length > 0 || self.expecting != Expecting::RequestLine {
            if !has_cr {
                self.note(Fault::Malformed(BARE_LF));
            }
            self.read_line(&line[..length.min(KEPT_BYTES)], length <= KEPT_BYTES);
        }
        text.len() + 1
    }

    fn read_line(&mut self, line: &[u8], is_whole: bool) {
        match self.expecting {
            Expecting::RequestLine if line == b"PRI * HTTP/2.0" => self.expecting = Expecting::Nothing,
            Expecting::RequestLine => self.expecting = Expecting::Field,
            Expecting::Field if line.is_empty() => self.end_head(),
            Expecting::Field => {
                self.head.fields += 1;
                self.head.is_chunked |= value_of(line, b"transfer-encoding:").is_some();
                if let Some(value) = value_of(line, b"content-length:") {
                    self.head.length = number(value.trim_ascii(), 10).filter(|_| is_whole);
                    if self.head.length.is_none() {
                        self.note(Fault::Malformed(Malformed("its Content-Length is not one plain number")));
                    }
                }
            }
            Expecting::ChunkSize => {
                let digits = line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
                match number(&line[..digits], 16).filter(|_| digits < KEPT_BYTES) {
                    Some(0) => self.expecting = Expecting::Trailer,
                    Some(size) => self.expecting = Expecting::Chunk(size.saturating_add(2)),
                    None => self.give_up(Malformed("it follows a chunk that has no plain size")),
                }
            }
            Expecting::Trailer if line.is_empty() => self.expecting = Expecting::RequestLine,
            _ => {}
        }
    }

    fn end_head(&mut self) {
        let Head { length, is_chunked, .. } = std::mem::take(&mut self.head);
        if is_chunked && length.is_some() {
            self.note(Fault::Malformed(TWO_FRAMINGS));
        }
        self.heads += 1;
        self.expecting = match length {
            _ if self.fault.is_some() => Expecting::Nothing,
            _ if is_chunked => Expecting::ChunkSize,
            None | Some(0) => Expecting::RequestLine,
            Some(length) => Expecting::Body(length),
        };
    }

    /// Nothing after this can be trusted to start where it seems to.
    fn give_up(&mut self, cause: Malformed) {
        self.note(Fault::Malformed(cause));
        self.expecting = Expecting::Nothing;
    }

    fn note(&mut self, fault: Fault) {
        self.fault.get_or_insert((self.heads, fault));
    }
}

fn value_of<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Their bodies would be faults, if they were taken for heads.
    const SOUND: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n\r\n\
        POST / HTTP/1.1\r\ncontent-LENGTH:  5 \r\n\r\na\nb\n\n\
        POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
        A;x=y\r\na\nb\n\n0\r\n\r\n\r\n1\r\n\n\r\n0\r\nX-Sum: 1\r\n\r\n";

    /// The outcome may not depend on how the bytes arrive.
    fn scanned(text: &str) -> (Option<(u64, Fault)>, String) {
        let outcomes = [1, 2, 7, 100, usize::MAX].map(|piece| {
            let (mut scanner, mut bytes) = (Scanner::new(), text.as_bytes().to_vec());
            bytes.chunks_mut(piece).for_each(|piece| scanner.scan(piece));
            (scanner.fault, String::from_utf8(bytes).unwrap())
        });
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
        outcomes[0].clone()
    }

    #[test]
    fn sound_requests_and_http2_pass_untouched() {
        let http2 = format!("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n{}", "a\n".repeat(MAX_HEADER_BYTES));
        let full = format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(MAX_HEADER_LINES));
        for text in [SOUND.repeat(1000), http2, full] {
            assert_eq!(scanned(&text), (None, text));
        }
    }

    #[test]
    fn a_fault_is_laid_to_its_own_request() {
        for (head, cause) in [
            ("GET / HTTP/1.1\nHost: a\r\n\r\n", BARE_LF),
            ("GET / HTTP/1.1\r\nHost: a\r\n\n", BARE_LF),
            ("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n", TWO_FRAMINGS),
        ] {
            assert_eq!(scanned(&format!("{SOUND}{head}")).0, Some((3, Fault::Malformed(cause))));
        }
    }

    #[test]
    fn a_head_past_a_limit_is_ended_there() {
        let long = "a".repeat(MAX_HEADER_BYTES);
        for (fields, fault, end) in [
            (format!("a: {long}\r\n"), Fault::TooLarge, MAX_HEADER_BYTES + 1),
            ("a: b\r\n".repeat(MAX_HEADER_LINES + 1), Fault::TooManyLines, 16 + 6 * MAX_HEADER_LINES - 1),
        ] {
            let (found, text) = scanned(&format!("GET / HTTP/1.1\r\n{fields}\r\n"));
            assert_eq!((found, text.find("\n\n")), (Some((0, fault)), Some(end)));
        }
    }
}
