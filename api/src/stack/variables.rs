//! `${NAME}` and `${NAME:-default}`.
//!
//! A marker stands in for each value until the file is parsed. So no value or default can change the
//! structure or the line numbers, and a reference in a comment has no effect.

use super::Surroundings;
use super::fields::Reader;
use super::operators::{self, Outcome};

/// A private-use character. A marker is an index between two of them.
const MARK: char = '\u{e000}';
const MAX_NESTING: usize = 16;
pub const MAX_REFERENCES: usize = 250_000;
/// These may mean something to YAML.
const INDICATORS: &str = "-?:,[]{}#&*!|>'\"%@`";

pub struct Expansion {
    /// The file, with markers.
    pub text: String,
    references: Vec<Reference>,
}

enum Reference {
    Value(String),
    Unset(String),
    Required { name: String, why: String },
    Malformed(String),
    TwoDollars,
}

impl Expansion {
    pub fn new(text: &str, surroundings: &dyn Surroundings) -> Self {
        let mut expansion = Self { text: String::with_capacity(text.len()), references: Vec::new() };
        expansion.append(text, surroundings, 0);
        expansion
    }

    /// For a file in which `$` means nothing.
    pub fn none(text: &str) -> Self {
        Self {
            text: text.replace(MARK, &format!("{MARK}0{MARK}")),
            references: vec![Reference::Value(MARK.into())],
        }
    }

    fn append(&mut self, mut rest: &str, surroundings: &dyn Surroundings, depth: usize) {
        // A quoted default that stands for a whole value is YAML already, as faas-cli reads it.
        let is_yaml =
            depth == 0 || (is_quoted(rest) && (self.text.ends_with(": ") || self.text.ends_with("- ")));
        while !self.is_overfull()
            && let Some(start) = rest.find(['$', MARK])
        {
            self.append_written(&rest[..start], is_yaml);
            rest = &rest[start..];
            if let Some(tail) = rest.strip_prefix(MARK) {
                self.mark(Reference::Value(MARK.to_string()));
                rest = tail;
            } else if let Some(tail) = rest.strip_prefix("$${") {
                self.append_written("${", is_yaml);
                rest = tail;
            } else if let Some(tail) = rest.strip_prefix("$$") {
                self.mark(Reference::TwoDollars);
                rest = tail;
            } else if let Some(tail) = rest.strip_prefix("${") {
                if let Some(end) = closing_brace(tail).filter(|_| depth < MAX_NESTING) {
                    self.append_reference(&tail[..end], surroundings, depth);
                    rest = &tail[end + 1..];
                } else {
                    // Each further `${` would search the line again.
                    let (line, later) = tail.split_at(tail.find('\n').unwrap_or(tail.len()));
                    self.mark(Reference::Malformed("${".to_owned()));
                    self.append_written(line, is_yaml);
                    rest = later;
                }
            } else {
                self.text.push('$');
                rest = &rest[1..];
            }
        }
        self.append_written(rest, is_yaml);
    }

    fn append_written(&mut self, written: &str, is_yaml: bool) {
        if is_yaml {
            return self.text.push_str(written);
        }
        let mut escaped = false;
        for character in written.chars() {
            // An escape is left for the quotes around it to read.
            if INDICATORS.contains(character) && !escaped {
                self.mark(Reference::Value(character.into()));
            } else {
                self.text.push(character);
            }
            escaped = character == '\\' && !escaped;
        }
    }

    fn append_reference(&mut self, inside: &str, surroundings: &dyn Surroundings, depth: usize) {
        let length = inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(inside.len());
        let (name, operator) = inside.split_at(length);
        let outcome = (length > 0).then(|| operators::apply(surroundings.variable(name), operator)).flatten();
        let reference = match outcome {
            Some(Outcome::Default("")) => Reference::Value(String::new()),
            Some(Outcome::Default(default)) => return self.append(default, surroundings, depth + 1),
            Some(Outcome::Value(value)) => Reference::Value(value),
            Some(Outcome::Unset) => Reference::Unset(name.to_owned()),
            Some(Outcome::Required(why)) => {
                Reference::Required { name: name.to_owned(), why: why.to_owned() }
            }
            None => Reference::Malformed(format!("${{{inside}}}")),
        };
        self.mark(reference);
    }

    pub fn is_overfull(&self) -> bool {
        self.references.len() > MAX_REFERENCES
    }

    fn mark(&mut self, reference: Reference) {
        if self.is_overfull() {
            return;
        }
        self.text.push_str(&format!("{MARK}{}{MARK}", self.references.len()));
        self.references.push(reference);
    }

    /// Replaces the markers in a parsed scalar.
    pub fn fill(&self, scalar: &str, line: u64, reader: &mut Reader) -> String {
        let mut filled = String::new();
        for (position, part) in scalar.split(MARK).enumerate() {
            let index = part.parse::<usize>().ok().filter(|_| position % 2 == 1);
            match index.and_then(|index| self.references.get(index)) {
                None => filled.push_str(part),
                Some(Reference::Value(value)) => filled.push_str(value),
                Some(Reference::Unset(name)) => reader.warn(
                    line,
                    format!("{name} is not set, so it reads as empty: set it, or write ${{{name}:-default}}"),
                ),
                Some(Reference::Required { name, why }) => {
                    reader.error(line, format!("{name} is not set: {}", if why.is_empty() { "set it" } else { why }));
                }
                Some(Reference::TwoDollars) => {
                    filled.push_str("$$");
                    reader.warn(line, "$$ stays as it is written, where faas-cli makes it one $: for one, write one");
                }
                Some(Reference::Malformed(written)) => reader.error(
                    line,
                    format!("cannot expand {written}: write ${{NAME}} or ${{NAME:-default}}, or $${{ for a plain ${{"),
                ),
            }
        }
        filled
    }
}

fn is_quoted(text: &str) -> bool {
    ['"', '\''].into_iter().any(|quote| text.len() >= 2 && text.starts_with(quote) && text.ends_with(quote))
}

/// Finds the brace that closes a reference, on its own line.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0_usize;
    for (position, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' => break,
            b'{' => open += 1,
            b'}' if open == 0 => return Some(position),
            b'}' => open -= 1,
            _ => {}
        }
    }
    None
}
