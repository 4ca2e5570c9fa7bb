//! `qfaas async`: seeing and steering queued calls.

mod calls;
mod options;
mod render;

use std::collections::HashSet;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use futures_util::StreamExt;
use http::Method;
use qfaas_api::asynchronous::{AsyncCall, CallState, QueueList};

use self::calls::{CALLS, Filter, Id};
pub use self::options::Options;
use self::options::{Command, Listing, Selection};
use crate::client::{Api, Refused};
use crate::exit::Exit;
use crate::output::{self, write};
use crate::runtime;
use crate::terminal::complain;

const PARALLEL_REQUESTS: usize = 16;
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const LONGEST_OUTAGE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
enum Action {
    Cancel,
    Replay,
    Delete,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        runtime::run(async { self.perform(&Api::connect(&self.gateway, &self.login).await?).await })??;
        Ok(ExitCode::SUCCESS)
    }

    async fn perform(&self, api: &Api<'_>) -> anyhow::Result<()> {
        match &self.command {
            Command::Status { id, wait } => self.status(api, id, *wait).await,
            Command::Cancel(selection) => self.act(api, Action::Cancel, selection).await,
            Command::Queues => {
                let list: QueueList = api.get("/system/async/queues").await?;
                self.print(&list.queues[..], render::queues)
            }
            Command::List { state, listing } => self.list(api, state.as_deref(), listing).await,
            Command::Dead(listing) => self.list(api, Some("dead"), listing).await,
            Command::Show { id, body: false } => {
                self.print(&api.get(&format!("{CALLS}/{id}")).await?, render::call)
            }
            Command::Show { id, body: true } => {
                let body = api.send(Method::GET, &format!("{CALLS}/{id}/body")).await?;
                if std::io::stdout().is_terminal() {
                    write(render::body(&body).as_bytes())
                } else {
                    write(&body)
                }
            }
            Command::Replay(selection) => self.act(api, Action::Replay, selection).await,
            Command::Delete(selection) => self.act(api, Action::Delete, selection).await,
        }
    }

    async fn status(&self, api: &Api<'_>, id: &Id, wait: bool) -> anyhow::Result<()> {
        let (path, mut pause) = (format!("/async-function/{id}"), FIRST_POLL);
        let mut call: AsyncCall = api.get(&path).await?;
        while wait && matches!(call.state, CallState::Queued | CallState::Running | CallState::Retrying) {
            tokio::time::sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
            call = get_patiently(api, &path).await?;
        }
        self.print(&call, render::call)?;
        ensure!(!wait || call.state == CallState::Succeeded, "the call is {}", call.state);
        Ok(())
    }

    async fn list(&self, api: &Api<'_>, state: Option<&str>, listing: &Listing) -> anyhow::Result<()> {
        let filter =
            Filter { state, function: listing.function.as_deref(), call_id: listing.call_id.as_deref() };
        let limit = if listing.limit == 0 { usize::MAX } else { listing.limit };
        let mut calls = calls::list(api, &filter, limit.saturating_add(1)).await?;
        let has_more = calls.len() > limit;
        calls.truncate(limit);
        self.print(&calls[..], render::calls)?;
        if has_more {
            complain(format_args!("There are more than these {limit}. --limit 0 lists all."));
        }
        Ok(())
    }

    /// One call's failure does not keep the others from their turn.
    async fn act(&self, api: &Api<'_>, action: Action, selection: &Selection) -> anyhow::Result<()> {
        let (states, none): (&[_], _) = match action {
            Action::Cancel => (&["queued", "retrying", "running"], "No unfinished calls.\n"),
            Action::Replay | Action::Delete => (&["dead"], "No dead letters.\n"),
        };
        let ids = &selection.ids(api, states).await?;
        let request = |id| async move {
            let (method, path) = match action {
                Action::Cancel => (Method::DELETE, format!("/async-function/{id}")),
                Action::Replay => (Method::POST, format!("{CALLS}/{id}/replay")),
                Action::Delete => (Method::DELETE, format!("{CALLS}/{id}")),
            };
            (id, api.send(method, &path).await)
        };
        let past = match action {
            Action::Cancel => "cancelled",
            Action::Replay => "replayed",
            Action::Delete => "deleted",
        };
        let mut outcomes = futures_util::stream::iter(ids).map(request).buffered(PARALLEL_REQUESTS);
        let (mut done, mut failed, mut exit) = (Vec::new(), Vec::new(), None);
        while let Some((id, outcome)) = outcomes.next().await {
            match outcome {
                Ok(_) => {
                    if !self.json {
                        write(format!("{id} {past}\n").as_bytes())?;
                    }
                    done.push(id.to_string());
                }
                Err(error) => {
                    complain(format_args!("{id}: {error:#}"));
                    failed.push(id.to_string());
                    if !error.is::<Refused>() {
                        exit = Exit::of(&error);
                        break;
                    }
                }
            }
        }
        let report = serde_json::json!({ past: done, "failed": failed });
        self.print(&report, |_| if ids.is_empty() { none.to_owned() } else { String::new() })?;
        if failed.is_empty() {
            return Ok(());
        }
        let error = anyhow!("{} of {} calls were {past}", done.len(), ids.len());
        Err(match exit {
            Some(exit) => exit.because(error),
            None => error,
        })
    }

    fn print<T: serde::Serialize + ?Sized>(
        &self,
        value: &T,
        text: impl Fn(&T) -> String,
    ) -> anyhow::Result<()> {
        if self.json { output::json(value) } else { write(text(value).as_bytes()) }
    }
}

/// A call outlives its gateway, so a wait for it outlives a restart.
async fn get_patiently(api: &Api<'_>, path: &str) -> anyhow::Result<AsyncCall> {
    let began = Instant::now();
    loop {
        match api.get(path).await {
            Err(error) if !error.is::<Refused>() && began.elapsed() < LONGEST_OUTAGE => {
                tokio::time::sleep(SLOWEST_POLL).await;
            }
            outcome => return outcome,
        }
    }
}

impl Selection {
    /// They are all listed first, or one that dies again would come round for ever.
    async fn ids(&self, api: &Api<'_>, states: &[&str]) -> anyhow::Result<Vec<Id>> {
        if !self.all {
            return Ok(self.ids.clone());
        }
        let (mut ids, mut seen) = (Vec::new(), HashSet::new());
        for state in states {
            let filter = Filter { state: Some(state), function: self.function.as_deref(), call_id: None };
            ids.extend(calls::list(api, &filter, usize::MAX).await?.into_iter().map(|call| call.id));
        }
        ids.iter().filter(|id| seen.insert(*id)).map(|id| id.parse()).collect()
    }
}
