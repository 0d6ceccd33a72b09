mod even;
mod learning;
mod values;

use std::collections::BTreeSet;

use super::*;

/// The names are `a`, `b` and so on.
fn space(distributions: &[&str]) -> SearchSpace {
    ('a'..).zip(distributions).map(|(name, text)| (name.to_string(), text.parse().unwrap())).collect()
}

fn number(values: &Table, name: &str) -> f64 {
    values[name].parse().unwrap()
}

fn random_draws(space: &SearchSpace, seed: u64, count: u32) -> Vec<Table> {
    (0..count).map(|number| draw(space, Sampler::Random, seed, number, &[])).collect()
}

fn distinct<T: Ord>(items: impl IntoIterator<Item = T>) -> usize {
    items.into_iter().collect::<BTreeSet<_>>().len()
}

type Jobs = Vec<(Table, Outcome)>;

fn tpe_draw(space: &SearchSpace, seed: u64, number: u32, jobs: &Jobs) -> Table {
    let earlier: Vec<_> = jobs.iter().map(|(values, outcome)| Trial { values, outcome: *outcome }).collect();
    draw(space, Sampler::Tpe, seed, number, &earlier)
}

/// Adds `count` trials to `jobs`, one after the other.
fn search(space: &SearchSpace, seed: u64, mut jobs: Jobs, count: u32, run: impl Fn(&Table) -> Outcome) -> Jobs {
    for _ in 0..count {
        let values = tpe_draw(space, seed, jobs.len() as u32, &jobs);
        let outcome = run(&values);
        jobs.push((values, outcome));
    }
    jobs
}
