//! Taking one call to its peer over QUIC or TLS, through as many sends as it needs.

use std::rc::Rc;
use std::time::Instant;

use futures_util::future::select_ok;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Uri};

use super::routes::{Held, Route, Routes};
use super::sends::{Failure, Sends};
use super::{Reply, Via};
use crate::error::with_causes;
use crate::identity::Protocol;
use crate::quic::{Closed, Connection, Cut, Exchange, code};
use crate::replay::{ATTEMPT, Attempt, Refusal, Sending};
use crate::{Body, Call, CallError, tls};

pub(super) struct Delivery<'a> {
    routes: &'a Rc<Routes>,
    call: &'a Call,
    attempt: Attempt,
    sends: Sends,
    left_behind: Vec<LeftBehind>,
}

/// A send whose connection was abandoned. If it was delivered, its answer may still come.
struct LeftBehind {
    exchange: Exchange,
    via: Via,
    playback: u32,
}

impl<'a> Delivery<'a> {
    pub fn new(routes: &'a Rc<Routes>, call: &'a Call, attempt: Attempt) -> Self {
        Self { routes, call, attempt, sends: Sends::new(Instant::now()), left_behind: Vec::new() }
    }

    pub async fn run(&mut self) -> Result<Reply, CallError> {
        let error = match self.send_until_settled().await {
            Err(error @ CallError::Interrupted(_)) => error,
            settled => return settled,
        };
        if self.left_behind.is_empty() {
            return Err(error);
        }
        Box::pin(self.late_answer()).await.ok_or(error)
    }

    /// Nobody knows which of the sends was delivered, so each may finish its upload.
    async fn late_answer(&mut self) -> Option<Reply> {
        let answers = self.left_behind.drain(..).map(|LeftBehind { exchange, via, playback }| {
            self.call.resume(playback);
            Box::pin(async move {
                let answer = exchange.response().await.ok().filter(|answer| Refusal::of(answer).is_none());
                answer.map(|response| Reply { response, via }).ok_or(())
            })
        });
        select_ok(answers).await.ok().map(|(reply, _)| reply)
    }

    async fn send_until_settled(&mut self) -> Result<Reply, CallError> {
        let mut same_again = None;
        loop {
            let Some(body) = self.call.body() else {
                return Err(self.sends.give_up("too much of the body had gone out to send it again".into()));
            };
            let held = match same_again.take() {
                Some(held) => held,
                None => Held::choose(self.routes).await,
            };
            let outcome = match &held.route {
                Ok(Route::Quic(line)) => self.send_quic(&line.connection, body).await,
                Ok(Route::Tls(line)) => self.send_tls(line, body).await,
                Err(cause) => Err(Failure::NotSent { cause: cause.clone(), passing: false }),
            };
            let failure = match outcome {
                Ok(reply) => match Failure::of(&reply.response) {
                    None => return Ok(reply),
                    Some(refused) => refused,
                },
                Err(failure) => failure,
            };
            match failure {
                Failure::EarlyDataRefused | Failure::Refused(Refusal::TooEarly) => same_again = Some(held),
                Failure::Refused(Refusal::Expired) => {
                    let over_tls = matches!(held.route, Ok(Route::Tls(_)));
                    self.routes.peer.refused_expired(if over_tls { Protocol::Tls } else { Protocol::Quic });
                    self.routes.retire_all();
                }
                _ => {}
            }
            self.sends.after(failure, Instant::now())?;
        }
    }

    /// For a connection that was `established` then, or is not yet.
    fn mark(&mut self, established: Option<Instant>) -> HeaderValue {
        self.attempt.sending = self.sends.sending(established);
        self.attempt.to_header()
    }

    async fn send_quic(&mut self, connection: &Rc<Connection>, body: Body) -> Result<Reply, Failure> {
        let (first, head) = (self.sends.may_be_early(), &self.call.head);
        let was_warm = first && connection.status().established.is_some();
        let opened = match if first { Ok(()) } else { connection.established().await.map(drop) } {
            Ok(()) => Exchange::open(connection, head, body, |since| Some((ATTEMPT, self.mark(since)))).await,
            Err(closed) => Err(closed),
        };
        let mut exchange = match opened {
            Ok(exchange) => exchange,
            Err(closed) => return Err(Box::pin(self.routes.explain_unopened(closed)).await),
        };
        self.sends.sent(Instant::now());
        let via = match self.attempt.sending {
            Sending::Early => Via::QuicZeroRtt,
            _ if was_warm => Via::QuicWarm,
            _ => Via::QuicHandshake,
        };
        if !exchange.is_settled_here().await {
            self.left_behind.push(LeftBehind { exchange, via, playback: self.call.playback() });
            return Err(Failure::Lost(Closed::Silent.to_string()));
        }
        self.call.connected.set(connection.status().established);
        let answered = exchange.response().await;
        if first && !was_warm && answered.as_ref().is_ok_and(|response| Refusal::of(response).is_none()) {
            connection.count_saving(if via == Via::QuicZeroRtt { 2 } else { 1 });
        }
        answered.map(|response| Reply { response, via }).map_err(|cut| match cut {
            Cut::EarlyDataRefused => Failure::EarlyDataRefused,
            Cut::ByPeer(code::REJECTED) => Failure::Refused(Refusal::Rejected),
            Cut::Connection(Closed::Handshake(_)) if self.routes.peer.record.is_some() => {
                Failure::Lost("it declined its ticket".to_owned())
            }
            Cut::Connection(Closed::Handshake(_)) | Cut::ByPeer(_) | Cut::Malformed(_) => {
                Failure::Broken(cut.to_string())
            }
            Cut::Connection(closed) => Failure::Lost(closed.to_string()),
        })
    }

    async fn send_tls(&mut self, line: &tls::Line, body: Body) -> Result<Reply, Failure> {
        let not_sent = |cause: String| Failure::NotSent { cause, passing: true };
        let mut sender = line.sender().ok_or_else(|| not_sent(Closed::Ended.to_string()))?;
        let (body, tether) = tls::Tether::tie(body);
        let mut request = Request::from_parts(self.call.head.clone(), body);
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (uri.scheme, uri.authority) = (Some(Scheme::HTTPS), Some(Authority::from_static("qfaas")));
        *request.uri_mut() = Uri::from_parts(uri).map_err(|error| not_sent(error.to_string()))?;
        request.headers_mut().insert(ATTEMPT, self.mark(Some(line.established)));
        self.call.connected.set(Some(line.established));
        let leaving = Instant::now();
        let mut failure = match sender.try_send_request(request).await {
            Ok(response) => {
                self.sends.sent(leaving);
                return Ok(Reply {
                    response: response.map(|body| tether.follow(body.into())),
                    via: Via::Tls,
                });
            }
            Err(failure) => failure,
        };
        let unsent = failure.take_message().is_some();
        let cause = with_causes(&failure.into_error());
        if self.call.body_failure().is_none() {
            line.retire();
        }
        if unsent {
            return Err(not_sent(cause));
        }
        self.sends.sent(leaving);
        Err(Failure::Lost(cause))
    }
}
