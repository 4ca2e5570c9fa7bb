//! Which replica gets a call. Open calls are counted across all threads, without a lock.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use qfaas_api::scaling::{Metric, Scaling};

use crate::admission::{Health, Standing};

pub(crate) struct Load {
    open: AtomicUsize,
    limit: Option<NonZeroUsize>,
    /// The limit, or less for a moment after the replica has turned a call away.
    ceiling: AtomicUsize,
    pub health: Health,
}

impl Load {
    pub fn new(limit: Option<NonZeroUsize>) -> Self {
        let ceiling = AtomicUsize::new(limit.map_or(usize::MAX, NonZeroUsize::get));
        Self { open: AtomicUsize::new(0), limit, ceiling, health: Health::default() }
    }

    pub fn limit(&self) -> Option<NonZeroUsize> {
        self.limit
    }

    pub fn open(&self) -> usize {
        self.open.load(SeqCst)
    }

    /// Gives up a place that `Rotation::pick` took.
    pub fn release(&self) {
        self.open.fetch_sub(1, SeqCst);
    }

    /// Returns whether the caller is the first to lower it, and so has to restore it.
    pub fn lower_ceiling(&self, calls: usize) -> bool {
        self.ceiling.fetch_min(calls.min(self.most() - 1), SeqCst) == self.most()
    }

    pub fn restore_ceiling(&self) {
        self.ceiling.store(self.most(), SeqCst);
    }

    fn most(&self) -> usize {
        self.limit.map_or(usize::MAX, NonZeroUsize::get)
    }
}

/// The replicas of one function, oldest first. The last are the first to be stopped.
pub(crate) struct Rotation<R> {
    replicas: Vec<Arc<R>>,
    /// So many never stop, so sparing them gains nothing.
    kept: usize,
    /// The calls that a replica gets before one that could stop gets any. `None` is its limit.
    share: Option<usize>,
}

/// A place that is taken on a replica.
pub(crate) struct Pick<R> {
    pub replica: Arc<R>,
    /// A suspect that had room, and was passed over by chance alone.
    pub instead_of: Option<Arc<R>>,
}

impl<R> Default for Rotation<R> {
    fn default() -> Self {
        Self { replicas: Vec::new(), kept: 1, share: None }
    }
}

impl<R: AsRef<Load>> Rotation<R> {
    pub fn new(replicas: Vec<Arc<R>>, scaling: &Scaling) -> Self {
        let share = scaling.target.map(|target| match target.metric {
            Metric::Capacity | Metric::Queue => target.load as usize,
            // Such a replica was added to relieve the others, however few calls they have open.
            Metric::Rps | Metric::Cpu => 1,
        });
        Self { replicas, kept: scaling.min as usize, share }
    }

    /// `gets_trial` draws whether a suspect gets this call.
    pub fn pick(
        &self,
        allowed: impl Fn(&R) -> bool,
        mut gets_trial: impl FnMut() -> bool,
    ) -> Option<Pick<R>> {
        loop {
            let mut instead_of = None;
            let sound = self.best(&allowed, |replica| match load(replica).health.standing() {
                Standing::Sound => Verdict::Compare,
                Standing::Suspect if gets_trial() => Verdict::Take,
                Standing::Suspect => {
                    instead_of.get_or_insert(replica);
                    Verdict::Skip
                }
                Standing::Ejected => Verdict::Skip,
            });
            let (replica, open) = sound.or_else(|| self.last_resort(&allowed))?;
            // If another thread got there first, a different replica may be the best now.
            if load(replica).open.compare_exchange(open, open + 1, SeqCst, SeqCst).is_ok() {
                return Some(Pick { replica: Arc::clone(replica), instead_of: instead_of.cloned() });
            }
        }
    }

    /// A suspect, or if every replica is ejected, any.
    fn last_resort(&self, allowed: &impl Fn(&R) -> bool) -> Option<(&Arc<R>, usize)> {
        let is_out = |replica: &Arc<R>| load(replica).health.standing() == Standing::Ejected;
        let are_all_out = self.replicas.iter().all(is_out);
        self.best(
            allowed,
            |replica| if are_all_out || !is_out(replica) { Verdict::Compare } else { Verdict::Skip },
        )
    }

    /// The least busy of as few replicas as will do. Among equals the first wins.
    fn best<'a>(
        &'a self,
        allowed: &impl Fn(&R) -> bool,
        mut judge: impl FnMut(&'a Arc<R>) -> Verdict,
    ) -> Option<(&'a Arc<R>, usize)> {
        let mut best: Option<(&Arc<R>, usize)> = None;
        for (index, replica) in self.replicas.iter().enumerate() {
            if best.is_some_and(|(best, open)| open == 0 || index >= self.kept && open < self.share_of(best))
            {
                break;
            }
            let open = load(replica).open();
            if open >= load(replica).ceiling.load(SeqCst) || !allowed(replica) {
                continue;
            }
            match judge(replica) {
                Verdict::Take => return Some((replica, open)),
                Verdict::Compare if best.is_none_or(|(_, fewest)| open < fewest) => {
                    best = Some((replica, open))
                }
                Verdict::Compare | Verdict::Skip => {}
            }
        }
        best
    }

    /// Where nothing says how many calls a replica can take at once, it may be one.
    fn share_of(&self, replica: &Arc<R>) -> usize {
        self.share.or(load(replica).limit.map(NonZeroUsize::get)).unwrap_or(1)
    }
}

enum Verdict {
    Take,
    Compare,
    Skip,
}

fn load<R: AsRef<Load>>(replica: &Arc<R>) -> &Load {
    R::as_ref(replica)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub struct Numbered(pub usize, pub Load);

    impl AsRef<Load> for Numbered {
        fn as_ref(&self) -> &Load {
            &self.1
        }
    }

    pub fn rotation(count: usize, limit: usize) -> Rotation<Numbered> {
        let replica = |number| Arc::new(Numbered(number, Load::new(NonZeroUsize::new(limit))));
        Rotation { replicas: (0..count).map(replica).collect(), ..Rotation::default() }
    }

    /// Where calls that all stay open go, until there is no room.
    fn fill(rotation: &Rotation<Numbered>, calls: usize) -> Vec<usize> {
        (0..calls).map_while(|_| Some(rotation.pick(|_| true, || false)?.replica.0)).collect()
    }

    #[test]
    fn without_a_limit_calls_at_once_spread_and_calls_in_turn_stay() {
        let rotation = rotation(3, 0);
        for _ in 0..3 {
            assert_eq!(fill(&rotation, 1), [0]);
            rotation.replicas[0].1.release();
        }
        assert_eq!(fill(&rotation, 5), [0, 1, 2, 0, 1]);
    }

    #[test]
    fn a_replica_that_could_stop_is_the_last_to_get_calls() {
        assert_eq!(fill(&rotation(3, 2), 9), [0, 0, 1, 1, 2, 2]);
        assert_eq!(fill(&Rotation { kept: 2, ..rotation(3, 2) }, 9), [0, 1, 0, 1, 2, 2]);
        assert_eq!(fill(&Rotation { share: Some(2), ..rotation(2, 4) }, 9), [0, 0, 1, 1, 0, 1, 0, 1]);
    }

    #[test]
    fn a_lowered_ceiling_holds_until_it_is_restored() {
        let rotation = rotation(1, 3);
        let load = &rotation.replicas[0].1;
        assert_eq!([load.lower_ceiling(2), load.lower_ceiling(1)], [true, false]);
        assert_eq!(fill(&rotation, 9), [0]);
        load.restore_ceiling();
        assert_eq!(fill(&rotation, 9), [0, 0]);
    }

    #[test]
    fn an_ejected_replica_gets_nothing_unless_all_are() {
        let rotation = rotation(2, 1);
        rotation.replicas[0].1.health.eject();
        assert_eq!(fill(&rotation, 9), [1]);
        rotation.replicas[1].1.health.eject();
        assert_eq!(fill(&rotation, 9), [0]);
    }

    #[test]
    fn a_suspect_gets_calls_by_chance_or_for_want_of_room() {
        let rotation = rotation(2, 2);
        (0..9).for_each(|_| rotation.replicas[0].1.health.failed());
        let pick = |draw| {
            let Pick { replica, instead_of } = rotation.pick(|_| true, || draw).unwrap();
            (replica.0, instead_of.map(|suspect| suspect.0))
        };
        assert_eq!([pick(true), pick(false), pick(false)], [(0, None), (1, Some(0)), (1, Some(0))]);
        assert_eq!(pick(false).0, 0);
    }
}
