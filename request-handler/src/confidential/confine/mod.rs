//! Keeps function code from getting reports, with which it could make any claim in the handler's name.
//!
//! It runs as another user, which closes the devices and the handler's memory. The agent's port is open
//! to every user, so the handler's serving thread closes it to itself, and so to all that it starts.

#[cfg(target_os = "linux")]
mod ports;
#[cfg(target_os = "linux")]
mod trial;

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::process::User;

/// Where this guest may give out reports.
pub struct Ways {
    pub agent: Option<SocketAddr>,
    pub tsm_dir: Option<PathBuf>,
    pub device: Option<PathBuf>,
}

pub struct Confinement {
    /// `None` leaves the function with the handler's user.
    pub user: Option<User>,
    /// Why function code could get a report all the same.
    pub gap: Option<String>,
}

/// Does as much as this system allows, for good. Call it on the thread that will start the function.
#[cfg(target_os = "linux")]
pub fn confine(ways: &Ways, user: User) -> Confinement {
    use self::trial::Finding;

    let closed = ports::close(ways.agent).map_err(|cause| {
        format!(
            "the attestation agent's port can't be closed to it, which takes Linux 6.7 with Landlock: {cause}"
        )
    });
    if user.uid == rustix::process::geteuid().as_raw() {
        return Confinement { user: None, gap: Some("it runs as the handler's own user".to_owned()) };
    }
    // A port that could not be closed is not tried, so that the agent gets no stray connection.
    match trial::run(ways, user, closed.is_ok()) {
        Ok(()) => Confinement { user: Some(user), gap: closed.err() },
        Err(Finding::Open(gap)) => Confinement { user: Some(user), gap: Some(gap) },
        Err(Finding::SameUser(error)) => {
            let gap = format!("the handler can't start it as user {}, which takes root: {error}", user.uid);
            Confinement { user: None, gap: Some(gap) }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn confine(_: &Ways, _: User) -> Confinement {
    Confinement { user: None, gap: Some("the handler confines functions only on Linux".to_owned()) }
}
