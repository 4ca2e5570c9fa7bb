//! The series that concern scaling, under the names of OpenFaaS's paid editions. They are made at each
//! scrape, so they cost nothing between two, and leave with their function.

use std::time::Duration;

use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Opts, Registry};
use qfaas_api::function::FunctionId;
use qfaas_api::provider::Provider;
use qfaas_api::scaling::Usage;
use tokio::time::timeout;

use crate::directory::Directory;

/// The other series must not be lost with a provider that does not answer.
const USAGE_WAIT: Duration = Duration::from_secs(2);

pub(crate) async fn usage(provider: &dyn Provider) -> Vec<(FunctionId, Usage)> {
    timeout(USAGE_WAIT, provider.usage()).await.ok().and_then(Result::ok).unwrap_or_default()
}

pub(crate) fn gather(
    directory: &Directory,
    usage: &[(FunctionId, Usage)],
) -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        crate::metrics::added(&registry, GaugeVec::new(Opts::new(name, help), labels)?)
    };
    let (by_function, by_type) = (["function_name"], ["function_name", "scaling_type"]);
    let min = gauge("gateway_service_min", "The label scale.min.", &by_function)?;
    let max = gauge("gateway_service_max", "The most replicas that load may ask for.", &by_function)?;
    let spares = gauge("gateway_service_spare_count", "Ready workers that take no calls.", &by_function)?;
    let help = "The load that one replica should have.";
    let target = gauge("gateway_service_target", help, &by_function)?;
    let typed_target = gauge("gateway_service_target_load", help, &by_type)?;
    directory.for_each(|function| {
        let (name, state) = (function.id.to_string(), function.state.load());
        let (labels, scaling) = ([name.as_str()], state.policy.scaling);
        min.with_label_values(&labels).set(scaling.min.into());
        spares.with_label_values(&labels).set(state.spares.len() as f64);
        if let Some(wanted) = scaling.target {
            max.with_label_values(&labels).set(scaling.max.into());
            target.with_label_values(&labels).set(wanted.load.into());
            typed_target.with_label_values(&[name.as_str(), wanted.metric.name()]).set(wanted.load.into());
        }
    });

    let by_namespace = ["function_name", "namespace"];
    let cpu = Opts::new("pod_cpu_usage_seconds_total", "Processor time of a function's workers.");
    let cpu = crate::metrics::added(&registry, CounterVec::new(cpu, &by_namespace)?)?;
    let memory = gauge("pod_memory_working_set_bytes", "Resident memory of its workers.", &by_namespace)?;
    for (id, used) in usage {
        let name = id.to_string();
        let labels = [name.as_str(), id.namespace()];
        cpu.with_label_values(&labels).inc_by(used.cpu.as_secs_f64());
        memory.with_label_values(&labels).set(used.memory_bytes as f64);
    }
    Ok(registry.gather())
}
