//! Connections for calls to a guest, which resume an attested one or fail.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use boring::ssl::{SslAlert, SslContext, SslRef, SslSession, SslVerifyError, SslVerifyMode};
use parking_lot::Mutex;

use super::Record;
use crate::identity::Protocol;
use crate::link::Ticket;
use crate::{BoxError, tls};

/// A certificate is shown only by a peer that has declined the ticket. If that handshake were to end,
/// quiche would send the early data again by itself, to a peer that has proved nothing.
pub(crate) fn only_resume(ssl: &mut SslRef, record: &Arc<Record>, protocol: Protocol) {
    let record = Arc::clone(record);
    ssl.set_custom_verify_callback(SslVerifyMode::PEER, move |_| {
        record.drop_tickets(protocol);
        Err(SslVerifyError::Invalid(SslAlert::BAD_CERTIFICATE))
    });
}

pub(crate) async fn resume_tls(
    context: &SslContext,
    address: SocketAddr,
    record: &Arc<Record>,
    keepalive: Duration,
) -> Result<Rc<tls::Line>, BoxError> {
    match try_to_resume(context, address, record, keepalive).await? {
        Ok(line) => Ok(line),
        // If the ticket was declined, this waits for a new attestation.
        Err(_) => try_to_resume(context, address, record, keepalive).await?,
    }
}

/// The inner error is the handshake's.
async fn try_to_resume(
    context: &SslContext,
    address: SocketAddr,
    record: &Arc<Record>,
    keepalive: Duration,
) -> Result<Result<Rc<tls::Line>, BoxError>, BoxError> {
    // First, so that a dead guest is noticed without a wait for tickets.
    let tcp = tls::connect(address).await?;
    let mut loan = record.lend(Protocol::Tls).await?.ok_or("there is no ticket for it")?;
    let (pass, Ticket { session, expires, .. }) =
        (loan.pass.clone(), loan.spend().ok_or("the ticket is spent")?);
    let loan = Mutex::new(Some(loan));
    let sink = move |_: &SslRef, session: SslSession| {
        if let Some(loan) = loan.lock().take() {
            loan.repay(session.to_der().ok().map(|session| Ticket::new(session.into(), expires)));
        }
    };
    let mut ssl = tls::new_client(context, Box::new(sink))?;
    only_resume(&mut ssl, record, Protocol::Tls);
    let session = SslSession::from_der(&session)?;
    // SAFETY: the session was just parsed, so no other context has used it.
    unsafe { ssl.set_session(&session) }?;
    Ok(match tls::handshake(ssl, tcp).await {
        Ok(stream) => Ok(tls::Line::start(stream, expires, keepalive, Some(pass)).await?),
        Err(error) => Err(error),
    })
}
