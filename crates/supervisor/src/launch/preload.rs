//! Installing the library of [`trainyard_preload`] for a job. All of this is done with the owner's rights.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{StatVfsMountFlags, statvfs};
use trainyard_content::{cannot, disk};
use trainyard_model::spec::{Mount, Program, Spec, environment};
use trainyard_model::sync::Assignment;
use trainyard_preload::{Journal, LIBRARY, PreloadFolder, PreloadTable, TableEntry};
use trainyard_project::layout::{PRELOAD_LIBRARY, PRELOAD_VARIABLE};
use trainyard_project::tools::work_tree;
use trainyard_staging::WorkFolder;

use super::recorded::RecordedCode;
use super::{attempt_values, command};
use crate::files::walk::canonical;

pub(super) const LD_PRELOAD: &str = "LD_PRELOAD";
/// The library goes into one of these folders if the loader cannot take it from the job's work folder.
const FALLBACK_LIBRARY_FOLDERS: [&str; 3] = ["/var/tmp", "/tmp", "/dev/shm"];

#[derive(Debug, thiserror::Error)]
#[error("its output folder and /tmp are both mounted noexec")]
struct NoFolderForLibrary;

pub(crate) struct Preload {
    pub(crate) layout: PreloadFolder,
    library: PathBuf,
}

impl Preload {
    /// Whether the job has recorded code, files to be told from other jobs', or a script that may choose its own folders
    /// or cards.
    pub(crate) fn is_needed(spec: &Spec) -> bool {
        let may_write_code = spec.live_code && matches!(spec.program, Program::Shell(_));
        let has_code = spec.provenance.record.is_some() || may_write_code || !spec.program.scripts().is_empty();
        spec.has_globs() || spec.provenance.surroundings.is_some() || has_code || chooses_cards(spec)
    }

    /// Writes the library and its files, and changes `spec` so that the job loads it.
    pub(crate) fn install(
        spec: &mut Spec,
        assignment: &Assignment,
        code: &RecordedCode,
        checkpoint: Option<&Path>,
    ) -> io::Result<Self> {
        let work = WorkFolder(canonical(&WorkFolder::beside(&assignment.output_dir).0));
        let layout = PreloadFolder(work.preload());
        disk::remove(&layout.0)?;
        fs::create_dir(&layout.0).map_err(cannot("create", &layout.0))?;
        let preload = Self { library: write_library(&layout, assignment)?, layout };
        let cwd = command::cwd(spec, assignment);
        let mounted = if spec.image.is_some() { preload.mount(spec, assignment, code, &cwd)? } else { Vec::new() };

        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Journal::at(work.journal()).begin_attempt(now.as_nanos().try_into().unwrap_or(i64::MAX))?;
        let table = PreloadTable {
            library: &preload.library,
            journal: &work.journal(),
            output_dir: &canonical(&assignment.output_dir),
            checkpoint,
            entries: &code.entries,
            private: &mounted,
        };
        table.write(&preload.layout)?;
        if spec.trainer.is_some() {
            preload.layout.add_trainer_patches(&attempt_values::describe(spec, assignment))?;
        }
        if assignment.local.cards_on_node > 0 || assignment.local.is_external {
            write_cards(&preload.layout, assignment)?;
        }

        // Ours comes last, so that any other library that wraps the same functions sees the job's calls first.
        let given = command::host_environment(spec, assignment).remove(LD_PRELOAD).filter(|list| !list.is_empty());
        let list: Vec<_> = given.into_iter().chain([text(&preload.library)]).collect();
        spec.env.insert(LD_PRELOAD.to_owned(), list.join(":"));
        spec.env.insert(PRELOAD_VARIABLE.to_owned(), text(&preload.layout.0));
        // The supervisor would execute a changed script as it is now. `env` loads the library, and so starts the recorded one.
        if let Program::Command(argv) = &mut spec.program {
            let script: PathBuf = canonical(&cwd).join(&argv[0]).components().collect();
            if argv[0].contains('/') && code.changed.iter().any(|changed| script == Path::new(changed)) {
                argv.insert(0, "env".to_owned());
            }
        }
        Ok(preload)
    }

    /// Mounts the library's files into the job's container. An image may have only static programs, so the recorded
    /// version of each changed file is also mounted over that file. Returns those files.
    fn mount<'a>(
        &self,
        spec: &mut Spec,
        assignment: &Assignment,
        code: &'a RecordedCode,
        cwd: &Path,
    ) -> io::Result<Vec<&'a str>> {
        let mut mount = |source: &Path, target: &Path, is_read_only| {
            spec.mount.push(Mount { source: text(source), target: text(target), is_read_only });
        };
        mount(&canonical(&WorkFolder::beside(&assignment.output_dir).0), self.layout.0.parent().unwrap_or(cwd), false);
        mount(&self.library, &self.library, true);
        if !code.entries.is_empty() {
            let store = trainyard_staging::Cache(assignment.local.cache.clone()).store_folder();
            mount(&store, &store, true);
        }
        let project = work_tree(cwd).unwrap_or(cwd);
        let mut mounted = Vec::new();
        for path in code.changed.iter().filter(|path| !path.contains(':')) {
            let original = Path::new(path);
            let copy = self.layout.copy_of(original);
            let Some(TableEntry::File(recorded)) = code.entries.get(path) else { continue };
            // If the original is gone, podman would create an empty file in the user's folder as the mount point.
            if original.starts_with(project) && original.symlink_metadata().is_ok_and(|file| file.is_file()) {
                fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
                fs::copy(&recorded.object, &copy)?;
                fs::set_permissions(&copy, fs::Permissions::from_mode(recorded.mode()))?;
                File::open(&copy)?.set_modified(recorded.mtime())?;
                mount(&copy, original, false);
                mounted.push(path.as_str());
            }
        }
        Ok(mounted)
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        disk::remove(&self.library)?;
        disk::remove(&self.layout.0)
    }
}

/// Whether the command itself shows that it will set a GPU mask.
fn chooses_cards(spec: &Spec) -> bool {
    let is_launcher = |word: &str| word.ends_with("accelerate") || word.ends_with("deepspeed");
    let mut words = spec.program.words().into_iter().chain(spec.setup.as_deref());
    words.any(|word| is_launcher(word) || word.contains("_VISIBLE_DEVICES="))
}

fn write_cards(layout: &PreloadFolder, assignment: &Assignment) -> io::Result<()> {
    let masks = [environment::VISIBLE_DEVICES, environment::ROCR_DEVICES, environment::HIP_DEVICES];
    let mut variables = assignment.local.mask.clone();
    variables.retain(|name, _| masks.contains(&name.as_str()) || name == environment::DEVICE_ORDER);
    if assignment.spec.image.is_some() {
        for (_, mask) in variables.iter_mut().filter(|(name, _)| masks.contains(&name.as_str())) {
            *mask = command::mask_in_container(assignment);
        }
    }
    let uuids: Vec<_> = assignment.gpus.iter().map(|gpu| gpu.uuid.0.as_str()).collect();
    layout.write_cards(&uuids, &variables)
}

/// Picks a folder that the loader can use: it splits `LD_PRELOAD` at spaces and colons, and maps nothing from a filesystem
/// that is mounted `noexec`.
fn write_library(layout: &PreloadFolder, assignment: &Assignment) -> io::Result<PathBuf> {
    let elsewhere =
        FALLBACK_LIBRARY_FOLDERS.map(|folder| Path::new(folder).join(format!("{}-{PRELOAD_LIBRARY}", assignment.id)));
    let is_loadable = |path: &PathBuf| {
        let disk = path.parent().and_then(|folder| statvfs(folder).ok());
        !text(path).contains([' ', ':']) && disk.is_some_and(|disk| !disk.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let path = [layout.0.join(PRELOAD_LIBRARY)].into_iter().chain(elsewhere).find(is_loadable);
    let path = path.ok_or_else(|| io::Error::other(NoFolderForLibrary))?;
    let file = File::options().write(true).create_new(true).mode(0o644).open(&path);
    file.and_then(|mut file| file.write_all(LIBRARY)).map_err(cannot("write", &path))?;
    Ok(path)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
