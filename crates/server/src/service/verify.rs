//! Checking a finished job's manifest against the server's content store and the disks of its nodes.

use std::path::PathBuf;

use trainyard_content::{ContentStore, in_parallel};
use trainyard_model::access::Caller;
use trainyard_model::artifact::{Artifact, matching_part};
use trainyard_model::content::Digest;
use trainyard_model::job::Job;
use trainyard_model::manifest::{Finding, Manifest, Verdict, Verification, VerifyOrder};
use trainyard_model::node_task::Task;
use trainyard_model::spec::Placeholders;
use trainyard_model::{FailureKind, count};

use super::{Services, manifest, node_tasks};
use crate::{Error, Server};

/// The objects of a tree are hashed in parallel, in groups of this many.
const OBJECTS_PER_GROUP: usize = 4096;

pub(crate) async fn verify(services: &Services, job: Job, caller: &Caller) -> Result<Verification, Error> {
    let server = &services.server;
    let id = job.id;
    if job.finished_at().is_none() {
        let state = job.state().name();
        return Err(Error::Conflict(format!("job {id} is {state}; it can be verified when it has ended")));
    }
    let own_manifest = manifest::assemble(services, &job).await?;
    let mut findings = check_stored_trees(services, &own_manifest).await?;
    let spec = server.read_store(move |store| store.spec(&job)).await?;
    for (name, input) in Placeholders::default().fill(spec).input {
        let Some((source, _)) = input.job.ends() else { continue };
        match services.readable_job(source, caller).await {
            Ok(source) => {
                let source = manifest::assemble(services, &source).await?;
                findings.extend(check_input(server, &source, &input.glob).await);
            }
            Err(error) => findings.push(Finding::new("input", name, Verdict::Unchecked.because(error.to_string()))),
        }
    }
    findings.extend(check_own_files(server, &own_manifest).await);
    let ok = findings.iter().all(|finding| finding.verdict == Verdict::Intact);
    Ok(Verification { job: id, ok, findings })
}

async fn check_stored_trees(services: &Services, manifest: &Manifest) -> Result<Vec<Finding>, Error> {
    let mut trees = Vec::new();
    if let Some(snapshot) = &manifest.code.snapshot {
        trees.push(("code", "the stored snapshot".to_owned(), snapshot.sha256));
    }
    if let Some(record) = &manifest.spec.provenance.record {
        trees.push(("code", "its recorded code".to_owned(), record.tree.sha256));
    }
    for set in &manifest.data {
        trees.push(("data", format!("the stored {}", set.name), set.sha256));
    }
    let check = |store: ContentStore| {
        trees.into_iter().map(|(kind, what, tree)| Finding::new(kind, what, rehash(&store, tree))).collect()
    };
    services.content.with_store(&manifest.owner, check).await
}

fn rehash(store: &ContentStore, tree: Digest) -> (Verdict, Option<String>) {
    let mut group = vec![(".".to_owned(), tree)];
    let mut damaged = Vec::new();
    let walked = store.walk(tree, &mut |path, entry| {
        if let Some(digest) = entry.object() {
            group.push((path.to_owned(), digest));
        }
        if group.len() >= OBJECTS_PER_GROUP {
            damaged.extend(damaged_paths(store, &group));
            group.clear();
        }
        Ok(true)
    });
    damaged.extend(damaged_paths(store, &group));
    match walked {
        Err(error) if damaged.is_empty() => Verdict::Unchecked.because(error.to_string()),
        _ => Verdict::of_changes(&damaged),
    }
}

fn damaged_paths(store: &ContentStore, objects: &[(String, Digest)]) -> Vec<String> {
    let checked = in_parallel(objects, |(path, digest)| (!store.verify(*digest)).then(|| path.clone()));
    checked.into_iter().flatten().collect()
}

/// Checks the files of `source` that an `input` with this glob has taken.
async fn check_input(server: &Server, source: &Manifest, glob: &str) -> Vec<Finding> {
    let pattern = glob::Pattern::new(glob).unwrap_or_default();
    let base_folders = [&source.output_dir, &source.code.folder];
    let is_taken = |file: &&Artifact| {
        let relative = base_folders.into_iter().flatten().filter_map(|base| file.path.strip_prefix(base).ok());
        glob == "." || relative.chain([&*file.path]).any(|path| matching_part(&pattern, path).is_some())
    };
    // As for the job, a file of just that name at the top goes before all other matches.
    let top_path = source.output_dir.as_ref().map(|folder| folder.join(glob));
    let at_top = source.artifacts.iter().find(|file| Some(&file.path) == top_path.as_ref());
    let taken = at_top.map_or_else(|| source.artifacts.iter().filter(is_taken).collect(), |file| vec![file]);
    let files = taken.into_iter().map(|file| expected_file("input", file)).collect();
    let output_dir = source.output_dir.clone().unwrap_or_default();
    verify_on_node(server, source, VerifyOrder { files, output_dir, snapshot: None, data: Vec::new() }).await
}

/// Checks the job's script, its outputs, and its node's copies of its code and data.
async fn check_own_files(server: &Server, manifest: &Manifest) -> Vec<Finding> {
    let Manifest { code, artifacts, spec, .. } = manifest;
    let mut files = Vec::new();
    // A job that is frozen, or whose code had changed by its start, has not run the file that is in its folder.
    if let (Some(script), Some(folder)) = (&code.script, &code.folder)
        && !spec.is_frozen()
        && code.changed.is_empty()
    {
        files.push(("script".to_owned(), folder.join(&script.path), Some(script.sha256)));
    }
    files.extend(artifacts.iter().map(|file| expected_file("output", file)));
    let order = VerifyOrder {
        files,
        output_dir: manifest.output_dir.clone().unwrap_or_default(),
        snapshot: code.snapshot.map(|tree| tree.sha256),
        data: manifest.data.clone(),
    };
    let mut findings = verify_on_node(server, manifest, order).await;

    let unrecorded = match manifest.unlisted_artifacts {
        0 if manifest.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Lost) => {
            Some("its files".to_owned())
        }
        0 => None,
        more => Some(count(more, "more file")),
    };
    if let Some(what) = unrecorded {
        findings.push(Finding::new("output", what, Verdict::Unchecked.because("not on record")));
    }
    findings
}

fn expected_file(kind: &str, file: &Artifact) -> (String, PathBuf, Option<Digest>) {
    (kind.to_owned(), file.path.clone(), file.sha256.as_ref().and_then(|hash| hash.parse().ok()))
}

/// A node that cannot be asked is a finding, and no error.
async fn verify_on_node(server: &Server, manifest: &Manifest, order: VerifyOrder) -> Vec<Finding> {
    let Some(node) = &manifest.node else { return Vec::new() };
    let findings = async {
        node_tasks::check_reachable(server, node, manifest.job).await?;
        node_tasks::ask(server, node, &manifest.owner, Task::Verify(order)).await
    };
    match findings.await {
        Ok(findings) => findings,
        Err(error) => {
            vec![Finding::new("output", format!("all on {node}"), Verdict::Unchecked.because(error.to_string()))]
        }
    }
}
