//! Which NATS servers hold the queue, and how to log in.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use qfaas_api::credentials::Secret;

#[derive(Clone, Debug)]
pub struct NatsSettings {
    /// Of one cluster.
    pub servers: Vec<NatsServer>,
    /// Without it, that of the first URL that has one.
    pub login: Option<NatsLogin>,
    /// With either of these two, TLS is required.
    pub authority: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    /// Of the streams and subjects: letters, digits, `-` and `_`.
    pub prefix: String,
    /// Of a stream that has to be made.
    pub replicas: u8,
}

#[derive(Clone, Debug)]
pub enum NatsLogin {
    Password { user: String, password: Secret<String> },
    Token(Secret<String>),
}

/// Shown without its login.
#[derive(Clone, Debug)]
pub struct NatsServer {
    pub(super) address: ServerAddr,
    login: Option<NatsLogin>,
}

impl FromStr for NatsServer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "write nats://HOST[:PORT] or tls://HOST[:PORT], with USER:PASSWORD@ or TOKEN@ if need be";
        let address: ServerAddr = text.trim().parse().map_err(|_| FORM)?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = address.username().map(|user| match address.password() {
            Some(password) => NatsLogin::Password { user: decode(user), password: Secret(decode(password)) },
            None => NatsLogin::Token(Secret(decode(user))),
        });
        let is_usable = !address.is_websocket() && !address.host().is_empty();
        let mut url = address.into_inner();
        if !is_usable || !matches!(url.path(), "" | "/") {
            return Err(FORM);
        }
        url.set_password(None).and_then(|()| url.set_username("")).map_err(|()| FORM)?;
        Ok(Self { address: ServerAddr::from_url(url).map_err(|_| FORM)?, login })
    }
}

impl fmt::Display for NatsServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host, port) = (self.address.scheme(), self.address.host(), self.address.port());
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
    }
}

impl NatsSettings {
    /// For messages.
    pub fn place(&self) -> String {
        self.servers.iter().map(NatsServer::to_string).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn options(&self) -> ConnectOptions {
        let login =
            self.login.as_ref().or_else(|| self.servers.iter().find_map(|server| server.login.as_ref()));
        let mut options = match login.cloned() {
            Some(NatsLogin::Password { user, password }) => {
                ConnectOptions::with_user_and_password(user, password.0)
            }
            Some(NatsLogin::Token(token)) => ConnectOptions::with_token(token.0),
            None => ConnectOptions::new(),
        };
        if let Some(file) = self.authority.clone() {
            options = options.add_root_certificates(file);
        }
        if let Some((certificate, key)) = self.certificate_and_key.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        options.require_tls(self.requires_tls())
    }

    /// One server of a cluster must not be a way around the TLS that another's URL asks for.
    pub(super) fn requires_tls(&self) -> bool {
        self.authority.is_some()
            || self.certificate_and_key.is_some()
            || self.servers.iter().any(|server| server.address.tls_required())
    }
}
