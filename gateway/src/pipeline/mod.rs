//! Pipelines: one request, whose steps each get the answer of the one before.
//!
//! Whoever asks for a pipeline is the caller of every step. It chooses the steps and their input, so a
//! step that spoke as the one before it would lend that function's rights to anybody.

mod pipes;
pub(crate) mod steps;

use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, RANGE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, request};
use http_body::Body as _;
use qfaas_api::function::FunctionId;
use qfaas_transport::{Body, headers, platform_error, upgrade};

use self::pipes::{Break, Pipes};
pub(crate) use self::steps::{is_pipeline, names};
use crate::context::Context;
use crate::directory::{Directory, Function};
use crate::invoke::{self, Invoker};

const FAILED_STEP: HeaderName = HeaderName::from_static("x-qfaas-failed-step");
const FAILED_FUNCTION: HeaderName = HeaderName::from_static("x-qfaas-failed-function");

/// All that later steps see of the request. Its credentials are for the function that it went to.
static FOR_EVERY_STEP: [HeaderName; 11] = [
    HOST,
    headers::CALL_ID,
    headers::START_TIME,
    headers::FORWARDED_FOR,
    headers::FORWARDED_HOST,
    headers::CALLER,
    headers::CHAIN,
    HeaderName::from_static("x-timeout"),
    HeaderName::from_static("traceparent"),
    HeaderName::from_static("tracestate"),
    HeaderName::from_static("baggage"),
];

/// Steps that are all deployed.
pub(crate) struct Pipeline {
    functions: Vec<Arc<Function>>,
    targets: Vec<Uri>,
}

impl Pipeline {
    pub fn resolve(head: &request::Parts, directory: &Directory) -> Result<Self, Box<Response<Body>>> {
        if head.method == Method::HEAD {
            let message = "HEAD gives the first step's answer no body to pass on. Use GET.";
            return Err(platform_error(StatusCode::METHOD_NOT_ALLOWED, "bad-request", message).into());
        }
        if upgrade::is_marked(&head.headers) {
            let message = "A WebSocket can't go through a pipeline. Open it at /function/NAME.";
            return Err(platform_error(StatusCode::BAD_REQUEST, "bad-request", message).into());
        }
        let steps = steps::parse(&head.uri)
            .map_err(|invalid| platform_error(StatusCode::BAD_REQUEST, "bad-request", invalid))?;
        let mut pipeline = Self { functions: Vec::new(), targets: Vec::new() };
        for (index, steps::Step { name, target }) in steps.into_iter().enumerate() {
            let Some(function) = directory.find(&name).filter(|found| !found.state.load().deleted) else {
                let unknown = invoke::not_found(format_args!("{name:?}"));
                return Err(blame(index, FunctionId::parse(&name).ok().as_ref(), unknown).into());
            };
            pipeline.functions.push(function);
            pipeline.targets.push(target);
        }
        Ok(pipeline)
    }

    pub fn first(&self) -> &Function {
        &self.functions[0]
    }

    pub async fn run(
        self,
        invoker: &Invoker,
        mut request: Request<Body>,
        context: &Context<'_>,
    ) -> Response<Body> {
        let closed = |function: &Arc<Function>| !context.is_among(function.state.load().callers.as_deref());
        if let Some(index) = self.functions.iter().position(closed) {
            return self.blame(index, context.not_allowed(&self.functions[index]));
        }
        let last = self.functions.len() - 1;
        let common = copy(request.headers(), &FOR_EVERY_STEP);
        let for_last = copy(request.headers(), &[ACCEPT, ACCEPT_ENCODING]);
        if last > 0 {
            // The second step needs the whole of the first's answer, in a form that it can read.
            request.headers_mut().remove(ACCEPT_ENCODING);
            request.headers_mut().remove(RANGE);
        }
        let call_id = headers::call_id(&common);
        context.trail.expect_steps();
        let (mut pipes, mut index) = (Pipes::default(), 0);
        let response = loop {
            *request.uri_mut() = self.targets[index].clone();
            let response = invoker.invoke(&self.functions[index], request, context).await;
            if let Some(broken) = pipes.first_break() {
                return self.broke_off(&broken);
            }
            if !response.status().is_success() {
                break self.blame(index, response);
            }
            if index == last {
                break response;
            }
            let (answer, body) = response.into_parts();
            request = match pipes.connect(index, body).await {
                Ok(input) => next_request(&answer.headers, input, common.clone()),
                Err(broken) => return self.broke_off(&pipes.first_break().unwrap_or(broken)),
            };
            index += 1;
            if index == last {
                request.headers_mut().extend(for_last.clone());
            }
        };
        // Once the status is out, the caller can only be shown a cut. The log has the step.
        response.map(|body| {
            pipes.end_in(index, body, move |broken| {
                let message = self.describe(&broken);
                tracing::warn!(call_id, "{message}");
                message.into()
            })
        })
    }

    fn describe(&self, Break { index, cause }: &Break) -> String {
        let (number, id) = (index + 1, &self.functions[*index].id);
        format!("the answer of the pipeline's step {number}, function {id}, broke off: {cause}")
    }

    fn broke_off(&self, broken: &Break) -> Response<Body> {
        let message = format!(
            "No answer, because {}. Later steps may have seen its start, ending in an error. \
             See the function's log.",
            self.describe(broken)
        );
        self.blame(broken.index, platform_error(StatusCode::BAD_GATEWAY, "step-broke-off", message))
    }

    fn blame(&self, index: usize, response: Response<Body>) -> Response<Body> {
        blame(index, Some(&self.functions[index].id), response)
    }
}

fn blame(index: usize, id: Option<&FunctionId>, mut response: Response<Body>) -> Response<Body> {
    let fields = response.headers_mut();
    fields.insert(FAILED_STEP, HeaderValue::from(index + 1));
    fields.extend(id.and_then(|id| Some((FAILED_FUNCTION, id.to_string().try_into().ok()?))));
    response
}

fn next_request(answer: &HeaderMap, input: Body, mut fields: HeaderMap) -> Request<Body> {
    fields.extend(copy(answer, &[CONTENT_TYPE, CONTENT_ENCODING]));
    fields.extend(input.size_hint().exact().map(|length| (CONTENT_LENGTH, HeaderValue::from(length))));
    let mut request = Request::new(input);
    (*request.method_mut(), *request.headers_mut()) = (Method::POST, fields);
    request
}

fn copy(fields: &HeaderMap, names: &[HeaderName]) -> HeaderMap {
    let wanted = fields.iter().filter(|(name, _)| names.contains(name));
    wanted.map(|(name, value)| (name.clone(), value.clone())).collect()
}
