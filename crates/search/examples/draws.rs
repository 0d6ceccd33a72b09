//! Draws trials for bench/sampler.py, which has the test functions. Each line of input is answered with one of values.

use std::error::Error;
use std::io::{self, Write};

use serde::Deserialize;
use trainyard_model::spec::{Sampler, SearchSpace, Table};
use trainyard_search::sampling::{Outcome, Trial, draw};

#[derive(Deserialize)]
struct Request {
    space: SearchSpace,
    sampler: Sampler,
    seed: u64,
    /// Trial 0 begins a new search.
    number: u32,
    /// The trials that have ended since the last request: the number, the cost, and the share of a whole run.
    ended: Vec<(usize, f64, f64)>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut trials: Vec<(Table, Outcome)> = Vec::new();
    for line in io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        trials.truncate(request.number as usize);
        for (number, cost, reached) in request.ended {
            trials[number].1 =
                if reached < 1.0 { Outcome::Stopped { cost, reached } } else { Outcome::Finished { cost } };
        }
        let earlier: Vec<_> = trials.iter().map(|(values, outcome)| Trial { values, outcome: *outcome }).collect();
        let values = draw(&request.space, request.sampler, request.seed, request.number, &earlier);
        writeln!(io::stdout(), "{}", serde_json::to_string(&values)?)?;
        trials.push((values, Outcome::Running));
    }
    Ok(())
}
