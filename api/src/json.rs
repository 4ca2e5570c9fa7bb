//! Reads a request's JSON as OpenFaaS's Go servers do: names match in any case, `null` is absence,
//! and unknown fields are ignored. An error names its field and never quotes a value, which may be
//! a secret.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::{Map, Value};

/// Room for the largest secret as faas-cli sends it: once in base64, and once as escaped text.
pub const MAX_BODY_BYTES: usize = 8 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(String);

impl BadInput {
    pub fn new(field: &str, cause: impl Display) -> Self {
        Self(format!("field {field:?}: {cause}"))
    }
}

pub struct Object {
    /// The way here from the top, with a final dot.
    path: String,
    fields: Map<String, Value>,
}

impl Object {
    pub fn parse(body: &[u8]) -> Result<Self, BadInput> {
        match serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)) {
            Ok(Value::Object(fields)) => Ok(Self { path: String::new(), fields }),
            Ok(other) => Err(BadInput(format!("the body must be a JSON object, not {}", kind(&other)))),
            Err(error) => Err(BadInput(format!("the body is not JSON: {error}"))),
        }
    }

    /// Empty text counts as absent.
    pub fn text(&mut self, name: &str) -> Result<Option<String>, BadInput> {
        Ok(self.field(name, text)?.filter(|text| !text.is_empty()))
    }

    pub fn required_text(&mut self, name: &str) -> Result<String, BadInput> {
        self.text(name)?.ok_or_else(|| self.refuse(name, "it is required"))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool, BadInput> {
        let flag =
            |path: &str, value: Value| value.as_bool().ok_or_else(|| wrong(path, "true or false", &value));
        Ok(self.field(name, flag)?.unwrap_or_default())
    }

    pub fn count(&mut self, name: &str) -> Result<Option<u32>, BadInput> {
        self.field(name, |path, value| {
            let whole = value.as_f64().filter(|n| n.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(n));
            let remedy = || BadInput::new(path, format_args!("write a whole number from 0 to {}", u32::MAX));
            whole.map(|number| number as u32).ok_or_else(remedy)
        })
    }

    pub fn object(&mut self, name: &str) -> Result<Option<Self>, BadInput> {
        self.field(name, object)
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>, BadInput> {
        self.list(name, text)
    }

    pub fn objects(&mut self, name: &str) -> Result<Vec<Self>, BadInput> {
        self.list(name, object)
    }

    /// The keys of a map are the user's, and keep their case.
    pub fn text_map(&mut self, name: &str) -> Result<BTreeMap<String, String>, BadInput> {
        let Some(Self { path, fields }) = self.object(name)? else { return Ok(BTreeMap::new()) };
        let present = fields.into_iter().filter(|(_, value)| !value.is_null());
        present.map(|(key, value)| text(&format!("{path}{key}"), value).map(|text| (key, text))).collect()
    }

    pub fn refuse(&self, name: &str, cause: impl Display) -> BadInput {
        BadInput::new(&format!("{}{name}", self.path), cause)
    }

    fn list<T>(
        &mut self,
        name: &str,
        read: fn(&str, Value) -> Result<T, BadInput>,
    ) -> Result<Vec<T>, BadInput> {
        let items = self.field(name, |path, value| {
            let Value::Array(items) = value else { return Err(wrong(path, "an array", &value)) };
            let present = items.into_iter().enumerate().filter(|(_, item)| !item.is_null());
            present.map(|(index, item)| read(&format!("{path}[{index}]"), item)).collect()
        });
        Ok(items?.unwrap_or_default())
    }

    fn field<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&str, Value) -> Result<T, BadInput>,
    ) -> Result<Option<T>, BadInput> {
        let mut spellings =
            self.fields.iter_mut().filter(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
        let Some(value) = spellings.next().map(|(_, value)| value.take()) else { return Ok(None) };
        if spellings.any(|(_, other)| *other != value) {
            return Err(
                self.refuse(name, "it is given twice, in upper and lower case, with different values")
            );
        }
        read(&format!("{}{name}", self.path), value).map(Some)
    }
}

fn text(path: &str, value: Value) -> Result<String, BadInput> {
    match value {
        Value::String(text) => Ok(text),
        other => Err(wrong(path, "a string, in quotes", &other)),
    }
}

fn object(path: &str, value: Value) -> Result<Object, BadInput> {
    match value {
        Value::Object(fields) => Ok(Object { path: format!("{path}."), fields }),
        other => Err(wrong(path, "an object", &other)),
    }
}

fn wrong(path: &str, expected: &str, found: &Value) -> BadInput {
    BadInput::new(path, format_args!("it is {}, and must be {expected}", kind(found)))
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}
