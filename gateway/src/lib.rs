//! The gateway: it takes calls from outside and from workers, and gives each to a replica.
//!
//! Each thread has its own listeners and its own links to workers, so a call never changes threads.
//! Threads share only the directory of functions, its counts of calls, and the tickets.

mod access_log;
mod admission;
mod api;
mod asynchronous;
mod balance;
mod beacon;
mod confidential;
mod context;
mod dashboard;
pub mod diagnosis;
mod directory;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod invoke;
mod lifecycle;
mod live;
mod metrics;
mod pipeline;
mod ports;
mod provider_port;
mod public;
mod qlog;
mod remote;
mod router;
mod scale;
mod screen;
mod stamp;
mod stock;
mod target;
mod thread;
mod timeouts;
mod upstream;
mod wake;
mod web_client;

pub use access_log::ACCESS_LOG;
pub use api::{BasicAuth, Guard};
pub use asynchronous::callback::{AllowedReceiver, CallbackSettings};
pub use asynchronous::{AsyncSettings, AsyncSetup, Backoff, Retries};
pub use confidential::{Attesting, PolicyFile, REPORT_LIMIT};
pub use dashboard::{DashboardOrigin, DashboardPlace};
pub use lifecycle::{Gateway, Rules, Setup, StartError};
pub use ports::{Addresses, BindError, Bound, Config};
pub use provider_port::{PortConfig, ProviderPort};
pub use public::{CertificateError, ClientLimits, PublicCertificate};
pub use remote::{JoinError, RemoteProvider};
pub use stock::StockProvider;
pub use timeouts::Timeouts;
pub use upstream::{Apart, ApiRelay, ProviderUrl};
pub use web_client::WebClient;
