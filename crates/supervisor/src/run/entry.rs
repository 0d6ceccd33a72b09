//! The entry point of a supervisor that an agent starts.
//!
//! The agent keeps one spare supervisor waiting, which takes a program's start-up off the path to a job's start. After a
//! short job that had nothing to prepare, a supervisor becomes a spare again. It is then quicker than a new one, whose pages
//! have yet to be mapped. The agent takes it back only once it has the attempt's ending.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use trainyard_model::job::Ending;
use trainyard_model::sync::Assignment;

use super::attempt::ClaimedAttempt;
use super::setup::SupervisorProcess;
use crate::folder::Folder;
use crate::linux::signals;
use crate::notice::{AgentSocket, DeclineReason, Notice, node_cannot};
use crate::prepare::{self, NotPrepared};
use crate::slow_step;

/// The argument that makes the binary a supervisor. Its stdin is then a socket, on which it waits for a line with a
/// folder's path as a JSON string.
pub const SUPERVISE_ARGUMENT: &str = "supervise";
/// A supervisor is reused only after a job that was shorter than this. After a longer one a new supervisor costs nothing to
/// speak of, and someone may have noted this one's pid in order to stop the job.
const MAX_RUNTIME_FOR_REUSE: Duration = Duration::from_secs(3);

pub fn main() -> ExitCode {
    if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve() -> io::Result<()> {
    // A spare does this while there is no job to delay.
    let process = SupervisorProcess::set_up()?;
    let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let agent = AgentSocket::new(socket.try_clone()?);
    for line in BufReader::new(socket).lines() {
        let folder = Folder::open(&serde_json::from_str::<PathBuf>(&line?)?)?;
        // From here on a signal is an event to act on, and never ends this process.
        SigSet::all().thread_block()?;
        // Any signal that is pending was meant for the last job.
        let signals = signals::open()?;
        signals::take_stop_request(&signals)?;

        let began = Instant::now();
        let is_reusable = supervise(&folder, &process, &agent)?;
        drop(folder);
        drop(signals);
        if !is_reusable || began.elapsed() >= MAX_RUNTIME_FOR_REUSE {
            break;
        }
        // If the agent is not reading, it may have missed other notices too. It learns all of that from our exit.
        if !agent.send(&Notice::Idle) {
            break;
        }
    }
    Ok(())
}

/// Runs one attempt. Returns whether this process is as good as new, which a preparation or a failed start may not leave it.
fn supervise(folder: &Folder, process: &SupervisorProcess, agent: &AgentSocket) -> io::Result<bool> {
    if !folder.try_lock()? || folder.has_been_run()? {
        return Ok(false);
    }
    let attempt = match prepare_and_claim(folder, process, agent) {
        Ok(Some(attempt)) => attempt,
        Ok(None) => return Ok(false),
        Err(decline_reason) => {
            folder.unlock();
            agent.send(&Notice::Declined(decline_reason));
            return Ok(false);
        }
    };
    // The thread that has watched a job's checkpoints may still be at its last look.
    let leaves_traces = attempt.assignment.spec.has_preparation() || attempt.assignment.spec.checkpoint.is_some();
    let ending = attempt.run(folder, agent, process, || {})?;
    Ok(!leaves_traces && matches!(ending, Ending::Exited(_)) && !slow_step::has_abandoned_thread())
}

/// Returns `None` if this supervisor is not to run the job.
fn prepare_and_claim(
    folder: &Folder,
    process: &SupervisorProcess,
    agent: &AgentSocket,
) -> Result<Option<ClaimedAttempt>, DeclineReason> {
    match granted_assignment(folder, process, agent)? {
        // On a cluster this supervisor only prepares, and one on a compute node runs the job.
        Some(assignment) if !assignment.local.is_external => {
            ClaimedAttempt::claim(folder, assignment, process, agent, None)
        }
        _ => Ok(None),
    }
}

/// Returns the assignment with its GPUs, or `None` if the attempt has ended during its preparation.
fn granted_assignment(
    folder: &Folder,
    process: &SupervisorProcess,
    agent: &AgentSocket,
) -> Result<Option<Assignment>, DeclineReason> {
    let read = || folder.assignment().map_err(node_cannot("read an attempt's spec"));
    let assignment = read()?;
    if !assignment.spec.has_preparation() {
        return Ok(Some(assignment));
    }
    match prepare::prepare(folder, &assignment, &process.identity, agent) {
        Ok(()) => return read().map(Some),
        Err(NotPrepared::Node(error)) => return Err(node_cannot("prepare an attempt")(error)),
        // The agent tells this from a folder that has neither a marker nor a supervisor.
        Err(NotPrepared::Withdrawn) => {}
        Err(NotPrepared::Ended(ending)) => {
            let written =
                folder.reserve_exit_record().and_then(|reserved| folder.write_exit_record(&reserved, &ending));
            written.map_err(node_cannot("write an exit record"))?;
        }
    }
    folder.unlock();
    agent.send(&Notice::Preparing);
    Ok(None)
}
