//! The node's part of `verify`. It trusts no stamp.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::{Entry, Fingerprint, Seal, hash_file, in_parallel};
use trainyard_model::content::Digest;
use trainyard_model::manifest::{Audit, Data, Finding, Verdict};

use crate::dependencies::is_new_bytecode;
use crate::{Cache, WorkFolder};

type Outcome = (Verdict, Option<String>);

/// What the node no longer has of a job's code, data and environment is no finding: it would be staged again.
pub fn audit(Audit { files, output_dir, snapshot, data }: &Audit, cache: &Cache) -> Vec<Finding> {
    let work = WorkFolder::beside(output_dir);
    let on_node = |kind: &str, what: &str, outcome: io::Result<Outcome>| {
        let outcome = outcome.unwrap_or_else(|error| Verdict::Unchecked.because(error.to_string()));
        Finding::new(kind, what, outcome)
    };
    let mut findings = Vec::new();
    let code = snapshot.filter(|_| work.code_there().is_some()).and_then(|tree| cache.store().entries(tree).ok());
    if let Some(entries) = code {
        let written = files.iter().filter_map(|(_, path, _)| path.strip_prefix(work.code()).ok()).collect();
        findings.push(on_node("code", "the job's copy", check_code(&work.code(), &entries, &written)));
    }
    for Data { name, sha256 } in data.iter().filter(|set| cache.data(set.sha256).0.exists()) {
        let outcome = check_data(cache, *sha256).transpose();
        findings.extend(outcome.map(|it| on_node("data", &format!("the node's copy of {name}"), it)));
    }
    for name in work.uses().iter().filter(|name| name.starts_with("env-") && cache.0.join(name).exists()) {
        let outcome = check_environment(cache, name).transpose();
        findings.extend(outcome.map(|it| on_node("dependencies", "the node's environment", it)));
    }
    let check = |(kind, path, recorded): &(String, PathBuf, _)| {
        Finding::new(kind, path.to_string_lossy(), check_file(path, *recorded))
    };
    findings.extend(in_parallel(files, check));
    findings
}

/// The paths at which a folder is not as its tree says.
pub(crate) fn departures(found: &Seal, entries: &[(String, Entry)]) -> Vec<PathBuf> {
    let expected: HashSet<_> = entries.iter().map(|(path, _)| Path::new(path)).collect();
    let wrong = entries.iter().filter(|(path, entry)| found.get(path.as_ref()) != Some(Fingerprint::from(entry)));
    let added = found.paths().filter(|path| !expected.contains(path));
    wrong.map(|(path, _)| path.into()).chain(added.map(Path::to_owned)).collect()
}

fn check_file(path: &Path, recorded: Option<Digest>) -> Outcome {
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

/// What the job has `written` there is among its outputs.
fn check_code(root: &Path, entries: &[(String, Entry)], written: &HashSet<&Path>) -> io::Result<Outcome> {
    let given = entries.iter().filter(|(path, _)| !written.contains(Path::new(path)));
    // git rewrites its index when it is only asked something.
    let given = given.filter(|(path, _)| !Path::new(path).ends_with(".git/index"));
    let differs = |(path, entry): &&(String, Entry)| match *entry {
        Entry::File { sha256, .. } => hash_file(&root.join(path)).ok() != Some(sha256),
        _ => false,
    };
    root.metadata()?;
    let changed = in_parallel(&given.collect::<Vec<_>>(), |it| differs(it).then_some(&it.0));
    Ok(Verdict::of_changes(&changed.into_iter().flatten().collect::<Vec<_>>()))
}

fn check_data(cache: &Cache, tree: Digest) -> io::Result<Option<Outcome>> {
    let slot = cache.take(&format!("data-{tree}"), None)?;
    if slot.last_seal().is_none() {
        return Ok(None);
    }
    let altered = departures(&Seal::take(&slot.files().canonicalize()?, |_, _| None)?, &cache.store().entries(tree)?);
    (!altered.is_empty()).then(|| slot.break_seal()).transpose()?;
    Ok(Some(Verdict::of_changes(&altered)))
}

fn check_environment(cache: &Cache, name: &str) -> io::Result<Option<Outcome>> {
    let slot = cache.take(name, None)?;
    let Some(sealed) = slot.last_seal() else { return Ok(None) };
    if sealed.paths().next().is_none() {
        return Ok(Some(Verdict::Changed.because("it was altered after it was built, and is no longer used")));
    }
    let mut altered = sealed.differences(&Seal::take(&slot.files(), |_, _| None)?);
    altered.retain(|path| !is_new_bytecode(path, &sealed));
    (!altered.is_empty()).then(|| slot.break_seal()).transpose()?;
    Ok(Some(Verdict::of_changes(&altered)))
}
