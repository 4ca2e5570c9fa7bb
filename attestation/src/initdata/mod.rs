//! Initdata: the document whose digest is a guest's `host_data`. The launch measurement is the same for
//! every pod of one shape, so it is this that says which code runs, and which gateway it obeys.

mod image;
mod pod;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use boring::asn1::Asn1Time;
use boring::x509::X509;
use flate2::Compression;
use flate2::write::GzEncoder;
use foreign_types::ForeignType;
use jiff::Timestamp;
use qfaas_api::function::FunctionId;
use qfaas_api::guest;
use qfaas_api::secret::SECRETS_FOLDER;
use serde::Serialize;

pub use self::image::ImageConfig;

const RULES: &str = include_str!("policy.rego");
/// Kubernetes allows 256 KiB for all of a pod's annotations.
const MAX_ANNOTATION_BYTES: usize = 200 << 10;
/// Kata's policy engine fails to load a line of 64 KiB.
const MAX_LINE_BYTES: usize = 60 << 10;

const DEFAULTS: [(&str, &str); 3] = [
    // A runtime would add it unasked.
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    (guest::SECRETS_DIR, SECRETS_FOLDER),
    // The policy gives the container neither the device nor configfs.
    (guest::ATTESTER, "agent"),
];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InitdataError(String);

/// All that a guest is fixed to. The host can read every part of it.
pub struct Workload {
    pub function: FunctionId,
    pub image: String,
    pub config: ImageConfig,
    /// Starts the handler. If empty, the image's own command does.
    pub command: Vec<String>,
    /// Added to the image's.
    pub variables: Vec<(String, String)>,
    pub authority_pem: String,
    /// For the function's own calls.
    pub gateway: Option<SocketAddr>,
    /// `aa.toml` and `cdh.toml`, for the guest's attestation agent and its data hub.
    pub agent_files: BTreeMap<&'static str, String>,
}

pub struct Initdata {
    /// The digest is of these very bytes.
    pub toml: String,
    pub annotation: String,
    pub host_data: [u8; 32],
    function: FunctionId,
    container: Container,
}

/// `function` in the policy.
#[derive(Serialize)]
struct Container {
    image: String,
    command: Vec<String>,
    folder: String,
    /// `NAME=VALUE`, by name.
    environment: Vec<String>,
}

#[derive(Serialize)]
struct Document<'a> {
    version: &'static str,
    algorithm: &'static str,
    data: BTreeMap<&'static str, &'a str>,
}

impl Initdata {
    /// The same workload always gives the same `host_data`. The error lists every mistake.
    pub fn new(workload: &Workload, now: Timestamp) -> Result<Self, InitdataError> {
        let mut mistakes = Vec::new();
        mistakes.extend(image::check_reference(&workload.image).err());
        mistakes.extend(check_authority(&workload.authority_pem, now).err());
        for volume in workload.config.volumes.iter().flat_map(BTreeMap::keys) {
            mistakes
                .push(format!("the image has the VOLUME {volume:?}, which the host would fill: remove it"));
        }
        for (name, text) in &workload.agent_files {
            if let Err(error) = text.parse::<toml::Table>() {
                mistakes.push(format!("{name} is not TOML: {}", error.message()));
            }
        }
        let container = Container::new(workload, &mut mistakes);
        let policy =
            format!("{RULES}\nfunction := {}\n", serde_json::to_string_pretty(&container).map_err(failed)?);
        if policy.lines().any(|line| line.len() > MAX_LINE_BYTES) {
            mistakes
                .push(format!("a variable or argument passes {MAX_LINE_BYTES} bytes: put it in the image"));
        }
        if !mistakes.is_empty() {
            return Err(InitdataError(mistakes.join("\n")));
        }

        let mut data: BTreeMap<_, _> =
            workload.agent_files.iter().map(|(name, text)| (*name, &**text)).collect();
        data.insert("policy.rego", &policy);
        let toml =
            toml::to_string(&Document { version: "0.1.0", algorithm: "sha256", data }).map_err(failed)?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
        let annotation =
            STANDARD.encode(gzip.write_all(toml.as_bytes()).and_then(|()| gzip.finish()).map_err(failed)?);
        if annotation.len() > MAX_ANNOTATION_BYTES {
            let cause =
                format!("the annotation would pass {MAX_ANNOTATION_BYTES} bytes: put less in variables");
            return Err(InitdataError(cause));
        }
        let host_data = boring::sha::sha256(toml.as_bytes());
        Ok(Self { toml, annotation, host_data, function: workload.function.clone(), container })
    }
}

fn failed(error: impl std::error::Error) -> InitdataError {
    InitdataError(format!("cannot encode the initdata: {error}"))
}

impl Container {
    fn new(workload: &Workload, mistakes: &mut Vec<String>) -> Self {
        let Workload { function, image, config, variables, .. } = workload;
        let mut command = workload.command.clone();
        if command.is_empty() {
            command.extend(config.entrypoint.iter().chain(&config.cmd).flatten().cloned());
        }
        if command.is_empty() {
            mistakes.push("the image has no command: give the one that starts qfaas-handler".to_owned());
        }

        let authority = STANDARD.encode(&workload.authority_pem);
        let mut own = vec![(guest::AUTHORITY, authority), (guest::FUNCTION, function.to_string())];
        own.extend(workload.gateway.map(|address| (guest::GATEWAY_ADDRESS, address.to_string())));
        let from_image = config.env.iter().flatten().filter_map(|variable| variable.split_once('='));
        let given = variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut environment: BTreeMap<_, _> = DEFAULTS.into_iter().chain(from_image).chain(given).collect();
        for (name, value) in &environment {
            let is_own = own.iter().any(|(own, _)| own == name);
            let objection = if is_own { Some("this command sets it") } else { objection(name, value) };
            mistakes.extend(objection.map(|objection| format!("variable {name:?}: {objection}")));
        }
        if environment.get("mode") != Some(&"static")
            && ["fprocess", "function_process"]
                .iter()
                .all(|name| environment.get(name).is_none_or(|it| it.is_empty()))
        {
            mistakes
                .push("variable \"fprocess\" is not set: give the command that runs the function".to_owned());
        }
        environment.extend(own.iter().map(|(name, value)| (*name, value.as_str())));
        Self {
            image: image.clone(),
            command,
            folder: config.working_dir.clone().filter(|it| !it.is_empty()).unwrap_or("/".to_owned()),
            environment: environment.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        }
    }
}

/// The policy hides a guest's log, so what its handler would refuse is better refused here.
fn objection(name: &str, value: &str) -> Option<&'static str> {
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'=');
    match name {
        _ if !is_name || value.contains('\0') => Some("no container can have it"),
        guest::ATTESTER if value != "agent" => Some("a pod gets its reports from the agent"),
        guest::TRANSPORT if value.trim().eq_ignore_ascii_case("tcp") => {
            Some("tcp is plain text: use quic or tls")
        }
        guest::FUNCTION_USER if value.split(':').next().is_some_and(|uid| uid.trim().parse() == Ok(0)) => {
            Some("as root, function code could get reports: use another user")
        }
        _ if name == "HOSTNAME" || name.starts_with("KUBERNETES_") => Some("the host may set it too"),
        _ => guest::leak(name, value),
    }
}

fn check_authority(pem: &str, now: Timestamp) -> Result<(), String> {
    if pem.contains("PRIVATE KEY") {
        return Err(
            "the authority's file holds a private key, and the host reads initdata: give ca.pem".into()
        );
    }
    let certificates = X509::stack_from_pem(pem.as_bytes()).unwrap_or_default();
    if certificates.is_empty() {
        return Err("the authority's file holds no certificate in PEM: give the data folder's ca.pem".into());
    }
    let now = Asn1Time::from_unix(now.as_second()).map_err(|error| error.to_string())?;
    for certificate in certificates {
        // SAFETY: it only reads a certificate that outlives the call.
        if unsafe { boring_sys::X509_check_ca(certificate.as_ptr()) } == 0 {
            return Err("the authority's file holds a certificate that can sign no other: give ca.pem".into());
        }
        if certificate.not_after() < now {
            return Err(format!("the authority's certificate expired on {}", certificate.not_after()));
        }
    }
    Ok(())
}
