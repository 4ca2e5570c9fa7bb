//! A worker's own probes of its function, where the annotations ask for them and no kubelet is there to.

use std::future::pending;
use std::time::Duration;

use http::Uri;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use qfaas_api::probes::{HEALTH_PATH, Probe, READY_PATH};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::modes::Mode;
use crate::probes::{READY_PATH_BYTES, question};
use crate::settings::ProbeSettings;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub struct Checks {
    ready: Option<Check>,
    health: Option<Check>,
}

struct Check {
    probe: Probe,
    /// `None` asks only the handler, which is well as long as it can ask.
    path: Option<Uri>,
    first_due: Instant,
}

impl Checks {
    /// Initial delays count from now.
    pub fn new(settings: &ProbeSettings) -> Self {
        let check = |probe: &Probe| Check {
            // That a replica is full does not make it unready: the gateway counts its calls.
            path: match probe.path.as_str() {
                HEALTH_PATH => None,
                READY_PATH => settings.ready_path.clone(),
                path => path.parse().ok(),
            },
            probe: probe.clone(),
            first_due: Instant::now() + probe.initial_delay,
        };
        let probes = settings.annotated.as_ref();
        Self { ready: probes.map(|it| check(&it.ready)), health: probes.map(|it| check(&it.health)) }
    }

    /// Waits until a function that has just begun to listen is ready. The error says why it counts as dead.
    pub async fn first_ready(&self, mode: &Mode) -> Result<(), String> {
        let Some(check) = &self.ready else { return Ok(()) };
        // Calls may be waiting, so it is asked often at first.
        let started = Instant::now();
        let pause = || (started.elapsed() / 10).max(SHORTEST_PAUSE).min(check.probe.period);
        tokio::select! {
            () = check.passing(mode, pause) => Ok(()),
            reason = self.dead(Some(mode)) => Err(reason),
        }
    }

    /// Waits until the function's readiness is no longer `is_ready`, and returns the new one.
    pub async fn change_from(&self, is_ready: bool, mode: Option<&Mode>) -> bool {
        let Some((check, mode)) = self.ready.as_ref().zip(mode) else { return pending().await };
        sleep(check.probe.period).await;
        if is_ready {
            let failure = check.failing(mode).await;
            tracing::warn!("this replica gets no calls for now, as its readiness probe {failure}");
        } else {
            check.passing(mode, || check.probe.period).await;
            tracing::info!("this replica is ready again");
        }
        !is_ready
    }

    /// Waits until the liveness probe gives up, and says why.
    pub async fn dead(&self, mode: Option<&Mode>) -> String {
        let Some((check, mode)) = self.health.as_ref().zip(mode) else { return pending().await };
        format!("its liveness probe {}", check.failing(mode).await)
    }
}

impl Check {
    async fn passing(&self, mode: &Mode, pause_after_failure: impl Fn() -> Duration) {
        self.initial_delay().await;
        let Some(path) = &self.path else { return };
        let (mut successes, mut told) = (0, None);
        loop {
            match self.ask(mode, path).await {
                Ok(()) if successes + 1 >= self.probe.successes => return,
                Ok(()) => successes += 1,
                Err(cause) => {
                    if told.as_ref() != Some(&cause) {
                        tracing::info!("waiting for the readiness probe of {path}: {cause}");
                    }
                    (successes, told) = (0, Some(cause));
                }
            }
            sleep(if successes == 0 { pause_after_failure() } else { self.probe.period }).await;
        }
    }

    async fn failing(&self, mode: &Mode) -> String {
        let Some(path) = &self.path else { return pending().await };
        self.initial_delay().await;
        let mut failures = 0;
        loop {
            match self.ask(mode, path).await {
                Ok(()) => failures = 0,
                Err(_) if failures + 1 < self.probe.failures => failures += 1,
                Err(cause) => return format!("of {path} reached failureThreshold={}: {cause}", failures + 1),
            }
            sleep(self.probe.period).await;
        }
    }

    async fn initial_delay(&self) {
        // A timer that is due already still waits for the next millisecond.
        if !self.probe.initial_delay.is_zero() {
            sleep_until(self.first_due).await;
        }
    }

    async fn ask(&self, mode: &Mode, path: &Uri) -> Result<(), String> {
        let answer = async {
            let response =
                mode.run(question(path)).await.map_err(|_| "the function has exited".to_owned())?;
            let status = response.status();
            if !status.is_success() && !status.is_redirection() {
                return Err(format!("it answers {status}"));
            }
            match Limited::new(response.into_body(), READY_PATH_BYTES).collect().await {
                Err(error) if !error.is::<LengthLimitError>() => {
                    Err(format!("its answer broke off: {error}"))
                }
                _ => Ok(()),
            }
        };
        let limit = self.probe.timeout;
        timeout(limit, answer)
            .await
            .unwrap_or_else(|_| Err(format!("no answer within timeoutSeconds ({limit:?})")))
    }
}
