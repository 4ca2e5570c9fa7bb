//! Refusing messages whose end two parsers could see in different places.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod scanner;
mod watched;

use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue};

pub use self::watched::{Heads, Watched, watch};

/// In the head of an HTTP/1.1 message. hyper takes more only by allocating for each one.
pub const MAX_HEADER_LINES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const TWO_FRAMINGS: Malformed = Malformed("it has both Content-Length and Transfer-Encoding");

pub fn content_length(headers: &HeaderMap) -> Result<Option<u64>, Malformed> {
    let mut lengths = headers.get_all(CONTENT_LENGTH).iter().map(|value| number(value.as_bytes(), 10));
    let Some(first) = lengths.next() else { return Ok(None) };
    let agreed = first.filter(|_| lengths.all(|other| other == first));
    agreed.map(Some).ok_or(Malformed("its Content-Length is not one number"))
}

/// Leaves the message with one way to find its end, written once.
pub(crate) fn settle(headers: &mut HeaderMap) -> Result<(), Malformed> {
    let length = content_length(headers)?;
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    if let Some(coding) = codings.next() {
        // The header is not passed on, so any other coding would be taken for the body itself.
        if codings.next().is_some() || !coding.as_bytes().eq_ignore_ascii_case(b"chunked") {
            return Err(Malformed("its Transfer-Encoding is not just \"chunked\""));
        }
        return length.map_or(Ok(()), |_| Err(TWO_FRAMINGS));
    }
    if let Some(length) = length
        && headers.get_all(CONTENT_LENGTH).iter().nth(1).is_some()
    {
        headers.insert(CONTENT_LENGTH, HeaderValue::from(length));
    }
    Ok(())
}

pub(crate) fn settle_request(headers: &mut HeaderMap) -> Result<(), Malformed> {
    if headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(Malformed("it names two hosts"));
    }
    settle(headers)
}

/// Digits alone: the standard library would also take a sign.
fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let append = |number: u64, digit: &u8| {
        number.checked_mul(radix.into())?.checked_add(char::from(*digit).to_digit(radix)?.into())
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}
