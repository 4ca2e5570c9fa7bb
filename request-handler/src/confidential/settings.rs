//! The variables of a confidential worker.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use qfaas_api::control::GuestStart;
use qfaas_api::function::FunctionId;
use qfaas_api::guest::{self, ATTESTER};
use qfaas_api::link::{LinkSettings, Transport};
use qfaas_attestation::source::{DEFAULT_AGENT, DEFAULT_DEVICE, DEFAULT_TSM_DIR, Source};
use qfaas_attestation::{SimulatedGuest, Simulator};

use super::confine::Ways;
use crate::process::User;
use crate::settings::{InvalidSettings, Reader};

const NOBODY: User = User { uid: 65_534, gid: 65_534 };
const DEFAULT_PORT: u16 = 8444;

pub struct GuestSettings {
    pub source: Source,
    pub ways: Ways,
    pub user: User,
    /// Off unless asked for, since a function's standard error may hold its secrets.
    pub log_in_errors: bool,
    pub gateway_service: Option<SocketAddr>,
}

impl GuestSettings {
    pub fn from_environment() -> Result<Self, InvalidSettings> {
        Reader::of_environment(Self::read)
    }

    fn read(reader: &mut Reader) -> Option<Self> {
        let agent = reader.parsed(guest::AGENT_ADDRESS, "an address like 127.0.0.1:8006");
        let [tsm_dir, device] =
            [guest::TSM_DIR, guest::SEV_DEVICE].map(|it| reader.text(it).map(PathBuf::from));
        let user = reader.read(&[guest::FUNCTION_USER], user).unwrap_or(NOBODY);
        for name in guest::RISKY {
            reader
                .read(&[name], |value| guest::leak(name, value).map_or(Ok(()), |leak| Err(leak.to_owned())));
        }
        let log_in_errors = reader.switch("QFAAS_LOG_IN_ERRORS").unwrap_or(false);
        let gateway_service = reader.parsed(guest::GATEWAY_SERVICE, "an address like 10.96.0.9:8444");
        let choices = "agent, configfs, device or simulated";
        let attester = reader.text(ATTESTER);
        let given = Ways { agent, tsm_dir, device };
        if attester.as_deref() == Some("simulated") {
            return Some(Self {
                source: simulated(reader)?,
                ways: given,
                user,
                log_in_errors,
                gateway_service,
            });
        }
        let agent = given.agent.unwrap_or(DEFAULT_AGENT);
        let tsm_dir = given.tsm_dir.unwrap_or(DEFAULT_TSM_DIR.into());
        let device = given.device.unwrap_or(DEFAULT_DEVICE.into());
        let source = match attester.as_deref() {
            Some("agent") => Ok(Source::Agent(agent)),
            Some("configfs") => Ok(Source::Configfs(tsm_dir.clone())),
            Some("device") => Ok(Source::Device(device.clone())),
            Some(other) => Err(format!("{ATTESTER}: {other:?} is not {choices}")),
            None => Err(format!("{ATTESTER} is not set: say where its reports come from, {choices}")),
        };
        let source = source.map_err(|mistake| reader.mistakes.push(mistake)).ok()?;
        // Function code could take any way, not only the handler's.
        Some(Self {
            source,
            ways: Ways { agent: Some(agent), tsm_dir: Some(tsm_dir), device: Some(device) },
            user,
            log_in_errors,
            gateway_service,
        })
    }
}

fn simulated(reader: &mut Reader) -> Option<Source> {
    let measurement = reader.read(&[guest::SIMULATED_MEASUREMENT], digest).unwrap_or([0x11; 48]);
    let host_data = reader.read(&[guest::SIMULATED_HOST_DATA], digest).unwrap_or([0x22; 32]);
    let simulator = Simulator::new(SimulatedGuest::new(measurement, host_data));
    let simulator = simulator.map_err(|error| reader.mistakes.push(format!("{ATTESTER}: {error}"))).ok()?;
    Some(Source::Simulated(Box::new(simulator)))
}

fn digest<const BYTES: usize>(text: &str) -> Result<[u8; BYTES], String> {
    let mut bytes = [0; BYTES];
    hex::decode_to_slice(text, &mut bytes)
        .map_err(|_| format!("{text:?} is not {} hex digits", 2 * BYTES))?;
    Ok(bytes)
}

fn user(text: &str) -> Result<User, String> {
    let (uid, gid) = text.split_once(':').unwrap_or((text, text));
    // To the kernel, the highest number means "no change".
    let number = |text: &str| text.parse().ok().filter(|number| *number != u32::MAX);
    let user = number(uid).zip(number(gid)).map(|(uid, gid)| User { uid, gid });
    user.ok_or_else(|| format!("{text:?} is not a user's number, or UID:GID"))
}

/// Whether a handler that no provider has started is meant to be confidential, however badly set up.
pub fn is_asked_for() -> bool {
    [ATTESTER, guest::AUTHORITY].iter().any(|name| std::env::var_os(name).is_some())
}

/// What a provider would have said.
pub fn start_from_environment(runtime_dir: PathBuf) -> Result<GuestStart, InvalidSettings> {
    Reader::of_environment(|reader| {
        for (name, what) in [
            (guest::AUTHORITY, "the gateway's ca.pem, in base64"),
            (guest::FUNCTION, "the function's name, as NAME or NAME.NAMESPACE"),
        ] {
            if reader.text(name).is_none() {
                reader.mistakes.push(format!("{name} is not set: give {what}"));
            }
        }
        let authority_pem = reader.read(&[guest::AUTHORITY], |text| {
            let pem = STANDARD.decode(text).ok().and_then(|pem| String::from_utf8(pem).ok());
            pem.ok_or_else(|| "it is not a PEM file in base64, on one line".to_owned())
        });
        let id = reader.read(&[guest::FUNCTION], |text| FunctionId::parse(text).map_err(|it| it.to_string()));
        let transport = reader.read(&[guest::TRANSPORT], |text| match text.parse()? {
            Transport::Tcp => Err("tcp is plain text: use quic or tls".to_owned()),
            transport => Ok(transport),
        });
        let link = LinkSettings {
            transport: transport.unwrap_or_default(),
            post_quantum: reader.switch(guest::POST_QUANTUM).unwrap_or(false),
            ..LinkSettings::default()
        };
        let listen = reader.parsed(guest::WORKER_LISTEN, "an address like 0.0.0.0:8444");
        let listen = listen.unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT)));
        let gateway = reader.parsed(guest::GATEWAY_ADDRESS, "an address like 10.0.0.1:8444");
        let revision = guest::UNKNOWN_REVISION;
        Some(GuestStart {
            authority_pem: authority_pem?,
            id: id?,
            revision,
            link,
            listen,
            gateway,
            runtime_dir,
        })
    })
}
