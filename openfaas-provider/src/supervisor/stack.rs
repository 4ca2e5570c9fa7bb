//! Changes to a stack file's functions while they run.

use jiff::Timestamp;
use qfaas_api::definition::Definition;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::ProviderError;

use super::not_stored;
use crate::LocalProvider;

impl LocalProvider {
    /// Starts a new revision, even of an unchanged definition. The last one serves until that is ready.
    pub async fn deploy_from_stack(&self, definition: Definition) -> Result<(), ProviderError> {
        self.ask(|supervisor| {
            supervisor.import_secrets(&definition)?;
            let created_at =
                supervisor.record(&definition.id).map_or_else(Timestamp::now, |old| old.created_at);
            let record = supervisor.store.put_from_stack(definition, created_at).map_err(not_stored)?;
            supervisor.adopt(record);
            Ok(())
        })
        .await?
    }

    /// Deletes a function, unless the API has deleted or replaced it.
    pub async fn remove_from_stack(&self, id: FunctionId) -> Result<(), ProviderError> {
        self.ask(|supervisor| match supervisor.record(&id) {
            Some(record) if record.from_stack => supervisor.delete(id),
            _ => Ok(()),
        })
        .await?
    }
}
