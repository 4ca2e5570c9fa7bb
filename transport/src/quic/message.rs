//! Between HTTP/3's field lists and the `http` crate's messages.

use http::header::HOST;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, request, response};
use quiche::h3::{Header, HeaderRef, NameValue};

use crate::MAX_HEADER_BYTES;
use crate::headers::{self, section_size};
use crate::replay::ATTEMPT;
use crate::socket::framing::settle_request;
pub use crate::socket::framing::{Malformed, content_length};

/// Headers that a later hop adds without growing the map.
const SPARE_FIELDS: usize = 6;

/// Holds a body to its `Content-Length`, as `bytes` more of it arrive.
pub fn count_down(remaining: &mut Option<u64>, bytes: usize, last: bool) -> Result<(), Malformed> {
    let Some(left) = remaining else { return Ok(()) };
    *left = left.checked_sub(bytes as u64).ok_or(Malformed("its body is longer than its Content-Length"))?;
    if last && *left > 0 { Err(Malformed("its body is shorter than its Content-Length")) } else { Ok(()) }
}

/// An oversized section would end the whole connection, so it is never sent. The margin is for the
/// pseudo-headers and the attempt id.
pub(crate) fn fits_in_a_section(bytes: usize) -> bool {
    bytes + 512 <= MAX_HEADER_BYTES
}

pub(super) fn request_fields<'a>(
    head: &'a request::Parts,
    extra: Option<(&'a HeaderName, &'a HeaderValue)>,
) -> Vec<HeaderRef<'a>> {
    let mut fields = Vec::with_capacity(head.headers.len() + 5);
    let authority = head.headers.get(HOST).map_or(&b"qfaas"[..], HeaderValue::as_bytes);
    fields.extend([
        HeaderRef::new(b":method", head.method.as_str().as_bytes()),
        HeaderRef::new(b":scheme", b"https"),
        HeaderRef::new(b":authority", authority),
        HeaderRef::new(b":path", head.uri.path_and_query().map_or("/", PathAndQuery::as_str).as_bytes()),
    ]);
    fields.extend(head.headers.iter().filter(|(name, _)| *name != HOST).chain(extra).map(field));
    fields
}

pub(super) fn response_fields(head: &response::Parts) -> Vec<HeaderRef<'_>> {
    let status = HeaderRef::new(b":status", head.status.as_str().as_bytes());
    std::iter::once(status).chain(head.headers.iter().map(field)).collect()
}

pub(super) fn trailer_fields(trailers: &HeaderMap) -> Result<Vec<HeaderRef<'_>>, Malformed> {
    let fits = fits_in_a_section(section_size(trailers));
    fits.then(|| trailers.iter().map(field).collect()).ok_or(Malformed("its trailers are too large"))
}

fn field<'a>((name, value): (&'a HeaderName, &'a HeaderValue)) -> HeaderRef<'a> {
    HeaderRef::new(name.as_str().as_bytes(), value.as_bytes())
}

pub fn read_request(fields: &[Header]) -> Result<request::Parts, Malformed> {
    let (mut head, ()) = Request::new(()).into_parts();
    let (mut method, mut scheme, mut authority, mut path) = (None, None, None, None);
    let (pseudo, ordinary) =
        fields.split_at(fields.iter().take_while(|field| field.name().starts_with(b":")).count());
    for field in pseudo {
        let value = match field.name() {
            b":method" => &mut method,
            b":scheme" => &mut scheme,
            b":authority" => &mut authority,
            b":path" => &mut path,
            _ => return Err(Malformed("it has an unknown pseudo-header")),
        };
        if value.replace(field.value()).is_some() {
            return Err(Malformed("it has a pseudo-header twice"));
        }
    }
    head.headers = HeaderMap::with_capacity(fields.len() + SPARE_FIELDS);
    if let Some(authority) = authority {
        append(&mut head.headers, b"host", authority)?;
    }
    for field in ordinary {
        match (field.name(), field.value()) {
            (b"host", _) if authority.is_some() => {}
            (b"te", b"trailers") => append(&mut head.headers, b"te", b"trailers")?,
            (
                b"te" | b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding"
                | b"upgrade",
                _,
            ) => {
                return Err(Malformed("it has a header that belongs to an HTTP/1.1 connection"));
            }
            (name, value) => append(&mut head.headers, name, value)?,
        }
    }
    settle_request(&mut head.headers)?;
    let method = method.and_then(|method| Method::from_bytes(method).ok());
    head.method = method.ok_or(Malformed("it has no valid method"))?;
    let path = path.filter(|path| path.starts_with(b"/")).and_then(|path| PathAndQuery::try_from(path).ok());
    head.uri = path.ok_or(Malformed("it has no valid path"))?.into();
    Ok(head)
}

pub(super) fn read_response(fields: &[Header]) -> Result<response::Parts, Malformed> {
    let (mut head, ()) = Response::new(()).into_parts();
    let (status, fields) = fields.split_first().ok_or(Malformed("it has no status"))?;
    let status = StatusCode::from_bytes(status.value()).ok().filter(|_| status.name() == b":status");
    head.status = status.ok_or(Malformed("it has no valid status"))?;
    head.headers = read_trailers(fields)?;
    Ok(head)
}

pub(super) fn read_trailers(fields: &[Header]) -> Result<HeaderMap, Malformed> {
    let mut headers = HeaderMap::with_capacity(fields.len() + SPARE_FIELDS);
    fields.iter().try_for_each(|field| append(&mut headers, field.name(), field.value()))?;
    Ok(headers)
}

fn append(headers: &mut HeaderMap, name: &[u8], value: &[u8]) -> Result<(), Malformed> {
    let name = match name {
        // These come with every call, and a constant needs no allocation.
        b"x-qfaas-once" => ATTEMPT,
        b"x-call-id" => headers::CALL_ID,
        b"x-start-time" => headers::START_TIME,
        b"x-forwarded-for" => headers::FORWARDED_FOR,
        b"x-forwarded-host" => headers::FORWARDED_HOST,
        b"x-duration-seconds" => headers::DURATION,
        _ => HeaderName::from_lowercase(name).map_err(|_| Malformed("a header's name is not valid"))?,
    };
    let value = HeaderValue::from_bytes(value).map_err(|_| Malformed("a header's value is not valid"))?;
    headers.try_append(name, value).map(drop).map_err(|_| Malformed("it has too many headers"))
}
