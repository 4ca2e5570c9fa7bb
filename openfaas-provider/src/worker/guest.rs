//! The talk with a confidential worker. It gets no keys and no secrets from here, and is ready only
//! once a gateway has attested it.

use std::net::SocketAddr;

use qfaas_api::confidential::Guest;
use qfaas_api::control::{FromHandler, GuestStart, ToHandler};
use qfaas_api::secret::SecretId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{Change, Ending, Worker, misunderstood, never_ready};
use crate::backend::{Site, Turn};
use crate::control::Control;

const NO_GATEWAY: &str = "no gateway has joined, or none can reach the worker";

/// A confidential worker that listens, and waits to hear what the gateways make of it.
pub struct Candidate {
    pub guest: Guest,
    pub secrets: Vec<SecretId>,
    pub standing: watch::Sender<Standing>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// With what holds the attestation up, if a gateway has said.
    Undecided(Option<String>),
    /// By these gateways, where they run apart.
    Attested(Vec<SocketAddr>),
    Refused(String),
}

impl Standing {
    /// Only a gateway that has attested a worker takes its calls.
    fn gateway(&self, preferred: Option<SocketAddr>) -> Option<SocketAddr> {
        match self {
            Self::Attested(gateways) if preferred.is_none_or(|it| !gateways.contains(&it)) => {
                gateways.first().copied().or(preferred)
            }
            _ => preferred,
        }
    }
}

impl Worker {
    /// Talks to the handler until it leaves. An error is the reason to kill it.
    pub(super) async fn converse_with_guest(
        &self,
        control: &mut Control,
        Site { listen, runtime_dir, configuration, .. }: Site,
        turn: Turn,
        secrets: &[SecretId],
    ) -> Result<Ending, String> {
        let (plan, serial) = (&self.plan, self.serial);
        let mut preferred = self.commons.gateway.clone();
        let mut gateway = *preferred.borrow_and_update();
        let start = GuestStart {
            authority_pem: self.commons.issuer.authority.certificate_pem().to_owned(),
            id: plan.id.clone(),
            revision: plan.revision,
            link: self.commons.link,
            listen,
            gateway,
            runtime_dir,
        };
        // A handler that cannot be written to has gone, and reading from it tells why.
        let _ = control.send(&ToHandler::StartGuest(start)).await;

        let limit = plan.settings.start_timeout;
        let mut deadline = Some(Instant::now() + limit);
        let mut standing = Standing::Undecided(None);
        let (sender, mut standings) = watch::channel(standing.clone());
        let mut turn = Some(turn);
        loop {
            tokio::select! {
                biased;
                message = control.receive() => match message {
                    None => return Ok(Ending::Leaves(None)),
                    Some(Ok(FromHandler::Failed { reason })) => return Ok(Ending::Leaves(Some(reason))),
                    Some(Ok(FromHandler::Listening { address })) => {
                        drop(turn.take());
                        let (revision, configuration) = (plan.revision, configuration.clone());
                        let guest = Guest { serial, revision, address, configuration, secrets_version: 0 };
                        let (secrets, standing) = (secrets.to_vec(), sender.clone());
                        self.report(Change::Listening(Candidate { guest, secrets, standing }));
                    }
                    Some(Ok(FromHandler::Ready { address })) => self.admit(address),
                    Some(Ok(FromHandler::Unready)) => self.withdraw(Change::Down),
                    Some(Ok(FromHandler::Stopping { fault })) => self.let_go(fault),
                    Some(Ok(FromHandler::Renewed | FromHandler::Pong | FromHandler::Unknown)) => {}
                    Some(Err(error)) => return Err(misunderstood(&error)),
                },
                Ok(()) = standings.changed() => {
                    let latest = standings.borrow_and_update().clone();
                    if std::mem::discriminant(&latest) != std::mem::discriminant(&standing) {
                        deadline = Some(Instant::now() + limit);
                    }
                    let was_attested = matches!(std::mem::replace(&mut standing, latest), Standing::Attested(_));
                    if let Standing::Refused(cause) = &standing {
                        // Another guest may have taken the address, and it needs a record of its own.
                        if was_attested && plan.settings.guest_address.is_some() {
                            return Err(cause.clone());
                        }
                        self.report(Change::Blocked(cause.clone()));
                    }
                }
                // The same address again is a gateway that has restarted.
                Ok(()) = preferred.changed() => gateway = None,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    match &standing {
                        _ if turn.is_some() => return Err(format!("the handler did not listen within {limit:?}")),
                        Standing::Attested(_) => return Err(never_ready(&plan.settings)),
                        // Another guest may fare better, on another machine.
                        Standing::Refused(cause) => return Err(cause.clone()),
                        Standing::Undecided(cause) => {
                            let problem = format!("it was not attested within {limit:?}");
                            match cause {
                                Some(cause) => return Err(format!("{problem}: {cause}")),
                                // The worker is not at fault, and is ready for the first gateway to come.
                                None => self.report(Change::Blocked(format!("{problem}: {NO_GATEWAY}"))),
                            }
                        }
                    }
                    deadline = None;
                }
            }
            let wanted = standing.gateway(*preferred.borrow());
            if let Some(address) = wanted.filter(|_| wanted != gateway) {
                gateway = wanted;
                let _ = control.send(&ToHandler::Gateway { address }).await;
            }
            if let (Some(address), Standing::Attested(_)) = (self.address.get(), &standing) {
                deadline = None;
                self.report(Change::Serving(self.replica(address, None)));
            }
        }
    }
}
