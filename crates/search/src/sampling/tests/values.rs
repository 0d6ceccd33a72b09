use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trainyard_model::spec::Distribution;

use super::*;

fn written(value: f64, distribution: &str) -> String {
    let Ok(Distribution::Range(range)) = distribution.parse() else { panic!("{distribution} is no range") };
    decimal::text(decimal::round(value, range))
}

#[test]
fn a_float_has_a_point_and_the_digits_that_its_range_needs() {
    for (value, distribution, text) in [
        (0.000_312_345, "log(1e-5,1e-1)", "0.0003123"),
        (3.1e-12, "log(1e-14,1)", "3.1e-12"),
        (3e-12, "log(1e-14,1)", "3.0e-12"),
        (1.999_99, "uniform(0,5)", "2.0"),
        (0.0, "uniform(-1,1)", "0.0"),
        (-123_456.7, "uniform(-1e6,0)", "-123500.0"),
        (0.999_512_345, "uniform(0.999,0.9999)", "0.999512"),
        (0.123_449, "uniform(0.12344,1)", "0.12345"),
    ] {
        assert_eq!(written(value, distribution), text);
    }
}

#[test]
fn zero_has_no_sign() {
    let jobs = search(&space(&["int(-1,1)", "int(-0,1)", "uniform(0,1)"]), 1, Jobs::new(), 40, |values| {
        Outcome::Finished { cost: number(values, "a").abs() }
    });
    assert!(jobs.iter().all(|(values, _)| values["a"] != "-0" && values["b"] != "-0"));
}

fn any_distribution() -> impl Strategy<Value = Distribution> {
    let odd = prop::sample::select(vec![
        "choice(only)",
        "choice(1,1.0,'',1)",
        "int(-1e15,1e15)",
        "logint(1,2)",
        "logint(999999999999999,1e15)",
        "log(5e-324,1e15)",
        "log(1e14,100000000000000.02)",
        "uniform(0,5e-324)",
        "uniform(1,1.0000000000000002)",
        "uniform(-1e15,1e15)",
    ]);
    let kind = prop::sample::select(vec!["uniform", "log"]);
    let floats = (kind, -30.0..10.0, -12.0..4.0).prop_map(|(kind, size, width): (_, f64, f64)| {
        let low = 10f64.powf(size);
        format!("{kind}({low},{})", low * (1.0 + 10f64.powf(width)))
    });
    let whole = (-50..50, 1..400).prop_map(|(low, width)| format!("int({low},{})", low + width));
    prop_oneof![odd.prop_map(str::to_owned), floats, whole].prop_map(|text| text.parse().unwrap())
}

fn any_outcome() -> impl Strategy<Value = Outcome> {
    let cost = prop_oneof![-1.0..1.0, Just(0.0), Just(f64::MAX), Just(f64::MIN)];
    prop_oneof![
        cost.clone().prop_map(|cost| Outcome::Finished { cost }),
        (cost, 0..=10).prop_map(|(cost, tenths)| Outcome::Stopped { cost, reached: f64::from(tenths) / 10.0 }),
        prop::sample::select(vec![Outcome::Running, Outcome::Failed, Outcome::Unknown]),
    ]
}

fn is_value_of(distribution: &Distribution, text: &String) -> bool {
    let Distribution::Range(range) = distribution else { return distribution.choices().contains(text) };
    let has_form = if range.is_whole { text.parse::<i64>().is_ok() } else { text.contains('.') };
    has_form && text.len() <= 30 && text.parse().is_ok_and(|value| (range.low..=range.high).contains(&value))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_history_gives_values_of_the_space_and_the_same_ones_again(
        space in prop::collection::btree_map("[a-z]{1,3}", any_distribution(), 0..5),
        outcomes in prop::collection::vec(any_outcome(), 0..25),
        seed: u64,
        late_number: u32,
    ) {
        let mut jobs = Jobs::new();
        for outcome in outcomes {
            jobs = search(&space, seed, jobs, 1, |_| outcome);
        }
        let late = tpe_draw(&space, seed, late_number, &jobs);
        prop_assert_eq!(&late, &tpe_draw(&space, seed, late_number, &jobs));
        let even = draw(&space, Sampler::Random, seed, late_number, &[]);
        for values in jobs.iter().map(|job| &job.0).chain([&late, &even]) {
            prop_assert!(values.keys().eq(space.keys()));
            for (name, text) in values {
                prop_assert!(is_value_of(&space[name], text), "{text} of {}", space[name]);
            }
        }
    }
}
