//! Each worker has a network namespace, joined to the host by a pair of links and four addresses.
//!
//! There is no bridge: every packet is routed by the host, and passes its firewall.

mod firewall;
mod names;
mod netlink;
mod rules;

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use ipnet::Ipv4Net;
use parking_lot::Mutex;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use self::firewall::{Firewall, Published};
pub use self::firewall::{find_nft, remove_rules};
pub use self::names::FILES;
use self::names::Resolver;
use self::netlink::Netlink;
use self::rules::Rules;
use super::machine::Instance;
use crate::backend::Passage;
use crate::backend::container_options::ContainerOptions;

/// The host's end of a link has this, then its block's address in hexadecimal.
const LINK_PREFIX: &str = "qfw";
const INNER_LINK: &str = "eth0";
const BLOCK_PREFIX_LEN: u8 = 30;
const BLOCK_SIZE: u32 = 4;
/// Where a handler takes the gateway's calls.
const HANDLER_PORT: u16 = 8444;
/// Where it takes the calls that its function makes to `gateway:8080`.
const DOOR_PORT: u16 = 8445;
/// Namespaces that are made ahead, so that a start waits for none.
const SPARES: usize = 2;

pub struct Network {
    spares: Mutex<Vec<Link>>,
    is_refilling: AtomicBool,
    /// Blocks are taken in turn, so that nothing meant for an old worker meets a new one.
    next_block: AtomicU32,
    subnet: Ipv4Net,
    group: u32,
    /// Where gateways on other machines reach the workers.
    public: Option<Ipv4Addr>,
    resolver: Resolver,
    firewall: Arc<Firewall>,
}

struct Link {
    name: String,
    address: Ipv4Addr,
    namespace: OwnedFd,
    published: Option<Published>,
}

/// One worker's place in the network.
pub struct Attachment {
    link: Link,
    network: Arc<Network>,
}

impl Network {
    pub fn set_up(
        instance: Instance,
        options: &ContainerOptions,
        worker_host: IpAddr,
    ) -> io::Result<Arc<Self>> {
        let public = match worker_host.to_canonical() {
            host if host.is_loopback() => None,
            IpAddr::V4(host) => Some(host),
            IpAddr::V6(host) => {
                return Err(io::Error::other(format!(
                    "workers are to listen on {host}: containers need IPv4"
                )));
            }
        };
        let subnet = options.subnet.trunc();
        let mut own = if_addrs::get_if_addrs()?.into_iter().filter(|it| !it.name.starts_with(LINK_PREFIX));
        if let Some(link) = own.find(|it| matches!(it.ip(), IpAddr::V4(address) if subnet.contains(&address)))
        {
            let (name, address) = (&link.name, link.ip());
            return Err(io::Error::other(format!(
                "{name} has {address}, in {subnet}: change --container-subnet"
            )));
        }
        // The first block has no worker, and its first address stands for the host.
        let host = Ipv4Addr::from_bits(subnet.network().to_bits() + 1);
        let resolver = Resolver::of_this_machine(host);
        let rules = Rules::new(instance, host, resolver.first, options.local_ports.clone());
        let firewall = Firewall::raise(rules)?;
        if fs::read_to_string("/proc/sys/net/ipv4/ip_forward")?.trim() == "0" {
            tracing::info!("turning on net.ipv4.ip_forward, by which containers reach the network");
            set("ipv4/ip_forward", "1")?;
        }
        let (spares, is_refilling, next_block) = Default::default();
        Ok(Arc::new(Self {
            spares,
            is_refilling,
            next_block,
            subnet,
            group: instance.0,
            public,
            resolver,
            firewall,
        }))
    }

    pub fn attach(self: &Arc<Self>) -> io::Result<Attachment> {
        let spare = self.spares.lock().pop();
        let link = spare.map_or_else(|| self.make_link(), Ok)?;
        Ok(Attachment { link, network: self.clone() })
    }

    pub fn make_spares(&self) {
        if self.is_refilling.swap(true, Ordering::Acquire) {
            return;
        }
        while self.spares.lock().len() < SPARES {
            let Ok(link) = self.make_link() else { break };
            self.spares.lock().push(link);
        }
        self.is_refilling.store(false, Ordering::Release);
    }

    fn make_link(&self) -> io::Result<Link> {
        let (namespace, inside) = new_namespace()?;
        let outside = Netlink::open()?;
        let blocks = (1 << (BLOCK_PREFIX_LEN - self.subnet.prefix_len())) - 1;
        for _ in 0..blocks {
            let number = 1 + self.next_block.fetch_add(1, Ordering::Relaxed) % blocks;
            let block = self.subnet.network().to_bits() + number * BLOCK_SIZE;
            // The kernel gives a name out once, so providers can share a subnet with no lock.
            let name = format!("{LINK_PREFIX}{block:08x}");
            match outside.add_pair(&name, self.group, INNER_LINK, namespace.as_fd()) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                outcome => outcome?,
            }
            let [near, address] = [1, 2].map(|offset| Ipv4Addr::from_bits(block + offset));
            let mut link = Link { name, address, namespace, published: None };
            // The gateway may listen on loopback alone. The firewall lets nothing else through to there.
            set(&format!("ipv4/conf/{}/route_localnet", link.name), "1")?;
            set(&format!("ipv4/conf/{}/forwarding", link.name), "1")?;
            let _ = set(&format!("ipv6/conf/{}/disable_ipv6", link.name), "1");
            outside.bring_up(&link.name, Some(near))?;
            inside.bring_up("lo", None)?;
            inside.bring_up(INNER_LINK, Some(address))?;
            inside.add_default_route(near)?;
            link.published = self.public.map(|host| self.firewall.publish(host, address)).transpose()?;
            return Ok(link);
        }
        Err(io::Error::other(format!(
            "{} is full, with {blocks} workers: widen --container-subnet",
            self.subnet
        )))
    }
}

impl Drop for Link {
    /// The namespace would take the link with it, but some time later.
    fn drop(&mut self) {
        let _ = Netlink::open().and_then(|netlink| netlink.remove(&self.name));
    }
}

impl Attachment {
    pub fn namespace_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.link.namespace.as_raw_fd())
    }

    pub fn listen(&self) -> SocketAddr {
        (self.link.address, HANDLER_PORT).into()
    }

    pub fn door(&self) -> SocketAddr {
        (self.link.address, DOOR_PORT).into()
    }

    /// Those of [`FILES`], each with its text.
    pub fn files(&self, hostname: &str) -> impl Iterator<Item = (&'static str, String)> {
        FILES.into_iter().zip(self.network.resolver.files(hostname, self.link.address))
    }

    pub fn passage(&self) -> Passage {
        let firewall = Arc::downgrade(&self.network.firewall);
        Passage {
            address: self.link.published.as_ref().map_or(self.listen(), |it| it.address.into()),
            to_gateway: Box::new(move |gateway| {
                let opened = Weak::upgrade(&firewall).map(|firewall| firewall.open_way_to(gateway));
                opened
                    .unwrap_or(Ok(gateway))
                    .map_err(|error| format!("cannot let it reach {gateway}: {error}"))
            }),
        }
    }
}

/// With a socket that sets it up. It lasts as long as a descriptor or a process is in it.
fn new_namespace() -> io::Result<(OwnedFd, Netlink)> {
    let enter = || {
        // SAFETY: this leaves the table of descriptors alone, and the thread ends here.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        // As under Docker, any user may listen on port 80, and ping.
        let _ = set("ipv4/ip_unprivileged_port_start", "0");
        let _ = set("ipv4/ping_group_range", "0 2147483647");
        let _ = set("ipv6/conf/default/disable_ipv6", "1");
        Ok((File::open("/proc/thread-self/ns/net")?.into(), Netlink::open()?))
    };
    let thread = std::thread::Builder::new().spawn(enter)?;
    thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread has failed")))
}

/// In the calling thread's namespace.
fn set(setting: &str, value: &str) -> io::Result<()> {
    let file = format!("/proc/sys/net/{setting}");
    fs::write(&file, value)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write {file}: {error}")))
}
