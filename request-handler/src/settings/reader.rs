//! Reads variables into types, and collects every mistake.

use std::time::Duration;

use qfaas_api::duration;

#[derive(Debug, thiserror::Error)]
#[error("the function's settings are wrong: {}", .0.join("; "))]
pub struct InvalidSettings(pub(super) Vec<String>);

pub struct Reader<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub mistakes: Vec<String>,
}

impl Reader<'_> {
    /// `read` gives `None` only with a mistake.
    pub fn of_environment<T>(read: impl FnOnce(&mut Reader) -> Option<T>) -> Result<T, InvalidSettings> {
        let mut reader = Reader { variable: &super::environment, mistakes: Vec::new() };
        read(&mut reader).filter(|_| reader.mistakes.is_empty()).ok_or(InvalidSettings(reader.mistakes))
    }

    /// An empty value counts as absent.
    pub fn text(&self, name: &str) -> Option<String> {
        (self.variable)(name).filter(|text| !text.trim().is_empty())
    }

    /// The first of `names` that is set wins.
    pub fn read<T>(&mut self, names: &[&str], parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let (name, text) = names.iter().find_map(|name| Some((name, self.text(name)?)))?;
        parse(text.trim()).map_err(|mistake| self.mistakes.push(format!("{name}: {mistake}"))).ok()
    }

    pub fn switch(&mut self, name: &str) -> Option<bool> {
        self.read(&[name], |text| match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "on" => Ok(true),
            "false" | "f" | "0" | "no" | "off" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false")),
        })
    }

    pub fn duration(&mut self, name: &str) -> Option<Duration> {
        self.read(&[name], |text| duration::parse(text).map_err(|error| error.to_string()))
    }

    /// `what` completes "... is not".
    pub fn parsed<T: std::str::FromStr>(&mut self, name: &str, what: &str) -> Option<T> {
        self.read(&[name], |text| text.parse().map_err(|_| format!("{text:?} is not {what}")))
    }
}
