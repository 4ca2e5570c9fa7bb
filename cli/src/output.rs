//! The data that a command prints. Unlike `terminal`, it waits for a reader as slow as a pager.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;

use anyhow::Context;
use serde::Serialize;

/// A reader that has had enough, like `head`, is no error.
pub fn write(output: &[u8]) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(output).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    write(format!("{text}\n").as_bytes())
}

pub fn json<T: Serialize + ?Sized>(value: &T) -> anyhow::Result<()> {
    line(ascii_json(value)?)
}

/// JSON lets through characters that some terminals obey.
pub fn ascii_json<T: Serialize + ?Sized>(value: &T) -> anyhow::Result<String> {
    let mut text = String::new();
    for unit in serde_json::to_string_pretty(value)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => text.push(byte.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    Ok(text)
}

/// Spells out what a terminal would obey, in text that others wrote.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

pub fn may_colour() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// As a shell would take it.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}é\"😀";

    #[test]
    fn what_could_drive_a_terminal_is_spelled_out() {
        assert_eq!(inert(HOSTILE), r#"\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}é"😀"#);
        let text = ascii_json(HOSTILE).unwrap();
        assert!(text.trim_end().bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), HOSTILE);
    }
}
