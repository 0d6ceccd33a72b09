//! The jobs of a week in a busy lab.

use fastrand::Rng;
use trainyard_model::{Amounts, Duration, Needs, SchedulingSpec};

pub(crate) const NODES: usize = 8;
pub(crate) const HOUR: i64 = 3_600_000;
pub(crate) const WEEK: i64 = 7 * 24 * HOUR;
/// The GPU time that is asked for, as a part of what there is.
pub(crate) const LOAD: f64 = 0.95;
pub(crate) const SEEDS: u64 = 20;
pub(crate) const SIZES: [u16; 10] = [1, 1, 1, 1, 1, 2, 2, 4, 4, 8];

pub(crate) struct Job {
    pub(crate) arrives: i64,
    pub(crate) runs: i64,
    pub(crate) scheduling: SchedulingSpec,
}

/// Run times are spread evenly on a log scale from 10 minutes to 24 hours. Four in five jobs have a time limit, of up
/// to three times what they need.
pub(crate) fn workload(seed: u64, owners: u8) -> Vec<Job> {
    let mut random = Rng::with_seed(seed);
    let mut jobs = Vec::new();
    let mut asked = 0.0;
    while asked < LOAD * (8 * NODES) as f64 * WEEK as f64 {
        let gpus = random.choice(SIZES).unwrap();
        let runs = HOUR as f64 / 6.0 * 144f64.powf(random.f64());
        let limit = std::time::Duration::from_secs_f64(runs / 1000.0 * (1.0 + 2.0 * random.f64()));
        let needs = Needs { amounts: Amounts { gpus, ..Amounts::default() }, ..Needs::default() };
        let owner = format!("user{}", random.u8(..10) % owners);
        let span = (random.u8(..5) > 0).then(|| Duration::from(limit));
        jobs.push(Job {
            arrives: random.i64(0..WEEK),
            runs: runs as i64,
            scheduling: SchedulingSpec { owner, needs, span, ..SchedulingSpec::default() },
        });
        asked += runs * f64::from(gpus);
    }
    jobs.sort_by_key(|job| job.arrives);
    jobs
}
