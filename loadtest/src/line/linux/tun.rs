//! A TUN device in the calling thread's network namespace.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;

pub const DEVICE_FILE: &str = "/dev/net/tun";

/// Each packet is read and written behind a `virtio_net_hdr`, which says how to cut a batch.
const HEADER_BYTES: usize = 10;
pub const MAX_FRAME_BYTES: usize = HEADER_BYTES + 65_535;

const NAME: &str = "line";
/// Holds a burst of several MiB while the forwarding thread waits for a core.
const KERNEL_QUEUE_PACKETS: i32 = 16_384;

pub struct Tun(pub File);

impl Tun {
    /// Makes the device, routes `peer` through it, and brings up the namespace's loopback too.
    pub fn create(address: Ipv4Addr, peer: Ipv4Addr, mtu: u16) -> io::Result<Self> {
        let file = open_device_file()?;
        let mut request = named(NAME);
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as i16;
        configure(&file, libc::TUNSETIFF as _, request)?;

        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        for (command, address) in [(libc::SIOCSIFADDR, address), (libc::SIOCSIFDSTADDR, peer)] {
            request.ifr_ifru.ifru_addr = socket_address(address);
            configure(&socket, command, request)?;
        }
        request.ifr_ifru.ifru_mtu = mtu.into();
        configure(&socket, libc::SIOCSIFMTU, request)?;
        // The queue's length shares its place in the union with the MTU.
        request.ifr_ifru.ifru_mtu = KERNEL_QUEUE_PACKETS;
        // Some kernels refuse this in a user namespace. Whatever the shorter queue drops is counted.
        let _ = configure(&socket, libc::SIOCSIFTXQLEN, request);
        for name in ["lo", NAME] {
            let mut request = named(name);
            request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as i16;
            configure(&socket, libc::SIOCSIFFLAGS, request)?;
        }
        Ok(Self(file))
    }

    /// Lets batches of packets cross as one frame, as with a network card's segmentation offload.
    /// It is for TCP and UDP both or for neither, which is the case before Linux 6.2.
    pub fn enable_offloads(&self) -> bool {
        let offloads = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_USO4 | libc::TUN_F_USO6;
        // SAFETY: this command takes its argument by value.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TUNSETOFFLOAD, libc::c_ulong::from(offloads)) == 0 }
    }
}

pub fn open_device_file() -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(DEVICE_FILE)
}

/// False for the kernel's own IPv6 chatter.
pub fn is_ipv4(frame: &[u8]) -> bool {
    frame.get(HEADER_BYTES).is_some_and(|byte| byte >> 4 == 4)
}

/// Packets that the calling thread's device dropped because nobody read them in time.
pub fn dropped_packets() -> io::Result<u64> {
    const SENT_DROPPED_COLUMN: usize = 11;
    let devices = std::fs::read_to_string("/proc/thread-self/net/dev")?;
    let counters = devices.lines().find_map(|line| line.trim_start().strip_prefix(NAME)?.strip_prefix(':'));
    let dropped = counters.and_then(|text| text.split_whitespace().nth(SENT_DROPPED_COLUMN)?.parse().ok());
    dropped.ok_or_else(|| io::Error::other("the TUN device has no counters"))
}

fn named(name: &str) -> libc::ifreq {
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    // The first two bytes are the port.
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}

fn configure(handle: &impl AsFd, command: libc::c_ulong, mut request: libc::ifreq) -> io::Result<()> {
    // SAFETY: every command used in this file reads or writes one `ifreq`, and follows no pointer in it.
    match unsafe { libc::ioctl(handle.as_fd().as_raw_fd(), command as _, &raw mut request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
