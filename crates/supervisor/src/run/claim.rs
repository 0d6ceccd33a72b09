//! Getting everything that an attempt needs, and winning its start marker.
//!
//! Whatever can fail through no fault of the job comes before the marker, so that the job can go back in line.

use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use trainyard_model::job::Start;
use trainyard_model::sync::Assignment;
use trainyard_model::{FailureKind, StartFailure, Timestamp, Warning, WarningKind};

use super::allocation::ExternalAllocation;
use super::attempt::{ClaimedAttempt, HeldLocks};
use super::job::PreparedJob;
use super::setup::SupervisorProcess;
use crate::folder::log::LogWriter;
use crate::folder::{Folder, StartRecord};
use crate::launch::container::Container;
use crate::linux::confine::LimitCgroups;
use crate::linux::lease::{self, Access};
use crate::linux::limits;
use crate::linux::owner::Owner;
use crate::linux::signals::is_stop_pending;
use crate::notice::{AgentSocket, DeclineReason, node_cannot};
use crate::prepare::outcome::StagingOutcome;
use crate::slow_step;

impl ClaimedAttempt {
    /// Returns `None` if a cancel has come first, or if the data or the environment that the job shares with others has been
    /// touched since it prepared. In that case it has to prepare again.
    pub(crate) fn claim(
        folder: &Folder,
        mut assignment: Assignment,
        process: &SupervisorProcess,
        agent: &AgentSocket,
        allocation: Option<ExternalAllocation>,
    ) -> Result<Option<Self>, DeclineReason> {
        let owner = Owner::find(&assignment.owner);
        let Some((outcome, mut files)) = adopt_staged(folder, &mut assignment, owner.as_ref().ok())? else {
            return Ok(None);
        };
        let StagingOutcome { staged, warnings } = outcome;
        let assignment = Arc::new(assignment);
        files.extend(lock_gpus(&assignment)?);
        let (port, port_reservation) = lease::reserve_port(assignment.id).map_err(node_cannot("find a free port"))?;
        let locks = HeldLocks { _files: files, _port: port_reservation };
        let reserved_record = folder.reserve_exit_record().map_err(node_cannot("reserve room for an exit record"))?;
        let mut log = LogWriter::open(folder, allocation.is_none()).map_err(node_cannot("create a log"))?;

        let mut start = Start {
            inputs: assignment.local.inputs.clone(),
            cwd: staged.cwd.clone(),
            git: staged.git.clone(),
            warnings,
            takes_new_limit: allocation.is_none(),
            ..Start::new(Timestamp::default(), port)
        };
        start.warnings.extend(assignment.origin.as_ref().and_then(|origin| limits::shortfall(&origin.limits)));
        let job = match owner {
            Ok(owner) => {
                let Some(job) = prepare_job(folder, &assignment, owner, agent, &mut start) else { return Ok(None) };
                job.map_err(node_cannot("create an output folder"))?.map(Arc::new)
            }
            Err(error) => Err(StartFailure::new(FailureKind::Start, error.to_string())),
        };
        // Whoever reads the log would wonder why the steps begin again.
        for warning in start.warnings.iter().filter(|warning| warning.kind == WarningKind::NotResumed) {
            log.append(format!("trainyard: {}\n", warning.summary).as_bytes());
        }
        start.log_offset = log.length();

        let container = Container::of(&assignment).map(Container::without_network_variables);
        // Where podman cannot hold a container to its limits, a cgroup around podman may.
        let needs_limits = if container.is_some() { !staged.has_limits } else { assignment.local.enforce_limits };
        let limit_cgroups =
            if needs_limits { create_limit_cgroups(&assignment, process, &mut start) } else { LimitCgroups::default() };
        let cgroup_has_limits = limit_cgroups.v2.is_some();
        start.at = SystemTime::now().into();
        let start_record = StartRecord {
            supervisor: process.identity.clone(),
            start,
            external: allocation.as_ref().map(|allocation| allocation.job.clone()),
            cgroup: limit_cgroups.v2.or_else(|| process.cgroup.as_ref().map(|own| own.child(assignment.id))),
            v1_cgroups: limit_cgroups.v1,
            container,
            job: None,
        };
        match folder.claim(&start_record) {
            Ok(marker) => Ok(Some(Self {
                assignment,
                job,
                staged,
                start_record,
                allocation,
                cgroup_has_limits,
                marker,
                reserved_record,
                log,
                locks,
            })),
            Err(error) => {
                undo(&assignment, job.as_deref().ok(), &start_record);
                let is_cancelled = matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound);
                if is_cancelled { Ok(None) } else { Err(node_cannot("create a start marker")(error)) }
            }
        }
    }
}

/// Applies the result of staging to `assignment`, and returns that with locks on the shared folders in the cache. Returns
/// `None` if one of those has changed.
fn adopt_staged(
    folder: &Folder,
    assignment: &mut Assignment,
    owner: Option<&Owner>,
) -> Result<Option<(StagingOutcome, Vec<fs::File>)>, DeclineReason> {
    if !assignment.spec.needs_staging() {
        return Ok(Some((StagingOutcome::default(), Vec::new())));
    }
    let outcome = folder.staging_outcome().map_err(node_cannot("read what was staged"))?;
    // Without an owner, the job is about to fail.
    let Some(owner) = owner else { return Ok(Some((outcome, Vec::new()))) };
    let locks = owner.with_rights(|| {
        outcome.apply(assignment);
        trainyard_staging::verify_and_lock(&outcome.staged.shared)
    });
    Ok(locks.map_err(node_cannot("act as a job's owner"))?.map(|locks| (outcome, locks)))
}

fn lock_gpus(assignment: &Assignment) -> Result<Vec<fs::File>, DeclineReason> {
    let access = Access::of(&assignment.spec);
    let mut locks = Vec::new();
    for gpu in &assignment.gpus {
        let lock = lease::lock_gpu(&gpu.uuid, access);
        locks.push(lock.map_err(|error| DeclineReason::Gpu(gpu.uuid.clone(), access, error.to_string()))?);
    }
    Ok(locks)
}

/// Runs [`PreparedJob::new`] as a slow step. Returns `None` if a cancel has made us abandon that.
fn prepare_job(
    folder: &Folder,
    assignment: &Arc<Assignment>,
    owner: Owner,
    agent: &AgentSocket,
    start: &mut Start,
) -> Option<io::Result<Result<PreparedJob, StartFailure>>> {
    let shared = Arc::clone(assignment);
    let mut updated = start.clone();
    let step = move || (PreparedJob::new(&shared, &owner, &mut updated), updated);
    let is_cancelled = || folder.is_start_barred() || is_stop_pending();
    let (job, updated) = slow_step::before_start(agent, assignment, &is_cancelled, step)?;
    *start = updated;
    Some(job)
}

/// If the limits cannot be enforced, the job runs without them, and gets a warning.
fn create_limit_cgroups(assignment: &Assignment, process: &SupervisorProcess, start: &mut Start) -> LimitCgroups {
    let spec = &assignment.spec;
    LimitCgroups::create(spec.cpus, spec.memory, assignment.id, process.cgroup.as_ref()).unwrap_or_else(|error| {
        let summary = format!("its cpus and memory are not enforced: {error}");
        start.warnings.push(Warning::new(WarningKind::NotEnforced, summary));
        LimitCgroups::default()
    })
}

/// Removes what was created for an attempt that has not won its start marker.
fn undo(assignment: &Assignment, job: Option<&PreparedJob>, start_record: &StartRecord) {
    if assignment.has_new_folder {
        // A folder that is not empty stays, and is pruned with the job's other files.
        let _ = fs::remove_dir(&assignment.output_dir);
    }
    if let Some(job) = job {
        job.remove_preload();
    }
    start_record.remove_cgroups();
}
