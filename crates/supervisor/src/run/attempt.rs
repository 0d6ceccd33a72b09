//! An attempt from its start marker to its exit record. This is the same on a node and on a cluster.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use trainyard_content::disk;
use trainyard_model::job::Ending;
use trainyard_model::manifest::Fact;
use trainyard_model::redact::Redactor;
use trainyard_model::sync::Assignment;
use trainyard_model::{FailureKind, StartFailure};
use trainyard_staging::Staged;

use super::allocation::ExternalAllocation;
use super::conclusion::Conclusion;
use super::job::{PreparedJob, cannot_act_as_owner};
use super::metrics_copier::MetricsCopier;
use super::setup::SupervisorProcess;
use super::watch::{Watch, WatchOutcome};
use crate::folder::log::LogWriter;
use crate::folder::{Folder, JobProcesses, MarkerFile, StartRecord};
use crate::launch::container::{Container, ContainerPhase};
use crate::launch::spawn;
use crate::linux::cgroup::Cgroup;
use crate::linux::confine;
use crate::linux::process::Process;
use crate::linux::signals::{self, is_stop_pending};
use crate::linux::usage::OomKills;
use crate::notice::{AgentSocket, Notice};
use crate::slow_step;
use crate::stacks::HangRecorder;

/// For this long after an attempt's end, the cores and the disk are left to the start of the next job.
const NEXT_JOB_HEAD_START: Duration = Duration::from_millis(5);

/// An attempt that has won its start marker.
pub(crate) struct ClaimedAttempt {
    pub(super) assignment: Arc<Assignment>,
    /// The error says why the job cannot be started.
    pub(super) job: Result<Arc<PreparedJob>, StartFailure>,
    pub(super) staged: Staged,
    pub(super) start_record: StartRecord,
    pub(super) allocation: Option<ExternalAllocation>,
    /// Set if the v2 cgroup in `start_record` enforces the job's limits.
    pub(super) cgroup_has_limits: bool,
    pub(super) marker: MarkerFile,
    pub(super) reserved_record: File,
    pub(super) log: LogWriter,
    pub(super) locks: HeldLocks,
}

/// Dropping this frees the job's cards, its port, and the folders that it uses in the cache.
pub(super) struct HeldLocks {
    pub(super) _files: Vec<File>,
    pub(super) _port: UnixDatagram,
}

impl ClaimedAttempt {
    /// Runs the job to its end, and leaves the exit record. `on_start` is called once the job has been forked.
    pub(crate) fn run(
        mut self,
        folder: &Folder,
        agent: &AgentSocket,
        process: &SupervisorProcess,
        on_start: impl FnOnce(),
    ) -> io::Result<Ending> {
        let own_oom_kills = OomKills::find(self.cgroups_with_limits());
        let count_oom_kills = || own_oom_kills.as_ref().or(process.oom_kills.as_ref()).map_or(0, OomKills::count);
        let oom_kills_before = count_oom_kills();

        let (ending, conclusion) = match self.start(agent) {
            Ok((job, watch)) => {
                agent.send(&Notice::Started);
                on_start();
                let has_new_oom_kill = || count_oom_kills() > oom_kills_before;
                let (ending, conclusion) = self.follow(&job, watch, folder, agent, has_new_oom_kill)?;
                (ending, Some(conclusion))
            }
            Err(ending) => (self.report_failed_start(ending, folder), None),
        };
        self.finish(ending, conclusion, folder, agent)
    }

    fn cgroups_with_limits(&self) -> impl Iterator<Item = &Cgroup> {
        self.start_record.v1_cgroups.iter().chain(self.start_record.cgroup.iter().filter(|_| self.cgroup_has_limits))
    }

    /// Starts the job's main process. The error is the ending of an attempt that has not started.
    fn start(&self, agent: &AgentSocket) -> Result<(Arc<PreparedJob>, Watch), Ending> {
        let job = match &self.job {
            Ok(job) => job,
            Err(failure) => {
                return Err(Ending::Unstartable { cause: failure.kind.clone(), summary: failure.summary.clone() });
            }
        };
        let unstartable = |summary| {
            let cause = if self.start_record.container.is_some() { FailureKind::Container } else { FailureKind::Start };
            Ending::Unstartable { cause, summary }
        };
        let make_command = {
            let job = Arc::clone(job);
            let assignment = Arc::clone(&self.assignment);
            let container = self.start_record.container.clone();
            let staged = self.staged.clone();
            let port = self.start_record.start.port;
            move || job.command(&assignment, container.as_ref(), &staged, port)
        };
        let built = slow_step::before_start(agent, &self.assignment, &is_stop_pending, make_command)
            .ok_or(Ending::StoppedInPreparation)?;
        let command = built.map_err(unstartable)?;
        // Creating a container takes a while, and a stop that has come meanwhile must keep the job from starting.
        if is_stop_pending() {
            return Err(Ending::StoppedInPreparation);
        }
        let watch = self.spawn(job, command).map_err(unstartable)?;
        Ok((Arc::clone(job), watch))
    }

    /// The error is a failure summary.
    fn spawn(&self, job: &PreparedJob, mut command: Command) -> Result<Watch, String> {
        job.register(&self.assignment);
        // One pipe keeps stdout and stderr in order. A plain file would be truncated by `echo >/dev/stderr`, and that can
        // open only a pipe that the owner has created.
        let pipe = job.owner.with_rights(io::pipe).map_err(|error| cannot_act_as_owner(&error))?;
        let program: PathBuf = Path::new(command.get_program()).components().collect();
        let cannot_start = |error: io::Error| explain_failed_exec(&program, &error);

        let (reader, writer) = pipe.map_err(cannot_start)?;
        let signals = signals::open().map_err(cannot_start)?;
        command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(cannot_start)?).stderr(writer).process_group(0);
        let cgroup = self.start_record.cgroup.as_ref().and_then(Cgroup::create);
        let in_child = || {
            for cgroup in self.cgroups_with_limits() {
                confine::enter(cgroup)?;
            }
            spawn::become_job(&self.assignment, &job.owner)
        };
        // The time is taken first, since the job may run for a while before the supervisor has a core again.
        let started = Instant::now();
        let pid = spawn::spawn(command, cgroup.as_ref(), in_child).map_err(cannot_start)?;

        if let (Ok(main), Ok(pipe)) = (Process::read(pid), rustix::fs::fstat(&reader)) {
            // Without this line, survivors can still be found by their cgroup and their environment.
            let _ = self.marker.append_line(&JobProcesses { main: main.identity, pipe: pipe.st_ino });
        }
        Ok(Watch::new(pid, started, &job.spec, &self.start_record, self.allocation.clone(), reader, signals))
    }

    /// Stays with a job that has started until its last process is gone and its files have been checked.
    fn follow<'a>(
        &mut self,
        job: &Arc<PreparedJob>,
        watch: Watch,
        folder: &'a Folder,
        agent: &'a AgentSocket,
        has_new_oom_kill: impl Fn() -> bool,
    ) -> io::Result<(Ending, Conclusion<'a>)> {
        let gather_facts = {
            let job = Arc::clone(job);
            let assignment = Arc::clone(&self.assignment);
            move || job.facts(&assignment)
        };
        let facts = slow_step::before_start(agent, &self.assignment, &is_stop_pending, gather_facts);
        folder.add_facts(&facts.unwrap_or_default());
        let globs = job.spec.metrics_from.clone();
        let metrics =
            MetricsCopier::start(folder, job.owner.clone(), job.metrics_file.clone(), job.files.clone(), globs);

        let watch = watch.with_saves(folder, job, &self.assignment);
        let hangs = HangRecorder::new(folder, job.owner.clone(), watch.scope());
        let WatchOutcome { mut exit, was_asked_to_stop } =
            watch.run(folder, &mut self.log, agent, &metrics.activity, hangs)?;
        let container = self.start_record.container.as_ref();
        exit.oom_killed =
            exit.failure().is_some() && (has_new_oom_kill() || container.is_some_and(Container::was_oom_killed));
        // The check of its checkpoints knows better, if it has any.
        if job.spec.saves_on_stop && exit.stop.is_some() && exit.status.signal() != Some(libc::SIGKILL) {
            exit.unsaved = Some(trainyard_model::Duration::ZERO);
        }
        let mut conclusion = Conclusion::new(folder, agent, Arc::clone(job), metrics);
        conclusion.check_files(&mut exit, was_asked_to_stop)?;

        let is_podmans_exit =
            exit.stop.is_none() && container.is_some_and(|container| container.phase() == ContainerPhase::NotStarted);
        let ending = if is_podmans_exit {
            Ending::Unstartable {
                cause: FailureKind::Container,
                summary: "podman could not start its container".to_owned(),
            }
        } else {
            Ending::Exited(Box::new(exit))
        };
        Ok((ending, conclusion))
    }

    /// Redacts the reason, and writes it to the log.
    fn report_failed_start(&mut self, mut ending: Ending, folder: &Folder) -> Ending {
        if let Ending::Unstartable { summary, .. } = &mut ending {
            *summary = Redactor::of(&self.assignment).hide(summary).into_owned();
            self.log.append(format!("trainyard: {summary}\n").as_bytes());
        }
        folder.add_facts(&[Fact::Machine(self.assignment.local.machine.clone())]);
        ending
    }

    /// Hands the cards on as early as possible, and then does everything that the next job need not wait for.
    fn finish(
        self,
        ending: Ending,
        conclusion: Option<Conclusion<'_>>,
        folder: &Folder,
        agent: &AgentSocket,
    ) -> io::Result<Ending> {
        let Self { assignment, job, start_record, reserved_record, log, locks, .. } = self;
        if let Ok(job) = &job {
            job.unregister(assignment.id);
        }
        // The locks go first, so that whoever sees the record finds the cards free.
        drop(locks);
        let written = write_exit_record(folder, &reserved_record, &ending);
        folder.unlock();
        agent.send(&Notice::Ended);

        sleep(NEXT_JOB_HEAD_START);
        if let Some(container) = &start_record.container {
            container.remove();
        }
        start_record.remove_cgroups();
        // Each sync is tried even if an earlier step has failed.
        let synced = written.and(log.sync()).and(reserved_record.sync_data()).and(folder.sync());
        if let Ok(job) = &job {
            job.remove_preload();
        }
        if let Some(conclusion) = conclusion {
            // A job that goes back in line should not wait for the hashes of checkpoints that it will replace.
            let is_last_attempt =
                matches!(&ending, Ending::Exited(exit) if !assignment.allowance.covers(assignment.number, exit));
            // On a full disk, the job ends without a list of its files.
            let _ = conclusion.write_inventory(is_last_attempt);
        }
        log.unlock();
        synced.map(|()| ending)
    }
}

/// Retries while the disk is full, since a copy-on-write filesystem needs room even to overwrite the reserved bytes.
fn write_exit_record(folder: &Folder, reserved: &File, ending: &Ending) -> io::Result<()> {
    loop {
        match folder.write_exit_record(reserved, ending) {
            Err(error) if disk::is_full(&error) => sleep(Duration::from_secs(1)),
            result => return result,
        }
    }
}

fn explain_failed_exec(program: &Path, error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::NotFound && program.exists() {
        let reason = "the interpreter on its #! line does not exist, or the line ends in a Windows CRLF";
        return format!("cannot start {}: {reason}", program.display());
    }
    format!("cannot start {}: {error}", program.display())
}
