//! What a machine gives to a gateway and to functions.

use qfaas_api::openfaas::FunctionStatus;
use qfaas_gateway::diagnosis::{Buffers, Host, SevSnp};
use qfaas_provider::http::{Handler, Level, Machine};
use qfaas_transport::socket::UDP_BUFFER_BYTES;

use super::report::{Finding, counted, listed, size};

const FEW_DESCRIPTORS: u64 = 8192;
const INSTALL_BOTH: &str = "Install qfaas and qfaas-handler from one release, in one folder (`make install` \
                            does), then restart qfaas";

pub fn of_host(host: &Host) -> Vec<Finding> {
    vec![buffers(host), offload(host), descriptors(host), sev_snp(host)]
}

/// A gateway's pod says nothing of the nodes that run guests.
pub fn of_pod(host: &Host) -> Vec<Finding> {
    vec![buffers(host), offload(host), descriptors(host)]
}

pub fn of_provider(machine: &Machine, functions: &[FunctionStatus]) -> Vec<Finding> {
    let levels = machine.isolation.iter().map(|level| isolation(level, functions));
    std::iter::once(handler(machine)).chain(levels).collect()
}

fn buffers(host: &Host) -> Finding {
    const CHECK: &str = "socket-buffers";
    let Some(Buffers { receive, send }) = host.buffers else {
        return Finding::note(CHECK, "not checked: no UDP socket could be made on loopback");
    };
    let sizes =
        format!("UDP sockets have {} to receive and {} to send", size(receive as u64), size(send as u64));
    let dropped = host.datagrams_dropped.filter(|count| *count > 0);
    let losses = dropped.map(|count| format!(", and have dropped {}", counted(count, "datagram")));
    let summary = sizes + &losses.unwrap_or_default();
    if receive.min(send) < UDP_BUFFER_BYTES {
        let fix = format!(
            "sudo sysctl -w net.core.rmem_max={UDP_BUFFER_BYTES} net.core.wmem_max={UDP_BUFFER_BYTES}; put \
             both in /etc/sysctl.d/60-qfaas.conf, and restart qfaas. For a container, do it on its host"
        );
        return Finding::warning(CHECK, format!("{summary}, which slows large bodies"), fix);
    }
    match dropped {
        Some(_) => Finding::note(CHECK, summary).fix(
            "QUIC sent them again. If the count keeps growing, give the gateway more cores and --threads",
        ),
        None => Finding::ok(CHECK, summary),
    }
}

fn offload(host: &Host) -> Finding {
    const CHECK: &str = "offload";
    let lacking = match host.offload.map(|offload| (offload.gso, offload.gro)) {
        None => return Finding::note(CHECK, "not checked: no UDP socket could be made on loopback"),
        Some((true, true)) => return Finding::ok(CHECK, "the kernel batches UDP both ways (GSO and GRO)"),
        Some((true, false)) => "GRO",
        Some((false, true)) => "GSO",
        Some((false, false)) => "GSO and no GRO",
    };
    Finding::warning(
        CHECK,
        format!("UDP has no {lacking}, so large bodies cost several times the CPU"),
        "Run on Linux 5.0 or later, outside a sandbox such as gVisor. Or carry large bodies with --transport tls",
    )
}

fn descriptors(host: &Host) -> Finding {
    const CHECK: &str = "descriptors";
    let Some(limit) = host.descriptor_limit else { return Finding::ok(CHECK, "open files have no limit") };
    let open = host.descriptors_open.unwrap_or_default();
    let summary = format!("{open} open files, of at most {limit}");
    let wanted = limit.saturating_mul(4).max(65_536);
    let fix = format!(
        "Raise the hard limit, and restart qfaas: LimitNOFILE={wanted} in its systemd unit, or \
         `ulimit -Hn {wanted}` as root"
    );
    if limit < FEW_DESCRIPTORS || open > limit / 5 * 4 {
        return Finding::warning(
            CHECK,
            format!("{summary}: each connection takes one, each replica several"),
            fix,
        );
    }
    Finding::ok(CHECK, summary)
}

fn sev_snp(host: &Host) -> Finding {
    const CHECK: &str = "sev-snp";
    match host.sev_snp {
        Some(SevSnp::Guest) => Finding::ok(CHECK, "the machine is an SEV-SNP guest, and can get reports"),
        Some(SevSnp::Host) => Finding::ok(CHECK, "KVM on the machine can start SEV-SNP guests"),
        Some(SevSnp::Disabled) => Finding::note(
            CHECK,
            "the processor has SEV-SNP, but KVM does not offer it",
        )
        .fix(
            "For confidential guests, turn on SEV-SNP and the IOMMU in the firmware, and boot Linux 6.11 or \
             later with kvm_amd.sev_snp=1",
        ),
        Some(SevSnp::Absent) | None => Finding::note(CHECK, "the machine shows no SEV-SNP").fix(
            "Only confidential functions need it: run those in guests on AMD EPYC 7003 or later. A gateway \
             can attest them from any machine",
        ),
    }
}

fn handler(machine: &Machine) -> Finding {
    const CHECK: &str = "handler";
    let own = &machine.version;
    let fault = match &machine.handler {
        Handler::Runs { path, version } if version == own => {
            return Finding::ok(CHECK, format!("{path} runs, and is version {version}"));
        }
        Handler::InImage { image } => {
            return Finding::ok(CHECK, format!("new revisions get it from {image}"));
        }
        Handler::Runs { path, version } => format!("{path} is version {version}, and qfaas is {own}"),
        Handler::Broken { path, cause } => format!("{path} does not run: {cause}"),
        Handler::Missing => {
            "qfaas-handler is neither beside qfaas nor on PATH, so no function can start".into()
        }
    };
    Finding::failure(CHECK, fault, INSTALL_BOTH)
}

/// A level that is lacking is a fault only if a function needs it.
fn isolation(Level { level, detail, remedy }: &Level, functions: &[FunctionStatus]) -> Finding {
    let check = format!("isolation.{level}");
    let Some(remedy) = remedy else { return Finding::ok(&check, detail) };
    let is_stuck = |status: &&FunctionStatus| status.isolation == Some(*level) && status.problem.is_some();
    let users = listed(functions.iter().filter(is_stuck).map(super::functions::name));
    match users.as_str() {
        "" => Finding::note(&check, format!("not available: {detail}")).fix(remedy),
        _ => Finding::failure(&check, format!("needed by {users}, and not available: {detail}"), remedy),
    }
}
