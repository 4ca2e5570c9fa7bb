//! Copies one stream of a process to the log, line by line, and keeps its end for an error message.

use std::cell::RefCell;
use std::io::{self, PipeWriter};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::lines::{Tail, take_lines};
use super::sink::Sink;
use super::{Now, json};
use crate::settings::LogSettings;

const READ_BYTES: usize = 4096;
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
