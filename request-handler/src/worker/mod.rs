//! A worker's life: start the function, serve once it listens, drain, and leave nothing behind.

mod doors;
mod events;

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use qfaas_api::confidential::LABEL;
use qfaas_api::control::{FromHandler, Start, ToHandler};
use qfaas_transport::{Acceptor, Dialer, Keyring, Listener, Server};
use tokio::time::timeout;

pub use self::doors::Doors;
pub use self::events::Events;
use crate::control::{Control, misunderstood};
use crate::failure::{Failure, while_trying};
use crate::gateway_link::GatewayLink;
use crate::incoming::Incoming;
use crate::modes::Function;
use crate::plain::Ports;
use crate::settings::{Role, Settings};
use crate::signals::StopSignals;
use crate::{confidential, process};

const START_MESSAGE_WAIT: Duration = Duration::from_secs(30);
/// Time for the last answers, errors included, to reach the gateway.
const LAST_ANSWERS_WAIT: Duration = Duration::from_secs(1);

pub async fn run(socket: UnixStream) -> Result<(), Failure> {
    let (mut control, mut server) = (Control::new(socket)?, None);
    let (outcome, runtime_dir) = match first_message(&mut control).await {
        Ok(ToHandler::Start(start)) => (live(&mut control, &start, &mut server).await, start.runtime_dir),
        Ok(ToHandler::StartGuest(start)) => {
            (Box::pin(confidential::live(&mut control, &start, &mut server)).await, start.runtime_dir)
        }
        Ok(_) => return Err(report(&mut control, misunderstood("its first message was not the start")).await),
        Err(failure) => return Err(report(&mut control, failure).await),
    };
    leave(&mut control, outcome, &runtime_dir, server).await
}

/// Tells the provider of a failure, and leaves nothing behind.
pub async fn leave(
    control: &mut Control,
    mut outcome: Result<(), Failure>,
    runtime_dir: &Path,
    server: Option<Server>,
) -> Result<(), Failure> {
    if let Err(failure) = outcome {
        outcome = Err(report(control, failure).await);
    }
    process::end_descendants().await;
    Doors::remove(runtime_dir);
    if matches!(outcome, Err(Failure::ProviderGone)) {
        let _ = std::fs::remove_dir(runtime_dir);
    } else if let Some(server) = server {
        let _ = timeout(LAST_ANSWERS_WAIT, server.drain()).await;
    }
    outcome
}

async fn first_message(control: &mut Control) -> Result<ToHandler, Failure> {
    process::take_charge().map_err(while_trying("protect its keys and adopt orphans"))?;
    let silent = |_| misunderstood(&format!("no message came within {START_MESSAGE_WAIT:?}"));
    timeout(START_MESSAGE_WAIT, control.receive()).await.map_err(silent)?
}

async fn report(control: &mut Control, failure: Failure) -> Failure {
    if matches!(failure, Failure::ProviderGone) || control.is_absent() {
        return failure;
    }
    match control.send(&FromHandler::Failed { reason: failure.to_string() }).await {
        Ok(()) => Failure::Reported,
        Err(_) => failure,
    }
}

/// Returns `Ok` after an orderly stop. After a failure, `server` holds what is left to drain.
async fn live(control: &mut Control, start: &Start, server: &mut Option<Server>) -> Result<(), Failure> {
    let settings = Settings::from_environment(Role::Worker)?;
    let stop = StopSignals::new()?;
    let ports = Ports::bind(settings.ports, Role::Worker)?;
    let incoming = Incoming::new(&settings);

    if confidential::is_asked_for() {
        tracing::warn!(
            "the function lacks the label {LABEL}, so it is not attested, whatever its variables say"
        );
    }

    // The function starts first, and everything else happens while it does.
    let (doors, around) = Doors::open(&start.runtime_dir, &ports, settings.logs)?;
    let function = Function::start(settings.function, &around)?;
    let _status = ports.serve_status(&incoming);

    let keyring = Keyring::new(&start.credentials).map_err(while_trying("use its credentials"))?;
    let listener = Listener::bind(start.listen, start.link.transport)
        .map_err(while_trying(format!("listen on {}", start.listen)))?;
    let address = listener.address();
    // From here on no predecessor can have got a call, and the replay guard counts its age from here.
    let acceptor = Acceptor::new(keyring.clone(), start.link);
    let dialer = Dialer::new(keyring.clone(), start.link);
    let gateway = Rc::new(GatewayLink::new(dialer, start.gateway));
    doors.serve(&gateway);

    let mut events = Events { control, keyring: Some(keyring), gateway, is_known: true, stop };
    if events.get_ready(&function, &incoming).await? {
        let serving = listener.serve(acceptor, incoming.clone());
        *server = Some(serving.map_err(while_trying(format!("serve on {address}")))?);
        events.serve(&function, &incoming, address).await?;
    }
    events.wind_down(&function, server.take(), settings.call_limit).await
}
