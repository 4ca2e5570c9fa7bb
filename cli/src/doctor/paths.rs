//! What the probes of UDP paths mean: from here to the gateway, and from the gateway to its workers.

use std::net::SocketAddr;

use qfaas_gateway::diagnosis::{Reach, WorkerPath};

use super::report::{Finding, counted, listed};

const RAISE_MTU: &str = "Raise the MTU of each link and tunnel on the way to 1280 or more: sudo ip link set dev \
                         DEVICE mtu 1280";

/// `http3` is how a real handshake and request went.
pub fn to_gateway(address: SocketAddr, reach: &Reach, http3: &Result<(), String>) -> Vec<Finding> {
    let open = format!(
        "Let UDP port {0} through every firewall, security group, load balancer and Service, both ways: for \
         example, sudo ufw allow {0}/udp. `kubectl port-forward` and SSH tunnels carry no UDP",
        address.port()
    );
    let udp = match (http3, reach) {
        (Ok(()), Reach::Reached { round_trip_ms, .. }) => Finding::ok(
            "udp",
            format!("HTTP/3 works at {address}, with a round trip of {round_trip_ms:.1} ms"),
        ),
        (Ok(()), _) => Finding::ok("udp", format!("HTTP/3 works at {address}")),
        (Err(cause), Reach::Reached { .. }) => Finding::failure(
            "udp",
            format!("UDP reaches {address}, but HTTP/3 fails: {cause}"),
            "Check that UDP and TCP on that port lead to the same gateway, and that a load balancer keeps each \
             client's datagrams on one",
        ),
        (Err(_), lack) => Finding::failure(
            "udp",
            format!("HTTP/3 cannot work at {address}: {}", cause(lack)),
            if *lack == Reach::TooNarrow { RAISE_MTU } else { &open },
        ),
    };
    [Some(udp), mtu("mtu", "the gateway", reach)].into_iter().flatten().collect()
}

pub fn to_workers(workers: &[WorkerPath]) -> Vec<Finding> {
    const CHECK: &str = "udp.workers";
    let narrowness = |worker: &&WorkerPath| match worker.reach {
        Reach::TooNarrow => Some((false, 0)),
        Reach::Reached { mtu, black_hole, .. } => Some((!black_hole, mtu)),
        _ => None,
    };
    let narrowest = workers.iter().filter(|worker| narrowness(worker).is_some()).min_by_key(narrowness);
    let mtu = narrowest.and_then(|worker| mtu("mtu.workers", &worker.function.to_string(), &worker.reach));
    let (cut_off, missed): (Vec<_>, Vec<_>) = (workers.iter())
        .filter(|worker| !matches!(worker.reach, Reach::Reached { .. }))
        .partition(|worker| worker.cut_off);
    let tried = counted(workers.len(), "replica");
    let lost = cut_off.first().map(|first| {
        Finding::warning(
            CHECK,
            format!(
                "neither UDP nor TCP reaches {} of {tried}, of {}. One is at {}",
                cut_off.len(),
                listed(cut_off.iter().map(|worker| &worker.function)),
                first.address,
            ),
            "Unless it has just stopped, check that its machine and its provider run, and that firewalls and \
             NetworkPolicies let the gateway reach that port by both",
        )
    });
    let udp = match missed.first() {
        None if lost.is_some() => return [lost, mtu].into_iter().flatten().collect(),
        None if workers.is_empty() => {
            Finding::note(CHECK, "not checked: no replica that takes QUIC is running")
        }
        None => Finding::ok(CHECK, format!("the gateway tried {tried}, and UDP reaches each")),
        Some(first) => Finding::warning(
            CHECK,
            format!(
                "UDP misses {} of {tried}, so calls to {} fall back to TLS. At {}: {}",
                missed.len(),
                listed(missed.iter().map(|worker| &worker.function)),
                first.address,
                cause(&first.reach),
            ),
            match first.reach {
                Reach::TooNarrow => RAISE_MTU,
                _ => {
                    "Allow UDP wherever TCP is allowed between gateways and workers, in firewalls and \
                      NetworkPolicies, both ways. Or settle for --transport tls"
                }
            },
        ),
    };
    [lost, Some(udp), mtu].into_iter().flatten().collect()
}

fn mtu(check: &str, end: &str, reach: &Reach) -> Option<Finding> {
    Some(match *reach {
        Reach::Reached { mtu, black_hole: true, .. } => Finding::warning(
            check,
            format!("packets over {mtu} bytes vanish on the way to {end}, and nothing tells their sender"),
            format!(
                "Set the MTU that the path has: sudo ip link set dev DEVICE mtu {mtu} (on a cluster, in the \
                 network plugin). Or let ICMP's \"packet too big\" through. QUIC copes, but TCP can hang"
            ),
        ),
        Reach::Reached { mtu, .. } => Finding::ok(check, format!("packets of {mtu} bytes reach {end}")),
        Reach::TooNarrow => Finding::failure(
            check,
            format!("the way to {end} is too narrow for QUIC's 1200 bytes"),
            RAISE_MTU,
        ),
        _ => return None,
    })
}

fn cause(reach: &Reach) -> &str {
    match reach {
        Reach::Refused => "its UDP port is closed, or a firewall rejects it",
        Reach::TooNarrow => "the MTU is too small",
        Reach::Failed { cause } => cause,
        Reach::Silent | Reach::Reached { .. } => "no datagram of 1200 bytes is answered",
    }
}
