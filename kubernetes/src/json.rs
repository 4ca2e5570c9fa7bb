//! Reading and changing manifests as JSON. Typed objects would drop every field that is newer than their
//! crate, and so damage a Deployment that is written back.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::Value;

/// What is absent, or of another type, reads as empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn texts(&self) -> BTreeMap<String, String>;
    fn time(&self) -> Option<Timestamp>;
    fn count(&self) -> u32;
    /// A value in a Secret's `data`.
    fn decoded(&self) -> Option<Vec<u8>>;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    /// The item of a list whose `field` has this value.
    fn find(&self, field: &str, value: &str) -> &Value;

    /// Null removes the field.
    fn set(&mut self, field: &str, value: Value);
    fn append(&mut self, field: &str, more: impl IntoIterator<Item = Value>);
    /// Removes the items of these names from a list, and the list if no other is left.
    fn remove_named(&mut self, field: &str, names: &[&str]);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self) -> BTreeMap<String, String> {
        let fields = self.as_object().into_iter().flatten();
        fields.map(|(key, value)| (key.clone(), value.text().to_owned())).collect()
    }

    fn time(&self) -> Option<Timestamp> {
        self.text().parse().ok()
    }

    fn count(&self) -> u32 {
        self.as_u64().and_then(|count| count.try_into().ok()).unwrap_or_default()
    }

    fn decoded(&self) -> Option<Vec<u8>> {
        STANDARD.decode(self.as_str()?).ok()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn find(&self, field: &str, value: &str) -> &Value {
        self.items().iter().find(|item| item[field] == value).unwrap_or(&Value::Null)
    }

    fn set(&mut self, field: &str, value: Value) {
        match (self, value) {
            (Value::Object(fields), Value::Null) => drop(fields.remove(field)),
            (_, Value::Null) => {}
            (this, value) => this[field] = value,
        }
    }

    fn append(&mut self, field: &str, more: impl IntoIterator<Item = Value>) {
        let all: Vec<_> = self[field].items().iter().cloned().chain(more).collect();
        self.set(field, if all.is_empty() { Value::Null } else { all.into() });
    }

    fn remove_named(&mut self, field: &str, names: &[&str]) {
        let kept = self[field].items().iter().filter(|item| !names.contains(&item["name"].text()));
        let kept: Vec<_> = kept.cloned().collect();
        self.set(field, Value::Null);
        self.append(field, kept);
    }
}

pub fn encoded(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}
