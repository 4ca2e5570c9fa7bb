//! A process's output as lines.

const KEPT_BYTES: usize = 2048;
const KEPT_LINES: usize = 10;

/// Moves the finished lines out of `text`, each behind `prefix`. One that is too long is cut into several.
pub fn take_lines(text: &mut Vec<u8>, prefix: &str, line_bytes: usize) -> Vec<u8> {
    let mut lines = Vec::with_capacity(text.len() + prefix.len());
    let mut rest = &text[..];
    loop {
        let (length, used) = match rest.iter().take(line_bytes + 1).position(|byte| *byte == b'\n') {
            Some(end) => (end, end + 1),
            None if rest.len() > line_bytes => (line_bytes, line_bytes),
            None => break,
        };
        for part in [prefix.as_bytes(), &rest[..length], b"\n"] {
            lines.extend_from_slice(part);
        }
        rest = &rest[used..];
    }
    text.drain(..text.len() - rest.len());
    lines
}

#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    pub fn keep(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
    }

    pub fn last_lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.0);
        let lines: Vec<&str> = text.trim_end().lines().collect();
        lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lines_are_cut_and_unfinished_ones_wait() {
        let mut text = b"abcd\n\n123456789\nrest".to_vec();
        assert_eq!(take_lines(&mut text, "> ", 4), b"> abcd\n> \n> 1234\n> 5678\n> 9\n");
        assert_eq!(text, b"rest");
    }

    #[test]
    fn keeps_only_the_end() {
        let mut tail = Tail::default();
        (0..1000).for_each(|number| tail.keep(format!("line {number}\n").as_bytes()));
        assert!(tail.last_lines().starts_with("line 990\n") && tail.last_lines().ends_with("line 999"));
        tail.keep(&[b'x'; 3 * KEPT_BYTES]);
        assert_eq!(tail.last_lines().len(), KEPT_BYTES);
    }
}
