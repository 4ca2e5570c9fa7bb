//! Naming and finding queued calls.

use std::fmt;
use std::str::FromStr;

use anyhow::ensure;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use qfaas_api::asynchronous::{AsyncCall, CallList};

use crate::client::Api;

pub const CALLS: &str = "/system/async/calls";
const PAGE: usize = 500;

/// Of a queued call. It is safe in a path and on a terminal.
#[derive(Clone)]
pub struct Id(String);

impl FromStr for Id {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let is_plain =
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(is_plain, "it is not a queued call's id. Find that with `qfaas async list --call-id TEXT`");
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Filter<'a> {
    pub state: Option<&'a str>,
    pub function: Option<&'a str>,
    pub call_id: Option<&'a str>,
}

/// Up to `limit`, over as many pages as it takes.
pub async fn list(api: &Api<'_>, filter: &Filter<'_>, limit: usize) -> anyhow::Result<Vec<AsyncCall>> {
    let (mut calls, mut after) = (Vec::new(), None);
    while calls.len() < limit {
        let mut path = format!("{CALLS}?limit={}", PAGE.min(limit - calls.len()));
        let Filter { state, function, call_id } = *filter;
        for (name, value) in
            [("state", state), ("function", function), ("callId", call_id), ("after", after.as_deref())]
        {
            path.extend(
                value.map(|value| format!("&{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))),
            );
        }
        let page: CallList = api.get(&path).await?;
        calls.extend(page.calls);
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    Ok(calls)
}
