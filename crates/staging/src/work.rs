//! A job's *work folder* has what trainyard keeps for the job on its node. It lies beside the job's output folder, and
//! like that it stays the same across attempts.
//!
//! | Entry | Holds |
//! |---|---|
//! | `code` | The job's copy of its code, and whatever it writes there. |
//! | `around` | Only for a job that reaches above its tree: the folders above, with links to what its user has in them. The copy is then in here, and `code` is a symlink to it. |
//! | `code.id` | The hash or commit of that code. Any file that is at least as new as this one, the job has written. |
//! | `packages` | The metadata and commands of the project's own packages. |
//! | `data` | `TRAINYARD_DATA_DIR`: a symlink into the cache for each data set. |
//! | `uses` | An empty file for each entry of the cache that the job needs. |
//! | `container` | The script with which its container starts. |
//! | `preload` | The preloaded library's files for the current attempt. |
//! | `journal` | The record of the files that the job has written elsewhere. |
//! | `trainings.jsonl` | The ledger of the patches for a `trainer`: which training has written which checkpoint. |
//! | `kept`, `kept.json` | Once the job has been resumed: copies of the files that it wrote elsewhere, and which is its checkpoint. |
//! | `carried`, `carried.json` | For a resume: its copies of the checkpoints that lay elsewhere, and which it goes on from. |

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trainyard_content::{cannot, disk, is_environment};
use trainyard_model::spec::Spec;
use trainyard_project::layout::{self, AROUND};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkFolder(pub PathBuf);

impl WorkFolder {
    pub const EXTENSION: &str = layout::WORK_EXTENSION;

    pub fn beside(output_dir: &Path) -> Self {
        Self(layout::work_folder(output_dir))
    }

    pub fn code(&self) -> PathBuf {
        layout::code_folder(&self.0)
    }

    pub(crate) fn packages(&self) -> PathBuf {
        self.0.join("packages")
    }

    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn container(&self) -> PathBuf {
        self.0.join("container")
    }

    pub fn preload(&self) -> PathBuf {
        self.0.join("preload")
    }

    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// Where a resume keeps a copy of the job's file at the canonical `path`, which it may write over.
    pub fn kept(&self, path: &Path) -> PathBuf {
        self.0.join("kept").join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Where the file at `path` is as the job has left it.
    pub fn kept_or_original(&self, path: &Path) -> PathBuf {
        // The file and its folders may be gone, so the nearest that is left gives the canonical path.
        let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
        let resolved = path.ancestors().find_map(resolve);
        let mut copies =
            [path].into_iter().chain(resolved.as_deref()).map(|path| self.kept(path).components().collect());
        copies.find(|copy: &PathBuf| copy.is_file()).unwrap_or_else(|| path.to_owned())
    }

    /// The names of the cache's entries that the job needs.
    pub fn used_entries(&self) -> Vec<String> {
        let paths = disk::children(&self.0.join("uses"));
        paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// Keeps an entry of the cache from being pruned as unused.
    pub(crate) fn record_use(&self, entry: &str) -> io::Result<()> {
        let uses = self.0.join("uses");
        fs::create_dir_all(&uses).and_then(|()| fs::write(uses.join(entry), "")).map_err(cannot("write to", &uses))
    }

    pub(crate) fn forget_use(&self, entry: &str) -> io::Result<()> {
        disk::remove(&self.0.join("uses").join(entry))
    }

    /// The files that the job has written in its copy of the code.
    pub fn written(&self) -> Vec<(PathBuf, Metadata)> {
        self.sort_out_copy().written
    }

    /// Removes the code, and leaves what the job has written. Returns the bytes freed.
    pub fn remove_code(&self, dry_run: bool) -> io::Result<u64> {
        let mut freed = 0;
        for path in self.sort_out_copy().disposable {
            freed += disk::clear(&path, dry_run)?;
        }
        Ok(freed + disk::clear(&self.code_id_file(), dry_run)?)
    }

    /// The hash or commit of the code that is here, if an attempt has finished putting it here.
    pub(crate) fn code_id(&self) -> Option<String> {
        fs::read_to_string(self.code_id_file()).ok().filter(|id| !id.is_empty())
    }

    /// Removes any earlier copy of the code, and creates an empty folder for the next.
    pub(crate) fn reset_code(&self, spec: &Spec) -> io::Result<()> {
        let code = self.0.join("code");
        for path in [&self.code_id_file(), &code, &self.0.join(AROUND), &self.packages()] {
            disk::remove(path)?;
        }
        if let Some(surroundings) = &spec.provenance.surroundings
            && surroundings.height() > 0
        {
            // The copy lies as deep in `around` as the job reaches up, under the names that the folders have for its user.
            let names: Vec<_> = Path::new(&surroundings.root).iter().skip(1).collect();
            let mut target = PathBuf::from(AROUND);
            target.extend(&names[names.len().saturating_sub(surroundings.height())..]);
            std::os::unix::fs::symlink(target, &code).map_err(cannot("create", &code))?;
        }
        fs::create_dir_all(self.code()).map_err(cannot("create", &self.code()))
    }

    /// Runs a build, and counts what that writes into the copy as code rather than as the job's output. That is not
    /// possible once the job has written something there itself.
    pub(crate) fn while_extending_code<T>(&self, build: impl FnOnce() -> T) -> io::Result<T> {
        let id = self.code_id().filter(|_| self.written().is_empty());
        let result = build();
        if let Some(id) = id {
            self.write_code_id(&id)?;
        }
        Ok(result)
    }

    /// Marks the copy of the code as complete.
    pub(crate) fn finish_code(&self, id: &str, spec: &Spec) -> io::Result<()> {
        // Only a retry could find the copy after a power loss, so other jobs are spared the sync.
        if spec.retries > 0 {
            disk::sync_filesystem(&self.0)?;
        }
        self.write_code_id(id)
    }

    /// Rewrites the file until the filesystem's clock has ticked, so that it is strictly newer than all of the code.
    fn write_code_id(&self, id: &str) -> io::Result<()> {
        let write = |text: &str| {
            disk::replace(&self.code_id_file(), text.as_bytes())?;
            self.code_id_file().metadata().map(|metadata| ctime(&metadata))
        };
        let last_tick_of_code = write("")?;
        while write(id)? == last_tick_of_code {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn code_id_file(&self) -> PathBuf {
        self.0.join("code.id")
    }

    fn sort_out_copy(&self) -> CopyContents {
        let mut contents = CopyContents::default();
        let Ok(finished_at) = self.code_id_file().metadata().map(|metadata| ctime(&metadata)) else { return contents };
        let around = self.0.join(AROUND);
        let top = if around.exists() { around } else { self.code() };
        // What cannot be read is neither listed as output nor removed.
        let _ = disk::walk(&top, |path, metadata| {
            let is_tool_output =
                path.ends_with(".git") || path.ends_with("__pycache__") || (metadata.is_dir() && is_environment(path));
            if is_tool_output || (metadata.is_file() && ctime(metadata) < finished_at) {
                contents.disposable.push(path.to_owned());
            } else if metadata.is_file() {
                contents.written.push((path.to_owned(), metadata.clone()));
            }
            let is_listable = metadata.mode() & 0o500 == 0o500;
            Ok(!is_tool_output && is_listable)
        });
        contents
    }
}

/// What is in a job's copy of its code.
#[derive(Default)]
struct CopyContents {
    written: Vec<(PathBuf, Metadata)>,
    /// The code itself, and the folders that git and Python keep.
    disposable: Vec<PathBuf>,
}

fn ctime(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}
