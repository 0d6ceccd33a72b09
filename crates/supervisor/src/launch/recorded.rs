//! Comparing the code that was recorded at a job's submit with the user's folders as the job starts. The result is the
//! table for the preloaded library.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use trainyard_content::{ContentStore, Entry as Stored, disk, hash_file};
use trainyard_model::content::Digest;
use trainyard_model::spec::{CodeRecord, Spec};
use trainyard_model::{Timestamp, some_of};
use trainyard_preload::{CodeKind, PreloadFolder, RecordedFile, TableEntry};
use trainyard_project::record::{is_among_configs, is_compiled, is_source, is_surely_code};

use crate::files::walk::{CLOCK_TICK_MS, canonical, ctime_ms, files_under};

/// A file that last changed this long before the record was made need not be hashed. The margin is for the clocks of
/// different hosts.
const CLOCK_MARGIN_MS: i64 = 2000;
/// At most this many entries of a folder are searched for added code.
const MAX_SEARCHED_ENTRIES: usize = 10_000;
/// This subfolder of the output folder gets what the job has written over code that its user has edited since the submit.
const DIVERTED_FOLDER: &str = "changed-code";

#[derive(Default)]
pub(crate) struct RecordedCode {
    /// What the library is to show the job, by absolute path.
    pub(crate) entries: BTreeMap<String, TableEntry>,
    /// The files that are no longer as they were recorded.
    pub(crate) changed: BTreeSet<String>,
}

impl RecordedCode {
    pub(crate) fn load(record: CodeRecord, store: &ContentStore) -> io::Result<Self> {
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

    /// Removes the files for which `is_live` holds, so that the job sees those as they are now. It is called with a file's
    /// path and with whether that has changed.
    pub(crate) fn remove_files(&mut self, mut is_live: impl FnMut(&Path, bool) -> bool) {
        self.entries
            .retain(|path, entry| *entry == TableEntry::Folder || !is_live(path.as_ref(), self.changed.contains(path)));
        self.changed.retain(|path| self.entries.contains_key(path));
    }

    /// Forgets each folder that the user has removed, unless it had source, configs, or a file that `is_named` by the job.
    /// It held the results of an earlier run, and a job that saw them could take its work for done.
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

    /// Hides the code that was added after the submit, unless it `is_wanted`, since it could shadow a recorded module.
    pub(crate) fn hide_added(&mut self, recorded_at: Timestamp, mut is_wanted: impl FnMut(&Path) -> bool) {
        let files = self.entries.iter().filter(|(_, entry)| matches!(entry, TableEntry::File(_)));
        let folders: BTreeSet<_> = files.filter_map(|(path, _)| Path::new(path).parent()).collect();
        let mut added = Vec::new();
        let has_changed_lately =
            |folder: &&Path| folder.metadata().is_ok_and(|metadata| is_recent(&metadata, recorded_at));
        for folder in folders.into_iter().filter(has_changed_lately) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_SEARCHED_ENTRIES) {
                let mut path = entry.path();
                // A recorded module may have become a package.
                if self.entries.contains_key(&*path.with_added_extension("py").to_string_lossy()) {
                    path.push("__init__.py");
                }
                let is_unknown = is_surely_code(&path) && !self.entries.contains_key(&*path.to_string_lossy());
                let is_newer = |file: Metadata| file.is_file() && ctime_ms(&file) + CLOCK_TICK_MS >= recorded_at.0;
                if is_unknown && path.metadata().is_ok_and(is_newer) && !is_wanted(&path) {
                    added.extend(path.into_os_string().into_string());
                }
            }
        }
        self.entries.extend(added.into_iter().map(|path| (path, TableEntry::Added)));
    }

    /// Returns the job's script if a symlink on the way to it now leads to a different file. The record has no symlinks,
    /// so the library cannot undo that.
    pub(crate) fn replaced_script<'a>(&self, spec: &'a Spec, cwd: &Path) -> Option<&'a str> {
        let submitted = spec.provenance.script.as_ref().filter(|_| !spec.is_frozen() && !self.entries.is_empty())?;
        let path = cwd.join(&submitted.path);
        let folder = path.parent()?;
        let is_linked = Path::new(&submitted.path).ancestors().skip(1).any(|part| cwd.join(part).is_symlink());
        let now = match self.entries.get(&*canonical(folder).join(path.file_name()?).to_string_lossy()) {
            Some(TableEntry::File(recorded)) => &recorded.object,
            _ => &path,
        };
        (is_linked && hash_file(now).ok() != Some(submitted.sha256)).then_some(&submitted.path)
    }

    /// Moves the private copies that the job has written to into its output folder. Returns a warning if there were any.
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
                let kept = output_dir.join(DIVERTED_FOLDER).join(inside);
                fs::create_dir_all(kept.parent().unwrap_or(output_dir))?;
                disk::remove(&kept)?;
                fs::rename(&copy, kept)?;
                diverted.push(original);
            }
        }
        if diverted.is_empty() {
            return Ok(None);
        }
        Ok(Some(format!(
            "it wrote or removed {}, which had changed since its submit; nothing is lost: see {DIVERTED_FOLDER}/ in its output folder",
            some_of(&diverted)
        )))
    }
}

/// Whether a file may have changed since the record was made.
fn is_recent(file: &Metadata, recorded_at: Timestamp) -> bool {
    ctime_ms(file) + CLOCK_MARGIN_MS >= recorded_at.0
}

/// This quick test serves the job's record and its warnings. The library compares the bytes whenever the job opens a file.
fn has_changed(path: &Path, sha256: Digest, size: u64, recorded_at: Timestamp) -> bool {
    let is_same =
        |file: Metadata| file.len() == size && (!is_recent(&file, recorded_at) || hash_file(path).ok() == Some(sha256));
    !path.metadata().is_ok_and(is_same)
}

fn kind_of(path: &str, sha256: Digest) -> CodeKind {
    // Python's files get an mtime that follows from their hash. It starts in 1981, since a zip file takes no time before
    // 1980, and ends long before the time of any real file.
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
