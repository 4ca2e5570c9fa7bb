//! Links, addresses and routes, in the namespace where the socket was opened.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rustix::net::{self, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::BLOCK_PREFIX_LEN;

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        socket(None).map(Self)
    }

    /// Makes a veth pair, with the end `peer` in another namespace.
    pub fn add_pair(&self, name: &str, group: u32, peer: &str, namespace: BorrowedFd) -> io::Result<()> {
        let mut far = named(peer);
        far.attributes.push(LinkAttribute::NetNsFd(namespace.as_raw_fd()));
        let kind = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(far)))];
        let mut near = named(name);
        near.attributes.extend([LinkAttribute::Group(group), LinkAttribute::LinkInfo(kind)]);
        self.ask(RouteNetlinkMessage::NewLink(near), NEW)
    }

    pub fn bring_up(&self, name: &str, address: Option<Ipv4Addr>) -> io::Result<()> {
        if let Some(address) = address {
            let mut message = AddressMessage::default();
            message.header.family = AddressFamily::Inet;
            message.header.prefix_len = BLOCK_PREFIX_LEN;
            message.header.index = net::netdevice::name_to_index(&self.0, name)?;
            message.attributes.push(AddressAttribute::Local(address.into()));
            self.ask(RouteNetlinkMessage::NewAddress(message), NEW)?;
        }
        let mut link = named(name);
        (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        self.ask(RouteNetlinkMessage::SetLink(link), 0)
    }

    pub fn add_default_route(&self, router: Ipv4Addr) -> io::Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = AddressFamily::Inet;
        route.header.table = RouteHeader::RT_TABLE_MAIN;
        route.header.protocol = RouteProtocol::Static;
        route.header.kind = RouteType::Unicast;
        route.attributes.push(RouteAttribute::Gateway(RouteAddress::Inet(router)));
        self.ask(RouteNetlinkMessage::NewRoute(route), NEW)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.ask(RouteNetlinkMessage::DelLink(named(name)), 0)
    }

    fn ask(&self, request: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&exchange(&self.0, &bytes)?) {
            Ok(NetlinkMessage { payload: NetlinkPayload::Error(answer), .. }) => {
                answer.code.map_or(Ok(()), |_| Err(answer.to_io()))
            }
            _ => Err(io::Error::other("the kernel's answer is not an acknowledgement")),
        }
    }
}

fn named(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.to_owned()));
    link
}

/// Whether nftables says that it has no `inet` table of this name. Asking `nft` would cost a process.
pub fn lacks_table(name: &str) -> io::Result<bool> {
    const GET_TABLE: u16 = ((libc::NFNL_SUBSYS_NFTABLES as u16) << 8) | libc::NFT_MSG_GETTABLE as u16;
    const TABLE_NAME: u16 = 1;
    let attribute_len = 4 + name.len() + 1;
    let len = 20 + attribute_len.next_multiple_of(4);
    let header =
        [&(len as u32).to_ne_bytes()[..], &GET_TABLE.to_ne_bytes(), &NLM_F_REQUEST.to_ne_bytes(), &[0; 8]];
    let family = [libc::NFPROTO_INET as u8, 0, 0, 0];
    let body =
        [&family[..], &(attribute_len as u16).to_ne_bytes(), &TABLE_NAME.to_ne_bytes(), name.as_bytes()];
    let mut request = [header.concat(), body.concat()].concat();
    request.resize(len, 0);
    let answer = exchange(&socket(Some(net::netlink::NETFILTER))?, &request)?;
    Ok(answer.get(16..20) == Some(&(-libc::ENOENT).to_ne_bytes()[..]))
}

fn socket(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(net::socket_with(net::AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?)
}

/// The kernel has answered by the time that the request is sent.
fn exchange(socket: &OwnedFd, request: &[u8]) -> io::Result<Vec<u8>> {
    net::send(socket, request, SendFlags::empty())?;
    let mut answer = vec![0; 4096];
    let (len, _) = net::recv(socket, &mut answer[..], RecvFlags::DONTWAIT)?;
    answer.truncate(len);
    Ok(answer)
}
