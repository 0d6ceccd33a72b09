//! From one attempt's files to its progress and warnings, and in the end to its final report.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use trainyard_formats::artifact::{self, Inventory};
use trainyard_model::job::{Ending, Exit, Failure, FailurePhase, Start, StopOn};
use trainyard_model::manifest::Fact;
use trainyard_model::reading::{AttemptReading, FinalReport, Progress};
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Program, Spec, Tracker};
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{Timestamp, Warning, WarningKind, some_of};
use trainyard_supervisor::{Folder, outputs};
use trainyard_trainlog::{FileReader, Hints, LogReader};

use super::goal::GoalReader;
use super::hang::HangReader;
use super::manifest;
use super::series::{self, SeriesWriters};
use super::sources::{FeedSource, LogSource};
use super::tensorboard::EventFileWriter;
use super::watchdog::{CardSample, Watchdog};

/// The latest [`AttemptReading`]. It is shown while a new agent catches up, and carries the GPU samples over to that.
const SNAPSHOT_FILE: &str = "reading.json";
const MAX_EXPECTED_OUTPUTS: usize = 100;
/// The log is read in turns of this length at its end, and the series are flushed after each.
const FINAL_READ_TURN: Duration = Duration::from_millis(300);
/// A reader holds this while it has a whole assignment or inventory in memory, since hundreds of jobs may begin or end
/// together. It has the last reader's redactor, so that the jobs of a sweep share one copy of their secrets.
static LOADING: Mutex<Option<Redactor>> = Mutex::new(None);

pub(crate) fn snapshot(folder: &Path) -> AttemptReading {
    read_json_or_default(&folder.join(SNAPSHOT_FILE))
}

fn read_json_or_default<T: Default + serde::de::DeserializeOwned>(path: &Path) -> T {
    fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Keeps enough to write into the output folder, without the command and the inherited variables, which may be large.
fn without_command(mut assignment: Assignment) -> Assignment {
    assignment.spec.program = Program::Command(Vec::new());
    assignment.origin = None;
    assignment.generated.clear();
    assignment
}

pub(super) struct AttemptReader {
    folder: PathBuf,
    /// The same folder, if the job has checkpoints that its supervisor watches.
    saves_folder: Option<Folder>,
    log_source: LogSource,
    log: LogReader,
    feed_source: FeedSource,
    feed: FileReader,
    series: SeriesWriters,
    goal: Option<GoalReader>,
    tensorboard: Option<EventFileWriter>,
    watchdog: Watchdog,
    hangs: HangReader,
    /// The job's output goes to a terminal, so its log is always silent.
    is_shell: bool,
    stops_on_nan: bool,
    redactor: Redactor,
    last_reading: AttemptReading,
}

impl AttemptReader {
    pub(super) fn open(folder: PathBuf, start: &Start) -> Self {
        let last_reading = snapshot(&folder);
        let mut loading = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        let assignment = Folder::open(&folder).and_then(|it| it.assignment()).ok();
        let redactor = assignment.as_ref().map(Redactor::of).unwrap_or_default();
        let redactor = loading.take().filter(|last| *last == redactor).unwrap_or(redactor);
        *loading = Some(redactor.clone());

        let spec = assignment.as_ref().map(|it| &it.spec);
        let hints = spec.map(|spec| Hints::new(spec, redactor.clone())).unwrap_or_default();
        let is_shell = spec.is_some_and(Spec::is_interactive);
        let stops_on_nan = spec.is_some_and(|spec| spec.stop_on == Some(StopOn::Nan));
        let goal = spec.and_then(|spec| spec.goal.clone());
        let has_checkpoints = spec.is_some_and(|spec| spec.checkpoint.is_some());
        let tracked = assignment.filter(|it| it.spec.tracked_by(Tracker::Tensorboard).is_some());
        Self {
            saves_folder: has_checkpoints.then(|| Folder::open(&folder).ok()).flatten(),
            feed_source: FeedSource::new(&folder),
            feed: FileReader::new(hints.total_steps),
            log_source: LogSource::new(&folder, start.log_offset),
            log: LogReader::new(hints),
            series: SeriesWriters::open(&folder, redactor.clone(), goal.clone()),
            goal: goal.map(GoalReader::new),
            tensorboard: tracked.map(|assignment| EventFileWriter::new(without_command(assignment), start.clone())),
            watchdog: Watchdog::new(start.at, &last_reading),
            hangs: HangReader::new(folder.clone(), redactor.clone()),
            is_shell,
            stops_on_nan,
            redactor,
            folder,
            last_reading,
        }
    }

    pub(super) fn record_cards(&mut self, samples: &[CardSample], idle_after: Duration) {
        self.watchdog.sample(samples, idle_after);
        series::record_cards(&self.folder, samples);
    }

    /// Returns whether it has reached the end of the files before `deadline`.
    pub(super) fn read_until(&mut self, deadline: Instant) -> bool {
        loop {
            let from_log = self.log_source.next(|bytes, time| self.log.feed(bytes, time, &mut self.series.sink(false)));
            let from_feed = self.feed_source.next(&mut self.feed, &mut self.series.sink(true));
            let is_caught_up = !(from_log || from_feed);
            if is_caught_up || Instant::now() >= deadline {
                self.flush(false);
                return is_caught_up;
            }
        }
    }

    fn flush(&mut self, is_over: bool) {
        self.series.flush();
        if let Some(tensorboard) = &mut self.tensorboard {
            tensorboard.update(&self.folder, &self.series, is_over);
        }
    }

    pub(super) fn changed_reading(&mut self) -> Option<AttemptReading> {
        // What has been read so far is older than the snapshot.
        if self.log_source.is_rereading() || self.feed_source.is_rereading() {
            return None;
        }
        let mut reading = self.lasting_reading();
        let steps = [self.log.step_rhythm(), self.feed.step_rhythm()];
        reading.warnings.extend(self.watchdog.warnings(self.log.output_rhythm(), steps, &reading.progress));
        reading.warnings.extend(self.missing_goal(&reading.progress, Some(SystemTime::now().into())));
        if self.is_shell {
            reading.warnings.retain(|warning| warning.kind != WarningKind::Stalled);
        }
        if is_stalled(&reading) {
            reading.progress.eta_s = None;
        }
        reading.hang = self.hangs.follow(is_stalled(&reading), Instant::now());
        if self.hangs.is_pending(Instant::now()) && !is_stalled(&self.last_reading) {
            reading.warnings.retain(|warning| warning.kind != WarningKind::Stalled);
        }
        if reading == self.last_reading {
            return None;
        }
        if reading.divergence.is_some() != self.last_reading.divergence.is_some()
            && let Err(error) = Folder::open(&self.folder).and_then(|it| it.set_diverged(reading.divergence.is_some()))
        {
            tracing::warn!("cannot tell the supervisor whether its job has diverged: {error}");
        }
        self.last_reading = reading.clone();
        if let Err(error) = self.save_snapshot() {
            tracing::debug!("cannot save the reading: {error}");
        }
        Some(reading)
    }

    /// The file is overwritten in place, since replacing one makes ext4 write it out at once.
    fn save_snapshot(&self) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(self.folder.join(SNAPSHOT_FILE))?;
        let width = usize::try_from(file.metadata()?.len()).unwrap_or(0).min(u16::MAX.into());
        // Stacks may be longer than that, and a new agent asks for them again.
        let snapshot = AttemptReading { hang: None, ..self.last_reading.clone() };
        file.write_all_at(format!("{:<width$}", serde_json::to_string(&snapshot)?).as_bytes(), 0)
    }

    /// Returns the reading with only those warnings that outlast the run.
    fn lasting_reading(&mut self) -> AttemptReading {
        let mut sources = [self.log.progress(), self.feed.progress()];
        // A file's series replaces the log's of the same name, and the loss that is shown must be its last point.
        let filed_loss = self.series.loss_from_file(sources[0].loss, sources[1].loss);
        if self.prefers_metrics_files() {
            sources.reverse();
        }
        let [first, second] = sources;
        let freshest_loss = first.loss.or(second.loss);
        let progress = Progress { loss: filed_loss.or(freshest_loss), epoch: first.epoch.or(second.epoch), ..first };

        let mut warnings = Vec::from_iter(self.watchdog.wrong_gpu());
        warnings.extend(self.tensorboard.as_ref().and_then(EventFileWriter::warning));
        if let Some(loss) = freshest_loss.into_iter().chain(filed_loss).find(|loss| !loss.0.is_finite()) {
            warnings.push(Warning::new(WarningKind::LossNotFinite, format!("the loss is {loss}")));
        }
        if let Some(problem) = self.feed.problem() {
            warnings.push(Warning::new(WarningKind::BadMetrics, format!("skipped part of {problem}")));
        }
        warnings.extend(self.series.warning());
        let warnings = warnings.into_iter().map(|warning| self.redactor.redact(warning).into_inner()).collect();
        let goal = self.goal.as_mut().and_then(|goal| goal.curve(&self.series, &self.log, &self.feed));
        let saves = self.saves_folder.as_ref().and_then(Folder::saves).unwrap_or(self.last_reading.saves);
        let divergence = self.log.divergence(&self.feed).filter(|_| self.stops_on_nan);
        AttemptReading { progress, warnings, gpu_usage: self.watchdog.gpu_usage(), goal, divergence, saves, hang: None }
    }

    fn missing_goal(&self, progress: &Progress, now: Option<Timestamp>) -> Option<Warning> {
        let warning = self.goal.as_ref()?.missing(&self.series, progress.fraction, now)?;
        Some(self.redactor.redact(warning).into_inner())
    }

    /// The log is fresher than files, which are flushed now and then, so it goes first if it says as much.
    fn prefers_metrics_files(&self) -> bool {
        let knowledge =
            |progress: Progress| (progress.step.is_some() && progress.total_steps.is_some(), progress.step.is_some());
        knowledge(self.feed.progress()) > knowledge(self.log.progress())
    }
}

/// The end of an attempt.
impl AttemptReader {
    /// Reads the rest, leaves the manifest in the output folder, and returns the attempt's final report.
    pub(super) fn finish(mut self, report: AttemptReport) -> Box<FinalReport> {
        while report.start.is_some() && !self.read_until(Instant::now() + FINAL_READ_TURN) {}
        self.log.finish(&mut self.series.sink(false));
        self.feed.finish(SystemTime::now().into(), &mut self.series.sink(true));
        self.flush(true);

        let loading = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        let inventory: Inventory = read_json_or_default(&self.folder.join(artifact::ARTIFACTS_FILE));
        let folder = Folder::open(&self.folder).ok();
        let facts = folder.as_ref().map(Folder::facts).unwrap_or_default();
        let final_report = Box::new(FinalReport {
            reading: self.final_reading(&report, &inventory),
            cause: self.cause_of_failure(&report),
            outputs: inventory.files.iter().filter(|file| file.expected).take(MAX_EXPECTED_OUTPUTS).cloned().collect(),
            cache: facts
                .iter()
                .filter_map(|fact| if let Fact::Cache(look) = fact { Some(*look) } else { None })
                .collect(),
            crowded_by: None,
        });
        let Some(assignment) = folder.and_then(|folder| folder.assignment().ok()) else { return final_report };
        let is_unstarted = matches!(report.ending, Some(Ending::Unstartable { .. }));
        let manifest = manifest::render(&assignment, facts, inventory, report, &final_report, &self.redactor);
        let assignment = without_command(assignment);
        // The output folder may be on a mount that does not answer.
        drop(loading);
        // The server has all that the manifest says, so a full disk loses nothing.
        if let Some(manifest) = manifest
            && let Err(error) = outputs::leave_manifest(&assignment, is_unstarted, manifest.as_bytes())
        {
            tracing::debug!("cannot write the manifest: {error}");
        }
        final_report
    }

    fn final_reading(&mut self, report: &AttemptReport, inventory: &Inventory) -> AttemptReading {
        let mut reading = self.lasting_reading();
        reading.progress.eta_s = None;
        reading.hang = self.hangs.at_end(exit_of(report), Instant::now());
        let is_short = if self.prefers_metrics_files() { self.feed.is_short() } else { self.log.is_short() };
        let has_succeeded = exit_of(report).is_some_and(|exit| exit.failure().is_none());
        let now = (!has_succeeded).then(|| SystemTime::now().into());
        reading.warnings.extend(self.missing_goal(&reading.progress, now));
        if is_short && has_succeeded {
            let summary = format!("it exited 0 at {}", reading.progress.place());
            reading.warnings.push(Warning::new(WarningKind::EndedEarly, summary));
        }
        if !inventory.overwritten.is_empty() {
            let paths = some_of(&inventory.overwritten);
            let summary = format!("something else has written {paths} too, so that is not among its artifacts");
            let advice = "; have the job write to {{output_dir}}";
            reading.warnings.push(Warning::new(WarningKind::SharedFile, summary + advice));
        }
        reading
    }

    fn cause_of_failure(&mut self, report: &AttemptReport) -> Option<Failure> {
        if let Some(Ending::Unstartable { cause, summary }) = &report.ending {
            let failure = Failure {
                log: self.log_source.last_lines(),
                ..Failure::new(cause.clone(), summary, FailurePhase::Preparing)
            };
            return Some(self.redactor.redact(failure).into_inner());
        }
        exit_of(report).filter(|exit| exit.failure().is_some()).map(|exit| self.log.explain(exit))
    }
}

fn is_stalled(reading: &AttemptReading) -> bool {
    reading.warnings.iter().any(|warning| warning.kind == WarningKind::Stalled)
}

fn exit_of(report: &AttemptReport) -> Option<&Exit> {
    if let Some(Ending::Exited(exit)) = &report.ending { Some(exit) } else { None }
}
