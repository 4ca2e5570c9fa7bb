//! The flags for what a serving command logs.

use clap::builder::BoolishValueParser;
use tracing::level_filters::LevelFilter;

#[derive(Clone, Copy, Default, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logs {
    /// How each line is written
    #[arg(long, env = "QFAAS_LOG_FORMAT", value_enum, default_value_t, value_name = "FORMAT")]
    pub log_format: LogFormat,

    /// off, error, warn, info, debug or trace [default: QFAAS_LOG, or info]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<LevelFilter>,

    /// Log a line for every request, whatever the level
    #[arg(long, env = "QFAAS_ACCESS_LOG", value_parser = BoolishValueParser::new())]
    pub access_log: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
