//! Reads an attempt's log and metrics as they grow, on a thread of its own, so that a flood holds up nothing else.
//!
//! The reading is a function of the folder's files alone. A new agent simply reads them again from the start, and
//! writes the same points to the same places: no gap, and no duplicate.

mod board;
mod manifest;
mod series;
mod sources;
mod vigil;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use board::Board;
use series::SeriesFiles;
use sources::{FeedSource, LogSource};
use trainyard_formats::artifact::{self, Inventory};
use trainyard_model::job::{Ending, Failure, Phase, Start};
use trainyard_model::manifest::Fact;
use trainyard_model::metrics::MAX_NAMES;
use trainyard_model::reading::{Account, Progress, Reading};
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Program, Spec, Tracker};
use trainyard_model::sync::{Assignment, AttemptReport};
use trainyard_model::{AttemptId, Warning, WarningKind, some_of};
use trainyard_supervisor::{Folder, outputs};
use trainyard_trainlog::{FileReader, Hints, LogReader};
pub(crate) use vigil::CardSample;
use vigil::Vigil;

use crate::{Event, Events, WorkDir};

const INTERVAL: Duration = Duration::from_millis(300);
/// The latest [`Reading`]. It is shown while a new agent catches up, and carries the GPU samples over to it.
const SNAPSHOT: &str = "reading.json";
const MAX_OUTPUTS: usize = 100;
/// Held while a reader has a whole assignment or inventory in memory. Hundreds of jobs may begin or end together.
/// It has the last reader's redactor, so that the jobs of a sweep or of one shell share one copy of their secrets.
static LOADING: Mutex<Option<Redactor>> = Mutex::new(None);

pub(crate) enum Message {
    Cards(Vec<CardSample>, Duration),
    Ended(Box<AttemptReport>),
}

pub(crate) fn snapshot(folder: &Path) -> Reading {
    fs::read(folder.join(SNAPSHOT)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// The thread sends readings as they change, and the account after [`Message::Ended`].
pub(crate) fn start(
    id: AttemptId,
    work_dir: &WorkDir,
    start: Start,
    events: Events,
) -> std::io::Result<mpsc::Sender<Message>> {
    let (sender, messages) = mpsc::channel();
    let (folder, pause, is_local) = (work_dir.attempt(id), work_dir.pace(INTERVAL), !work_dir.is_for_slurm);
    std::thread::Builder::new().spawn(move || {
        trainyard_supervisor::limits::give_way();
        let next = |pause| {
            let message = messages.recv_timeout(pause);
            // Under Slurm the ending itself has waited for that.
            if is_local && matches!(message, Ok(Message::Ended(_))) {
                let _ = Folder::open(&folder).and_then(|folder| folder.wait_for_inventory());
            }
            message
        };
        // Most short jobs end within the first wait, and are read once.
        let mut message = next(INTERVAL);
        let mut reader = Reader::open(folder.clone(), &start);
        loop {
            match message {
                Ok(Message::Ended(report)) => return drop(events.send(Event::Accounted(id, reader.conclude(*report)))),
                Ok(Message::Cards(cards, idle_after)) => {
                    reader.vigil.sample(&cards, idle_after);
                    series::record_cards(&reader.folder, &cards);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let caught_up = reader.advance(Instant::now() + INTERVAL);
            if let Some(reading) = reader.news() {
                let _ = events.send(Event::Read(id, reading.into()));
            }
            message = next(if caught_up { pause } else { Duration::ZERO });
        }
    })?;
    Ok(sender)
}

/// Enough to write into its output folder, without the command and the inherited variables, which may be large.
fn without_command(mut assignment: Assignment) -> Assignment {
    assignment.spec.program = Program::Command(Vec::new());
    assignment.origin = None;
    assignment.generated.clear();
    assignment
}

struct Reader {
    folder: PathBuf,
    log: (LogSource, LogReader),
    feed: (FeedSource, FileReader),
    series: SeriesFiles,
    board: Option<(Board, Assignment)>,
    vigil: Vigil,
    /// Its output goes to a terminal, so its log is always silent.
    is_shell: bool,
    redactor: Redactor,
    last: Reading,
}

impl Reader {
    fn open(folder: PathBuf, start: &Start) -> Self {
        let last = snapshot(&folder);
        let mut loading = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        let assignment = Folder::open(&folder).and_then(|it| it.assignment()).ok();
        let spec = assignment.as_ref().map(|it| &it.spec);
        let redactor = assignment.as_ref().map(Redactor::of).unwrap_or_default();
        let redactor = loading.take().filter(|last| *last == redactor).unwrap_or(redactor);
        *loading = Some(redactor.clone());
        let hints = spec.map(|spec| Hints::new(spec, redactor.clone())).unwrap_or_default();
        let is_shell = spec.is_some_and(Spec::is_interactive);
        let tracked = assignment.filter(|it| it.spec.tracked_by(Tracker::Tensorboard).is_some());
        Self {
            feed: (FeedSource::new(&folder), FileReader::new(hints.total_steps)),
            log: (LogSource::new(&folder, start.log_offset), LogReader::new(hints)),
            series: SeriesFiles::open(&folder, redactor.clone()),
            board: tracked.map(|assignment| (Board::new(start.clone()), without_command(assignment))),
            vigil: Vigil::new(start.at, &last),
            is_shell,
            redactor,
            folder,
            last,
        }
    }

    /// Reads until `deadline` at most, and says whether it got to the end.
    fn advance(&mut self, deadline: Instant) -> bool {
        loop {
            let from_log = self.log.0.next(|bytes, time| self.log.1.feed(bytes, time, &mut self.series.sink(false)));
            let from_feed = self.feed.0.next(&mut self.feed.1, &mut self.series.sink(true));
            let caught_up = !(from_log || from_feed);
            if caught_up || Instant::now() >= deadline {
                self.flush(false);
                return caught_up;
            }
        }
    }

    fn flush(&mut self, is_over: bool) {
        self.series.flush();
        if let Some((board, assignment)) = &mut self.board {
            board.update((&self.folder, assignment), &self.series, is_over);
        }
    }

    /// The reading, if it has changed.
    fn news(&mut self) -> Option<Reading> {
        // What has been read so far is older than the snapshot.
        if self.log.0.is_rereading() || self.feed.0.is_rereading() {
            return None;
        }
        let mut reading = self.reading();
        let steps = [self.log.1.step_rhythm(), self.feed.1.step_rhythm()];
        reading.warnings.extend(self.vigil.warnings(self.log.1.output_rhythm(), steps, &reading.progress));
        reading.warnings.retain(|warning| !(self.is_shell && warning.kind == WarningKind::Stalled));
        reading.progress.eta_s.take_if(|_| reading.warnings.iter().any(|warning| warning.kind == WarningKind::Stalled));
        (reading != self.last).then(|| {
            self.last = reading.clone();
            // Overwritten in place: replacing a file makes ext4 write it out at once.
            let file = File::options().write(true).create(true).truncate(false).open(self.folder.join(SNAPSHOT));
            let _ = file.and_then(|file| {
                file.write_all_at(format!("{:<4000}", serde_json::to_string(&reading)?).as_bytes(), 0)
            });
            reading
        })
    }

    /// With the warnings that outlast the run.
    fn reading(&self) -> Reading {
        let (log, files) = (self.log.1.progress(), self.feed.1.progress());
        let (first, second) = if self.counts_by_files() { (files, log) } else { (log, files) };
        let progress = Progress { loss: first.loss.or(second.loss), epoch: first.epoch.or(second.epoch), ..first };

        let diverged = progress.loss.filter(|loss| !loss.0.is_finite());
        let warnings = [
            self.vigil.trespass(),
            self.board.as_ref().and_then(|(board, _)| board.warning()),
            diverged.map(|loss| Warning::new(WarningKind::LossNotFinite, format!("the loss is {loss}"))),
            self.feed
                .1
                .problem()
                .map(|problem| Warning::new(WarningKind::BadMetrics, format!("skipped part of {problem}"))),
            (self.series.is_full()).then(|| {
                Warning::new(WarningKind::TooManyMetrics, format!("only the first {MAX_NAMES} metrics are kept"))
            }),
        ];
        let warnings = warnings.into_iter().flatten().map(|it| self.redactor.redact(it).into_inner()).collect();
        Reading { progress, warnings, gpu_usage: self.vigil.gpu_usage() }
    }

    /// The log is fresher than files, which are flushed now and then, so it goes first if it says as much.
    fn counts_by_files(&self) -> bool {
        let knowledge =
            |progress: Progress| (progress.step.is_some() && progress.total_steps.is_some(), progress.step.is_some());
        knowledge(self.feed.1.progress()) > knowledge(self.log.1.progress())
    }

    fn conclude(mut self, report: AttemptReport) -> Box<Account> {
        while report.start.is_some() && !self.advance(Instant::now() + INTERVAL) {}
        self.log.1.finish(&mut self.series.sink(false));
        self.feed.1.finish(SystemTime::now().into(), &mut self.series.sink(true));
        self.flush(true);

        let mut reading = self.reading();
        reading.progress.eta_s = None;
        let exit = if let Some(Ending::Exited(exit)) = &report.ending { Some(exit) } else { None };
        let is_short = if self.counts_by_files() { self.feed.1.is_short() } else { self.log.1.is_short() };
        if is_short && exit.is_some_and(|exit| exit.failure().is_none()) {
            reading
                .warnings
                .push(Warning::new(WarningKind::EndedEarly, format!("it exited 0 at {}", reading.progress.place())));
        }
        let loading = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        let inventory = fs::read(self.folder.join(artifact::FILE)).ok().and_then(|it| serde_json::from_slice(&it).ok());
        let inventory: Inventory = inventory.unwrap_or_default();
        if !inventory.overwritten.is_empty() {
            let paths = some_of(&inventory.overwritten);
            let summary = format!("something else has written {paths} too, so that is not among its artifacts");
            reading
                .warnings
                .push(Warning::new(WarningKind::SharedFile, summary + "; have the job write to {{output_dir}}"));
        }
        let outputs = inventory.files.iter().filter(|file| file.expected).take(MAX_OUTPUTS).cloned().collect();
        let cause = match &report.ending {
            Some(Ending::Unstartable { cause, summary }) => {
                let failure =
                    Failure { log: self.log.0.last_lines(), ..Failure::new(cause.clone(), summary, Phase::Preparing) };
                Some(self.redactor.redact(failure).into_inner())
            }
            _ => exit.filter(|exit| exit.failure().is_some()).map(|exit| self.log.1.explain(exit)),
        };
        let folder = Folder::open(&self.folder).ok();
        let facts = folder.as_ref().map(Folder::facts).unwrap_or_default();
        let cache =
            facts.iter().filter_map(|fact| if let Fact::Cache(look) = fact { Some(*look) } else { None }).collect();
        let account = Box::new(Account { reading, cause, outputs, cache });
        let Some(assignment) = folder.and_then(|folder| folder.assignment().ok()) else { return account };
        let is_unstarted = matches!(report.ending, Some(Ending::Unstartable { .. }));
        let manifest = manifest::render((facts, &assignment), &self.redactor, report, &account, inventory);
        let assignment = without_command(assignment);
        // The output folder may be on a mount that does not answer.
        drop(loading);
        if let Some(manifest) = manifest {
            // The server has all of it anyway, as when the disk is full.
            let _ = outputs::leave_manifest(&assignment, is_unstarted, manifest.as_bytes());
        }
        account
    }
}
