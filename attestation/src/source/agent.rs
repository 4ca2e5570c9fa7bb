//! The attestation agent of a Confidential Containers pod, by its REST endpoint.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::Cause;
use crate::Evidence;

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A report and four certificates take some 30 KiB, written as numbers.
const MAX_ANSWER_BYTES: usize = 1 << 20;
const EXCERPT_CHARS: usize = 200;

const ENABLE: &str = "give the pod the kernel parameter agent.guest_components_rest_api=attestation";

pub fn evidence(address: SocketAddr, report_data: &[u8; 64]) -> Result<Evidence, Cause> {
    // An older agent ignores `encoding=base64` in silence, so only text reaches every agent unchanged.
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    if !report_data.iter().all(is_plain) {
        return Err(Cause::Other("its report data must be in base64url".to_owned()));
    }
    let deadline = Instant::now() + TIME_LIMIT;
    let mut stream = TcpStream::connect_timeout(&address, TIME_LIMIT)
        .map_err(|error| Cause::Other(format!("{error}: {ENABLE}")))?;
    // An answer to HTTP/1.0 has no chunks, and ends with its connection.
    let target = format!("/aa/evidence?runtime_data={}", report_data.escape_ascii());
    stream.write_all(format!("GET {target} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    Ok(Evidence::from_coco_json(body(&read_to_end(stream, deadline)?)?)?)
}

fn read_to_end(mut stream: TcpStream, deadline: Instant) -> Result<Vec<u8>, Cause> {
    let (mut answer, mut chunk) = (Vec::new(), [0; 8192]);
    while answer.len() <= MAX_ANSWER_BYTES {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(Cause::Other(format!("it did not answer within {TIME_LIMIT:?}")));
        }
        stream.set_read_timeout(Some(left))?;
        match stream.read(&mut chunk) {
            Ok(0) => return Ok(answer),
            Ok(length) => answer.extend_from_slice(&chunk[..length]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(Cause::Other(format!("its answer passes {MAX_ANSWER_BYTES} bytes")))
}

fn body(answer: &[u8]) -> Result<&[u8], Cause> {
    let mut fields = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut fields);
    let Ok(httparse::Status::Complete(length)) = head.parse(answer) else {
        return Err(Cause::Other("its answer is not HTTP".to_owned()));
    };
    let body = &answer[length..];
    match head.code.unwrap_or_default() {
        200 => Ok(body),
        404 => Err(Cause::Other(format!("it answered 404: {ENABLE}"))),
        status => {
            let excerpt: String = String::from_utf8_lossy(body).trim().chars().take(EXCERPT_CHARS).collect();
            Err(Cause::Other(format!("it answered {status}: {excerpt:?}")))
        }
    }
}
