//! `qfaas loadtest`.

mod compare;
mod run;

use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output;

const BAR_STEPS: u64 = 1000;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  qfaas loadtest run http://127.0.0.1:8080/function/greet\n  \
    qfaas loadtest compare --report compare.html")]
pub enum Loadtest {
    /// Load any OpenFaaS-compatible gateway, and report latency, errors and transports
    Run(Box<run::Options>),
    /// Measure function chains over QUIC, TLS and plain TCP, side by side on this machine
    Compare(Box<compare::Options>),
    /// Serve as the native function of a comparison
    #[command(hide = true)]
    Function,
    /// Time the start of qfaas-handler
    #[command(hide = true)]
    Startup {
        #[arg(long, default_value_t = 30)]
        samples: usize,
    },
}

impl Loadtest {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(options) => return options.run(),
            Self::Compare(options) => return options.run(),
            Self::Function => qfaas_loadtest::function::serve()?,
            Self::Startup { samples } => {
                output::json(&qfaas_loadtest::startup::measure(samples)?)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A bar on standard error, which draws nothing unless that is a terminal.
struct Bar(ProgressBar);

impl Bar {
    fn new() -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("[{bar:30}] {percent:>3}% {elapsed:>3}  {wide_msg}")?;
        let bar = ProgressBar::new(BAR_STEPS).with_style(style.progress_chars("=> "));
        Ok(Self(bar.with_finish(ProgressFinish::AndClear)))
    }

    fn show(&self, done: f64, message: String) {
        self.0.set_position((done * BAR_STEPS as f64) as u64);
        self.0.set_message(message);
    }
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    match qfaas_api::duration::parse(text) {
        Ok(Duration::ZERO) => Err("it must be longer than zero".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
