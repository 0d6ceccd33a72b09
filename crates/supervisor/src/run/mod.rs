//! A supervisor's life: wait for a folder, prepare, win the start marker, run the job, leave the record, and
//! perhaps wait again.

pub(crate) mod allocation;
pub(crate) mod attempt;
mod conclusion;
pub(crate) mod slow_step;
pub(crate) mod stop;
pub(crate) mod watch;
pub(crate) mod work;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use attempt::Attempt;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use trainyard_model::job::Ending;
use trainyard_model::sync::Assignment;
use watch::Watch;

use crate::linux::cgroup::Cgroup;
use crate::linux::detach;
use crate::linux::process::Identity;
use crate::linux::usage::OomKills;
use crate::{Folder, Hindrance, Notice, PROCESS_NAME, prepare};

const DEFAULT_UMASK: u32 = 0o022;
/// After a longer job a new supervisor costs nothing to speak of, and someone may have noted this one's pid to stop it.
const BRIEF: Duration = Duration::from_secs(3);

pub fn main() -> ExitCode {
    if supervise().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The socket to the agent, which may be gone.
pub(crate) struct Agent(Option<File>);

impl Agent {
    pub(crate) const ABSENT: Self = Self(None);

    /// Says whether it has gone out: an agent that does not read must not hold up the job.
    pub(crate) fn tell(&self, notice: &Notice) -> bool {
        let (Some(socket), Ok(line)) = (&self.0, serde_json::to_string(notice)) else { return false };
        rustix::net::send(socket, (line + "\n").as_bytes(), rustix::net::SendFlags::DONTWAIT).is_ok()
    }
}

/// This process, and where it finds itself.
pub(crate) struct Host {
    pub(crate) identity: Identity,
    pub(crate) cgroup: Option<Cgroup>,
    pub(crate) oom_kills: Option<OomKills>,
}

impl Host {
    pub(crate) fn settle_in() -> io::Result<Self> {
        detach::from_caller()?;
        umask(Mode::from_bits_truncate(DEFAULT_UMASK));
        nix::sys::prctl::set_name(PROCESS_NAME)?;
        nix::sys::prctl::set_child_subreaper(true)?;
        let cgroup = Cgroup::own();
        let oom_kills = OomKills::find(Cgroup::own_for("memory").iter().chain(&cgroup));
        Ok(Self { identity: Identity::own()?, cgroup, oom_kills })
    }
}

fn supervise() -> io::Result<()> {
    // A spare does this before there is a job to delay.
    let host = Host::settle_in()?;
    let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let agent = Agent(Some(socket.try_clone()?));
    for line in BufReader::new(socket).lines() {
        let folder = Folder::open(&serde_json::from_str::<PathBuf>(&line?)?)?;
        // From here on a signal is an event for the watch, never the end of this process.
        SigSet::all().thread_block()?;
        // Any that waits was meant for the last job.
        let signals = Watch::signals()?;
        while signals.read_signal()?.is_some() {}
        let (began, is_unspoilt) = (Instant::now(), attend_to(&folder, &host, &agent)?);
        drop((folder, signals));
        // An agent that has missed a notice learns all from this process's end.
        if !(is_unspoilt && began.elapsed() < BRIEF && agent.tell(&Notice::Idle)) {
            break;
        }
    }
    Ok(())
}

/// Says whether this process is as good as new, which a preparation's tools or a failed start may not leave it.
fn attend_to(folder: &Folder, host: &Host, agent: &Agent) -> io::Result<bool> {
    if !folder.try_lock()? || folder.is_spent()? {
        return Ok(false);
    }
    let ready = get_ready(folder, &host.identity, agent).map(|it| it.filter(|it| !it.local.is_external));
    match ready.and_then(|ready| ready.map_or(Ok(None), |it| Attempt::claim(folder, it, host, agent, None))) {
        Ok(Some(attempt)) => {
            let is_plain = !attempt.assignment.spec.has_preparation();
            let ending = attempt.run(folder, agent, host, || {})?;
            Ok(is_plain && matches!(ending, Ending::Exited(_)) && !slow_step::has_left_any())
        }
        Ok(None) => Ok(false),
        Err(hindrance) => {
            folder.unlock();
            agent.tell(&Notice::Declined(hindrance));
            Ok(false)
        }
    }
}

fn cannot(act: &'static str) -> impl Fn(io::Error) -> Hindrance {
    move |error| Hindrance::Node(format!("cannot {act}: {error}"))
}

/// Gives the assignment with its GPUs, unless the attempt has ended in its preparation.
fn get_ready(folder: &Folder, identity: &Identity, agent: &Agent) -> Result<Option<Assignment>, Hindrance> {
    let read = || folder.assignment().map_err(cannot("read an attempt's spec"));
    let assignment = read()?;
    if !assignment.spec.has_preparation() {
        return Ok(Some(assignment));
    }
    match prepare::prepare(folder, &assignment, identity, agent).map_err(cannot("prepare an attempt"))? {
        None => return read().map(Some),
        // An unclaimed folder without a supervisor says just that.
        Some(Ending::Withdrawn) => {}
        Some(ending) => {
            folder.reserve().and_then(|it| folder.record(&it, &ending)).map_err(cannot("write an exit record"))?;
        }
    }
    folder.unlock();
    agent.tell(&Notice::Preparing);
    Ok(None)
}
