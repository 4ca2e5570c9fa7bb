//! OpenTelemetry tracing for the gateway and the handler, set up by the standard `OTEL_*` variables.
//!
//! Off, a [`Span`] is a null pointer and no header is touched. On, a call only queues its spans: a
//! thread of their own exports them, and what does not fit in the queue is dropped.

mod collector;
mod exporter;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod settings;
mod span;
mod traceparent;

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use self::exporter::Exporter;
use self::settings::Settings;
pub use self::span::Span;

/// How long the last spans may hold up the end of a process.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Tracing at work. Dropping it exports the spans that are still queued.
pub struct Tracing(SdkTracerProvider);

/// Turns tracing on for this process, if its environment asks for that. `service` is its name unless
/// the environment gives another. A wrong setting is logged, and never keeps calls from being served.
pub fn start(service: &str) -> Option<Tracing> {
    let variable = |name: &str| std::env::var(name).ok();
    if !settings::asks_for_traces(&variable) {
        return None;
    }
    let started = Settings::read(&variable, service).and_then(start_with);
    started.inspect_err(|mistake| tracing::warn!("tracing is off: {mistake}")).ok()
}

#[cold]
#[inline(never)]
fn start_with(settings: Settings) -> Result<Tracing, String> {
    let attributes = settings.resource.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    let resource = Resource::builder().with_attributes(attributes).build();
    // The SDK reads the variables of the sampler, the queue and the span limits itself.
    let provider = SdkTracerProvider::builder().with_resource(resource);
    let provider = provider.with_batch_exporter(Exporter::new(settings)?).build();
    let scope = InstrumentationScope::builder("qfaas").with_version(env!("CARGO_PKG_VERSION")).build();
    TRACER.get_or_init(|| provider.tracer_with_scope(scope));
    Ok(Tracing(provider))
}

impl Drop for Tracing {
    fn drop(&mut self) {
        if self.0.shutdown_with_timeout(FLUSH_WAIT).is_err() {
            tracing::warn!("the last spans are lost: the collector did not take them within {FLUSH_WAIT:?}");
        }
    }
}
