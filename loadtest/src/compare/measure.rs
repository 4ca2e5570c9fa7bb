//! Measures every variant and chain at one delay.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::client::Caller;
use super::cluster::Cluster;
use super::variant::{Variant, WRONG_TRANSPORT};
use super::{Experiment, Plan, Row, rounds, stack};
use crate::line::Line;
use crate::process::Scratch;
use crate::size;
use crate::statistics::{ErrorKinds, Failure, Latencies, milliseconds};

const SAMPLES_PER_TURN: usize = 10;
const WARM_UP_CALLS: usize = 3;
/// With a round trip added, long enough for the last call's connections to close.
const PAUSE: Duration = Duration::from_millis(1);
/// With a few round trips added, long enough for a worker to finish starting or stopping.
const SETTLING_TIME: Duration = Duration::from_millis(20);

/// What becomes one row.
struct Case {
    cluster: usize,
    chain: usize,
    latencies: RefCell<Latencies>,
    errors: RefCell<ErrorKinds>,
}

impl Case {
    fn record(&self, outcome: Result<Duration, Failure>) {
        match outcome {
            Ok(latency) => self.latencies.borrow_mut().record(latency),
            Err(failure) => self.errors.borrow_mut().record(failure),
        }
    }

    fn into_row(self, Variant { transport, connections, .. }: Variant, rtt: Duration) -> Row {
        let (latencies, error_kinds) = (self.latencies.into_inner(), self.errors.into_inner());
        let (latency, samples, errors) = (latencies.percentiles(), latencies.count(), error_kinds.total());
        Row {
            transport,
            connections,
            chain: self.chain,
            rtt_ms: milliseconds(rtt),
            latency,
            samples,
            errors,
            error_kinds,
        }
    }
}

/// Call this on the gateway's side of the line. `advance` hears of the samples of each turn.
pub async fn measure(
    plan: &Plan,
    rtt: Duration,
    line: Option<&Line>,
    advance: impl Fn(usize),
) -> anyhow::Result<Vec<Row>> {
    let scratch = Scratch::new()?;
    let clusters = plan.variants().into_iter().map(|variant| Cluster::start(plan, variant, line, &scratch));
    let mut clusters = clusters.collect::<anyhow::Result<Vec<_>>>()?;
    let payload = size::payload(plan.size);
    let mut callers = Vec::new();
    for cluster in &mut clusters {
        let (gateway, credentials) = (cluster.ready().await?, cluster.credentials()?);
        let caller = || Caller::new(plan, cluster.variant, gateway.clone(), &credentials, payload.clone());
        callers.push(Vec::from_iter(std::iter::repeat_with(caller).take(plan.concurrency)));
    }
    let mut cases = Vec::new();
    for &chain in &plan.chains {
        let case =
            |cluster| Case { cluster, chain, latencies: RefCell::default(), errors: RefCell::default() };
        cases.extend((0..clusters.len()).map(case));
    }

    let first_calls = plan.experiment == Experiment::FirstCall;
    if !first_calls {
        for (cluster, callers) in clusters.iter().zip(&callers) {
            let warmed = warm_up(callers, plan.chains.iter().copied().max().unwrap_or(1)).await;
            warmed.map_err(|failure| cluster.trouble(format_args!("failed a call: {failure}")))?;
        }
    }

    let per_turn = if first_calls { 1 } else { SAMPLES_PER_TURN };
    for (number, turn) in rounds::turns(cases.len(), plan.samples, per_turn, plan.seed).enumerate() {
        let case = &cases[turn.case];
        let (cluster, callers) = (&mut clusters[case.cluster], &callers[case.cluster]);
        sleep(PAUSE + rtt).await;
        if let Some(line) = line {
            line.probe()?;
            line.set_losing(true);
        }
        if first_calls {
            let called = first_call(&callers[0], case, &format!("new-{number}"), rtt).await;
            called.map_err(|error| cluster.trouble(format_args!("failed: {error:#}")))?;
        } else {
            // Calls at once overlap by design, so only a lone caller pauses between them.
            let pause = (callers.len() == 1).then_some(PAUSE + rtt);
            join_all(callers.iter().map(|caller| take_turn(caller, case, turn.samples, pause))).await;
        }
        line.inspect(|line| line.set_losing(false));
        cluster.check_alive()?;
        advance(turn.samples);
    }

    let row = |case: Case| {
        let variant = clusters[case.cluster].variant;
        case.into_row(variant, rtt)
    };
    Ok(cases.into_iter().map(row).collect())
}

/// Opens the connections and fetches the tickets that later calls use. The longest chain has them all.
async fn warm_up(callers: &[Caller], chain: usize) -> Result<(), Failure> {
    let function = stack::head_of_chain(chain);
    for _ in 0..WARM_UP_CALLS {
        let outcomes = join_all(callers.iter().map(|caller| caller.call(&function, chain))).await;
        if let Some(failure) =
            outcomes.into_iter().filter_map(Result::err).find(|it| it.kind != WRONG_TRANSPORT)
        {
            return Err(failure);
        }
    }
    Ok(())
}

async fn take_turn(caller: &Caller, case: &Case, samples: usize, pause: Option<Duration>) {
    let function = stack::head_of_chain(case.chain);
    for call in 0..=samples {
        if let Some(pause) = pause.filter(|_| call > 0) {
            sleep(pause).await;
        }
        let outcome = caller.call(&function, case.chain).await;
        let kind = outcome.as_ref().err().map(|failure| failure.kind.as_str());
        let timed_out = kind == Some(Failure::TIMEOUT);
        // The first call finds another case in the CPU's caches, and may have to reopen a connection
        // that sat idle through a slow round. Only its failure is of interest.
        if call > 0 || kind.is_some_and(|kind| kind != WRONG_TRANSPORT) {
            case.record(outcome);
        }
        if timed_out {
            return;
        }
    }
}

async fn first_call(caller: &Caller, case: &Case, name: &str, rtt: Duration) -> anyhow::Result<()> {
    caller.deploy(name).await?;
    sleep(SETTLING_TIME + 4 * rtt).await;
    case.record(caller.call(name, 1).await);
    caller.delete(name).await
}
