//! The files in which the recorded code or the snapshots of two jobs differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use similar::TextDiff;
use trainyard_content::{ContentStore, Entry};
use trainyard_model::access::Caller;
use trainyard_model::api::{ChangedFile, DiffSection, FileChange};
use trainyard_model::content::{CONFIG_EXTENSIONS, Digest, JSON_EXTENSIONS};
use trainyard_model::count;
use trainyard_model::redact::HIDDEN;

use super::Side;
use crate::service::content::may_read_recorded_code;

const MAX_LISTED_FILES: usize = 1000;
/// A larger file is only said to have changed.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// Once the patches have this many bytes, or have taken this long, further files are only said to have changed.
const MAX_PATCH_BYTES: usize = 4 << 20;
const PATCH_TIME: Duration = Duration::from_secs(5);
const CREDENTIAL_WORDS: &[&str] =
    &["secret", "secrets", "credential", "credentials", "creds", "password", "passwords", "netrc", "pgpass", "pypirc"];
/// These count in `api_keys.py` and `server.key`, and not in `token_classification.py`.
const CREDENTIAL_ENDINGS: &[&str] = &["key", "keys", "token"];

/// The files of one job, by their paths from its folder.
struct Files {
    entries: BTreeMap<PathBuf, Entry>,
    /// Otherwise they are the source and config files alone.
    is_snapshot: bool,
}

pub(super) fn changed(
    sides: &[Side; 2],
    stores: &[ContentStore; 2],
    caller: &Caller,
    not_compared: &mut Vec<String>,
) -> Vec<ChangedFile> {
    let [Some(old), Some(new)] = [0, 1].map(|at| {
        let job = sides[at].manifest.job;
        let problem = match Files::of(&sides[at], &stores[at]) {
            Ok(Some(files)) => return Some(files),
            Ok(None) => format!("files: job {job} has neither recorded code nor a snapshot"),
            Err(error) => format!("files: cannot read the stored code of job {job}: {error}"),
        };
        not_compared.push(problem);
        None
    }) else {
        return Vec::new();
    };
    let paths: BTreeSet<_> = old.entries.keys().chain(new.entries.keys()).collect();
    let mut changes: Vec<_> =
        paths.into_iter().filter_map(|path| Some((section_of(path), path, change_of(path, &old, &new)?))).collect();
    changes.sort_by_key(|&(section, _, change)| (section, change != FileChange::Changed));
    if changes.len() > MAX_LISTED_FILES {
        not_compared.push(format!("{} that differ", count(changes.len() - MAX_LISTED_FILES, "more file")));
        changes.truncate(MAX_LISTED_FILES);
    }

    let may_show_lines =
        may_read_recorded_code(caller) || sides.iter().all(|side| side.spec.provenance.record.is_none());
    if !may_show_lines && !changes.is_empty() {
        not_compared.push("the lines of files: recorded code is shown only on the daemon's own host".to_owned());
    }
    let deadline = Instant::now() + PATCH_TIME;
    let mut patch_bytes = 0;
    let mut files = Vec::new();
    for (section, path, change) in changes {
        let is_wanted = may_show_lines && change == FileChange::Changed;
        let patch = if is_wanted && patch_bytes < MAX_PATCH_BYTES && Instant::now() < deadline {
            let texts = old.text(path, &stores[0]).zip(new.text(path, &stores[1]));
            texts.map(|(old, new)| patch(&old, &new, sides, deadline)).filter(|patch| !patch.is_empty())
        } else {
            None
        };
        patch_bytes += patch.as_ref().map_or(0, String::len);
        files.push(ChangedFile { section, path: path.display().to_string(), change, patch });
    }
    files
}

fn change_of(path: &Path, old: &Files, new: &Files) -> Option<FileChange> {
    // Recorded code leaves out much that a snapshot has, such as a README.
    let would_have = |lacking: &Files, other: &Files| lacking.is_snapshot || !other.is_snapshot;
    match (old.entries.get(path), new.entries.get(path)) {
        (Some(old), Some(new)) => (old != new).then_some(FileChange::Changed),
        (Some(_), None) => would_have(new, old).then_some(FileChange::Removed),
        (None, _) => would_have(old, new).then_some(FileChange::Added),
    }
}

fn section_of(path: &Path) -> DiffSection {
    let extension = path.extension().unwrap_or_default();
    let is_config = CONFIG_EXTENSIONS.iter().chain(JSON_EXTENSIONS).any(|it| extension.eq_ignore_ascii_case(it));
    if is_config { DiffSection::Config } else { DiffSection::Code }
}

/// The true lines are compared, so that a secret which has changed shows as a changed line.
fn patch(old: &str, new: &str, sides: &[Side; 2], deadline: Instant) -> String {
    let [old, new] = [old, new].map(|text| text.lines().collect::<Vec<_>>());
    let diff = TextDiff::configure().deadline(deadline).diff_slices(&old, &new);
    let mut patch = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        // Writing to a string cannot fail.
        let _ = writeln!(patch, "{}", hunk.header());
        for change in hunk.iter_changes() {
            let so_far = change.old_index().map(|at| &old[..=at]).or_else(|| Some(&new[..=change.new_index()?]));
            let _ = writeln!(patch, "{}{}", change.tag(), last_line_hidden(so_far.unwrap_or_default(), sides));
        }
    }
    patch
}

/// A line that has not changed belongs to both jobs, so both hide their secrets in it.
fn last_line_hidden(lines: &[&str], sides: &[Side; 2]) -> String {
    let hide = |text: &str| sides[1].redactor.hide(&sides[0].redactor.hide(text)).into_owned();
    match lines {
        // YAML may have a value on the line after its name.
        [.., name, line] if name.trim_end().ends_with(':') => {
            let both = hide(&format!("{name}\n{}", hide(line)));
            both.split_once('\n').map_or(HIDDEN, |(_, line)| line).to_owned()
        }
        [.., line] => hide(line),
        [] => String::new(),
    }
}

/// Any line of such a file may be a secret, whatever it looks like.
fn holds_credentials(path: &Path, text: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_alphabetic()).collect();
    let is_named_so = words.iter().any(|word| CREDENTIAL_WORDS.contains(word))
        || words.iter().rev().take(2).any(|word| CREDENTIAL_ENDINGS.contains(word));
    is_named_so || name.contains(".env") || text.contains("PRIVATE KEY-----")
}

impl Files {
    fn of(Side { spec, .. }: &Side, store: &ContentStore) -> io::Result<Option<Self>> {
        let record = spec.provenance.record.map(|record| ("/", record.tree.sha256));
        let snapshot = spec.provenance.snapshot.as_ref().map(|it| (it.root.as_str(), it.tree.sha256));
        if record.is_none() && snapshot.is_none() {
            return Ok(None);
        }
        let mut files = Self { entries: BTreeMap::new(), is_snapshot: snapshot.is_some() };
        for (root, tree) in record.into_iter().chain(snapshot) {
            files.add(store, tree, Path::new(root), Path::new(spec.cwd.as_deref().unwrap_or(root)))?;
        }
        Ok(Some(files))
    }

    fn add(&mut self, store: &ContentStore, tree: Digest, root: &Path, job_folder: &Path) -> io::Result<()> {
        store.walk(tree, &mut |path, entry| {
            let is_history = path.split('/').any(|name| name == ".git");
            if !is_history && !matches!(entry, Entry::Folder(_)) {
                let path = root.join(path);
                self.entries.insert(pathdiff::diff_paths(&path, job_folder).unwrap_or(path), entry.clone());
            }
            Ok(!is_history)
        })
    }

    fn text(&self, path: &Path, store: &ContentStore) -> Option<String> {
        match self.entries.get(path)? {
            Entry::File { sha256, size, .. } if *size <= MAX_TEXT_BYTES => {
                let text = std::fs::read_to_string(store.path(*sha256)).ok();
                text.filter(|text| !text.contains('\0') && !holds_credentials(path, text))
            }
            Entry::Link(target) => Some(format!("a link to {target}\n")),
            _ => None,
        }
    }
}
