use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::io::ReaderStream;
use trainyard_formats::log::{MARKS_FILE, Mark, TEXT_FILE};
use trainyard_model::AttemptId;
use trainyard_model::api::{Lines, LinesQuery, LogQuery, MAX_PAGE, MAX_SOUGHT, MarksQuery, Page, header};
use trainyard_model::job::Job;
use trainyard_model::spec::FieldErrors;

use super::access::Who;
use super::input::{Id, Query};
use super::{Api, Shared, changed, deadline};
use crate::Error;
use crate::logs::{self, marks_from, tail_offset};

/// How often a log is measured while a request waits for it to grow.
const GROWTH_INTERVAL: Duration = Duration::from_millis(50);
const CHUNK: usize = 128 * 1024;

#[derive(Clone, Copy)]
struct Source {
    number: u32,
    /// Absent for an attempt that is yet to come.
    attempt: Option<AttemptId>,
    complete: bool,
    /// Its supervisor is known to have made a log.
    has_log: bool,
}

impl Source {
    /// An attempt that `is_awaited` and will never come has an empty log, as when its job is cancelled before a retry.
    fn find(job: &Job, number: Option<u32>, is_awaited: bool) -> Result<Self, Error> {
        let (made, finished) = (job.attempt_number(), job.finished_at().is_some());
        let number = number.unwrap_or(made.max(1));
        match (1..).zip(job.lead_parts()).find(|&(at, _)| at == number) {
            Some((_, part)) => {
                let has_log = part.is_over() && part.exit().is_some();
                Ok(Self { number, attempt: Some(part.id), complete: part.is_over(), has_log })
            }
            None if number == made + 1 && (made == 0 || !finished || is_awaited) => {
                Ok(Self { number, attempt: None, complete: finished, has_log: false })
            }
            None => Err(Error::NotFound(format!("job {} has no attempt {number}", job.id))),
        }
    }

    /// Opens one of its files and gives it to `read`, off the thread that serves requests.
    async fn read<T: Send + 'static>(
        self,
        api: &Api,
        name: &'static str,
        read: impl FnOnce(File) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>, Error> {
        let Some(attempt) = self.attempt else { return Ok(None) };
        api.on_disk("read the log", move |logs| logs.open(attempt, name)?.map(read).transpose()).await
    }
}

pub(super) async fn text(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<LogQuery>,
) -> Result<Response, Error> {
    let (deadline, mut changes) = (deadline(query.wait), api.server.changes());
    let LogQuery { tail, tail_bytes, offset: asked, of, .. } = query;
    let locate = move |mut file: File, asked: Option<u64>| {
        let length = file.metadata()?.len();
        let start = tail_bytes.map_or(asked.unwrap_or(0).min(length), |bytes| length.saturating_sub(bytes));
        let offset = tail.map_or(Ok(start), |lines| tail_offset(&file, length, lines))?;
        file.seek(SeekFrom::Start(offset)).map(|_| (file, offset, length - offset))
    };

    let mut source = Source::find(&api.readable(id, &caller).await?, query.attempt, query.wait.is_some())?;
    loop {
        // Measured after the job's state is known, so that a complete log is sent to its end.
        let asked = asked.filter(|_| of.is_none() || of == source.attempt);
        let found = source.read(&api, TEXT_FILE, move |file| locate(file, asked)).await?;
        if found.is_none() && source.has_log {
            return Err(Error::NotFound(format!("the log of job {id} has been deleted")));
        }
        let (offset, size) = found.as_ref().map_or((0, 0), |&(_, offset, size)| (offset, size));
        if size > 0 || source.complete || Instant::now() >= deadline {
            let stream = |file| ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(size), CHUNK);
            let body = found.map_or_else(Body::empty, |(file, ..)| Body::from_stream(stream(file)));
            let headers = [
                (CONTENT_TYPE.as_str(), "text/plain; charset=utf-8".to_owned()),
                (CONTENT_LENGTH.as_str(), size.to_string()),
                (header::ATTEMPT, source.number.to_string()),
                (header::OFFSET, offset.to_string()),
                (header::COMPLETE, source.complete.to_string()),
            ];
            let id = source.attempt.map(|id| [(header::ATTEMPT_ID, id.to_string())]);
            return Ok((headers, id, body).into_response());
        }
        let next_look = source.attempt.map_or(deadline, |_| deadline.min(Instant::now() + GROWTH_INTERVAL));
        if timeout_at(next_look, changed(&mut changes, id)).await.is_ok() {
            source = Source::find(&api.readable(id, &caller).await?, Some(source.number), true)?;
        }
    }
}

pub(super) async fn lines(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<LinesQuery>,
) -> Result<Json<Lines>, Error> {
    if query.find.as_ref().is_some_and(|text| text.len() > MAX_SOUGHT) {
        return Err(FieldErrors::single("find", format!("at most {MAX_SOUGHT} bytes")).into());
    }
    let source = Source::find(&api.readable(id, &caller).await?, query.attempt, false)?;
    let lines = source.read(&api, TEXT_FILE, move |log| logs::lines::read(&log, &query, source.complete)).await?;
    Ok(Json(Lines {
        attempt: source.number,
        ..lines.unwrap_or(Lines { complete: source.complete, ..Lines::default() })
    }))
}

pub(super) async fn marks(
    State(api): Shared,
    Extension(caller): Who,
    Id(id): Id,
    Query(query): Query<MarksQuery>,
) -> Result<Json<Page<Mark>>, Error> {
    let source = Source::find(&api.readable(id, &caller).await?, query.attempt, false)?;
    let read = move |file| marks_from(&file, query.after, MAX_PAGE + 1);
    let mut items = source.read(&api, MARKS_FILE, read).await?.unwrap_or_default();
    let next = items.get(MAX_PAGE as usize).map(|mark| mark.offset);
    items.truncate(MAX_PAGE as usize);
    Ok(Json(Page { next, ..Page::whole(items) }))
}
