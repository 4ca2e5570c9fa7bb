//! The order of measuring. Every case has a short turn in every round, in shuffled order, so that
//! whatever else the machine does falls on all of them alike.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub case: usize,
    pub samples: usize,
}

pub fn turns(cases: usize, samples: usize, per_turn: usize, seed: u64) -> impl Iterator<Item = Turn> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..samples).step_by(per_turn).flat_map(move |taken| {
        let mut round =
            Vec::from_iter((0..cases).map(|case| Turn { case, samples: per_turn.min(samples - taken) }));
        random.shuffle(&mut round);
        round
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_round_has_every_case_once_in_an_order_of_its_own() {
        let all = Vec::from_iter(turns(12, 25, 10, 1));
        let rounds =
            Vec::from_iter(all.chunks(12).map(|round| Vec::from_iter(round.iter().map(|turn| turn.case))));
        assert_ne!(rounds[0], rounds[1]);
        for mut round in rounds {
            round.sort();
            assert_eq!(round, Vec::from_iter(0..12));
        }
        let of_one_case = all.iter().filter(|turn| turn.case == 3).map(|turn| turn.samples);
        assert_eq!(Vec::from_iter(of_one_case), [10, 10, 5]);
    }

    #[test]
    fn the_seed_fixes_the_order() {
        assert!(turns(12, 30, 10, 1).eq(turns(12, 30, 10, 1)));
        assert!(turns(12, 30, 10, 1).ne(turns(12, 30, 10, 2)));
    }
}
