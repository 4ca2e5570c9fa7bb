//! Takes values of the expected shape out of a tree, and notes what is wrong with the rest.

use std::path::Path;

use super::misplaced::{self, FUNCTION_KEYS};
use super::yaml::{Entry, Node, Value};
use super::{Finding, Severity, Surroundings};

/// Collects the findings of one file.
pub struct Reader<'a> {
    pub file: &'a Path,
    pub surroundings: &'a dyn Surroundings,
    pub findings: Vec<Finding>,
}

/// A mapping with known keys.
pub struct Fields<'n>(&'n [Entry]);

impl<'n> Fields<'n> {
    pub fn get(&self, key: &str) -> Option<&'n Node> {
        let entry = self.0.iter().find(|entry| entry.key == key)?;
        Some(&entry.node).filter(|node| !matches!(node.value, Value::Null))
    }

    /// Whether the key is written, even with no value.
    pub fn mentions(&self, key: &str) -> bool {
        self.0.iter().any(|entry| entry.key == key)
    }
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a Path, surroundings: &'a dyn Surroundings) -> Self {
        Self { file, surroundings, findings: Vec::new() }
    }

    pub fn error(&mut self, line: impl Into<Option<u64>>, message: impl Into<String>) {
        self.note(Severity::Error, line.into(), message.into());
    }

    pub fn warn(&mut self, line: u64, message: impl Into<String>) {
        self.note(Severity::Warning, Some(line), message.into());
    }

    fn note(&mut self, severity: Severity, line: Option<u64>, message: String) {
        let line = line.filter(|line| *line > 0);
        self.findings.push(Finding { file: self.file.to_owned(), line, severity, message });
    }

    pub fn entries<'n>(&mut self, what: &str, node: Option<&'n Node>) -> &'n [Entry] {
        match node {
            Some(Node { value: Value::Map(entries), .. }) => entries,
            None | Some(Node { value: Value::Null, .. }) => &[],
            // What an unset variable leaves.
            Some(Node { value: Value::Text(text), .. }) if text.is_empty() => &[],
            Some(node) => {
                self.wrong_shape(what, node, "a mapping, with one indented \"name: value\" on each line");
                &[]
            }
        }
    }

    /// Warns of unknown keys, except those that start with `x-`, which by custom hold anchors.
    pub fn fields<'n>(&mut self, what: &str, node: Option<&'n Node>, known: &[&str]) -> Fields<'n> {
        let entries = self.entries(what, node);
        for (index, Entry { key, line, .. }) in entries.iter().enumerate() {
            if !known.contains(&key.as_str()) && !key.starts_with("x-") {
                let remedy = misplaced::remedy(&entries[..=index], known);
                self.warn(*line, format!("{key:?} is not a key of {what}, and is ignored: {remedy}"));
            }
        }
        Fields(entries)
    }

    pub fn scalar<'n>(&mut self, what: &str, node: &'n Node) -> Option<&'n str> {
        match &node.value {
            Value::Text(text) => Some(text),
            Value::Null => None,
            _ => {
                self.wrong_shape(what, node, "a single value (put it in quotes if it is text)");
                None
            }
        }
    }

    /// A field's text and line. An empty one counts as absent.
    pub fn text<'n>(&mut self, fields: &Fields<'n>, key: &str) -> Option<(&'n str, u64)> {
        let node = fields.get(key)?;
        Some((self.scalar(key, node)?.trim(), node.line)).filter(|(text, _)| !text.is_empty())
    }

    pub fn flag(&mut self, fields: &Fields, key: &str) -> bool {
        let Some((text, line)) = self.text(fields, key) else { return false };
        let is_among = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        let set = is_among(["true", "yes", "on", "y"]);
        if !set && !is_among(["false", "no", "off", "n"]) {
            self.error(line, format!("{key} must be true or false, not {text:?}"));
        }
        set
    }

    /// The texts of a list, with their lines. A single value stands for a list of one.
    pub fn list<'n>(&mut self, fields: &Fields<'n>, key: &str) -> Vec<(&'n str, u64)> {
        let items = match fields.get(key) {
            Some(Node { value: Value::List(items), .. }) => items.as_slice(),
            other => other.map(std::slice::from_ref).unwrap_or_default(),
        };
        let what = format!("each item of {key}");
        let mut texts: Vec<_> =
            items.iter().filter_map(|item| Some((self.scalar(&what, item)?, item.line))).collect();
        texts.retain(|(text, _)| !text.is_empty());
        if let Some((_, line)) = texts.iter().find(|(text, _)| text.starts_with('[')) {
            self.error(
                *line,
                format!("{key} is text that looks like a list: write one \"- item\" on each line"),
            );
        }
        texts
    }

    /// The keys, texts and lines of a mapping of scalars.
    pub fn pairs<'n>(&mut self, fields: &Fields<'n>, key: &str) -> Vec<(&'n str, &'n str, u64)> {
        self.entries(key, fields.get(key))
            .iter()
            .filter_map(|entry| {
                let nests = matches!(entry.node.value, Value::Map(_) | Value::List(_));
                if nests && FUNCTION_KEYS.contains(&entry.key.as_str()) {
                    self.error(
                        entry.line,
                        format!("{:?} is inside {key:?}: indent the two alike", entry.key),
                    );
                    return None;
                }
                Some((entry.key.as_str(), self.scalar(&entry.key, &entry.node)?, entry.node.line))
            })
            .collect()
    }

    fn wrong_shape(&mut self, what: &str, node: &Node, wanted: &str) {
        let found = match node.value {
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
            Value::Null | Value::Text(_) => "a single value",
        };
        self.error(node.line, format!("{what} is {found}, but must be {wanted}"));
    }
}
