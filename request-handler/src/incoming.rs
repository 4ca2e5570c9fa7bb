//! What every call goes through, whatever the mode and whoever sent it.

use std::cell::OnceCell;
use std::future::poll_fn;
use std::io::Write;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use http::{HeaderValue, Request, Response};
use qfaas_api::credentials::Identity;
use qfaas_telemetry::Span;
use qfaas_transport::headers::{self, DURATION};
use qfaas_transport::{Body, Rejected, Service, upgrade};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::calls::Calls;
use crate::checks::Checks;
use crate::deadline::Deadlines;
use crate::modes::Mode;
use crate::observe::Observer;
use crate::probes::{Probe, Probes};
use crate::settings::Settings;

/// How long a full replica holds a call whose gateway has no other. Then another may have become free.
const LONGEST_HOLD: Duration = Duration::from_millis(250);
/// A guest with no provider gets calls as soon as it is attested, which is when its function starts.
const LONGEST_START: Duration = Duration::from_secs(30);

pub struct Incoming {
    /// Empty until calls can reach the function.
    mode: OnceCell<Mode>,
    opened: Notify,
    deadlines: Deadlines,
    pub calls: Rc<Calls>,
    pub probes: Probes,
    pub checks: Checks,
    pub observer: Rc<Observer>,
}

impl Incoming {
    pub fn new(settings: &Settings) -> Rc<Self> {
        let calls = Calls::new(settings.max_inflight);
        tokio::task::spawn_local(calls.clone().enforce_limits());
        Rc::new(Self {
            mode: OnceCell::new(),
            opened: Notify::new(),
            deadlines: Deadlines::new(settings.call_limit, settings.mode),
            calls,
            probes: Probes::new(settings.probes.clone()),
            checks: Checks::new(&settings.probes),
            observer: Observer::new(settings),
        })
    }

    /// Lets calls through to the function, and tells the probes so.
    pub fn open(&self, mode: Mode) {
        self.mode.get_or_init(|| mode);
        self.probes.pass();
        self.opened.notify_waiters();
    }

    pub fn mode(&self) -> Option<&Mode> {
        self.mode.get()
    }

    pub fn is_open(&self) -> bool {
        self.mode.get().is_some()
    }

    pub async fn probe(&self, probe: Probe) -> Response<Body> {
        self.probes.answer(probe, &self.calls, self.mode.get()).await
    }

    /// `Rejected` means that the replica is full, or that its function is not there.
    pub async fn run(&self, mut request: Request<Body>) -> Result<Response<Body>, Rejected> {
        let started = Instant::now();
        let mode = self.mode.get().ok_or(Rejected)?;
        let limit = self.deadlines.apply(request.headers_mut());
        if let Some(spent) = limit.filter(|limit| limit.duration().is_zero()) {
            return Ok(self.deadlines.passed(spent));
        }
        let permit = self.calls.admit(started, limit).ok_or(Rejected)?;
        let span = Span::function(&mut request);
        let mut running = pin!(mode.run(request));
        let outcome = poll_fn(|cx| match permit.poll_timed_out(cx) {
            Poll::Ready(limit) => Poll::Ready(Err(limit)),
            Poll::Pending => running.as_mut().poll(cx).map(Ok),
        });
        let mut response = match outcome.await {
            Ok(response) => {
                let response = response?;
                if upgrade::is_marked(response.headers()) {
                    permit.lift_time_limit();
                }
                response.map(|body| permit.cover(body))
            }
            Err(limit) => self.deadlines.passed(limit),
        };
        if let Some(seconds) = seconds(started.elapsed()) {
            response.headers_mut().insert(DURATION, seconds);
        }
        Ok(span.cover(response))
    }
}

/// Calls from a gateway, which sends a rejected one to another replica.
impl Service for Incoming {
    async fn call(
        self: Rc<Self>,
        mut request: Request<Body>,
        gateway: Option<Rc<Identity>>,
    ) -> Result<Response<Body>, Rejected> {
        if let Some(probe) = Probe::of(&request) {
            return Ok(Box::pin(self.probe(probe)).await);
        }
        if !self.is_open() {
            let _ = Box::pin(timeout(LONGEST_START, self.opened.notified())).await;
        }
        if request.headers_mut().remove(headers::MAY_WAIT).is_some() {
            let _ = Box::pin(timeout(LONGEST_HOLD, self.calls.room())).await;
        }
        if gateway.is_none() {
            // On the `tcp` transport anyone may have sent this, so it can name no caller.
            let kept = [headers::CHAIN, headers::DEADLINE, headers::ASYNC_ID, headers::ATTEMPT];
            headers::strip_platform_but(request.headers_mut(), &kept);
        }
        let observation = self.observer.begin(&request);
        observation.end(self.run(request).await)
    }
}

fn seconds(elapsed: Duration) -> Option<HeaderValue> {
    const ROOM: usize = 32;
    let mut text = [0; ROOM];
    let mut free = &mut text[..];
    write!(free, "{}.{:06}", elapsed.as_secs(), elapsed.subsec_micros()).ok()?;
    let length = ROOM - free.len();
    HeaderValue::from_bytes(&text[..length]).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_six_decimals() {
        assert_eq!(seconds(Duration::from_micros(42)).unwrap(), "0.000042");
        assert_eq!(seconds(Duration::from_millis(61_500)).unwrap(), "61.500000");
    }
}
