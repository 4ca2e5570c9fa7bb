//! Lists in columns, for a terminal.

use crate::output::inert;

const MAX_CELL_CHARS: usize = 64;

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let cell = |text: String| {
        let mut text = inert(&text);
        if let Some((end, _)) = text.char_indices().nth(MAX_CELL_CHARS) {
            text.replace_range(end.., "...");
        }
        text
    };
    let lines =
        Vec::from_iter(std::iter::once(headings.map(String::from)).chain(rows.map(|row| row.map(cell))));
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
    });
    let padded = |line: &[String; N]| {
        let cells: String = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    lines.iter().map(padded).collect()
}

/// Short enough for a cell.
pub fn age(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        _ => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_a_long_cell_is_cut() {
        let rows = [["é\t".to_owned(), "x".repeat(MAX_CELL_CHARS + 1)]];
        assert_eq!(
            table(["A", "B"], rows.into_iter()),
            format!("A    B\né\\t  {}...\n", "x".repeat(MAX_CELL_CHARS))
        );
    }
}
