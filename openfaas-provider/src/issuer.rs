//! Short-lived credentials, and when to replace them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use qfaas_api::credentials::{Credentials, Identity, SymmetricKey, TicketGrant};
use qfaas_transport::{Authority, CredentialsError, random_key};
use tokio::time::{Instant, sleep_until};

/// Timers stand still while a machine sleeps, and certificates age all the same.
const WALL_CLOCK_CHECK: Duration = Duration::from_secs(5);

pub struct Issuer {
    pub authority: Arc<Authority>,
    pub lifetime: Duration,
}

impl Issuer {
    pub fn for_gateway(&self) -> Result<Credentials, CredentialsError> {
        Ok(self.issue(&Identity::Gateway, "gateway", None)?.0)
    }

    /// Credentials for one process, and what a gateway needs to mint its ticket.
    pub fn for_worker(&self, identity: &Identity) -> Result<(Credentials, TicketGrant), CredentialsError> {
        let key = random_key();
        let (credentials, expires) = self.issue(identity, &identity.to_string(), Some(key.clone()))?;
        Ok((credentials, TicketGrant { key, expires }))
    }

    fn issue(
        &self,
        identity: &Identity,
        holder: &str,
        ticket_key: Option<SymmetricKey>,
    ) -> Result<(Credentials, SystemTime), CredentialsError> {
        let issued = self.authority.issue(identity, self.lifetime)?;
        let credentials = Credentials {
            authority_pem: self.authority.certificate_pem().to_owned(),
            certificate_pem: issued.certificate_pem,
            private_key_pem: issued.private_key_pem,
            ticket_key,
            reset_key: self.authority.reset_key(holder)?,
        };
        Ok((credentials, issued.expires))
    }
}

/// Resolves when a certificate issued at this moment is due for renewal: after a third of its
/// lifetime, which leaves room for one renewal to fail.
pub fn until_renewal(lifetime: Duration) -> impl Future<Output = ()> {
    let (due, due_by_wall_clock) = (Instant::now() + lifetime / 3, SystemTime::now() + lifetime / 3);
    async move {
        while Instant::now() < due && SystemTime::now() < due_by_wall_clock {
            sleep_until(due.min(Instant::now() + WALL_CLOCK_CHECK)).await;
        }
    }
}
