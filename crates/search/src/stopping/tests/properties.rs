//! What holds for any curves, recorded in any order.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

type Runs = BTreeMap<JobId, (GoalCurve, RunStatus)>;

const JOBS: u32 = 10;

#[derive(Clone, Debug)]
enum Change {
    Point { steps: u64, loss: f64 },
    Length(Option<u64>),
    Status(RunStatus),
}

fn changes() -> impl Strategy<Value = Vec<(u32, Change)>> {
    let odd = select(&[NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN, 0.0, -0.0][..]);
    let loss = prop_oneof![12 => 1.0..9.0, 6 => (1..4).prop_map(f64::from), 1 => odd];
    let change = prop_oneof![
        8 => (0..4u64, loss).prop_map(|(steps, loss)| Change::Point { steps, loss }),
        2 => select(&[None, Some(0), Some(12), Some(30), Some(100), Some(101)][..]).prop_map(Change::Length),
        2 => select(&[Training, Training, Waiting, Succeeded, Stopped, Withdrawn][..]).prop_map(Change::Status),
    ];
    vec((0..JOBS, change), 0..150)
}

fn after() -> impl Strategy<Value = Option<RunMark>> {
    select(&[None, None, Some(RunMark::Step(4)), Some(RunMark::Percent(20.0))][..])
}

/// Makes the changes one by one, and shows `check` the runs before each decision, with that decision.
fn follow(changes: Vec<(u32, Change)>, after: Option<RunMark>, mut check: impl FnMut(&Runs, &[Stop])) {
    let mut policy = EarlyStopping::new(Direction::Lower, after, JOBS);
    let mut runs = Runs::new();
    for (id, change) in changes {
        let job = JobId(id);
        let (curve, status) = runs.entry(job).or_insert((GoalCurve::default(), Training));
        match change {
            Change::Point { steps, loss } => {
                curve.push(curve.step().unwrap_or(0) + steps, Number(loss), Direction::Lower);
            }
            Change::Length(length) => curve.length = length,
            Change::Status(new) => *status = new,
        }
        policy.record(job, curve, *status);
        let stops = policy.decide();
        check(&runs, &stops);
        for stop in stops {
            runs.get_mut(&stop.job).unwrap().1 = Stopped;
        }
    }
}

fn restarted(runs: &Runs, direction: Direction, after: Option<RunMark>) -> EarlyStopping {
    let mut policy = EarlyStopping::new(direction, after, JOBS);
    for (&job, (curve, status)) in runs.iter().rev() {
        let points = curve.points.iter().map(|point| GoalPoint(point.0, Number(direction.cost(point.1.0))));
        policy.record(job, &GoalCurve { points: points.collect(), length: curve.length }, *status);
    }
    policy
}

/// The best loss of the run, if it can still win.
fn contender((curve, status): &(GoalCurve, RunStatus)) -> Option<f64> {
    let can_win = !curve.has_diverged() && !matches!(status, Stopped | Withdrawn);
    curve.best(Direction::Lower).filter(|_| can_win).map(|best| best.0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_restart_decides_the_same_and_nothing_twice(changes in changes(), after in after()) {
        follow(changes, after, |runs, stops| {
            let mut policy = restarted(runs, Direction::Lower, after);
            assert_eq!(policy.decide(), stops);
            assert_eq!(policy.decide(), []);
        });
    }

    #[test]
    fn a_higher_goal_mirrors_a_lower_one(changes in changes(), after in after()) {
        follow(changes, after, |runs, stops| {
            let jobs: Vec<u32> = stops.iter().map(|stop| stop.job.0).collect();
            assert_eq!(stopped(&mut restarted(runs, Direction::Higher, after)), jobs);
        });
    }

    #[test]
    fn the_best_run_that_can_win_is_never_stopped(changes in changes(), after in after()) {
        follow(changes, after, |runs, stops| {
            let best = runs.values().filter_map(contender).reduce(f64::min);
            assert!(stops.iter().all(|stop| best.is_none() || contender(&runs[&stop.job]) != best));
        });
    }

    #[test]
    fn every_stop_is_due_and_rests_on_values_that_were_read(changes in changes(), after in after()) {
        follow(changes, after, |runs, stops| {
            for stop in stops {
                let (curve, status) = &runs[&stop.job];
                assert_eq!((*status, curve.step()), (Training, Some(stop.step)));
                assert!(stop.step > 0 && stop.share.is_none_or(|share| share < 0.9));
                let Defeat::Outranked { value, rank, of, leader, leaders_value } = stop.cause else {
                    assert!(curve.has_diverged());
                    continue;
                };
                assert_eq!(contender(&runs[&stop.job]), Some(value.0));
                assert!(1 < rank && rank <= of && leaders_value.0 < value.0);
                assert!(contender(&runs[&leader]).is_some());
                assert!(runs[&leader].0.points.iter().any(|point| point.1.0.eq(&leaders_value.0)));
                match after {
                    Some(RunMark::Step(step)) => assert!(stop.step >= step),
                    Some(RunMark::Percent(percent)) => assert!(stop.share.is_none_or(|it| it >= percent / 100.0)),
                    None => assert!(stop.share.is_none_or(|share| share >= 0.075)),
                }
            }
        });
    }

    #[test]
    fn some_run_of_a_sound_sweep_finishes(all in vec(vec(0..5u8, 3..30), 1..12), gpus in 1..9usize, is_known: bool) {
        let whole = |losses: &Vec<u8>| {
            let length = is_known.then(|| losses.len().try_into().unwrap());
            curve(length, (1..).zip(losses.iter().map(|&loss| f64::from(loss))))
        };
        let curves: Vec<_> = all.iter().map(whole).collect();
        prop_assert!(play(&curves, gpus).contains(&None));
    }
}
