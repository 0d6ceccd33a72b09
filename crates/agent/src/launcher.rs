//! Starting supervisors. One is always kept waiting, which takes a program's start-up off the path to a job's.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use trainyard_model::AttemptId;
use trainyard_supervisor::{ARGUMENT, Hindrance, Notice, PROCESS_NAME};

use crate::{Event, Events};

pub(crate) struct Launcher {
    spare: Option<Supervisor>,
    events: Events,
}

struct Supervisor {
    child: Child,
    socket: UnixStream,
}

impl Launcher {
    pub(crate) fn new(events: Events) -> Self {
        Self { spare: None, events }
    }

    /// A failure here shows at the next launch.
    pub(crate) fn keep_spare(&mut self) {
        if self.spare.is_none() {
            self.spare = Supervisor::spawn().ok();
        }
    }

    /// Gives the folder to a supervisor, whose notices and end then come as events.
    pub(crate) fn launch(&mut self, id: AttemptId, folder: &Path) -> io::Result<()> {
        let line = serde_json::to_string(folder)? + "\n";
        let instruct = |mut supervisor: Supervisor| {
            supervisor.socket.write_all(line.as_bytes())?;
            io::Result::Ok(supervisor)
        };
        // Someone may have killed the spare.
        let spare = self.spare.take().and_then(|spare| instruct(spare).ok());
        let supervisor = spare.map_or_else(|| instruct(Supervisor::spawn()?), Ok)?;
        tokio::spawn(supervisor.relay(id, self.events.clone()));
        Ok(())
    }
}

impl Supervisor {
    fn spawn() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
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
        Ok(Self { child, socket })
    }

    async fn relay(mut self, id: AttemptId, events: Events) {
        let mut is_early = true;
        if let Ok(socket) = tokio::net::UnixStream::from_std(self.socket) {
            let mut lines = BufReader::new(socket).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                if let Ok(notice) = serde_json::from_str(&line) {
                    is_early &= notice == Notice::Preparing;
                    let _ = events.send(Event::Notice(id, notice));
                }
            }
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
