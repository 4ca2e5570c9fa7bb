//! Turns a file's bytes into a tree whose scalars keep their written text and their line.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{NonFiniteFloatPolicy, Options, Spanned, UserMessageFormatter};

use super::fields::Reader;
use super::variables::{Expansion, MAX_REFERENCES};

/// Keys, values, lists and mappings. As with the text, each alias counts as all that it stands for.
const MAX_NODES: usize = 250_000;
const MAX_TEXT_MIB: usize = 64;
const MAX_DEPTH: usize = 64;
const SHORTEN: &str = "shorten it, or deploy some functions by the API";

pub struct Node {
    pub line: u64,
    pub value: Value,
}

pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub key: String,
    pub line: u64,
    pub node: Node,
}

/// Expands variables. Reports to `reader` why there is no tree.
pub fn parse(bytes: &[u8], reader: &mut Reader) -> Option<Node> {
    let surroundings = reader.surroundings;
    parse_with(bytes, reader, |text| Expansion::new(text, surroundings))
}

pub fn parse_verbatim(bytes: &[u8], reader: &mut Reader) -> Option<Node> {
    parse_with(bytes, reader, Expansion::none)
}

fn parse_with(bytes: &[u8], reader: &mut Reader, expand: impl Fn(&str) -> Expansion) -> Option<Node> {
    let text = decode(bytes)
        .map_err(|line| reader.error(line, "this line is not UTF-8 text: save the file as UTF-8"))
        .ok()?;
    let expansion = expand(&text.replace("\r\n", "\n").replace('\r', "\n"));
    if expansion.is_overfull() {
        reader.error(
            None,
            format!("the file passes the limit of {MAX_REFERENCES} uses of variables: {SHORTEN}"),
        );
        return None;
    }
    match serde_saphyr::from_str_with_options(&expansion.text, options()) {
        Ok(root) => Some(build(root, &expansion, reader)),
        Err(error) => {
            let (line, message) = explain(&error, &expansion.text);
            reader.error(line, message);
            None
        }
    }
}

fn options() -> Options {
    let mut options = Options::default();
    options.with_snippet = false;
    options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_depth) = (MAX_NODES, MAX_DEPTH);
        budget.max_total_scalar_bytes = MAX_TEXT_MIB << 20;
        // Thousands of functions may share one anchor. The three above still bound the expansion.
        (budget.max_aliases, budget.max_anchors, budget.max_merge_keys) = (MAX_NODES, MAX_NODES, MAX_NODES);
        budget.enforce_alias_anchor_ratio = false;
    }
    options
}

/// The line to look at, and the message.
fn explain(error: &serde_saphyr::Error, text: &str) -> (Option<u64>, String) {
    let rendered = error.render_with_formatter(&UserMessageFormatter);
    let cause = rendered.rsplit_once(" at line ").map_or(&*rendered, |(cause, _)| cause);
    let reported = error.location().map(|location| location.line());
    if let Some(breach) = error.budget_breach() {
        return (reported, explain_breach(breach));
    }
    // A line that has lost its meaning reads as text, and the parser trips only on the next one.
    let mut suspects =
        (1..).zip(text.lines()).filter(|(line, _)| reported == Some(*line) || reported == Some(line + 1));
    let slip = suspects.find_map(|(line, written)| Some((Some(line), invisible_slip(written)?)));
    let (line, remedy) = slip.unwrap_or(match cause {
        _ if cause.contains("mapping values") => {
            (reported, "; check the indentation, and quote a value that holds \": \"")
        }
        _ if cause.contains("expected key") => (reported, "; check the indentation"),
        _ => (reported, ""),
    });
    (line, format!("this is not valid YAML: {cause}{remedy}"))
}

fn explain_breach(breach: &BudgetBreach) -> String {
    let limit = match breach {
        BudgetBreach::Depth { .. } => format!("{MAX_DEPTH} levels of nesting"),
        BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
            format!("{MAX_TEXT_MIB} MiB of text")
        }
        _ => format!("{MAX_NODES} keys and values"),
    };
    format!("with its aliases written out, the file passes the limit of {limit}: {SHORTEN}")
}

/// What an editor or a web page leaves in a line that looks right.
fn invisible_slip(line: &str) -> Option<&'static str> {
    if line.trim_start_matches(' ').starts_with('\t') {
        Some("; indent with spaces, not tabs")
    } else if line.starts_with("```") {
        Some("; remove the Markdown fence")
    } else {
        line.contains('\u{a0}').then_some("; replace the no-break spaces with plain ones")
    }
}

/// Takes UTF-8, and the UTF-16 that Windows shells write. Fails with the line of the first bad byte.
pub fn decode(bytes: &[u8]) -> Result<String, u64> {
    let line_after = |text: &str| text.matches('\n').count() as u64 + 1;
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let mut text = String::new();
        for decoded in char::decode_utf16(rest.as_chunks().0.iter().copied().map(unit)) {
            text.push(decoded.map_err(|_| line_after(&text))?);
        }
        Ok(text)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
            Err(error) => Err(line_after(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]))),
        },
    }
}

fn build(parsed: Spanned<Parsed>, expansion: &Expansion, reader: &mut Reader) -> Node {
    let line = parsed.defined.line();
    let value = match parsed.value {
        Parsed::Null => Value::Null,
        Parsed::Text(text) => Value::Text(expansion.fill(&text, line, reader)),
        Parsed::Typed => {
            let span = parsed.defined.span();
            let written = span.byte_offset().zip(span.byte_len()).and_then(|(start, length)| {
                expansion.text.get(usize::try_from(start).ok()?..usize::try_from(start + length).ok()?)
            });
            if written.is_none() {
                reader.error(line, "this value cannot be read as it is written: put it in quotes");
            }
            Value::Text(written.unwrap_or_default().to_owned())
        }
        Parsed::List(items) => {
            Value::List(items.into_iter().map(|item| build(item, expansion, reader)).collect())
        }
        Parsed::Map(pairs) => {
            let entries = pairs.into_iter().map(|(key, value)| {
                let line = key.defined.line();
                Entry {
                    key: expansion.fill(&key.value, line, reader),
                    line,
                    node: build(value, expansion, reader),
                }
            });
            Value::Map(entries.collect())
        }
    };
    Node { line, value }
}

enum Parsed {
    Null,
    Text(String),
    /// A number or a boolean. Its value has lost the spelling (`01234`, `1.10`, `no`), but its span has not.
    Typed,
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! visit_as_typed {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Parsed, E> {
            Ok(Parsed::Typed)
        })*
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a mapping")
    }

    visit_as_typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| input.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| input.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}
