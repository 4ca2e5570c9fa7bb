//! Copies one stream of a process to the log, line by line, and keeps its end for an error message.

use std::cell::RefCell;
use std::io::{self, PipeWriter};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::sink::Sink;
use super::{Now, json};
use crate::settings::LogSettings;

const READ_BYTES: usize = 4096;
const KEPT_BYTES: usize = 2048;
const KEPT_LINES: usize = 10;
/// Bounds the wait for the end of a stream, which a daemon may have taken with it.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(250);
/// How long the copying outlives its `Relay`.
const AFTERLIFE: Duration = Duration::from_secs(2);

pub struct Relay {
    tail: Rc<RefCell<Tail>>,
    /// Nothing is sent: each side only sees the other go.
    copying: watch::Receiver<()>,
}

impl Relay {
    /// Returns the end that the process writes to.
    pub fn start(sink: &'static Sink, settings: LogSettings) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let (owner, copying) = watch::channel(());
        let tail = Rc::<RefCell<Tail>>::default();
        let relay = Self { tail: tail.clone(), copying };
        tokio::task::spawn_local(async move {
            tokio::select! {
                () = copy(reader, sink, settings, &tail) => {}
                () = async { owner.closed().await; sleep(AFTERLIFE).await } => {}
            }
        });
        Ok((relay, writer))
    }

    /// Call it once the process has ended.
    pub async fn finished(&self) {
        let _ = timeout(LAST_WORDS_WAIT, self.copying.clone().changed()).await;
    }

    pub fn last_lines(&self) -> String {
        self.tail.borrow().last_lines()
    }
}

async fn copy(mut stream: pipe::Receiver, sink: &'static Sink, settings: LogSettings, tail: &RefCell<Tail>) {
    let mut unfinished = Vec::new();
    loop {
        let known = unfinished.len();
        unfinished.reserve(READ_BYTES);
        let mut some = (&mut stream).take(READ_BYTES as u64);
        let ended = !matches!(some.read_buf(&mut unfinished).await, Ok(1..));
        tail.borrow_mut().keep(&unfinished[known..]);
        if ended && known > 0 {
            unfinished.push(b'\n');
        }
        if unfinished.len() > settings.line_bytes || unfinished[known..].contains(&b'\n') {
            let mut take = |prefix: &str| take_lines(&mut unfinished, prefix, settings.line_bytes);
            let lines = match settings.prefix {
                true if json::is_on() => json::of_function(sink.name, &take("")),
                true => take(&format!("{} {}: ", Now, sink.name)),
                false => take(""),
            };
            sink.send(&lines).await;
        }
        if ended {
            return;
        }
        // A flood always has more to read. Calls get their turn after each piece of it.
        tokio::task::yield_now().await;
    }
}

/// Moves the finished lines out of `text`, each behind `prefix`. One that is too long is cut into several.
fn take_lines(text: &mut Vec<u8>, prefix: &str, line_bytes: usize) -> Vec<u8> {
    let mut lines = Vec::with_capacity(text.len() + prefix.len());
    let mut rest = &text[..];
    loop {
        let (length, used) = match rest.iter().take(line_bytes + 1).position(|byte| *byte == b'\n') {
            Some(end) => (end, end + 1),
            None if rest.len() > line_bytes => (line_bytes, line_bytes),
            None => break,
        };
        for part in [prefix.as_bytes(), &rest[..length], b"\n"] {
            lines.extend_from_slice(part);
        }
        rest = &rest[used..];
    }
    text.drain(..text.len() - rest.len());
    lines
}

#[derive(Default)]
struct Tail(Vec<u8>);

impl Tail {
    fn keep(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
    }

    fn last_lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.0);
        let lines: Vec<&str> = text.trim_end().lines().collect();
        lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lines_are_cut_and_unfinished_ones_wait() {
        let mut text = b"abcd\n\n123456789\nrest".to_vec();
        assert_eq!(take_lines(&mut text, "> ", 4), b"> abcd\n> \n> 1234\n> 5678\n> 9\n");
        assert_eq!(text, b"rest");
    }

    #[test]
    fn keeps_only_the_end() {
        let mut tail = Tail::default();
        (0..1000).for_each(|number| tail.keep(format!("line {number}\n").as_bytes()));
        assert!(tail.last_lines().starts_with("line 990\n") && tail.last_lines().ends_with("line 999"));
        tail.keep(&[b'x'; 3 * KEPT_BYTES]);
        assert_eq!(tail.last_lines().len(), KEPT_BYTES);
    }
}
