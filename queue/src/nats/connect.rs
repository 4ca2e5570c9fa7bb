//! The thread that has the connection: reaching the server, however late, and staying with it.

use std::error::Error as _;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, Event, Request, Subscriber};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::api::Api;
use super::lanes::Watches;
use super::names::Names;
use super::streams::Unready;
use super::{Nats, NatsSettings, Remote};
use crate::signals::Signals;
use crate::slot::Slot;
use crate::sqlite::Sqlite;
use crate::{Limits, OpenError};

const OLDEST_SERVER: [u32; 2] = [2, 9];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The client gives a connection up after a few unanswered pings.
const PING: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// An old server does not say that nobody listens on a subject.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Called if the server turns out to have no JetStream. It names the database to use instead, or says why
/// there is none.
pub type Fallback = Box<dyn FnOnce() -> Result<PathBuf, String> + Send>;

enum Failure {
    NoJetStream,
    Refused(String),
    Unreachable(String),
}

struct Connector {
    settings: NatsSettings,
    limits: Limits,
    fallback: Option<Fallback>,
    slot: Arc<Slot>,
    signals: Arc<Signals>,
}

/// Returns after the first attempt, with an error only if that shows something that waiting won't mend.
pub(crate) async fn start(
    settings: NatsSettings,
    limits: Limits,
    fallback: Option<Fallback>,
    slot: Arc<Slot>,
    signals: Arc<Signals>,
) -> Result<(), OpenError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (report, first) = oneshot::channel();
    let closed = slot.closed.clone();
    let connector = Connector { settings, limits, fallback, slot, signals };
    std::thread::Builder::new().name("queue".into()).spawn(move || {
        runtime.block_on(closed.run_until_cancelled(connector.run(report)));
        runtime.shutdown_background();
    })?;
    first.await.unwrap_or(Ok(())).map_err(OpenError::Refused)
}

impl Connector {
    async fn run(mut self, report: oneshot::Sender<Result<(), String>>) {
        let (place, mut first, mut logged) = (self.settings.place(), Some(report), String::new());
        for attempt in 0.. {
            let (cause, is_lasting) = match self.connect().await {
                Ok((nats, events)) => {
                    if !logged.is_empty() {
                        tracing::info!("the queue has reached its NATS server at {place}");
                    }
                    self.slot.fill(Arc::new(Remote::new(nats.clone())));
                    self.signals.changed();
                    drop(first);
                    tokio::join!(nats.listen(events), nats.report_changes(), nats.keep_house());
                    return;
                }
                Err(Failure::NoJetStream) => match self.fallback.take() {
                    Some(fallback) => return self.fall_back(fallback, first),
                    None => ("it has no JetStream: start it with --jetstream".to_owned(), true),
                },
                Err(Failure::Refused(cause)) => (cause, true),
                Err(Failure::Unreachable(cause)) => (cause, false),
            };
            let why = format!("the queue cannot use the NATS server at {place}: {cause}");
            self.slot.explain(why.clone());
            if let Some(report) = first.take_if(|_| is_lasting) {
                _ = report.send(Err(why));
                return;
            }
            if why != logged {
                tracing::warn!("{why}; asynchronous calls are refused until it can");
            }
            (first, logged) = (None, why);
            tokio::time::sleep(pause(attempt)).await;
        }
    }

    fn fall_back(&self, fallback: Fallback, first: Option<oneshot::Sender<Result<(), String>>>) {
        let file = match fallback() {
            Ok(file) => file,
            Err(why) => return self.slot.explain(why),
        };
        match Sqlite::open(&file, self.limits, self.signals.clone()) {
            Ok(sqlite) => {
                self.slot.fill(Arc::new(sqlite));
                self.signals.changed();
            }
            Err(error) => {
                let why = format!("cannot open the database {}: {error}", file.display());
                self.slot.explain(why.clone());
                match first {
                    Some(report) => _ = report.send(Err(why)),
                    None => tracing::error!("{why}"),
                }
            }
        }
    }

    async fn connect(&self) -> Result<(Arc<Nats>, Subscriber), Failure> {
        let watches = Watches::default();
        let client = self.dial(watches.reconnected.clone()).await?;
        // Another server of the cluster may have it.
        let probe = Request::new().timeout(Some(PROBE_TIMEOUT));
        if !client.server_info().jetstream && client.send_request("$JS.API.INFO", probe).await.is_err() {
            return Err(Failure::NoJetStream);
        }
        let version = client.server_info().version;
        // The client's own comparison panics on a number that is too long.
        if version.split('.').map(|number| number.parse().unwrap_or(0_u32)).lt(OLDEST_SERVER) {
            return Err(Failure::Refused(format!("its version is {version}: upgrade it to 2.9 or later")));
        }
        let names = Names { prefix: self.settings.prefix.clone() };
        let events = client.subscribe(names.events()).await;
        let events = events.map_err(|error| Failure::Unreachable(error.to_string()))?;
        let nats = Nats {
            api: Api { client, names: names.clone() },
            names,
            clock: Default::default(),
            limits: self.limits,
            replicas: self.settings.replicas,
            unguarded: (!self.settings.requires_tls()).then(|| self.settings.place()),
            signals: self.signals.clone(),
            watches,
            room: Default::default(),
            changed: Notify::new(),
        };
        match nats.prepare_streams(true).await {
            Ok(()) => {
                nats.read_clock().await;
                Ok((Arc::new(nats), events))
            }
            Err(Unready::Refused(cause)) => Err(Failure::Refused(cause)),
            Err(Unready::Unavailable(error)) => Err(Failure::Unreachable(error.to_string())),
        }
    }

    async fn dial(&self, reconnected: Arc<Notify>) -> Result<Client, Failure> {
        let (place, trouble) = (self.settings.place(), Mutex::new(None));
        let on_event = move |event: Event| {
            let mut trouble = trouble.lock();
            match event {
                Event::Connected if trouble.take().is_some() => {
                    tracing::info!("the queue has reached its NATS server at {place} again");
                    reconnected.notify_waiters();
                }
                Event::Disconnected | Event::ServerError(_) | Event::ClientError(_) => {
                    let text = event.to_string();
                    if trouble.replace(text.clone()).as_ref() != Some(&text) {
                        tracing::warn!("the queue's connection to NATS at {place}: {text}");
                    }
                }
                _ => {}
            }
            async {}
        };
        let options = (self.settings.options().name("qfaas gateway").event_callback(on_event))
            .connection_timeout(CONNECT_TIMEOUT)
            .request_timeout(Some(REQUEST_TIMEOUT))
            .ping_interval(PING)
            .max_reconnects(None)
            .reconnect_delay_callback(
                |attempt| if attempt > 1 { pause(attempt - 2) } else { Duration::ZERO },
            );
        let servers: Vec<_> = self.settings.servers.iter().map(|server| server.address.clone()).collect();
        options.connect(servers).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => Failure::Refused(
                "it refuses the login: check --nats-user and --nats-password-file, or --nats-token-file"
                    .into(),
            ),
            _ if is_about_tls(&error) => {
                Failure::Refused(format!("{error}: check --nats-ca and the server's name"))
            }
            ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
                Failure::Refused(error.to_string())
            }
            _ => Failure::Unreachable(error.to_string()),
        })
    }
}

/// The client files a failed handshake under I/O.
fn is_about_tls(error: &ConnectError) -> bool {
    let inner = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
    error.kind() == ConnectErrorKind::Tls
        || inner.is_some_and(|inner| inner.is::<async_nats::rustls::Error>())
}

fn pause(attempt: usize) -> Duration {
    (FIRST_PAUSE * (1 << attempt.min(8))).min(LONGEST_PAUSE)
}
