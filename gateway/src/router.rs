//! Where a request goes: to a function, to a pipeline, to the queue, or to the API, which workers do not reach.

use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use http::{HeaderValue, Request, Response, StatusCode, request};
use qfaas_api::credentials::Identity;
use qfaas_api::pod::BEACON_PATH;
use qfaas_telemetry::Span;
use qfaas_transport::{AttestedCaller, Body, Rejected, Service, headers, platform_error};

use crate::asynchronous::{self, AsyncCalls};
use crate::beacon::Beacon;
use crate::context::Context;
use crate::directory::{Directory, Function};
use crate::invoke::{self, Invoker};
use crate::pipeline::{self, Pipeline};
use crate::screen::Screen;
use crate::stamp::{Origin, Stamp};
use crate::{access_log, api, target};

pub(crate) struct Router {
    invoker: Rc<Invoker>,
    directory: Arc<Directory>,
    api: api::Api,
    async_calls: Option<Arc<AsyncCalls>>,
    screen: Option<Screen>,
    beacon: Beacon,
    max_chain_depth: NonZeroUsize,
}

impl Router {
    pub fn new(
        invoker: Rc<Invoker>,
        directory: Arc<Directory>,
        api: api::Api,
        async_calls: Option<Arc<AsyncCalls>>,
        screen: Option<Screen>,
        beacon: Beacon,
        max_chain_depth: NonZeroUsize,
    ) -> Self {
        Self { invoker, directory, api, async_calls, screen, beacon, max_chain_depth }
    }

    /// `address` is the client's.
    pub async fn route_public(&self, request: Request<Body>, address: HeaderValue) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        headers::to_origin_form(&mut head);
        self.route(head, body, Origin::Outside { address }).await
    }

    async fn route(&self, mut head: request::Parts, body: Body, origin: Origin) -> Response<Body> {
        let logged = access_log::Entry::begin(&mut head, &origin);
        let response = match &self.screen {
            None => self.dispatch(head, body, origin).await,
            Some(screen) => {
                let dispatch = async |head, body| self.dispatch(head, body, origin).await;
                Box::pin(screen.around(&self.directory, head, body, dispatch)).await
            }
        };
        match logged {
            Some(entry) => entry.answered(response),
            None => response,
        }
    }

    async fn dispatch(&self, mut head: request::Parts, body: Body, origin: Origin) -> Response<Body> {
        if !target::is_function(&head.uri) && !pipeline::is_pipeline(&head.uri) {
            if let Some(calls) = self.async_calls.as_ref().filter(|_| asynchronous::is_async(&head.uri)) {
                return Box::pin(calls.serve(head, body, origin, self.max_chain_depth)).await;
            }
            return match origin {
                Origin::Outside { .. } => Box::pin(self.api.serve(head, body)).await,
                Origin::Worker { .. } => api::no_such_route(),
            };
        }
        let span = Span::serve(&head.method, &head.headers);
        let callee = match self.resolve(&mut head, &span) {
            Ok(callee) => callee,
            Err(response) => return span.cover(*response),
        };
        head.extensions.clear();
        let context = Context::take(&mut head.headers, &origin, callee.first(), self.max_chain_depth, &span);
        let stamp = Stamp::on_request(&mut head.headers, origin);
        let mut response = match context {
            Ok(context) => {
                context.write(&mut head.headers);
                let request = Request::from_parts(head, body);
                match callee {
                    Callee::Function(function) => self.invoker.invoke(&function, request, &context).await,
                    Callee::Pipeline(steps) => Box::pin(steps.run(&self.invoker, request, &context)).await,
                }
            }
            Err(refusal) => refusal.into_response(),
        };
        stamp.on_response(response.headers_mut());
        span.cover(response)
    }

    /// Leaves a function's call with the target that the function sees.
    fn resolve(&self, head: &mut request::Parts, span: &Span) -> Result<Callee, Box<Response<Body>>> {
        let method = &head.method;
        if method == http::Method::CONNECT {
            let message = "CONNECT is not passed on to functions. Use another method.";
            return Err(platform_error(StatusCode::METHOD_NOT_ALLOWED, "bad-request", message).into());
        }
        if pipeline::is_pipeline(&head.uri) {
            span.rename(format_args!("{method} /chain"));
            return Pipeline::resolve(head, &self.directory).map(Callee::Pipeline);
        }
        let (name, target) = target::split(&head.uri).ok_or_else(api::no_such_route)?;
        let function =
            self.directory.find(name).ok_or_else(|| invoke::not_found(format_args!("{name:?}")))?;
        span.rename(format_args!("{method} /function/{}", function.id));
        head.uri = target;
        Ok(Callee::Function(function))
    }
}

enum Callee {
    Function(Arc<Function>),
    Pipeline(Pipeline),
}

impl Callee {
    fn first(&self) -> &Function {
        match self {
            Self::Function(function) => function,
            Self::Pipeline(steps) => steps.first(),
        }
    }
}

impl Service for Router {
    async fn call(
        self: Rc<Self>,
        request: Request<Body>,
        caller: Option<Rc<Identity>>,
    ) -> Result<Response<Body>, Rejected> {
        let attested = request.extensions().get::<AttestedCaller>().is_some();
        // Checked at every call: a connection or ticket can outlive its function.
        let name = match caller
            .as_deref()
            .map(|caller| self.directory.vouch_for(caller, attested).ok_or(caller))
            .transpose()
        {
            Ok(name) => name,
            Err(caller) => {
                let message =
                    format_args!("The caller, {caller}, is no longer deployed. The call did not run.");
                return Ok(platform_error(StatusCode::FORBIDDEN, "caller-not-deployed", message));
            }
        };
        if request.uri().path() == BEACON_PATH {
            return Ok(self.beacon.answer());
        }
        let (head, body) = request.into_parts();
        Ok(self.route(head, body, Origin::Worker { name }).await)
    }
}
