//! Finding the log of an attempt, and waiting for it to grow.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use trainyard_formats::log::{MARKS_FILE, Mark, TEXT_FILE};
use trainyard_model::access::Caller;
use trainyard_model::api::{Lines, LinesQuery, LogQuery, MAX_PAGE, MAX_SEARCH_BYTES, MarksQuery, Page};
use trainyard_model::job::Job;
use trainyard_model::spec::FieldErrors;
use trainyard_model::{AttemptId, JobId};

use super::Services;
use crate::logs::{self, marks_from, tail_offset};
use crate::{Error, Logs};

/// How often a log is measured while a request waits for it to grow.
const GROWTH_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The log of one attempt of a job.
#[derive(Clone, Copy)]
pub(crate) struct AttemptLog {
    pub(crate) number: u32,
    /// `None` for an attempt that is yet to come.
    pub(crate) id: Option<AttemptId>,
    /// The log will not grow any more.
    pub(crate) is_complete: bool,
    /// The attempt's supervisor is known to have made a log.
    was_written: bool,
}

/// The end of a log, from some offset on.
pub(crate) struct LogTail {
    /// The file is positioned at `offset`.
    pub(crate) file: File,
    pub(crate) offset: u64,
    pub(crate) length: u64,
}

/// Returns the part of a log that `query` asks for, as soon as that has any bytes, is complete, or `deadline` has come.
pub(crate) async fn text(
    services: &Services,
    id: JobId,
    query: LogQuery,
    caller: &Caller,
    deadline: Instant,
) -> Result<(AttemptLog, Option<LogTail>), Error> {
    let LogQuery { tail: last_lines, tail_bytes: last_bytes, .. } = query;
    let mut changes = services.server.feed().subscribe_to_job(id);
    let mut log = AttemptLog::find(&services.readable_job(id, caller).await?, query.attempt, query.wait.is_some())?;
    loop {
        // An offset counts only in the attempt that the client has it from.
        let offset = query.offset.filter(|_| query.of.is_none() || query.of == log.id);
        // The file is measured after the job's state is known, so that a complete log is sent to its end.
        let tail =
            log.read(&services.logs, TEXT_FILE, move |file| seek_tail(file, offset, last_bytes, last_lines)).await?;
        if tail.is_none() && log.was_written {
            return Err(Error::NotFound(format!("the log of job {id} has been deleted")));
        }
        if tail.as_ref().is_some_and(|tail| tail.length > 0) || log.is_complete || Instant::now() >= deadline {
            return Ok((log, tail));
        }
        let next_look = if log.id.is_some() { deadline.min(Instant::now() + GROWTH_POLL_INTERVAL) } else { deadline };
        if timeout_at(next_look, changes.changed()).await.is_ok() {
            log = AttemptLog::find(&services.readable_job(id, caller).await?, Some(log.number), true)?;
        }
    }
}

pub(crate) async fn lines(services: &Services, id: JobId, query: LinesQuery, caller: &Caller) -> Result<Lines, Error> {
    if query.find.as_ref().is_some_and(|text| text.len() > MAX_SEARCH_BYTES) {
        return Err(FieldErrors::single("find", format!("at most {MAX_SEARCH_BYTES} bytes")).into());
    }
    let log = AttemptLog::find(&services.readable_job(id, caller).await?, query.attempt, false)?;
    let lines =
        log.read(&services.logs, TEXT_FILE, move |file| logs::lines::read(&file, &query, log.is_complete)).await?;
    let lines = lines.unwrap_or(Lines { complete: log.is_complete, ..Lines::default() });
    Ok(Lines { attempt: log.number, ..lines })
}

pub(crate) async fn marks(
    services: &Services,
    id: JobId,
    query: MarksQuery,
    caller: &Caller,
) -> Result<Page<Mark>, Error> {
    let log = AttemptLog::find(&services.readable_job(id, caller).await?, query.attempt, false)?;
    let read = move |file| marks_from(&file, query.after, MAX_PAGE + 1);
    let mut marks = log.read(&services.logs, MARKS_FILE, read).await?.unwrap_or_default();
    let next = marks.get(MAX_PAGE as usize).map(|mark| mark.offset);
    marks.truncate(MAX_PAGE as usize);
    Ok(Page { next, ..Page::whole(marks) })
}

impl AttemptLog {
    /// Finds attempt `number`, or the latest. If the next attempt `is_awaited` and will never come, as when the job is
    /// cancelled before a retry, it has an empty log.
    fn find(job: &Job, number: Option<u32>, is_awaited: bool) -> Result<Self, Error> {
        let attempts = job.attempt_number();
        let number = number.unwrap_or(attempts.max(1));
        if let Some((_, attempt)) = (1..).zip(job.lead_parts()).find(|&(position, _)| position == number) {
            let is_complete = attempt.is_over();
            let was_written = is_complete && attempt.exit().is_some();
            return Ok(Self { number, id: Some(attempt.id), is_complete, was_written });
        }
        let is_finished = job.finished_at().is_some();
        if number == attempts + 1 && (attempts == 0 || !is_finished || is_awaited) {
            return Ok(Self { number, id: None, is_complete: is_finished, was_written: false });
        }
        Err(Error::NotFound(format!("job {} has no attempt {number}", job.id)))
    }

    /// Opens one of the attempt's files and gives it to `read`. Returns `None` if there is no such file.
    async fn read<T: Send + 'static>(
        self,
        logs: &Logs,
        name: &'static str,
        read: impl FnOnce(File) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let Some(attempt) = self.id else { return Ok(None) };
        logs.on_disk("read the log", move |logs| logs.open(attempt, name)?.map(read).transpose()).await
    }
}

fn seek_tail(
    mut file: File,
    offset: Option<u64>,
    last_bytes: Option<u64>,
    last_lines: Option<u64>,
) -> io::Result<LogTail> {
    let size = file.metadata()?.len();
    let offset = match (last_lines, last_bytes) {
        (Some(lines), _) => tail_offset(&file, size, lines)?,
        (None, Some(bytes)) => size.saturating_sub(bytes),
        (None, None) => offset.unwrap_or(0).min(size),
    };
    file.seek(SeekFrom::Start(offset))?;
    Ok(LogTail { file, offset, length: size - offset })
}
