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
    /// The last two times at which a loss has shown the weights to be finite, with the later first.
    sound_at: [Option<Timestamp>; 2],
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
    seen_in_epoch: Option<u64>,
    /// The first report had no step, and the next frame of the bar tells it.
    awaits_bar: bool,
}

/// How a report's distance from the last compares with the distance before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spacing {
    Regular,
    Irregular,
    Unknown,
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
        } else if value == 0.0 && has_bad_gradient(report) {
            Self::LoggedAsZero
        } else {
            Self::Finite(value)
        })
    }
}

fn has_bad_gradient(report: &Report<'_>) -> bool {
    report.metrics().any(|it| !it.is_evaluated() && !it.value.is_finite() && it.name.ends_with("grad_norm"))
}

impl DivergenceWatch {
    /// Takes a report of the training. `shown` gives the epoch and the step that the run's progress shows.
    pub(super) fn see(&mut self, report: &Report<'_>, place: LossPlace, shown: (Option<u64>, Option<u64>)) {
        let Some(loss) = Loss::of(report) else { return };
        let shown_before = self.bar.shown.map(|(bits, _)| bits);
        if let (LossSource::Bar, Some(position)) = (place.source, place.position) {
            self.bar.see(if let Loss::Finite(value) = loss { value } else { f64::NAN }, position);
        }
        if let Loss::Finite(value) = loss {
            self.streak = None;
            self.finite_at = (value != 0.0).then_some(place.time);
            let is_stale = place.source == LossSource::Bar && shown_before == Some(value.to_bits());
            // The Trainer's mean is still finite in the report that covers the first bad steps.
            let is_sound = value != 0.0 && !is_stale && !has_bad_gradient(report);
            if is_sound && self.sound_at[0] != Some(place.time) {
                self.sound_at = [Some(place.time), self.sound_at[0]];
            }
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
            // The rows of a file that are read at once have one time, however long ago the finite ones were written.
            let last_finite_at = self.sound_at.into_iter().flatten().find(|time| *time < place.time);
            self.streak = Some(Streak {
                since: Divergence {
                    epoch,
                    step,
                    is_logged_as_zero: matches!(loss, Loss::LoggedAsZero),
                    last_finite_at,
                },
                began_at: place.time,
                reports: 1,
                last: place,
                gap: None,
                seen_at: place.position,
                seen_in_epoch: epoch,
                awaits_bar: place.source == LossSource::LineWithoutStep,
            });
            return;
        };
        // A run whose loss has never been finite proves no format. Its reports come at regular steps, unlike warnings about
        // skipped batches. Only without steps do further figures have to do.
        let spacing = streak.note_gap(place.position, shown.0);
        let has_step = place.source == LossSource::LineWithStep;
        if !is_proven && has_step && spacing == Spacing::Irregular {
            // Equal gaps that come by chance must not add up. The two reports around this gap begin a new row.
            streak.reports = 2;
            streak.last = place;
            return;
        }
        let is_report = is_proven || spacing == Spacing::Regular || (!has_step && report.metrics().nth(1).is_some());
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
        if other.finite_at.is_some_and(|time| time > streak.began_at) {
            return None;
        }
        // A file may be read late, so the earlier of the two times holds.
        let times = [Some(streak), other.streak].into_iter().flatten().filter_map(|it| it.since.last_finite_at);
        Some(Divergence { last_finite_at: times.min(), ..streak.since })
    }

    fn prove_format(&mut self, template: u64) {
        if !self.proven_formats.contains(&template) {
            self.proven_formats.truncate(MAX_FORMATS - 1);
            self.proven_formats.insert(0, template);
        }
    }
}

impl Streak {
    fn note_gap(&mut self, position: Option<u64>, epoch: Option<u64>) -> Spacing {
        let gap = position.zip(self.seen_at).and_then(|(now, before)| now.checked_sub(before));
        if gap == Some(0) {
            return Spacing::Unknown;
        }
        self.seen_at = position;
        let is_new_epoch = std::mem::replace(&mut self.seen_in_epoch, epoch) != epoch;
        let spacing = match (self.gap, gap) {
            (_, None) => Spacing::Unknown,
            (Some(before), Some(now)) if before != now => Spacing::Irregular,
            _ => Spacing::Regular,
        };
        // An epoch's length need not be a multiple of the steps between reports.
        if spacing == Spacing::Irregular && is_new_epoch {
            return Spacing::Unknown;
        }
        self.gap = gap;
        spacing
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
