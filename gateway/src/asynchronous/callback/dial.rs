//! Making a connection to an address that the policy has passed.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use boring::ssl::SslConnector;
use boring::x509::X509VerifyError;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use qfaas_transport::Trust;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::holder::{Holder, Holders};
use super::pool::Connection;
use super::{Refusal, Undelivered};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The start that each address has on the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

pub(super) struct Dialer {
    trust: Trust,
    /// Made when it is first needed, since the system's authorities take time and memory.
    tls: OnceLock<Result<SslConnector, String>>,
    holders: Arc<Holders>,
}

impl Dialer {
    pub fn new(trust: Trust) -> Self {
        Self { trust, tls: OnceLock::new(), holders: Arc::default() }
    }

    /// `may_be_function` picks the addresses at which a function of this machine could listen.
    pub async fn dial(
        &self,
        addresses: &[SocketAddr],
        tls_name: Option<&str>,
        may_be_function: impl Fn(SocketAddr) -> bool,
    ) -> Result<Connection, Undelivered> {
        let doubted = addresses.iter().find(|address| may_be_function(**address)).map(SocketAddr::port);
        let was_free = self.refuse_function(doubted).await? == Holder::Nobody;
        let (stream, address) = connect(addresses).await?;
        // A function may have taken the port in between.
        self.refuse_function(doubted.filter(|_| was_free)).await?;
        let started = match tls_name {
            None => Connection::start(stream, address, None).await,
            Some(name) => Connection::start(self.secure(stream, name).await?, address, tls_name).await,
        };
        started.map_err(Undelivered::broken)
    }

    async fn refuse_function(&self, port: Option<u16>) -> Result<Holder, Undelivered> {
        let Some(port) = port else { return Ok(Holder::Other) };
        let holders = Arc::clone(&self.holders);
        match tokio::task::spawn_blocking(move || holders.of(port)).await.unwrap_or(Holder::Unknown) {
            Holder::Function => Err(Refusal::Closed("a function's own port").into()),
            Holder::Unknown => Err(Undelivered::for_now(format_args!(
                "the gateway cannot see whether port {port} of its machine is a function's. \
                 Add the receiver to QFAAS_CALLBACK_ALLOW as ADDRESS:PORT"
            ))),
            holder => Ok(holder),
        }
    }

    async fn secure(
        &self,
        stream: TcpStream,
        name: &str,
    ) -> Result<tokio_boring::SslStream<TcpStream>, Undelivered> {
        let connector =
            self.tls.get_or_init(|| self.trust.connector(b"http/1.1").map_err(|error| error.to_string()));
        let settings =
            connector.as_ref().map_err(Undelivered::broken)?.configure().map_err(Undelivered::broken)?;
        tokio_boring::connect(settings, name, stream).await.map_err(|error| {
            match error.ssl().map(|ssl| ssl.verify_result()) {
                // An invalid call is BoringSSL's word for a handshake that never got to a certificate.
                Some(Err(verdict)) if verdict != X509VerifyError::INVALID_CALL => {
                    Undelivered::for_now(format_args!(
                        "the receiver's certificate is not trusted: {verdict}. \
                         Mend it, or name its authority in QFAAS_CALLBACK_CA"
                    ))
                }
                _ => Undelivered::for_now(
                    "the receiver did not finish a TLS handshake. Check that it speaks HTTPS",
                ),
            }
        })
    }
}

/// The first address to answer.
async fn connect(addresses: &[SocketAddr]) -> Result<(TcpStream, SocketAddr), Undelivered> {
    let attempt = |address: SocketAddr| async move {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        Ok::<_, std::io::Error>((stream, address))
    };
    let mut waiting = addresses[..addresses.len().min(MAX_ADDRESSES)].iter();
    let (mut open, mut first_failure) = (FuturesUnordered::new(), None);
    loop {
        open.extend(waiting.next().copied().map(attempt));
        tokio::select! {
            outcome = open.next() => match outcome {
                Some(Ok(connected)) => return Ok(connected),
                Some(Err(error)) => first_failure = first_failure.or(Some(error)),
                None => break,
            },
            () = sleep(STAGGER), if waiting.len() > 0 => {}
        }
    }
    let cause = first_failure.map_or_else(|| "it has no address".to_owned(), |error| error.to_string());
    Err(Undelivered::for_now(format_args!("cannot connect to the receiver: {cause}. Check that it runs")))
}
