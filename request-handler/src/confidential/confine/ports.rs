//! Closes the attestation agent's TCP port to this thread and its children, and leaves the rest of the
//! network. Neither Landlock nor seccomp needs a capability, and Kata's guest kernel has both.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::SocketAddr;

use landlock::{AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr};
use qfaas_attestation::source::DEFAULT_AGENT;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

pub fn close(agent: Option<SocketAddr>) -> Outcome {
    // Or a set-user-ID program would make the function root again.
    rustix::thread::set_no_new_privs(true)?;
    let Some(agent) = agent else { return Ok(()) };
    forbid_connecting(&[agent.port(), DEFAULT_AGENT.port()])?;
    forbid_detours()
}

/// Landlock lists what is allowed. Children share the list, so a start pays nothing for its length.
fn forbid_connecting(closed: &[u16]) -> Outcome {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?.create()?;
    for port in (0..=u16::MAX).filter(|port| !closed.contains(port)) {
        ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }
    ruleset.restrict_self()?;
    Ok(())
}

/// Landlock checks `connect` on a TCP socket. These reach a TCP port, or the Kata agent, without that.
fn forbid_detours() -> Outcome {
    const TYPE_MASK: u64 = 0xF;
    let stream_but_not_tcp = |family| {
        rule(&[
            (0, Eq, family),
            (1, MaskedEq(TYPE_MASK), libc::SOCK_STREAM),
            (2, Ne, 0),
            (2, Ne, libc::IPPROTO_TCP),
        ])
    };
    let other_family =
        rule(&[libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|it| (0, Ne, it)))?;
    let fast_open = |flags| rule(&[(flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)]);
    let mut forbidden = BTreeMap::from([
        // MPTCP and SMC fall back to TCP.
        (
            libc::SYS_socket,
            vec![other_family, stream_but_not_tcp(libc::AF_INET)?, stream_but_not_tcp(libc::AF_INET6)?],
        ),
        (libc::SYS_setsockopt, vec![rule(&[(1, Eq, libc::IPPROTO_TCP), (2, Eq, libc::TCP_ULP)])?]),
        (libc::SYS_sendto, vec![fast_open(3)?]),
        (libc::SYS_sendmsg, vec![fast_open(2)?]),
        (libc::SYS_sendmmsg, vec![fast_open(3)?]),
        // Its requests pass no filter.
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    if cfg!(target_arch = "x86_64") {
        // The same calls in the x32 interface, which the filter can't tell by its architecture.
        forbidden.extend([41, 541, 44, 518, 538, 425].map(|number| (0x4000_0000 | number, Vec::new())));
    }
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let filter =
        SeccompFilter::new(forbidden, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Matches when each argument, by its position, compares so with the value.
fn rule(conditions: &[(u8, SeccompCmpOp, libc::c_int)]) -> Outcome<SeccompRule> {
    let conditions = conditions.iter().cloned().map(|(argument, comparison, value)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)
    });
    Ok(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?)
}
