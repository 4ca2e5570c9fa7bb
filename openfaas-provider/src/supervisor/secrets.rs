//! What the API asks about secrets, and how a change reaches the functions that name them.

use std::rc::Rc;

use qfaas_api::confidential;
use qfaas_api::definition::Definition;
use qfaas_api::function::Namespace;
use qfaas_api::json::BadInput;
use qfaas_api::provider::ProviderError;
use qfaas_api::secret::SecretId;

use super::{Supervisor, not_read, not_stored};
use crate::secret_files::SecretsFolder;
use crate::store::Record;

impl Supervisor {
    pub fn secret_names(&self, namespace: &Namespace) -> Result<Vec<String>, ProviderError> {
        self.store.secret_names(namespace).map_err(not_read)
    }

    pub fn create_secret(&mut self, id: SecretId, value: &[u8]) -> Result<(), ProviderError> {
        if self.has_secret(&id)? {
            return Err(ProviderError::SecretExists(id));
        }
        self.store.put_secret(&id, value).map_err(not_stored)?;
        tracing::info!("secret {id} is created");
        self.provide(&id, value)
    }

    pub fn update_secret(&mut self, id: SecretId, value: &[u8]) -> Result<(), ProviderError> {
        if !self.has_secret(&id)? {
            return Err(ProviderError::SecretNotFound(id));
        }
        self.store.put_secret(&id, value).map_err(not_stored)?;
        tracing::info!("secret {id} is updated");
        self.pass_on(&id, Some(value))
    }

    pub fn delete_secret(&mut self, id: SecretId) -> Result<(), ProviderError> {
        if !self.has_secret(&id)? {
            return Err(ProviderError::SecretNotFound(id));
        }
        self.store.delete_secret(&id).map_err(not_stored)?;
        tracing::info!("secret {id} is deleted");
        self.pass_on(&id, None)
    }

    /// Takes over the files beside a stack's function, for all the functions that name those secrets.
    pub(super) fn import_secrets(&mut self, function: &Definition) -> Result<(), ProviderError> {
        let imported = self.store.import_secrets(function).map_err(not_stored)?;
        imported.iter().try_for_each(|(id, value)| self.provide(id, value))
    }

    /// The secrets that a function names, all of which must exist.
    pub(super) fn read_secrets(
        &self,
        function: &Definition,
    ) -> Result<Vec<(SecretId, Vec<u8>)>, ProviderError> {
        let read = |name: &String| {
            let id =
                SecretId::new(name, Namespace::of(&function.id)).map_err(|e| BadInput::new("secrets", e))?;
            match self.store.secret(&id).map_err(not_read)? {
                Some(value) => Ok((id, value)),
                None => {
                    let cause = format_args!(
                        "there is no secret {id}: create it with faas-cli secret create, or for a function of \
                         qfaas up -f, as the file .secrets/{name} beside the stack file"
                    );
                    Err(BadInput::new("secrets", cause).into())
                }
            }
        };
        function.spec.secrets.iter().map(read).collect()
    }

    pub(super) fn secrets_for(&mut self, record: &Record) -> Result<Rc<SecretsFolder>, String> {
        let secrets = self.read_secrets(&record.definition).map_err(|error| error.to_string())?;
        let folder = self.secret_files.make_folder(secrets, confidential::is_marked(&record.definition.spec));
        folder.map_err(|error| format!("cannot write its secrets in the data folder: {error}"))
    }

    /// Passes on a secret that functions may have been waiting for.
    fn provide(&mut self, id: &SecretId, value: &[u8]) -> Result<(), ProviderError> {
        let names_it = |Record { definition: Definition { id: function, spec, .. }, .. }: &Record| {
            function.namespace() == id.namespace().as_str()
                && spec.secrets.iter().any(|name| name == id.name())
        };
        let users: Vec<_> = self
            .functions
            .values()
            .filter_map(|f| f.record.as_ref())
            .filter(|r| names_it(r))
            .cloned()
            .collect();
        let passed_on = self.pass_on(id, Some(value));
        for record in users {
            let function = &record.definition.id;
            match self.functions.get(function).is_some_and(|function| function.lacks_secrets) {
                true => self.adopt(record),
                false => self.change(function, |function| function.rollout.forgive()),
            }
        }
        passed_on
    }

    fn has_secret(&self, id: &SecretId) -> Result<bool, ProviderError> {
        Ok(self.store.secret(id).map_err(not_read)?.is_some())
    }

    fn pass_on(&mut self, id: &SecretId, value: Option<&[u8]>) -> Result<(), ProviderError> {
        self.outdate_guests(id);
        self.secret_files.update(id, value).map_err(|error| {
            ProviderError::Internal(format!(
                "the change to secret {id} is stored, but a running function's copy cannot be written: {error}"
            ))
        })
    }
}
