//! Giving a job the library of [`trainyard_preload`]. All of this is done as its owner.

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

use super::command;
use super::recorded::RecordedCode;
use crate::files::real;

pub(super) const PRELOAD: &str = "LD_PRELOAD";
/// For the library, if the loader cannot take it from the job's work folder.
const TEMPORARY: [&str; 3] = ["/var/tmp", "/tmp", "/dev/shm"];

pub(crate) struct Preload {
    pub(crate) layout: PreloadFolder,
    library: PathBuf,
}

impl Preload {
    /// Whether a job has code to be kept, files to be told from others', or a script that may choose its own folders
    /// or cards.
    pub(crate) fn is_needed(spec: &Spec) -> bool {
        let may_write_code = spec.live_code && matches!(spec.program, Program::Shell(_));
        let has_code = spec.provenance.record.is_some() || may_write_code || !spec.program.scripts().is_empty();
        spec.has_globs() || spec.provenance.surroundings.is_some() || has_code || chooses_cards(spec)
    }

    /// Makes the library's files, and changes `spec` so that the job loads it.
    pub(crate) fn install(
        spec: &mut Spec,
        assignment: &Assignment,
        code: &RecordedCode,
        checkpoint: Option<&Path>,
    ) -> io::Result<Self> {
        let work = WorkFolder(real(&WorkFolder::beside(&assignment.output_dir).0));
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
            output_dir: &real(&assignment.output_dir),
            checkpoint,
            entries: &code.entries,
            private: &mounted,
        };
        table.write(&preload.layout)?;
        if assignment.local.cards_on_node > 0 || assignment.local.is_external {
            write_cards(&preload.layout, assignment)?;
        }

        // Last, so that any other library that wraps the same functions comes before it.
        let given = command::surroundings(spec, assignment).0.remove(PRELOAD).filter(|list| !list.is_empty());
        let list: Vec<_> = given.into_iter().chain([text(&preload.library)]).collect();
        spec.env.insert(PRELOAD.to_owned(), list.join(":"));
        spec.env.insert(PRELOAD_VARIABLE.to_owned(), text(&preload.layout.0));
        // The supervisor would look for the script as it is now, and `env` has the library.
        if let Program::Command(argv) = &mut spec.program {
            let script: PathBuf = real(&cwd).join(&argv[0]).components().collect();
            if argv[0].contains('/') && code.changed.iter().any(|changed| script == Path::new(changed)) {
                argv.insert(0, "env".to_owned());
            }
        }
        Ok(preload)
    }

    /// Lets a container reach the library's files. An image may have only static programs, so the code that has
    /// changed is also mounted over. Gives those files.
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
        mount(&real(&WorkFolder::beside(&assignment.output_dir).0), self.layout.0.parent().unwrap_or(cwd), false);
        mount(&self.library, &self.library, true);
        if !code.entries.is_empty() {
            let store = trainyard_staging::Cache(assignment.local.cache.clone()).store_folder();
            mount(&store, &store, true);
        }
        let project = work_tree(cwd).unwrap_or(cwd);
        let mut mounted = Vec::new();
        for path in code.changed.iter().filter(|path| !path.contains(':')) {
            let (original, copy) = (Path::new(path), self.layout.copy_of(path.as_ref()));
            let Some(TableEntry::File(recorded)) = code.entries.get(path) else { continue };
            // For one that is gone, podman would make an empty file in the user's folder.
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

/// Whether the command itself shows that it will set a mask.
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
        // A container has only the job's cards, and counts them from 0.
        let all = (0..assignment.gpus.len()).map(|place| place.to_string()).collect::<Vec<_>>().join(",");
        for (_, mask) in variables.iter_mut().filter(|(name, _)| masks.contains(&name.as_str())) {
            mask.clone_from(&all);
        }
    }
    let uuids: Vec<_> = assignment.gpus.iter().map(|gpu| gpu.uuid.0.as_str()).collect();
    layout.write_cards(&uuids, &variables)
}

/// The loader splits `LD_PRELOAD` at spaces and colons, and maps nothing from a disk that is mounted `noexec`.
fn write_library(layout: &PreloadFolder, assignment: &Assignment) -> io::Result<PathBuf> {
    let elsewhere = TEMPORARY.map(|folder| Path::new(folder).join(format!("{}-{PRELOAD_LIBRARY}", assignment.id)));
    let is_fit = |path: &PathBuf| {
        let disk = path.parent().and_then(|folder| statvfs(folder).ok());
        !text(path).contains([' ', ':']) && disk.is_some_and(|disk| !disk.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let path = [layout.0.join(PRELOAD_LIBRARY)].into_iter().chain(elsewhere).find(is_fit);
    let path = path.ok_or_else(|| io::Error::other("its output folder and /tmp are both mounted noexec"))?;
    let file = File::options().write(true).create_new(true).mode(0o644).open(&path);
    file.and_then(|mut file| file.write_all(LIBRARY)).map_err(cannot("write", &path))?;
    Ok(path)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
