//! Which kind of provider the gateway stands before, and with which credentials.
//!
//! Having the provider's authority is what makes it a qfaas provider. Nothing that the network says can
//! undo that, so nobody on the path can talk the gateway into plain text.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use qfaas_gateway::BasicAuth;

use super::Options;
use crate::files::read_pem;
use crate::flags::{DEFAULT_SECRETS, read_login};

const AUTHORITY: &str = "ca.pem";

/// All that it takes to join a qfaas provider.
pub struct Pin {
    pub authority_file: PathBuf,
    pub authority_pem: String,
    pub login: Option<BasicAuth>,
}

/// The user and password in `secret_mount_path`.
pub fn mounted_login(options: &Options) -> anyhow::Result<Option<BasicAuth>> {
    match (&options.gateway.auth.secret_mount_path, options.gateway.auth.basic_auth) {
        (None, Some(false)) => Ok(None),
        (folder, wanted) => {
            read_login(folder.as_deref().unwrap_or(Path::new(DEFAULT_SECRETS)), wanted == Some(true))
        }
    }
}

/// The data folder of a qfaas provider on this machine, if one has run here.
fn local_folder(options: &Options) -> Option<PathBuf> {
    let folder = options.data_dir();
    let is_local = options.provider_url().is_ok_and(|url| url.is_loopback());
    folder.filter(|folder| is_local && folder.join(AUTHORITY).exists())
}

/// The user and password in that folder.
pub fn local_login(options: &Options) -> anyhow::Result<Option<BasicAuth>> {
    local_folder(options).map_or(Ok(None), |folder| read_login(&folder, false))
}

impl Pin {
    /// `None` leaves it open whether the provider is a stock one.
    pub fn configured(options: &Options, login: Option<BasicAuth>) -> anyhow::Result<Option<Self>> {
        let mounted = options.gateway.auth.secret_mount_path.as_ref().map(|folder| folder.join(AUTHORITY));
        match options.provider_ca.clone().or(mounted.filter(|file| file.exists())) {
            Some(file) => Self::read(file, login).map(Some),
            None if options.provider_url()?.is_https() => {
                Self::on_this_machine(options, login).map(Some).context(
                    "an https URL is for a qfaas provider, since a stock one is reached by plain http only",
                )
            }
            None => Ok(None),
        }
    }

    /// For a qfaas provider that no flag vouches for.
    pub fn on_this_machine(options: &Options, login: Option<BasicAuth>) -> anyhow::Result<Self> {
        let url = options.provider_url()?;
        let Some(folder) = local_folder(options) else {
            bail!(
                "the gateway has no way to check a qfaas provider at {url}, and has sent it no password: \
                 copy {AUTHORITY} from the provider's data folder into secret_mount_path, or give it to --provider-ca"
            );
        };
        let login = if login.is_some() { login } else { read_login(&folder, false)? };
        Self::read(folder.join(AUTHORITY), login)
    }

    fn read(authority_file: PathBuf, login: Option<BasicAuth>) -> anyhow::Result<Self> {
        Ok(Self { authority_pem: read_pem("--provider-ca", &authority_file)?, authority_file, login })
    }
}
