//! The process that stages an attempt, from the supervisor's side. What it prints is the beginning of the job's log.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signalfd::SignalFd;
use trainyard_model::spec::environment;
use trainyard_model::sync::Assignment;
use trainyard_staging::{News, StagingRequest};

use super::probe::{end_descendants, is_stop_pending};
use super::stage;
use crate::folder::log::Log;
use crate::launch::command;
use crate::launch::container::Container;
use crate::linux::owner::Owner;
use crate::run::watch;

pub(super) struct Stager {
    news: PipeReader,
    output: Option<PipeReader>,
    unread: Vec<u8>,
    /// Set if it may build an image.
    container: Option<Container>,
}

impl Stager {
    pub(super) fn start(assignment: &Assignment, owner: &Owner) -> io::Result<Self> {
        let (order, container) = (stage::order(assignment), Container::of(assignment));
        container.iter().try_for_each(Container::wake_engine)?;
        let (cwd, own) =
            owner.act(|| (command::cwd(&order.spec, assignment), command::surroundings(&order.spec, assignment).0))?;
        let mut env = assignment.local.tools.clone();
        let path = own.get("PATH").into_iter().chain(env.get("PATH")).cloned().collect::<Vec<_>>().join(":");
        env.retain(|name, _| environment::is_of_network(name));
        env.extend(own.into_iter().chain([("PATH".to_owned(), path)]));
        env.insert(environment::ATTEMPT_ID.to_owned(), assignment.id.to_string());
        let order =
            StagingRequest { cwd, env, podman: container.clone().map(|it| it.engine).unwrap_or_default(), ..order };

        let ((orders, mut instruct), (news, tell), (output, print)) = (io::pipe()?, io::pipe()?, owner.act(io::pipe)??);
        let mut stager = Command::new("/proc/self/exe");
        stager.arg0("ty-stager").arg(stage::STAGE).env_clear().env(environment::ATTEMPT_ID, assignment.id.to_string());
        stager.stdin(orders).stdout(tell).stderr(print).process_group(0).spawn()?;
        drop(stager);
        let container = container.filter(|_| order.spec.install_deps);
        let stager = Self { news, output: Some(output), unread: Vec::new(), container };
        instruct.write_all((serde_json::to_string(&order)? + "\n").as_bytes()).map(|()| stager)
    }

    /// Gives nothing if the supervisor is asked to stop.
    pub(super) fn next(&mut self, signals: &SignalFd, log: &mut Log) -> io::Result<Option<News>> {
        let mut buffer = [0; 16 * 1024];
        loop {
            let line = self.unread.iter().position(|&byte| byte == b'\n');
            let deadline = line.map(|_| std::time::Instant::now());
            let (_, [has_output, has_news]) =
                watch::sleep(signals, [self.output.as_ref(), Some(&self.news)], deadline)?;
            if is_stop_pending(signals)? {
                return Ok(None);
            } else if let Some(output) = self.output.as_mut().filter(|_| has_output) {
                // First, since its last news comes after all that it prints.
                match output.read(&mut buffer)? {
                    0 => self.output = None,
                    length => log.append(&buffer[..length]),
                }
            } else if let Some(end) = line {
                return Ok(Some(serde_json::from_slice(self.unread.drain(..=end).as_slice())?));
            } else if has_news {
                match self.news.read(&mut buffer)? {
                    0 => {
                        return Err(io::Error::new(
                            io::ErrorKind::UnexpectedEof,
                            "the process that staged it was killed",
                        ));
                    }
                    length => self.unread.extend(&buffer[..length]),
                }
            }
        }
    }
}

impl Drop for Stager {
    fn drop(&mut self) {
        end_descendants();
        self.container.iter().for_each(Container::remove);
    }
}
