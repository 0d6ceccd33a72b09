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

const POINTS_PER_READ: u64 = 4096;

/// The attempts of one run, job by job. Each job after the first goes on from a checkpoint of the one before.
pub(crate) struct RunAttempts(pub(crate) Vec<Vec<AttemptId>>);

impl From<Vec<AttemptId>> for RunAttempts {
    fn from(of_one_job: Vec<AttemptId>) -> Self {
        Self(vec![of_one_job])
    }
}

/// Which metrics a job has, and where.
pub(crate) struct SeriesIndex {
    logs: Logs,
    /// For each metric, its file in each attempt that has one, by the attempt's number.
    by_name: BTreeMap<String, BTreeMap<u32, SeriesLocation>>,
    /// For each job, where it has taken up the metrics of those before it.
    handovers: Vec<Vec<Handover>>,
}

/// Where a resume has gone on with one metric.
#[derive(Clone, Copy)]
struct Handover {
    first_step: u64,
    /// A metric that has come further than this counts something else, such as steps where this one counts epochs.
    reach: u64,
}

/// Where one attempt has one metric.
#[derive(Clone, Copy)]
pub(crate) struct SeriesLocation {
    pub(crate) attempt: AttemptId,
    /// The number of the series within its attempt, which names its file.
    pub(crate) series: usize,
    /// The place of the attempt's job in its chain of resumes.
    job: usize,
}

/// One metric, as its files in the order of their attempts.
pub(crate) struct SeriesFiles(Vec<SeriesFile>);

struct SeriesFile {
    attempt_number: u32,
    file: File,
    points: u64,
}

impl SeriesIndex {
    pub(crate) fn read(logs: Logs, RunAttempts(by_job): &RunAttempts) -> io::Result<Self> {
        let mut by_name = BTreeMap::<_, BTreeMap<_, _>>::new();
        let attempts = by_job.iter().enumerate().flat_map(|(job, ids)| ids.iter().map(move |&id| (job, id)));
        for (attempt_number, (job, attempt)) in (1..).zip(attempts) {
            let Some(index) = logs.open(attempt, INDEX_FILE)? else { continue };
            let index = io::read_to_string(index)?;
            let keys = index.lines().map_while(|line| serde_json::from_str::<SeriesKey>(line).ok());
            for (series, key) in keys.enumerate() {
                if by_name.len() >= MAX_NAMES && !by_name.contains_key(&key.name) {
                    continue;
                }
                // A series from the job's own metrics file replaces one of the same name from its log.
                let locations = by_name.entry(key.name).or_default();
                if key.from_file || !locations.contains_key(&attempt_number) {
                    locations.insert(attempt_number, SeriesLocation { attempt, series, job });
                }
            }
        }
        let mut index = Self { logs, by_name, handovers: vec![Vec::new()] };
        for job in 1..by_job.len() {
            let handovers = index.names().filter_map(|name| index.handover(name, job).transpose());
            let handovers = handovers.collect::<io::Result<_>>()?;
            index.handovers.push(handovers);
        }
        Ok(index)
    }

    /// Returns `None` unless `job` continues the metric. If no old point comes before its first, it may count anew.
    fn handover(&self, name: &str, job: usize) -> io::Result<Option<Handover>> {
        let own = self.open_share(name, job)?;
        let Some(first_step) = own.iter().find_map(|file| file.first_step().transpose()).transpose()? else {
            return Ok(None);
        };
        let earlier = self.open_jobs(name, job)?;
        let Some(last_step) = earlier.last_step()? else { return Ok(None) };
        for file in &earlier.0 {
            if file.points_before(first_step)? > 0 {
                return Ok(Some(Handover { first_step, reach: last_step.max(first_step).saturating_mul(2) }));
            }
        }
        Ok(None)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.by_name.keys()
    }

    /// Opens each attempt's share of each metric by itself.
    pub(crate) fn open_each(&self) -> impl Iterator<Item = io::Result<(&String, SeriesLocation, SeriesFiles)>> {
        let all = self.by_name.iter().flat_map(|(name, locations)| locations.iter().map(move |found| (name, found)));
        all.map(|(name, (&attempt_number, &location))| {
            let file = self.open_file(attempt_number, location)?;
            Ok((name, location, SeriesFiles(file.into_iter().collect())))
        })
    }

    /// Returns the summary of each metric, without its points.
    pub(crate) fn summaries(&self) -> io::Result<Vec<Series>> {
        let mut summaries = Vec::new();
        for name in self.names() {
            summaries.extend(self.open(name)?.summarise(name, 0, None)?);
        }
        Ok(summaries)
    }

    pub(crate) fn open(&self, name: &str) -> io::Result<SeriesFiles> {
        self.open_jobs(name, self.handovers.len())
    }

    /// The metric through the first `count` jobs. Each resume cuts it at the first step at which that has reported anything,
    /// since the model that gave the later points is gone.
    fn open_jobs(&self, name: &str, count: usize) -> io::Result<SeriesFiles> {
        let mut files = SeriesFiles(Vec::new());
        for (job, handovers) in self.handovers.iter().enumerate().take(count) {
            if let Some(last_step) = files.last_step()?
                && let Some(cut) = handovers.iter().filter(|it| last_step <= it.reach).map(|it| it.first_step).min()
            {
                files.end_before(cut)?;
            }
            files.0.extend(self.open_share(name, job)?);
        }
        Ok(files)
    }

    /// The metric's files in the attempts of one job.
    fn open_share(&self, name: &str, job: usize) -> io::Result<Vec<SeriesFile>> {
        let locations = self.by_name.get(name).into_iter().flatten().filter(|(_, location)| location.job == job);
        locations.filter_map(|(&number, &location)| self.open_file(number, location).transpose()).collect()
    }

    fn open_file(&self, attempt_number: u32, location: SeriesLocation) -> io::Result<Option<SeriesFile>> {
        SeriesFile::open(&self.logs, attempt_number, location.attempt, &series_file(location.series))
    }
}

impl SeriesFile {
    fn open(logs: &Logs, attempt_number: u32, attempt: AttemptId, name: &str) -> io::Result<Option<Self>> {
        let Some(file) = logs.open(attempt, name)? else { return Ok(None) };
        let points = file.metadata()?.len() / Point::SIZE as u64;
        Ok(Some(Self { attempt_number, file, points }))
    }

    fn step_at(&self, position: u64) -> io::Result<Option<u64>> {
        let mut record = [0; Point::SIZE];
        self.file.read_exact_at(&mut record, position * Point::SIZE as u64)?;
        Ok(Point::decode(&record).step)
    }

    /// What an attempt measures before its first step does not count.
    fn first_step(&self) -> io::Result<Option<u64>> {
        let mut steps = (0..self.points.min(2)).map(|position| self.step_at(position));
        steps.find(|step| !matches!(step, Ok(Some(0)))).transpose().map(Option::flatten)
    }

    /// How many points come before `step`.
    fn points_before(&self, step: u64) -> io::Result<u64> {
        let mut unknown = 0..self.points;
        while !unknown.is_empty() {
            let middle = unknown.start.midpoint(unknown.end);
            if self.step_at(middle)?.is_none_or(|own| own < step) {
                unknown.start = middle + 1;
            } else {
                unknown.end = middle;
            }
        }
        Ok(unknown.start)
    }
}

impl SeriesFiles {
    fn last_step(&self) -> io::Result<Option<u64>> {
        let mut last = None;
        for file in self.0.iter().filter(|file| file.points > 0) {
            last = last.max(file.step_at(file.points - 1)?);
        }
        Ok(last)
    }

    /// Leaves out the points from `step` on.
    fn end_before(&mut self, step: u64) -> io::Result<()> {
        for file in &mut self.0 {
            file.points = file.points_before(step)?;
        }
        Ok(())
    }

    /// Opens the file with this name in each attempt that has it.
    pub(crate) fn open(logs: &Logs, attempts: &[AttemptId], name: &str) -> io::Result<Self> {
        let mut files = Vec::new();
        for (attempt_number, &attempt) in (1..).zip(attempts) {
            files.extend(SeriesFile::open(logs, attempt_number, attempt, name)?);
        }
        Ok(Self(files))
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.iter().map(|file| file.points).sum()
    }

    /// Gives `each` up to `limit` points, after the first `skip`.
    pub(crate) fn scan(&self, mut skip: u64, mut limit: u64, mut each: impl FnMut(Sample)) -> io::Result<()> {
        for SeriesFile { attempt_number, file, points } in &self.0 {
            let mut position = skip.min(*points);
            skip -= position;
            while let length @ 1.. = (points - position).min(limit).min(POINTS_PER_READ) {
                let mut records = vec![[0; Point::SIZE]; usize::try_from(length).unwrap_or(0)];
                file.read_exact_at(records.as_flattened_mut(), position * Point::SIZE as u64)?;
                // A record of all zeros is a hole that a full disk has left.
                for record in records.iter().filter(|record| **record != [0; Point::SIZE]) {
                    let Point { step, time, value } = Point::decode(record);
                    each(Sample { attempt: *attempt_number, step, time, value });
                }
                position += length;
                limit -= length;
            }
        }
        Ok(())
    }

    /// Summarises the points within `steps`, and thins them to about `points`. Returns `None` if there are none.
    pub(crate) fn summarise(
        &self,
        name: &str,
        points: u32,
        steps: Option<&RangeInclusive<u64>>,
    ) -> io::Result<Option<Series>> {
        let is_in_range = |sample: &Sample| steps.zip(sample.step).is_none_or(|(steps, step)| steps.contains(&step));
        let mut count = self.count();
        if steps.is_some() {
            count = 0;
            self.scan(0, self.count(), |sample| count += u64::from(is_in_range(&sample)))?;
        }
        let mut thinner = Downsampler::new(count, points);
        self.scan(0, self.count(), |sample| {
            if is_in_range(&sample) {
                thinner.add(sample);
            }
        })?;

        let Some((_, last)) = thinner.last else { return Ok(None) };
        let (min, max) = thinner.finite_range.unzip();
        let points = if points > 0 { thinner.into_points() } else { Vec::new() };
        Ok(Some(Series { name: name.to_owned(), count, last: last.value, min, max, points }))
    }
}

/// A sample with its position in the series.
type NumberedSample = (u64, Sample);

/// Cuts a series into buckets and keeps the lowest and the highest point of each, so that no spike is lost.
struct Downsampler {
    bucket_size: u64,
    /// The lowest and the highest point of each bucket so far.
    buckets: Vec<[NumberedSample; 2]>,
    last: Option<NumberedSample>,
    finite_range: Option<(f64, f64)>,
}

impl Downsampler {
    fn new(count: u64, points_wanted: u32) -> Self {
        let buckets = u64::from(points_wanted / 2).max(1);
        let bucket_size = if count <= points_wanted.into() { 1 } else { count.div_ceil(buckets) };
        Self { bucket_size, buckets: Vec::new(), last: None, finite_range: None }
    }

    fn add(&mut self, sample: Sample) {
        let position = self.last.map_or(0, |(last, _)| last + 1);
        let numbered = (position, sample);
        let value = sample.value.0;
        // NaN counts as the highest value, so that a run that has diverged shows it.
        match self.buckets.last_mut().filter(|_| !position.is_multiple_of(self.bucket_size)) {
            Some([low, _]) if value < low.1.value.0 || low.1.value.0.is_nan() => *low = numbered,
            Some([_, high]) if value > high.1.value.0 || value.is_nan() => *high = numbered,
            Some(_) => {}
            None => self.buckets.push([numbered; 2]),
        }
        if value.is_finite() {
            let (min, max) = self.finite_range.unwrap_or((value, value));
            self.finite_range = Some((min.min(value), max.max(value)));
        }
        self.last = Some(numbered);
    }

    /// Returns the kept points in their order. The last point of the series is always among them.
    fn into_points(self) -> Vec<Sample> {
        let kept: BTreeMap<_, _> = self.buckets.into_iter().flatten().chain(self.last).collect();
        kept.into_values().collect()
    }
}
