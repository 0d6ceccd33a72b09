//! Sending attempts' files as they grow: see [`trainyard_formats::upload`].
//!
//! The agent sends what a log, its metrics and its list of artifacts gain, by file and offset, ten times a second. The
//! answer gives the lengths that the server has, from which any agent can go on. An attempt's final report is held back
//! until the server has synced all of it, so a finished job has its whole log there.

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
use trainyard_model::api::ApiErrorKind;
use trainyard_model::job::Ending;
use trainyard_model::sync::Report;

use crate::error::RETRY_PAUSE;
use crate::work_dir::WorkDir;

const UPLOAD_INTERVAL: Duration = Duration::from_millis(100);
/// This pause is for an attempt that the database does not know, as after it was replaced.
const UNKNOWN_ATTEMPT_PAUSE: Duration = Duration::from_mins(10);
const MAX_REQUEST_BYTES: u64 = 1 << 20;

pub(super) struct Uploads {
    client: Client,
    work_dir: WorkDir,
    /// Each attempt's task ends when its sender is dropped.
    tasks: Mutex<BTreeMap<AttemptId, watch::Sender<UploadControl>>>,
    states: watch::Sender<BTreeMap<AttemptId, UploadState>>,
}

#[derive(Clone, Copy, Default)]
struct UploadControl {
    /// The attempt's files will not change again.
    is_final: bool,
    /// A server of another epoch may have less of them.
    epoch: i64,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum UploadState {
    InProgress,
    Refused(String),
    Done,
}

impl Uploads {
    pub(super) fn new(client: Client, work_dir: WorkDir) -> Self {
        Self { client, work_dir, tasks: Mutex::default(), states: watch::Sender::default() }
    }

    /// Starts and ends tasks to match the report, and gives it back without the final reports whose files the server lacks:
    /// with its final report an attempt is over, and its folder is let go. The receiver tells when that would differ.
    pub(super) fn keep_up_with(
        &self,
        mut report: Report,
    ) -> (Report, watch::Receiver<BTreeMap<AttemptId, UploadState>>) {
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
            task.send_if_modified(|control| {
                attempt.final_report.is_some() && !std::mem::replace(&mut control.is_final, true)
            });
            let state = states.get(&attempt.id).unwrap_or(&UploadState::InProgress);
            if *state != UploadState::Done {
                attempt.final_report = None;
            }
            attempt.upload_problem = if let UploadState::Refused(why) = state { Some(why.clone()) } else { None };
        }
        (report, progress)
    }

    pub(super) fn set_epoch(&self, epoch: i64) {
        for task in self.tasks.lock().unwrap_or_else(PoisonError::into_inner).values() {
            task.send_if_modified(|control| std::mem::replace(&mut control.epoch, epoch) != epoch);
        }
    }

    fn start(&self, id: AttemptId) -> watch::Sender<UploadControl> {
        let (sender, controls) = watch::channel(UploadControl::default());
        let states = self.states.clone();
        let publish = move |state: UploadState| {
            states.send_if_modified(|all| all.insert(id, state.clone()).unwrap_or(UploadState::InProgress) != state);
        };
        let cursor =
            UploadCursor { folder: self.work_dir.attempt(id), lengths: Lengths::new(), changed_at: HashMap::new() };
        tokio::spawn(send_all(
            self.client.clone(),
            id,
            cursor,
            self.work_dir.poll_interval(UPLOAD_INTERVAL),
            controls,
            publish,
        ));
        sender
    }
}

async fn send_all(
    client: Client,
    id: AttemptId,
    mut cursor: UploadCursor,
    interval: Duration,
    mut controls: watch::Receiver<UploadControl>,
    publish: impl Fn(UploadState),
) {
    let mut is_final = false;
    let mut is_synced = false;
    let mut asked_in_epoch = 0;
    loop {
        let control = *controls.borrow_and_update();
        if control.is_final && !is_final {
            is_final = true;
            // Two writes within one tick of the clock look like one.
            cursor.changed_at.clear();
        }
        let mut next = cursor.clone();
        let read =
            tokio::task::spawn_blocking(move || next.read_new_pieces(is_final).map(|pieces| (pieces, next))).await;
        let pause = match read.unwrap_or_else(|error| Err(error.into())) {
            Ok(((pieces, _), _)) if pieces.is_empty() && is_synced => return publish(UploadState::Done),
            Ok(((pieces, _), _)) if pieces.is_empty() && !is_final && asked_in_epoch == control.epoch => interval,
            Ok(((pieces, is_complete), next)) => match client.upload(id, pieces, is_final && is_complete).await {
                Ok(lengths) => {
                    cursor = UploadCursor { lengths, ..next };
                    is_synced = is_final && is_complete;
                    asked_in_epoch = control.epoch;
                    publish(UploadState::InProgress);
                    if is_complete && !is_final { interval } else { Duration::ZERO }
                }
                Err(error) => {
                    let is_transient = error.is_transient() || error.kind() == Some(ApiErrorKind::Database);
                    publish(if is_transient {
                        UploadState::InProgress
                    } else {
                        UploadState::Refused(error.to_string())
                    });
                    if error.kind() == Some(ApiErrorKind::NotFound) { UNKNOWN_ATTEMPT_PAUSE } else { RETRY_PAUSE }
                }
            },
            Err(error) => {
                publish(UploadState::Refused(format!("the agent cannot read it: {error}")));
                RETRY_PAUSE
            }
        };
        if controls.has_changed().is_err() {
            return;
        } else if !pause.is_zero() {
            // A change and the timeout both only end the pause.
            let _ = tokio::time::timeout(pause, controls.changed()).await;
        }
    }
}

/// How much of a folder the server has.
#[derive(Clone)]
struct UploadCursor {
    folder: PathBuf,
    lengths: Lengths,
    /// When each series had last been written, when it was sent. Its last point may have been replaced since.
    changed_at: HashMap<String, SystemTime>,
}

impl UploadCursor {
    /// Returns the pieces for one request, and whether they are all that there is.
    fn read_new_pieces(&mut self, is_final: bool) -> io::Result<(Vec<u8>, bool)> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((Vec::new(), true)),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names
            .filter(|name| {
                is_uploaded(name)
                    && (is_final || ![artifact::ARTIFACTS_FILE, artifact::REST_FILE].contains(&name.as_str()))
            })
            .collect();
        // Whoever has a byte of the log must find its time. So the log is measured before its marks, and sent after.
        names.sort_by_key(|name| (name != log::TEXT_FILE, name == log::MARKS_FILE));
        let measure = |name: String| fs::metadata(self.folder.join(&name)).map(|file| (name, file));
        let mut files = names.into_iter().map(measure).collect::<io::Result<Vec<_>>>()?;
        files.sort_by_key(|(name, _)| (name != log::MARKS_FILE, name != log::TEXT_FILE));

        let mut pieces = Vec::new();
        let mut room = MAX_REQUEST_BYTES;
        for (name, file) in files {
            let uploaded = self.lengths.get(&name).copied();
            let mut offset = uploaded.unwrap_or(0);
            if is_series(&name) && self.changed_at.get(&name) != Some(&file.modified()?) {
                offset = offset.saturating_sub(Point::SIZE as u64);
            }
            let wanted = file.len().saturating_sub(offset);
            if wanted == 0 && uploaded.is_some() {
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
