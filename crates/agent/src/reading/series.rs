//! Writing metrics to the attempt's folder: see [`trainyard_formats::series`].

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use trainyard_formats::series::{GPU_FILES, INDEX_FILE, Point, SeriesKey, series_file};
use trainyard_model::Timestamp;
use trainyard_model::metrics::{MAX_NAME, MAX_NAMES, Number};
use trainyard_model::redact::Redactor;
use trainyard_trainlog::Sink;

use super::CardSample;

/// This limit is for all series together.
const MAX_BUFFERED_POINTS: usize = 32 * 1024;

pub(super) struct SeriesWriters {
    folder: PathBuf,
    series: Vec<SeriesWriter>,
    /// For each name, the index of its series from the log, and of that from files.
    numbers: HashMap<String, [Option<usize>; 2]>,
    /// How many of the series the index file lists.
    indexed: usize,
    buffered: usize,
    is_full: bool,
    redactor: Redactor,
}

struct SeriesWriter {
    key: SeriesKey,
    /// The points from this one on are in `pending`. The last stays there, since the next may replace it.
    written: u64,
    pending: Vec<Point>,
    is_dirty: bool,
}

impl SeriesWriters {
    /// Series that an earlier agent began keep their numbers.
    pub(super) fn open(folder: &Path, redactor: Redactor) -> Self {
        let mut files = Self {
            folder: folder.into(),
            series: Vec::new(),
            numbers: HashMap::new(),
            indexed: 0,
            buffered: 0,
            is_full: false,
            redactor,
        };
        let index = fs::read_to_string(folder.join(INDEX_FILE)).unwrap_or_default();
        for key in index.lines().map_while(|line| serde_json::from_str::<SeriesKey>(line).ok()) {
            files.number(&key.name, key.from_file);
        }
        files
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// After a flush, returns the number and name of each series that counts, and how many of its points will stay as
    /// they are. Without `now`, all of them will.
    pub(super) fn settled(&self, now: Option<Timestamp>) -> impl Iterator<Item = (usize, &str, u64)> {
        self.numbers.iter().filter_map(move |(name, &[from_log, from_file])| {
            let number = from_file.or(from_log)?;
            let SeriesWriter { written, pending, .. } = &self.series[number];
            let has_last = pending.last().is_some_and(|last| now.is_none_or(|now| last.is_settled(now)));
            Some((number, name.as_str(), written + u64::from(has_last)))
        })
    }

    pub(super) fn sink(&mut self, from_file: bool) -> impl Sink {
        move |name: &str, point: Point| {
            // Names go to trackers and notifications. One that has a series has been looked at before.
            let name = if self.numbers.contains_key(name) { name.into() } else { self.redactor.hide(name) };
            let Some(number) = self.number(&name[..name.floor_char_boundary(MAX_NAME)], from_file) else {
                return;
            };
            let series = &mut self.series[number];
            series.pending.pop_if(|last| last.step.is_some() && last.step == point.step);
            series.pending.push(point);
            series.is_dirty = true;
            self.buffered += 1;
            if self.buffered >= MAX_BUFFERED_POINTS {
                self.flush();
            }
        }
    }

    /// Returns the number of a series, and begins it if it is new and there is room.
    fn number(&mut self, name: &str, from_file: bool) -> Option<usize> {
        match self.numbers.get(name).map(|numbers| numbers[usize::from(from_file)]) {
            Some(Some(number)) => return Some(number),
            None if self.numbers.len() == MAX_NAMES => {
                self.is_full = true;
                return None;
            }
            _ => {}
        }
        let key = SeriesKey { name: name.to_owned(), from_file };
        self.series.push(SeriesWriter { key, written: 0, pending: Vec::new(), is_dirty: false });
        Some(*self.numbers.entry(name.to_owned()).or_default()[usize::from(from_file)].insert(self.series.len() - 1))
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
                self.series.iter().filter_map(|series| Some(serde_json::to_string(&series.key).ok()? + "\n")).collect();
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
