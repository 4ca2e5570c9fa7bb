//! A confidential worker's life: make keys, listen, be attested, get the secrets, and only then start the
//! function. In a real guest no provider is at hand, and the environment says all that one would.

mod attester;
mod confine;
mod secrets;
mod settings;

use std::cell::RefCell;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::rc::Rc;
use std::{fs, io};

use qfaas_api::confidential::{ClaimedState, Claims, Provision};
use qfaas_api::control::{FromHandler, GuestStart};
use qfaas_api::guest::{MEMORY_FOLDER, SECRETS_DIR};
use qfaas_attestation::configuration_digest;
use qfaas_attestation::source::Source;
use qfaas_transport::{Acceptor, Dialer, Guest, Keyring, Listener, Server, random_key};
use tokio::sync::Notify;

use self::attester::Attester;
use self::confine::{Confinement, confine};
use self::secrets::Secrets;
use self::settings::GuestSettings;
pub use self::settings::is_asked_for;
use crate::control::Control;
use crate::failure::{Failure, while_trying};
use crate::gateway_link::GatewayLink;
use crate::incoming::Incoming;
use crate::modes::Function;
use crate::plain::Ports;
use crate::settings::{Role, Settings};
use crate::signals::StopSignals;
use crate::worker::{self, Doors, Events};
use crate::{log, process};

/// With no provider.
pub async fn run_alone() -> Result<(), Failure> {
    process::take_charge().map_err(while_trying("protect its keys and adopt orphans"))?;
    let runtime_dir = Path::new(MEMORY_FOLDER).join(format!("qfaas-{}", hex::encode(&random_key().0[..8])));
    let start = settings::start_from_environment(runtime_dir.clone())?;
    let made = fs::DirBuilder::new().mode(0o700).create(&runtime_dir);
    made.map_err(while_trying(format!("make a folder in {MEMORY_FOLDER}")))?;
    let (mut control, mut server) = (Control::absent(), None);
    let outcome = live(&mut control, &start, &mut server).await;
    let outcome = worker::leave(&mut control, outcome, &runtime_dir, server).await;
    let _ = fs::remove_dir(runtime_dir);
    outcome
}

/// Returns `Ok` after an orderly stop. After a failure, `server` holds what is left to drain.
pub async fn live(
    control: &mut Control,
    start: &GuestStart,
    server: &mut Option<Server>,
) -> Result<(), Failure> {
    let GuestSettings { source, ways, user, log_in_errors, gateway_service } =
        GuestSettings::from_environment()?;
    let mut settings = Settings::from_environment(Role::Worker)?;
    settings.logs.quoted_in_errors = log_in_errors;
    let stop = StopSignals::new()?;
    let ports = Ports::bind(settings.ports, Role::Worker)?;
    let incoming = Incoming::new(&settings);
    if matches!(source, Source::Simulated(_)) {
        log::note(format_args!(
            "Attestation is simulated: it proves nothing, and nothing here is confidential"
        ));
    }
    let attester = Attester::start(source).map_err(while_trying("start a thread"))?;
    let Confinement { user, gap } = confine(&ways, user);
    if let Some(gap) = &gap {
        tracing::warn!(
            "the function is not confined, and runs only if a gateway's policy allows that: {gap}"
        );
    }

    let secrets =
        Secrets::create(&start.runtime_dir, user).map_err(while_trying("make a folder for secrets"))?;
    let secrets_dir =
        place_for_secrets(secrets.folder()).map_err(while_trying(format!("use {SECRETS_DIR}")))?;
    let (doors, mut around) = Doors::open(&start.runtime_dir, &ports, settings.logs)?;
    around.variables.push((SECRETS_DIR, secrets_dir.into()));
    if let Some(user) = user {
        chown(doors.socket_path(), Some(user.uid), Some(user.gid))
            .map_err(while_trying("share its socket"))?;
        // A socket's path that the function may write could lead the handler anywhere.
        (around.user, around.socket) = (Some(user), None);
    }
    let _status = ports.serve_status(&incoming);

    let keyring = Keyring::for_guest(&start.authority_pem, start.id.clone(), start.revision)
        .map_err(while_trying("make its keys"))?;
    let listener = Listener::bind(start.listen, start.link.transport)
        .map_err(while_trying(format!("listen on {}", start.listen)))?;
    let address = listener.address();
    let claims = Claims {
        state: ClaimedState::Bound,
        function: start.id.clone(),
        revision: start.revision,
        configuration: configuration_digest(|name| std::env::var_os(name)),
        unisolated: gap,
    };
    let desk = Rc::new(Desk { claims, attester, secrets: Some(secrets).into(), provisioned: Notify::new() });
    let _wipe = Wipe(desk.clone());
    let serving =
        listener.serve_guest(Acceptor::new(keyring.clone(), start.link), incoming.clone(), desk.clone());
    *server = Some(serving.map_err(while_trying(format!("serve on {address}")))?);
    let gateway = Rc::new(GatewayLink::new(Dialer::new(keyring.clone(), start.link), start.gateway));
    doors.serve(&gateway);
    log::note(format_args!("Waiting at {address} for a gateway to attest this worker"));
    control.send(&FromHandler::Listening { address }).await?;

    let mut events = Events { control, keyring: None, gateway, is_known: false, stop };
    if events.awaiting(desk.provisioned.notified()).await?.is_none() {
        return Ok(());
    }
    let function = Function::start(settings.function, &around)?;
    events.is_known = true;
    if let Some(service) = gateway_service {
        events.gateway.roam(service, keyring, start.link);
    }
    if events.get_ready(&function, &incoming).await? {
        events.serve(&function, &incoming, address).await?;
    }
    events.wind_down(&function, server.take(), settings.call_limit).await
}

/// A guest's own file system can have them where OpenFaaS puts them, by a link.
fn place_for_secrets(folder: &Path) -> io::Result<PathBuf> {
    let Some(place) = std::env::var_os(SECRETS_DIR).filter(|it| !it.is_empty()).map(PathBuf::from) else {
        return Ok(folder.to_owned());
    };
    fs::DirBuilder::new().recursive(true).mode(0o755).create(place.parent().unwrap_or(&place))?;
    // An earlier handler's link, or an image's empty folder.
    let _ = if place.is_symlink() { fs::remove_file(&place) } else { fs::remove_dir(&place) };
    symlink(folder, &place)?;
    Ok(place)
}

/// What gateways deal with, before and beside their calls.
struct Desk {
    claims: Claims,
    attester: Attester,
    /// `None` once the worker ends.
    secrets: RefCell<Option<Secrets>>,
    provisioned: Notify,
}

type Answer<'a, T> = Pin<Box<dyn Future<Output = Result<T, String>> + 'a>>;

impl Guest for Desk {
    fn claims(&self) -> Claims {
        self.claims.clone()
    }

    fn evidence(&self, report_data: [u8; 64]) -> Answer<'_, Vec<u8>> {
        Box::pin(async move {
            let evidence = self.attester.evidence(report_data).await;
            let evidence = evidence.inspect_err(|cause| tracing::warn!("{cause}"))?;
            serde_json::to_vec(&evidence).map_err(|error| error.to_string())
        })
    }

    fn provision(&self, provision: Provision) -> Answer<'_, ()> {
        Box::pin(async move {
            let mut secrets = self.secrets.borrow_mut();
            let kept = secrets.as_mut().ok_or("the worker is stopping")?.replace(provision);
            kept.map_err(|error| format!("the handler can't keep the secrets: {error}"))?;
            self.provisioned.notify_one();
            Ok(())
        })
    }
}

/// Removes the secrets when the worker ends, though a connection may still hold the desk.
struct Wipe(Rc<Desk>);

impl Drop for Wipe {
    fn drop(&mut self) {
        self.0.secrets.take();
    }
}
