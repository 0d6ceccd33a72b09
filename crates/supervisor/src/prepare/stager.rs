//! The supervisor's handle on its staging process. What that prints on stderr is the beginning of the job's log.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use nix::sys::signalfd::SignalFd;
use trainyard_model::spec::{Table, environment};
use trainyard_model::sync::Assignment;
use trainyard_staging::StagingMessage;

use super::children::kill_descendants;
use super::stage;
use crate::folder::log::LogWriter;
use crate::launch::command;
use crate::launch::container::Container;
use crate::linux::owner::Owner;
use crate::linux::signals;

#[derive(Debug, thiserror::Error)]
#[error("the process that staged it was killed")]
struct StagerKilled;

/// Dropping this kills the process and whatever it has started.
pub(super) struct Stager {
    messages: PipeReader,
    /// The bytes from `messages` that have yet to be parsed.
    unparsed: Vec<u8>,
    /// The process's stderr, or `None` once that has been closed.
    output: Option<PipeReader>,
    /// Set if the process may build a warm image in this container.
    container: Option<Container>,
}

impl Stager {
    pub(super) fn start(assignment: &Assignment, owner: &Owner) -> io::Result<Self> {
        let mut request = stage::request_for(assignment);
        let container = Container::of(assignment);
        if let Some(container) = &container {
            container.start_pause_process()?;
            request.podman = container.podman.clone();
        }
        let (cwd, job_env) = owner.with_rights(|| {
            (command::cwd(&request.spec, assignment), command::host_environment(&request.spec, assignment))
        })?;
        request.cwd = cwd;
        request.env = environment_for_tools(assignment, job_env);

        let (stdin, mut request_writer) = io::pipe()?;
        let (messages, stdout) = io::pipe()?;
        // The owner must own this pipe, or an installer could not open `/dev/stderr`.
        let (output, stderr) = owner.with_rights(io::pipe)??;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ty-stager").arg(stage::STAGE).env_clear().env(environment::ATTEMPT_ID, assignment.id.to_string());
        command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0).spawn()?;
        // This closes our copies of the child's ends of the pipes.
        drop(command);

        let container = container.filter(|_| request.spec.install_deps);
        let stager = Self { messages, unparsed: Vec::new(), output: Some(output), container };
        request_writer.write_all((serde_json::to_string(&request)? + "\n").as_bytes())?;
        Ok(stager)
    }

    /// Copies the process's output to `log` until its next message. Returns `None` if a stop is requested first.
    pub(super) fn next_message(
        &mut self,
        signals: &SignalFd,
        log: &mut LogWriter,
    ) -> io::Result<Option<StagingMessage>> {
        let mut buffer = [0; 16 * 1024];
        loop {
            let line_end = self.unparsed.iter().position(|&byte| byte == b'\n');
            // With a whole message at hand, this only looks for signals and output, and does not wait.
            let deadline = line_end.map(|_| Instant::now());
            let [has_output, has_message] =
                signals::wait(signals, [self.output.as_ref(), Some(&self.messages)], deadline)?.pipes;
            if signals::take_stop_request(signals)? {
                return Ok(None);
            }
            // Output comes first, so that the log is complete by the last message.
            if has_output && let Some(output) = &mut self.output {
                match output.read(&mut buffer)? {
                    0 => self.output = None,
                    length => log.append(&buffer[..length]),
                }
            } else if let Some(end) = line_end {
                return Ok(Some(serde_json::from_slice(self.unparsed.drain(..=end).as_slice())?));
            } else if has_message {
                match self.messages.read(&mut buffer)? {
                    0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, StagerKilled)),
                    length => self.unparsed.extend(&buffer[..length]),
                }
            }
        }
    }
}

impl Drop for Stager {
    fn drop(&mut self) {
        kill_descendants();
        if let Some(container) = &self.container {
            container.remove();
        }
    }
}

/// The job's environment on top of the agent's network settings. The agent's PATH comes after the job's.
fn environment_for_tools(assignment: &Assignment, job_env: Table) -> Table {
    let mut env = assignment.local.tools.clone();
    let path = job_env.get("PATH").into_iter().chain(env.get("PATH")).cloned().collect::<Vec<_>>().join(":");
    env.retain(|name, _| environment::is_of_network(name));
    env.extend(job_env);
    env.insert("PATH".to_owned(), path);
    env.insert(environment::ATTEMPT_ID.to_owned(), assignment.id.to_string());
    env
}
