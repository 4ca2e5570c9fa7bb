use super::revision::MOST_STARTING;
use super::*;

/// A rollout whose plan is the revision's number, with a clock.
struct Rig {
    rollout: Rollout<u64>,
    serials: u64,
    now: Instant,
}

impl Rig {
    /// Revision 1, with workers 1 to `replicas` ready.
    fn serving(replicas: usize, exclusive: bool) -> Self {
        let mut rig = Self { rollout: Rollout::new(), serials: 0, now: Instant::now() };
        rig.deploy(1, replicas, exclusive);
        for serial in 1..=rig.serials {
            rig.ready(serial);
        }
        rig
    }

    fn steps(&mut self) -> Vec<Step<u64>> {
        self.rollout.steps(&mut self.serials)
    }

    fn deploy(&mut self, revision: u64, replicas: usize, exclusive: bool) -> Vec<Step<u64>> {
        self.rollout.deploy(revision, revision, Shape { replicas, single: exclusive, exclusive });
        self.steps()
    }

    fn scale(&mut self, replicas: usize) -> Vec<Step<u64>> {
        self.rollout.scale(replicas);
        self.steps()
    }

    fn ready(&mut self, serial: u64) -> Vec<Step<u64>> {
        let (revision, address) = (self.rollout.workers[&serial].revision, ([127, 0, 0, 1], 1).into());
        let replica = Replica {
            serial,
            revision,
            address,
            ticket: None,
            max_inflight: None,
            exec_timeout: None,
            plain: false,
        };
        self.rollout.serving(replica, self.now);
        self.steps()
    }

    fn exit(&mut self, serial: u64) -> Vec<Step<u64>> {
        self.rollout.exited(serial, "it failed".to_owned(), self.now);
        self.steps()
    }

    fn state(&self) -> FunctionState {
        self.rollout.state(&FunctionId::parse("f").unwrap())
    }

    fn routed(&self) -> Vec<u64> {
        self.state().replicas.iter().map(|replica| replica.serial).collect()
    }
}

fn start(serial: u64, revision: u64, delay_ms: u64) -> Step<u64> {
    Step::Start { serial, plan: revision, delay: Duration::from_millis(delay_ms) }
}

fn retire(serial: u64) -> Step<u64> {
    Step::Retire { serial }
}

#[test]
fn restarts_slow_down_until_a_worker_is_stable() {
    let mut rig = Rig::serving(1, false);
    for (serial, delay_ms) in (1..).zip([0, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000])
    {
        assert_eq!(rig.exit(serial), [start(serial + 1, 1, delay_ms)]);
        assert_eq!(rig.state().problem.is_some(), delay_ms >= 1000);
        rig.ready(serial + 1);
        assert_eq!(rig.state().problem, None);
    }
    rig.now += STABLE_AFTER;
    assert_eq!(rig.exit(13), [start(14, 1, 0)]);
    assert_eq!(back_off(u32::MAX), LONGEST_DELAY);
}

#[test]
fn replicas_that_crash_together_each_restart_at_once() {
    let mut rig = Rig::serving(3, false);
    for serial in 1..=3 {
        rig.rollout.down(serial);
        assert!(!rig.routed().contains(&serial));
        assert_eq!(rig.exit(serial), [start(serial + 3, 1, 0)]);
    }
}

#[test]
fn a_failed_start_is_a_problem_at_once() {
    let mut rig = Rig::serving(1, false);
    rig.exit(1);
    assert!(!rig.rollout.is_settled());
    rig.exit(2);
    assert!(rig.rollout.is_settled());
    assert_eq!(rig.state().problem.as_deref(), Some("it failed"));
}

#[test]
fn the_old_revision_serves_until_the_new_one_is_ready() {
    let mut rig = Rig::serving(2, false);
    assert_eq!(rig.deploy(2, 2, false), [start(3, 2, 0), start(4, 2, 0)]);
    assert_eq!(rig.ready(3), []);
    assert_eq!(rig.routed(), [1, 2]);
    assert_eq!(rig.ready(4), [retire(1), retire(2)]);
    assert_eq!((rig.routed(), rig.state().live_revisions), (vec![3, 4], vec![1, 2]));
    assert_eq!((rig.exit(1), rig.exit(2)), (vec![], vec![]));
    assert_eq!(rig.state().live_revisions, [2]);
}

#[test]
fn the_old_revision_is_kept_running_through_failed_updates() {
    let mut rig = Rig::serving(1, false);
    rig.deploy(2, 1, false);
    rig.exit(2);
    assert_eq!(rig.exit(1), [start(4, 1, 0)]);
    assert_eq!((rig.rollout.problem(), rig.state().problem), (Some("it failed"), None));
    rig.ready(4);
    rig.rollout.refuse("it needs an image".to_owned());
    assert_eq!(rig.steps(), [retire(3)]);
    assert_eq!(rig.ready(3), []);
    assert_eq!(rig.routed(), [4]);
    rig.deploy(4, 1, false);
    assert_eq!(rig.ready(5), [retire(4)]);
}

#[test]
fn an_exclusive_worker_starts_after_its_predecessor_has_gone() {
    let mut rig = Rig::serving(1, true);
    assert_eq!(rig.deploy(2, 1, true), [retire(1)]);
    assert_eq!((rig.routed(), rig.state().problem), (vec![], None));
    assert_eq!(rig.exit(1), [start(2, 2, 0)]);
}

#[test]
fn a_deleted_function_drains_and_can_come_back_meanwhile() {
    let mut rig = Rig::serving(1, false);
    rig.rollout.delete();
    assert_eq!(rig.steps(), [retire(1)]);
    assert_eq!((rig.state().deleted, rig.routed(), rig.state().live_revisions), (true, vec![], vec![1]));
    assert_eq!(rig.deploy(2, 1, false), [start(2, 2, 0)]);
    assert_eq!((rig.state().deleted, rig.routed()), (false, vec![]));
    assert_eq!(rig.exit(1), []);
}

#[test]
fn scaling_down_keeps_the_oldest_ready_workers() {
    let mut rig = Rig::serving(2, false);
    assert_eq!(rig.scale(4), [start(3, 1, 0), start(4, 1, 0)]);
    rig.ready(4);
    assert_eq!(rig.scale(3), [retire(3)]);
    assert_eq!(rig.scale(1), [retire(2), retire(4)]);
    assert_eq!((rig.routed(), rig.rollout.condition()), (vec![1], Condition::Ready));
    assert_eq!((rig.ready(3), rig.exit(2), rig.routed()), (vec![], vec![], vec![1]));
    assert_eq!(rig.scale(0), [retire(1)]);
    assert_eq!((rig.state().replicas_wanted, rig.rollout.condition()), (0, Condition::Idle));
    assert_eq!(rig.scale(1), [start(5, 1, 0)]);
}

#[test]
fn a_forgiven_revision_starts_without_its_delay() {
    let mut rig = Rig::serving(2, false);
    rig.exit(2);
    assert_eq!(rig.exit(3), [start(4, 1, 100)]);
    rig.rollout.forgive();
    assert_eq!(rig.steps(), [retire(4), start(5, 1, 0)]);
    assert_eq!((rig.routed(), rig.state().problem), (vec![1], None));
}

#[test]
fn any_count_starts_a_few_workers_at_a_time() {
    let mut rig = Rig::serving(1, false);
    assert_eq!(rig.scale(u32::MAX as usize).len(), MOST_STARTING);
    assert_eq!((rig.ready(2).len(), rig.exit(3).len(), rig.steps().len()), (1, 1, 0));
    assert_eq!(rig.rollout.condition(), Condition::Failing);
    rig.scale(2);
    assert_eq!((rig.routed(), rig.rollout.condition()), (vec![1, 2], Condition::Ready));
}

#[test]
fn the_revision_that_works_outlasts_a_sleep() {
    let mut rig = Rig::serving(1, false);
    rig.deploy(2, 1, false);
    rig.exit(2);
    assert_eq!(rig.rollout.condition(), Condition::UpdateFailed);
    assert_eq!(rig.scale(0), [retire(3), retire(1)]);
    assert_eq!(rig.scale(1), [start(4, 2, 0), start(5, 1, 0)]);
    rig.ready(5);
    assert_eq!(rig.routed(), [5]);
}

#[test]
fn an_update_at_zero_falls_back_on_the_revision_that_slept() {
    let mut rig = Rig::serving(1, false);
    rig.scale(0);
    rig.exit(1);
    assert_eq!(rig.deploy(2, 1, false), [start(2, 2, 0), start(3, 1, 0)]);
    rig.exit(2);
    rig.ready(3);
    assert_eq!((rig.routed(), rig.rollout.condition()), (vec![3], Condition::UpdateFailed));
}

#[test]
fn a_spare_starts_after_the_replicas_and_takes_the_first_free_place() {
    let mut rig = Rig::serving(1, false);
    let spares = |rig: &Rig| rig.state().spares.iter().map(|spare| spare.serial).collect::<Vec<_>>();
    rig.rollout.keep_spares(1);
    assert_eq!(rig.scale(2), [start(2, 1, 0)]);
    assert_eq!((rig.ready(2), rig.ready(3)), (vec![start(3, 1, 0)], vec![]));
    assert_eq!((rig.routed(), spares(&rig)), (vec![1, 2], vec![3]));
    assert_eq!((rig.scale(3), rig.routed()), (vec![start(4, 1, 0)], vec![1, 2, 3]));
    rig.ready(4);
    assert_eq!((rig.exit(1), rig.routed(), spares(&rig)), (vec![start(5, 1, 0)], vec![2, 3, 4], vec![]));
}

#[test]
fn a_replica_that_the_autoscaler_drops_lingers_while_it_has_calls() {
    let mut rig = Rig::serving(3, false);
    rig.rollout.scale_gently(0, rig.now);
    assert!(!rig.rollout.release(rig.now, |_| false));
    assert_eq!((rig.steps(), rig.routed(), rig.rollout.condition()), (vec![], vec![], Condition::Idle));
    assert_eq!((rig.scale(1), rig.routed()), (vec![], vec![1]));
    let later = rig.now + Duration::from_secs(3600);
    assert!(rig.rollout.release(later, |serial| serial == 3));
    assert_eq!(rig.steps(), [retire(2)]);
    rig.rollout.release_all();
    assert_eq!((rig.steps(), rig.rollout.has_lingering()), (vec![retire(3)], false));
}

#[test]
fn an_update_falls_back_on_a_revision_that_was_restarting() {
    let mut rig = Rig::serving(1, false);
    assert_eq!(rig.exit(1), [start(2, 1, 0)]);
    assert_eq!(rig.deploy(2, 1, false), [start(3, 2, 0)]);
    rig.exit(3);
    assert_eq!(rig.state().problem, None);
    rig.ready(2);
    assert_eq!((rig.routed(), rig.rollout.condition()), (vec![2], Condition::UpdateFailed));
    assert_eq!(rig.rollout.ruling_plan(), Some(&1));
}

#[test]
fn a_revision_that_dies_once_it_has_taken_over_gives_way_until_it_is_stable() {
    let mut rig = Rig::serving(1, false);
    rig.deploy(2, 1, false);
    assert_eq!(rig.ready(2), [retire(1)]);
    assert_eq!(rig.exit(2), [start(3, 2, 0), start(4, 1, 0)]);
    assert_eq!((rig.ready(3), rig.ready(4), rig.scale(1)), (vec![], vec![], vec![]));
    assert_eq!((rig.routed(), rig.rollout.condition()), (vec![4], Condition::UpdateFailed));
    assert!(rig.rollout.is_proving_itself() && !rig.rollout.judge(rig.now));

    rig.now += STABLE_AFTER;
    assert!(rig.rollout.judge(rig.now));
    assert_eq!(
        (rig.steps(), rig.routed(), rig.rollout.condition()),
        (vec![retire(4)], vec![3], Condition::Ready)
    );
    assert_eq!((rig.exit(3), rig.exit(5)), (vec![start(5, 2, 0)], vec![start(6, 2, 100)]));
}

#[test]
fn a_sleep_hides_no_failure_and_holds_no_call_back() {
    let mut rig = Rig::serving(1, false);
    rig.deploy(2, 1, false);
    rig.exit(2);
    for replicas in [0, 1] {
        rig.scale(replicas);
        assert_eq!((rig.rollout.condition(), rig.state().problem), (Condition::UpdateFailed, None));
    }

    let mut rig = Rig::serving(0, false);
    rig.scale(1);
    rig.exit(1);
    rig.scale(0);
    assert_eq!((rig.rollout.condition(), rig.state().problem), (Condition::Failing, None));
    assert_eq!((rig.scale(1), rig.state().problem), (vec![start(3, 1, 0)], None));
}

#[test]
fn a_worker_that_is_told_to_stop_has_not_failed() {
    let mut rig = Rig::serving(1, false);
    for serial in 1..10 {
        assert!(rig.rollout.leaving(serial, None, rig.now));
        assert_eq!((rig.steps(), rig.state().problem), (vec![start(serial + 1, 1, 0)], None));
        rig.ready(serial + 1);
    }
}
