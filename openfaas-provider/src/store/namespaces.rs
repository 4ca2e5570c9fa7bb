//! The namespaces that were created by name, with their labels and annotations.

use qfaas_api::function::Namespace;
use qfaas_api::openfaas::FunctionNamespace;
use rusqlite::OptionalExtension;

use super::{Store, StoreError};

impl Store {
    /// Those that were created, and those that hold a secret.
    pub fn namespace_names(&self) -> Result<Vec<String>, StoreError> {
        let mut select = self.0.prepare("SELECT name FROM namespaces UNION SELECT namespace FROM secrets")?;
        Ok(select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn namespace(&self, name: &Namespace) -> Result<Option<FunctionNamespace>, StoreError> {
        let select = "SELECT description FROM namespaces WHERE name = ?1";
        let json: Option<String> = self.0.query_row(select, [name.as_str()], |row| row.get(0)).optional()?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub fn put_namespace(&self, namespace: &FunctionNamespace) -> Result<(), StoreError> {
        let insert = "INSERT OR REPLACE INTO namespaces (name, description) VALUES (?1, ?2)";
        self.0.execute(insert, [&namespace.name, &serde_json::to_string(namespace)?])?;
        Ok(())
    }

    pub fn delete_namespace(&self, name: &Namespace) -> Result<(), StoreError> {
        self.0.execute("DELETE FROM namespaces WHERE name = ?1", [name.as_str()])?;
        Ok(())
    }
}
