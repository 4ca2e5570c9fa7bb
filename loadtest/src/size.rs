//! Body sizes as people read them, and bodies of that size.

use bytes::Bytes;

/// Bodies are held in memory, once by the client and once by each function of a chain.
pub const MAX_BYTES: usize = 256 << 20;

pub fn display(bytes: usize) -> String {
    match [("MiB", 1 << 20), ("KiB", 1 << 10)]
        .iter()
        .find(|(_, unit)| bytes > 0 && bytes.is_multiple_of(*unit))
    {
        Some((name, unit)) => format!("{} {name}", bytes / unit),
        None => format!("{bytes} B"),
    }
}

/// Text that no function chokes on, and in which a misplaced piece shows.
pub fn payload(bytes: usize) -> Bytes {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    (0..bytes).map(|_| random.alphanumeric() as u8).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_gets_the_largest_unit_that_divides_it() {
        assert_eq!([0, 1500, 2048, 1 << 20].map(display), ["0 B", "1500 B", "2 KiB", "1 MiB"]);
    }
}
