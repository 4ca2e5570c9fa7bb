//! Turning a batch of spans into an OTLP request. It runs on the SDK's export thread, and may block.

use std::fmt;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use prost::Message;

use crate::collector::Collector;
use crate::settings::{Protocol, Settings};

/// After a failure, batches are dropped unencoded for this long, so that a dead collector costs no CPU.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(crate) struct Exporter {
    collector: Mutex<Collector>,
    protocol: Protocol,
    resource: ResourceAttributesWithSchema,
    /// When the latest export failed, unless one has worked since.
    failed: Mutex<Option<Instant>>,
}

impl Exporter {
    pub fn new(settings: Settings) -> Result<Self, String> {
        let protocol = settings.protocol;
        let collector = Mutex::new(Collector::new(settings)?);
        Ok(Self { collector, protocol, resource: Default::default(), failed: Mutex::new(None) })
    }

    fn encode(&self, batch: Vec<SpanData>) -> Bytes {
        let resource_spans = group_spans_by_resource_and_scope(batch, &self.resource);
        let message = ExportTraceServiceRequest { resource_spans }.encode_to_vec();
        if self.protocol == Protocol::Http {
            return message.into();
        }
        // A gRPC message follows a byte that says it is not compressed, and its length.
        let mut framed = vec![0];
        framed.put_u32(message.len() as u32);
        framed.extend(message);
        framed.into()
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let mut failed = self.failed.lock();
        if failed.is_some_and(|failed| failed.elapsed() < PAUSE_AFTER_FAILURE) {
            return Err(OTelSdkError::Timeout(PAUSE_AFTER_FAILURE));
        }
        let mut collector = self.collector.lock();
        let outcome = collector.deliver(self.encode(batch));
        match (&outcome, *failed) {
            (Err(cause), None) => tracing::warn!(
                "spans are dropped until the collector at {collector} takes them: {cause}. \
                 Check it, and the OTEL_EXPORTER_OTLP_* variables"
            ),
            (Ok(()), Some(_)) => tracing::info!("the collector at {collector} takes spans again"),
            _ => {}
        }
        *failed = outcome.is_err().then(Instant::now);
        outcome.map_err(|cause| OTelSdkError::InternalFailure(cause.to_string()))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.into();
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exporter").finish_non_exhaustive()
    }
}
