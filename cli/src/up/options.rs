//! The flags of `qfaas up`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use super::HostFlags;
use crate::flags::GatewayFlags;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas up\n  \
    qfaas up -f shop.yml --watch\n  \
    qfaas up --tls-listen 0.0.0.0:8443 --tls-cert fullchain.pem --tls-key key.pem")]
pub struct Options {
    /// The stack file whose functions to run [default: stack.yaml or stack.yml, if there is one]
    #[arg(short, long, env = "QFAAS_FILE")]
    pub file: Option<PathBuf>,

    /// Deploy a function again when its code, the stack file or an environment file is saved
    #[arg(long, env = "QFAAS_WATCH", value_parser = BoolishValueParser::new())]
    pub watch: bool,

    #[command(flatten)]
    pub host: HostFlags,
    #[command(flatten)]
    pub gateway: GatewayFlags,
}
