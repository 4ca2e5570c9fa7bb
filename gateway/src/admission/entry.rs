//! The limits that a call meets before it counts as one: the function's rate, and its share of the gateway.

use std::sync::LazyLock;
use std::time::Instant;

use http::Response;
use qfaas_api::traffic::{DEFAULT_WAIT_FOR_START, Rate};
use qfaas_transport::Body;
use qfaas_transport::socket::room::descriptor_limit;
use tokio::time::{sleep, timeout};

use super::refusals;
use crate::context::Context;
use crate::directory::Function;

/// A call can take two descriptors, so a function that hangs leaves a third of them to the others.
static MOST_OPEN: LazyLock<usize> = LazyLock::new(|| descriptor_limit() / 3);

pub(crate) fn refusal(function: &Function, context: &Context<'_>, now: Instant) -> Option<Response<Body>> {
    if function.meter.holders() > *MOST_OPEN {
        return Some(refusals::too_many_calls(function, *MOST_OPEN));
    }
    let rate = rate_for(function, context)?;
    let wait = function.bucket.take(rate, 0, now).err()?;
    Some(refusals::rate_limited(function, rate, wait))
}

/// A queued call waits for its token, and leaves half of them to the callers who can't.
pub(crate) async fn refusal_of_queued(function: &Function, context: &Context<'_>) -> Option<Response<Body>> {
    let rate = rate_for(function, context)?;
    let token = async {
        let _turn = function.bucket.queued_turn.lock().await;
        while let Some(rate) = rate_for(function, context)
            && let Err(wait) = function.bucket.take(rate, rate.burst.get() / 2, Instant::now())
        {
            tokio::select! {
                () = sleep(wait) => {}
                () = function.changed.notified() => {}
            }
        }
    };
    timeout(DEFAULT_WAIT_FOR_START, token).await.err()?;
    Some(refusals::rate_limited(function, rate, rate.period / rate.calls.get()))
}

/// Whoever may not call a private function must not use up its tokens.
fn rate_for(function: &Function, context: &Context<'_>) -> Option<Rate> {
    let state = function.state.load();
    state.policy.traffic.rate.filter(|_| context.is_among(state.callers.as_deref()))
}
