//! What a gateway says of itself, its provider and its functions, once it has taken the password.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use qfaas_api::link::Transport;
use qfaas_api::openfaas::{FunctionStatus, ProviderInfo, VersionInfo};
use qfaas_gateway::diagnosis::Diagnosis;
use qfaas_provider::http::Machine;
use serde::Deserialize;

use super::api::Api;
use super::hops::{Call, Hops, Traffic};
use super::report::{Finding, Report};
use super::{certificates, functions, machine, paths};

const PARALLEL_LISTINGS: usize = 8;

#[derive(Deserialize)]
struct Info {
    provider: ProviderInfo,
    version: VersionInfo,
}

pub async fn examine(api: &Api, report: &mut Report) {
    let (info, diagnosis, traffic, calls, host, statuses, queues) = tokio::join!(
        api.json::<Info>("/system/info"),
        api.json::<Diagnosis>("/system/diagnosis"),
        api.json::<Traffic>("/system/live?series=false"),
        api.json::<Vec<Call>>("/system/live/calls?hops=true&limit=500"),
        api.json::<Machine>("/system/machine"),
        statuses(api),
        api.json("/system/async/queues"),
    );
    let info = read(report, "provider", info);
    report.extend(info.as_ref().map(provider));
    let on_cluster = info.as_ref().is_some_and(|info| info.provider.orchestration == "kubernetes");
    match diagnosis {
        Ok(Some(diagnosis)) => {
            let traffic = read(report, "encryption", traffic);
            let calls = calls.ok().flatten().unwrap_or_default();
            let now = Timestamp::now();
            report.extend(
                diagnosis
                    .authority
                    .iter()
                    .map(|it| certificates::authority("certificate.authority", it, now)),
            );
            report.extend(diagnosis.identity.iter().map(|it| certificates::identity(it, now)));
            if diagnosis.transport == Transport::Quic {
                report.extend(paths::to_workers(&diagnosis.workers));
            }
            if let Some(traffic) = &traffic {
                report.extend(Hops { diagnosis: &diagnosis, traffic, calls: &calls, on_cluster }.findings());
            }
            report.extend(if on_cluster { machine::of_pod } else { machine::of_host }(&diagnosis.host));
        }
        Ok(None) => report.add(Finding::warning(
            "diagnosis",
            "the gateway cannot examine itself, so its machine and its hops are not checked",
            concat!("Run qfaas ", env!("CARGO_PKG_VERSION"), " as the gateway"),
        )),
        Err(error) => drop(read::<()>(report, "diagnosis", Err(error))),
    }
    // Without a provider these fail too, and say nothing new.
    if let Some(info) = info.filter(|info| !is_away(info)) {
        let statuses = read(report, "functions", statuses);
        if info.provider.provider == "qfaas"
            && let Some(host) = read(report, "handler", host)
        {
            report.extend(machine::of_provider(&host, statuses.as_deref().unwrap_or_default()));
        }
        report.extend(statuses.as_deref().map(functions::examine).unwrap_or_default());
    }
    let queues = read(report, "queue", queues);
    report.extend(queues.as_ref().map(functions::queues));
}

fn read<T>(report: &mut Report, check: &str, answer: anyhow::Result<Option<T>>) -> Option<T> {
    answer.unwrap_or_else(|error| {
        let fix = "Read the gateway's log, and use a doctor of the gateway's own version";
        report.add(Finding::failure(check, format!("the gateway does not tell: {error:#}"), fix));
        None
    })
}

async fn statuses(api: &Api) -> anyhow::Result<Option<Vec<FunctionStatus>>> {
    let namespaces: Vec<String> = api.json("/system/namespaces").await.ok().flatten().unwrap_or_default();
    let mut queries: Vec<_> = namespaces
        .iter()
        .map(|name| format!("?namespace={}", utf8_percent_encode(name, NON_ALPHANUMERIC)))
        .collect();
    if queries.is_empty() {
        queries.push(String::new());
    }
    let list = async |query| api.json::<Vec<FunctionStatus>>(&format!("/system/functions{query}")).await;
    let (mut listings, mut all) = (stream::iter(queries).map(list).buffered(PARALLEL_LISTINGS), Vec::new());
    while let Some(listing) = listings.next().await {
        all.extend(listing?.unwrap_or_default());
    }
    Ok(Some(all))
}

fn is_away(info: &Info) -> bool {
    info.provider.provider == "unavailable"
}

fn provider(info: &Info) -> Finding {
    const CHECK: &str = "provider";
    let (ProviderInfo { provider, version, .. }, gateway) = (&info.provider, &info.version.release);
    let summary =
        format!("the gateway is version {gateway}, and its provider is {provider} {}", version.release);
    if is_away(info) {
        let fix = "Start the provider, and check the gateway's functions_provider_url and password";
        Finding::failure(CHECK, "the provider does not answer, so nothing can be deployed or scaled", fix)
    } else if provider == "qfaas" && version.release != *gateway {
        Finding::warning(CHECK, summary, "Run one version of qfaas as both")
    } else {
        Finding::ok(CHECK, summary)
    }
}
