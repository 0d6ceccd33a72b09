//! When a run is not stopped however bad it is, and when a diverged one is.

use super::*;

fn winner() -> (GoalCurve, RunStatus) {
    (curve(Some(1000), [(0, 1.0), (1, 1.0), (1000, 0.5)]), Succeeded)
}

fn loses_at(step: u64, after: Option<RunMark>) -> bool {
    loses(curve(Some(1000), [(step, 9.0)]), &winner(), after)
}

#[test]
fn only_a_run_that_is_training_is_stopped() {
    for status in [Waiting, Succeeded, Stopped, Withdrawn] {
        for loss in [9.0, NAN] {
            assert_eq!(stopped(&mut sweep(None, &[winner(), (flat(loss, 500, Some(1000)), status)])), [0; 0]);
        }
    }
}

#[test]
fn no_point_and_points_at_step_0_stop_nothing() {
    for points in [vec![], vec![(0, 9.0), (0, 9.0)], vec![(0, NAN)]] {
        assert!(!loses(curve(Some(1000), points), &winner(), Some(RunMark::Step(0))));
    }
}

#[test]
fn a_run_is_stopped_neither_in_its_warm_up_nor_when_it_is_all_but_done() {
    assert_eq!([74, 75, 899, 900, 1200].map(|step| loses_at(step, None)), [false, true, true, false, false]);
}

#[test]
fn after_replaces_the_first_checkpoint_in_both_directions() {
    for (after, step) in [(RunMark::Percent(1.0), 10), (RunMark::Percent(50.0), 500), (RunMark::Step(3), 3)] {
        assert_eq!([loses_at(step - 1, Some(after)), loses_at(step, Some(after))], [false, true], "{after}");
    }
}

#[test]
fn a_diverged_run_is_stopped_at_once_even_alone_and_before_after() {
    let run = (curve(Some(1000), [(1, 1.0), (2, f64::INFINITY)]), Training);
    let cause = Defeat::Diverged(Number(f64::INFINITY));
    let stops = sweep(Some(RunMark::Percent(50.0)), &[run]).decide();
    assert_eq!(stops, [Stop { job: JobId(0), step: 2, share: Some(0.002), cause }]);
}

#[test]
fn a_run_that_never_had_a_value_is_given_until_an_explicit_after() {
    let is_stopped = |step, after| loses(flat(NAN, step, Some(1000)), &winner(), after);
    assert!(is_stopped(1, None));
    assert_eq!([4, 5].map(|step| is_stopped(step, Some(RunMark::Step(5)))), [false, true]);
}

#[test]
fn a_run_that_recovered_has_not_diverged() {
    assert!(!loses(curve(Some(1000), [(100, NAN), (200, 0.1)]), &winner(), None));
}
