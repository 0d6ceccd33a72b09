//! Starting supervisors. One is always kept waiting, which takes a program's start-up off the path to a job's. Best is
//! one that has run a job before, since it has the pages of that path at hand.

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
use trainyard_supervisor::{ARGUMENT, Hindrance, Notice, PROCESS_NAME};

use crate::{Event, Events};

const MAX_SPARES: usize = 4;
/// So long the news of a start is kept back. It would compete with the job's first instructions, and may yet share its
/// commit with the end.
const START_LAG: Duration = Duration::from_millis(10);

pub(crate) struct Launcher {
    spares: Vec<Supervisor>,
    events: Events,
}

/// It ends when it has nothing to do and its socket closes.
pub(crate) struct Supervisor {
    child: Child,
    socket: UnixStream,
}

impl Launcher {
    pub(crate) fn new(events: Events) -> Self {
        Self { spares: Vec::new(), events }
    }

    /// A failure here shows at the next launch.
    pub(crate) fn keep_spare(&mut self) {
        if self.spares.is_empty() {
            self.spares.extend(Supervisor::spawn());
        }
    }

    pub(crate) fn take_back(&mut self, supervisor: Supervisor) {
        self.spares.push(supervisor);
        self.spares.drain(..self.spares.len().saturating_sub(MAX_SPARES));
    }

    /// Gives the folder to a supervisor, whose notices and end then come as events.
    pub(crate) fn launch(&mut self, id: AttemptId, folder: &Path) -> io::Result<()> {
        let line = serde_json::to_string(folder)? + "\n";
        let instruct = |supervisor: Supervisor| {
            // Past the runtime, which may not know yet that it can be written to.
            rustix::io::write(&supervisor.socket, line.as_bytes())?;
            io::Result::Ok(supervisor)
        };
        // Someone may have killed a spare.
        let spare = std::iter::from_fn(|| self.spares.pop()).find_map(|spare| instruct(spare).ok());
        let supervisor = spare.map_or_else(|| instruct(Supervisor::spawn()?), Ok)?;
        tokio::spawn(supervisor.relay(id, self.events.clone()));
        Ok(())
    }
}

impl Supervisor {
    fn spawn() -> io::Result<Self> {
        let (socket, theirs) = BlockingStream::pair()?;
        socket.set_nonblocking(true)?;
        // This very binary, even after another has taken its place on the disk.
        let child = Command::new("/proc/self/exe")
            .arg0(OsStr::from_bytes(PROCESS_NAME.to_bytes()))
            .arg(ARGUMENT)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket: UnixStream::from_std(socket)? })
    }

    async fn relay(mut self, id: AttemptId, events: Events) {
        let (mut is_early, mut lines) = (true, BufReader::new(&mut self.socket).lines());
        while let Ok(Some(line)) = lines.next_line().await {
            let Ok(notice) = serde_json::from_str(&line) else { continue };
            is_early &= notice == Notice::Preparing;
            match notice {
                Notice::Idle => return drop(events.send(Event::Idle(id, self.into()))),
                Notice::Started => drop(timeout(START_LAG, lines.get_mut().fill_buf()).await),
                _ => {}
            }
            let _ = events.send(Event::Notice(id, notice));
        }
        // One that crashes before every start would otherwise be replaced in a tight loop.
        if let (Ok(status), true) = (self.child.wait().await, is_early)
            && !status.success()
        {
            let hindrance = Hindrance::Node(format!("a supervisor ended before it started its job ({status})"));
            let _ = events.send(Event::Notice(id, Notice::Declined(hindrance)));
        }
        let _ = events.send(Event::WatchEnded(id));
    }
}
