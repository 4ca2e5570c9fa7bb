//! Compares the transports, with real gateways, handlers and functions.

mod client;
mod cluster;
mod measure;
mod results;
mod rounds;
pub(crate) mod stack;
mod variant;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use qfaas_api::link::Transport;

use self::results::distinct;
pub use self::results::{Comparison, Row, Settings};
use self::variant::Variant;
pub use self::variant::{Connections, Experiment, Functions};
use crate::line::{self, Line, LineSettings};
use crate::machine::{Machine, Ticks};

const DEFAULT_MTU: u16 = 1500;

pub struct Plan {
    pub experiment: Experiment,
    pub transports: Vec<Transport>,
    pub connections: Vec<Connections>,
    pub rtts: Vec<Duration>,
    pub chains: Vec<usize>,
    pub functions: Functions,
    pub size: usize,
    pub concurrency: usize,
    /// For each row and caller.
    pub samples: usize,
    pub loss_percent: f64,
    /// Naming one asks for the delay line even where there is no delay.
    pub mtu: Option<u16>,
    pub seed: u64,
    pub timeout: Duration,
}

pub struct Progress {
    pub rtt: Duration,
    /// From 0 to 1.
    pub done: f64,
}

impl Plan {
    fn variants(&self) -> Vec<Variant> {
        let connections = match self.experiment {
            Experiment::Transports => distinct(self.connections.iter().copied()),
            Experiment::FirstCall => vec![Connections::Fresh],
            Experiment::Libraries => vec![Connections::Warm],
        };
        let with = |connections| {
            distinct(self.transports.iter().copied()).into_iter().map(move |transport| {
                let uses_requests = self.experiment == Experiment::Libraries && transport != Transport::Quic;
                Variant { transport, connections, uses_requests }
            })
        };
        connections.into_iter().flat_map(with).collect()
    }

    /// None for plain loopback.
    fn line(&self, rtt: Duration) -> Option<LineSettings> {
        let (loss, mtu) = (self.loss_percent / 100.0, self.mtu.unwrap_or(DEFAULT_MTU));
        let wanted = !rtt.is_zero() || loss > 0.0 || self.mtu.is_some();
        wanted.then_some(LineSettings { rtt, loss, mtu, seed: self.seed })
    }

    fn checked(mut self) -> anyhow::Result<Self> {
        self.rtts.sort();
        self.rtts.dedup();
        self.chains.sort();
        self.chains.dedup();
        ensure!(self.chains.first() > Some(&0) && self.concurrency > 0, "there is nothing to measure");
        match self.experiment {
            Experiment::Transports => {}
            Experiment::Libraries => {
                ensure!(self.functions == Functions::Python, "this experiment needs --functions python");
            }
            Experiment::FirstCall => ensure!(
                (self.functions, &self.chains[..], self.concurrency) == (Functions::Native, &[1][..], 1),
                "this experiment needs --functions native --chain 1 --concurrency 1"
            ),
        }
        Ok(self)
    }
}

/// A comparison that has the rights it needs.
pub struct Prepared(Plan);

/// Call this while the process has one thread: it may have to enter a user namespace.
pub fn prepare(plan: Plan) -> anyhow::Result<Prepared> {
    let plan = plan.checked()?;
    if plan.rtts.iter().any(|rtt| plan.line(*rtt).is_some()) {
        line::obtain_rights().map_err(|error| {
            let program = std::env::current_exe().unwrap_or_else(|_| "qfaas".into());
            // `sudo` would drop these from the environment.
            let variables =
                cluster::passed_environment().into_iter().map(|(name, value)| format!("{name}={value}"));
            let variables = Vec::from_iter(variables.map(|assignment| shell_word(&assignment)));
            let sudo = if variables.is_empty() {
                "sudo".into()
            } else {
                format!("sudo env {}", variables.join(" "))
            };
            anyhow!(
                "the delay line needs rights that this user lacks: {error:#}\n\
                 Run this, or measure without delay, loss and MTU (--rtt 0):\n\n  {sudo} {}\n",
                command_line(&program.to_string_lossy())
            )
        })?;
    }
    Ok(Prepared(plan))
}

impl Prepared {
    pub fn run(self, show: impl Fn(Progress) + Sync) -> anyhow::Result<Comparison> {
        let plan = &self.0;
        crate::raise_open_file_limit();
        let (machine, ticks) = (Machine::this(), Ticks::now());
        let total = plan.rtts.len() * plan.chains.len() * plan.variants().len() * plan.samples;
        let taken = AtomicUsize::new(0);
        let (mut rows, mut delay_lines) = (Vec::new(), Vec::new());
        // Each delay has gateways of its own, so that no connection remembers another's round trip.
        for &rtt in &plan.rtts {
            let advance = |samples| {
                let taken = taken.fetch_add(samples, Ordering::Relaxed) + samples;
                show(Progress { rtt, done: taken as f64 / total as f64 });
            };
            advance(0);
            let measure = |line| crate::block_on(measure::measure(plan, rtt, line, advance));
            let line = plan.line(rtt).map(Line::new).transpose()?;
            rows.extend(match &line {
                Some(line) => line.on_gateway_side(|| measure(Some(line)))?,
                None => measure(None)?,
            });
            delay_lines.extend(line.map(Line::finish).transpose()?);
        }
        let settings = Settings {
            command: command_line("qfaas"),
            experiment: plan.experiment,
            functions: plan.functions,
            size_bytes: plan.size,
            concurrency: plan.concurrency,
            samples: plan.samples,
            loss_percent: plan.loss_percent,
            seed: plan.seed,
            environment: cluster::passed_environment(),
        };
        let machine = Machine { stolen_share: ticks.and_then(Ticks::stolen_share_since), ..machine };
        Ok(Comparison { rows, machine, settings, delay_lines })
    }
}

fn command_line(program: &str) -> String {
    let arguments = std::env::args_os().skip(1).map(|argument| shell_word(&argument.to_string_lossy()));
    Vec::from_iter(std::iter::once(shell_word(program)).chain(arguments)).join(" ")
}

/// Quotes less eagerly than `shlex`, which would wrap every list and percentage.
fn shell_word(word: &str) -> String {
    let plain =
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
