//! Reads each attempt's log and metrics as they grow, on a thread of its own, so that a flood holds up nothing else.
//!
//! The result is a function of the files in the attempt's folder: the log, the times of its seconds, and the *feed*,
//! into which the supervisor copies what the job's own metrics files gain. So a new agent reads them again from the
//! start and writes the same points to the same places, with no gap and no duplicate. Meanwhile it shows the last
//! agent's snapshot.
//!
//! Progress and warnings travel in the agent's report and stay in the server's memory. They are committed once, with
//! the final report. Points stay in the attempt's folder, one file of fixed-size records per series, where the server
//! streams them.

mod goal;
mod hang;
mod manifest;
mod reader;
mod series;
mod sources;
mod tensorboard;
mod watchdog;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use reader::AttemptReader;
pub(crate) use reader::snapshot;
use trainyard_model::AttemptId;
use trainyard_model::job::Start;
use trainyard_model::sync::AttemptReport;
use trainyard_supervisor::Folder;
pub(crate) use watchdog::CardSample;

use crate::event::{AgentEvent, Events};
use crate::work_dir::WorkDir;

const READ_INTERVAL: Duration = Duration::from_millis(300);

pub(crate) enum ReaderMessage {
    Cards { samples: Vec<CardSample>, idle_after: Duration },
    Ended(Box<AttemptReport>),
}

/// The thread sends readings as they change, and the final report after [`ReaderMessage::Ended`].
pub(crate) fn start(
    id: AttemptId,
    work_dir: &WorkDir,
    start: Start,
    events: Events,
) -> io::Result<mpsc::Sender<ReaderMessage>> {
    let (sender, messages) = mpsc::channel();
    let thread = ReaderThread {
        id,
        folder: work_dir.attempt(id),
        interval: work_dir.poll_interval(READ_INTERVAL),
        has_locks: !work_dir.is_shared,
        messages,
        events,
    };
    let span = tracing::Span::current();
    std::thread::Builder::new().spawn(move || span.in_scope(|| thread.run(&start)))?;
    Ok(sender)
}

struct ReaderThread {
    id: AttemptId,
    folder: PathBuf,
    interval: Duration,
    /// The supervisor is on this host, so its lock on the log says when it has finished.
    has_locks: bool,
    messages: mpsc::Receiver<ReaderMessage>,
    events: Events,
}

impl ReaderThread {
    fn run(self, start: &Start) {
        trainyard_supervisor::limits::lower_thread_priority();
        // Most short jobs end within the first wait, and are read once.
        let mut message = self.next_message(READ_INTERVAL);
        let mut reader = AttemptReader::open(self.folder.clone(), start);
        loop {
            match message {
                Ok(ReaderMessage::Ended(report)) => {
                    self.events.send(AgentEvent::FinalReportReady(self.id, reader.finish(*report)));
                    return;
                }
                Ok(ReaderMessage::Cards { samples, idle_after }) => reader.record_cards(&samples, idle_after),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let is_caught_up = reader.read_until(Instant::now() + READ_INTERVAL);
            if let Some(reading) = reader.changed_reading() {
                self.events.send(AgentEvent::LogRead(self.id, reading.into()));
            }
            message = self.next_message(if is_caught_up { self.interval } else { Duration::ZERO });
        }
    }

    fn next_message(&self, timeout: Duration) -> Result<ReaderMessage, RecvTimeoutError> {
        let message = self.messages.recv_timeout(timeout)?;
        // An executor whose supervisors are on other hosts reports an ending only when their files are complete.
        if self.has_locks
            && matches!(message, ReaderMessage::Ended(_))
            && let Err(error) = Folder::open(&self.folder).and_then(|folder| folder.wait_for_inventory())
        {
            tracing::debug!("cannot wait for the list of outputs: {error}");
        }
        Ok(message)
    }
}
