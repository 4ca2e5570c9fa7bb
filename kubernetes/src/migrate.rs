//! Moving functions that another provider deployed to QUIC, and back.
//!
//! The way there needs the authority and the handler's image, so it asks the gateways, by an annotation.
//! The way back needs only the Deployment, so it works when no gateway does.

use std::collections::BTreeSet;
use std::time::Duration;

use qfaas_api::function::{DEFAULT_NAMESPACE, FunctionId, Namespace};
use qfaas_api::{callers, confidential};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, ClusterError, Kind};
use crate::json::Json;
use crate::model::Handle;
use crate::objects::{self, Checked, template};
use crate::view::{Deployed, Worker};
use crate::{PodOptions, names};

const POLL: Duration = Duration::from_millis(500);
/// A gateway answers within a second, and another takes its place within ten.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToQuic,
    Back,
}

/// What a function needs, to be where it should.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Move,
    /// It has moved, and its pods are yet to follow.
    Rollout,
    /// Why it can't be moved.
    Refused(String),
}

#[derive(Debug, thiserror::Error)]
pub enum MoveError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("{0}")]
    Failed(String),
}

/// With no `namespaces`: OpenFaaS's default one, and those with its mark.
pub async fn survey(
    cluster: &Cluster,
    namespaces: &[Namespace],
    direction: Direction,
) -> Result<Vec<(FunctionId, Need)>, ClusterError> {
    let mut names: BTreeSet<_> = namespaces.iter().map(ToString::to_string).collect();
    if names.is_empty() {
        let all = match cluster.list(Kind::Namespace, "", "").await {
            Err(ClusterError::Refused { code: 403, .. }) => Vec::new(),
            all => all?,
        };
        names.extend(all.iter().filter(|it| is_marked(it)).map(|it| it.name().to_owned()));
        names.insert(DEFAULT_NAMESPACE.to_owned());
    }
    let mut functions = Vec::new();
    for namespace in names {
        for deployment in cluster.list(Kind::Deployment, &namespace, names::FUNCTION).await? {
            let id = Handle::of(&deployment).function.filter(|id| id.name() == deployment.name());
            functions.extend(id.map(|id| (id.clone(), need(&id, &deployment, direction))));
        }
    }
    Ok(functions)
}

/// Returns once every pod is replaced. If that takes longer than `limit`, the old ones serve on.
pub async fn carry_out(
    cluster: &Cluster,
    id: &FunctionId,
    direction: Direction,
    limit: Duration,
) -> Result<(), MoveError> {
    let (namespace, name, started) = (id.namespace(), id.name(), Instant::now());
    let mark = async |asked: Option<&str>| {
        let change =
            json!({"metadata": {"annotations": {names::MIGRATE: asked, names::MIGRATE_ERROR: null}}});
        cluster.patch(Kind::Deployment, namespace, name, &change).await
    };
    let strip = |deployment: &mut Value| {
        objects::strip(deployment);
        deployment["metadata"]["annotations"].set(names::MIGRATE, Value::Null);
        Ok::<_, ClusterError>(())
    };
    let mut deployment = match direction {
        Direction::ToQuic => mark(Some("true")).await?,
        Direction::Back => cluster.edit(Kind::Deployment, namespace, name, strip).await?,
    };
    loop {
        let present = deployment.ok_or_else(|| MoveError::Failed("it was deleted meanwhile".into()))?;
        let deployed = Deployed::read(&present);
        if let Some(cause) =
            present.annotation(names::MIGRATE_ERROR).filter(|_| direction == Direction::ToQuic)
        {
            return Err(MoveError::Failed(cause.to_owned()));
        }
        if deployed.asks_to_migrate && started.elapsed() > ANSWER_LIMIT.min(limit) {
            mark(None).await?;
            return Err(MoveError::Failed(format!(
                "no qfaas gateway took it up, so it is unchanged: check that one runs, and serves {namespace}"
            )));
        }
        if !deployed.asks_to_migrate && deployed.is_rolled_out {
            return Ok(());
        }
        if started.elapsed() > limit && !deployed.asks_to_migrate {
            let cause = holdup(cluster, id, deployed).await?;
            return Err(MoveError::Failed(format!(
                "its new pods are not ready after {limit:?}, and the old ones serve on: {cause}"
            )));
        }
        sleep(POLL).await;
        deployment = cluster.get(Kind::Deployment, namespace, name).await?;
    }
}

async fn holdup(cluster: &Cluster, id: &FunctionId, deployed: Deployed) -> Result<String, ClusterError> {
    let pods = cluster.list(Kind::Pod, id.namespace(), &format!("{}={}", names::FUNCTION, id.name())).await?;
    let mut unready = pods.iter().filter_map(Worker::read).filter(|it| !it.is_leaving && !it.takes_calls());
    let cause = deployed.failure.or_else(|| unready.next().map(|it| it.trouble.unwrap_or(it.stage)));
    Ok(cause.unwrap_or_else(|| "raise --timeout".to_owned()))
}

fn need(id: &FunctionId, deployment: &Value, direction: Direction) -> Need {
    let deployed = Deployed::read(deployment);
    if deployed.revision.is_some() == (direction == Direction::ToQuic) {
        let status = &deployment["status"];
        let has_old_pods = status["updatedReplicas"].count() < status["replicas"].count();
        return if has_old_pods { Need::Rollout } else { Need::Nothing };
    }
    let objection = match direction {
        // Only the gateways know which RuntimeClasses there are.
        Direction::ToQuic => equipped(id, deployment, 1, &PodOptions::with_every_class()).err(),
        Direction::Back if confidential::is_marked(&deployed.spec) => {
            Some("it is confidential, and a stock watchdog would take anyone's calls".to_owned())
        }
        Direction::Back if callers::in_force(id, &deployed.spec).is_some() => Some(format!(
            "it is private, and a stock watchdog would take anyone's calls: remove {} first",
            callers::ANNOTATION
        )),
        Direction::Back if template(deployment).annotation(names::REPLACED).is_none() => {
            Some(format!("its annotation {} is gone: deploy it with the old gateway", names::REPLACED))
        }
        Direction::Back => None,
    };
    objection.map_or(Need::Move, Need::Refused)
}

pub(crate) fn equipped(
    id: &FunctionId,
    deployment: &Value,
    revision: u64,
    options: &PodOptions,
) -> Result<Value, String> {
    let mut function = Checked::new(id.clone(), objects::read(deployment), options)?;
    if function.is_confidential {
        return Err("it is marked confidential, which takes another kind of pod: deploy it again".into());
    }
    // A class that was chosen by other means, such as a Profile, must not be swapped for a weaker one.
    if let Some(class) = template(deployment)["spec"]["runtimeClassName"].as_str() {
        function.runtime_class = Some(class.to_owned());
    }
    let mut equipped = deployment.clone();
    objects::equip(&mut equipped, &function, revision, true, options).map(|()| equipped)
}

/// OpenFaaS has used both a label and an annotation.
pub(crate) fn is_marked(namespace: &Value) -> bool {
    let marks = [namespace.label(names::NAMESPACE_MARK), namespace.annotation(names::NAMESPACE_MARK)];
    marks.iter().any(|mark| matches!(mark, Some("1" | "true")))
        && namespace["metadata"]["deletionTimestamp"].is_null()
}
