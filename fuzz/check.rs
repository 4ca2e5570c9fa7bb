//! What the `fuzzing` modules of all crates share: the form of a check, and the test that runs it on
//! seeded mutations of its samples. Each includes this file, so that no release build depends on it.

#![allow(dead_code, reason = "no crate needs every helper")]

/// Gives any bytes to a parser, and panics if a property does not hold. `None` if the parser refused them.
pub type Run = fn(&[u8]) -> Option<()>;

/// A name, the check, and samples that the parser takes. As a tuple, it is one type in all crates.
pub type Check = (&'static str, Run, Vec<Vec<u8>>);

pub fn check(name: &'static str, run: Run, samples: &[impl AsRef<[u8]>]) -> Check {
    (name, run, samples.iter().map(|sample| sample.as_ref().to_vec()).collect())
}

pub fn text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok()
}

/// For a parser with several inputs: a line for each, and all the rest for the last.
pub fn parts<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    text(input)?.splitn(N, '\n').collect::<Vec<_>>().try_into().ok()
}

/// Lines of a name, a space and a value. No transport lets more fields through.
pub fn pairs(input: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let lines = input.split(|byte| *byte == b'\n').take(2048);
    lines.filter_map(|line| {
        line.iter().position(|byte| *byte == b' ').map(|at| (&line[..at], &line[at + 1..]))
    })
}

#[cfg(test)]
mod tests {
    use super::super::checks;

    /// A check ends at the first of the two.
    const ROUNDS: usize = 2000;
    const TOTAL_BYTES: usize = 256 << 10;

    const TOKENS: &[u8] =
        b"\0 \n \r\n \t \xff \xc3\xa9 \xef\xbb\xbf .. /../ %2e %2F %00 % ${ } [ ] \" ' \\ : @ ? # \
        * , . - + = / 0 -1 255 65536 4294967296 9223372036854775808 18446744073709551615 1e999 null";

    /// Knuth's generator, so that the inputs change with no library's version.
    struct Random(u64);

    impl Random {
        fn below(&mut self, end: usize) -> usize {
            self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (self.0 >> 33) as usize % end
        }

        fn span(&mut self, bytes: &[u8]) -> std::ops::Range<usize> {
            let (start, most) = (self.below(bytes.len() + 1), [1, 2, 4, 32][self.below(4)]);
            start..bytes.len().min(start + self.below(most))
        }

        fn mutation(&mut self, samples: &[Vec<u8>]) -> Vec<u8> {
            let tokens: Vec<_> = TOKENS.split(|byte| *byte == b' ').collect();
            let mut input = samples[self.below(samples.len())].clone();
            for _ in 0..=self.below(3) {
                let (span, other) = (self.span(&input), &samples[self.below(samples.len())]);
                let new = match self.below(32) {
                    0 => input[span.clone()].repeat(200),
                    1..6 => Vec::new(),
                    6..12 => span.clone().map(|_| self.below(256) as u8).collect(),
                    12..20 => other[self.span(other)].to_vec(),
                    _ => tokens[self.below(tokens.len())].to_vec(),
                };
                input.splice(span, new);
            }
            input
        }
    }

    #[test]
    fn the_parsers_keep_their_properties_on_mutated_samples() {
        let mut failures = Vec::new();
        for (name, run, samples) in checks() {
            // Refused samples would leave a check with nothing to assert.
            let refused = samples.iter().filter(|sample| run(sample).is_none());
            failures.extend(refused.map(|sample| format!("{name} refuses b\"{}\"", sample.escape_ascii())));

            let (mut random, mut bytes) = (Random(1), 0);
            let inputs = (0..ROUNDS).map(|_| random.mutation(&samples));
            let mut inputs = inputs.take_while(|input| {
                bytes += input.len();
                bytes <= TOTAL_BYTES
            });
            let failed = inputs.find(|input| std::panic::catch_unwind(|| run(input)).is_err());
            failures.extend(failed.map(|input| format!("{name} fails on b\"{}\"", input.escape_ascii())));
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}
