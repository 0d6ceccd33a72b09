//! The node's part of `trainyard verify`. It hashes every file again, and trusts no cached hash.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{Entry, FolderIndex, hash_file, in_parallel};
use trainyard_model::content::Digest;
use trainyard_model::manifest::{Data, Finding, Verdict, VerifyOrder};

use crate::cache::Cache;
use crate::dependencies::is_new_bytecode;
use crate::work::WorkFolder;

/// A verdict, and the detail that explains it.
type ExplainedVerdict = (Verdict, Option<String>);

/// Code, data and environments that the node no longer has give no finding, since they would be staged again.
pub fn verify(VerifyOrder { files, output_dir, snapshot, data }: &VerifyOrder, cache: &Cache) -> Vec<Finding> {
    let work = WorkFolder::beside(output_dir);
    let finding = |kind: &str, what: &str, outcome: io::Result<ExplainedVerdict>| {
        let outcome = outcome.unwrap_or_else(|error| Verdict::Unchecked.because(error.to_string()));
        Finding::new(kind, what, outcome)
    };
    let mut findings = Vec::new();
    if let Some(tree) = *snapshot
        && work.code_id().is_some()
        && let Ok(entries) = cache.store().entries(tree)
    {
        let written = files.iter().filter_map(|(_, path, _)| path.strip_prefix(work.code()).ok()).collect();
        findings.push(finding("code", "the job's copy", check_code(&work.code(), &entries, &written)));
    }
    for Data { name, sha256 } in data.iter().filter(|set| cache.data_entry(set.sha256).exists()) {
        if let Some(outcome) = check_data(cache, *sha256).transpose() {
            findings.push(finding("data", &format!("the node's copy of {name}"), outcome));
        }
    }
    // An order for another job's inputs is not about this job's environment.
    let is_for_inputs = files.iter().any(|(kind, ..)| kind == "input");
    let used_entries = if is_for_inputs { Vec::new() } else { work.used_entries() };
    for name in used_entries.iter().filter(|name| name.starts_with("env-") && cache.0.join(name).exists()) {
        if let Some(outcome) = check_environment(cache, name).transpose() {
            findings.push(finding("dependencies", "the node's environment", outcome));
        }
    }
    let check = |(kind, path, recorded): &(String, PathBuf, _)| {
        Finding::new(kind, path.to_string_lossy(), check_file(&work.kept_or_original(path), *recorded))
    };
    findings.extend(in_parallel(files, check));
    findings
}

fn check_file(path: &Path, recorded: Option<Digest>) -> ExplainedVerdict {
    match (hash_file(path), recorded) {
        (Err(error), _) if error.kind() == io::ErrorKind::NotFound => (Verdict::Missing, None),
        (Err(error), _) => Verdict::Unchecked.because(error.to_string()),
        (Ok(_), None) => Verdict::Unchecked.because("no hash of it is on record"),
        (Ok(found), Some(recorded)) if found == recorded => Verdict::INTACT,
        (Ok(found), Some(recorded)) => {
            Verdict::Changed.because(format!("its hash is {found:.12}, and was {recorded:.12}"))
        }
    }
}

/// Skips the files that the job has `written` in its copy, which are checked as its outputs.
fn check_code(root: &Path, entries: &[(String, Entry)], written: &HashSet<&Path>) -> io::Result<ExplainedVerdict> {
    root.metadata()?;
    let mut files = Vec::new();
    for (path, entry) in entries {
        // git rewrites its index even for a query.
        let is_skipped = written.contains(Path::new(path)) || Path::new(path).ends_with(".git/index");
        if let Entry::File { sha256, .. } = *entry
            && !is_skipped
        {
            files.push((path, sha256));
        }
    }
    let changed =
        in_parallel(&files, |&(path, sha256)| (hash_file(&root.join(path)).ok() != Some(sha256)).then_some(path));
    Ok(Verdict::of_changes(&changed.into_iter().flatten().collect::<Vec<_>>()))
}

/// Returns `None` for a data set that has never been complete.
fn check_data(cache: &Cache, tree: Digest) -> io::Result<Option<ExplainedVerdict>> {
    let entry = cache.lock(&format!("data-{tree}"), None)?;
    if entry.last_index().is_none() {
        return Ok(None);
    }
    let current = FolderIndex::refresh(&entry.files().canonicalize()?, None)?;
    let altered = current.differences_from_tree(&cache.store().entries(tree)?);
    if !altered.is_empty() {
        entry.mark_damaged()?;
    }
    Ok(Some(Verdict::of_changes(&altered)))
}

/// Returns `None` for an environment that has never been complete.
fn check_environment(cache: &Cache, name: &str) -> io::Result<Option<ExplainedVerdict>> {
    let entry = cache.lock(name, None)?;
    let Some(as_built) = entry.last_index() else { return Ok(None) };
    if as_built.is_empty() {
        return Ok(Some(Verdict::Changed.because("it was altered after it was built, and is no longer used")));
    }
    let mut altered = as_built.differences(&FolderIndex::refresh(&entry.files(), None)?);
    altered.retain(|path| !is_new_bytecode(path, &as_built));
    if !altered.is_empty() {
        entry.mark_damaged()?;
    }
    Ok(Some(Verdict::of_changes(&altered)))
}
