//! The delay line, on Linux.

mod calibration;
mod forwarder;
mod namespace;
mod queue;
mod tun;

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use rustix::thread::CapabilitySet;

use self::calibration::{Echo, corrected_hold};
use self::forwarder::{Conditions, Forwarder};
use self::namespace::Namespace;
use self::tun::Tun;
use super::{GATEWAY_ADDRESS, LineReport, LineSettings, WORKER_ADDRESS};
use crate::statistics::{Latencies, milliseconds};

const CALIBRATION_BURSTS: usize = 5;

/// Makes sure that this process can build a line. Call it before any thread starts.
pub fn obtain_rights() -> anyhow::Result<()> {
    tun::open_device_file().with_context(|| format!("cannot open {}", tun::DEVICE_FILE))?;
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    if !rustix::thread::capabilities(None)?.effective.contains(needed) {
        namespace::enter_user_namespace().context("cannot make a user namespace")?;
    }
    make_end(GATEWAY_ADDRESS, WORKER_ADDRESS, 1500).map(drop)
}

pub struct Line {
    settings: LineSettings,
    gateway_side: Namespace,
    worker_side: Namespace,
    forwarder: Forwarder,
    /// The devices, and their counters, last as long as they are open.
    _ends: Arc<[Tun; 2]>,
    offloads: bool,
    hold: Duration,
    echo: Echo,
    calibrated_rtt: Duration,
    probes: Mutex<Latencies>,
    started: Instant,
}

impl Line {
    /// Builds and calibrates a line. It loses no packet until `set_losing`.
    pub fn new(settings: LineSettings) -> anyhow::Result<Self> {
        let (gateway_side, near) = make_end(GATEWAY_ADDRESS, WORKER_ADDRESS, settings.mtu)?;
        let (worker_side, far) = make_end(WORKER_ADDRESS, GATEWAY_ADDRESS, settings.mtu)?;
        // Loss strikes single packets, so with loss the kernel must cut its batches before the line.
        let offloads = settings.loss == 0.0 && near.enable_offloads() && far.enable_offloads();
        let ends = Arc::new([near, far]);
        let echo = Echo::new(
            gateway_side.inside(|| UdpSocket::bind((GATEWAY_ADDRESS, 0)))?,
            worker_side.inside(|| UdpSocket::bind((WORKER_ADDRESS, 0)))?,
        )?;
        let mut line = Self {
            settings,
            gateway_side,
            worker_side,
            forwarder: Forwarder::start(ends.clone(), settings.seed)?,
            _ends: ends,
            offloads,
            hold: settings.rtt / 2,
            echo,
            calibrated_rtt: Duration::ZERO,
            probes: Mutex::default(),
            started: Instant::now(),
        };
        line.calibrate().context("no packet crosses the delay line")?;
        Ok(line)
    }

    fn calibrate(&mut self) -> io::Result<()> {
        self.set_losing(false);
        let bursts = (0..CALIBRATION_BURSTS).map(|_| self.echo.median_of_burst());
        self.hold = corrected_hold(self.settings.rtt, &bursts.collect::<io::Result<Vec<_>>>()?);
        self.set_losing(false);
        self.calibrated_rtt = self.echo.median_of_burst()?;
        Ok(())
    }

    /// Times one echo, so that the report can say what the line was like while it was in use.
    pub fn probe(&self) -> anyhow::Result<()> {
        let rtt = self.echo.once().context("the delay line has stopped")?;
        self.probes.lock().record(rtt);
        Ok(())
    }

    /// Runs `work` where the gateway and its client live.
    pub fn on_gateway_side<T: Send>(
        &self,
        work: impl FnOnce() -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        self.gateway_side.inside(work)
    }

    pub fn worker_namespace(&self) -> PathBuf {
        self.worker_side.path()
    }

    /// Loss is for measured calls, and not for starting, stopping or echoes.
    pub fn set_losing(&self, losing: bool) {
        self.forwarder
            .set(Conditions { hold: self.hold, loss: if losing { self.settings.loss } else { 0.0 } });
    }

    pub fn finish(mut self) -> anyhow::Result<LineReport> {
        let counters = self.forwarder.stop().context("the delay line broke")?;
        let unread = self.gateway_side.inside(tun::dropped_packets)?
            + self.worker_side.inside(tun::dropped_packets)?;
        let lateness = counters.lateness.percentiles();
        Ok(LineReport {
            rtt_ms: milliseconds(self.settings.rtt),
            calibrated_rtt_ms: milliseconds(self.calibrated_rtt),
            measured_rtt_ms: self.probes.lock().percentiles().p50_ms,
            mtu: self.settings.mtu,
            offloads: self.offloads,
            realtime: counters.realtime,
            lateness_p50_ms: lateness.p50_ms,
            lateness_p99_ms: lateness.p99_ms,
            forwarded: counters.lateness.count(),
            lost: counters.lost,
            overflowed: counters.overflowed + unread,
            cpu_share: counters.cpu_time.div_duration_f64(self.started.elapsed()),
        })
    }
}

fn make_end(address: Ipv4Addr, peer: Ipv4Addr, mtu: u16) -> anyhow::Result<(Namespace, Tun)> {
    let namespace = Namespace::new().context("cannot make a network namespace")?;
    let device = namespace.inside(|| {
        // A warm TCP connection would otherwise lose its window while the other variants have their
        // turns. A container may forbid the change, which then matters to large bodies alone.
        let _ = std::fs::write("/proc/sys/net/ipv4/tcp_slow_start_after_idle", "0");
        Tun::create(address, peer, mtu)
    });
    Ok((namespace, device.context("cannot make a TUN device")?))
}
