//! A worker in a Kubernetes pod. It has a container of its own, so that the function's never holds a key,
//! and the kubelet does what a provider would: it starts the function, probes it and restarts it.

mod keys;
mod status;
pub mod tools;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;

use qfaas_api::pod::{KEYS_DIR, OUTGOING_PORT, RUN_DIR, STATE_DIR, UID_VARIABLE, WORKER_PORT};
use qfaas_transport::{Acceptor, Dialer, Keyring, Listener};
use tokio::task::spawn_local;

use self::keys::Mount;
use crate::control::Control;
use crate::failure::{Failure, while_trying};
use crate::gateway_link::GatewayLink;
use crate::incoming::Incoming;
use crate::modes::Function;
use crate::plain::Ports;
use crate::settings::{Role, Settings};
use crate::signals::StopSignals;
use crate::worker::{Doors, Events};
use crate::{log, process};

pub async fn run() -> Result<(), Failure> {
    process::take_charge().map_err(while_trying("protect its keys"))?;
    let stop = StopSignals::new()?;
    let settings = Settings::from_environment(Role::Worker)?;
    let uid = std::env::var(UID_VARIABLE).map_err(while_trying(format!("read {UID_VARIABLE}")))?;
    let mount = Mount::open(Path::new(KEYS_DIR), Path::new(STATE_DIR), uid);
    let keys = mount.read().map_err(while_trying(format!("read its keys in {KEYS_DIR}")))?;
    let keyring = Keyring::new(&keys.credentials).map_err(while_trying("use its credentials"))?;
    let link = keys.link;

    let ports = Ports::bind(settings.ports, Role::Worker)?;
    let incoming = Incoming::new(&settings);
    let (doors, around) = Doors::open_to_pod(Path::new(RUN_DIR), OUTGOING_PORT, &ports, settings.logs)?;
    let function = Function::start(settings.function, &around)?;
    let _status = status::serve(ports, &incoming)?;

    // The pod's address is of the family that the cluster's Services have.
    let listen = match keys.gateways {
        SocketAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, WORKER_PORT)),
        SocketAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, WORKER_PORT)),
    };
    let listener =
        Listener::bind(listen, link.transport).map_err(while_trying(format!("listen on {listen}")))?;
    let serving = listener.serve(Acceptor::new(keyring.clone(), link), incoming.clone());
    let server = serving.map_err(while_trying(format!("serve on {listen}")))?;
    let gateway = Rc::new(GatewayLink::new(Dialer::new(keyring.clone(), link), None));
    gateway.roam(keys.gateways, keyring.clone(), link);
    doors.serve(&gateway);
    spawn_local(mount.keep_renewed(keys, keyring, gateway.clone()));
    log::note(format_args!("Taking calls from gateways on port {WORKER_PORT}, by {}", link.transport));

    let control = &mut Control::absent();
    let mut events = Events { control, keyring: None, gateway, is_known: true, stop };
    if events.get_ready(&function, &incoming).await? {
        events.serve(&function, &incoming, listen).await?;
    }
    events.wind_down(&function, Some(server), settings.call_limit).await
}
