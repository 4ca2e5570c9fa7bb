//! How many of a function's calls run at once: half as many after a 429, and one more for each
//! window's worth of successes, as TCP does it.

#[derive(Default)]
pub(super) struct Window {
    /// `None` until the function first pushes back, and again once it has regained the ceiling.
    size: Option<usize>,
    successes: usize,
    round: Round,
}

/// The calls begun between two cuts. Their refusals have one cause, and make one cut.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Round(u64);

impl Window {
    pub fn starting_at(size: usize) -> Self {
        Self { size: Some(size), ..Self::default() }
    }

    pub fn size(&self, ceiling: usize) -> usize {
        self.size.unwrap_or(ceiling).min(ceiling)
    }

    pub fn round(&self) -> Round {
        self.round
    }

    /// `running` includes the refused call.
    pub fn refused(&mut self, begun_in: Round, running: usize) {
        if begun_in == self.round {
            let size = Some((self.size(running) / 2).max(1));
            *self = Self { size, successes: 0, round: Round(begun_in.0 + 1) };
        }
    }

    pub fn succeeded(&mut self, ceiling: usize) {
        let Some(size) = self.size else { return };
        self.successes += 1;
        if self.successes >= size {
            (self.size, self.successes) = (Some(size + 1).filter(|size| *size < ceiling), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_refusals_halves_it_once_and_successes_win_it_back() {
        let mut window = Window::default();
        let first = window.round();
        (1..=8).rev().for_each(|running| window.refused(first, running));
        assert_eq!(window.size(50), 4);
        (0..5).for_each(|_| window.refused(window.round(), 8));
        assert_eq!(window.size(50), 1);
        (0..1 + 2 + 3).for_each(|_| window.succeeded(5));
        assert_eq!([window.size(50), window.size(2)], [4, 2]);
        (0..4).for_each(|_| window.succeeded(5));
        assert_eq!(window.size(50), 50);
    }
}
