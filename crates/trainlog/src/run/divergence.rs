//! Telling a loss that stays not finite from one that is so for a step. A job may be stopped for this, so whatever is in
//! doubt does not count:
//!
//! | Seen | Why it does not count |
//! |---|---|
//! | A mean, a sum or a component | One bad step spoils a running mean for good, and a component may be unused. |
//! | The same step again | Each rank may print it. |
//! | A bar's next frames | A bar shows its loss until the script sets another, which it may do only now and then. |
//! | A line that only comes with a NaN | It is a warning about a batch that was skipped. |

use trainyard_model::Timestamp;
use trainyard_model::job::Divergence;

use crate::formats::{LossKind, Report, Role};

/// So many reports in a row make a divergence. With fewer, a run in which some batches are bad would meet it by chance.
const REPORTS_IN_A_ROW: u32 = 10;
/// A bar that has never shown a finite loss is taken to get a new one after this many steps, or more.
const ASSUMED_BAR_INTERVAL: u64 = 10;
/// Where no counter tells two reports apart, this many milliseconds do.
const LEAST_PAUSE: i64 = 1000;
const MAX_FORMATS: usize = 8;

/// When and how a report with a loss was printed.
#[derive(Clone, Copy, Debug)]
pub(super) struct LossPlace {
    pub(super) source: LossSource,
    /// The run's position through all epochs.
    pub(super) position: Option<u64>,
    pub(super) time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LossSource {
    Bar,
    LineWithStep,
    LineWithoutStep,
}

#[derive(Clone, Debug, Default)]
pub(super) struct DivergenceWatch {
    streak: Option<Streak>,
    /// The latest formats that have had a finite loss.
    proven_formats: Vec<u64>,
    bar: BarRhythm,
    /// The time of the last loss, if that was finite. A 0 is left out, since it may stand for a NaN.
    finite_at: Option<Timestamp>,
}

/// The reports since the last finite loss.
#[derive(Clone, Copy, Debug)]
struct Streak {
    since: Divergence,
    began_at: Timestamp,
    reports: u32,
    /// The last report that has counted.
    last: LossPlace,
    /// The steps between the last two reports, whether or not they have counted, and the position of the later.
    gap: Option<u64>,
    seen_at: Option<u64>,
    /// The first report had no step, and the next frame of the bar tells it.
    awaits_bar: bool,
}

/// How often the loss on a bar changes.
#[derive(Clone, Copy, Debug, Default)]
struct BarRhythm {
    /// The bits of the value that is shown, and the position from which it has been.
    shown: Option<(u64, u64)>,
    /// The steps between its last changes. One alone may be short, as at the start of an epoch.
    intervals: [u64; 2],
}

#[derive(Clone, Copy, Debug)]
enum Loss {
    Finite(f64),
    NotFinite,
    /// The Trainer of Transformers leaves such losses out of its mean. If all were so it logs 0, and only the norm of
    /// the gradients shows it.
    LoggedAsZero,
}

impl Loss {
    fn of(report: &Report<'_>) -> Option<Self> {
        let metrics = || report.metrics().filter(|metric| !metric.is_evaluated());
        let first = |kind| metrics().find(|metric| metric.role == Role::Loss(kind)).map(|metric| metric.value);
        // Without components beside it, `total_loss` may be a sum over the steps.
        let total = first(LossKind::Total);
        let Some(value) = total.filter(|_| first(LossKind::Component).is_some()).or(first(LossKind::Whole)) else {
            return total.or(first(LossKind::Mean)).filter(|mean| mean.is_finite()).map(Self::Finite);
        };
        Some(if !value.is_finite() {
            Self::NotFinite
        } else if value == 0.0 && metrics().any(|it| !it.value.is_finite() && it.name.ends_with("grad_norm")) {
            Self::LoggedAsZero
        } else {
            Self::Finite(value)
        })
    }
}

impl DivergenceWatch {
    /// Takes a report of the training. `shown` gives the epoch and the step that the run's progress shows.
    pub(super) fn see(&mut self, report: &Report<'_>, place: LossPlace, shown: (Option<u64>, Option<u64>)) {
        let Some(loss) = Loss::of(report) else { return };
        if let (LossSource::Bar, Some(position)) = (place.source, place.position) {
            self.bar.see(if let Loss::Finite(value) = loss { value } else { f64::NAN }, position);
        }
        if let Loss::Finite(value) = loss {
            self.streak = None;
            self.finite_at = (value != 0.0).then_some(place.time);
            self.prove_format(report.template);
            return;
        }
        let is_proven =
            place.source == LossSource::Bar || report.is_given() || self.proven_formats.contains(&report.template);
        if !is_proven && !self.proven_formats.is_empty() {
            return;
        }
        self.finite_at = None;
        let Some(streak) = &mut self.streak else {
            let (epoch, step) = shown;
            self.streak = Some(Streak {
                since: Divergence { epoch, step, is_logged_as_zero: matches!(loss, Loss::LoggedAsZero) },
                began_at: place.time,
                reports: 1,
                last: place,
                gap: None,
                seen_at: place.position,
                awaits_bar: place.source == LossSource::LineWithoutStep,
            });
            return;
        };
        // A run whose loss has never been finite proves no format. Its reports have further figures, or come regularly.
        let is_regular = streak.note_gap(place.position);
        let is_report = is_proven || is_regular || report.metrics().nth(1).is_some();
        if is_report && place.is_later_than(streak.last, self.bar.interval()) {
            streak.reports = streak.reports.saturating_add(1);
            streak.last = place;
        }
    }

    /// Takes the step of a frame of the training's bar. tqdm draws only now and then, but always after a line.
    /// `is_unrelated` is set if that line was of an earlier pass, or of a whole epoch.
    pub(super) fn see_bar_step(&mut self, step: u64, is_unrelated: bool) {
        if let Some(streak) = &mut self.streak
            && std::mem::take(&mut streak.awaits_bar)
            && !is_unrelated
        {
            streak.since.step = Some(step);
        }
    }

    /// Returns the divergence, unless `other`, which reads another source of the same run, has seen it disproved.
    pub(super) fn divergence(&self, other: &Self) -> Option<Divergence> {
        let streak = self.streak.filter(|streak| streak.reports >= REPORTS_IN_A_ROW)?;
        other.finite_at.is_none_or(|time| time <= streak.began_at).then_some(streak.since)
    }

    fn prove_format(&mut self, template: u64) {
        if !self.proven_formats.contains(&template) {
            self.proven_formats.truncate(MAX_FORMATS - 1);
            self.proven_formats.insert(0, template);
        }
    }
}

impl Streak {
    /// Returns whether the report at `position` is as far from the last as that was from the one before.
    fn note_gap(&mut self, position: Option<u64>) -> bool {
        let gap = position.zip(self.seen_at).and_then(|(now, before)| now.checked_sub(before));
        if gap == Some(0) {
            return false;
        }
        self.seen_at = position;
        let before = std::mem::replace(&mut self.gap, gap);
        gap.is_some() && (before.is_none() || before == gap)
    }
}

impl LossPlace {
    /// Whether this report has the loss of a later step than `last` has.
    fn is_later_than(self, last: Self, bar_interval: u64) -> bool {
        let steps = self.position.zip(last.position).map_or(0, |(now, before)| now.saturating_sub(before));
        match self.source {
            LossSource::Bar => steps >= bar_interval,
            LossSource::LineWithStep => steps > 0 || last.position.is_none(),
            LossSource::LineWithoutStep => steps > 0 || self.time.0 - last.time.0 >= LEAST_PAUSE,
        }
    }
}

impl BarRhythm {
    fn see(&mut self, value: f64, position: u64) {
        match self.shown {
            Some((bits, _)) if bits == value.to_bits() => return,
            Some((_, from)) => self.intervals = [position.saturating_sub(from), self.intervals[0]],
            None if value.is_nan() => self.intervals = [position.max(ASSUMED_BAR_INTERVAL), 0],
            None => {}
        }
        self.shown = Some((value.to_bits(), position));
    }

    fn interval(self) -> u64 {
        self.intervals[0].max(self.intervals[1]).max(1)
    }
}
