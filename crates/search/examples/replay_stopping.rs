//! Replays sweeps of recorded learning curves through the early-stopping policy, for `bench/search.py`.
//!
//! It reads a [`Request`] from standard input, and prints an [`Outcome`] for each draw, all as JSON.
#![expect(clippy::unwrap_used)]

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use serde::{Deserialize, Serialize};
use trainyard_model::JobId;
use trainyard_model::curve::GoalCurve;
use trainyard_model::metrics::Number;
use trainyard_model::spec::Direction;
use trainyard_search::stopping::{EarlyStopping, RunStatus};

#[derive(Deserialize)]
struct Request {
    gpus: usize,
    table: Vec<Recording>,
    /// The rows of the table that each sweep runs, in their order.
    draws: Vec<Vec<usize>>,
}

#[derive(Deserialize)]
struct Recording {
    length: Option<u64>,
    /// A step, a loss unless it was not finite, and the GPU time up to there.
    points: Vec<(u64, Option<f64>, u64)>,
}

#[derive(Default, Serialize)]
struct Outcome {
    spent: u64,
    /// The places in the draw of the runs that got to their end.
    finished: Vec<usize>,
}

struct Run<'a> {
    recording: &'a Recording,
    began: u64,
    reported: usize,
    curve: GoalCurve,
    is_stopped: bool,
}

impl Run<'_> {
    fn next_report(&self) -> Option<u64> {
        self.recording.points.get(self.reported).map(|point| self.began + point.2)
    }

    fn report(&mut self) {
        let (step, loss, _) = self.recording.points[self.reported];
        self.curve.push(step, Number(loss.unwrap_or(f64::NAN)), Direction::Lower);
        self.reported += 1;
    }
}

fn replay(recordings: &[&Recording], gpus: usize) -> Outcome {
    let mut policy = EarlyStopping::new(Direction::Lower, None, recordings.len().try_into().unwrap());
    let mut outcome = Outcome::default();
    let mut runs: Vec<Run> = Vec::new();
    let mut reports = BinaryHeap::new();
    let mut free = gpus;
    let mut now = 0;
    loop {
        for &recording in recordings[runs.len()..].iter().take(free) {
            let curve = GoalCurve { points: Vec::new(), length: recording.length };
            let run = Run { recording, began: now, reported: 0, curve, is_stopped: false };
            reports.push(Reverse((run.next_report().unwrap(), runs.len())));
            runs.push(run);
            free -= 1;
        }
        let Some(Reverse((time, index))) = reports.pop() else { return outcome };
        let run = &mut runs[index];
        if run.is_stopped {
            continue;
        }
        now = time;
        run.report();
        let job = JobId(index.try_into().unwrap());
        if let Some(time) = run.next_report() {
            policy.record(job, &run.curve, RunStatus::Training);
            reports.push(Reverse((time, index)));
        } else {
            policy.record(job, &run.curve, RunStatus::Succeeded);
            outcome.finished.push(index);
            outcome.spent += now - run.began;
            free += 1;
        }
        // A run that is stopped between two of its reports is charged up to that moment.
        for stop in policy.decide() {
            let run = &mut runs[usize::try_from(stop.job.0).unwrap()];
            run.is_stopped = true;
            outcome.spent += now - run.began;
            free += 1;
        }
    }
}

fn main() {
    let request: Request = serde_json::from_reader(io::stdin().lock()).unwrap();
    let recordings = |draw: &[usize]| draw.iter().map(|&row| &request.table[row]).collect::<Vec<_>>();
    let outcomes: Vec<_> = request.draws.iter().map(|draw| replay(&recordings(draw), request.gpus)).collect();
    serde_json::to_writer(io::stdout().lock(), &outcomes).unwrap();
}
