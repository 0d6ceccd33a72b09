mod lengths;
mod properties;
mod ranks;
mod spared;

use trainyard_model::curve::GoalPoint;

use super::RunStatus::{Stopped, Succeeded, Training, Waiting, Withdrawn};
use super::*;

const NAN: f64 = f64::NAN;

fn curve(length: Option<u64>, points: impl IntoIterator<Item = (u64, f64)>) -> GoalCurve {
    let mut curve = GoalCurve { points: Vec::new(), length };
    for (step, loss) in points {
        curve.push(step, Number(loss), Direction::Lower);
    }
    curve
}

/// A loss that falls towards `floor`, with a point at each step up to `step`.
#[expect(clippy::cast_precision_loss)]
fn falling(floor: f64, step: u64, length: Option<u64>) -> GoalCurve {
    curve(length, (1..=step).map(|step| (step, floor + 1.0 / step as f64)))
}

fn flat(loss: f64, step: u64, length: Option<u64>) -> GoalCurve {
    curve(length, (1..=step).map(|step| (step, loss)))
}

/// Records the runs as jobs 0, 1 and so on.
fn sweep(after: Option<RunMark>, runs: &[(GoalCurve, RunStatus)]) -> EarlyStopping {
    let mut policy = EarlyStopping::new(Direction::Lower, after, runs.len().try_into().unwrap());
    for (id, (curve, status)) in (0..).zip(runs) {
        policy.record(JobId(id), curve, *status);
    }
    policy
}

fn stopped(policy: &mut EarlyStopping) -> Vec<u32> {
    policy.decide().iter().map(|stop| stop.job.0).collect()
}

/// Whether `run` is stopped beside seven runs like `other`.
fn loses(run: GoalCurve, other: &(GoalCurve, RunStatus), after: Option<RunMark>) -> bool {
    let mut runs = vec![other.clone(); 7];
    runs.push((run, Training));
    stopped(&mut sweep(after, &runs)).contains(&7)
}

/// Runs whole curves in lockstep on so many GPUs, and returns the step at which each was stopped.
fn play(curves: &[GoalCurve], gpus: usize) -> Vec<Option<u64>> {
    let mut policy = EarlyStopping::new(Direction::Lower, None, curves.len().try_into().unwrap());
    let mut stops = vec![None; curves.len()];
    let mut reported = vec![0; curves.len()];
    loop {
        let is_open = |&index: &usize| stops[index].is_none() && reported[index] < curves[index].points.len();
        let running: Vec<usize> = (0..curves.len()).filter(is_open).take(gpus).collect();
        if running.is_empty() {
            return stops;
        }
        for index in running {
            reported[index] += 1;
            let whole = &curves[index];
            let so_far = GoalCurve { points: whole.points[..reported[index]].to_vec(), length: whole.length };
            let status = if so_far == *whole { Succeeded } else { Training };
            policy.record(JobId(index.try_into().unwrap()), &so_far, status);
        }
        for stop in policy.decide() {
            stops[usize::try_from(stop.job.0).unwrap()] = Some(stop.step);
        }
    }
}
