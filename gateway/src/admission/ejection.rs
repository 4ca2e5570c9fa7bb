//! Taking a replica out of rotation for what it did with a call, and bringing it back.
//!
//! Each step back is a task that ends, so a replica that does well has no timer.

use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, Uri};
use qfaas_api::function::FunctionId;
use qfaas_transport::{Body, Call, CallError, Link, headers};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::{Gate, Slot};
use crate::directory::{Function, Replica};
use crate::metrics::{Fault, Meter};

/// How long a replica that is full of another gateway's calls gets no more than it has of ours.
const FULL_PAUSE: Duration = Duration::from_millis(5);
/// Between two tries of a replica that takes no calls, where no other is left.
const DEAD_PAUSE: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn answered(function: &Function, slot: &Slot<Replica>, response: &Response<Body>) {
    let (status, health) = (response.status(), &slot.replica().load.health);
    // In classic mode, that is the handler's status for a function that hangs.
    let hung = status == StatusCode::REQUEST_TIMEOUT && response.headers().contains_key(headers::ERROR);
    if status.is_server_error() || hung {
        return health.failed();
    }
    health.succeeded();
    if let Some(suspect) = slot.instead_of().filter(|suspect| suspect.load.health.succeeded_elsewhere()) {
        Case::new(function, suspect).eject(Fault::Failing, None);
    }
}

/// The call did not run.
pub(crate) fn turned_away(function: &Function, replica: &Arc<Replica>, link: &Rc<Link>, error: &CallError) {
    let (calls, pause) = match replica.is_full_by(error) {
        true => (replica.load.open().saturating_sub(1), FULL_PAUSE),
        false => (0, DEAD_PAUSE),
    };
    if replica.load.lower_ceiling(calls) {
        let (gate, replica) = (Arc::clone(&function.gate), Arc::clone(replica));
        spawn_local(async move {
            sleep(pause).await;
            replica.load.restore_ceiling();
            gate.serve_line();
        });
    }
    replica.guest.iter().filter(|_| *error != CallError::Rejected).for_each(|guest| guest.doubt());
    if *error != CallError::Rejected && function.state.load().replicas.len() > 1 {
        replica.load.health.failed();
        Case::new(function, replica).eject(Fault::Unreachable, Some(Rc::downgrade(link)));
    }
}

/// The call was sent, and no answer came. A caller may be the cause, so a probe decides.
pub(crate) fn fell_silent(function: &Function, replica: &Arc<Replica>, link: &Rc<Link>) {
    replica.load.health.failed();
    replica.guest.iter().for_each(|guest| guest.doubt());
    if function.state.load().replicas.len() > 1 && replica.load.health.begin_examination() {
        let (case, link) = (Case::new(function, replica), Rc::downgrade(link));
        spawn_local(async move {
            let is_there = responds(&link).await;
            case.replica.load.health.end_examination();
            if !is_there {
                case.eject(Fault::Unreachable, Some(link));
            }
        });
    }
}

struct Case {
    id: FunctionId,
    gate: Arc<Gate<Replica>>,
    meter: Arc<Meter>,
    replica: Arc<Replica>,
}

impl Case {
    fn new(function: &Function, replica: &Arc<Replica>) -> Self {
        let (gate, meter) = (Arc::clone(&function.gate), Arc::clone(&function.meter));
        Self { id: function.id.clone(), gate, meter, replica: Arc::clone(replica) }
    }

    /// With a `link`, it stays out until it answers a probe there, so that no call has to find out.
    fn eject(self, fault: Fault, link: Option<Weak<Link>>) {
        let Self { id, gate, meter, replica } = self;
        if replica.is_gone() || !replica.load.health.eject() {
            return;
        }
        let (address, counted) = (replica.address, meter.traffic.eject(fault));
        tracing::warn!("the replica of function {id} at {address} is out of rotation: {fault}");
        spawn_local(async move {
            // If it was the last one in rotation, all are in again.
            gate.serve_line();
            loop {
                sleep(replica.load.health.next_absence()).await;
                match &link {
                    _ if replica.is_gone() => return,
                    Some(link) if !responds(link).await => {}
                    _ => break,
                }
            }
            tracing::info!("the replica of function {id} at {address} is in rotation again");
            replica.load.health.readmit();
            drop(counted);
            gate.serve_line();
        });
    }
}

/// The handler answers this itself, even when it is full.
async fn responds(link: &Weak<Link>) -> bool {
    let Some(link) = link.upgrade() else { return false };
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = Uri::from_static("/_/health");
    matches!(timeout(PROBE_TIMEOUT, link.send(&mut Call::new(request))).await, Ok(Ok(_)))
}
