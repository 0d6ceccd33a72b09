//! Which runs lose, and to whom.

use super::*;

#[test]
fn a_stop_says_where_the_run_lost_and_to_whom() {
    let mut policy = EarlyStopping::new(Direction::Higher, None, 3);
    policy.record(JobId(1), &curve(Some(10), [(2, 0.7), (4, 0.6), (10, 0.9)]), Succeeded);
    policy.record(JobId(2), &curve(Some(10), [(2, 0.5), (4, 0.6), (10, 0.95)]), Succeeded);
    policy.record(JobId(3), &curve(Some(100), [(20, 0.2), (40, 0.1)]), Training);
    let cause = Defeat::Outranked { value: Number(0.2), rank: 3, of: 3, leader: JobId(1), leaders_value: Number(0.7) };
    assert_eq!(policy.decide(), [Stop { job: JobId(3), step: 40, share: Some(0.4), cause }]);
    assert_eq!(policy.decide(), []);
}

#[test]
fn a_run_is_judged_again_when_others_catch_up_with_it() {
    let mut policy = sweep(None, &[(flat(2.0, 30, Some(100)), Training), (flat(1.0, 10, Some(100)), Training)]);
    assert_eq!(stopped(&mut policy), [0; 0]);
    policy.record(JobId(1), &flat(1.0, 30, Some(100)), Training);
    assert_eq!(stopped(&mut policy), [0]);
}

#[test]
fn one_bad_evaluation_does_not_stop_a_run() {
    let others = (flat(1.0, 100, Some(100)), Succeeded);
    assert!(!loses(curve(Some(100), [(10, 0.9), (20, 50.0)]), &others, None));
    assert!(loses(curve(Some(100), [(10, 1.1), (20, 50.0)]), &others, None));
}

#[test]
fn a_run_that_is_catching_up_outlasts_one_that_stands_at_the_same_value() {
    let at = |losses: [f64; 2]| (curve(Some(100), [15, 30].into_iter().zip(losses)), Training);
    assert_eq!(stopped(&mut sweep(None, &[at([1.0, 1.0]), at([2.0, 1.1])])), [0; 0]);
    assert_eq!(stopped(&mut sweep(None, &[at([1.0, 1.0]), at([1.1, 1.1])])), [1]);
}

#[test]
fn small_sweeps_stop_their_clear_losers_in_the_first_half() {
    for (runs, at_once) in (3..=8).flat_map(|runs| [(runs, 1), (runs, runs)]) {
        let mut curves = vec![falling(0.0, 20, Some(20))];
        curves.extend((2..).take(runs - 1).map(|floor| falling(f64::from(floor), 20, Some(20))));
        let stops = play(&curves, at_once);
        assert_eq!(stops[0], None);
        assert!(stops[1..].iter().all(|step| step.is_some_and(|step| step < 10)), "{at_once} at once: {stops:?}");
    }
}

#[test]
fn a_large_sweep_keeps_a_smaller_fraction_but_more_runs() {
    let survivors = |runs: u32| {
        let all: Vec<_> = (0..runs).map(|loss| (flat(f64::from(loss), 10, Some(100)), Training)).collect();
        all.len() - stopped(&mut sweep(None, &all)).len()
    };
    assert_eq!([8, 64, 512].map(survivors), [3, 11, 48]);
}

#[test]
fn runs_with_the_same_curve_all_finish() {
    for (length, at_once) in [(Some(20), 1), (Some(20), 8), (None, 1), (None, 8)] {
        assert_eq!(play(&vec![falling(0.0, 20, length); 8], at_once), [None; 8]);
    }
}

#[test]
fn a_run_never_loses_to_a_later_point_of_the_same_curve() {
    for others_length in [990, 1000, 1010] {
        let others = (falling(0.0, 1000, Some(others_length)), Succeeded);
        for step in (75..900).step_by(7) {
            assert!(!loses(falling(0.0, step, Some(1000)), &others, None), "at {step} of {others_length}");
        }
    }
}

#[test]
fn a_crowd_at_chance_level_stops_once_one_run_learns() {
    let mut runs = vec![(flat(2.3, 10, Some(100)), Training); 20];
    assert_eq!(stopped(&mut sweep(None, &runs)), [0; 0]);
    runs.push((flat(2.0, 10, Some(100)), Training));
    assert_eq!(stopped(&mut sweep(None, &runs)).len(), 20);
}

#[test]
fn a_tie_for_second_place_is_kept_whole() {
    let losses = [1.0, 2.0, 2.0, 2.0].into_iter().chain((3..9).map(f64::from));
    let runs: Vec<_> = losses.map(|loss| (flat(loss, 10, Some(100)), Training)).collect();
    assert_eq!(stopped(&mut sweep(None, &runs)), [4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_run_loses_only_to_one_that_can_still_win() {
    let good = flat(1.0, 50, Some(100));
    let mut diverged = good.clone();
    diverged.points.push(GoalPoint(51, Number(NAN)));
    let loses_to = |other| loses(flat(2.0, 50, Some(100)), &other, None);
    assert!([Training, Waiting, Succeeded].into_iter().all(|status| loses_to((good.clone(), status))));
    assert!(![Withdrawn, Stopped].into_iter().any(|status| loses_to((good.clone(), status))));
    assert!(![Training, Succeeded].into_iter().any(|status| loses_to((diverged.clone(), status))));
}

#[test]
fn withdrawn_runs_take_no_places() {
    let with_crowd = |status| {
        let mut runs = vec![(flat(2.0, 10, Some(100)), Training), (flat(1.0, 10, Some(100)), Training)];
        runs.extend(vec![(flat(1.5, 10, Some(100)), status); 4]);
        runs.extend(vec![(flat(3.0, 10, Some(100)), Stopped); 4]);
        stopped(&mut sweep(None, &runs))
    };
    assert_eq!([with_crowd(Withdrawn), with_crowd(Stopped)], [vec![], vec![0]]);
}
