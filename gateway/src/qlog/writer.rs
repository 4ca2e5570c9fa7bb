//! From a connection to its files, by way of a thread that does the writing. No call waits for the disk:
//! what the thread can't keep up with is dropped, in whole records.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Weak};

use qfaas_transport::qlog::Recorder;
use rustc_hash::FxHashMap;

use super::folder::{Folder, Stored};

/// A connection goes on in a new file past this, and the oldest files make room for new ones.
const FILE_BYTES: u64 = 4 << 20;
const FOLDER_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 256;
const QUEUED_RECORDS: usize = 16_384;

/// Only the transport's events are kept. Those of HTTP/3 hold headers, and so passwords and cookies.
const KEPT_EVENT: &[u8] = b"\"name\":\"quic:";
/// An event's name follows its time.
const NAME_WITHIN_BYTES: usize = 64;

/// One connection's trace.
struct Trace {
    function: Arc<str>,
    dialled: bool,
    number: u64,
    /// The first record, with which each of its files begins.
    header: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Scribe(SyncSender<(Arc<Trace>, Vec<u8>)>);

impl Scribe {
    pub fn start(folder: Folder) -> io::Result<Self> {
        let (sender, records) = mpsc::sync_channel(QUEUED_RECORDS);
        let mut files = Files::new(folder, FILE_BYTES, FOLDER_BYTES);
        std::thread::Builder::new().name("qlog".to_owned()).spawn(move || files.write_all(&records))?;
        Ok(Self(sender))
    }
}

/// One recording. Its connections write nothing once it is dropped.
pub(super) struct Traces(Arc<Recording>);

struct Recording {
    function: Arc<str>,
    scribe: Scribe,
    has_gaps: AtomicBool,
}

impl Traces {
    pub fn new(function: String, scribe: Scribe) -> Self {
        Self(Arc::new(Recording { function: function.into(), scribe, has_gaps: AtomicBool::new(false) }))
    }
}

impl Recorder for Traces {
    fn open(&self, dialled: bool) -> Box<dyn Write + Send + Sync> {
        Box::new(Records { recording: Arc::downgrade(&self.0), dialled, trace: None, record: Vec::new() })
    }
}

struct Records {
    recording: Weak<Recording>,
    dialled: bool,
    trace: Option<Arc<Trace>>,
    record: Vec<u8>,
}

impl Records {
    fn pass_on(&mut self, record: Vec<u8>) {
        static TRACES: AtomicU64 = AtomicU64::new(0);
        let Some(recording) = self.recording.upgrade() else { return };
        let Some(trace) = &self.trace else {
            let (function, number) = (Arc::clone(&recording.function), TRACES.fetch_add(1, Relaxed));
            self.trace = Some(Arc::new(Trace { function, dialled: self.dialled, number, header: record }));
            return;
        };
        let is_kept = record.windows(KEPT_EVENT.len()).take(NAME_WITHIN_BYTES).any(|it| it == KEPT_EVENT);
        if is_kept
            && recording.scribe.0.try_send((Arc::clone(trace), record)).is_err()
            && !recording.has_gaps.swap(true, Relaxed)
        {
            tracing::warn!("the qlog of function {} has gaps: the disk can't keep up", recording.function);
        }
    }
}

impl Write for Records {
    /// JSON escapes a newline, so a bare one ends a record.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.record.extend_from_slice(bytes);
        if bytes.ends_with(b"\n") {
            let record = std::mem::take(&mut self.record);
            self.pass_on(record);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Files {
    folder: Folder,
    file_bytes: u64,
    folder_bytes: u64,
    /// Oldest first, with the number of the trace that goes on in it. Earlier runs' files count too.
    stored: VecDeque<(Stored, Option<u64>)>,
    total_bytes: u64,
    made: u64,
    /// By trace, for as long as records keep coming.
    open: FxHashMap<u64, BufWriter<File>>,
}

impl Files {
    fn new(folder: Folder, file_bytes: u64, folder_bytes: u64) -> Self {
        let stored: VecDeque<_> = folder.files().into_iter().map(|file| (file, None)).collect();
        let total_bytes = stored.iter().map(|(file, _)| file.bytes).sum();
        Self { folder, file_bytes, folder_bytes, stored, total_bytes, made: 0, open: FxHashMap::default() }
    }

    fn write_all(&mut self, records: &Receiver<(Arc<Trace>, Vec<u8>)>) {
        let mut was_failing = false;
        while let Ok(first) = records.recv() {
            let mut batch = std::iter::once(first).chain(records.try_iter().take(QUEUED_RECORDS));
            let written = batch.try_for_each(|(trace, record)| self.write(&trace, &record));
            let outcome = written.and(self.open.drain().try_for_each(|(_, mut file)| file.flush()));
            if let (false, Err(error)) = (std::mem::replace(&mut was_failing, outcome.is_err()), outcome) {
                tracing::warn!("qlog records are lost, as they cannot be written: {error}. See --qlog-dir");
            }
        }
    }

    fn write(&mut self, trace: &Trace, record: &[u8]) -> io::Result<()> {
        self.make_room((trace.header.len() + record.len()) as u64)?;
        let current = self.stored.iter().rposition(|(_, owner)| *owner == Some(trace.number));
        let at = match current {
            Some(at) if self.stored[at].0.bytes + record.len() as u64 <= self.file_bytes => at,
            _ => self.begin_file(trace, current)?,
        };
        self.append(at, trace, record).inspect_err(|_| self.stored[at].1 = None)
    }

    fn begin_file(&mut self, trace: &Trace, full: Option<usize>) -> io::Result<usize> {
        if let Some(full) = full {
            self.stored[full].1 = None;
        }
        self.made += 1;
        let name = Folder::name_for(&trace.function, self.made, trace.dialled);
        self.open.insert(trace.number, BufWriter::new(self.folder.open(&name, true)?));
        self.stored.push_back((Stored { name, bytes: 0 }, Some(trace.number)));
        if self.stored.len() > MAX_FILES {
            self.remove_oldest()?;
        }
        let at = self.stored.len() - 1;
        self.append(at, trace, &trace.header).map(|()| at)
    }

    fn append(&mut self, at: usize, trace: &Trace, bytes: &[u8]) -> io::Result<()> {
        let stored = &mut self.stored[at].0;
        let mut file = match self.open.remove(&trace.number) {
            Some(file) => file,
            None => BufWriter::new(self.folder.open(&stored.name, false)?),
        };
        stored.bytes += bytes.len() as u64;
        self.total_bytes += bytes.len() as u64;
        file.write_all(bytes)?;
        self.open.insert(trace.number, file);
        Ok(())
    }

    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        while self.total_bytes + bytes > self.folder_bytes && !self.stored.is_empty() {
            self.remove_oldest()?;
        }
        Ok(())
    }

    fn remove_oldest(&mut self) -> io::Result<()> {
        let Some((file, owner)) = self.stored.front() else { return Ok(()) };
        self.folder.remove(&file.name)?;
        self.total_bytes -= file.bytes;
        owner.and_then(|trace| self.open.remove(&trace));
        self.stored.pop_front();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_rotate_within_the_bound_and_those_of_others_stay() {
        let place = tempfile::tempdir().unwrap();
        std::fs::write(place.path().join("mine.sqlog"), "keep").unwrap();
        let folder = Folder::new(place.path().to_owned());
        let mut files = Files::new(folder.clone(), 100, 1000);
        let trace =
            |number| Trace { function: "f.ns".into(), dialled: true, number, header: b"head\n".into() };
        for index in 0..1000 {
            files.write(&trace(index % 3), format!("record {index}\n").as_bytes()).unwrap();
        }
        drop(files);
        let stored = folder.files();
        assert!((800..=1000).contains(&stored.iter().map(|file| file.bytes).sum::<u64>()));
        let texts = stored.iter().map(|file| String::from_utf8(folder.read(&file.name).unwrap()).unwrap());
        assert!(texts.clone().all(|text| text.starts_with("head\nrecord") && text.len() <= 100));
        assert!(texts.clone().any(|text| text.ends_with("record 999\n")));
        assert_eq!(Files::new(folder.clone(), 100, 1000).stored.len(), stored.len());
        assert!(place.path().join("mine.sqlog").exists());
    }
}
