//! Sending attempts' files as they grow: see [`trainyard_formats::upload`].

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use trainyard_client::Client;
use trainyard_formats::series::Point;
use trainyard_formats::upload::{Lengths, Piece, is_series, is_uploaded};
use trainyard_formats::{artifact, log};
use trainyard_model::AttemptId;
use trainyard_model::job::Ending;
use trainyard_model::sync::Report;

use crate::{RETRY, WorkDir};

const INTERVAL: Duration = Duration::from_millis(100);
/// For an attempt that the database does not know, as after it was replaced.
const UNKNOWN_RETRY: Duration = Duration::from_mins(10);
/// For one request.
const BUDGET: u64 = 1 << 20;

pub(super) struct Uploads {
    client: Client,
    work_dir: WorkDir,
    /// Each attempt's task ends when this is dropped.
    tasks: Mutex<BTreeMap<AttemptId, watch::Sender<Cue>>>,
    states: watch::Sender<BTreeMap<AttemptId, State>>,
}

#[derive(Clone, Copy, Default)]
struct Cue {
    /// The attempt's files will not change again.
    is_final: bool,
    /// A server of another epoch may have less of them.
    epoch: i64,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum State {
    Going,
    Refused(String),
    Done,
}

impl Uploads {
    pub(super) fn new(client: Client, work_dir: WorkDir) -> Self {
        Self { client, work_dir, tasks: Mutex::default(), states: watch::Sender::default() }
    }

    /// Starts and ends tasks to match the report, and gives it back without the accounts whose files the server lacks:
    /// with its account an attempt is over, and its folder is let go. The receiver tells when that would differ.
    pub(super) fn keep_up_with(&self, mut report: Report) -> (Report, watch::Receiver<BTreeMap<AttemptId, State>>) {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let is_reported = |id: &AttemptId| report.attempts.iter().any(|attempt| attempt.id == *id);
        tasks.retain(|id, _| is_reported(id));
        self.states.send_modify(|states| states.retain(|id, _| is_reported(id)));

        let mut progress = self.states.subscribe();
        let states = progress.borrow_and_update().clone();
        for attempt in &mut report.attempts {
            let is_yet_to_begin = attempt.start.is_none() && attempt.preparation.is_none();
            if attempt.ending.as_ref().map_or(is_yet_to_begin, |ending| *ending == Ending::Withdrawn) {
                continue;
            }
            let task = tasks.entry(attempt.id).or_insert_with(|| self.start(attempt.id));
            task.send_if_modified(|cue| attempt.account.is_some() && !std::mem::replace(&mut cue.is_final, true));
            let state = states.get(&attempt.id).unwrap_or(&State::Going);
            attempt.account.take_if(|_| *state != State::Done);
            attempt.upload_trouble = if let State::Refused(why) = state { Some(why.clone()) } else { None };
        }
        (report, progress)
    }

    pub(super) fn note_epoch(&self, epoch: i64) {
        for task in self.tasks.lock().unwrap_or_else(PoisonError::into_inner).values() {
            task.send_if_modified(|cue| std::mem::replace(&mut cue.epoch, epoch) != epoch);
        }
    }

    fn start(&self, id: AttemptId) -> watch::Sender<Cue> {
        let (sender, cues) = watch::channel(Cue::default());
        let states = self.states.clone();
        let publish = move |state: State| {
            states.send_if_modified(|all| all.insert(id, state.clone()).unwrap_or(State::Going) != state);
        };
        let cursor = Cursor { folder: self.work_dir.attempt(id), lengths: Lengths::new(), changed_at: HashMap::new() };
        tokio::spawn(send_all(self.client.clone(), id, cursor, self.work_dir.pace(INTERVAL), cues, publish));
        sender
    }
}

async fn send_all(
    client: Client,
    id: AttemptId,
    mut cursor: Cursor,
    interval: Duration,
    mut news: watch::Receiver<Cue>,
    publish: impl Fn(State),
) {
    let (mut is_final, mut is_synced, mut asked_in) = (false, false, 0);
    loop {
        let cue = *news.borrow_and_update();
        if cue.is_final && !std::mem::replace(&mut is_final, true) {
            // Two writes within one tick of the clock look like one.
            cursor.changed_at.clear();
        }
        let mut next = cursor.clone();
        let read = tokio::task::spawn_blocking(move || next.read_news(is_final).map(|news| (news, next))).await;
        let pause = match read.unwrap_or_else(|error| Err(io::Error::other(error))) {
            Ok(((pieces, _), _)) if pieces.is_empty() && is_synced => return publish(State::Done),
            Ok(((pieces, _), _)) if pieces.is_empty() && !is_final && asked_in == cue.epoch => interval,
            Ok(((pieces, is_all), next)) => match client.upload(id, pieces, is_final && is_all).await {
                Ok(lengths) => {
                    (cursor, is_synced, asked_in) = (Cursor { lengths, ..next }, is_final && is_all, cue.epoch);
                    publish(State::Going);
                    if is_all && !is_final { interval } else { Duration::ZERO }
                }
                Err(error) => {
                    let is_passing = error.is_transient() || error.kind() == Some("database");
                    publish(if is_passing { State::Going } else { State::Refused(error.to_string()) });
                    if error.kind() == Some("not_found") { UNKNOWN_RETRY } else { RETRY }
                }
            },
            Err(error) => {
                publish(State::Refused(format!("the agent cannot read it: {error}")));
                RETRY
            }
        };
        if news.has_changed().is_err() {
            return;
        } else if !pause.is_zero() {
            let _ = tokio::time::timeout(pause, news.changed()).await;
        }
    }
}

/// How much of a folder the server has.
#[derive(Clone)]
struct Cursor {
    folder: PathBuf,
    lengths: Lengths,
    /// When each series had last been written, when it was sent. Its last point may have been replaced since.
    changed_at: HashMap<String, SystemTime>,
}

impl Cursor {
    /// The pieces for one request, and whether they are all that there is.
    fn read_news(&mut self, is_final: bool) -> io::Result<(Vec<u8>, bool)> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((Vec::new(), true)),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names
            .filter(|name| {
                is_uploaded(name) && (is_final || ![artifact::FILE, artifact::REST_FILE].contains(&name.as_str()))
            })
            .collect();
        // Whoever has a byte of the log must find its time. So the log is measured before its marks, and sent after.
        names.sort_by_key(|name| (name != log::TEXT_FILE, name == log::MARKS_FILE));
        let measure = |name: String| fs::metadata(self.folder.join(&name)).map(|file| (name, file));
        let mut files = names.into_iter().map(measure).collect::<io::Result<Vec<_>>>()?;
        files.sort_by_key(|(name, _)| (name != log::MARKS_FILE, name != log::TEXT_FILE));

        let (mut pieces, mut room) = (Vec::new(), BUDGET);
        for (name, file) in files {
            let has = self.lengths.get(&name).copied();
            let mut offset = has.unwrap_or(0);
            if is_series(&name) && self.changed_at.get(&name) != Some(&file.modified()?) {
                offset = offset.saturating_sub(Point::SIZE as u64);
            }
            let wanted = file.len().saturating_sub(offset);
            if wanted == 0 && has.is_some() {
                continue;
            }
            let mut bytes = vec![0; usize::try_from(wanted.min(room)).unwrap_or(0)];
            File::open(self.folder.join(&name))?.read_exact_at(&mut bytes, offset)?;
            Piece { file: &name, offset, bytes: &bytes }.append_to(&mut pieces);
            if wanted > room {
                return Ok((pieces, false));
            }
            room -= wanted;
            self.changed_at.insert(name, file.modified()?);
        }
        Ok((pieces, true))
    }
}
