//! How fast a run advances, and how long it usually pauses.

use std::collections::VecDeque;
use std::time::Duration;

use trainyard_model::Timestamp;

/// The rate is measured over at most this many samples. There is at most one a second, which is the resolution of the
/// log's times.
const MAX_RATE_SAMPLES: usize = 120;
/// With fewer pauses than this, the longest says nothing about the run.
const MIN_PAUSES: u32 = 3;

/// Estimates the time that a run has left.
#[derive(Clone, Debug, Default)]
pub(crate) struct EtaEstimator {
    /// Times, each with the fraction of the run that was done.
    samples: VecDeque<(Timestamp, f64)>,
    sample_count: usize,
    /// The last two different fractions, even if they came within one second.
    last_fractions: [f64; 2],
}

impl EtaEstimator {
    pub(crate) fn record(&mut self, time: Timestamp, done: f64) {
        if done > self.last_fractions[1] {
            self.last_fractions = [self.last_fractions[1], done];
        }
        match self.samples.back() {
            Some(&(last_time, last)) if done < last || time < last_time => *self = Self::default(),
            Some(&(last_time, last)) if time == last_time || done <= last => return,
            _ => {}
        }
        self.samples.push_back((time, done));
        self.sample_count += 1;
        // At most the later half is kept, so that a slow start or the jump at a resume is soon forgotten.
        let keep = (self.sample_count / 2 + 1).clamp(2, MAX_RATE_SAMPLES);
        self.samples.drain(..self.samples.len().saturating_sub(keep));
    }

    /// The fraction of the run that lies between two reports.
    pub(crate) fn report_interval(&self) -> f64 {
        self.last_fractions[1] - self.last_fractions[0]
    }

    /// The seconds from the fraction `done` to the end.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(crate) fn eta(&self, done: f64) -> Option<u64> {
        if self.sample_count < 3 {
            return None;
        }
        // The seconds, and the fraction gained, from each sample to the next.
        let pairs = self.samples.iter().zip(self.samples.iter().skip(1));
        let intervals = pairs.map(|(from, to)| (Duration::from(to.0.since(from.0)).as_secs_f64(), to.1 - from.1));
        let (mut seconds, mut gained) = intervals.clone().reduce(|sum, next| (sum.0 + next.0, sum.1 + next.1))?;
        // A single long pause says nothing about the rate, unlike pauses that recur, as for validation.
        if intervals.len() > 2
            && let Some((pause_seconds, pause_gained)) = intervals.clone().find(|interval| interval.0 > seconds * 0.75)
        {
            seconds -= pause_seconds;
            gained -= pause_gained;
        }
        Some(((1.0 - done).max(0.0) * seconds / gained).round() as u64)
    }
}

/// How regularly a run has printed, or advanced, so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rhythm {
    /// The number of events.
    pub events: u64,
    /// The time of the last event.
    pub last: Option<Timestamp>,
    /// `None` while there have been too few events to tell.
    pub longest_pause: Option<Duration>,
}

/// Measures the pauses between events of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PauseTimer {
    pub(crate) last: Option<Timestamp>,
    pub(crate) events: u64,
    longest_pause: Duration,
    pauses: u32,
}

impl PauseTimer {
    pub(crate) fn record(&mut self, time: Timestamp) {
        self.events += 1;
        let Some(previous) = self.last.replace(time).filter(|&previous| previous != time) else { return };
        // The first pause is the start-up, which says nothing about the rest, so the second replaces it.
        if self.pauses == 1 {
            self.longest_pause = Duration::ZERO;
        }
        self.longest_pause = self.longest_pause.max(time.since(previous).into());
        self.pauses = self.pauses.saturating_add(1);
    }

    pub(crate) fn rhythm(&self) -> Rhythm {
        // Many events within one second are enough too, although no pause lies between them.
        let has_enough = self.pauses >= MIN_PAUSES || self.events > u64::from(MIN_PAUSES) * 3;
        Rhythm { events: self.events, last: self.last, longest_pause: has_enough.then_some(self.longest_pause) }
    }
}
