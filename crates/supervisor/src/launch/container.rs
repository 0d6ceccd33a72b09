//! Running a job in a container. podman runs as the job's owner, so the container can do nothing that they cannot.
//!
//! Everything is mounted at the path that it has on the node, so that no path has to be translated.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::Signal;
use trainyard_model::spec::{Mount, Program, Spec, Table, environment, shell};
use trainyard_model::sync::Assignment;
use trainyard_project::layout::without_preload_library;
use trainyard_project::tools::work_tree;
use trainyard_staging::{Podman, Staged, WorkFolder, exports};

use super::preload::PRELOAD;
use super::{command, trackers};
use crate::cdi;
use crate::linux::host;
use crate::linux::owner::Owner;
use crate::run::work::Work;

const INIT: &str = include_str!("container.sh");
/// Its first process writes `setup` or `command` here. podman exits with the job's own code or with one of its own.
const STAGE: &str = "stage";
/// The shell that an image has.
const PICK_SHELL: &str = r#"exec "$(command -v bash || echo sh)" "$0""#;
/// Mounting one of these would hide the image's own.
const SYSTEM: [&str; 8] = ["/", "/bin", "/etc", "/lib", "/opt", "/usr", "/usr/local", "/var"];

/// All that is needed to stop it, by its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Container {
    owner: String,
    pub(crate) engine: Podman,
    folder: PathBuf,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Stage {
    Unstarted,
    Setup,
    Command,
}

/// `tools` are the agent's variables. Those that say where podman has its images are for the agent's own user.
pub(crate) fn engine(owner: &str, tools: &Table, container: String) -> Podman {
    let mut env = tools.clone();
    if crate::runs_for_another(owner) {
        env.retain(|name, _| !environment::is_of_engine(name));
        let user = nix::unistd::User::from_name(owner).ok().flatten();
        env.extend(user.map(|user| ("HOME".to_owned(), user.dir.to_string_lossy().into_owned())));
    }
    Podman { env, container }
}

impl Container {
    pub(crate) fn of(assignment: &Assignment) -> Option<Self> {
        let Assignment { owner, local, id, output_dir, spec, .. } = assignment;
        spec.image.as_ref().map(|_| Self {
            owner: owner.clone(),
            engine: engine(owner, &local.tools, format!("trainyard-{id}")),
            folder: WorkFolder::beside(output_dir).container(),
        })
    }

    /// A proxy's address may have a password in it, and the start marker is kept.
    pub(crate) fn for_the_record(mut self) -> Self {
        self.engine.env.retain(|name, _| !environment::is_of_network(name));
        self
    }

    /// A user's first podman leaves a process that all their containers share. It must not become ours, to be ended.
    pub(crate) fn wake_engine(&self) -> io::Result<()> {
        if self.is_rootful() {
            return Ok(());
        }
        nix::sys::prctl::set_child_subreaper(false)?;
        let _ = self.quietly(&["container", "exists", &self.engine.container]).and_then(|mut podman| podman.status());
        Ok(nix::sys::prctl::set_child_subreaper(true)?)
    }

    /// Creates it, and gives the command that starts it and passes on its output.
    pub(crate) fn create(
        &self,
        work: &Work,
        assignment: &Assignment,
        port: u16,
        staged: &Staged,
    ) -> io::Result<Command> {
        let (Work { owner, spec, .. }, script) = (work, self.init_script());
        let mounts = owner.act(|| {
            disk::remove(&self.folder).and_then(|()| fs::create_dir(&self.folder))?;
            disk::replace(&script, self.script(work, assignment, port, staged).as_bytes())?;
            mounts(work, assignment, staged)
        })??;
        if assignment.local.devices.iter().any(|device| device.starts_with(cdi::KIND)) {
            self.check_cdi(owner)?;
        }
        let mut create = self.engine.container_command("create");
        if self.has_thread_limit(owner)? {
            create.arg("--pids-limit=-1");
        }
        // Data loaders pass their batches through shared memory, of which podman gives 64M.
        let shared_memory = spec.memory.map_or_else(|| host::memory().map(|all| all / 2), |memory| Ok(memory.0))?;
        create.arg(format!("--shm-size={shared_memory}b")).arg("--group-add=keep-groups");
        create.args(mounts.iter().map(|mount| format!("--volume={mount}")));
        create.args(assignment.local.devices.iter().chain(&spec.device).map(|device| format!("--device={device}")));
        // An image's own value would have NVIDIA's older hook add every card.
        create.arg("--env=NVIDIA_VISIBLE_DEVICES=void").arg(format!(
            "--env={}={}",
            environment::ATTEMPT_ID,
            assignment.id
        ));
        create.args(staged.has_limits.then(|| limits(spec)).into_iter().flatten());
        create.arg(staged.image.as_deref().unwrap_or_default()).args(["-c", PICK_SHELL]).arg(script);
        trainyard_project::tools::output_text(owner.equip(&mut create))?;

        let mut start = self.engine.command(&["start", "--attach", "--sig-proxy=false", &self.engine.container]);
        // Where podman leaves its sign of the kernel's OOM killer.
        start.current_dir(&self.folder);
        Ok(start)
    }

    fn check_cdi(&self, owner: &Owner) -> io::Result<()> {
        let answer = trainyard_project::tools::output_text(owner.equip(&mut self.engine.command(&["--version"])))?;
        let files = cdi::FOLDERS.into_iter().flat_map(|folder| disk::children(folder.as_ref()));
        let specs: Vec<_> = files.filter_map(|file| fs::read_to_string(&file).ok().map(|text| (file, text))).collect();
        cdi::check(answer.trim_start_matches("podman version "), &specs).map_err(io::Error::other)
    }

    /// podman allows a container 2,048 threads wherever it can give it a cgroup. Elsewhere the runtime may refuse any
    /// word on that limit.
    fn has_thread_limit(&self, owner: &Owner) -> io::Result<bool> {
        if self.is_rootful() {
            return Ok(true);
        }
        let mut info = self.engine.command(&["info", "--format={{.Host.CgroupManager}} {{.Host.CgroupsVersion}}"]);
        Ok(trainyard_project::tools::output_text(owner.equip(&mut info))? == "systemd v2")
    }

    fn is_rootful(&self) -> bool {
        rustix::process::geteuid().is_root() && self.owner == "root"
    }

    fn script(
        &self,
        Work { spec, metrics_file, .. }: &Work,
        assignment: &Assignment,
        port: u16,
        staged: &Staged,
    ) -> String {
        let quote = |path: &Path| shell::quote(&path.to_string_lossy()).into_owned();
        let mut variables = Table::from([("PYTHONUNBUFFERED".to_owned(), "1".to_owned())]);
        variables.extend(spec.env.clone());
        variables.extend(command::own_variables(assignment, Some((port, metrics_file))));
        // In there, its cards are the only ones.
        let all = (0..assignment.gpus.len()).map(|place| place.to_string()).collect::<Vec<_>>().join(",");
        let masks = variables.iter_mut().filter(|(name, _)| name.ends_with("_VISIBLE_DEVICES"));
        masks.for_each(|(_, mask)| mask.clone_from(&all));

        let (cwd, stage_file) = (command::cwd(spec, assignment), quote(&self.folder.join(STAGE)));
        // Unless the job names libraries of its own, it keeps those that its image preloads.
        let is_only_ours =
            |name: &String, list: &mut String| name == PRELOAD && without_preload_library(list).is_empty();
        let library = variables.extract_if(.., is_only_ours).next();
        let mut script = exports(&variables);
        if let Some((_, library)) = library {
            let _ = writeln!(script, "export {PRELOAD}=\"${{{PRELOAD}:+${PRELOAD}:}}\"{}", shell::quote(&library));
        }
        let _ = writeln!(script, "cd {} 2>/dev/null || cd {} || exit", quote(&cwd), quote(&assignment.output_dir));
        for folder in spec.path.iter().rev() {
            let _ = writeln!(script, "PATH={}:$PATH", quote(&cwd.join(folder)));
        }
        for folder in staged.python_path.iter().rev() {
            let _ = writeln!(script, "export PYTHONPATH={}${{PYTHONPATH:+:$PYTHONPATH}}", quote(folder));
        }
        let line = match &spec.program {
            Program::Command(argv) if spec.launcher.is_some() && argv[0] == trainyard_model::spec::Launcher::PYTHON => {
                format!("exec \"$(command -v python || echo python3)\" {}", shell::join(&argv[1..]))
            }
            Program::Command(argv) => format!("exec {}", shell::join(argv)),
            Program::Shell(line) => line.clone(),
        };
        let after = |setup: &String| command::after(setup, &format!("echo command >{stage_file}"), &line);
        let (stage, line) = spec.setup.as_ref().map_or(("command", line.clone()), |setup| ("setup", after(setup)));
        let grace = std::time::Duration::from(spec.grace).as_secs();
        let _ = writeln!(script, "_ty_grace={grace} _ty_stage={stage} _ty_stage_file={stage_file}");
        let _ = writeln!(script, "set -- -c {}", shell::quote(&line));
        script
            + "if [ -n \"${BASH_VERSION:-}\" ]; then set -- bash -o pipefail \"$@\"; else set -- sh \"$@\"; fi\n"
            + INIT
    }

    /// What its first process runs.
    pub(crate) fn init_script(&self) -> PathBuf {
        self.folder.join("init.sh")
    }

    pub(crate) fn stage(&self) -> Stage {
        let file = self.folder.join(STAGE);
        // The job could have put a FIFO there.
        match self.as_owner(|| file.symlink_metadata().ok().map(|it| it.len())).flatten() {
            None => Stage::Unstarted,
            Some(length) if length == "setup\n".len() as u64 => Stage::Setup,
            Some(_) => Stage::Command,
        }
    }

    pub(crate) fn has_met_oom_killer(&self) -> bool {
        let inspect = ["container", "inspect", "--format={{.State.OOMKilled}}", &self.engine.container];
        let ask = |owner: Owner| {
            trainyard_project::tools::output_text(owner.equip(&mut self.engine.command(&inspect)))
                .is_ok_and(|it| it == "true")
        };
        self.as_owner(|| self.folder.join("oom").exists()) == Some(true) || Owner::find(&self.owner).is_ok_and(ask)
    }

    /// It does not wait, so that the job's output is drained meanwhile.
    pub(crate) fn signal(&self, signal: Signal) {
        let kill = self.quietly(&["kill", "--signal", &signal.0.to_string(), &self.engine.container]);
        let _ = kill.and_then(|mut podman| podman.spawn());
    }

    /// Kills it if it still runs.
    pub(crate) fn remove(&self) {
        let remove = self.quietly(&["rm", "--force", "--ignore", "--volumes", "--time=0", &self.engine.container]);
        let _ = remove.and_then(|mut podman| podman.status());
        self.as_owner(|| disk::remove(&self.folder));
    }

    fn quietly(&self, arguments: &[&str]) -> io::Result<Command> {
        let mut podman = self.engine.command(arguments);
        Owner::find(&self.owner).map_err(io::Error::other)?.equip(podman.stdout(Stdio::null()).stderr(Stdio::null()));
        Ok(podman)
    }

    fn as_owner<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        Owner::find(&self.owner).ok()?.act(work).ok()
    }
}

/// Of two for one target, the job's own `mount` counts.
fn mounts(Work { spec, metrics_file, .. }: &Work, assignment: &Assignment, staged: &Staged) -> io::Result<Vec<Mount>> {
    let Assignment { output_dir, local, .. } = assignment;
    let cwd = command::cwd(spec, assignment);
    let project = (!spec.is_frozen() && cwd.is_dir()).then(|| work_tree(&cwd).unwrap_or(&cwd).to_owned());
    let project = project.filter(|folder| !SYSTEM.iter().any(|it| folder == Path::new(it)));
    let own = [output_dir.clone(), WorkFolder::beside(output_dir).0, metrics_file.clone()];
    let writable = project.into_iter().chain(own).chain(spec.link.iter().map(Into::into)).map(|path| (path, false));
    let inputs = spec.input.keys().filter_map(|name| local.inputs.get(name)).map(|path| (path.into(), true));
    let in_place =
        writable.chain(inputs).chain(trackers::mounts(spec, output_dir)).map(|(path, is_read_only): (PathBuf, _)| {
            let source = path.to_string_lossy().into_owned();
            Mount { target: source.clone(), source, is_read_only }
        });
    let all = in_place.chain(staged.mounts.iter().chain(&spec.mount).cloned());
    let all: BTreeMap<_, _> = all.map(|mount| (PathBuf::from(&mount.target), mount)).collect();
    for Mount { source, .. } in all.values() {
        Path::new(source).metadata().map_err(trainyard_content::cannot("mount", source.as_ref()))?;
        if source.contains(':') {
            return Err(io::Error::other(format!("podman cannot mount {source}, which has a colon")));
        }
    }
    Ok(all.into_values().collect())
}

/// Without a limit on swap, a job above its memory would crawl on.
fn limits(spec: &Spec) -> impl Iterator<Item = String> {
    let memory =
        spec.memory.into_iter().flat_map(|it| ["memory", "memory-swap"].map(|flag| format!("--{flag}={}b", it.0)));
    memory.chain(spec.cpus.map(|cpus| format!("--cpus={cpus}")))
}
