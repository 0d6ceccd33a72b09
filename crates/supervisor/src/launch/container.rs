//! A job's container, once it has been named: asking how far it is, killing it and removing it.
//!
//! podman runs as the job's owner, so a container can do nothing that they cannot.

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::Signal;
use trainyard_model::spec::{Table, environment};
use trainyard_model::sync::Assignment;
use trainyard_project::tools::output_text;
use trainyard_staging::{Podman, WorkFolder};

use crate::linux::owner::{Owner, runs_for_another};

/// Everything that is needed to stop a container by its name. This is stored in the start marker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Container {
    owner: String,
    #[serde(rename = "engine")]
    pub(crate) podman: Podman,
    /// The folder with its init script.
    pub(super) folder: PathBuf,
}

/// How far a container has come. podman exits with the job's code or with one of its own, and this tells the two apart.
#[derive(PartialEq, Eq)]
pub(crate) enum ContainerPhase {
    NotStarted,
    Setup,
    Command,
}

/// podman for this `owner`. `agent_env` has the agent's variables. Those that say where podman keeps its images are left
/// out for any user but the agent's own.
pub(crate) fn podman_for(owner: &str, agent_env: &Table, container: String) -> Podman {
    let mut env = agent_env.clone();
    if runs_for_another(owner) {
        env.retain(|name, _| !environment::is_of_engine(name));
        if let Ok(Some(user)) = nix::unistd::User::from_name(owner) {
            env.insert("HOME".to_owned(), user.dir.to_string_lossy().into_owned());
        }
    }
    Podman { env, container }
}

impl Container {
    /// Returns `None` for a job without an image.
    pub(crate) fn of(assignment: &Assignment) -> Option<Self> {
        let Assignment { owner, local, id, output_dir, spec, .. } = assignment;
        spec.image.as_ref()?;
        Some(Self {
            owner: owner.clone(),
            podman: podman_for(owner, &local.tools, format!("trainyard-{id}")),
            folder: WorkFolder::beside(output_dir).container(),
        })
    }

    /// The start marker is kept after the job, and a proxy's address may have a password in it.
    pub(crate) fn without_network_variables(mut self) -> Self {
        self.podman.env.retain(|name, _| !environment::is_of_network(name));
        self
    }

    /// A user's first rootless podman leaves a pause process behind, which all of their containers share. This starts it
    /// while we are not a subreaper, so that it does not become our child and get killed with the job.
    pub(crate) fn start_pause_process(&self) -> io::Result<()> {
        if self.is_rootful() {
            return Ok(());
        }
        nix::sys::prctl::set_child_subreaper(false)?;
        // The answer is of no interest. If podman is broken, the next call to it says so.
        let _ =
            self.silent_podman(&["container", "exists", &self.podman.container]).and_then(|mut podman| podman.status());
        Ok(nix::sys::prctl::set_child_subreaper(true)?)
    }

    pub(super) fn is_rootful(&self) -> bool {
        rustix::process::geteuid().is_root() && self.owner == "root"
    }

    /// The script that the container's first process runs.
    pub(crate) fn init_script(&self) -> PathBuf {
        self.folder.join("init.sh")
    }

    /// The init script writes `setup` or `command` into this file.
    pub(super) fn phase_file(&self) -> PathBuf {
        self.folder.join("stage")
    }

    pub(crate) fn phase(&self) -> ContainerPhase {
        // This goes by the file's length, since the job could have put a FIFO there.
        let length = self.as_owner(|| self.phase_file().symlink_metadata().ok().map(|metadata| metadata.len()));
        match length.flatten() {
            None => ContainerPhase::NotStarted,
            Some(length) if length == "setup\n".len() as u64 => ContainerPhase::Setup,
            Some(_) => ContainerPhase::Command,
        }
    }

    pub(crate) fn was_oom_killed(&self) -> bool {
        if self.as_owner(|| self.folder.join("oom").exists()) == Some(true) {
            return true;
        }
        let Ok(owner) = Owner::find(&self.owner) else { return false };
        let mut inspect =
            self.podman.command(&["container", "inspect", "--format={{.State.OOMKilled}}", &self.podman.container]);
        output_text(owner.apply_to(&mut inspect)).is_ok_and(|answer| answer == "true")
    }

    /// This does not wait for podman, so that the job's output is drained meanwhile.
    pub(crate) fn signal(&self, signal: Signal) {
        let kill = self.silent_podman(&["kill", "--signal", &signal.0.to_string(), &self.podman.container]);
        // If podman does not act, the caller kills the processes itself a little later.
        let _ = kill.and_then(|mut podman| podman.spawn());
    }

    /// Kills the container if it still runs, and removes it.
    pub(crate) fn remove(&self) {
        let remove =
            self.silent_podman(&["rm", "--force", "--ignore", "--volumes", "--time=0", &self.podman.container]);
        // The attempt is over whatever podman says, so there is nobody to report a failure to.
        let _ = remove.and_then(|mut podman| podman.status());
        self.as_owner(|| disk::remove(&self.folder));
    }

    fn silent_podman(&self, arguments: &[&str]) -> io::Result<Command> {
        let mut podman = self.podman.command(arguments);
        Owner::find(&self.owner)?.apply_to(podman.stdout(Stdio::null()).stderr(Stdio::null()));
        Ok(podman)
    }

    fn as_owner<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        Owner::find(&self.owner).ok()?.with_rights(work).ok()
    }
}
