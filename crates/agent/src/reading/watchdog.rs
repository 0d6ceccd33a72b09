//! The warnings that come from watching: a run that has gone quiet, a card that sits idle, and one that is not its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use trainyard_model::card::CardLabel;
use trainyard_model::reading::{AttemptReading, GpuUsage, Progress};
use trainyard_model::{Timestamp, Warning, WarningKind};
use trainyard_trainlog::Rhythm;

/// A pause is worth a warning at this many times the run's longest so far, but never below `MIN_STALL`.
const STALL_FACTOR: u32 = 5;
const MIN_STALL: Duration = Duration::from_mins(1);
/// This limit is for a run that has no rhythm yet, and may be loading or compiling.
const FIRST_STALL: Duration = Duration::from_mins(30);

pub(crate) enum CardSample {
    Own {
        label: CardLabel,
        memory: Option<u64>,
        total: Option<u64>,
        utilization: Option<u32>,
    },
    /// A process of the job is on a card that it was not given.
    WrongCard {
        label: CardLabel,
        pid: u32,
    },
}

pub(super) struct Watchdog {
    started_at: Timestamp,
    /// When the watchdog began, by both clocks. The wall clock is not asked again, since it may jump.
    watching_since: (Timestamp, Instant),
    output: Option<Silence>,
    steps: Option<Silence>,
    usage: Option<GpuUsage>,
    idle_since: BTreeMap<CardLabel, Instant>,
    /// The first warning about a card that the job was not given, which stays on record.
    wrong_gpu: Option<Warning>,
    idle_after: Duration,
}

/// The time since a count last changed.
struct Silence {
    events: u64,
    before: Duration,
    since: Instant,
}

impl Silence {
    /// Returns how long `events` has not changed. `at_first` is how long that has lasted at the first call.
    fn measure(slot: &mut Option<Self>, events: u64, at_first: Duration) -> Duration {
        if slot.as_ref().is_none_or(|silence| silence.events != events) {
            let before = if slot.is_none() { at_first } else { Duration::ZERO };
            *slot = Some(Self { events, before, since: Instant::now() });
        }
        slot.as_ref().map_or(Duration::ZERO, |silence| silence.before + silence.since.elapsed())
    }
}

impl Watchdog {
    pub(super) fn new(started_at: Timestamp, so_far: &AttemptReading) -> Self {
        Self {
            started_at,
            watching_since: (SystemTime::now().into(), Instant::now()),
            output: None,
            steps: None,
            usage: so_far.gpu_usage,
            idle_since: BTreeMap::new(),
            wrong_gpu: so_far.warnings.iter().find(|warning| warning.kind == WarningKind::WrongGpu).cloned(),
            idle_after: Duration::MAX,
        }
    }

    pub(super) fn wrong_gpu(&self) -> Option<Warning> {
        self.wrong_gpu.clone()
    }

    pub(super) fn gpu_usage(&self) -> Option<GpuUsage> {
        self.usage
    }

    #[expect(clippy::cast_precision_loss)]
    pub(super) fn sample(&mut self, cards: &[CardSample], idle_after: Duration) {
        self.idle_after = idle_after;
        for card in cards {
            let (label, memory, total, utilization) = match *card {
                CardSample::Own { label, memory, total, utilization } => (label, memory, total, utilization),
                CardSample::WrongCard { label, pid } => {
                    let summary = format!(
                        "its process {pid} showed up on GPU {label}, which it was not given; does it set \
                         CUDA_VISIBLE_DEVICES itself?"
                    );
                    self.wrong_gpu.get_or_insert(Warning::new(WarningKind::WrongGpu, summary));
                    continue;
                }
            };
            let usage = self.usage.get_or_insert_default();
            usage.peak_memory = usage.peak_memory.max(memory);
            usage.card_memory = usage.card_memory.into_iter().chain(total).min();
            if let Some(percent) = utilization {
                usage.samples += 1;
                usage.idle_samples += u64::from(percent == 0);
                let mean = usage.mean_utilization.get_or_insert(0.0);
                *mean += (f64::from(percent) - *mean) / usage.samples as f64;
            }
            if utilization == Some(0) {
                self.idle_since.entry(label).or_insert_with(Instant::now);
            } else {
                self.idle_since.remove(&label);
            }
        }
    }

    /// `steps` are those of the log and those of the metrics files.
    pub(super) fn warnings(&mut self, output: Rhythm, steps: [Rhythm; 2], progress: &Progress) -> Vec<Warning> {
        let step_events = steps[0].events + steps[1].events;
        let last_step = steps[0].last.max(steps[1].last);
        let now = self.watching_since.0 + self.watching_since.1.elapsed().into();
        let since = |last: Option<Timestamp>| now.since(last.unwrap_or(self.started_at)).into();
        let quiet = Silence::measure(&mut self.output, output.events + step_events, since(output.last.max(last_step)));
        let since_step = Silence::measure(&mut self.steps, step_events, since(last_step));
        let allowed = |longest: Duration| (longest * STALL_FACTOR).max(MIN_STALL);
        let between_steps = steps.iter().filter_map(|rhythm| rhythm.longest_pause).min();
        let rounded = |pause: Duration| trainyard_model::Duration::from(pause).rounded_down(1);

        let stalled = if quiet > between_steps.or(output.longest_pause).map_or(FIRST_STALL, allowed) {
            Some(format!("no output for {}", rounded(quiet)))
        } else {
            // Past its last step a run saves and evaluates, and makes no more.
            let is_stuck =
                between_steps.is_some_and(|longest| since_step > allowed(longest)) && progress.fraction != Some(1.0);
            is_stuck.then(|| format!("no progress for {}, though it still prints", rounded(since_step)))
        };
        let idle = self.idle_since.iter().filter(|(_, since)| since.elapsed() >= self.idle_after);
        let idle = idle.map(|(index, since)| {
            Warning::new(WarningKind::GpuIdle, format!("GPU {index} has been idle for {}", rounded(since.elapsed())))
        });
        stalled.map(|summary| Warning::new(WarningKind::Stalled, summary)).into_iter().chain(idle).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rhythm whose last event was `ago` seconds ago.
    fn rhythm(ago: i64, longest_pause: Option<u64>) -> Rhythm {
        let last = Some(Timestamp(Timestamp::from(SystemTime::now()).0 - ago * 1000));
        Rhythm { events: 10, last, longest_pause: longest_pause.map(Duration::from_secs) }
    }

    #[test]
    fn a_pause_is_judged_by_the_runs_own_rhythm() {
        let cases = [
            (rhythm(50, Some(1)), rhythm(50, Some(1)), ""),
            (rhythm(130, Some(1)), rhythm(130, Some(1)), "no output for 2m"),
            (rhythm(1000, Some(600)), rhythm(1000, Some(600)), ""),
            (rhythm(3700, Some(600)), rhythm(3700, Some(600)), "no output for 1h"),
            (rhythm(1, Some(1)), rhythm(130, Some(1)), "no progress for 2m, though it still prints"),
            (rhythm(1000, None), Rhythm::default(), ""),
            (rhythm(1900, None), Rhythm::default(), "no output for 31m"),
        ];
        for (output, steps, expected) in cases {
            let warnings = Watchdog::new(Timestamp(0), &AttemptReading::default()).warnings(
                output,
                [steps, Rhythm::default()],
                &Progress::default(),
            );
            assert_eq!(warnings.first().map_or("", |warning| &warning.summary), expected);
        }
    }
}
