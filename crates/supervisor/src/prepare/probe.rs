//! One run of a `wait_for` line. Of its output only the last line is kept, and nothing that it starts outlives it.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signalfd::SignalFd;
use rustix::process::{WaitOptions, wait};
use trainyard_model::Signal;
use trainyard_model::redact::Redactor;
use trainyard_model::sync::Assignment;

use crate::launch::spawn;
use crate::linux::owner::Owner;
use crate::linux::process::Process;
use crate::run::watch;

/// Of the beginning of a line. It is far more than is shown, so that a secret across the cut is still whole.
const MAX_KEPT: usize = 8 * 1024;
const MAX_LINE: usize = 300;
/// How often the output of a line that blocks is looked at.
const GLANCE: Duration = Duration::from_secs(1);

pub(crate) struct Probe {
    main: i32,
    output: Option<PipeReader>,
    /// The one that is being printed, and the last whole one that was not blank.
    line: Vec<u8>,
    line_before: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    GoesOn,
    Exited(i32),
    OutOfTime,
    Stopped,
}

/// Reads all signals.
pub(crate) fn is_stop_pending(signals: &SignalFd) -> io::Result<bool> {
    let mut is_pending = false;
    while let Some(info) = signals.read_signal()? {
        is_pending |= [libc::SIGTERM, libc::SIGINT].contains(&info.ssi_signo.cast_signed());
    }
    Ok(is_pending)
}

impl Probe {
    pub(crate) fn start(mut command: Command, assignment: &Assignment, owner: &Owner) -> Result<Self, String> {
        let start = || {
            let (output, input) = owner.act(io::pipe)??;
            command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).process_group(0);
            let main = spawn::spawn(command, None, || spawn::become_job(assignment, owner))?;
            io::Result::Ok(Self { main, output: Some(output), line: Vec::new(), line_before: Vec::new() })
        };
        start().map_err(|error| format!("cannot start its wait_for line: {error}"))
    }

    pub(crate) fn follow(&mut self, signals: &SignalFd, deadline: Option<Instant>) -> io::Result<Turn> {
        let until = deadline.into_iter().fold(Instant::now() + GLANCE, Instant::min);
        while Instant::now() < until {
            if watch::sleep(signals, [self.output.as_ref()], Some(until))?.1 == [true] {
                self.read();
            }
            if is_stop_pending(signals)? {
                return Ok(Turn::Stopped);
            }
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if pid.as_raw_pid() == self.main {
                    let mut rest =
                        self.output.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
                    while rest > 0 && self.output.is_some() {
                        rest = rest.saturating_sub(self.read() as u64);
                    }
                    return Ok(Turn::Exited(
                        status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)),
                    ));
                }
            }
        }
        Ok(if Some(until) == deadline { Turn::OutOfTime } else { Turn::GoesOn })
    }

    pub(crate) fn last_line(&self, redactor: &Redactor) -> Option<String> {
        let line = [&self.line, &self.line_before].into_iter().find(|line| !line.trim_ascii().is_empty())?;
        Some(redactor.hide(String::from_utf8_lossy(line).trim()).chars().take(MAX_LINE).collect())
    }

    fn read(&mut self) -> usize {
        let mut buffer = [0; MAX_KEPT];
        let length = self.output.as_mut().and_then(|pipe| pipe.read(&mut buffer).ok()).unwrap_or(0);
        self.output.take_if(|_| length == 0);
        for &byte in &buffer[..length] {
            match byte {
                b'\n' | b'\r' if self.line.trim_ascii().is_empty() => self.line.clear(),
                b'\n' | b'\r' => self.line_before = std::mem::take(&mut self.line),
                _ if self.line.len() < MAX_KEPT => self.line.push(byte),
                _ => {}
            }
        }
        length
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        end_descendants();
    }
}

/// One that is stuck in the kernel is left behind, since a preparation holds no GPU.
pub(super) fn end_descendants() {
    let deadline = Instant::now() + Duration::from_secs(10);
    while let Ok(reaped) = wait(WaitOptions::NOHANG)
        && Instant::now() < deadline
    {
        if reaped.is_none() {
            for process in Process::descendants() {
                process.identity.signal(Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
