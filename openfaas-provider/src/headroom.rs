//! Whether the machine has room for replicas. This, and no fixed count, is what ends a
//! scale-up, before it takes the memory of the functions that already run.

use std::fs::read_to_string;

/// Or a tenth of all, if that is less.
const RESERVE_MIB: u64 = 256;
/// About the least that a handler and its function take.
const REPLICA_MIB: u64 = 4;

/// Refuses a count that could not fit even on an empty machine, which is a slip of the keyboard.
pub fn admit(replicas: usize) -> Result<(), String> {
    // SAFETY: sysconf only returns a number, and -1 for a name that it does not know.
    let pages = u64::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).unwrap_or(u64::MAX);
    // SAFETY: as above.
    let page_bytes = u64::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(u64::MAX);
    let total = pages.saturating_mul(page_bytes) >> 20;
    if replicas as u64 > total / REPLICA_MIB {
        return Err(format!(
            "{replicas} replicas, of at least {REPLICA_MIB} MiB each, cannot fit in this machine's {total} MiB"
        ));
    }
    Ok(())
}

/// Whether one more may start now. A system that does not tell is taken to have room.
pub fn check() -> Result<(), String> {
    let read = |path| read_to_string(path).unwrap_or_default();
    let [limit, usage] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat"].map(read);
    match shortage(&read("/proc/meminfo"), &limit, &usage) {
        Some((free, reserve)) => Err(format!(
            "the machine has {free} MiB of memory left, and a further replica starts only above \
             {reserve} MiB: scale functions down, or add memory"
        )),
        None => Ok(()),
    }
}

/// What is free and what must stay so, in MiB, if the machine or the container has too little.
fn shortage(meminfo: &str, cgroup_limit: &str, cgroup_usage: &str) -> Option<(u64, u64)> {
    let figure = |table: &str, name: &str| {
        let row = table.lines().find_map(|row| row.strip_prefix(name))?;
        row.split_whitespace().next()?.parse::<u64>().ok()
    };
    let mib = |name| figure(meminfo, name).map(|kib| kib >> 10);
    let machine = mib("MemAvailable:").zip(mib("MemTotal:"));
    // The page cache is left out, since the kernel gives it back.
    let used: u64 = ["anon ", "shmem ", "kernel "].iter().filter_map(|name| figure(cgroup_usage, name)).sum();
    let container =
        cgroup_limit.trim().parse::<u64>().ok().map(|limit| (limit.saturating_sub(used) >> 20, limit >> 20));
    let reserves =
        machine.into_iter().chain(container).map(|(free, total)| (free, RESERVE_MIB.min(total / 10)));
    reserves.filter(|(free, reserve)| free < reserve).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_and_container_must_both_have_room() {
        let meminfo =
            |mib: u64| format!("MemTotal:  8388608 kB\nMemFree:  4 kB\nMemAvailable:  {} kB\n", mib << 10);
        let usage = "anon 104857600\nfile 900000000\nkernel 10485760\nkernel_stack 7\nanon_thp 5\n";
        assert_eq!(shortage(&meminfo(256), "max\n", usage), None);
        assert_eq!(shortage(&meminfo(255), "max\n", usage), Some((255, 256)));
        assert_eq!(shortage(&meminfo(999), &(200 << 20).to_string(), usage), None);
        assert_eq!(shortage(&meminfo(999), &(120 << 20).to_string(), usage), Some((10, 12)));
        assert_eq!(shortage("", "", ""), None);
    }
}
