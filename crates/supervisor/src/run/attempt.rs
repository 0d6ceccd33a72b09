//! From the start marker to the exit record, the same on a node and on a cluster.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use trainyard_content::disk;
use trainyard_model::card::Gpu;
use trainyard_model::job::{Ending, Start};
use trainyard_model::manifest::Fact;
use trainyard_model::redact::Redactor;
use trainyard_model::sync::Assignment;
use trainyard_model::{FailureKind, StartFailure, Timestamp, Warning, WarningKind};
use trainyard_staging::Staged;

use super::allocation::ExternalAllocation;
use super::conclusion::Conclusion;
use super::slow_step::{before_start, is_stop_pending};
use super::watch::Watch;
use super::work::Work;
use super::{Agent, Host, cannot};
use crate::folder::feed::Feeder;
use crate::folder::log::Log;
use crate::folder::{Marker, Traces};
use crate::launch::container::{Container, Stage};
use crate::launch::{command, spawn};
use crate::linux::cgroup::Cgroup;
use crate::linux::confine::{self, Confinement};
use crate::linux::lease::{self, Access};
use crate::linux::limits;
use crate::linux::owner::Owner;
use crate::linux::process::Process;
use crate::linux::usage::OomKills;
use crate::prepare::stage::Supplies;
use crate::{Claim, Folder, Hindrance, Notice};

/// For so long after an end, the cores and the disk are left to the start of the next job.
const RIGHT_OF_WAY: Duration = Duration::from_millis(5);

/// An attempt that has won its start marker.
pub(crate) struct Attempt {
    pub(crate) assignment: Arc<Assignment>,
    /// The error says why it cannot be run.
    work: Result<Arc<Work>, StartFailure>,
    staged: Staged,
    claim: Claim,
    allocation: Option<ExternalAllocation>,
    /// The cgroup of its claim has its limits.
    is_confined: bool,
    marker: Marker,
    reserve: File,
    log: Log,
    leases: (Vec<File>, UnixDatagram),
}

impl Attempt {
    /// All that can fail through no fault of the job comes before the marker, so that the job can go back in line.
    /// It does so too, and this gives nothing, if what it shares with other jobs has been touched since it prepared.
    /// It also gives nothing if a cancel has won the marker.
    pub(crate) fn claim(
        folder: &Folder,
        mut assignment: Assignment,
        host: &Host,
        agent: &Agent,
        allocation: Option<ExternalAllocation>,
    ) -> Result<Option<Self>, Hindrance> {
        let owner = Owner::find(&assignment.owner);
        let supplies = assignment.spec.has_supplies().then(|| folder.supplies()).transpose();
        let supplies = supplies.map_err(cannot("read what was staged"))?;
        let mut locks = Some(Vec::new());
        if let (Some(supplies), Ok(owner)) = (&supplies, &owner) {
            let take_over = || {
                supplies.apply(&mut assignment);
                trainyard_staging::verify_and_lock(&supplies.staged.shared)
            };
            locks = owner.act(take_over).map_err(cannot("act as a job's owner"))?;
        }
        let Some(mut locks) = locks else { return Ok(None) };
        let assignment = Arc::new(assignment);
        let Supplies { staged, warnings } = supplies.unwrap_or_default();
        let own_cgroup = host.cgroup.as_ref();
        let access = Access::of(&assignment.spec);
        let lock = |gpu: &Gpu| {
            lease::take_gpu(&gpu.uuid, access).map_err(|reason| Hindrance::Gpu(gpu.uuid.clone(), access, reason))
        };
        locks.extend(assignment.gpus.iter().map(lock).collect::<Result<Vec<_>, _>>()?);
        let (port, port_claim) = lease::take_port(assignment.id).map_err(cannot("find a free port"))?;
        let reserve = folder.reserve().map_err(cannot("reserve room for an exit record"))?;
        let mut log = Log::open(folder, allocation.is_none()).map_err(cannot("create a log"))?;
        let mut start = Start {
            inputs: assignment.local.inputs.clone(),
            cwd: staged.cwd.clone(),
            git: staged.git.clone(),
            warnings,
            ..Start::new(Timestamp::default(), port)
        };
        start.warnings.extend(assignment.origin.as_ref().and_then(|origin| limits::shortfall(&origin.limits)));
        let work = match owner {
            Ok(owner) => {
                let (shared, mut noted) = (Arc::clone(&assignment), start.clone());
                let is_cancelled = || folder.is_barred() || is_stop_pending();
                let prepare = move || (Work::prepare(&shared, &owner, &mut noted), noted);
                let Some((work, noted)) = before_start(agent, &assignment, &is_cancelled, prepare) else {
                    return Ok(None);
                };
                start = noted;
                work.map_err(cannot("create an output folder"))?.map(Arc::new)
            }
            Err(unknown) => Err(StartFailure::new(FailureKind::Start, unknown)),
        };
        // Whoever reads the log would wonder why the steps begin again.
        for Warning { summary, .. } in start.warnings.iter().filter(|warning| warning.kind == WarningKind::NotResumed) {
            log.append(format!("trainyard: {summary}\n").as_bytes());
        }
        start.log_offset = log.length();

        // Where podman cannot hold a container to its limits, a cgroup around podman may.
        let container = Container::of(&assignment).map(Container::for_the_record);
        let confines = if container.is_some() { !staged.has_limits } else { assignment.local.enforce_limits };
        let confinement = confines.then(|| Confinement::create(&assignment.spec, assignment.id, own_cgroup));
        let unconfined =
            |why| Warning::new(WarningKind::NotEnforced, format!("its cpus and memory are not enforced: {why}"));
        let confinement = confinement.and_then(|made| made.map_err(|why| start.warnings.push(unconfined(why))).ok());
        let Confinement { unified, separate: limiters } = confinement.unwrap_or_default();
        let (is_confined, cgroup) =
            (unified.is_some(), unified.or_else(|| own_cgroup.map(|own| own.child(assignment.id))));
        start.at = SystemTime::now().into();
        let external = allocation.as_ref().map(|allocation| allocation.job.clone());
        let claim =
            Claim { supervisor: host.identity.clone(), start, external, cgroup, limiters, container, job: None };
        let marker = match folder.claim(&claim) {
            Ok(marker) => marker,
            Err(error) => {
                // What stays behind goes with the job's other files.
                let _ = assignment.has_new_folder.then(|| fs::remove_dir(&assignment.output_dir));
                let _ = work.as_ref().map(|work| work.tidy());
                claim.remove_cgroups();
                let is_cancelled = matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound);
                return if is_cancelled { Ok(None) } else { Err(cannot("create a start marker")(error)) };
            }
        };
        Ok(Some(Self {
            assignment,
            work,
            staged,
            claim,
            allocation,
            is_confined,
            marker,
            reserve,
            log,
            leases: (locks, port_claim),
        }))
    }

    pub(crate) fn run(
        mut self,
        folder: &Folder,
        agent: &Agent,
        host: &Host,
        on_start: impl FnOnce(),
    ) -> io::Result<Ending> {
        let oom_kills = OomKills::find(self.limiters());
        let count_kills = || oom_kills.as_ref().or(host.oom_kills.as_ref()).map_or(0, OomKills::count);
        let kills_before = count_kills();
        let mut conclusion = None;
        let started = self.work.as_ref().map_err(|failure| unstartable(failure.kind.clone(), &failure.summary));
        let ending = match started.and_then(|work| Ok((work, self.start(work, agent)?))) {
            Ok((work, watch)) => {
                agent.tell(&Notice::Started);
                on_start();
                let (shared, assignment) = (Arc::clone(work), Arc::clone(&self.assignment));
                let facts = before_start(agent, &self.assignment, &is_stop_pending, move || shared.facts(&assignment));
                folder.add_facts(&facts.unwrap_or_default());
                let Work { owner, spec, files, metrics_file, .. } = &**work;
                let globs = spec.metrics_from.clone();
                let feeder = Feeder::start(folder, owner.clone(), metrics_file.clone(), files.clone(), globs);
                let (mut exit, was_asked) = watch.until_all_are_gone(&mut self.log, agent, &feeder.activity)?;
                let container = self.claim.container.as_ref();
                exit.oom_killed = exit.failure().is_some()
                    && (count_kills() > kills_before || container.is_some_and(Container::has_met_oom_killer));
                conclusion.insert(Conclusion::new(folder, agent, work, feeder)).check_files(&mut exit, was_asked)?;
                if exit.stop.is_none() && container.is_some_and(|it| it.stage() == Stage::Unstarted) {
                    unstartable(FailureKind::Container, "podman could not start its container")
                } else {
                    Ending::Exited(Box::new(exit))
                }
            }
            Err(mut ending) => {
                if let Ending::Unstartable { summary, .. } = &mut ending {
                    *summary = Redactor::of(&self.assignment).hide(summary).into_owned();
                    self.log.append(format!("trainyard: {summary}\n").as_bytes());
                }
                folder.add_facts(&[Fact::Machine(self.assignment.local.machine.clone())]);
                ending
            }
        };
        self.work.iter().for_each(|work| work.peers().leave(self.assignment.id));

        // First, so that whoever sees the record finds the cards free.
        drop(self.leases);
        let recorded = loop {
            // A copy-on-write filesystem may want room even to overwrite.
            match folder.record(&self.reserve, &ending) {
                Err(error) if disk::is_full(&error) => {
                    sleep(Duration::from_secs(1));
                }
                result => break result,
            }
        };
        folder.unlock();
        agent.tell(&Notice::Ended);

        sleep(RIGHT_OF_WAY);
        self.claim.container.iter().for_each(Container::remove);
        self.claim.remove_cgroups();
        let synced = recorded.and(self.log.sync()).and(self.reserve.sync_data()).and(folder.sync());
        // What stays behind goes with the job's other files.
        let _ = self.work.as_ref().map(|work| work.tidy());
        if let Some(conclusion) = conclusion {
            // A job that goes back in line should not wait for the hashes of checkpoints that it will replace.
            let Assignment { allowance, number, .. } = &*self.assignment;
            let is_last = matches!(&ending, Ending::Exited(exit) if !allowance.covers(*number, exit));
            // On a full disk the job has no list of its files.
            let _ = conclusion.record_inventory(is_last);
        }
        self.log.unlock();
        synced.map(|()| ending)
    }

    fn limiters(&self) -> impl Iterator<Item = &Cgroup> {
        self.claim.limiters.iter().chain(self.claim.cgroup.iter().filter(|_| self.is_confined))
    }

    fn start(&self, work: &Arc<Work>, agent: &Agent) -> Result<Watch, Ending> {
        let cause = if self.claim.container.is_some() { FailureKind::Container } else { FailureKind::Start };
        let (shared, assignment) = (Arc::clone(work), Arc::clone(&self.assignment));
        let (claim, staged) = (self.claim.clone(), self.staged.clone());
        let build = move || command_of(&shared, &assignment, &claim, &staged);
        let command = before_start(agent, &self.assignment, &is_stop_pending, build).ok_or(Ending::CalledOff)?;
        let command = command.map_err(|summary| unstartable(cause.clone(), &summary))?;
        // Making a container takes a while, and a stop that has come meanwhile must keep the command from beginning.
        if is_stop_pending() {
            return Err(Ending::CalledOff);
        }
        self.spawn(work, command).map_err(|summary| unstartable(cause, &summary))
    }

    fn spawn(&self, work @ Work { owner, spec, .. }: &Work, mut command: Command) -> Result<Watch, String> {
        // On a full disk the others do not learn of it, and still have the stamps of their files.
        let _ = work.join_peers(&self.assignment);
        // One pipe keeps the two streams in order. A plain file would be truncated by `echo >/dev/stderr`, and that
        // can open only a pipe that the owner has made.
        let pipe = owner.act(io::pipe).map_err(cannot_act)?;
        let program: PathBuf = Path::new(command.get_program()).components().collect();
        let cannot_start = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound if program.exists() => format!(
                "cannot start {}: the interpreter on its #! line does not exist, or the line ends in a Windows CRLF",
                program.display()
            ),
            _ => format!("cannot start {}: {error}", program.display()),
        };

        let (output, input) = pipe.map_err(cannot_start)?;
        let signals = Watch::signals().map_err(cannot_start)?;
        command.stdin(Stdio::null()).stdout(input.try_clone().map_err(cannot_start)?).stderr(input).process_group(0);
        let cgroup = self.claim.cgroup.as_ref().and_then(Cgroup::create);
        let prepare =
            || self.limiters().try_for_each(confine::enter).and_then(|()| spawn::become_job(&self.assignment, owner));
        // The job may run for a while before the supervisor has a core again.
        let started = Instant::now();
        let main = spawn::spawn(command, cgroup.as_ref(), prepare).map_err(cannot_start)?;

        if let (Ok(process), Ok(pipe)) = (Process::read(main), rustix::fs::fstat(&output)) {
            let _ = self.marker.append(&Traces { main: process.identity, pipe: pipe.st_ino });
        }
        Ok(Watch::new(main, started, spec, &self.claim, self.allocation.clone(), output, signals))
    }
}

fn command_of(work: &Work, assignment: &Assignment, claim: &Claim, staged: &Staged) -> Result<Command, String> {
    let (Work { owner, spec, metrics_file, .. }, port) = (work, claim.start.port);
    work.check_paths(assignment)?;
    match &claim.container {
        Some(container) => (container.wake_engine())
            .and_then(|()| container.create(work, assignment, port, staged))
            .map_err(|error| error.to_string()),
        None => owner.act(|| command::build(spec, assignment, port, metrics_file)).map_err(cannot_act)?,
    }
}

fn unstartable(cause: FailureKind, summary: &str) -> Ending {
    Ending::Unstartable { cause, summary: summary.to_owned() }
}

#[expect(clippy::needless_pass_by_value)]
fn cannot_act(error: io::Error) -> String {
    format!("cannot act as its owner: {error}")
}
