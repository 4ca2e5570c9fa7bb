//! WebSockets. Inside qfaas one is an ordinary call, so every transport carries it: a marked GET whose
//! body is what the client sends, and a marked 200 whose body is what the function sends. The first
//! hop and the last turn that from and into HTTP's own upgrade.

use std::io;
use std::time::Duration;

use base64::Engine;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use http::header::{CONNECTION, CONTENT_LENGTH, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version, request};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use crate::{Body, BoxError, headers};

pub const MARK: HeaderName = HeaderName::from_static("x-qfaas-upgrade");
const WEBSOCKET: HeaderValue = HeaderValue::from_static("websocket");
const READ_BYTES: usize = 16 << 10;

/// How long a function has to finish once its client has closed the connection.
const LAST_WORDS: Duration = Duration::from_secs(5);

type Socket = TokioIo<Upgraded>;

/// On a request: it asks for a WebSocket. On a response: the function has opened it.
pub fn is_marked(headers: &HeaderMap) -> bool {
    headers.contains_key(MARK)
}

/// Makes an ordinary GET of a request for a WebSocket, for whoever can't open one.
pub fn decline(request: &mut Request<Body>) {
    if request.headers_mut().remove(MARK).is_some() {
        *request.body_mut() = Body::empty();
    }
}

/// A client's connection, waiting to hear whether the function opens the WebSocket.
pub struct Switch {
    upgrade: OnUpgrade,
    extended_connect: bool,
    hand_over: oneshot::Sender<(ReadHalf<Socket>, oneshot::Sender<()>)>,
}

/// Takes a request from a hyper server that allows upgrades. Its answer goes through [`finish`].
pub fn accept(request: Request<Incoming>) -> (Request<Body>, Option<Box<Switch>>) {
    let (mut head, body) = request.into_parts();
    head.headers.remove(MARK);
    let extended_connect = head.method == Method::CONNECT
        && head.extensions.get().is_some_and(|name: &hyper::ext::Protocol| name.as_str() == WEBSOCKET);
    let wanted = extended_connect || (asks_to_upgrade(&head) && body.is_end_stream());
    let Some(upgrade) = wanted.then(|| head.extensions.remove::<OnUpgrade>()).flatten() else {
        return (Request::from_parts(head, body.into()), None);
    };
    if extended_connect {
        from_extended_connect(&mut head);
    } else {
        mark(&mut head.headers);
    }
    let (hand_over, handed) = oneshot::channel();
    let sent = stream::once(handed).flat_map(|handed| stream::iter(handed.ok())).flat_map(read_all);
    let request = Request::from_parts(head, Body::boxed(StreamBody::new(sent)));
    (request, Some(Box::new(Switch { upgrade, extended_connect, hand_over })))
}

/// The response to give hyper. If the WebSocket is open, a task carries it from here on.
pub fn finish(switch: Option<Box<Switch>>, mut response: Response<Body>) -> Response<Body> {
    let Some(switch) = switch else { return response };
    if switch.extended_connect {
        response = answer_extended_connect(response);
    }
    if response.headers_mut().remove(MARK).is_none() {
        return response;
    }
    if !switch.extended_connect {
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        name_the_upgrade(response.headers_mut());
    }
    spawn_local(switch.carry(std::mem::take(response.body_mut())));
    response
}

impl Switch {
    async fn carry(self, answer: Body) -> Option<()> {
        let (reading, writing) = tokio::io::split(TokioIo::new(self.upgrade.await.ok()?));
        let (still_reading, client_done) = oneshot::channel();
        self.hand_over.send((reading, still_reading)).ok()?;
        let give_up = async {
            let _ = client_done.await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            () = write_all(answer, writing) => Some(()),
            () = give_up => None,
        }
    }
}

/// HTTP/2 and HTTP/3 open a WebSocket with CONNECT and no key (RFC 8441), which HTTP/1.1 needs.
pub fn from_extended_connect(head: &mut request::Parts) {
    head.method = Method::GET;
    mark(&mut head.headers);
    let key = base64::engine::general_purpose::STANDARD.encode(&crate::random_key().0[..16]);
    head.headers.extend(HeaderValue::try_from(key).ok().map(|key| (SEC_WEBSOCKET_KEY, key)));
}

/// To such a CONNECT any 2xx means an open WebSocket, so a function that ignored the request gets 501.
pub fn answer_extended_connect(mut response: Response<Body>) -> Response<Body> {
    if is_marked(response.headers()) {
        response.headers_mut().remove(SEC_WEBSOCKET_ACCEPT);
    } else if response.status().is_success() {
        let message = format_args!(
            "The function answered {} and opened no WebSocket. Check the path, and that it runs in mode http.",
            response.status()
        );
        return crate::platform_error(StatusCode::NOT_IMPLEMENTED, "no-websocket", message);
    }
    response
}

/// Nobody outside sees or sets the mark.
pub fn unmark(headers: &mut HeaderMap) {
    headers.remove(MARK);
}

/// Turns a marked request into an HTTP/1.1 upgrade. Returns what the client will send once it is open.
pub(crate) fn offer(request: &mut Request<Body>) -> Option<Body> {
    request.headers_mut().remove(MARK)?;
    name_the_upgrade(request.headers_mut());
    Some(std::mem::take(request.body_mut()))
}

/// Turns a server's 101 into the marked answer.
pub(crate) async fn join(mut response: Response<Incoming>, sent: Body) -> hyper::Result<Response<Body>> {
    let (reading, writing) = tokio::io::split(TokioIo::new(hyper::upgrade::on(&mut response).await?));
    let writer = AbortOnDropHandle::new(spawn_local(write_all(sent, writing)));
    *response.status_mut() = StatusCode::OK;
    mark(response.headers_mut());
    Ok(response.map(|_| Body::boxed(StreamBody::new(read_all((reading, writer))))))
}

fn asks_to_upgrade(head: &request::Parts) -> bool {
    let names = |header, word| headers::tokens(&head.headers, header).any(|is| is.eq_ignore_ascii_case(word));
    head.method == Method::GET
        && head.version == Version::HTTP_11
        && names(&UPGRADE, "websocket")
        && names(&CONNECTION, "upgrade")
}

fn mark(headers: &mut HeaderMap) {
    // First, since `Connection` could name the mark.
    headers::strip_hop_by_hop(headers);
    headers.remove(CONTENT_LENGTH);
    headers.insert(MARK, WEBSOCKET);
}

fn name_the_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, WEBSOCKET);
}

/// The guard is dropped when the reading ends.
fn read_all<Guard>(source: (ReadHalf<Socket>, Guard)) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
    stream::try_unfold((source, BytesMut::new()), async |((mut reading, guard), mut buffer)| {
        if buffer.capacity() < READ_BYTES / 4 {
            buffer.reserve(READ_BYTES);
        }
        let more = reading.read_buf(&mut buffer).await? > 0;
        Ok(more.then(|| (Frame::data(buffer.split().freeze()), ((reading, guard), buffer))))
    })
}

/// A cut needs no signal of its own: a WebSocket that ends without a close frame has failed.
async fn write_all(mut body: Body, mut writing: WriteHalf<Socket>) {
    let _: Result<(), BoxError> = async {
        while let Some(frame) = body.frame().await {
            writing.write_all(frame?.data_ref().map_or(&[], |data| data)).await?;
            writing.flush().await?;
        }
        Ok(())
    }
    .await;
    let _ = writing.shutdown().await;
}
