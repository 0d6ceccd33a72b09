//! A job's manifest, and checking it against the server's store and the node's disk.

use std::io::Read;
use std::path::PathBuf;

use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use trainyard_content::{Store, in_parallel};
use trainyard_formats::manifest::{FACTS_FILE, Records};
use trainyard_model::artifact::{Artifact, matching_part};
use trainyard_model::content::Digest;
use trainyard_model::errand::Task;
use trainyard_model::job::Job;
use trainyard_model::manifest::{Audit, Finding, Manifest, Verdict, Verification};
use trainyard_model::spec::Placeholders;
use trainyard_model::{FailureKind, NodeName, count};

use super::access::Who;
use super::input::Id;
use super::patience::at_length;
use super::{Api, Shared, files};
use crate::Error;

const MAX_FACTS: u64 = 16 << 20;

pub(super) async fn show(State(api): Shared, Extension(caller): Who, Id(id): Id) -> Result<Json<Manifest>, Error> {
    assemble(&api, &api.readable(id, &caller).await?).await.map(Json)
}

pub(super) async fn assemble(api: &Api, job: &Job) -> Result<Manifest, Error> {
    let (attempt, copy) = ((1..).zip(job.attempts()).last(), job.clone());
    let (spec, redactor) =
        api.server.read(move |engine| Ok((engine.spec(&copy)?, engine.store().redactor(copy.batch)?))).await?;
    let id = attempt.map(|(_, it)| it.id());
    let facts = api.on_disk("read the manifest", move |logs| {
        let (file, mut lines) = (id.map(|id| logs.open(id, FACTS_FILE)).transpose()?.flatten(), Vec::new());
        file.map(|file| file.take(MAX_FACTS).read_to_end(&mut lines))
            .transpose()
            .map(|_| trainyard_formats::manifest::parse_facts(&lines))
    });
    let (facts, inventory) = (facts.await?, files::on_record(api, job).await?.map(|(_, it)| it).unwrap_or_default());
    let (redactor, queued_at) = (&redactor, job.queued_at());
    Ok(Records { job: job.id, owner: &job.owner, spec, redactor, queued_at, attempt, facts, inventory }.into())
}

pub(super) async fn verify(State(api): Shared, Extension(caller): Who, Id(id): Id) -> Result<Response, Error> {
    let job = api.readable(id, &caller).await?;
    if job.finished_at().is_none() {
        return Err(Error::Conflict(format!(
            "job {id} is {}; it can be verified when it has ended",
            job.state().name()
        )));
    }
    let verify = async move {
        let manifest = assemble(&api, &job).await?;
        let mut findings = in_store(&api, &manifest).await?;
        let spec = api.server.read(move |engine| engine.spec(&job)).await?;
        for (name, input) in Placeholders::default().fill(spec).input {
            let Some((source, _)) = input.job.ends() else { continue };
            findings.extend(match api.readable(source, &caller).await {
                Ok(source) => of_input(&api, &assemble(&api, &source).await?, &input.glob).await,
                Err(error) => vec![Finding::new("input", name, Verdict::Unchecked.because(error.to_string()))],
            });
        }
        findings.extend(of_run(&api, &manifest).await);
        Ok(Verification { job: id, ok: findings.iter().all(|it| it.verdict == Verdict::Intact), findings })
    };
    Ok(at_length(verify).await)
}

async fn in_store(api: &Api, manifest: &Manifest) -> Result<Vec<Finding>, Error> {
    let code = manifest.code.snapshot.iter().map(|tree| ("code", "the stored snapshot".to_owned(), tree.sha256));
    let record = manifest.spec.provenance.record.map(|it| ("code", "its recorded code".to_owned(), it.tree.sha256));
    let data = manifest.data.iter().map(|set| ("data", format!("the stored {}", set.name), set.sha256));
    let trees: Vec<_> = code.chain(record).chain(data).collect();
    let check = |store: Store| {
        trees.into_iter().map(|(kind, what, tree)| Finding::new(kind, what, rehash(&store, tree))).collect()
    };
    api.content.with(&manifest.owner, check).await
}

fn rehash(store: &Store, tree: Digest) -> (Verdict, Option<String>) {
    let (mut pending, mut damaged) = (vec![(".".to_owned(), tree)], Vec::new());
    let mut check = |pending: &mut Vec<(String, Digest)>| {
        damaged.extend(
            in_parallel(pending, |(path, digest)| (!store.is_sound(*digest)).then(|| path.clone()))
                .into_iter()
                .flatten(),
        );
        pending.clear();
    };
    let walked = store.walk(tree, &mut |path, entry| {
        pending.extend(entry.object().map(|digest| (path.to_owned(), digest)));
        (pending.len() >= 4096).then(|| check(&mut pending));
        Ok(true)
    });
    check(&mut pending);
    match walked {
        Err(error) if damaged.is_empty() => Verdict::Unchecked.because(error.to_string()),
        _ => Verdict::of_changes(&damaged),
    }
}

async fn of_input(api: &Api, source: &Manifest, glob: &str) -> Vec<Finding> {
    let (pattern, bases) = (glob::Pattern::new(glob).unwrap_or_default(), [&source.output_dir, &source.code.folder]);
    let is_taken = |file: &&Artifact| {
        let inside = bases.into_iter().flatten().filter_map(|base| file.path.strip_prefix(base).ok());
        glob == "." || inside.chain([&*file.path]).any(|path| matching_part(&pattern, path).is_some())
    };
    let files = source.artifacts.iter().filter(is_taken).map(|file| recorded("input", file)).collect();
    on_node(api, source, Audit { files, output_dir: PathBuf::new(), snapshot: None, data: Vec::new() }).await
}

async fn of_run(api: &Api, manifest: &Manifest) -> Vec<Finding> {
    let Manifest { code, artifacts, spec, .. } = manifest;
    let script = code.script.as_ref().zip(code.folder.as_ref());
    // Otherwise it has not run the file that is there.
    let script = script.filter(|_| !spec.is_frozen() && code.changed.is_empty());
    let script = script.map(|(script, folder)| ("script".to_owned(), folder.join(&script.path), Some(script.sha256)));
    let audit = Audit {
        files: script.into_iter().chain(artifacts.iter().map(|file| recorded("output", file))).collect(),
        output_dir: manifest.output_dir.clone().unwrap_or_default(),
        snapshot: code.snapshot.map(|tree| tree.sha256),
        data: manifest.data.clone(),
    };
    let unrecorded = match manifest.unlisted_artifacts {
        0 if manifest.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Lost) => {
            Some("its files".to_owned())
        }
        0 => None,
        more => Some(count(more, "more file")),
    };
    let unrecorded = unrecorded.map(|what| Finding::new("output", what, Verdict::Unchecked.because("not on record")));
    on_node(api, manifest, audit).await.into_iter().chain(unrecorded).collect()
}

fn recorded(kind: &str, file: &Artifact) -> (String, PathBuf, Option<Digest>) {
    (kind.to_owned(), file.path.clone(), file.sha256.as_ref().and_then(|hash| hash.parse().ok()))
}

async fn on_node(api: &Api, Manifest { job, owner, node, .. }: &Manifest, audit: Audit) -> Vec<Finding> {
    let Some(node) = node else { return Vec::new() };
    let (job, name): (_, NodeName) = (*job, node.clone());
    let findings = async {
        api.server.read(move |engine| engine.check_reach(&name, job)).await?;
        files::ask(api, node, owner, Task::Verify(audit)).await
    };
    let unchecked =
        |error: Error| Finding::new("output", format!("all on {node}"), Verdict::Unchecked.because(error.to_string()));
    findings.await.unwrap_or_else(|error| vec![unchecked(error)])
}
