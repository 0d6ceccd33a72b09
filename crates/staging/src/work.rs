//! A job's work folder. It is beside its output folder, and like that it is the same across attempts.
//!
//! | Entry | Meaning |
//! |---|---|
//! | `code` | Its copy of its code, and what it writes there. |
//! | `around` | For a job that reaches above its tree: the folders there, with links to what its user has in them. The copy is then in here, and `code` is a link to it. |
//! | `packages` | The records and commands of its project's own packages. |
//! | `code.id` | Which code that is. Whatever is as new as this file, the job has written. |
//! | `data` | `TRAINYARD_DATA_DIR`: a link into the cache for each data set. |
//! | `uses` | An empty file for each entry of the cache that it needs. |
//! | `container` | What a container is started with. |
//! | `preload` | What the preloaded library has for the current attempt. |
//! | `journal` | The files that the job has written elsewhere. |

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trainyard_content::{cannot, disk, is_environment};
use trainyard_model::spec::Spec;
use trainyard_project::layout::{self, AROUND};

use crate::cache::Slot;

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

    pub fn uses(&self) -> Vec<String> {
        let paths = disk::children(&self.0.join("uses"));
        paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// The files that the job has written beside its code.
    pub fn written(&self) -> Vec<(PathBuf, Metadata)> {
        self.split().0
    }

    /// Removes the code, and leaves what the job has written. Gives the size that this frees.
    pub fn trim(&self, dry_run: bool) -> io::Result<u64> {
        let freed = self.split().1.iter().map(|path| disk::clear(path, dry_run)).sum::<io::Result<u64>>()?;
        disk::clear(&self.code_id(), dry_run).map(|more| freed + more)
    }

    pub(crate) fn note_use(&self, slot: &Slot) -> io::Result<()> {
        let uses = self.0.join("uses");
        fs::create_dir_all(&uses).and_then(|()| fs::write(uses.join(&slot.name), "")).map_err(cannot("write to", &uses))
    }

    /// The hash or commit of the code that an earlier attempt has had.
    pub(crate) fn code_there(&self) -> Option<String> {
        fs::read_to_string(self.code_id()).ok().filter(|id| !id.is_empty())
    }

    pub(crate) fn make_room_for_code(&self, spec: &Spec) -> io::Result<()> {
        let code = self.0.join("code");
        [&self.code_id(), &code, &self.0.join(AROUND), &self.packages()]
            .into_iter()
            .try_for_each(|it| disk::remove(it))?;
        if let Some(surroundings) = spec.provenance.surroundings.as_ref().filter(|it| it.height() > 0) {
            let names: Vec<_> = Path::new(&surroundings.root).iter().skip(1).collect();
            let inside = &names[names.len().saturating_sub(surroundings.height())..];
            let target = inside.iter().fold(PathBuf::from(AROUND), |path, name| path.join(name));
            std::os::unix::fs::symlink(target, &code).map_err(cannot("create", &code))?;
        }
        fs::create_dir_all(self.code()).map_err(cannot("create", &self.code()))
    }

    /// What `change` writes into its copy counts as code, unless the job has results there already.
    pub(crate) fn adding_to_code<T>(&self, change: impl FnOnce() -> T) -> io::Result<T> {
        let id = self.code_there().filter(|_| self.written().is_empty());
        let result = change();
        id.map(|id| self.stamp_code(&id)).transpose().map(|_| result)
    }

    pub(crate) fn finish_code(&self, id: &str, spec: &Spec) -> io::Result<()> {
        // Only a retry can meet what a power loss has left.
        (spec.retries > 0).then(|| disk::sync_filesystem(&self.0)).transpose()?;
        self.stamp_code(id)
    }

    fn stamp_code(&self, id: &str) -> io::Result<()> {
        let write =
            |text: &str| disk::replace(&self.code_id(), text.as_bytes()).and_then(|()| self.code_id().metadata());
        // Until the filesystem's own clock has moved on from the last file of the code.
        let last = changed_at(&write("")?);
        while changed_at(&write(id)?) == last {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn code_id(&self) -> PathBuf {
        self.0.join("code.id")
    }

    /// What the job has written, and what it has not.
    fn split(&self) -> (Vec<(PathBuf, Metadata)>, Vec<PathBuf>) {
        let (mut written, mut given) = Default::default();
        let Ok(since) = self.code_id().metadata().map(|it| changed_at(&it)) else { return (written, given) };
        let top = Some(self.0.join(AROUND)).filter(|around| around.exists()).unwrap_or_else(|| self.code());
        let _ = disk::walk(&top, |path, metadata| {
            let is_noise =
                path.ends_with(".git") || path.ends_with("__pycache__") || (metadata.is_dir() && is_environment(path));
            if is_noise || (metadata.is_file() && changed_at(metadata) < since) {
                given.push(path.to_owned());
            } else if metadata.is_file() {
                written.push((path.to_owned(), metadata.clone()));
            }
            Ok(!is_noise && metadata.mode() & 0o500 == 0o500)
        });
        (written, given)
    }
}

fn changed_at(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}
