use super::*;

const SEEDS: u64 = 40;

fn line() -> SearchSpace {
    space(&["uniform(0,1)"])
}

fn at(position: f64) -> Table {
    Table::from([("a".to_owned(), position.to_string())])
}

fn finished(cost: f64) -> Outcome {
    Outcome::Finished { cost }
}

fn stopped(cost: f64, reached: f64) -> Outcome {
    Outcome::Stopped { cost, reached }
}

/// Forty trials along the line.
fn spread(outcome: impl Fn(f64) -> Outcome) -> Jobs {
    (0..40).map(|index| (f64::from(index) + 0.5) / 40.0).map(|position| (at(position), outcome(position))).collect()
}

/// Over some seeds, the share of the next draws that are near `position`.
fn share_near(jobs: &Jobs, position: f64) -> f64 {
    let is_near = |&seed: &u64| (number(&tpe_draw(&line(), seed, 50, jobs), "a") - position).abs() < 0.15;
    (0..SEEDS).filter(is_near).count() as f64 / SEEDS as f64
}

#[test]
fn the_first_trials_are_the_even_draws() {
    let space = space(&["log(1e-5,1)", "choice(x,y)"]);
    let jobs = search(&space, 3, Jobs::new(), 11, |values| finished(number(values, "a")));
    let same = jobs.iter().zip(random_draws(&space, 3, 11)).filter(|(job, even)| job.0 == *even);
    assert_eq!(same.count(), 10);
}

#[test]
fn draws_stay_even_while_no_trial_has_a_cost() {
    for outcome in [Outcome::Running, Outcome::Failed, Outcome::Unknown] {
        let jobs = search(&line(), 1, Jobs::new(), 30, |_| outcome);
        assert!(jobs.into_iter().map(|job| job.0).eq(random_draws(&line(), 1, 30)));
    }
}

#[test]
fn draws_go_near_the_lowest_cost() {
    assert!(share_near(&spread(|x| finished((x - 0.7).abs())), 0.7) > 0.9);
}

#[test]
fn stopped_trials_alone_are_learnt_from() {
    assert!(share_near(&spread(|x| stopped((x - 0.3).abs(), 0.1)), 0.3) > 0.9);
}

#[test]
fn a_trial_that_came_further_is_better_whatever_its_cost() {
    for further in [stopped(5.0, 0.3), finished(5.0)] {
        let jobs = spread(|x| if (x - 0.8).abs() < 0.08 { further } else { stopped(x, 0.1) });
        assert!(share_near(&jobs, 0.8) > 0.9);
    }
}

#[test]
fn trials_that_were_stopped_a_few_steps_apart_are_compared_by_cost() {
    assert!(share_near(&spread(|x| stopped((x - 0.2).abs(), 0.1 + x / 100.0)), 0.2) > 0.9);
}

#[test]
fn draws_keep_away_from_failed_trials() {
    let with_more_at_the_best = |outcome| {
        let mut jobs = spread(|x| finished((x - 0.26).abs().min((x - 0.76).abs() + 0.001)));
        jobs.extend((0..8).map(|index| (at(0.19 + f64::from(index) * 0.02), outcome)));
        jobs
    };
    assert!(share_near(&with_more_at_the_best(Outcome::Unknown), 0.25) > 0.8);
    assert!(share_near(&with_more_at_the_best(Outcome::Failed), 0.25) < 0.3);
}

#[test]
fn eight_trials_that_run_at_once_keep_apart() {
    let space = space(&["uniform(0,1)", "uniform(0,1)"]);
    let distance = |values: &Table, a: f64, b: f64| (number(values, "a") - a).hypot(number(values, "b") - b);
    let sum_of_gaps = |seed, outcome| {
        let ended = search(&space, seed, Jobs::new(), 20, |values| finished(distance(values, 0.3, 0.6)));
        let eight = search(&space, seed, ended, 8, |_| outcome).split_off(20);
        let gap_to_earlier = |index: usize| {
            let values = &eight[index].0;
            let gaps = eight[..index].iter().map(|job| distance(&job.0, number(values, "a"), number(values, "b")));
            gaps.fold(f64::MAX, f64::min)
        };
        (1..8).map(gap_to_earlier).sum::<f64>()
    };
    let running: f64 = (0..SEEDS).map(|seed| sum_of_gaps(seed, Outcome::Running)).sum();
    let unseen: f64 = (0..SEEDS).map(|seed| sum_of_gaps(seed, Outcome::Unknown)).sum();
    assert!(running > 1.3 * unseen, "{running} against {unseen}");
}

#[test]
fn trials_that_say_nothing_or_lie_outside_the_space_change_no_draw() {
    let plain = spread(finished);
    let mut more = plain.clone();
    more.insert(3, (at(0.001), Outcome::Unknown));
    more.extend([at(7.0), at(f64::NAN), Table::new()].map(|values| (values, finished(9.0))));
    assert!((0..SEEDS).all(|seed| tpe_draw(&line(), seed, 50, &plain) == tpe_draw(&line(), seed, 50, &more)));
}

#[test]
fn repeats_for_the_points_of_a_grid_count_as_one_trial() {
    let once = spread(finished);
    let mut repeated = Jobs::new();
    for (values, outcome) in &once {
        for name in ["A", "seed", "z"] {
            let mut values = values.clone();
            values.insert(name.to_owned(), "1".to_owned());
            repeated.push((values, *outcome));
        }
    }
    assert!((0..SEEDS).all(|seed| tpe_draw(&line(), seed, 50, &once) == tpe_draw(&line(), seed, 50, &repeated)));
}

#[test]
fn one_lucky_seed_does_not_make_a_trial_good() {
    let mut jobs = spread(|x| finished(if x > 0.85 { -1.0 } else { (x - 0.3).abs() }));
    jobs.extend(spread(|x| if x > 0.85 { Outcome::Failed } else { finished((x - 0.3).abs()) }));
    assert!(share_near(&jobs, 0.3) > 0.9);
}

#[test]
fn an_old_best_trial_is_remembered_in_a_history_too_long_to_read() {
    let mut jobs = spread(|x| finished((x - 0.7).abs()));
    jobs.extend((0..90_000).map(|index| (at(f64::from(index % 50) / 500.0), finished(1.0))));
    assert!((number(&tpe_draw(&line(), 1, 9000, &jobs), "a") - 0.7).abs() < 0.2);
}

#[test]
fn no_values_come_again_while_a_discrete_space_has_untried_ones() {
    let space = space(&["choice(x,y,z)", "int(1,4)", "logint(1,8)"]);
    for seed in 0..3 {
        let jobs = search(&space, seed, Jobs::new(), 100, |values| match values["b"].as_str() {
            "1" => Outcome::Unknown,
            "2" => Outcome::Running,
            _ => finished(number(values, "c")),
        });
        assert_eq!(distinct(jobs[..96].iter().map(|job| &job.0)), 96);
    }
}

#[test]
fn a_search_of_a_mixed_space_beats_even_draws() {
    let space = space(&["log(1e-6,1)", "choice(x,y,z)", "int(1,12)", "uniform(0,1)"]);
    let cost = |values: &Table| {
        let numbers = (number(values, "a").log10() + 4.0).abs() + (number(values, "c") - 9.0).abs() / 4.0;
        numbers + number(values, "d") + f64::from(values["b"] != "y")
    };
    let mut tpe = 0.0;
    let mut even = 0.0;
    for seed in 0..10 {
        let jobs = search(&space, seed, Jobs::new(), 60, |values| finished(cost(values)));
        tpe += jobs.iter().map(|job| cost(&job.0)).fold(f64::MAX, f64::min);
        even += random_draws(&space, seed, 60).iter().map(cost).fold(f64::MAX, f64::min);
    }
    assert!(tpe < even / 2.0, "{tpe} against {even}");
}
