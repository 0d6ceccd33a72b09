//! Runs of different lengths, and of unknown ones.

use super::*;

#[test]
fn runs_are_compared_at_the_same_share_of_their_lengths() {
    let short = (curve(Some(10), [(2, 2.0), (10, 0.1)]), Succeeded);
    assert!(!loses(curve(Some(1000), [(200, 1.9)]), &short, None));
    assert!(loses(curve(Some(1000), [(200, 2.1)]), &short, None));
}

#[test]
fn first_evaluations_meet_although_the_lengths_are_off_by_a_percent() {
    for step in 100..500 {
        for (length, others_length) in [(1000, 1010), (1010, 1000)] {
            let others = (curve(Some(others_length), [(step, 1.0), (2 * step, 0.5)]), Succeeded);
            assert!(loses(curve(Some(length), [(step, 9.0)]), &others, None), "at {step} of {length}");
        }
    }
}

#[test]
fn a_run_is_not_held_against_evaluations_that_came_much_later() {
    let others = (curve(Some(100), [(50, 1.0), (100, 0.5)]), Succeeded);
    assert_eq!([45, 50].map(|step| loses(flat(9.0, step, Some(100)), &others, None)), [false, true]);
}

#[test]
fn a_run_of_unknown_length_is_compared_at_the_same_step() {
    let others = curve(Some(1000), [(200, 2.0), (1000, 0.1)]);
    let mut runs = vec![(others, Succeeded); 7];
    runs.extend([1.9, 2.1].map(|loss| (curve(None, [(200, loss)]), Training)));
    let stops = sweep(None, &runs).decide();
    assert!(matches!(stops[..], [Stop { job: JobId(8), step: 200, share: None, .. }]), "{stops:?}");
}

#[test]
fn succeeded_runs_give_the_first_checkpoint_and_the_end() {
    let others = (flat(1.0, 40, None), Succeeded);
    let loses_at = |step| loses(flat(9.0, step, None), &others, None);
    assert_eq!([2, 3, 35, 36, 40].map(loses_at), [false, true, true, false, false]);
    assert!(loses_at(50), "a run that goes on much longer is not all but done");
}

#[test]
fn a_run_near_the_end_of_any_succeeded_run_is_spared() {
    let beside_two_lengths = |step| {
        let ended = [10, 40].map(|end| (flat(1.0, end, None), Succeeded));
        stopped(&mut sweep(None, &[&ended[..], &[(flat(9.0, step, None), Training)]].concat()))
    };
    assert_eq!([10, 20].map(beside_two_lengths), [vec![], vec![2]]);
}

#[test]
fn a_script_that_prints_its_goal_once_at_the_end_is_never_stopped() {
    let mut runs = vec![(curve(None, [(20, 1.0)]), Succeeded), (curve(None, [(90, 1.0)]), Succeeded)];
    runs.extend([10, 20, 50, 50, 90, 200].map(|step| (curve(None, [(step, 9.0)]), Training)));
    runs.push((curve(None, [(50, 0.5)]), Training));
    assert_eq!(stopped(&mut sweep(Some(RunMark::Step(0)), &runs)), [0; 0]);
}

#[test]
fn a_percent_waits_for_a_succeeded_run_to_give_a_length() {
    let after = Some(RunMark::Percent(25.0));
    assert!(!loses(flat(9.0, 30, None), &(flat(1.0, 40, None), Training), after));
    let others = (flat(1.0, 40, None), Succeeded);
    assert_eq!([9, 10].map(|step| loses(flat(9.0, step, None), &others, after)), [false, true]);
}

#[test]
fn with_no_length_at_all_the_clear_losers_of_the_worse_half_stop() {
    let curves: Vec<_> = (0..8).map(|floor| falling(f64::from(floor), 20, None)).collect();
    assert_eq!(play(&curves, 8), [None, None, None, None, Some(3), Some(3), Some(3), Some(3)]);
}

#[test]
fn with_no_length_at_all_noise_stops_nothing() {
    let noisy = |offset: f64| (curve(None, (1..).zip([2.3, 2.4, 2.3, 2.4].map(|loss| loss + offset))), Training);
    assert!(!loses(noisy(0.1).0, &noisy(0.0), None));
    assert!(loses(noisy(1.0).0, &noisy(0.0), None));
}

#[test]
fn succeeded_runs_of_different_lengths_leave_the_better_half_alone() {
    let second_best_loses = |ends: [u64; 2]| {
        let mut runs = vec![(flat(2.0, 20, None), Training), (flat(1.0, ends[0], None), Succeeded)];
        runs.extend(vec![(flat(3.0, ends[1], None), Succeeded); 4]);
        stopped(&mut sweep(None, &runs)) == [0]
    };
    assert_eq!([[30, 31], [30, 10]].map(second_best_loses), [true, false]);
}
