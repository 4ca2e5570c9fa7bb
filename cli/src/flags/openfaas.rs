//! OpenFaaS's own variables, each also a flag, and those of qfaas that go with them.

use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::builder::BoolishValueParser;
use qfaas_api::credentials::Secret;
use qfaas_api::duration;
use qfaas_gateway::{BasicAuth, ClientLimits, Guard};
use qfaas_provider::DataFolder;

/// OpenFaaS's default for `secret_mount_path`.
pub const DEFAULT_SECRETS: &str = "/run/secrets";
const USER: &str = "basic-auth-user";
const PASSWORD: &str = "basic-auth-password";

#[derive(clap::Args)]
#[command(next_help_heading = "As in OpenFaaS")]
pub struct Auth {
    /// Whether the API needs the password [default: whenever there is one]
    #[arg(long, env = "basic_auth", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub basic_auth: Option<bool>,

    /// The folder with basic-auth-user and basic-auth-password
    #[arg(long, env = "secret_mount_path", value_name = "DIR")]
    pub secret_mount_path: Option<PathBuf>,

    /// With no password: the public DNS names that the API answers as, or *
    #[arg(long, env = "QFAAS_API_HOSTS", value_delimiter = ',', value_name = "NAME")]
    api_hosts: Vec<String>,
}

impl Auth {
    pub fn guard(&self, login: Option<&BasicAuth>) -> Guard {
        match login.filter(|_| self.basic_auth != Some(false)) {
            Some(login) => Guard::with_password(login),
            None => {
                Guard::without_password(self.api_hosts.iter().map(|name| name.trim().to_owned()).collect())
            }
        }
    }

    /// For whoever runs the functions. It makes a password if it is given none. With the password's file.
    pub fn own(&self, data: &DataFolder) -> anyhow::Result<Option<(BasicAuth, PathBuf)>> {
        let mounted = Path::new(DEFAULT_SECRETS);
        let folder = match (self.basic_auth, &self.secret_mount_path) {
            (Some(false), _) => return Ok(None),
            (_, Some(folder)) => folder,
            (Some(true), None) if mounted.join(PASSWORD).exists() => mounted,
            (_, None) => {
                let (user, password) = data.basic_auth()?;
                return Ok(Some((BasicAuth { user, password }, data.password_file())));
            }
        };
        Ok(read_login(folder, true)?.map(|login| (login, folder.join(PASSWORD))))
    }
}

/// `None` if the folder has neither file, and they are not required.
pub fn read_login(folder: &Path, required: bool) -> anyhow::Result<Option<BasicAuth>> {
    let [user, password] = [USER, PASSWORD].map(|name| {
        let file = folder.join(name);
        match std::fs::read_to_string(&file).map(|text| text.trim_start_matches('\u{feff}').trim().to_owned())
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(text) if text.is_empty() => bail!("{} is empty: fill it in", file.display()),
            read => read.map(Some).with_context(|| format!("cannot read {}", file.display())),
        }
    });
    match (user?, password?) {
        (None, None) if !required => Ok(None),
        (Some(user), Some(password)) => {
            ensure!(!user.contains(':'), "the user name in {} holds a colon", folder.join(USER).display());
            Ok(Some(BasicAuth { user, password: Secret(password) }))
        }
        (user, _) => bail!(
            "{} is missing: set secret_mount_path to the folder with {USER} and {PASSWORD}",
            folder.join(if user.is_none() { USER } else { PASSWORD }).display()
        ),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "As in OpenFaaS")]
pub struct Timeouts {
    /// How long a request's body may take to arrive [default: no limit]
    #[arg(long, env = "read_timeout", value_name = "DURATION", value_parser = duration::parse)]
    read_timeout: Option<Duration>,

    /// How long any answer may take to end [default: no limit but the function's exec_timeout]
    #[arg(long, env = "write_timeout", value_name = "DURATION", value_parser = duration::parse)]
    write_timeout: Option<Duration>,

    /// How long a client may take nothing of its answer, from 1s to 24h [default: 60s]
    #[arg(long, env = "QFAAS_STALL_TIMEOUT", value_name = "DURATION", value_parser = stall_limit)]
    #[arg(help_heading = "Clients")]
    stall_timeout: Option<Duration>,

    /// Connections at once; never more than three quarters of the limit on open files
    #[arg(long, env = "QFAAS_MAX_CONNECTIONS", value_name = "N", help_heading = "Clients")]
    #[arg(value_parser = super::values::count::<NonZeroUsize>)]
    #[arg(default_value_t = ClientLimits::default().connections)]
    max_connections: NonZeroUsize,
}

impl Timeouts {
    /// Zero is no limit, for those of OpenFaaS.
    pub fn with(&self, upstream: Option<Duration>) -> qfaas_gateway::Timeouts {
        let [read, write, upstream] = [self.read_timeout, self.write_timeout, upstream]
            .map(|limit| limit.filter(|limit| !limit.is_zero()));
        let stall = self.stall_timeout.unwrap_or(ClientLimits::default().stall);
        let clients = ClientLimits { connections: self.max_connections, stall };
        qfaas_gateway::Timeouts { read, write, upstream, clients }
    }
}

/// The kernel takes it in milliseconds, as a signed 32-bit number.
fn stall_limit(text: &str) -> Result<Duration, String> {
    let limit = duration::parse(text).map_err(|error| error.to_string())?;
    let possible = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    possible.contains(&limit).then_some(limit).ok_or_else(|| "it must be from 1s to 24h".to_owned())
}

/// What only a gateway has.
#[derive(clap::Args)]
#[command(next_help_heading = "As in OpenFaaS")]
pub struct Calls {
    /// As --write-timeout, but not for a stream of logs
    #[arg(long, env = "upstream_timeout", value_name = "DURATION", value_parser = duration::parse)]
    pub upstream_timeout: Option<Duration>,

    /// Whether a call starts a function that has no replicas
    #[arg(long, env = "scale_from_zero", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_value = "true", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set)]
    pub scale_from_zero: bool,
}
