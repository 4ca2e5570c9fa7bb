//! The dashboard's port: the page, its login, and its way to the API and to functions.
//!
//! Functions serve any page they like on the public ports of this same host, and the API starts code.
//! A cookie would be sent to those ports, so the login is a token that the page keeps for its own origin
//! and sends in a header. And no bytes but the page's own files leave here as anything a browser would show.

mod files;
mod invoke;
mod listener;
mod place;
mod sessions;
mod shield;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, request};
use http_body_util::{BodyStream, StreamBody};
use qfaas_transport::{Body, headers, platform_error};
use serde::Deserialize;
use serde_json::json;

pub(crate) use self::listener::Door;
pub(crate) use self::place::entrance;
pub use self::place::{DashboardOrigin, DashboardPlace};
use self::sessions::{Session, Sessions};
use crate::api;
use crate::asynchronous::callback;
use crate::router::Router;
use crate::thread::Shared;

/// Not `Authorization`, which a proxy in front may want for a login of its own.
const TOKEN: HeaderName = HeaderName::from_static("x-qfaas-session");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const MAX_LOGIN_BYTES: usize = 16 << 10;

struct Dashboard {
    shared: Arc<Shared>,
    router: Rc<Router>,
    place: DashboardPlace,
    /// That of plain HTTP, which a function is told that it was called on.
    public_port: u16,
    sessions: Sessions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    user: String,
    password: String,
}

impl Dashboard {
    async fn answer(&self, request: Request<Body>, client: IpAddr) -> Response<Body> {
        let (head, body) = request.into_parts();
        let mut response = self.route(head, body, client).await;
        shield::protect(response.headers_mut());
        response
    }

    async fn route(&self, head: request::Parts, body: Body, client: IpAddr) -> Response<Body> {
        let (path, reads) = (head.uri.path(), matches!(head.method, Method::GET | Method::HEAD));
        if reads && let Some(file) = files::find(path) {
            return file;
        }
        if reads && path == "/healthz" {
            return shield::as_data(StatusCode::OK, String::from("OK").into());
        }
        if !matches!(path, "/session" | "/invoke") && !path.starts_with("/system/") {
            let message = "This port serves the dashboard only. Functions are on the gateway's HTTP port.";
            return platform_error(StatusCode::NOT_FOUND, "no-such-route", message);
        }
        let guard = self.shared.api.guard();
        let refusal =
            callback::turn_away(&head.headers).or_else(|| shield::refusal(&head, guard, &self.place));
        if let Some(refusal) = refusal {
            return refusal;
        }
        let token = head.headers.get(TOKEN).map_or(&[][..], HeaderValue::as_bytes);
        match (path, &head.method, self.sessions.find(token, Instant::now())) {
            ("/session", &Method::GET, _) => json_answer(&json!({"needsPassword": guard.needs_password()})),
            ("/session", &Method::POST, _) => self.sign_in(&head.headers, body, client).await,
            (_, _, None) => {
                let message = "This needs a login, which may have ended. Sign in at the dashboard's page.";
                platform_error(StatusCode::UNAUTHORIZED, "not-signed-in", message)
            }
            ("/session", &Method::DELETE, Some(_)) => {
                self.sessions.close(token);
                json_answer(&json!({}))
            }
            ("/invoke", &Method::POST, Some(_)) => self.invoke(&head, body, client).await,
            (_, _, Some(session)) => self.relay(head, body, session).await,
        }
    }

    async fn sign_in(&self, fields: &HeaderMap, body: Body, client: IpAddr) -> Response<Body> {
        let body = match api::read(body, MAX_LOGIN_BYTES).await {
            Ok(body) => body,
            Err(response) => return (*response).map(Body::from),
        };
        // No form can send this type, and a script from elsewhere would first have to ask.
        let login = serde_json::from_slice(&body).ok().filter(|_| fields.get(CONTENT_TYPE) == Some(&JSON));
        let Some(Login { user, password }) = login else {
            let message = "A login is application/json, with a user and a password.";
            return platform_error(StatusCode::BAD_REQUEST, "bad-request", message);
        };
        let now = Instant::now();
        if let Some(wait) = self.sessions.penalty(client, now) {
            let seconds = wait.as_secs() + 1;
            let message = format_args!("Too many wrong passwords from {client}. Try again in {seconds} s.");
            let mut response = platform_error(StatusCode::TOO_MANY_REQUESTS, "rate-limited", message);
            response.headers_mut().insert(http::header::RETRY_AFTER, seconds.into());
            return response;
        }
        if !self.shared.api.guard().takes_login(format!("{user}:{password}").as_bytes()) {
            self.sessions.note_failure(client, now);
            return platform_error(
                StatusCode::UNAUTHORIZED,
                "unauthorized",
                "The user or password is wrong.",
            );
        }
        json_answer(&json!({"token": self.sessions.open(now)}))
    }

    /// No header crosses in either direction, since a provider or a stored call may have written the answer.
    async fn relay(&self, mut head: request::Parts, body: Body, session: Session) -> Response<Body> {
        head.headers.clear();
        head.headers.insert(CONTENT_TYPE, JSON);
        head.headers.insert(USER_AGENT, HeaderValue::from_static("qfaas-dashboard"));
        head.extensions.clear();
        let (answer, body) = self.shared.api.serve_trusted(head, body).await.into_parts();
        // A log that is followed would otherwise outlast the login.
        let body = StreamBody::new(BodyStream::new(body).take_until(session.ended()));
        let mut response = shield::as_data(answer.status, Body::boxed(body));
        if let Some(code) = answer.headers.get(headers::ERROR) {
            response.headers_mut().insert(headers::ERROR, code.clone());
        }
        response
    }
}

fn json_answer(value: &serde_json::Value) -> Response<Body> {
    shield::as_data(StatusCode::OK, value.to_string().into())
}
