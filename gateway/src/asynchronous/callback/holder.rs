//! Who listens on a port of this machine. A function may open any port, at any time and before the
//! gateway has heard of its worker, so only the kernel knows: a function is what runs below a handler.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

const HANDLER: &[u8] = b"qfaas-handler";
const LISTENING: &str = "0A";
const MAX_REMEMBERED: usize = 1024;
/// Ends a walk through numbers that were reused while they were read.
const MAX_ANCESTORS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Holder {
    Nobody,
    Function,
    Other,
    /// There is no `/proc`, or it hides what would tell.
    Unknown,
}

#[derive(Default)]
pub(super) struct Holders {
    /// The inodes of sockets that are no function's. It is held during a search, so that a burst makes one.
    cleared: Mutex<FxHashSet<u64>>,
}

impl Holders {
    /// It blocks.
    pub fn of(&self, port: u16) -> Holder {
        let Ok(sockets) = listeners(port) else { return Holder::Unknown };
        if sockets.is_empty() {
            return Holder::Nobody;
        }
        let mut cleared = self.cleared.lock();
        if sockets.iter().all(|socket| cleared.contains(socket)) {
            return Holder::Other;
        }
        let holder = processes().map_or(Holder::Unknown, |all| judge(&all, |pid| holds(pid, &sockets)));
        if holder == Holder::Other {
            if cleared.len() >= MAX_REMEMBERED {
                cleared.clear();
            }
            cleared.extend(sockets);
        }
        holder
    }
}

struct Process {
    parent: u32,
    is_handler: bool,
}

/// `holds` gives `None` for a process that may not be looked into.
fn judge(all: &FxHashMap<u32, Process>, holds: impl Fn(u32) -> Option<bool>) -> Holder {
    let is_in_worker = |pid: &u32| {
        let line = std::iter::successors(all.get(pid), |process| all.get(&process.parent));
        line.take(MAX_ANCESTORS).any(|process| process.is_handler)
    };
    let (workers, others): (Vec<u32>, Vec<u32>) = all.keys().copied().partition(is_in_worker);
    let mut is_in_doubt = false;
    for pid in workers {
        match holds(pid) {
            Some(true) => return Holder::Function,
            // A handler always hides its descriptors, and its ports check their callers.
            None if !all[&pid].is_handler => is_in_doubt = true,
            _ => {}
        }
    }
    if !is_in_doubt || others.into_iter().any(|pid| holds(pid) == Some(true)) {
        Holder::Other
    } else {
        Holder::Unknown
    }
}

/// The inodes of the sockets that listen on the port, at any address.
fn listeners(port: u16) -> io::Result<Vec<u64>> {
    let (ending, mut sockets) = (format!(":{port:04X}"), Vec::new());
    for (table, may_lack) in [("/proc/net/tcp", false), ("/proc/net/tcp6", true)] {
        let file = match fs::File::open(table) {
            Err(error) if may_lack && error.kind() == ErrorKind::NotFound => continue,
            file => file?,
        };
        for line in BufReader::new(file).lines().skip(1) {
            let line = line?;
            let fields: Vec<&str> = line.split_whitespace().collect();
            match fields[..] {
                [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&ending) => {
                    sockets.push(inode.parse().map_err(io::Error::other)?);
                }
                [_, _, _, LISTENING, ..] => {}
                // Listeners come first, and a busy gateway has a great many connections.
                _ if !sockets.is_empty() => break,
                _ => {}
            }
        }
    }
    Ok(sockets)
}

fn processes() -> io::Result<FxHashMap<u32, Process>> {
    let read = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        Some((pid, process(&fs::read(entry.path().join("stat")).ok()?)?))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(read).collect())
}

/// Reads `PID (NAME) STATE PARENT ...`, where the name may hold any bytes.
fn process(stat: &[u8]) -> Option<Process> {
    let (open, close) =
        (stat.iter().position(|byte| *byte == b'(')?, stat.iter().rposition(|byte| *byte == b')')?);
    let parent = str::from_utf8(&stat[close + 1..]).ok()?.split_whitespace().nth(1)?.parse().ok()?;
    Some(Process { parent, is_handler: stat.get(open + 1..close)? == HANDLER })
}

fn holds(pid: u32, sockets: &[u64]) -> Option<bool> {
    let inode = |link: &str| link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let search = || {
        for descriptor in fs::read_dir(format!("/proc/{pid}/fd"))? {
            match fs::read_link(descriptor?.path()) {
                Ok(link) if link.to_str().and_then(inode).is_some_and(|found| sockets.contains(&found)) => {
                    return Ok(true);
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    };
    match search() {
        Err(error) if error.kind() == ErrorKind::NotFound => Some(false),
        found => found.ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_about_a_function_clears_nobody_but_a_proven_holder() {
        // 2 is a handler, 3 its function, 4 a child of that, and 5 a neighbour.
        let stats =
            ["1 (init) S 0", "2 (qfaas-handler) S 1", "3 (sh) S 2", "4 (a) S 1 (b) S 3", "5 (nc) S 1"];
        let all = (1..).zip(stats.map(|stat| process(stat.as_bytes()).unwrap())).collect();
        let judged =
            |holder, hidden: &[u32]| judge(&all, |pid| (!hidden.contains(&pid)).then_some(pid == holder));
        assert_eq!(judged(4, &[2]), Holder::Function);
        assert_eq!(judged(5, &[2, 5]), Holder::Other);
        assert_eq!(judged(5, &[2, 4]), Holder::Other);
        assert_eq!(judged(4, &[2, 4]), Holder::Unknown);
    }
}
