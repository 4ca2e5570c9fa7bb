//! The settings of a handler that fronts an image's own server. The server gets the variables unchanged.

use qfaas_api::container::{FRONT_VARIABLE, Front};
use qfaas_api::watchdog::{EXEC_TIMEOUT, WRITE_TIMEOUT};

use super::environment;

pub(super) fn asked_for() -> Option<Front> {
    serde_json::from_str(&environment(FRONT_VARIABLE)?).ok()
}

pub fn fronts_a_watchdog() -> bool {
    asked_for().is_some_and(|front| front.is_watchdog)
}

pub(super) fn variable(front: &Front, name: &str) -> Option<String> {
    let heeded = |name| environment(name).filter(|_| front.is_for_the_handler(name));
    match name {
        "mode" => Some("http".to_owned()),
        "fprocess" => Some(qfaas_api::command::join(front.command.iter().map(String::as_str))),
        "upstream_url" => Some(format!("http://127.0.0.1:{}", front.port)),
        // The server had no limit before it had a handler.
        EXEC_TIMEOUT if heeded(WRITE_TIMEOUT).is_none() => heeded(name).or(Some("0".to_owned())),
        _ => heeded(name),
    }
}
