//! Where the callbacks of queued calls may go.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use qfaas_gateway::{AllowedReceiver, CallbackSettings};
use qfaas_transport::Trust;

use super::values::time_limit;
use crate::files::read_pem;

#[derive(clap::Args)]
#[command(next_help_heading = "Callbacks")]
pub struct Callbacks {
    /// The only receivers, besides public functions: names, *.DOMAIN, addresses, networks, public or *,
    /// each with :PORT or without [default: all but link-local addresses and qfaas itself]
    #[arg(long, env = "QFAAS_CALLBACK_ALLOW", value_delimiter = ',', value_name = "RECEIVER")]
    callback_allow: Vec<AllowedReceiver>,

    /// Trust the authorities in this PEM file, besides the system's
    #[arg(long, env = "QFAAS_CALLBACK_CA", value_name = "FILE")]
    callback_ca: Option<PathBuf>,

    /// How long one attempt at a callback may take [default: 30s]
    #[arg(long, env = "QFAAS_CALLBACK_TIMEOUT", value_name = "DURATION", value_parser = time_limit)]
    callback_timeout: Option<Duration>,
}

impl Callbacks {
    pub fn settings(&self) -> anyhow::Result<CallbackSettings> {
        let mut trust = Trust::System;
        if let Some(file) = &self.callback_ca {
            trust = Trust::SystemAnd(read_pem("--callback-ca", file)?);
            trust
                .connector(b"http/1.1")
                .with_context(|| format!("cannot use --callback-ca {}", file.display()))?;
        }
        let timeout = self.callback_timeout.unwrap_or(CallbackSettings::DEFAULT_TIMEOUT);
        Ok(CallbackSettings::new(self.callback_allow.clone(), trust, timeout))
    }
}
