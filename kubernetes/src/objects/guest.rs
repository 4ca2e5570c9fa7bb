//! A confidential function's pod: the one container that its initdata admits, and no Secret.

use std::net::SocketAddr;

use jiff::Timestamp;
use qfaas_api::guest::{self, ATTESTER};
use qfaas_api::link::LinkSettings;
use qfaas_api::pod::{STATUS_PORT, WORKER_PORT};
use qfaas_api::probes::{self, HEALTH_PATH};
use qfaas_api::watchdog::METRICS_LISTEN_VARIABLE;
use qfaas_attestation::configuration_digest;
use qfaas_attestation::initdata::{ImageConfig, Initdata, Workload};
use serde_json::{Value, json};

use super::equip::handler_ports;
use super::plain::readiness;
use super::{Checked, function_container, template, variable, variables};
use crate::json::Json;
use crate::names;

/// What a guest is told of the installation. Each part counts towards its `host_data`.
pub struct Guesthouse<'a> {
    pub authority_pem: &'a str,
    pub gateways: SocketAddr,
    pub link: LinkSettings,
}

/// `deployment` is the function's plain one.
pub fn make_guest(
    deployment: &mut Value,
    function: &Checked,
    revision: u64,
    config: ImageConfig,
    house: &Guesthouse,
    now: Timestamp,
) -> Result<(), String> {
    if function.spec.read_only_root_filesystem {
        return Err(
            "readOnlyRootFilesystem: a guest's handler must link its secrets' folder: remove it".into()
        );
    }
    let plain = function_container(template(deployment)).clone();
    let mut given = variables(&plain);
    // The simulator takes the place of the hardware, which is no part of what runs.
    let is_simulated = given.get(ATTESTER).is_some_and(|attester| attester == "simulated");
    given.retain(|name, _| !(is_simulated && name == ATTESTER));
    let any_address = if house.gateways.is_ipv6() { "[::]" } else { "0.0.0.0" };
    let own = [
        (guest::WORKER_LISTEN, format!("{any_address}:{WORKER_PORT}")),
        (METRICS_LISTEN_VARIABLE, format!("[::]:{STATUS_PORT}")),
        (guest::GATEWAY_SERVICE, house.gateways.to_string()),
        (guest::TRANSPORT, house.link.transport.to_string()),
        (guest::POST_QUANTUM, house.link.post_quantum.to_string()),
    ];
    let annotated = function.settings.probes.as_ref().map(|it| (probes::VARIABLE, json!(it).to_string()));
    given.extend(own.into_iter().chain(annotated).map(|(name, value)| (name.to_owned(), value)));
    let workload = Workload {
        function: function.id.clone(),
        image: function.spec.image.clone(),
        config,
        command: Vec::new(),
        variables: given.into_iter().collect(),
        authority_pem: house.authority_pem.to_owned(),
        gateway: None,
        agent_files: Default::default(),
    };
    let initdata = Initdata::new(&workload, now).map_err(|error| error.to_string().replace('\n', "; "))?;
    let host_data = hex::encode(initdata.host_data);
    let mut admitted = initdata.pod(function.runtime_class.as_deref().unwrap_or_default());

    let container = &mut admitted["spec"]["containers"][0];
    if is_simulated {
        container.remove_named("env", &[ATTESTER, guest::SIMULATED_HOST_DATA]);
        container.append(
            "env",
            [variable(ATTESTER, "simulated"), variable(guest::SIMULATED_HOST_DATA, &host_data)],
        );
    }
    for field in ["resources", "imagePullPolicy"] {
        container[field] = plain[field].clone();
    }
    container["ports"] = handler_ports();
    // It passes only once a gateway has attested the guest, so a refused update replaces no pod.
    container["readinessProbe"] = readiness(None, Some(HEALTH_PATH), STATUS_PORT.into());
    let environment = variables(container);
    let configuration = configuration_digest(|name| environment.get(name).map(Into::into));

    let template = &mut deployment["spec"]["template"];
    template["metadata"]["labels"][names::REVISION] = revision.to_string().into();
    let own = [(names::CONFIGURATION.to_owned(), configuration), (names::HOST_DATA.to_owned(), host_data)];
    for (key, value) in admitted["metadata"]["annotations"].texts().into_iter().chain(own) {
        template["metadata"]["annotations"][key] = value.into();
    }
    template["spec"].set("volumes", Value::Null);
    for (field, value) in admitted["spec"].as_object().into_iter().flatten() {
        template["spec"][field] = value.clone();
    }
    Ok(())
}
