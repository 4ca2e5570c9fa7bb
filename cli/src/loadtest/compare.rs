//! `qfaas loadtest compare`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::value_parser;
use qfaas_api::duration;
use qfaas_api::link::Transport;
use qfaas_loadtest::compare::{self, Comparison, Connections, Experiment, Functions, Plan, Progress};
use qfaas_loadtest::report;

use super::{Bar, body_size};
use crate::flags::values::time_limit;
use crate::output;
use crate::terminal;

/// Under a second, which a bare number such as `--rtt 1` would mean.
const MAX_RTT: Duration = Duration::from_millis(500);
const MAX_LOSS_PERCENT: f64 = 50.0;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas loadtest compare\n  \
    qfaas loadtest compare --rtt 0,1ms --report compare.html")]
pub struct Options {
    /// Round-trip times between the gateway and its workers; 0 is plain loopback
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "0,0.5ms,1ms,3ms", value_parser = rtt)]
    rtt: Vec<Duration>,
    /// Lengths of chain: so many functions, each calling the next through the gateway
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1,2,4,6")]
    #[arg(value_parser = value_parser!(u8).range(1..=32))]
    chain: Vec<u8>,
    /// What the functions are written in: native or python
    #[arg(long, value_name = "KIND", default_value = "native")]
    functions: Functions,
    /// The body that goes down the chain and comes back, such as 512, 16KiB or 1MiB
    #[arg(long, default_value = "64", value_parser = body_size)]
    size: usize,
    /// The share of packets lost in each direction, such as 1%
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = loss)]
    loss: f64,
    /// The delay line's MTU; naming it also sends --rtt 0 across the line [default: 1500]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u16).range(1280..))]
    mtu: Option<u16>,
    /// Callers at once
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// Calls that each caller measures for each row
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    samples: u32,
    /// How long one call may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time_limit)]
    timeout: Duration,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write a self-contained HTML page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    // These serve the project's own benchmarks, and may change.
    #[arg(long, hide = true, default_value = "transports")]
    experiment: Experiment,
    #[arg(long, hide = true, value_delimiter = ',', default_value = "quic,tls,tcp")]
    transport: Vec<Transport>,
    #[arg(long, hide = true, value_delimiter = ',', default_value = "fresh,warm")]
    connections: Vec<Connections>,
    /// Fixes the order of turns and the sequence of losses
    #[arg(long, hide = true, default_value_t = 1)]
    seed: u64,
    /// Write each plot as an SVG file in this folder
    #[arg(long, hide = true)]
    plots: Option<PathBuf>,
    /// Measure nothing, and present the results in this JSON file
    #[arg(long, hide = true)]
    from: Option<PathBuf>,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(path) = &self.report {
            check_writable(path).with_context(|| format!("cannot write --report {}", path.display()))?;
        }
        let comparison = match &self.from {
            Some(path) => {
                read(path).with_context(|| format!("cannot read results from {}", path.display()))?
            }
            None => self.measure()?,
        };
        let text = report::comparison_text(&comparison);
        let printed = if self.json { output::json(&comparison) } else { output::line(text) };
        if let Some(path) = &self.report {
            write(path, &report::page(&comparison)?)?;
            terminal::complain(format_args!("The report is in {}", path.display()));
        }
        if let Some(folder) = &self.plots {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            for figure in report::figures(&comparison)? {
                write(&folder.join(format!("{}.svg", figure.name)), &figure.svg)?;
            }
        }
        ensure!(comparison.rows.iter().all(|row| row.samples > 0), "in some rows, every call failed");
        printed.map(|()| ExitCode::SUCCESS)
    }

    fn measure(&self) -> anyhow::Result<Comparison> {
        let prepared = compare::prepare(Plan {
            experiment: self.experiment,
            transports: self.transport.clone(),
            connections: self.connections.clone(),
            rtts: self.rtt.clone(),
            chains: self.chain.iter().copied().map(usize::from).collect(),
            functions: self.functions,
            size: self.size,
            concurrency: self.concurrency.into(),
            samples: self.samples as usize,
            loss_percent: self.loss,
            mtu: self.mtu,
            seed: self.seed,
            timeout: self.timeout,
        })?;
        let bar = Bar::new()?;
        prepared.run(move |Progress { rtt, done }| bar.show(done, format!("round trip {rtt:?}")))
    }
}

/// Finds a bad path before the minutes of measuring, and leaves the path as it was.
fn check_writable(path: &Path) -> std::io::Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) if path.exists() => File::options().append(true).open(path).map(drop),
        Err(error) => Err(error),
    }
}

fn read(path: &Path) -> anyhow::Result<Comparison> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn rtt(text: &str) -> Result<Duration, String> {
    let rtt = duration::parse(text).ok().filter(|rtt| *rtt <= MAX_RTT);
    rtt.ok_or_else(|| format!("write 0, or a time of up to {MAX_RTT:?} with its unit, such as 0.5ms"))
}

fn loss(text: &str) -> Result<f64, String> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let percent = percent.filter(|percent| (0.0..=MAX_LOSS_PERCENT).contains(percent));
    percent.ok_or_else(|| format!("write a percentage from 0 to {MAX_LOSS_PERCENT}, such as 1%"))
}
