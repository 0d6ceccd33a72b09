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
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

pub(super) struct TerminalRelay {
    from_job: pipe::Receiver,
    to_job: pipe::Sender,
    /// The user's terminal as it was.
    saved_mode: Termios,
}

impl TerminalRelay {
    /// Puts the user's terminal in raw mode, and also gives the job's end of the new one.
    pub(super) fn open() -> io::Result<(Self, OwnedFd)> {
        let saved_mode = tcgetattr(io::stdin())?;
        let pty = nix::pty::openpty(None, None)?;
        tcsetattr(&pty.slave, OptionalActions::Now, &saved_mode)?;
        tcsetwinsize(&pty.master, tcgetwinsize(io::stdin())?)?;
        rustix::io::ioctl_fionbio(&pty.master, true)?;
        let master = File::from(pty.master);
        let from_job = pipe::Receiver::from_file_unchecked(master.try_clone()?)?;
        let to_job = pipe::Sender::from_file_unchecked(master)?;

        let mut raw = saved_mode.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok((Self { from_job, to_job, saved_mode }, pty.slave))
    }

    /// Returns when the user's terminal has died.
    pub(super) async fn run(&mut self) -> io::Result<()> {
        let mut keys = read_keys();
        let mut resized = signal(SignalKind::window_change())?;
        let input = async {
            loop {
                tokio::select! {
                    typed = keys.recv() => match typed {
                        // The write fails once the shell has gone, whose exit code is yet to come.
                        Some(typed) => drop(self.to_job.write_all(&typed).await),
                        None => return Ok(()),
                    },
                    _ = resized.recv() => tcsetwinsize(&self.to_job, tcgetwinsize(io::stdin())?)?,
                }
            }
        };
        let output = async {
            while copy_output(&mut self.from_job).await? {}
            std::future::pending().await
        };
        tokio::select! {
            outcome = input => outcome,
            outcome = output => outcome,
        }
    }

    pub(super) async fn drain(mut self) {
        // A process that the shell has left behind may keep the terminal open.
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, async {
            while let Ok(true) = copy_output(&mut self.from_job).await {}
        })
        .await;
    }
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        // The terminal may have died.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.saved_mode);
    }
}

/// Says whether there may be more.
async fn copy_output(from_job: &mut pipe::Receiver) -> io::Result<bool> {
    let mut buffer = [0; 4096];
    let length = from_job.read(&mut buffer).await.unwrap_or(0);
    io::stdout().write_all(&buffer[..length])?;
    io::stdout().flush()?;
    Ok(length > 0)
}

/// Reads on a thread, since the user's shell shares stdin, which therefore has to stay blocking.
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
