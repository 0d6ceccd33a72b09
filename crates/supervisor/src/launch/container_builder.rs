//! Creating a job's container.
//!
//! Everything is mounted at the path that it has on the node, so that no path has to be translated. The container's first
//! process is a shell script: see `container.sh`. The supervisor signals the job's processes from outside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use trainyard_content::{cannot, disk};
use trainyard_model::spec::{Launcher, Mount, Program, Spec, Table, environment, shell};
use trainyard_model::sync::Assignment;
use trainyard_project::layout::without_preload_library;
use trainyard_project::tools::{output_text, work_tree};
use trainyard_staging::{Staged, WorkFolder, exports};

use super::command::{self, StartResources};
use super::container::Container;
use super::preload::LD_PRELOAD;
use super::trackers;
use crate::cdi;
use crate::linux::host;
use crate::linux::owner::Owner;

const INIT_SCRIPT_TAIL: &str = include_str!("container.sh");
/// Runs the init script with bash if the image has that, and otherwise with sh.
const RUN_WITH_BEST_SHELL: &str = r#"exec "$(command -v bash || echo sh)" "$0""#;
/// Mounting one of these as the job's project would hide the image's own.
const IMAGE_FOLDERS: [&str; 8] = ["/", "/bin", "/etc", "/lib", "/opt", "/usr", "/usr/local", "/var"];

#[derive(Debug, thiserror::Error)]
enum ContainerError {
    #[error("podman cannot mount {0}, which has a colon")]
    ColonInMount(String),
    #[error("{0}")]
    UnreadableCdiSpec(String),
}

pub(crate) struct ContainerBuilder<'a> {
    pub(crate) container: &'a Container,
    pub(crate) owner: &'a Owner,
    /// The assignment's spec, with its placeholders filled.
    pub(crate) spec: &'a Spec,
    pub(crate) assignment: &'a Assignment,
    pub(crate) staged: &'a Staged,
    pub(crate) resources: StartResources<'a>,
}

impl ContainerBuilder<'_> {
    /// Creates the container, and returns the command that starts it and passes on its output.
    pub(crate) fn create(&self) -> io::Result<Command> {
        let Self { container, owner, spec, assignment, staged, .. } = *self;
        let mounts = owner.with_rights(|| {
            disk::remove(&container.folder)?;
            fs::create_dir(&container.folder)?;
            disk::replace(&container.init_script(), self.init_script().as_bytes())?;
            self.mounts()
        })??;
        if assignment.local.devices.iter().any(|device| device.starts_with(cdi::KIND)) {
            self.check_cdi()?;
        }

        let mut create = container.podman.container_command("create");
        if self.has_default_thread_limit()? {
            create.arg("--pids-limit=-1");
        }
        // Data loaders pass their batches through shared memory, of which podman gives only 64M.
        let shared_memory = match spec.memory {
            Some(memory) => memory.0,
            None => host::memory()? / 2,
        };
        create.arg(format!("--shm-size={shared_memory}b")).arg("--group-add=keep-groups");
        create.args(mounts.iter().map(|mount| format!("--volume={mount}")));
        create.args(assignment.local.devices.iter().chain(&spec.device).map(|device| format!("--device={device}")));
        // With the image's own value, NVIDIA's older hook would add every card.
        create.arg("--env=NVIDIA_VISIBLE_DEVICES=void");
        create.arg(format!("--env={}={}", environment::ATTEMPT_ID, assignment.id));
        if staged.has_limits {
            add_limits(&mut create, spec);
        }
        create.arg(staged.image.as_deref().unwrap_or_default());
        create.args(["-c", RUN_WITH_BEST_SHELL]).arg(container.init_script());
        output_text(owner.apply_to(&mut create))?;

        let mut start =
            container.podman.command(&["start", "--attach", "--sig-proxy=false", &container.podman.container]);
        // After an OOM kill, podman leaves a file `oom` in its working folder.
        start.current_dir(&container.folder);
        Ok(start)
    }

    fn ask_podman(&self, arguments: &[&str]) -> io::Result<String> {
        output_text(self.owner.apply_to(&mut self.container.podman.command(arguments)))
    }

    fn check_cdi(&self) -> io::Result<()> {
        let version = self.ask_podman(&["--version"])?;
        let files = cdi::FOLDERS.into_iter().flat_map(|folder| disk::children(folder.as_ref()));
        let specs: Vec<_> = files.filter_map(|file| fs::read_to_string(&file).ok().map(|text| (file, text))).collect();
        cdi::check(version.trim_start_matches("podman version "), &specs)
            .map_err(|problem| io::Error::other(ContainerError::UnreadableCdiSpec(problem)))
    }

    /// podman limits a container to 2,048 threads wherever it can give it a cgroup. Elsewhere, the runtime may refuse any
    /// option about that limit.
    fn has_default_thread_limit(&self) -> io::Result<bool> {
        if self.container.is_rootful() {
            return Ok(true);
        }
        Ok(self.ask_podman(&["info", "--format={{.Host.CgroupManager}} {{.Host.CgroupsVersion}}"])? == "systemd v2")
    }

    /// The script sets the job's variables and folder, puts its command into `"$@"`, and goes on with `container.sh`.
    fn init_script(&self) -> String {
        let Self { spec, assignment, staged, .. } = *self;
        let cwd = command::cwd(spec, assignment);
        let mut lines = vec![format!("cd {} 2>/dev/null || cd {} || exit", quote(&cwd), quote(&assignment.output_dir))];
        for folder in spec.path.iter().rev() {
            lines.push(format!("PATH={}:$PATH", quote(&cwd.join(folder))));
        }
        for folder in staged.python_path.iter().rev() {
            lines.push(format!("export PYTHONPATH={}${{PYTHONPATH:+:$PYTHONPATH}}", quote(folder)));
        }

        let phase_file = quote(&self.container.phase_file());
        let (first_phase, line) = match &spec.setup {
            Some(setup) => {
                ("setup", command::with_setup(setup, &format!("echo command >{phase_file}"), &self.command_line()))
            }
            None => ("command", self.command_line()),
        };
        let grace = std::time::Duration::from(spec.grace).as_secs();
        lines.push(format!("_ty_grace={grace} _ty_stage={first_phase} _ty_stage_file={phase_file}"));
        lines.push(format!("set -- -c {}", shell::quote(&line)));
        lines.push(
            r#"if [ -n "${BASH_VERSION:-}" ]; then set -- bash -o pipefail "$@"; else set -- sh "$@"; fi"#.to_owned(),
        );
        format!("{}{}\n{INIT_SCRIPT_TAIL}", self.export_lines(), lines.join("\n"))
    }

    fn export_lines(&self) -> String {
        let mut variables = Table::from([("PYTHONUNBUFFERED".to_owned(), "1".to_owned())]);
        variables.extend(self.spec.env.clone());
        variables.extend(command::trainyard_variables(self.assignment, Some(self.resources)));
        for (name, value) in &mut variables {
            if name.ends_with("_VISIBLE_DEVICES") {
                *value = command::mask_in_container(self.assignment);
            }
        }
        // Unless the job names libraries of its own to preload, ours is added to those of its image.
        let is_only_ours = variables.get(LD_PRELOAD).is_some_and(|list| without_preload_library(list).is_empty());
        if is_only_ours && let Some(library) = variables.remove(LD_PRELOAD) {
            let library = shell::quote(&library);
            return format!("{}export LD_PRELOAD=\"${{LD_PRELOAD:+$LD_PRELOAD:}}\"{library}\n", exports(&variables));
        }
        exports(&variables)
    }

    fn command_line(&self) -> String {
        match &self.spec.program {
            Program::Command(argv) if self.spec.launcher.is_some() && argv[0] == Launcher::PYTHON => {
                format!("exec \"$(command -v python || echo python3)\" {}", shell::join(&argv[1..]))
            }
            Program::Command(argv) => format!("exec {}", shell::join(argv)),
            Program::Shell(line) => line.clone(),
        }
    }

    /// If two mounts have the same target, the later one wins, and the job's own `mount` comes last.
    fn mounts(&self) -> io::Result<Vec<Mount>> {
        let Self { spec, assignment, staged, resources, .. } = *self;
        let output_dir = &assignment.output_dir;
        let mut mounts = Vec::new();
        let mut mount_in_place = |path: &Path, is_read_only| {
            let source = path.to_string_lossy().into_owned();
            mounts.push(Mount { target: source.clone(), source, is_read_only });
        };
        let cwd = command::cwd(spec, assignment);
        if !spec.is_frozen() && cwd.is_dir() {
            let project = work_tree(&cwd).unwrap_or(&cwd);
            if !IMAGE_FOLDERS.iter().any(|folder| project == Path::new(folder)) {
                mount_in_place(project, false);
            }
        }
        mount_in_place(output_dir, false);
        mount_in_place(&WorkFolder::beside(output_dir).0, false);
        mount_in_place(resources.metrics_file, false);
        for link in &spec.link {
            mount_in_place(link.as_ref(), false);
        }
        for input in spec.input.keys().filter_map(|name| assignment.local.inputs.get(name)) {
            mount_in_place(input.as_ref(), true);
        }
        for (path, is_read_only) in trackers::mounts(spec, output_dir) {
            mount_in_place(&path, is_read_only);
        }
        mounts.extend(staged.mounts.iter().chain(&spec.mount).cloned());

        let by_target: BTreeMap<_, _> = mounts.into_iter().map(|mount| (PathBuf::from(&mount.target), mount)).collect();
        for Mount { source, .. } in by_target.values() {
            Path::new(source).metadata().map_err(cannot("mount", source.as_ref()))?;
            if source.contains(':') {
                return Err(io::Error::other(ContainerError::ColonInMount(source.clone())));
            }
        }
        Ok(by_target.into_values().collect())
    }
}

fn add_limits(create: &mut Command, spec: &Spec) {
    if let Some(memory) = spec.memory {
        // Without a limit on swap, a job above its memory would crawl on.
        create.args([format!("--memory={}b", memory.0), format!("--memory-swap={}b", memory.0)]);
    }
    if let Some(cpus) = spec.cpus {
        create.arg(format!("--cpus={cpus}"));
    }
}

fn quote(path: &Path) -> String {
    shell::quote(&path.to_string_lossy()).into_owned()
}
