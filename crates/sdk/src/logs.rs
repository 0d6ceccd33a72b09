//! Reading and following a job's log. Each request names the offset that has been reached, so a broken connection
//! neither repeats nor skips a byte.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use trainyard_client::{LONG_POLL, LogPart};
use trainyard_formats::log::Mark;
use trainyard_model::api::{JobQuery, LogQuery, MarksQuery};
use trainyard_model::{Duration, JobId, Timestamp};
use trainyard_trainlog::{Screen, ScreenLine};

use crate::connection::MIN_RESEND_DELAY;
use crate::{Connection, Result};

/// The server counts newlines, and nested progress bars spend many of them on one line. So a tail asks for more.
const TAIL_MARGIN: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogMode {
    /// The bytes as they were written.
    Raw,
    /// The lines as a terminal would have left them.
    Lines,
    /// The same, each with the time at which it was written. That takes further requests.
    TimedLines,
}

/// Takes a log as it arrives. An error ends the reading.
pub trait LogSink {
    /// Is called in [`LogMode::Raw`] alone.
    fn raw(&mut self, bytes: &[u8]) -> io::Result<()>;

    fn line(&mut self, line: &ScreenLine, attempt: u32, time: Option<Timestamp>) -> io::Result<()>;

    /// All that there is for now has been read. The `live` lines may yet be redrawn, and come as a `line` later.
    fn caught_up<'a>(&mut self, live: impl Iterator<Item = &'a ScreenLine>) -> io::Result<()>;
}

pub struct LogReader<'a, Sink> {
    connection: &'a Connection,
    job: JobId,
    mode: LogMode,
    sink: Sink,
}

/// How far one attempt's log has been read.
struct LogCursor {
    part: LogPart,
    screen: Screen,
    tail: Option<TailBuffer>,
    marks: Vec<Mark>,
    /// The offsets whose times `marks` gives.
    marked: Range<u64>,
}

/// Holds back the last lines until the end of the log is reached.
struct TailBuffer {
    lines: VecDeque<ScreenLine>,
    wanted: usize,
}

impl<'a, Sink: LogSink> LogReader<'a, Sink> {
    pub fn new(connection: &'a Connection, job: JobId, mode: LogMode, sink: Sink) -> Self {
        Self { connection, job, mode, sink }
    }

    /// Reads what `attempt`, or else the latest attempt, has written so far. `tail` keeps only that many last lines.
    pub async fn read(&mut self, attempt: Option<u32>, tail: Option<u64>) -> Result<()> {
        self.read_attempt(attempt, tail, false).await?;
        Ok(())
    }

    /// Reads `attempt` to its end, or else the latest attempt and all that come after it.
    pub async fn follow(&mut self, attempt: Option<u32>, tail: Option<u64>) -> Result<()> {
        let mut last_read = self.read_attempt(attempt, tail, true).await?;
        if attempt.is_some() {
            return Ok(());
        }
        loop {
            let job = self.connection.call(async |client| client.job(self.job, &JobQuery::default()).await).await?;
            if job.state.is_finished() && job.attempt <= last_read {
                return Ok(());
            }
            let failure = job.attempts.get(last_read as usize - 1).and_then(|attempt| attempt.failure.as_ref());
            let cause = failure.map_or("it ended", |failure| &failure.summary);
            let next = last_read + 1;
            self.connection.observer.remark(&format!("attempt {last_read}: {cause}; going on to attempt {next}"));
            last_read = self.read_attempt(Some(next), None, true).await?;
        }
    }

    /// Gives the number of the attempt that it has read.
    async fn read_attempt(&mut self, attempt: Option<u32>, tail: Option<u64>, follow: bool) -> Result<u32> {
        let mut cursor = self.catch_up(attempt, tail, follow).await?;
        while follow && !cursor.part.complete {
            let settled = cursor.screen.settle();
            self.emit(&mut cursor, settled, true).await?;
            self.sink.caught_up(cursor.screen.live())?;
            self.request_rest(&mut cursor, Some(LONG_POLL)).await?;
            self.read_part(&mut cursor).await?;
        }
        let last = std::mem::replace(&mut cursor.screen, Screen::new(0)).finish();
        self.emit(&mut cursor, last, true).await?;
        self.sink.caught_up(std::iter::empty())?;
        Ok(cursor.part.attempt)
    }

    /// Reads what there is now. For a tail it goes further back until it has enough lines.
    async fn catch_up(&mut self, attempt: Option<u32>, tail: Option<u64>, follow: bool) -> Result<LogCursor> {
        let wanted =
            tail.filter(|_| self.mode != LogMode::Raw).map(|lines| usize::try_from(lines).unwrap_or(usize::MAX));
        let margin = if wanted.is_some() { TAIL_MARGIN } else { 0 };
        let mut query = LogQuery {
            attempt,
            tail: tail.map(|lines| lines.saturating_add(margin)),
            wait: follow.then_some(Duration::ZERO),
            ..LogQuery::default()
        };
        loop {
            let part = self.connection.call(async |client| client.log(self.job, &query).await).await?;
            let is_from_start = part.offset == 0;
            let mut cursor = LogCursor {
                screen: Screen::new(part.offset),
                part,
                tail: wanted.map(|wanted| TailBuffer { lines: VecDeque::new(), wanted }),
                marks: Vec::new(),
                marked: 0..0,
            };
            self.read_part(&mut cursor).await?;
            // It takes one line more than is wanted, since the first may be the rest of a bar that began earlier.
            let has_enough =
                cursor.tail.as_ref().is_none_or(|tail| tail.lines.len() + cursor.screen.live().count() > tail.wanted);
            if is_from_start || has_enough {
                return Ok(cursor);
            }
            query.tail = query.tail.map(|lines| lines.saturating_mul(8));
        }
    }

    async fn request_rest(&self, cursor: &mut LogCursor, wait: Option<Duration>) -> Result<()> {
        let LogPart { attempt, attempt_id, offset, .. } = cursor.part;
        let query =
            LogQuery { attempt: Some(attempt), offset: Some(offset), of: attempt_id, wait, ..LogQuery::default() };
        cursor.part = self.connection.call(async |client| client.log(self.job, &query).await).await?;
        // The job has gone back to the queue, and a new attempt of the same number has a log of its own.
        if cursor.part.attempt_id != attempt_id {
            cursor.screen = Screen::new(0);
            cursor.marked = 0..0;
        }
        Ok(())
    }

    async fn read_part(&mut self, cursor: &mut LogCursor) -> Result<()> {
        loop {
            match cursor.part.chunk().await {
                Ok(None) => return Ok(()),
                Ok(Some(bytes)) if self.mode == LogMode::Raw => self.sink.raw(&bytes)?,
                Ok(Some(bytes)) => {
                    let lines = cursor.screen.feed(&bytes);
                    self.emit(cursor, lines, false).await?;
                }
                Err(error) => {
                    tracing::debug!(%error, offset = cursor.part.offset, "the log broke off; asking for the rest");
                    tokio::time::sleep(MIN_RESEND_DELAY).await;
                    self.request_rest(cursor, None).await?;
                }
            }
        }
    }

    async fn emit(&mut self, cursor: &mut LogCursor, mut lines: Vec<ScreenLine>, is_caught_up: bool) -> Result<()> {
        if let Some(tail) = &mut cursor.tail {
            tail.lines.extend(lines);
            if !is_caught_up {
                tail.keep_last(tail.wanted.saturating_add(1));
                return Ok(());
            }
            tail.keep_last(tail.wanted.saturating_sub(cursor.screen.live().count()));
            lines = std::mem::take(&mut tail.lines).into();
            cursor.tail = None;
        }
        for line in lines {
            let time = if self.mode == LogMode::TimedLines { self.time_of(cursor, line.offset).await? } else { None };
            self.sink.line(&line, cursor.part.attempt, time)?;
        }
        Ok(())
    }

    async fn time_of(&self, cursor: &mut LogCursor, offset: u64) -> Result<Option<Timestamp>> {
        if !cursor.marked.contains(&offset) {
            let query = MarksQuery { attempt: Some(cursor.part.attempt), after: offset };
            let page = self.connection.call(async |client| client.marks(self.job, &query).await).await?;
            // A mark is written before its bytes, so the last page covers all that has been read.
            cursor.marked = page.items.first().map_or(0, |mark| mark.offset)..page.next.unwrap_or(cursor.part.offset);
            cursor.marks = page.items;
        }
        let earlier = &cursor.marks[..cursor.marks.partition_point(|mark| mark.offset <= offset)];
        Ok(earlier.last().map(|mark| mark.time))
    }
}

impl TailBuffer {
    fn keep_last(&mut self, count: usize) {
        self.lines.drain(..self.lines.len().saturating_sub(count));
    }
}
