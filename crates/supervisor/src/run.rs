//! A supervisor's life: wait for a folder, get ready, win the start marker, run the job, leave the record.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use trainyard_model::job::{Ending, Start};
use trainyard_model::node::Gpu;
use trainyard_model::spec::{Placeholders, Spec};
use trainyard_model::sync::Assignment;

use crate::cgroup::Cgroup;
use crate::feed::Feeder;
use crate::files::JobFiles;
use crate::folder::{Marker, Traces};
use crate::output::Log;
use crate::process::{Identity, Process};
use crate::usage::OomKills;
use crate::watch::Watch;
use crate::{Claim, Folder, Hindrance, Notice, PROCESS_NAME, command, detach, inventory, lease, limits, spawn};

const DEFAULT_UMASK: u32 = 0o022;

pub fn main() -> ExitCode {
    if supervise().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The socket to the agent, which may be gone.
pub(crate) struct Agent(File);

impl Agent {
    pub(crate) fn tell(&self, notice: &Notice) {
        if let Ok(line) = serde_json::to_string(notice) {
            // An agent that does not read must not hold up the job.
            let line = line + "\n";
            let _ = rustix::net::send(&self.0, line.as_bytes(), rustix::net::SendFlags::DONTWAIT);
        }
    }
}

fn supervise() -> io::Result<()> {
    // A spare does all of this before there is a job to delay.
    detach::from_caller()?;
    nix::sys::prctl::set_name(PROCESS_NAME)?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let agent = Agent(io::stdin().as_fd().try_clone_to_owned()?.into());
    let (identity, own_cgroup, oom_kills) = (Identity::own()?, Cgroup::own(), OomKills::find());

    let mut line = String::new();
    BufReader::new(&agent.0).read_line(&mut line)?;
    let folder = Folder::open(&serde_json::from_str::<PathBuf>(&line)?)?;
    // From here on a signal is an event for the watch, never the end of this process.
    SigSet::all().thread_block()?;
    if !folder.try_lock()? || folder.is_claimed()? {
        return Ok(());
    }
    match Attempt::claim(&folder, identity, own_cgroup.as_ref()) {
        Ok(attempt) => attempt.run(&folder, &agent, &oom_kills),
        Err(hindrance) => {
            folder.unlock();
            agent.tell(&Notice::Declined(hindrance));
            Ok(())
        }
    }
}

/// An attempt that has won its start marker.
struct Attempt {
    assignment: Assignment,
    /// With its placeholders filled.
    spec: Spec,
    files: JobFiles,
    claim: Claim,
    marker: Marker,
    reserve: File,
    log: Log,
    leases: (Vec<File>, UnixDatagram),
}

impl Attempt {
    /// All that can fail through no fault of the job comes before the marker, so that the job can go back in line.
    fn claim(folder: &Folder, supervisor: Identity, own_cgroup: Option<&Cgroup>) -> Result<Self, Hindrance> {
        let cannot = |act: &'static str| move |error| Hindrance::Node(format!("cannot {act}: {error}"));
        let assignment = folder.assignment().map_err(cannot("read an attempt's spec"))?;
        umask(Mode::from_bits_truncate(assignment.origin.as_ref().map_or(DEFAULT_UMASK, |origin| origin.umask)));

        let lock = |gpu: &Gpu| lease::take_gpu(&gpu.uuid).map_err(|reason| Hindrance::Gpu(gpu.uuid.clone(), reason));
        let gpu_locks = assignment.gpus.iter().map(lock).collect::<Result<_, _>>()?;
        let (port, port_claim) = lease::take_port(assignment.id).map_err(cannot("find a free port"))?;
        let reserve = folder.reserve().map_err(cannot("reserve room for an exit record"))?;
        let log = Log::create(folder).map_err(cannot("create a log"))?;
        fs::create_dir_all(&assignment.output_dir).map_err(cannot("create an output folder"))?;

        let fill = |checkpoint: Option<&Path>| {
            Placeholders::new(&assignment.output_dir, port, checkpoint).fill(assignment.spec.clone())
        };
        let spec = fill(None);
        let files =
            JobFiles::survey(&spec, &assignment.output_dir, &command::cwd(&spec, &assignment), &assignment.earlier);
        let glob = spec.checkpoint.as_ref().filter(|_| assignment.number > 1 && !spec.resume_arg.is_empty());
        let resumed_from =
            glob.and_then(|glob| files.newest(glob)).map(|(path, _)| path).filter(|path| path.to_str().is_some());
        let spec = resumed_from.as_deref().map_or(spec, |checkpoint| fill(Some(checkpoint)));

        let start = Start { at: SystemTime::now().into(), port, resumed_from };
        let claim = Claim { supervisor, start, cgroup: own_cgroup.map(|own| own.child(assignment.id)), job: None };
        let marker = folder.claim(&claim).map_err(|error| {
            let _ = fs::remove_dir(&assignment.output_dir);
            cannot("create a start marker")(error)
        })?;
        Ok(Self { assignment, spec, files, claim, marker, reserve, log, leases: (gpu_locks, port_claim) })
    }

    fn run(mut self, folder: &Folder, agent: &Agent, oom_kills: &OomKills) -> io::Result<()> {
        let (kills_before, mut feeder) = (oom_kills.count(), None);
        let ending = match self.start(folder) {
            Ok(watch) => {
                agent.tell(&Notice::Started);
                let globs = self.spec.metrics_from.clone();
                let feeder = feeder.insert(Feeder::start(folder, folder.metrics_file(), self.files.clone(), globs));
                let mut exit = watch.until_all_are_gone(&mut self.log, agent, &feeder.activity)?;
                if exit.failure().is_some() {
                    exit.oom_killed = oom_kills.count() > kills_before;
                } else {
                    exit.missing_output = self.files.unmet(&self.spec.expect);
                }
                let newest = self.spec.checkpoint.as_ref().map(|glob| self.files.newest(glob));
                exit.checkpointed = newest.map(|newest| newest.is_some_and(|(_, is_new)| is_new));
                Ending::Exited(Box::new(exit))
            }
            Err(summary) => {
                self.log.append(format!("trainyard: {summary}\n").as_bytes());
                Ending::Unstartable { summary }
            }
        };

        // First, so that whoever sees the record finds the cards free.
        drop(self.leases);
        let recorded = loop {
            // A copy-on-write filesystem may want room even to overwrite.
            match folder.record(&self.reserve, &ending) {
                Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                    sleep(Duration::from_secs(1));
                }
                result => break result,
            }
        };
        folder.unlock();
        agent.tell(&Notice::Ended);

        // The next job is on its way while this goes on.
        self.claim.cgroup.iter().for_each(Cgroup::remove);
        feeder.into_iter().for_each(Feeder::finish);
        let synced = recorded.and(self.log.sync()).and(self.reserve.sync_data()).and(folder.sync());
        if let Ending::Exited(exit) = &ending {
            // A job that goes back in line should not wait for the hashes of checkpoints that it will replace.
            let is_last = !self.assignment.allowance.covers(self.assignment.number, exit);
            let _ = inventory::record(folder, &self.files, &self.spec, is_last);
        }
        self.log.unlock();
        synced
    }

    fn start(&self, folder: &Folder) -> Result<Watch, String> {
        let mut command = command::build(&self.spec, &self.assignment, self.claim.start.port, &folder.metrics_file())?;
        let program: PathBuf = Path::new(command.get_program()).components().collect();
        let cannot_start = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound if program.exists() => format!(
                "cannot start {}: the interpreter on its #! line does not exist, or the line ends in a Windows CRLF",
                program.display()
            ),
            _ => format!("cannot start {}: {error}", program.display()),
        };

        // One pipe keeps the two streams in order. A plain file would be truncated by `echo >/dev/stderr`.
        let (output, input) = io::pipe().map_err(cannot_start)?;
        let signals = Watch::signals().map_err(cannot_start)?;
        command.stdin(Stdio::null()).stdout(input.try_clone().map_err(cannot_start)?).stderr(input).process_group(0);
        let cgroup = self.claim.cgroup.as_ref().and_then(Cgroup::create);
        let set_limits = || self.assignment.origin.iter().for_each(|origin| limits::apply(&origin.limits));
        let main = spawn::spawn(command, cgroup.as_ref(), set_limits).map_err(cannot_start)?;

        if let (Ok(process), Ok(pipe)) = (Process::read(main), rustix::fs::fstat(&output)) {
            let _ = self.marker.append(&Traces { main: process.identity, pipe: pipe.st_ino });
        }
        Ok(Watch::new(main, &self.spec, self.claim.cgroup.clone(), output, signals))
    }
}
