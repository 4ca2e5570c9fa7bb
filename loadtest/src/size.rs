//! Body sizes as people write them, and bodies of that size.

use bytes::Bytes;

/// Bodies are held in memory, once by the client and once by each function of a chain.
pub const MAX_BYTES: usize = 256 << 20;

const UNITS: [(&str, usize); 8] = [
    ("", 1),
    ("b", 1),
    ("kb", 1000),
    ("mb", 1_000_000),
    ("k", 1 << 10),
    ("kib", 1 << 10),
    ("m", 1 << 20),
    ("mib", 1 << 20),
];

pub fn parse(text: &str) -> Result<usize, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor = UNITS.iter().find(|(name, _)| unit.trim().eq_ignore_ascii_case(name));
    let (Ok(count), Some((_, factor))) = (digits.parse::<usize>(), factor) else {
        return Err("write a whole number of bytes (512), or add a unit (16KiB, 1MiB, 2MB)".to_owned());
    };
    count
        .checked_mul(*factor)
        .filter(|bytes| *bytes <= MAX_BYTES)
        .ok_or_else(|| format!("the largest body is {}", display(MAX_BYTES)))
}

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
    fn reads_bytes_and_units() {
        for (text, bytes) in [("0", 0), ("512", 512), ("16KiB", 16_384), ("1m", 1 << 20), ("2 MB", 2_000_000)]
        {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        assert_eq!([0, 1500, 2048, 1 << 20].map(display), ["0 B", "1500 B", "2 KiB", "1 MiB"]);
    }

    #[test]
    fn refuses_nonsense_and_excess() {
        for text in ["", "MiB", "-1", "1.5MiB", "1GiB", "257MiB", "18446744073709551615k"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }
}
