use super::*;

#[test]
fn draws_fall_one_into_each_part_of_a_plane() {
    for seed in 0..20 {
        let draws = random_draws(&space(&["uniform(1000,1004)", "log(1,1e4)"]), seed, 16);
        let cell = |values: &Table| (number(values, "a") as u32, number(values, "b").log10() as u32);
        // Rounding may move a draw across a border.
        assert!(distinct(draws.iter().map(cell)) >= 15, "{draws:?}");
    }
}

#[test]
fn each_of_300_dimensions_is_covered_in_its_own_order() {
    let space: SearchSpace = (0..300).map(|index| (format!("x{index}"), "int(0,1023)".parse().unwrap())).collect();
    let draws = random_draws(&space, 1, 32);
    let parts = |name: &String| draws.iter().map(|values| number(values, name) as u32 / 32).collect::<Vec<_>>();
    assert!(space.keys().all(|name| distinct(parts(name)) == 32));
    assert_eq!(distinct(space.keys().map(parts)), 300);
}

#[test]
fn choices_and_small_ranges_take_each_value_before_any_again() {
    for seed in 0..10 {
        let draws = random_draws(&space(&["choice(x,y,z,x)", "int(-3,3)", "uniform(0,1)"]), seed, 42);
        for (name, count) in [("a", 3), ("b", 7)] {
            assert!(draws.chunks(count).all(|block| distinct(block.iter().map(|values| &values[name])) == count));
        }
    }
}

#[test]
fn pairs_of_choices_are_covered_better_than_by_chance() {
    let space = space(&["choice(x,y,z)", "int(1,7)", "uniform(0,1)"]);
    let pairs = |seed| distinct(random_draws(&space, seed, 21).iter().map(|values| (&values["a"], &values["b"])));
    // Independent draws hit 13.5 of the 21 pairs on average.
    assert!((0..100).map(pairs).sum::<usize>() > 1450);
}

#[test]
fn a_small_discrete_space_is_gone_through_before_a_point_comes_again() {
    for seed in 0..5 {
        let draws = random_draws(&space(&["choice(x,y,z)", "int(1,2)", "logint(1,10)"]), seed, 120);
        assert!(draws.chunks(60).all(|round| distinct(round) == 60));
    }
}

#[test]
fn whole_numbers_on_a_log_scale_fill_each_decade_alike() {
    let draws = random_draws(&space(&["logint(10,10000)", "uniform(0,1)"]), 1, 256);
    for decade in 1..4 {
        let count = draws.iter().filter(|values| number(values, "a").log10() as u32 == decade).count();
        assert!((82..=89).contains(&count), "{count}");
    }
}

#[test]
fn a_huge_range_has_odd_and_even_numbers() {
    let draws = random_draws(&space(&["int(0,4294967295)"]), 1, 20);
    assert_eq!(distinct(draws.iter().map(|values| number(values, "a") as u64 % 2)), 2);
}

#[test]
fn seeds_give_different_draws() {
    let space = space(&["uniform(0,1)", "uniform(0,1)"]);
    assert_eq!(distinct([0, 1, 2, 1 << 32, u64::MAX].into_iter().flat_map(|seed| random_draws(&space, seed, 8))), 40);
}

#[test]
fn random_draws_ignore_earlier_trials() {
    let space = space(&["int(1,5)"]);
    let values = draw(&space, Sampler::Random, 1, 12, &[]);
    let earlier = [Trial { values: &values, outcome: Outcome::Failed }; 12];
    assert_eq!(draw(&space, Sampler::Random, 1, 12, &earlier), values);
}
