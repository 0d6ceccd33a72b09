//! Reading the series of a job's attempts. A series is streamed, so memory stays flat however long it is.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;

use trainyard_formats::series::{INDEX_FILE, Point, SeriesKey, series_file};
use trainyard_model::AttemptId;
use trainyard_model::metrics::{MAX_NAMES, Sample, Series};

use super::Logs;

const BLOCK: u64 = 4096;

/// For each name, the number of its series in each attempt that has one.
pub(crate) struct Catalogue {
    logs: Logs,
    series: BTreeMap<String, BTreeMap<u32, (AttemptId, usize)>>,
}

/// One metric, as the files of the attempts in order, each with how many points it has.
pub(crate) struct Parts(Vec<(u32, File, u64)>);

impl Catalogue {
    pub(crate) fn read(logs: Logs, attempts: &[AttemptId]) -> io::Result<Self> {
        let mut series = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (attempt, &id) in (1..).zip(attempts) {
            let index = logs.open(id, INDEX_FILE)?.map(io::read_to_string).transpose()?.unwrap_or_default();
            let keys = index.lines().map_while(|line| serde_json::from_str::<SeriesKey>(line).ok());
            for (number, key) in keys.enumerate() {
                if series.len() < MAX_NAMES || series.contains_key(&key.name) {
                    let place = series.entry(key.name).or_default().entry(attempt).or_insert((id, number));
                    if key.from_file {
                        *place = (id, number);
                    }
                }
            }
        }
        Ok(Self { logs, series })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.series.keys()
    }

    /// Each attempt's part of each metric by itself, with the attempt's id and the number of its series.
    pub(crate) fn parts(&self) -> impl Iterator<Item = io::Result<(&String, (AttemptId, usize), Parts)>> {
        let all = self.series.iter().flat_map(|(name, parts)| parts.iter().map(move |part| (name, part)));
        all.map(|(name, (&attempt, &(id, number)))| {
            Ok((name, (id, number), Parts(part(&self.logs, attempt, id, &series_file(number))?.into_iter().collect())))
        })
    }

    /// Without points.
    pub(crate) fn summaries(&self) -> io::Result<Vec<Series>> {
        self.names()
            .filter_map(|name| self.open(name).and_then(|parts| parts.summarise(name, 0, None)).transpose())
            .collect()
    }

    pub(crate) fn open(&self, name: &str) -> io::Result<Parts> {
        let mut parts = Vec::new();
        for (&attempt, &(id, number)) in self.series.get(name).into_iter().flatten() {
            parts.extend(part(&self.logs, attempt, id, &series_file(number))?);
        }
        Ok(Parts(parts))
    }
}

fn part(logs: &Logs, attempt: u32, id: AttemptId, name: &str) -> io::Result<Option<(u32, File, u64)>> {
    let Some(file) = logs.open(id, name)? else { return Ok(None) };
    let count = file.metadata()?.len() / Point::SIZE as u64;
    Ok(Some((attempt, file, count)))
}

impl Parts {
    /// Of a file that each attempt may have.
    pub(crate) fn in_file(logs: &Logs, attempts: &[AttemptId], name: &str) -> io::Result<Self> {
        (1..)
            .zip(attempts)
            .filter_map(|(number, &id)| part(logs, number, id, name).transpose())
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.iter().map(|(_, _, count)| count).sum()
    }

    /// Gives `each` up to `limit` points, after the first `skip`.
    pub(crate) fn scan(&self, mut skip: u64, mut limit: u64, mut each: impl FnMut(Sample)) -> io::Result<()> {
        for (attempt, file, count) in &self.0 {
            let mut at = skip.min(*count);
            skip -= at;
            while let length @ 1.. = (count - at).min(limit).min(BLOCK) {
                let mut block = vec![[0; Point::SIZE]; usize::try_from(length).unwrap_or(0)];
                file.read_exact_at(block.as_flattened_mut(), at * Point::SIZE as u64)?;
                // All zeros is a hole that a full disk left.
                for Point { step, time, value } in
                    block.iter().filter(|record| **record != [0; Point::SIZE]).map(Point::decode)
                {
                    each(Sample { attempt: *attempt, step, time, value });
                }
                (at, limit) = (at + length, limit - length);
            }
        }
        Ok(())
    }

    /// Thins the series to about `points`. The lowest and the highest of each stretch stay, so that no spike is lost.
    pub(crate) fn summarise(
        &self,
        name: &str,
        points: u32,
        steps: Option<&RangeInclusive<u64>>,
    ) -> io::Result<Option<Series>> {
        let counts = |sample: &Sample| steps.zip(sample.step).is_none_or(|(steps, step)| steps.contains(&step));
        let mut count = self.count();
        if steps.is_some() {
            let all = std::mem::take(&mut count);
            self.scan(0, all, |sample| count += u64::from(counts(&sample)))?;
        }
        let stretch = if count <= points.into() { 1 } else { count.div_ceil(u64::from(points / 2).max(1)) };
        let mut extremes: Vec<[(u64, Sample); 2]> = Vec::new();
        let (mut at, mut last, mut min, mut max) = (0, None, f64::INFINITY, f64::NEG_INFINITY);
        self.scan(0, self.count(), |sample| {
            if !counts(&sample) {
                return;
            }
            let value = sample.value.0;
            match extremes.last_mut().filter(|_| at % stretch > 0) {
                Some([low, _]) if value < low.1.value.0 || low.1.value.0.is_nan() => *low = (at, sample),
                Some([_, high]) if value > high.1.value.0 || value.is_nan() => *high = (at, sample),
                Some(_) => {}
                None => extremes.push([(at, sample); 2]),
            }
            if value.is_finite() {
                (min, max) = (min.min(value), max.max(value));
            }
            (last, at) = (Some((at, sample)), at + 1);
        })?;

        let kept: BTreeMap<_, _> = extremes.into_iter().flatten().chain(last).filter(|_| points > 0).collect();
        let (min, max) = (min <= max).then_some((min, max)).unzip();
        Ok(last.map(|(_, last)| Series {
            name: name.to_owned(),
            count,
            last: last.value,
            min,
            max,
            points: kept.into_values().collect(),
        }))
    }
}
