//! The limit on open files, which the function inherits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A streaming call takes five descriptors, so the usual limit of 1024 would stop at 200 calls.
const WANTED: u64 = 65_536;

/// A provider raises its own limit as far as it goes, which may be a billion. That is not passed on,
/// since some programs close every possible descriptor at their start, or size a table by their number.
pub fn set_descriptor_limit(is_from_provider: bool) {
    let limit = getrlimit(Resource::Nofile);
    let current = soft_limit(limit, is_from_provider);
    if current != limit.current {
        // A system that refuses leaves the handler working, with fewer calls at once.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

/// `None` is no limit.
fn soft_limit(inherited: Rlimit, is_from_provider: bool) -> Option<u64> {
    let wanted = inherited.maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
    if is_from_provider { Some(wanted) } else { inherited.current.map(|current| current.max(wanted)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_low_limit_is_raised_and_only_a_providers_is_lowered() {
        let both = |current, maximum| {
            [false, true].map(|is_from_provider| soft_limit(Rlimit { current, maximum }, is_from_provider))
        };
        assert_eq!(both(Some(1024), Some(4096)), [Some(4096); 2]);
        assert_eq!(both(Some(256), None), [Some(WANTED); 2]);
        assert_eq!(both(Some(1 << 30), Some(1 << 30)), [Some(1 << 30), Some(WANTED)]);
        assert_eq!(both(None, None), [None, Some(WANTED)]);
    }
}
