//! What the system grants this very process. What a system does not tell is `None`.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::num::NonZeroUsize;
use std::path::Path;

use qfaas_transport::socket;
use quinn_udp::{Transmit, UdpSocketState};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use socket2::SockRef;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    pub buffers: Option<Buffers>,
    /// By its open UDP sockets, mostly for lack of room.
    pub datagrams_dropped: Option<u64>,
    pub offload: Option<Offload>,
    pub descriptor_limit: Option<u64>,
    pub descriptors_open: Option<u64>,
    pub sev_snp: Option<SevSnp>,
}

/// In bytes, as the system reports them. Linux counts its own overhead, and so doubles what it grants.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Buffers {
    pub receive: usize,
    pub send: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Offload {
    pub gso: bool,
    pub gro: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SevSnp {
    /// It is a confidential guest, and can get reports.
    Guest,
    /// KVM can start such guests.
    Host,
    /// The processor has it, and KVM does not offer it.
    Disabled,
    Absent,
}

impl Host {
    /// On a thread of its own, since a busy gateway has many descriptors to list.
    pub async fn measure() -> Self {
        let measure = || {
            let descriptors = descriptors();
            let trial = socket::bind_both((Ipv4Addr::LOCALHOST, 0).into(), NonZeroUsize::MIN).ok();
            let trial = trial.as_ref().and_then(|(_, udp)| udp.first());
            Self {
                buffers: trial.and_then(Buffers::of),
                datagrams_dropped: descriptors.as_deref().and_then(datagrams_dropped),
                offload: trial.and_then(|socket| try_offload(socket).ok()),
                descriptor_limit: getrlimit(Resource::Nofile).current,
                descriptors_open: descriptors.map(|open| open.len() as u64),
                sev_snp: sev_snp(Path::new("/")),
            }
        };
        tokio::task::spawn_blocking(measure).await.unwrap_or_default()
    }
}

impl Buffers {
    pub(crate) fn of(socket: &UdpSocket) -> Option<Self> {
        let socket = SockRef::from(socket);
        Some(Self { receive: socket.recv_buffer_size().ok()?, send: socket.send_buffer_size().ok()? })
    }
}

/// A system can claim segmentation and then refuse it, so the socket sends itself two datagrams in one.
fn try_offload(socket: &UdpSocket) -> io::Result<Offload> {
    let state = UdpSocketState::new(socket.into())?;
    let (destination, contents) = (socket.local_addr()?, &[0; 200]);
    let pair = Transmit { destination, ecn: None, contents, segment_size: Some(100), src_ip: None };
    let gso = state.max_gso_segments() > 1 && state.try_send(socket.into(), &pair).is_ok();
    Ok(Offload { gso, gro: state.gro_segments() > 1 })
}

/// What each one names, such as `socket:[INODE]`.
fn descriptors() -> Option<Vec<String>> {
    let targets = fs::read_dir("/proc/self/fd").ok()?.filter_map(|entry| entry.ok()?.path().read_link().ok());
    Some(targets.map(|target| target.to_string_lossy().into_owned()).collect())
}

fn datagrams_dropped(descriptors: &[String]) -> Option<u64> {
    const INODE_COLUMN: usize = 9;
    let inodes: HashSet<_> =
        descriptors.iter().filter_map(|target| target.strip_prefix("socket:[")?.strip_suffix(']')).collect();
    let tables =
        fs::read_to_string("/proc/net/udp").ok()? + &fs::read_to_string("/proc/net/udp6").unwrap_or_default();
    let dropped = |line: &str| {
        let mut columns = line.split_whitespace();
        columns.nth(INODE_COLUMN).filter(|inode| inodes.contains(inode))?;
        columns.last()?.parse::<u64>().ok()
    };
    Some(tables.lines().filter_map(dropped).sum())
}

fn sev_snp(root: &Path) -> Option<SevSnp> {
    let processors = fs::read_to_string(root.join("proc/cpuinfo")).ok()?;
    let kvm = fs::read_to_string(root.join("sys/module/kvm_amd/parameters/sev_snp")).unwrap_or_default();
    Some(if ["dev/sev-guest", "sys/devices/platform/sev-guest"].iter().any(|path| root.join(path).exists()) {
        SevSnp::Guest
    } else if matches!(kvm.trim(), "Y" | "1") {
        SevSnp::Host
    } else if processors.split_whitespace().any(|flag| flag == "sev_snp") {
        SevSnp::Disabled
    } else {
        SevSnp::Absent
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sev_snp_is_read_from_the_kernels_files() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(sev_snp(root.path()), None);
        for (file, text, expected) in [
            ("proc/cpuinfo", "flags\t: fpu sev sev_es\n", SevSnp::Absent),
            ("proc/cpuinfo", "flags\t: fpu sev sev_es sev_snp\n", SevSnp::Disabled),
            ("sys/module/kvm_amd/parameters/sev_snp", "N\n", SevSnp::Disabled),
            ("sys/module/kvm_amd/parameters/sev_snp", "Y\n", SevSnp::Host),
            ("dev/sev-guest", "", SevSnp::Guest),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
            assert_eq!(sev_snp(root.path()), Some(expected));
        }
    }
}
