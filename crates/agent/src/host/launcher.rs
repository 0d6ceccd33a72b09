//! Starting supervisors.
//!
//! One spare always waits, which takes a program's start-up off the path to a job's. The best spare is one that has run
//! a short job before, since it has the pages of that path mapped already.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use trainyard_model::AttemptId;
use trainyard_supervisor::{DeclineReason, Notice, PROCESS_NAME, SUPERVISE_ARGUMENT};

use crate::event::{AgentEvent, Events};

const MAX_SPARES: usize = 4;
/// The notice of a start is held back this long. Reporting it would compete with the job's first instructions, and it
/// may yet share its commit with the job's end.
const START_NOTICE_DELAY: Duration = Duration::from_millis(10);

pub(crate) struct SupervisorLauncher {
    spares: Vec<SupervisorChild>,
    events: Events,
}

/// A child that ends when it has nothing to do and its socket closes.
pub(crate) struct SupervisorChild {
    child: Child,
    socket: UnixStream,
}

impl SupervisorLauncher {
    pub(crate) fn new(events: Events) -> Self {
        Self { spares: Vec::new(), events }
    }

    pub(crate) fn keep_spare(&mut self) {
        if self.spares.is_empty() {
            match SupervisorChild::spawn() {
                Ok(spare) => self.spares.push(spare),
                // The next launch tries again, and reports its failure.
                Err(error) => tracing::debug!("cannot start a spare supervisor: {error}"),
            }
        }
    }

    pub(crate) fn take_back(&mut self, supervisor: SupervisorChild) {
        self.spares.push(supervisor);
        if self.spares.len() > MAX_SPARES {
            self.spares.remove(0);
        }
    }

    /// Gives the folder to a supervisor, whose notices and end then come as events.
    pub(crate) fn launch(&mut self, id: AttemptId, folder: &Path) -> io::Result<()> {
        let line = serde_json::to_string(folder)? + "\n";
        let supervisor = loop {
            let Some(spare) = self.spares.pop() else {
                let fresh = SupervisorChild::spawn()?;
                fresh.send(&line)?;
                break fresh;
            };
            // Someone may have killed a spare.
            if spare.send(&line).is_ok() {
                break spare;
            }
        };
        tokio::spawn(supervisor.relay_notices(id, self.events.clone()));
        Ok(())
    }
}

impl SupervisorChild {
    fn spawn() -> io::Result<Self> {
        let (socket, theirs) = BlockingStream::pair()?;
        socket.set_nonblocking(true)?;
        // That is this very binary, even after another has taken its place on the disk.
        let child = Command::new("/proc/self/exe")
            .arg0(OsStr::from_bytes(PROCESS_NAME.to_bytes()))
            .arg(SUPERVISE_ARGUMENT)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket: UnixStream::from_std(socket)? })
    }

    fn send(&self, line: &str) -> io::Result<()> {
        // This bypasses the runtime, which may not know yet that the socket can be written to.
        rustix::io::write(&self.socket, line.as_bytes())?;
        Ok(())
    }

    async fn relay_notices(mut self, id: AttemptId, events: Events) {
        let mut has_only_prepared = true;
        let mut lines = BufReader::new(&mut self.socket).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            let Ok(notice) = serde_json::from_str(&line) else { continue };
            has_only_prepared &= notice == Notice::Preparing;
            match notice {
                Notice::Idle => return events.send(AgentEvent::SupervisorIdle(id, self.into())),
                // The next notice ends this wait early, and is read in the next round.
                Notice::Started => drop(timeout(START_NOTICE_DELAY, lines.get_mut().fill_buf()).await),
                _ => {}
            }
            events.send(AgentEvent::Notice(id, notice));
        }
        // A supervisor that crashes before every start would otherwise be replaced in a tight loop.
        if let Ok(status) = self.child.wait().await
            && has_only_prepared
            && !status.success()
        {
            let decline_reason =
                DeclineReason::Node(format!("a supervisor ended before it started its job ({status})"));
            events.send(AgentEvent::Notice(id, Notice::Declined(decline_reason)));
        }
        events.send(AgentEvent::WatchEnded(id));
    }
}
