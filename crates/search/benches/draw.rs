//! How long one draw takes, late in a search.
#![expect(clippy::print_stdout, clippy::unwrap_used)]

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use trainyard_model::spec::{Sampler, SearchSpace};
use trainyard_search::sampling::{Outcome, Trial, draw};

const MIXED: &[&str] = &["log(1e-5,1e-1)", "choice(16,32,64)", "uniform(0,0.5)", "int(1,8)", "logint(16,1024)"];
const DISCRETE: &[&str] = &["int(1,10)"];
const ROUNDS: u32 = 31;

fn median_ms(space: &SearchSpace, sampler: Sampler, trials: u32) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let tables: Vec<_> = (0..trials).map(|number| draw(space, Sampler::Random, 1, number, &[])).collect();
    let mut outcome = || match random.u8(..10) {
        0 => Outcome::Running,
        1 | 2 => Outcome::Finished { cost: random.f64() },
        _ => Outcome::Stopped { cost: random.f64(), reached: random.f64() },
    };
    let earlier: Vec<_> = tables.iter().map(|values| Trial { values, outcome: outcome() }).collect();
    let time = |round| {
        let began = Instant::now();
        black_box(draw(space, sampler, 1, trials + round, &earlier));
        began.elapsed()
    };
    let mut times: Vec<_> = (0..ROUNDS).map(time).collect();
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    println!("One draw, as the median of {ROUNDS}:");
    for (kind, distributions, dimensions, trials, limit_ms) in [
        ("mixed", MIXED, 8, 100, 1.0),
        ("mixed", MIXED, 8, 10_000, 20.0),
        ("mixed", MIXED, 256, 10_000, 20.0),
        ("discrete", DISCRETE, 3, 950, 20.0),
    ] {
        let named = distributions.iter().cycle().take(dimensions).enumerate();
        let space: SearchSpace = named.map(|(index, text)| (format!("x{index}"), text.parse().unwrap())).collect();
        let tpe = median_ms(&space, Sampler::Tpe, trials);
        let random = median_ms(&space, Sampler::Random, trials);
        println!(
            "  {dimensions:3} {kind:8} after {trials:5}: tpe {tpe:6.2} ms, random {random:5.3} ms (limit {limit_ms})"
        );
        if tpe.max(random) > limit_ms {
            status = ExitCode::FAILURE;
        }
    }
    status
}
