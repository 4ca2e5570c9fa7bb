//! Keeps the rules in force. `nft` runs when they change, which a worker's start on one machine does not do.

use std::io::{self, Read, Seek, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::super::machine::Instance;
use super::super::runtime::{find_tool, run};
use super::netlink::lacks_table;
use super::rules::{Rules, removal};
use crate::backend::availability::Unavailable;
use crate::backend::os;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const PORT_TRIES: usize = 32;

pub struct Firewall(Mutex<Rules>);

/// A port of the host that leads to one handler.
pub struct Published {
    pub address: SocketAddrV4,
    firewall: Arc<Firewall>,
    /// They take nothing, and keep others from the port.
    _sockets: (OwnedFd, UdpSocket),
}

impl Firewall {
    pub fn raise(rules: Rules) -> io::Result<Arc<Self>> {
        nft(&rules.script())?;
        let table = rules.instance.name();
        let firewall = Arc::new(Self(Mutex::new(rules)));
        tokio::spawn(Self::guard(Arc::downgrade(&firewall), table));
        Ok(firewall)
    }

    /// Reloading a machine's own firewall often flushes every table.
    async fn guard(this: Weak<Self>, table: String) {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let Some(this) = this.upgrade() else { return };
            if lacks_table(&table).unwrap_or(false) {
                match nft(&this.0.lock().script()) {
                    Ok(()) => {
                        tracing::warn!("something removed the nftables table {table}, which is back now")
                    }
                    Err(error) => tracing::error!(
                        "the nftables table {table} is gone, and workers are exposed: {error}"
                    ),
                }
            }
        }
    }

    /// Gives the address at which workers find the gateway.
    pub fn open_way_to(&self, gateway: SocketAddr) -> io::Result<SocketAddr> {
        let host = match gateway.ip().to_canonical() {
            IpAddr::V4(host) => host,
            // A listener on every address is named so, and takes IPv4 too.
            host if host.is_loopback() => Ipv4Addr::LOCALHOST,
            _ => return Err(io::Error::other("containers need the gateway's worker listener on IPv4")),
        };
        let mut rules = self.0.lock();
        let way = rules.way_to(SocketAddrV4::new(host, gateway.port()));
        let (way, is_new) = way.ok_or_else(|| io::Error::other("too many gateways have come and gone"))?;
        if is_new && let Err(error) = nft(&rules.script()) {
            rules.close(way.port());
            return Err(error);
        }
        Ok(way.into())
    }

    pub fn publish(self: &Arc<Self>, host: Ipv4Addr, worker: Ipv4Addr) -> io::Result<Published> {
        let reserve = || {
            let udp = UdpSocket::bind((host, 0))?;
            let address = SocketAddrV4::new(host, udp.local_addr()?.port());
            let tcp = rustix::net::socket_with(
                AddressFamily::INET,
                SocketType::STREAM,
                SocketFlags::CLOEXEC,
                None,
            )?;
            rustix::net::bind(&tcp, &address)?;
            Ok::<_, io::Error>(Published { address, firewall: self.clone(), _sockets: (tcp, udp) })
        };
        let published = (1..PORT_TRIES).find_map(|_| reserve().ok()).map_or_else(reserve, Ok)?;
        let mut rules = self.0.lock();
        rules.published.insert(published.address, worker);
        let outcome = nft(&rules.script());
        drop(rules);
        outcome.map(|()| published)
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        let mut rules = self.firewall.0.lock();
        rules.published.remove(&self.address);
        if let Err(error) = nft(&rules.script()) {
            tracing::warn!("cannot close {}: {error}", self.address);
        }
    }
}

pub fn find_nft() -> Result<PathBuf, Unavailable> {
    let missing =
        || Unavailable::new("there is no nft on this machine", "install it (apt-get install nftables)");
    find_tool("nft").ok_or_else(missing)
}

pub fn remove_rules(instance: Instance) {
    if let Err(error) = nft(&removal(instance)) {
        tracing::warn!("cannot remove the nftables table {}: {error}", instance.name());
    }
}

fn nft(script: &str) -> io::Result<()> {
    let file = || memfd_create(c"nft", MemfdFlags::CLOEXEC).map(std::fs::File::from);
    let (mut input, mut output) = (file()?, file()?);
    input.write_all(script.as_bytes())?;
    input.rewind()?;
    let mut command = Command::new(find_nft().map_err(|lack| io::Error::other(lack.to_string()))?);
    command.args(["-f", "-"]).stdin(input).stdout(output.try_clone()?).stderr(output.try_clone()?);
    os::start_session(&mut command);
    if run(command)?.success() {
        return Ok(());
    }
    let mut said = String::new();
    output.rewind()?;
    let _ = output.take(1024).read_to_string(&mut said);
    let said: Vec<_> = said.lines().take(2).map(str::trim).collect();
    Err(io::Error::other(format!(
        "nft refused the rules ({}): the kernel needs nftables with NAT",
        said.join(" ")
    )))
}
