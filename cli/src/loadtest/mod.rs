//! `qfaas loadtest`.

mod compare;
mod run;

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use qfaas_loadtest::size::{self, MAX_BYTES};

use crate::flags::values;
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

fn body_size(text: &str) -> Result<usize, String> {
    match values::bytes(text) {
        Some(bytes) if bytes <= MAX_BYTES as u64 => Ok(bytes as usize),
        Some(_) => Err(format!("the largest body is {}", size::display(MAX_BYTES))),
        None => Err("write a whole number of bytes (512), or add a unit (16KiB, 1MiB, 2MB)".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_has_the_units_of_every_other_size() {
        let sizes = [
            ("0", 0),
            ("512", 512),
            ("16KiB", 16_384),
            ("16Ki", 16_384),
            ("1m", 1_000_000),
            ("2 MB", 2_000_000),
        ];
        for (text, bytes) in sizes {
            assert_eq!(body_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "MiB", "-1", "1.5MiB", "1GiB", "257MiB", "18446744073709551615k"] {
            assert!(body_size(text).is_err(), "{text:?}");
        }
    }
}
