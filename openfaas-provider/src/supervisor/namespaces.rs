//! What the API asks about namespaces. One exists if it was created, or while it holds anything.

use std::collections::BTreeSet;

use qfaas_api::function::{DEFAULT_NAMESPACE, Namespace};
use qfaas_api::openfaas::FunctionNamespace;
use qfaas_api::provider::ProviderError;

use super::{Supervisor, not_read, not_stored};

impl Supervisor {
    pub fn namespaces(&self) -> Result<BTreeSet<String>, ProviderError> {
        let deployed = self.functions.iter().filter(|(_, function)| function.record.is_some());
        let in_use = deployed.map(|(id, _)| id.namespace()).chain([DEFAULT_NAMESPACE]).map(str::to_owned);
        Ok(in_use.chain(self.store.namespace_names().map_err(not_read)?).collect())
    }

    pub fn namespace(&self, name: &Namespace) -> Result<FunctionNamespace, ProviderError> {
        if !self.namespaces()?.contains(name.as_str()) {
            return Err(ProviderError::NamespaceNotFound(name.clone()));
        }
        let bare = || FunctionNamespace { name: name.to_string(), ..FunctionNamespace::default() };
        Ok(self.store.namespace(name).map_err(not_read)?.unwrap_or_else(bare))
    }

    pub fn create_namespace(
        &self,
        name: Namespace,
        namespace: &FunctionNamespace,
    ) -> Result<(), ProviderError> {
        if self.namespaces()?.contains(name.as_str()) {
            return Err(ProviderError::NamespaceExists(name));
        }
        self.store.put_namespace(namespace).map_err(not_stored)
    }

    pub fn update_namespace(
        &self,
        name: Namespace,
        namespace: &FunctionNamespace,
    ) -> Result<(), ProviderError> {
        self.namespace(&name)?;
        self.store.put_namespace(namespace).map_err(not_stored)
    }

    pub fn delete_namespace(&self, name: Namespace) -> Result<(), ProviderError> {
        self.namespace(&name)?;
        let reason = match (self.statuses(Some(&name)).first(), self.secret_names(&name)?.first()) {
            _ if name == Namespace::default() => "it is the default one".to_owned(),
            (Some(function), _) => format!("delete its functions first, such as {}", function.name),
            (None, Some(secret)) => format!("delete its secrets first, such as {secret}"),
            (None, None) => return self.store.delete_namespace(&name).map_err(not_stored),
        };
        Err(ProviderError::NamespaceInUse(name, reason))
    }
}
