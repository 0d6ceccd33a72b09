//! One run of a `wait_for` line. Only the last line of its output is kept, as the job's waiting reason.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signalfd::SignalFd;
use rustix::process::{WaitOptions, wait};
use trainyard_model::redact::Redactor;
use trainyard_model::sync::Assignment;

use super::children::kill_descendants;
use crate::launch::spawn;
use crate::linux::owner::Owner;
use crate::linux::signals;

/// This much of a line is kept. It is far more than is shown, so that a secret across the cut can still be recognised.
const MAX_KEPT_LINE_BYTES: usize = 8 * 1024;
const MAX_SHOWN_LINE_CHARS: usize = 300;
/// How often the waiting reason is updated while a `wait_for` line blocks.
const PROBE_REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping a probe kills whatever it has started.
pub(super) struct Probe {
    pid: i32,
    /// `None` once every writer has closed the pipe.
    output: Option<PipeReader>,
    current_line: Vec<u8>,
    /// The last complete line that was not blank.
    previous_line: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProbeState {
    Running,
    Exited(i32),
    TimedOut,
    StopRequested,
}

impl Probe {
    pub(super) fn start(mut command: Command, assignment: &Assignment, owner: &Owner) -> io::Result<Self> {
        let (reader, writer) = owner.with_rights(io::pipe)??;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
        let pid = spawn::spawn(command, None, || spawn::become_job(assignment, owner))?;
        Ok(Self { pid, output: Some(reader), current_line: Vec::new(), previous_line: Vec::new() })
    }

    /// Follows the probe for one report interval at most.
    pub(super) fn poll(&mut self, signals: &SignalFd, deadline: Option<Instant>) -> io::Result<ProbeState> {
        let next_report = Instant::now() + PROBE_REPORT_INTERVAL;
        let until = deadline.map_or(next_report, |deadline| deadline.min(next_report));
        while Instant::now() < until {
            if signals::wait(signals, [self.output.as_ref()], Some(until))?.pipes == [true] {
                self.read_output();
            }
            if signals::take_stop_request(signals)? {
                return Ok(ProbeState::StopRequested);
            }
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if pid.as_raw_pid() == self.pid {
                    self.read_buffered_output();
                    let code = status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0));
                    return Ok(ProbeState::Exited(code));
                }
            }
        }
        Ok(if Some(until) == deadline { ProbeState::TimedOut } else { ProbeState::Running })
    }

    pub(super) fn last_line(&self, redactor: &Redactor) -> Option<String> {
        let line = [&self.current_line, &self.previous_line].into_iter().find(|line| !line.trim_ascii().is_empty())?;
        Some(redactor.hide(String::from_utf8_lossy(line).trim()).chars().take(MAX_SHOWN_LINE_CHARS).collect())
    }

    /// Reads only what is in the pipe now, since a background process may still hold its other end.
    fn read_buffered_output(&mut self) {
        let mut bytes_left = self.output.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
        while bytes_left > 0 && self.output.is_some() {
            bytes_left = bytes_left.saturating_sub(self.read_output() as u64);
        }
    }

    /// Returns the number of bytes read.
    fn read_output(&mut self) -> usize {
        let mut buffer = [0; MAX_KEPT_LINE_BYTES];
        let length = self.output.as_mut().and_then(|pipe| pipe.read(&mut buffer).ok()).unwrap_or(0);
        if length == 0 {
            self.output = None;
        }
        for &byte in &buffer[..length] {
            match byte {
                b'\n' | b'\r' if self.current_line.trim_ascii().is_empty() => self.current_line.clear(),
                b'\n' | b'\r' => self.previous_line = std::mem::take(&mut self.current_line),
                _ if self.current_line.len() < MAX_KEPT_LINE_BYTES => self.current_line.push(byte),
                _ => {}
            }
        }
        length
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        kill_descendants();
    }
}
