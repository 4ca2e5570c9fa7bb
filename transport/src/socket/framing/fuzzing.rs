//! Properties of the scanner of HTTP/1.1 requests.

use super::scanner::Scanner;
use crate::fuzzing::{Check, check};

pub(crate) fn checks() -> Vec<Check> {
    let requests = [
        "POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\na\nbGET /a HTTP/1.1\r\nHost: a\r\n\r\n",
        "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\na\n\r\n0\r\nX-Sum: 1\r\n\r\n",
    ];
    vec![check("http1-framing", framing, &requests)]
}

fn framing(input: &[u8]) -> Option<()> {
    let [whole, others @ ..] = [usize::MAX, 1, 7].map(|piece| {
        let (mut scanner, mut bytes) = (Scanner::new(), input.to_vec());
        bytes.chunks_mut(piece).for_each(|piece| scanner.scan(piece));
        (scanner.fault, bytes)
    });
    assert!(others.iter().all(|other| *other == whole), "it matters how the bytes arrive");
    let (None, bytes) = whole else { return None };
    assert_eq!(bytes, input, "a request that passes was changed");
    Some(())
}
