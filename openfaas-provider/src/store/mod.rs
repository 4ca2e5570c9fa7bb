//! Functions, secrets and namespaces, in SQLite. A change is on the disk when its method returns.

mod namespaces;
mod secrets;

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use qfaas_api::definition::Definition;
use qfaas_api::function::FunctionId;
use qfaas_database::Database;
use rusqlite::params;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Open(#[from] qfaas_database::OpenError),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Encoding(#[from] serde_json::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub definition: Definition,
    pub revision: u64,
    pub created_at: Timestamp,
    /// What it was scaled to. `None` follows `com.openfaas.scale.min`.
    pub replicas: Option<u32>,
    pub from_stack: bool,
}

pub struct Store(Database);

impl Store {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let database = Database::open(path)?;
        database.pragma_update(None, "secure_delete", true)?;
        Ok(Self(database))
    }

    /// A row that cannot be read is reported and left in place; it keeps no other from running.
    pub fn load(&self) -> Result<Vec<Record>, StoreError> {
        let mut select = self.0.prepare(
            "SELECT id, revision, from_stack, created_at, definition, replicas FROM functions ORDER BY id",
        )?;
        let mut rows = select.query([])?;
        let mut records = Vec::new();
        while let Some(row) = rows.next()? {
            let (id, created_at, definition): (String, String, String) =
                (row.get(0)?, row.get(3)?, row.get(4)?);
            match serde_json::from_str(&definition) {
                Ok(definition) => records.push(Record {
                    definition,
                    revision: row.get::<_, i64>(1)?.unsigned_abs(),
                    created_at: created_at.parse().unwrap_or_default(),
                    replicas: row.get(5)?,
                    from_stack: row.get(2)?,
                }),
                Err(error) => {
                    tracing::error!("the stored function {id} is unreadable ({error}): deploy it again")
                }
            }
        }
        Ok(records)
    }

    /// Stores a function that came through the API, as a new revision.
    pub fn put(
        &self,
        definition: Definition,
        created_at: Timestamp,
        replicas: Option<u32>,
    ) -> Result<Record, StoreError> {
        self.insert(definition, created_at, replicas, false)
    }

    /// Stores one function of a stack file, as a new revision.
    pub fn put_from_stack(
        &self,
        definition: Definition,
        created_at: Timestamp,
    ) -> Result<Record, StoreError> {
        self.insert(definition, created_at, None, true)
    }

    pub fn set_replicas(&self, id: &FunctionId, replicas: Option<u32>) -> Result<(), StoreError> {
        self.0
            .execute("UPDATE functions SET replicas = ?2 WHERE id = ?1", params![id.to_string(), replicas])?;
        Ok(())
    }

    pub fn delete(&self, id: &FunctionId) -> Result<(), StoreError> {
        self.0.execute("DELETE FROM functions WHERE id = ?1", [id.to_string()])?;
        Ok(())
    }

    /// Makes these the only functions that come from a stack file. An unchanged one keeps its row.
    pub fn apply_stack(&self, stack: Vec<Definition>, now: Timestamp) -> Result<(), StoreError> {
        let transaction = self.0.transaction()?;
        let mut stored: BTreeMap<_, _> =
            self.load()?.into_iter().map(|record| (record.definition.id.clone(), record)).collect();
        for definition in stack {
            self.import_secrets(&definition)?;
            let previous = stored.remove(&definition.id);
            match &previous {
                Some(record) if record.from_stack && record.definition == definition => continue,
                Some(record) if !record.from_stack => {
                    tracing::warn!(
                        "the stack file's function {} replaces the one from the API",
                        definition.id
                    );
                }
                _ => {}
            }
            self.insert(definition, previous.map_or(now, |record| record.created_at), None, true)?;
        }
        for (id, _) in stored.iter().filter(|(_, record)| record.from_stack) {
            tracing::info!("function {id} came from a stack file and is not in this one, so it is removed");
            self.delete(id)?;
        }
        Ok(transaction.commit()?)
    }

    fn insert(
        &self,
        definition: Definition,
        created_at: Timestamp,
        replicas: Option<u32>,
        from_stack: bool,
    ) -> Result<Record, StoreError> {
        self.0.execute(
            "INSERT OR REPLACE INTO functions (id, from_stack, created_at, definition, replicas)
             VALUES (?1, ?2, ?3, ?4, ?5)",
            params![
                definition.id.to_string(),
                from_stack,
                created_at.to_string(),
                serde_json::to_string(&definition)?,
                replicas
            ],
        )?;
        Ok(Record {
            definition,
            revision: self.0.last_insert_rowid().unsigned_abs(),
            created_at,
            replicas,
            from_stack,
        })
    }
}

#[cfg(test)]
mod tests {
    use qfaas_api::openfaas::FunctionSpec;

    use super::*;

    fn function(name: &str, image: &str) -> Definition {
        let spec = FunctionSpec { image: image.into(), ..Default::default() };
        Definition { id: FunctionId::parse(name).unwrap(), spec, source: None, folder: "/".into() }
    }

    fn second(n: i64) -> Timestamp {
        Timestamp::from_second(n).unwrap()
    }

    #[test]
    fn a_revision_is_never_used_twice() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(&folder.path().join("db")).unwrap();
        let first = open().put(function("a", "x"), second(1), None).unwrap();
        assert_eq!(open().load().unwrap(), std::slice::from_ref(&first));
        open().delete(&first.definition.id).unwrap();
        assert!(open().put(function("a", "x"), second(2), None).unwrap().revision > first.revision);
    }

    #[test]
    fn a_stack_touches_only_what_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).unwrap();
        store.put(function("api", "x"), second(1), None).unwrap();
        let stack = vec![function("edited", "x"), function("kept", "x"), function("removed", "x")];
        store.apply_stack(stack, second(2)).unwrap();
        let before = store.load().unwrap();
        store.apply_stack(vec![function("edited", "y"), function("kept", "x")], second(3)).unwrap();
        let [api, edited, kept] = store.load().unwrap().try_into().unwrap();
        assert_eq!((&api, &kept), (&before[0], &before[2]));
        assert!(edited.revision > before[1].revision);
        assert_eq!((edited.definition.image(), edited.created_at), (Some("y"), second(2)));
    }

    #[test]
    fn an_unreadable_row_hides_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).unwrap();
        store.put(function("a", "x"), second(1), None).unwrap();
        store.0.execute("UPDATE functions SET definition = '{'", []).unwrap();
        let good = store.put(function("b", "x"), second(1), None).unwrap();
        assert_eq!(store.load().unwrap(), [good]);
    }
}
