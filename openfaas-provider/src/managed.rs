//! The provider of this machine, as the API sees it.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use qfaas_api::definition::Definition;
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_api::openfaas::{FunctionNamespace, FunctionSpec, FunctionStatus};
use qfaas_api::secret::SecretId;

use crate::LocalProvider;
use crate::http::{LogLine, LogQuery, Machine, Manager, Outcome};
use crate::logs::{Line, instance_name};

/// The `instance` of what qfaas itself says about a function.
const PLATFORM: &str = "qfaas";

#[async_trait]
impl Manager for LocalProvider {
    fn orchestration(&self) -> &'static str {
        "local"
    }

    fn define(&self, id: FunctionId, spec: FunctionSpec) -> Definition {
        Definition { id, spec, source: None, folder: self.folder().to_owned() }
    }

    async fn health(&self) -> Outcome {
        self.ask(|_| ()).await
    }

    async fn machine(&self) -> Machine {
        Machine::examine().await
    }

    async fn statuses(&self, namespace: Option<Namespace>) -> Outcome<Vec<FunctionStatus>> {
        self.ask(move |supervisor| supervisor.statuses(namespace.as_ref())).await
    }

    async fn status(&self, id: FunctionId) -> Outcome<FunctionStatus> {
        self.ask(move |supervisor| supervisor.status(&id)).await?
    }

    async fn deploy(&self, definition: Definition) -> Outcome {
        self.ask(|supervisor| supervisor.deploy(definition)).await?
    }

    async fn update(&self, definition: Definition) -> Outcome {
        self.ask(|supervisor| supervisor.update(definition)).await?
    }

    async fn delete(&self, id: FunctionId) -> Outcome {
        self.ask(|supervisor| supervisor.delete(id)).await?
    }

    async fn scale(&self, id: FunctionId, replicas: u32) -> Outcome {
        self.ask(move |supervisor| supervisor.scale(&id, replicas)).await?
    }

    async fn logs(&self, id: FunctionId, query: LogQuery) -> Outcome<BoxStream<'static, Vec<LogLine>>> {
        let LogQuery { since, tail, follow, instance: chosen } = query;
        let (function, asked) = (id.clone(), id.clone());
        let log = self.ask(move |supervisor| supervisor.log(&asked)).await??;
        let wanted = move |line: &Line| {
            since.is_none_or(|since| line.time >= since)
                && chosen.as_ref().is_none_or(|chosen| *chosen == instance(&function, line))
        };
        let reader = log.read(wanted, tail, follow);
        let batches =
            stream::unfold(reader, |mut reader| async { Some((reader.next_lines().await?, reader)) });
        let shown = move |line: &Line| LogLine {
            instance: instance(&id, line),
            time: line.time,
            text: line.text.to_string(),
        };
        let batches = batches.map(move |lines| lines.iter().map(&shown).collect::<Vec<_>>());
        Ok(batches.take_until(self.stopping().clone().cancelled_owned()).boxed())
    }

    async fn secret_names(&self, namespace: Namespace) -> Outcome<Vec<String>> {
        self.ask(move |supervisor| supervisor.secret_names(&namespace)).await?
    }

    async fn create_secret(&self, id: SecretId, value: Vec<u8>) -> Outcome {
        self.ask(move |supervisor| supervisor.create_secret(id, &value)).await?
    }

    async fn update_secret(&self, id: SecretId, value: Vec<u8>) -> Outcome {
        self.ask(move |supervisor| supervisor.update_secret(id, &value)).await?
    }

    async fn delete_secret(&self, id: SecretId) -> Outcome {
        self.ask(move |supervisor| supervisor.delete_secret(id)).await?
    }

    async fn namespaces(&self) -> Outcome<BTreeSet<String>> {
        self.ask(|supervisor| supervisor.namespaces()).await?
    }

    async fn namespace(&self, name: Namespace) -> Outcome<FunctionNamespace> {
        self.ask(move |supervisor| supervisor.namespace(&name)).await?
    }

    async fn create_namespace(&self, name: Namespace, namespace: FunctionNamespace) -> Outcome {
        self.ask(move |supervisor| supervisor.create_namespace(name, &namespace)).await?
    }

    async fn update_namespace(&self, name: Namespace, namespace: FunctionNamespace) -> Outcome {
        self.ask(move |supervisor| supervisor.update_namespace(name, &namespace)).await?
    }

    async fn delete_namespace(&self, name: Namespace) -> Outcome {
        self.ask(|supervisor| supervisor.delete_namespace(name)).await?
    }
}

fn instance(id: &FunctionId, line: &Line) -> String {
    line.writer.map_or_else(|| PLATFORM.to_owned(), |serial| instance_name(id, serial))
}
