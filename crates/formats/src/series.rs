//! The files that hold an attempt's metrics: an index of names, and one file of fixed-size [`Point`]s for each series.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use trainyard_model::metrics::{MAX_NAME, MAX_NAMES, Number};
use trainyard_model::redact::Redactor;
use trainyard_model::{Timestamp, Warning, WarningKind};

/// A line of JSON for each [`SeriesKey`]. The series of line N, from 0, is in [`series_file`].
pub const INDEX_FILE: &str = "series";

/// The names and files of the series that sample an attempt's GPUs: their mean utilization in percent, and the bytes in
/// use on the fullest.
pub const GPU_FILES: [(&str, &str); 2] = [("utilization", "gpu.utilization"), ("memory", "gpu.memory")];

pub fn series_file(number: usize) -> String {
    format!("series.{number}")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeriesKey {
    pub name: String,
    /// Whether the series comes from one of the job's files. Those have more digits than the log, so they are
    /// preferred.
    pub from_file: bool,
}

/// Gives each series of an attempt its number, from 0 and in the order in which they begin.
pub struct SeriesNumbers {
    keys: Vec<SeriesKey>,
    by_name: HashMap<String, SeriesOfName>,
    is_full: bool,
    redactor: Redactor,
}

/// The numbers of the series that share a name.
#[derive(Clone, Copy, Debug, Default)]
pub struct SeriesOfName {
    pub from_log: Option<usize>,
    pub from_file: Option<usize>,
}

impl SeriesNumbers {
    pub fn new(redactor: Redactor) -> Self {
        Self { keys: Vec::new(), by_name: HashMap::new(), is_full: false, redactor }
    }

    /// Returns the number of the series for a name that has been read. A new name begins one if there is room.
    pub fn number(&mut self, name: &str, from_file: bool) -> Option<usize> {
        // Names go to trackers and notifications. One that has a series has been looked at before.
        let name = if self.by_name.contains_key(name) { name.into() } else { self.redactor.hide(name) };
        self.number_as_stored(&name[..name.floor_char_boundary(MAX_NAME)], from_file)
    }

    /// As [`Self::number`], for a name from an index file, which has been cleared of secrets and cut.
    pub fn number_as_stored(&mut self, name: &str, from_file: bool) -> Option<usize> {
        match self.by_name.get(name).map(|known| if from_file { known.from_file } else { known.from_log }) {
            Some(Some(number)) => return Some(number),
            None if self.by_name.len() == MAX_NAMES => {
                self.is_full = true;
                return None;
            }
            _ => {}
        }
        let number = self.keys.len();
        self.keys.push(SeriesKey { name: name.to_owned(), from_file });
        let known = self.by_name.entry(name.to_owned()).or_default();
        if from_file {
            known.from_file = Some(number);
        } else {
            known.from_log = Some(number);
        }
        Some(number)
    }

    /// The key of each series, by its number.
    pub fn keys(&self) -> &[SeriesKey] {
        &self.keys
    }

    pub fn names(&self) -> impl Iterator<Item = (&str, SeriesOfName)> {
        self.by_name.iter().map(|(name, series)| (name.as_str(), *series))
    }

    /// Returns a warning if a name has been dropped for lack of room.
    pub fn warning(&self) -> Option<Warning> {
        let summary = || format!("only the first {MAX_NAMES} metrics are kept");
        self.is_full.then(|| Warning::new(WarningKind::TooManyMetrics, summary()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Counted through all epochs. Absent where the run shows no counter.
    pub step: Option<u64>,
    pub time: Timestamp,
    pub value: Number,
}

impl Point {
    pub const SIZE: usize = 24;

    /// Whether this point takes the place of the last of its series. Of the points at one step, the last stands.
    pub fn replaces(self, last: Self) -> bool {
        self.step.is_some() && self.step == last.step
    }

    /// The last point of a series may yet be replaced by another of its step, but hardly after some seconds.
    pub fn is_settled(self, now: Timestamp) -> bool {
        self.step.is_none() || now.0 - self.time.0 > 3000
    }

    pub fn encode(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let words = [self.step.unwrap_or(u64::MAX), self.time.0.cast_unsigned(), self.value.0.to_bits()];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> Self {
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        let step = Some(word(0)).filter(|&step| step != u64::MAX);
        Self { step, time: Timestamp(word(1).cast_signed()), value: Number(f64::from_bits(word(2))) }
    }
}
