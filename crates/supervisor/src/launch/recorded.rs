//! The code that was recorded at a job's submit, held against the user's folders as the job starts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use trainyard_content::{Entry as Stored, Store, disk, hash_file};
use trainyard_model::content::Digest;
use trainyard_model::spec::{Record, Spec};
use trainyard_model::{Timestamp, some_of};
use trainyard_preload::{CodeKind, PreloadFolder, RecordedFile, TableEntry};
use trainyard_project::record::{is_among_configs, is_compiled, is_source, is_surely_code};

use crate::files::{TICK_MS, changed_at, files_under, real};

/// A file that last changed so long before the record was made is in it as it is. Clocks of hosts differ a little.
const CLOCK_MARGIN_MS: i64 = 2000;
/// Of a folder's entries, so many are looked at for new code.
const MAX_SEARCHED: usize = 10_000;
/// In the output folder: what the job has written over code that the user has edited since its submit.
const DIVERTED: &str = "changed-code";

#[derive(Default)]
pub(crate) struct RecordedCode {
    /// What the library is to show the job.
    pub(crate) entries: BTreeMap<String, TableEntry>,
    /// The files that are no longer as they were recorded.
    pub(crate) changed: BTreeSet<String>,
}

impl RecordedCode {
    pub(crate) fn load(record: Record, store: &Store) -> io::Result<Self> {
        let mut code = Self::default();
        for (path, stored) in store.entries(record.tree.sha256)? {
            let path = format!("/{path}");
            let entry = match stored {
                Stored::Folder(_) => TableEntry::Folder,
                Stored::File { sha256, size, executable } => {
                    if has_changed(path.as_ref(), sha256, size, record.at) {
                        code.changed.insert(path.clone());
                    }
                    let size = u32::try_from(size).map_err(|_| io::ErrorKind::FileTooLarge)?;
                    let kind = kind_of(&path, sha256);
                    TableEntry::File(RecordedFile { object: store.path(sha256), size, is_executable: executable, kind })
                }
                Stored::Link(_) => continue,
            };
            code.entries.insert(path, entry);
        }
        Ok(code)
    }

    /// Leaves the files that are `is_live` as they are. That is also told whether a file has changed.
    pub(crate) fn release(&mut self, mut is_live: impl FnMut(&Path, bool) -> bool) {
        self.entries
            .retain(|path, entry| *entry == TableEntry::Folder || !is_live(path.as_ref(), self.changed.contains(path)));
        self.changed.retain(|path| self.entries.contains_key(path));
    }

    /// Forgets each removed folder that had no source and is none of configs, unless a file in it `is_named`. It held
    /// the results of an earlier run, and a job that saw it could take its work for done.
    pub(crate) fn forget_removed_results(&mut self, is_named: impl Fn(&Path) -> bool) {
        let is_needed =
            |path: &&Path| is_source(path) || path.extension().is_none() || is_among_configs(path) || is_named(path);
        let needed = self.changed.iter().map(Path::new).filter(is_needed);
        let kept: BTreeSet<_> = needed.flat_map(Path::ancestors).map(Path::to_owned).collect();
        let folders = self.changed.iter().flat_map(|path| Path::new(path).ancestors().skip(1));
        let is_removed = |folder: &&Path| !kept.contains(*folder) && !folder.exists();
        let removed: BTreeSet<_> = folders.filter(is_removed).map(Path::to_owned).collect();
        self.entries.retain(|path, _| !Path::new(path).ancestors().any(|folder| removed.contains(folder)));
        self.changed.retain(|path| self.entries.contains_key(path));
    }

    /// Hides the code that has been added since, unless it `is_wanted`. It could take the place of a recorded module.
    pub(crate) fn hide_added(&mut self, recorded_at: Timestamp, mut is_wanted: impl FnMut(&Path) -> bool) {
        let files = self.entries.iter().filter(|(_, entry)| matches!(entry, TableEntry::File(_)));
        let folders: BTreeSet<_> = files.filter_map(|(path, _)| Path::new(path).parent()).collect();
        let mut added = Vec::new();
        for folder in folders.into_iter().filter(|it| it.metadata().is_ok_and(|it| is_recent(&it, recorded_at))) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_SEARCHED) {
                let mut path = entry.path();
                // A module that has become a package.
                if self.entries.contains_key(&*path.with_added_extension("py").to_string_lossy()) {
                    path.push("__init__.py");
                }
                let is_unknown = is_surely_code(&path) && !self.entries.contains_key(&*path.to_string_lossy());
                let is_newer = |file: Metadata| file.is_file() && changed_at(&file) + TICK_MS >= recorded_at.0;
                if is_unknown && path.metadata().is_ok_and(is_newer) && !is_wanted(&path) {
                    added.extend(path.into_os_string().into_string());
                }
            }
        }
        self.entries.extend(added.into_iter().map(|path| (path, TableEntry::Added)));
    }

    /// The job's script, if a link on the way to it has been turned to another folder. The record has no links.
    pub(crate) fn replaced_script<'a>(&self, spec: &'a Spec, cwd: &Path) -> Option<&'a str> {
        let submitted = spec.provenance.script.as_ref().filter(|_| !spec.is_frozen() && !self.entries.is_empty())?;
        let path = cwd.join(&submitted.path);
        let folder = path.parent()?;
        let is_linked = Path::new(&submitted.path).ancestors().skip(1).any(|part| cwd.join(part).is_symlink());
        let now = match self.entries.get(&*real(folder).join(path.file_name()?).to_string_lossy()) {
            Some(TableEntry::File(recorded)) => &recorded.object,
            _ => &path,
        };
        (is_linked && hash_file(now).ok() != Some(submitted.sha256)).then_some(&submitted.path)
    }

    /// Moves the private copies that the job has written to into its output folder, and says so.
    pub(crate) fn keep_diverted(&self, layout: &PreloadFolder, output_dir: &Path) -> io::Result<Option<String>> {
        let mut diverted = Vec::new();
        for (copy, _) in files_under(&layout.copies()) {
            let inside = copy.strip_prefix(layout.copies()).unwrap_or(&copy);
            let original = Path::new("/").join(inside);
            let is_as_recorded = match self.entries.get(&*original.to_string_lossy()) {
                Some(TableEntry::File(code)) => hash_file(&copy).ok() == hash_file(&code.object).ok(),
                _ => false,
            };
            if !is_as_recorded {
                let kept = output_dir.join(DIVERTED).join(inside);
                fs::create_dir_all(kept.parent().unwrap_or(output_dir))?;
                disk::remove(&kept)?;
                fs::rename(&copy, kept)?;
                diverted.push(original);
            }
        }
        let paths = some_of(&diverted);
        let summary = format!(
            "it wrote or removed {paths}, which had changed since its submit; nothing is lost: see {DIVERTED}/"
        );
        Ok((!diverted.is_empty()).then(|| summary + " in its output folder"))
    }
}

fn is_recent(file: &Metadata, recorded_at: Timestamp) -> bool {
    changed_at(file) + CLOCK_MARGIN_MS >= recorded_at.0
}

/// This is for what the job is told. The library compares the bytes whenever the job comes to a file.
fn has_changed(path: &Path, sha256: Digest, size: u64, recorded_at: Timestamp) -> bool {
    let is_same =
        |file: Metadata| file.len() == size && (!is_recent(&file, recorded_at) || hash_file(path).ok() == Some(sha256));
    !path.metadata().is_ok_and(is_same)
}

fn kind_of(path: &str, sha256: Digest) -> CodeKind {
    /// 1981, since a zip file takes no time before 1980. The span ends long before any real file's time.
    const EARLIEST: u32 = 347_155_200;
    const SPAN: u32 = 500_000_000;
    match Path::new(path).extension().and_then(|extension| extension.to_str()) {
        Some("py") => CodeKind::Python(EARLIEST + u32::from_le_bytes(sha256.0.as_chunks().0[0]) % SPAN),
        Some("sh" | "bash" | "zsh" | "slurm" | "sbatch") => CodeKind::ShellScript,
        None if !path.ends_with("/Makefile") => CodeKind::ShellScript,
        _ if is_compiled(path.as_ref()) => CodeKind::Compiled,
        _ => CodeKind::Other,
    }
}
