//! How fast a run advances, and how long it usually pauses.

use std::collections::VecDeque;
use std::time::Duration;

use trainyard_model::Timestamp;

/// The rate is that of the last so many samples. There is at most one a second, as the log's times have no more.
const WINDOW: usize = 120;
/// Fewer gaps than this make no rhythm.
const GAPS_NEEDED: u32 = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Pace {
    /// When, and how much of the run was done.
    samples: VecDeque<(Timestamp, f64)>,
    seen: usize,
    /// The last two amounts done, whatever their times.
    last: [f64; 2],
}

impl Pace {
    pub(crate) fn note(&mut self, time: Timestamp, done: f64) {
        if done > self.last[1] {
            self.last = [self.last[1], done];
        }
        match self.samples.back() {
            Some(&(last_time, last)) if done < last || time < last_time => *self = Self::default(),
            Some(&(last_time, last)) if time == last_time || done <= last => return,
            _ => {}
        }
        self.samples.push_back((time, done));
        self.seen += 1;
        // Never more than the later half, so that a slow start or a resume's leap is soon forgotten.
        let keep = (self.seen / 2 + 1).clamp(2, WINDOW);
        self.samples.drain(..self.samples.len().saturating_sub(keep));
    }

    /// How much of the run lies between two reports.
    pub(crate) fn stride(&self) -> f64 {
        self.last[1] - self.last[0]
    }

    /// The seconds from `done` to the end.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
    pub(crate) fn eta(&self, done: f64) -> Option<u64> {
        let pairs = self.samples.iter().zip(self.samples.iter().skip(1)).filter(|_| self.seen >= 3);
        let gaps = pairs.map(|(from, to)| (Duration::from(to.0.since(from.0)).as_secs_f64(), to.1 - from.1));
        let (mut seconds, mut gained) = gaps.clone().reduce(|sum, gap| (sum.0 + gap.0, sum.1 + gap.1))?;
        // One long hold-up says nothing of the rate. Pauses that recur, as for validation, do.
        if let Some(longest) = gaps.clone().find(|gap| gap.0 > seconds * 0.75).filter(|_| gaps.count() > 2) {
            (seconds, gained) = (seconds - longest.0, gained - longest.1);
        }
        Some(((1.0 - done).max(0.0) * seconds / gained).round() as u64)
    }
}

/// The pauses between events of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gaps {
    pub(crate) last: Option<Timestamp>,
    longest: Duration,
    count: u32,
    /// How many events there have been.
    pub(crate) events: u64,
}

impl Gaps {
    pub(crate) fn note(&mut self, time: Timestamp) {
        self.events += 1;
        if let Some(last) = self.last.replace(time).filter(|&last| last != time) {
            // The first is the start-up, which says nothing of the rest.
            self.longest = if self.count == 1 { Duration::ZERO } else { self.longest }.max(time.since(last).into());
            self.count = self.count.saturating_add(1);
        }
    }

    /// Absent until there is a rhythm. Many events within one second are one too.
    pub(crate) fn longest(&self) -> Option<Duration> {
        (self.count >= GAPS_NEEDED || self.events > u64::from(GAPS_NEEDED) * 3).then_some(self.longest)
    }
}
