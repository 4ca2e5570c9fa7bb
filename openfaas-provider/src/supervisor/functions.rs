//! What the API asks about functions. Each change is checked, then stored, then carried out.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use qfaas_api::definition::{Definition, Way};
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_api::isolation::{Isolation, LABEL, Levels};
use qfaas_api::json::BadInput;
use qfaas_api::openfaas::FunctionStatus;
use qfaas_api::provider::ProviderError;

use super::{Function, Supervisor, not_stored, read_settings};
use crate::headroom;
use crate::logs::Log;
use crate::store::Record;

impl Supervisor {
    pub fn deploy(&mut self, definition: Definition) -> Result<(), ProviderError> {
        if self.record(&definition.id).is_some() {
            return Err(ProviderError::Exists(definition.id));
        }
        self.put(definition, Timestamp::now(), None)
    }

    pub fn update(&mut self, definition: Definition) -> Result<(), ProviderError> {
        match self.record(&definition.id) {
            Some(record) => {
                keep_source(&record.definition, &definition, self.backend.levels())?;
                self.put(definition, record.created_at, record.replicas)
            }
            None => Err(ProviderError::NotFound(definition.id)),
        }
    }

    pub fn delete(&mut self, id: FunctionId) -> Result<(), ProviderError> {
        self.deployed(&id)?;
        self.store.delete(&id).map_err(not_stored)?;
        tracing::info!("function {id} is deleted");
        self.change(&id, |function| {
            function.record = None;
            function.rollout.delete();
        });
        Ok(())
    }

    pub fn scale(&mut self, id: &FunctionId, replicas: u32) -> Result<(), ProviderError> {
        if self.deployed(id)?.rollout.is_single() && replicas > 1 {
            let cause = "the function's upstream_url fixes its port, or an annotation its guest, so it has \
                         one at most: use $PORT instead of an upstream_url";
            return Err(BadInput::new("replicas", cause).into());
        }
        headroom::admit(replicas as usize).map_err(|cause| BadInput::new("replicas", cause))?;
        self.store.set_replicas(id, Some(replicas)).map_err(not_stored)?;
        tracing::info!("function {id} is scaled to {replicas}");
        self.change(id, |function| {
            function.wake_is_unstored = false;
            function.record.iter_mut().for_each(|record| record.replicas = Some(replicas));
            let now = Instant::now();
            function.scaler.scale_by_hand(replicas, now);
            function.rollout.release_all();
            function.follow_scaler(now);
        });
        Ok(())
    }

    pub fn wake(&mut self, id: &FunctionId) {
        let now = Instant::now();
        if self.functions.get_mut(id).is_some_and(|it| it.record.is_some() && it.scaler.wake(now)) {
            tracing::info!("function {id} is woken by a call");
            self.change(id, |function| {
                let stored_zero =
                    function.record.as_mut().and_then(|it| it.replicas.take_if(|count| *count == 0));
                function.wake_is_unstored |= stored_zero.is_some();
                function.follow_scaler(now);
            });
        }
    }

    /// Left until the woken worker has reported, so that the waiting calls do not wait for the disk.
    pub(super) fn store_wake(&mut self, id: &FunctionId) {
        if let Some(function) = self.functions.get_mut(id)
            && function.wake_is_unstored
            && function.rollout.is_settled()
        {
            function.wake_is_unstored = false;
            if let Err(error) = self.store.set_replicas(id, None) {
                tracing::warn!("function {id} will be at zero replicas after a restart: {error}");
            }
        }
    }

    pub fn status(&self, id: &FunctionId) -> Result<FunctionStatus, ProviderError> {
        let status = self.functions.get(id).and_then(|function| function.status(self.backend.levels()));
        status.ok_or_else(|| ProviderError::NotFound(id.clone()))
    }

    pub fn statuses(&self, namespace: Option<&Namespace>) -> Vec<FunctionStatus> {
        let is_chosen = |id: &FunctionId| namespace.is_none_or(|name| name.as_str() == id.namespace());
        self.functions
            .iter()
            .filter(|(id, _)| is_chosen(id))
            .filter_map(|(_, function)| function.status(self.backend.levels()))
            .collect()
    }

    pub fn log(&self, id: &FunctionId) -> Result<Arc<Log>, ProviderError> {
        Ok(self.deployed(id)?.log.clone())
    }

    fn deployed(&self, id: &FunctionId) -> Result<&Function, ProviderError> {
        let function = self.functions.get(id).filter(|function| function.record.is_some());
        function.ok_or_else(|| ProviderError::NotFound(id.clone()))
    }

    fn put(
        &mut self,
        definition: Definition,
        created_at: Timestamp,
        scaled: Option<u32>,
    ) -> Result<(), ProviderError> {
        let settings = read_settings(&definition, self.backend.levels()).map_err(ProviderError::Invalid)?;
        self.read_secrets(&definition)?;
        // An update keeps its scale, but a new revision must start to show that it can.
        let scaled = scaled.filter(|count| *count as usize >= settings.min_replicas());
        let record = self.store.put(definition, created_at, scaled).map_err(not_stored)?;
        tracing::info!("function {} is deployed as revision {}", record.definition.id, record.revision);
        self.adopt(record);
        Ok(())
    }
}

/// `faas-cli deploy` sends a source function as its image and its template's command, never its code.
/// Storing that would put an image, which may never have been built, in place of the code that runs.
fn keep_source(stored: &Definition, update: &Definition, levels: Levels) -> Result<(), BadInput> {
    // The bare tag is what faas-cli sends for a stack file's function that names no image.
    let is_built = update.image().is_some() || update.spec.image == ":latest";
    let runs_from_source = stored.place(levels).is_ok_and(|it| matches!(it.way, Way::Source(_)));
    let asks_for_image = levels.labelled(&update.spec).ok().flatten().is_some_and(Isolation::needs_image);
    if runs_from_source && is_built && !asks_for_image {
        let cause = format!(
            "function {} runs from source, which the API can't carry: change its code or stack file where \
             qfaas runs, and restart qfaas or use qfaas up --watch. To run its image instead, set the label \
             {LABEL} to container",
            stored.id
        );
        return Err(BadInput::new("image", cause));
    }
    Ok(())
}

impl Function {
    fn status(&self, levels: Levels) -> Option<FunctionStatus> {
        let Record { definition: definition @ Definition { id, spec, .. }, created_at, .. } =
            self.record.as_ref()?;
        let mut spec = spec.clone();
        spec.namespace = Some(id.namespace().to_owned());
        spec.labels.insert("faas_function".to_owned(), id.name().to_owned());
        Some(FunctionStatus {
            name: id.name().to_owned(),
            spec,
            invocation_count: 0.0,
            replicas: self.scaler.replicas().into(),
            available_replicas: self.rollout.replicas().count() as u64,
            created_at: *created_at,
            condition: Some(self.rollout.condition()),
            problem: self
                .rollout
                .problem()
                .map(str::to_owned)
                .or_else(|| self.guests.hindrance())
                .or_else(|| self.latest.upgrade()?.launcher.activity())
                .or_else(|| self.latest.upgrade()?.last_kill.recent()),
            isolation: definition.place(levels).ok().and_then(|placement| placement.level),
            attestation: self.guests.attestation(),
            scaling: Some(self.scaler.status(self.rollout.spares().count())),
        })
    }
}
