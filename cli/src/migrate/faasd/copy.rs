//! Gives qfaas what it lacks. What it has is left alone unless the user says otherwise, so a second run is safe.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use qfaas_api::function::Namespace;
use qfaas_api::openfaas::{
    Condition, FunctionDeployment, FunctionNamespace, FunctionSpec, FunctionStatus, Resources,
};
use qfaas_api::secret::SecretId;
use qfaas_api::settings::Settings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::report::{Item, Kind, Outcome, Report};
use super::secrets::SecretFiles;
use super::source::{Contents, Named};
use crate::client::{Api, Refused};
use crate::terminal;

const POLL: Duration = Duration::from_millis(500);

pub struct Copier<'a> {
    api: &'a Api<'a>,
    files: &'a SecretFiles,
    replace: bool,
    report: Report,
}

/// A request that one item needs, or why there is none.
type Step = anyhow::Result<Option<(Method, Value)>>;

impl<'a> Copier<'a> {
    pub fn new(api: &'a Api<'a>, files: &'a SecretFiles, dry_run: bool, replace: bool) -> Self {
        Self { api, files, replace, report: Report { dry_run, items: Vec::new() } }
    }

    pub fn into_report(self) -> Report {
        self.report
    }

    /// An error is the gateway's. That of one item goes in the report.
    pub async fn copy(&mut self, namespaces: Vec<Contents>, timeout: Duration) -> anyhow::Result<()> {
        let present: Vec<String> = self.api.get("/system/namespaces").await?;
        for contents in namespaces {
            let is_new = !present.contains(&contents.namespace.name);
            self.copy_namespace(contents, is_new).await?;
        }
        if self.report.dry_run { Ok(()) } else { self.wait_until_ready(timeout).await }
    }

    async fn copy_namespace(&mut self, contents: Contents, is_new: bool) -> anyhow::Result<()> {
        let Contents { namespace: described, secrets, functions } = contents;
        let space = &described.name;
        let step = namespace_step(&described, is_new);
        let usable = self.take(Kind::Namespace, space, space, step).await?;
        let (mut their_secrets, mut their_functions) = (BTreeSet::new(), Vec::new());
        if usable && !is_new {
            let listed: Vec<Named> = self.api.get(&format!("/system/secrets?namespace={space}")).await?;
            their_secrets.extend(listed.into_iter().map(|secret| secret.name));
            their_functions = self.statuses(space).await?;
        }
        let unless_lost = |step: Step| if usable { step } else { bail!("its namespace was not copied") };
        for name in secrets {
            let step = unless_lost(self.secret_step(space, &name, their_secrets.contains(&name)));
            if self.take(Kind::Secret, space, &name, step).await? {
                their_secrets.insert(name);
            }
        }
        for status in functions {
            let name = status["name"].as_str().unwrap_or_default();
            let theirs = their_functions.iter().find(|theirs| theirs.name == name);
            let step = unless_lost(self.function_step(space, name, &status, theirs, &their_secrets));
            if self.take(Kind::Function, space, name, step).await?
                && status["annotations"]["topic"].is_string()
            {
                self.note("it has a topic: point its event connector at the new gateway");
            }
        }
        Ok(())
    }

    fn secret_step(&self, namespace: &str, name: &str, is_there: bool) -> Step {
        let id = SecretId::new(name, Namespace::new(namespace)?)?;
        if is_there && !self.replace {
            return Ok(None);
        }
        let value = STANDARD.encode(self.files.read(&id)?);
        write(is_there, json!({"name": name, "namespace": namespace, "rawValue": value}))
    }

    fn function_step(
        &self,
        namespace: &str,
        name: &str,
        status: &Value,
        theirs: Option<&FunctionStatus>,
        secrets: &BTreeSet<String>,
    ) -> Step {
        let spec = FunctionSpec::deserialize(status).context("its status can't be read")?;
        let deployment = FunctionDeployment { service: name.to_owned(), spec: as_deployed(spec, namespace) };
        let spec = &deployment.spec;
        deployment.id()?;
        // With no image, qfaas would run the function's command on the host.
        ensure!(!["", "none"].contains(&spec.image.trim()), "faasd names no image for it");
        qfaas_images::check_reference(&spec.image)?;
        if let Err(mistakes) = Settings::read(spec) {
            bail!(mistakes.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
        }
        if let Some(missing) = spec.secrets.iter().find(|secret| !secrets.contains(*secret)) {
            bail!("it needs the secret {missing}, which qfaas lacks");
        }
        match theirs {
            Some(theirs) if as_deployed(theirs.spec.clone(), namespace) == *spec => Ok(None),
            Some(_) if !self.replace => {
                bail!("qfaas has another function of this name: --replace overwrites it")
            }
            _ => write(theirs.is_some(), deployment),
        }
    }

    /// Sends the step, and reports it. Returns whether qfaas has the item now.
    async fn take(&mut self, kind: Kind, namespace: &str, name: &str, step: Step) -> anyhow::Result<bool> {
        let path = match kind {
            Kind::Namespace => "/system/namespace/",
            Kind::Secret => "/system/secrets",
            Kind::Function => "/system/functions",
        };
        let (outcome, note) = match step {
            Err(error) => (Outcome::Failed, format!("{error:#}")),
            Ok(None) if kind == Kind::Secret => {
                (Outcome::Present, "its value can't be compared: --replace copies it again".to_owned())
            }
            Ok(None) => (Outcome::Present, String::new()),
            Ok(Some((method, body))) => {
                let done = if method == Method::PUT { Outcome::Replaced } else { Outcome::Copied };
                let sent = match self.report.dry_run {
                    true => Ok(Default::default()),
                    false => self.api.send_body(method, path, body.to_string().into()).await,
                };
                match sent {
                    Ok(warnings) => (done, String::from_utf8_lossy(&warnings).trim().to_owned()),
                    Err(error) if error.is::<Refused>() => (Outcome::Failed, error.to_string()),
                    Err(error) => return Err(error),
                }
            }
        };
        let (namespace, name) = (namespace.to_owned(), name.to_owned());
        self.report.items.push(Item { kind, namespace, name, outcome, notes: Vec::new() });
        self.note(&note);
        Ok(outcome.is_good())
    }

    fn note(&mut self, note: &str) {
        if let Some(item) = self.report.items.last_mut().filter(|_| !note.is_empty()) {
            item.notes.push(note.to_owned());
        }
    }

    async fn statuses(&self, namespace: &str) -> anyhow::Result<Vec<FunctionStatus>> {
        self.api.get(&format!("/system/functions?namespace={namespace}")).await
    }

    /// A function that is stored but does not start has not been carried over.
    async fn wait_until_ready(&mut self, timeout: Duration) -> anyhow::Result<()> {
        let started = Instant::now();
        let functions =
            self.report.items.iter_mut().filter(|it| it.kind == Kind::Function && it.outcome.is_good());
        let functions: Vec<_> = functions.collect();
        if timeout.is_zero() || functions.is_empty() {
            return Ok(());
        }
        terminal::complain(format_args!("Waiting up to {timeout:?} for the functions to be ready."));
        for item in functions {
            let path = format!("/system/function/{}?namespace={}", item.name, item.namespace);
            let problem = loop {
                let status: FunctionStatus = self.api.get(&path).await?;
                match status.condition {
                    Some(Condition::Ready | Condition::Idle) => break None,
                    None if status.available_replicas > 0 => break None,
                    Some(Condition::Failing | Condition::UpdateFailed) => break Some(status.problem),
                    _ if started.elapsed() > timeout => break Some(status.problem),
                    _ => tokio::time::sleep(POLL).await,
                }
            };
            if let Some(problem) = problem {
                item.outcome = Outcome::NotReady;
                item.notes.push(problem.unwrap_or_else(|| "it is still starting: see --timeout".to_owned()));
            }
        }
        Ok(())
    }
}

fn namespace_step(namespace: &FunctionNamespace, is_new: bool) -> Step {
    Namespace::new(&namespace.name)?;
    if is_new { write(false, namespace) } else { Ok(None) }
}

fn write(is_there: bool, body: impl Serialize) -> Step {
    Ok(Some((if is_there { Method::PUT } else { Method::POST }, serde_json::to_value(body)?)))
}

/// Takes from a status what a provider adds, and what stands for "not set".
fn as_deployed(mut spec: FunctionSpec, namespace: &str) -> FunctionSpec {
    spec.namespace = Some(namespace.to_owned());
    spec.labels.remove("faas_function");
    spec.env_process.take_if(|command| command.is_empty());
    for slot in [&mut spec.limits, &mut spec.requests] {
        if let Some(Resources { memory, cpu, .. }) = slot {
            for amount in [memory, cpu] {
                amount.take_if(|amount| ["", "0"].contains(&amount.as_str()));
            }
        }
        slot.take_if(|resources| *resources == Resources::default());
    }
    spec
}
