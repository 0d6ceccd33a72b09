//! Fetching a log. Each request names the offset reached, so a broken connection neither repeats nor skips a byte.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use trainyard_client::{LONG_POLL, LogPart};
use trainyard_formats::log::Mark;
use trainyard_model::api::{JobQuery, LogQuery, MarksQuery};
use trainyard_model::{JobId, Timestamp};
use trainyard_trainlog::{Line, Screen};

use crate::connection::{Connection, RETRY};
use crate::output;
use crate::output::log::{Format, LogWriter};

pub(crate) struct Reader<'a> {
    daemon: &'a Connection,
    job: JobId,
    format: Format,
    writer: LogWriter,
}

/// How far one attempt's log has been read.
struct Position {
    part: LogPart,
    screen: Screen,
    /// With `--tail`, the lines are held back until the end is reached: the last few, and how many are wanted.
    tail: Option<(VecDeque<Line>, usize)>,
    marks: Vec<Mark>,
    /// The offsets whose times `marks` gives.
    marked: Range<u64>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(daemon: &'a Connection, job: JobId, format: Format) -> Self {
        Self { daemon, job, format, writer: LogWriter::new(format) }
    }

    /// Prints `attempt` to its end, or else the latest attempt and all that come after it.
    pub(crate) async fn follow(&mut self, attempt: Option<u32>, tail: Option<u64>) -> Result<()> {
        let mut printed = self.print(attempt, tail, true).await?;
        while attempt.is_none() {
            let job = self.daemon.call(async |client| client.job(self.job, &JobQuery::default()).await).await?;
            if job.state.is_finished() && job.attempt <= printed {
                break;
            }
            let failure = job.attempts.get(printed as usize - 1).and_then(|attempt| attempt.failure.as_ref());
            let cause = failure.map_or("it ended", |failure| &failure.summary);
            output::remark(&format!("attempt {printed}: {cause}; going on to attempt {}", printed + 1));
            printed = self.print(Some(printed + 1), None, true).await?;
        }
        Ok(())
    }

    /// Gives the number of the attempt that it printed.
    pub(crate) async fn print(&mut self, attempt: Option<u32>, tail: Option<u64>, follow: bool) -> Result<u32> {
        let mut at = self.catch_up(attempt, tail, follow).await?;
        while follow && !at.part.complete {
            let settled = at.screen.settle();
            self.write(&mut at, settled, true).await?;
            self.writer.show(at.screen.live())?;
            self.resume(&mut at, Some(LONG_POLL)).await?;
            self.read_part(&mut at).await?;
        }
        let last = std::mem::replace(&mut at.screen, Screen::new(0)).finish();
        self.write(&mut at, last, true).await?;
        self.writer.show([].iter())?;
        Ok(at.part.attempt)
    }

    /// Reads what there is now.
    async fn catch_up(&mut self, attempt: Option<u32>, tail: Option<u64>, follow: bool) -> Result<Position> {
        let wanted =
            tail.filter(|_| self.format != Format::Raw).map(|lines| usize::try_from(lines).unwrap_or(usize::MAX));
        // The server counts newlines, and nested bars spend many of them on one line.
        let margin = if wanted.is_some() { 100 } else { 0 };
        let wait = follow.then_some(trainyard_model::Duration::ZERO);
        let mut query =
            LogQuery { attempt, tail: tail.map(|lines| lines.saturating_add(margin)), wait, ..LogQuery::default() };
        loop {
            let part = self.daemon.call(async |client| client.log(self.job, &query).await).await?;
            let (from_start, screen) = (part.offset == 0, Screen::new(part.offset));
            let tail = wanted.map(|wanted| (VecDeque::new(), wanted));
            let mut at = Position { part, screen, tail, marks: Vec::new(), marked: 0..0 };
            self.read_part(&mut at).await?;
            // One line more than is wanted, since the first may be the rest of a bar that began earlier.
            if from_start
                || at.tail.as_ref().is_none_or(|(held, wanted)| held.len() + at.screen.live().count() > *wanted)
            {
                return Ok(at);
            }
            query.tail = query.tail.map(|lines| lines.saturating_mul(8));
        }
    }

    async fn resume(&self, at: &mut Position, wait: Option<trainyard_model::Duration>) -> Result<()> {
        let LogPart { attempt, attempt_id: of, offset, .. } = at.part;
        let query = LogQuery { attempt: Some(attempt), offset: Some(offset), of, wait, ..LogQuery::default() };
        at.part = self.daemon.call(async |client| client.log(self.job, &query).await).await?;
        // The job has gone back in line, and prepares anew.
        if at.part.attempt_id != of {
            (at.screen, at.marked) = (Screen::new(0), 0..0);
        }
        Ok(())
    }

    async fn read_part(&mut self, at: &mut Position) -> Result<()> {
        loop {
            match at.part.chunk().await {
                Ok(None) => return Ok(()),
                Ok(Some(bytes)) if self.format == Format::Raw => self.writer.raw(&bytes)?,
                Ok(Some(bytes)) => {
                    let lines = at.screen.feed(&bytes);
                    self.write(at, lines, false).await?;
                }
                Err(_) => {
                    tokio::time::sleep(RETRY).await;
                    self.resume(at, None).await?;
                }
            }
        }
    }

    async fn write(&mut self, at: &mut Position, mut lines: Vec<Line>, caught_up: bool) -> Result<()> {
        if let Some((held, wanted)) = &mut at.tail {
            held.extend(lines);
            let keep =
                if caught_up { wanted.saturating_sub(at.screen.live().count()) } else { wanted.saturating_add(1) };
            held.drain(..held.len().saturating_sub(keep));
            lines = at.tail.take_if(|_| caught_up).map(|(held, _)| held.into()).unwrap_or_default();
        }
        for line in lines {
            let time = if self.format == Format::Plain { None } else { self.time_of(at, line.offset).await? };
            self.writer.line(&line, at.part.attempt, time)?;
        }
        Ok(())
    }

    async fn time_of(&self, at: &mut Position, offset: u64) -> Result<Option<Timestamp>> {
        if !at.marked.contains(&offset) {
            let query = MarksQuery { attempt: Some(at.part.attempt), after: offset };
            let page = self.daemon.call(async |client| client.marks(self.job, &query).await).await?;
            // A mark is written before its bytes, so the last page covers all that has been read.
            at.marked = page.items.first().map_or(0, |mark| mark.offset)..page.next.unwrap_or(at.part.offset);
            at.marks = page.items;
        }
        Ok(at.marks[..at.marks.partition_point(|mark| mark.offset <= offset)].last().map(|mark| mark.time))
    }
}
