//! Writing metrics to the attempt's folder: see [`trainyard_formats::series`].

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use trainyard_formats::series::{GPU_FILES, INDEX_FILE, Point, SeriesKey, SeriesNumbers, SeriesOfName, series_file};
use trainyard_model::metrics::Number;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::Goal;
use trainyard_model::{Timestamp, Warning};
use trainyard_trainlog::Sink;

use super::CardSample;
use super::goal::{GoalSeries, is_held_out};

/// This limit is for all series together.
const MAX_BUFFERED_POINTS: usize = 32 * 1024;

pub(super) struct SeriesWriters {
    folder: PathBuf,
    numbers: SeriesNumbers,
    /// The writer of each series, by its number.
    series: Vec<SeriesWriter>,
    /// How many of the series the index file lists.
    indexed: usize,
    buffered: usize,
    goal: Option<Goal>,
}

#[derive(Default)]
struct SeriesWriter {
    /// The points from this one on are in `pending`. The last stays there, since the next may replace it.
    written: u64,
    pending: Vec<Point>,
    is_dirty: bool,
    /// Set if the series has the goal's name.
    for_goal: Option<GoalSeries>,
}

impl SeriesWriters {
    /// Series that an earlier agent began keep their numbers.
    pub(super) fn open(folder: &Path, redactor: Redactor, goal: Option<Goal>) -> Self {
        let mut numbers = SeriesNumbers::new(redactor);
        let index = fs::read_to_string(folder.join(INDEX_FILE)).unwrap_or_default();
        for key in index.lines().map_while(|line| serde_json::from_str::<SeriesKey>(line).ok()) {
            numbers.number_as_stored(&key.name, key.from_file);
        }
        let series = numbers.keys().iter().map(|_| SeriesWriter::default()).collect();
        Self { folder: folder.into(), numbers, series, indexed: 0, buffered: 0, goal }
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        self.numbers.warning()
    }

    /// Returns the last point of the loss's series, if a file supplies that series in place of the log.
    ///
    /// The readers give their losses without names, so a series that is not called `loss` is known by its last value.
    pub(super) fn loss_from_file(&self, in_log: Option<Number>, in_files: Option<Number>) -> Option<Number> {
        let last = |number: Option<usize>| Some(self.series[number?].pending.last()?.value);
        let is_the_loss = |name: &str, series: SeriesOfName| {
            let has_the_value = last(series.from_log) == in_log || last(series.from_file) == in_files;
            let is_in_both = last(series.from_log).is_some() && last(series.from_file).is_some();
            name == "loss" || (is_in_both && has_the_value && name.contains("loss") && !is_held_out(name))
        };
        let losses = self.numbers.names().filter(|&(name, series)| is_the_loss(name, series));
        let (_, series) = losses.min_by_key(|&(name, _)| (name.len(), name))?;
        last(series.from_file)
    }

    /// Returns the series of the goal if that has a point, and whether it comes from a file.
    pub(super) fn goal_series(&self) -> Option<(&GoalSeries, bool)> {
        let name = self.goal.as_ref()?.find_in(self.numbers.names().map(|(name, _)| name))?;
        let (_, series) = self.numbers.names().find(|&(other, _)| other == name)?;
        let number = series.from_file.or(series.from_log)?;
        Some((self.series[number].for_goal.as_ref()?, series.from_file.is_some()))
    }

    /// After a flush, returns the number and name of each series that counts, and how many of its points will stay as
    /// they are. Without `now`, all of them will.
    pub(super) fn settled(&self, now: Option<Timestamp>) -> impl Iterator<Item = (usize, &str, u64)> {
        self.numbers.names().filter_map(move |(name, series)| {
            let number = series.from_file.or(series.from_log)?;
            let SeriesWriter { written, pending, .. } = &self.series[number];
            let has_last = pending.last().is_some_and(|last| now.is_none_or(|now| last.is_settled(now)));
            Some((number, name, written + u64::from(has_last)))
        })
    }

    pub(super) fn sink(&mut self, from_file: bool) -> impl Sink {
        move |name: &str, point: Point| {
            let Some(number) = self.numbers.number(name, from_file) else { return };
            self.series.resize_with(self.numbers.keys().len(), SeriesWriter::default);
            let series = &mut self.series[number];
            if let Some(goal) = &self.goal {
                if series.pending.is_empty() && goal.matches(name) {
                    series.for_goal = Some(GoalSeries::default());
                }
                if let Some(for_goal) = &mut series.for_goal {
                    for_goal.push(point, goal);
                }
            }
            series.pending.pop_if(|last| point.replaces(*last));
            series.pending.push(point);
            series.is_dirty = true;
            self.buffered += 1;
            if self.buffered >= MAX_BUFFERED_POINTS {
                self.flush();
            }
        }
    }

    /// Points that do not fit on the disk are dropped, and leave a hole that readers pass over.
    pub(super) fn flush(&mut self) {
        for (number, series) in self.series.iter_mut().enumerate().filter(|(_, series)| series.is_dirty) {
            let records: Vec<_> = series.pending.iter().map(|point| point.encode()).collect();
            let path = self.folder.join(series_file(number));
            if let Err(error) = write_at(&path, records.as_flattened(), series.written * Point::SIZE as u64) {
                tracing::debug!("cannot write {}: {error}", path.display());
            }
            series.written += records.len() as u64 - 1;
            series.pending = Vec::from_iter(series.pending.last().copied());
            series.is_dirty = false;
        }
        self.buffered = 0;
        if self.indexed < self.series.len() {
            let index: String =
                self.numbers.keys().iter().filter_map(|key| Some(serde_json::to_string(key).ok()? + "\n")).collect();
            if write_at(&self.folder.join(INDEX_FILE), index.as_bytes(), 0).is_ok() {
                self.indexed = self.series.len();
            }
        }
    }
}

/// The cards' series are only appended to, since unlike the others they cannot be read again from the log.
#[expect(clippy::cast_precision_loss)]
pub(super) fn record_cards(folder: &Path, cards: &[CardSample]) {
    let own = cards.iter().filter_map(|card| match *card {
        CardSample::Own { memory, utilization, .. } => Some((utilization, memory)),
        CardSample::WrongCard { .. } => None,
    });
    let busy: Vec<_> = own.clone().filter_map(|(percent, _)| percent).map(f64::from).collect();
    let mean = (!busy.is_empty()).then(|| busy.iter().sum::<f64>() / busy.len() as f64);
    let values = [mean, own.filter_map(|(_, bytes)| bytes).max().map(|bytes| bytes as f64)];
    for ((_, file), value) in GPU_FILES.iter().zip(values) {
        let Some(value) = value else { continue };
        let path = folder.join(file);
        let point = Point { step: None, time: std::time::SystemTime::now().into(), value: Number(value) };
        let end = path.metadata().map_or(0, |file| file.len() - file.len() % Point::SIZE as u64);
        if let Err(error) = write_at(&path, &point.encode(), end) {
            tracing::debug!("cannot write {}: {error}", path.display());
        }
    }
}

fn write_at(path: &Path, bytes: &[u8], offset: u64) -> io::Result<()> {
    File::options().write(true).create(true).truncate(false).open(path)?.write_all_at(bytes, offset)
}
