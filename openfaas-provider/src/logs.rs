//! What functions write: cut into lines, passed to the operator, and kept within a bound.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use qfaas_api::function::FunctionId;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::watch;

/// A longer line is logged in parts.
const MAX_LINE_BYTES: u64 = 16 * 1024;
const MAX_KEPT_LINES: usize = 10_000;
const MAX_KEPT_BYTES: usize = 1 << 20;
/// A reader holds the log for no more lines than this at a time.
const BATCH_LINES: usize = 64;
const EXCERPT_LINES: usize = 20;
const EXCERPT_LINE_CHARS: usize = 400;

/// Takes each line as it is written. It must not block: workers are supervised on the same thread.
pub type Echo = Arc<dyn Fn(&FunctionId, &str) + Send + Sync>;

/// The latest lines of one function, from all of its workers.
pub struct Log {
    id: FunctionId,
    echo: Echo,
    kept: watch::Sender<Kept>,
}

#[derive(Default)]
struct Kept {
    lines: VecDeque<Line>,
    bytes: usize,
    /// How many lines came before those that are kept.
    dropped: u64,
    closed: bool,
}

#[derive(Clone)]
pub struct Line {
    /// The serial of its worker. `None` is qfaas itself.
    pub writer: Option<u64>,
    pub time: Timestamp,
    pub text: Box<str>,
}

impl Log {
    pub fn new(id: FunctionId, echo: Echo) -> Self {
        Self { id, echo, kept: watch::Sender::default() }
    }

    /// Records a worker's output until it ends.
    pub async fn follow(&self, serial: u64, output: impl AsyncRead + Unpin) {
        let mut output = BufReader::new(output);
        while let Some(line) = next_line(&mut output).await {
            (self.echo)(&self.id, &line);
            self.keep(Some(serial), &line);
        }
    }

    /// Adds what qfaas has to say about the function, for those who see only its log.
    pub fn remark(&self, text: String) {
        text.lines().for_each(|line| self.keep(None, line));
    }

    /// Ends every reader, once it has read the rest.
    pub fn close(&self) {
        self.kept.send_modify(|kept| kept.closed = true);
    }

    /// A worker's last lines, to append to the reason for its end. Empty if it wrote none.
    pub fn excerpt(&self, serial: u64) -> String {
        let kept = self.kept.borrow();
        excerpt(kept.lines.iter().filter(|line| line.writer == Some(serial)).map(|line| &*line.text))
    }

    /// Reads the `wanted` lines: the last `tail` of those that are kept, and to `follow` all later ones.
    pub fn read<F: Fn(&Line) -> bool>(&self, wanted: F, tail: Option<usize>, follow: bool) -> Reader<F> {
        let kept = self.kept.borrow();
        let newest_first = kept.lines.iter().enumerate().rev().filter(|(_, line)| wanted(line));
        let first =
            newest_first.take(tail.unwrap_or(usize::MAX)).last().map_or(kept.lines.len(), |(at, _)| at);
        let end = if follow { u64::MAX } else { kept.dropped + kept.lines.len() as u64 };
        let next = kept.dropped + first as u64;
        drop(kept);
        Reader { kept: self.kept.subscribe(), wanted, next, end }
    }

    fn keep(&self, writer: Option<u64>, text: &str) {
        self.kept.send_modify(|kept| {
            kept.bytes += text.len();
            kept.lines.push_back(Line { writer, time: Timestamp::now(), text: text.into() });
            while kept.lines.len() > MAX_KEPT_LINES || kept.bytes > MAX_KEPT_BYTES {
                kept.bytes -= kept.lines.pop_front().map_or(0, |line| line.text.len());
                kept.dropped += 1;
            }
        });
    }
}

/// A place in a log. It holds no lines, so a slow reader costs no memory and delays no function.
pub struct Reader<F> {
    kept: watch::Receiver<Kept>,
    wanted: F,
    next: u64,
    end: u64,
}

impl<F: Fn(&Line) -> bool> Reader<F> {
    /// Waits for one line or more. Lines that were dropped before their turn leave a remark.
    pub async fn next_lines(&mut self) -> Option<Vec<Line>> {
        while self.next < self.end {
            let next = self.next;
            let has_more = |kept: &Kept| kept.dropped + kept.lines.len() as u64 > next;
            let kept = self.kept.wait_for(|kept| has_more(kept) || kept.closed).await.ok()?;
            if !has_more(&kept) {
                break;
            }
            if next < kept.dropped {
                self.next = kept.dropped.min(self.end);
                let text = format!(
                    "{} lines are missing here: they came faster than they were read",
                    self.next - next
                );
                return Some(vec![Line { writer: None, time: Timestamp::now(), text: text.into() }]);
            }
            let count = (self.end - next).min(BATCH_LINES as u64) as usize;
            let batch = kept.lines.range((next - kept.dropped) as usize..).take(count);
            self.next += batch.len() as u64;
            let lines: Vec<_> = batch.filter(|line| (self.wanted)(line)).cloned().collect();
            if !lines.is_empty() {
                return Some(lines);
            }
        }
        None
    }
}

/// What users know a worker by.
pub fn instance_name(id: &FunctionId, serial: u64) -> String {
    format!("{}-{serial}", id.name())
}

fn excerpt<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> String {
    let last: Vec<_> = lines.rev().filter(|line| !line.trim().is_empty()).take(EXCERPT_LINES).collect();
    let mut text = if last.is_empty() { String::new() } else { "\nLast log lines:".to_owned() };
    for line in last.into_iter().rev() {
        let end = line.char_indices().nth(EXCERPT_LINE_CHARS).map_or(line.len(), |(position, _)| position);
        text.extend(["\n  ", &line[..end], if end < line.len() { "..." } else { "" }]);
    }
    text
}

/// Reads a helper program's output to its end, and returns the last lines as `Log::excerpt` does.
pub async fn excerpt_of(output: impl AsyncRead + Unpin) -> String {
    let (mut output, mut last) = (BufReader::new(output), VecDeque::new());
    while let Some(line) = next_line(&mut output).await {
        if last.len() == EXCERPT_LINES {
            last.pop_front();
        }
        last.push_back(line);
    }
    excerpt(last.iter().map(String::as_str))
}

async fn next_line(output: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    // Buffered lines need no I/O, so without this a flood would keep the thread to itself.
    tokio::task::coop::consume_budget().await;
    let mut line = Vec::new();
    output.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok().filter(|length| *length > 0)?;
    Some(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log() -> Log {
        Log::new(FunctionId::parse("f").unwrap(), Arc::new(|_, _| {}))
    }

    #[tokio::test]
    async fn an_excerpt_holds_one_workers_last_lines() {
        let log = log();
        log.follow(1, &b"first\r\n\nbad \xff\nunfinished"[..]).await;
        log.follow(2, &b"a sibling\n"[..]).await;
        assert_eq!(log.excerpt(1), "\nLast log lines:\n  first\n  bad \u{fffd}\n  unfinished");
        assert_eq!(log.excerpt(3), "");
    }

    #[tokio::test]
    async fn a_reader_that_falls_behind_is_told_what_it_missed() {
        let log = log();
        let mut reader = log.read(|_| true, None, true);
        log.follow(1, "x\n".repeat(MAX_KEPT_LINES + 7).as_bytes()).await;
        log.close();
        assert!(reader.next_lines().await.unwrap()[0].text.starts_with("7 lines are missing"));
        let mut read = 0;
        while let Some(lines) = reader.next_lines().await {
            read += lines.len();
        }
        assert_eq!(read, MAX_KEPT_LINES);
    }

    #[tokio::test]
    async fn no_output_outgrows_the_bounds() {
        for flood in ["é".repeat(1 << 20), "\n".repeat(1 << 14)] {
            let log = log();
            log.follow(1, format!("{flood}\nthe end").as_bytes()).await;
            assert!(log.kept.borrow().bytes <= MAX_KEPT_BYTES);
            assert!(log.kept.borrow().lines.len() <= MAX_KEPT_LINES);
            assert!(log.excerpt(1).ends_with("the end") && log.excerpt(1).len() < 20_000);
        }
    }
}
