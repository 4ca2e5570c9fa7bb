//! How large a connection's datagrams may be. quiche does the search; this starts it when it pays,
//! and notices when the path has shrunk, which quiche does not.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

/// Every path that carries QUIC carries this.
pub(super) const MIN_DATAGRAM_BYTES: usize = 1200;

/// Near quiche's limit, and four of them fill one offloaded send.
pub(super) const MAX_DATAGRAM_BYTES: usize = 16_250;

/// A connection that sends less than this would spend more on probes than it gains.
const SEARCH_AFTER_BYTES: u64 = 16 << 10;

/// This many lost packets or unanswered timeouts may be a black hole.
const SUSPICIOUS_LOSSES: usize = 2;
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

const ROUTE_LIFETIME: Duration = Duration::from_secs(30);
const MAX_ROUTES: usize = 4096;

#[derive(Default)]
pub(super) struct PathMtu {
    losses_at_check: usize,
    checked: Option<Instant>,
    held_small: bool,
}

impl PathMtu {
    /// The room to give quiche for one datagram. It sends a probe only where there is room for it.
    pub fn datagram_room(&self, sent_bytes: u64, now: Instant) -> usize {
        let small = sent_bytes < SEARCH_AFTER_BYTES || (self.held_small && self.checked_lately(now));
        if small { MIN_DATAGRAM_BYTES } else { MAX_DATAGRAM_BYTES }
    }

    /// True if the size that the search found must be proved again. Ordinary loss gets here too, and
    /// pays one probe for it. A search still under way can't be restarted, so it is held at the
    /// smallest size for a moment instead.
    pub fn needs_recheck(&mut self, losses: usize, search_done: bool, now: Instant) -> bool {
        if losses < self.losses_at_check + SUSPICIOUS_LOSSES || self.checked_lately(now) {
            return false;
        }
        *self = Self { losses_at_check: losses, checked: Some(now), held_small: !search_done };
        search_done
    }

    fn checked_lately(&self, now: Instant) -> bool {
        self.checked.is_some_and(|at| now < at + RECHECK_INTERVAL)
    }
}

/// Where the search starts: the largest datagram that the local route to `peer` takes.
pub(super) fn route_limit(peer: SocketAddr, now: Instant) -> usize {
    thread_local! {
        static ROUTES: RefCell<HashMap<IpAddr, (usize, Instant)>> = RefCell::default();
    }
    ROUTES.with_borrow_mut(|routes| match routes.get(&peer.ip()) {
        Some(&(limit, found)) if now < found + ROUTE_LIFETIME => limit,
        _ => {
            if routes.len() >= MAX_ROUTES {
                routes.clear();
            }
            let limit = look_up_route(peer).clamp(MIN_DATAGRAM_BYTES, MAX_DATAGRAM_BYTES);
            routes.insert(peer.ip(), (limit, now));
            limit
        }
    })
}

fn look_up_route(peer: SocketAddr) -> usize {
    const ETHERNET_MTU: usize = 1500;
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    #[cfg(target_os = "linux")]
    let mtu = super::linux::route_mtu(peer).unwrap_or(ETHERNET_MTU);
    #[cfg(not(target_os = "linux"))]
    let mtu = ETHERNET_MTU;
    let ip_and_udp_headers = if peer.is_ipv4() { 28 } else { 48 };
    mtu.saturating_sub(ip_and_udp_headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_connection_never_probes() {
        let (mtu, now) = (PathMtu::default(), Instant::now());
        assert_eq!(mtu.datagram_room(5_000, now), MIN_DATAGRAM_BYTES);
        assert_eq!(mtu.datagram_room(50_000, now), MAX_DATAGRAM_BYTES);
    }

    #[test]
    fn losses_recheck_the_size_but_not_too_often() {
        let (mut mtu, now) = (PathMtu::default(), Instant::now());
        assert!(!mtu.needs_recheck(1, true, now));
        assert!(mtu.needs_recheck(2, true, now));
        assert!(!mtu.needs_recheck(9, true, now));
        assert!(mtu.needs_recheck(9, true, now + RECHECK_INTERVAL));
    }

    #[test]
    fn losses_during_the_search_hold_the_size_down_for_a_while() {
        let (mut mtu, now) = (PathMtu::default(), Instant::now());
        assert!(!mtu.needs_recheck(2, false, now));
        assert_eq!(mtu.datagram_room(50_000, now), MIN_DATAGRAM_BYTES);
        assert_eq!(mtu.datagram_room(50_000, now + RECHECK_INTERVAL), MAX_DATAGRAM_BYTES);
    }
}
