//! What a handler and its descendants use, from /proc. A system without it shows nothing.

use std::fs::{read, read_dir, read_to_string};
use std::time::Duration;

use qfaas_api::scaling::Usage;

/// Bounds the walk through a function that forks without end.
const MOST_PROCESSES: usize = 4096;

pub fn of_tree(handler: i32) -> Usage {
    let figures = tree(handler).filter_map(|process| parse(&read(format!("/proc/{process}/stat")).ok()?));
    let (ticks, pages) = figures.fold((0, 0), |sum, used| (sum.0 + used.0, sum.1 + used.1));
    Usage {
        cpu: Duration::from_millis(ticks * 1000 / constant(libc::_SC_CLK_TCK)),
        memory_bytes: pages * constant(libc::_SC_PAGESIZE),
    }
}

/// Their resident memory, without that of files such as programs and libraries.
pub fn private_bytes(handler: i32) -> u64 {
    let kibibytes = |line: &str| {
        let figure = line.strip_prefix("RssAnon:").or_else(|| line.strip_prefix("RssShmem:"))?;
        figure.split_whitespace().next()?.parse::<u64>().ok()
    };
    let of_one =
        |status: Vec<u8>| String::from_utf8_lossy(&status).lines().filter_map(kibibytes).sum::<u64>();
    tree(handler).filter_map(|process| read(format!("/proc/{process}/status")).ok()).map(of_one).sum::<u64>()
        << 10
}

/// The handler adopts orphans, so its descendants are all of the worker.
fn tree(handler: i32) -> impl Iterator<Item = i32> {
    let mut left = vec![handler];
    let next = move || {
        let process = left.pop()?;
        for thread in read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let children = read_to_string(thread.path().join("children")).unwrap_or_default();
            left.extend(children.split_whitespace().filter_map(|child| child.parse::<i32>().ok()));
        }
        Some(process)
    };
    std::iter::from_fn(next).take(MOST_PROCESSES)
}

fn constant(name: libc::c_int) -> u64 {
    // SAFETY: sysconf only returns a number, and -1 for a name that it does not know.
    u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0).max(1)
}

/// Its clock ticks, with those of the children that it has reaped, and its resident pages.
pub fn parse(stat: &[u8]) -> Option<(u64, u64)> {
    // The name before them may hold any bytes.
    let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let field = |number: usize| fields.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    Some(((14..=17).map(field).sum::<Option<u64>>()?, field(24)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_figures() {
        let stat =
            b"7 (a) 9 9 \xff) S 1 7 7 0 -1 4194560 90 0 0 0 10 20 300 400 20 0 1 0 555 1048576 66 1 1\n";
        assert_eq!([parse(stat), parse(b"7 (cut) S 1")], [Some((730, 66)), None]);
    }
}
