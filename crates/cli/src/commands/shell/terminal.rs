//! A terminal of the job's own, joined to the user's. Closing it hangs up on the shell.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

/// How long the last output may take to come through.
const LINGER: Duration = Duration::from_millis(50);

pub(super) struct Relay {
    from_job: pipe::Receiver,
    to_job: pipe::Sender,
    /// The user's terminal as it was.
    cooked: Termios,
}

impl Relay {
    /// Also gives the job's end.
    pub(super) fn open() -> io::Result<(Self, OwnedFd)> {
        let (cooked, pty) = (tcgetattr(io::stdin())?, nix::pty::openpty(None, None)?);
        tcsetattr(&pty.slave, OptionalActions::Now, &cooked)?;
        tcsetwinsize(&pty.master, tcgetwinsize(io::stdin())?)?;
        rustix::io::ioctl_fionbio(&pty.master, true)?;
        let master = File::from(pty.master);
        let (from_job, to_job) =
            (pipe::Receiver::from_file_unchecked(master.try_clone()?)?, pipe::Sender::from_file_unchecked(master)?);

        let mut raw = cooked.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok((Self { from_job, to_job, cooked }, pty.slave))
    }

    /// Returns when the user's terminal has died.
    pub(super) async fn run(&mut self) -> io::Result<()> {
        let (mut keys, mut resized) = (read_keys(), signal(SignalKind::window_change())?);
        let input = async {
            loop {
                tokio::select! {
                    typed = keys.recv() => match typed {
                        // It fails once the shell has gone, whose exit code is yet to come.
                        Some(typed) => drop(self.to_job.write_all(&typed).await),
                        None => return Ok(()),
                    },
                    _ = resized.recv() => tcsetwinsize(&self.to_job, tcgetwinsize(io::stdin())?)?,
                }
            }
        };
        let output = async {
            while show(&mut self.from_job).await? {}
            std::future::pending().await
        };
        tokio::select! {
            outcome = input => outcome,
            outcome = output => outcome,
        }
    }

    pub(super) async fn drain(mut self) {
        let _ = tokio::time::timeout(LINGER, async { while let Ok(true) = show(&mut self.from_job).await {} }).await;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.cooked);
    }
}

/// Says whether there may be more.
async fn show(from_job: &mut pipe::Receiver) -> io::Result<bool> {
    let mut buffer = [0; 4096];
    let length = from_job.read(&mut buffer).await.unwrap_or(0);
    io::stdout().write_all(&buffer[..length]).and_then(|()| io::stdout().flush()).map(|()| length > 0)
}

/// On a thread: the user's shell shares stdin, which therefore has to stay blocking.
fn read_keys() -> mpsc::Receiver<Vec<u8>> {
    let (sender, keys) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..length].to_vec()).is_ok()
        {}
    });
    keys
}
