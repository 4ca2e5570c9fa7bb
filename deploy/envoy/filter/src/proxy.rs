//! Carries requests from Envoy to the decisions, and the decisions back.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType, LogLevel, MapType};

use crate::headers::{self, CALL_ID, CALLBACK, FORWARDED_FOR};
use crate::holding::Holding;
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::signature::Check;
use crate::websocket;

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Root(None)));
}}

struct Root(Option<Rc<Shared>>);

struct Shared {
    settings: Settings,
    holding: RefCell<Holding>,
}

impl Context for Root {}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let json = self.get_plugin_configuration().unwrap_or_default();
        let settings = Settings::parse(&json, crate::environment::variable);
        if let Err(mistakes) = &settings {
            let message = format!("the qfaas filter's configuration is refused: {mistakes}");
            let _ = hostcalls::log(LogLevel::Critical, &message);
        }
        let Ok(settings) = settings else { return false };
        let holding = RefCell::new(Holding::new(settings.max_held_bytes));
        self.0 = Some(Rc::new(Shared { settings, holding }));
        self.set_tick_period(Duration::from_secs(1));
        true
    }

    fn on_tick(&mut self) {
        let Some(shared) = &self.0 else { return };
        let overdue = shared.holding.borrow_mut().overdue(self.get_current_time());
        for (context, refusal) in overdue {
            if hostcalls::set_effective_context(context).is_ok() {
                refuse(refusal);
            }
        }
    }

    fn create_http_context(&self, context: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Call {
            shared: self.0.clone()?,
            context,
            id: None,
            websocket_key: None,
            stage: Stage::Refused,
        }))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}

struct Call {
    shared: Rc<Shared>,
    context: u32,
    id: Option<String>,
    websocket_key: Option<String>,
    stage: Stage,
}

enum Stage {
    /// Envoy holds the headers and the body, and nothing has gone to a gateway.
    Checking(Check),
    Passing,
    Refused,
}

impl Context for Call {
    fn on_done(&mut self) -> bool {
        self.shared.holding.borrow_mut().end(self.context);
        true
    }
}

impl HttpContext for Call {
    fn on_http_request_headers(&mut self, _: usize, ended: bool) -> Action {
        self.id = self.header("x-request-id");
        if self.header("upgrade").is_some() {
            self.websocket_key = self.header(websocket::KEY);
            self.set_http_request_header(websocket::KEY, None);
        }
        let next = self.admit();
        self.proceed(next, ended)
    }

    fn on_http_request_body(&mut self, held: usize, ended: bool) -> Action {
        let next = match std::mem::replace(&mut self.stage, Stage::Refused) {
            Stage::Checking(mut check) => {
                let new = held.saturating_sub(check.seen());
                let part =
                    if new > 0 { self.get_http_request_body(check.seen(), new) } else { Some(Vec::new()) };
                let part = part.filter(|part| part.len() == new).ok_or(Refusal::BadSignature);
                part.and_then(|part| check.take(&part))
                    .and_then(|()| self.shared.holding.borrow_mut().grow(self.context, new))
                    .map(|()| Stage::Checking(check))
            }
            stage => Ok(stage),
        };
        self.proceed(next, ended)
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        remove_forged(MapType::HttpRequestTrailers, &self.get_http_request_trailers_bytes());
        let stage = std::mem::replace(&mut self.stage, Stage::Refused);
        self.proceed(Ok(stage), true)
    }

    /// Also for the answers of Envoy and of this filter, so that each can be found in the log.
    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        if let Some(id) = &self.id {
            self.set_http_response_header(CALL_ID, Some(id));
        }
        if let Some(key) = &self.websocket_key
            && self.get_http_response_header_bytes(":status").is_some_and(|status| status == b"101")
        {
            self.set_http_response_header(websocket::ACCEPT, Some(&websocket::accept(key)));
        }
        Action::Continue
    }
}

impl Call {
    fn admit(&self) -> Result<Stage, Refusal> {
        let [method, authority] = [":method", ":authority"].map(|name| self.header(name).unwrap_or_default());
        let path = self.header(":path").ok_or(Refusal::BadPath)?;
        let Shared { settings, holding } = &*self.shared;
        let route = settings.route(&method, &authority, &path)?;
        let fields = self.get_http_request_headers_bytes();
        if fields.iter().any(|(name, url)| name == CALLBACK && !settings.allows_callback(url)) {
            return Err(Refusal::ClosedCallback);
        }
        remove_forged(MapType::HttpRequestHeaders, &fields);
        self.set_http_request_header(":path", Some(&route.path));
        self.set_http_request_header(CALL_ID, self.id.as_deref());
        let client =
            self.get_property(vec!["source", "address"]).and_then(|text| String::from_utf8(text).ok());
        self.set_http_request_header(FORWARDED_FOR, client.as_deref().map(headers::host_of));

        let Some(scheme) = route.signature else { return Ok(Stage::Passing) };
        // What follows an upgrade has no end, and so no signature.
        if self.header("upgrade").is_some() {
            return Err(Refusal::BadSignature);
        }
        let length = self.header("content-length").and_then(|length| length.parse().ok());
        let check = scheme.begin(self.get_http_request_header_bytes(&scheme.header).as_deref(), length)?;
        holding.borrow_mut().begin(self.context, self.get_current_time(), scheme.body_timeout);
        Ok(Stage::Checking(check))
    }

    fn proceed(&mut self, next: Result<Stage, Refusal>, ended: bool) -> Action {
        let next = match next {
            Ok(Stage::Checking(check)) if ended => check.finish().map(|()| Stage::Passing),
            next => next,
        };
        self.stage = next.inspect_err(|refusal| refuse(*refusal)).unwrap_or(Stage::Refused);
        if !matches!(self.stage, Stage::Checking(_)) {
            self.shared.holding.borrow_mut().end(self.context);
        }
        if matches!(self.stage, Stage::Passing) { Action::Continue } else { Action::Pause }
    }

    /// The SDK's own readers of text panic on a value that is not UTF-8.
    fn header(&self, name: &str) -> Option<String> {
        String::from_utf8(self.get_http_request_header_bytes(name)?).ok()
    }
}

/// Answers the request whose context is in effect.
fn refuse(refusal: Refusal) {
    let (status, code, text) = refusal.answer();
    let mut fields = vec![("content-type", "text/plain; charset=utf-8"), ("x-qfaas-error", code)];
    fields.extend((refusal == Refusal::NeedsPost).then_some(("allow", "POST")));
    let _ = hostcalls::send_http_response(status, fields, Some(text.as_bytes()));
}

fn remove_forged(map: MapType, fields: &[(String, Vec<u8>)]) {
    for (name, _) in fields.iter().filter(|(name, _)| headers::is_forged(name)) {
        let _ = hostcalls::set_map_value(map, name, None);
    }
}
