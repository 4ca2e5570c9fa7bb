//! What some set-ups do around a request's routing: limit its time, ask a stock provider for the
//! functions that it names, or refuse them. With none of that, requests go around this module.

use std::sync::Arc;

use http::{Response, StatusCode, Uri, request};
use qfaas_api::confidential;
use qfaas_api::function::FunctionId;
use qfaas_transport::{Body, platform_error};

use crate::directory::{Directory, Function};
use crate::provider_port::ApiMetrics;
use crate::upstream::no_provider;
use crate::{StockProvider, Timeouts, pipeline, target};

#[derive(Clone)]
pub(crate) struct Screen {
    pub role: Role,
    pub timeouts: Timeouts,
    pub scale_from_zero: bool,
}

#[derive(Clone)]
pub(crate) enum Role {
    /// A gateway that goes straight to the replicas.
    Direct,
    Stock(Arc<StockProvider>),
    /// The port of `qfaas provider`.
    Provider {
        relays: bool,
        metrics: Arc<ApiMetrics>,
    },
}

impl Screen {
    pub fn is_needed(&self) -> bool {
        !matches!(self.role, Role::Direct) || self.timeouts.limit_requests() || !self.scale_from_zero
    }

    pub async fn around(
        &self,
        directory: &Directory,
        head: request::Parts,
        body: Body,
        route: impl AsyncFnOnce(request::Parts, Body) -> Response<Body>,
    ) -> Response<Body> {
        let screened = async |head: request::Parts, body| match self.refusal(directory, &head.uri).await {
            Some(refusal) => refusal,
            None => route(head, body).await,
        };
        match &self.role {
            Role::Provider { metrics, .. } => {
                metrics.around(head, async |head| self.timeouts.enforce(head, body, screened).await).await
            }
            _ => self.timeouts.enforce(head, body, screened).await,
        }
    }

    /// It covers every step of a pipeline, before the first runs.
    async fn refusal(&self, directory: &Directory, uri: &Uri) -> Option<Response<Body>> {
        if matches!(self.role, Role::Direct) && self.scale_from_zero {
            return None;
        }
        if let Some(name) = target::name(uri) {
            return self.objection(directory, name).await;
        }
        for name in pipeline::names(uri) {
            if let Some(refusal) = self.objection(directory, &name).await {
                return Some(refusal);
            }
        }
        None
    }

    pub async fn objection(&self, directory: &Directory, name: &str) -> Option<Response<Body>> {
        if let Role::Provider { relays: false, .. } = self.role {
            let message =
                "This provider relays no calls. Call through qfaas gateway, or start it with --relay.";
            return Some(platform_error(StatusCode::NOT_IMPLEMENTED, "no-relay", message));
        }
        let Some(function) = directory.find(name) else {
            let Role::Stock(provider) = &self.role else { return None };
            let id = FunctionId::parse(name).ok()?;
            let id = if name.contains('.') {
                id
            } else {
                FunctionId::new(name, Some(&directory.namespace)).ok()?
            };
            let failure = Box::pin(provider.discover(&id)).await.err();
            return match failure {
                Some(failure) => Some(no_provider(provider.url(), failure).map(Body::from)),
                None => directory.find(name).and_then(|found| self.refuse(&found)),
            };
        };
        self.refuse(&function)
    }

    fn refuse(&self, function: &Function) -> Option<Response<Body>> {
        let (id, state) = (&function.id, function.state.load());
        if state.deleted {
            return None;
        }
        if state.confidential && !matches!(self.role, Role::Direct) {
            let message = format_args!(
                "Function {id} has {}, so no call reaches it by way of plain text. The call did not run. \
                 Call it through qfaas gateway in front of qfaas provider.",
                confidential::LABEL
            );
            return Some(platform_error(StatusCode::FORBIDDEN, "confidential", message));
        }
        // A stock provider says this itself, and knows best.
        if !self.scale_from_zero && state.replicas_wanted == 0 && !matches!(self.role, Role::Stock(_)) {
            let message = format_args!(
                "Function {id} has no replicas. The call did not run. Scale it up, or set scale_from_zero=true."
            );
            return Some(platform_error(StatusCode::SERVICE_UNAVAILABLE, "not-ready", message));
        }
        None
    }
}
