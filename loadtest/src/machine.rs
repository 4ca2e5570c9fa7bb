//! What a figure was measured on.

use std::fmt;
use std::fs::read_to_string;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: Option<String>,
    /// Those that this process may use.
    pub cores: usize,
    pub memory_mib: Option<u64>,
    pub system: String,
    /// Over the minute before the run. Figures from a busy machine mean little.
    pub load_average: Option<f64>,
    /// The share of the run in which a virtual machine's host kept its cores waiting.
    pub stolen_share: Option<f64>,
    pub tcp_congestion_control: Option<String>,
    pub qfaas_version: String,
    pub debug_build: bool,
}

impl Machine {
    pub fn this() -> Self {
        let names = rustix::system::uname();
        let first_word = |text: String| text.split_whitespace().next()?.parse::<f64>().ok();
        Self {
            cpu: field("/proc/cpuinfo", "model name"),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_mib: field("/proc/meminfo", "MemTotal").and_then(first_word).map(|kib| kib as u64 / 1024),
            system: [names.sysname(), names.release(), names.machine()]
                .map(|name| name.to_string_lossy())
                .join(" "),
            load_average: read_to_string("/proc/loadavg").ok().and_then(first_word),
            stolen_share: None,
            tcp_congestion_control: read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")
                .ok()
                .map(|name| name.trim().to_owned()),
            qfaas_version: env!("CARGO_PKG_VERSION").to_owned(),
            debug_build: cfg!(debug_assertions),
        }
    }
}

/// The time of all cores since the machine started.
pub struct Ticks {
    total: u64,
    stolen: u64,
}

impl Ticks {
    pub fn now() -> Option<Self> {
        let text = read_to_string("/proc/stat").ok()?;
        // The eighth column is the stolen time, and later ones repeat earlier ones.
        let columns =
            Vec::from_iter(text.split_whitespace().skip(1).take(8).map_while(|it| it.parse::<u64>().ok()));
        Some(Self { total: columns.iter().sum(), stolen: *columns.get(7)? })
    }

    pub fn stolen_share_since(self) -> Option<f64> {
        let now = Self::now().filter(|now| now.total > self.total)?;
        Some(now.stolen.saturating_sub(self.stolen) as f64 / (now.total - self.total) as f64)
    }
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = read_to_string(file).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {}, {}", self.cores, self.cpu.as_deref().unwrap_or("CPU"), self.system)?;
        if let Some(load) = self.load_average {
            write!(f, ", load {load:.1} at the start")?;
        }
        write!(f, "; qfaas {}", self.qfaas_version)?;
        if self.debug_build { f.write_str(", a debug build, which is far slower") } else { Ok(()) }
    }
}
