//! Where a command finds the API's password.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::flags::read_login;

#[derive(clap::Args)]
pub struct Login {
    /// The folder with basic-auth-user and basic-auth-password [default: the data folder]
    #[arg(long, env = "secret_mount_path", value_name = "DIR", global = true)]
    secret_mount_path: Option<PathBuf>,
    /// The API's password. Others can read a command line, so prefer the variable
    #[arg(long, env = "QFAAS_PASSWORD", hide_env_values = true, global = true)]
    password: Option<String>,
    /// The user that --password is for
    #[arg(long, env = "QFAAS_USERNAME", default_value = "admin", value_name = "NAME", global = true)]
    username: String,
}

impl Login {
    /// The header's value, unless no password is to be found. `data_dir` must be the gateway's own.
    pub fn authorization(&self, data_dir: Option<PathBuf>) -> anyhow::Result<Option<String>> {
        let basic =
            |user: &str, password: &str| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
        if let Some(password) = &self.password {
            return Ok(Some(basic(&self.username, password)));
        }
        let Some(folder) = self.secret_mount_path.clone().or(data_dir) else { return Ok(None) };
        let login = read_login(&folder, self.secret_mount_path.is_some())?;
        Ok(login.map(|login| basic(&login.user, &login.password.0)))
    }
}
