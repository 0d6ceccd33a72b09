//! Assembling a manifest. The node writes it beside the outputs and the server gives it on request. Both call this code,
//! so the two copies agree.
//!
//! What a node learns for the manifest goes into a file that uploads as the log does. That keeps long lists of packages
//! out of the agent's reports and out of the job's row in the database.

use trainyard_model::api::ExternalJobInfo;
use trainyard_model::job::{Attempt, AttemptPart};
use trainyard_model::manifest::{Code, Data, Fact, Manifest, Outcome, PhaseName, TimedPhase};
use trainyard_model::prune::PendingDeletion;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Placeholders, Spec};
use trainyard_model::{JobId, Timestamp};

use crate::artifact::{self, Inventory};

/// In the attempt's folder: one [`Fact`] in JSON on each line. It only grows, so it uploads as the log does.
pub const FACTS_FILE: &str = "facts.jsonl";
/// In the output folder, from an attempt's end until the next begins.
pub const MANIFEST_FILE: &str = "trainyard-manifest.json";
const MANIFEST_FORMAT: u32 = 1;

/// Reads a [`FACTS_FILE`]. It skips a line that is torn, or that a later version wrote.
pub fn parse_facts(lines: &[u8]) -> Vec<Fact> {
    lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

/// The files of an attempt's folder that a prune keeps. A job that stays on record needs them for its manifest.
pub fn files_to_keep(deletion: &PendingDeletion) -> &'static [&'static str] {
    if deletion.only.is_empty() { &[] } else { &[FACTS_FILE, artifact::ARTIFACTS_FILE] }
}

/// What a manifest is made of.
pub struct ManifestSources<'a> {
    pub job: JobId,
    pub owner: &'a str,
    pub spec: Spec,
    pub redactor: &'a Redactor,
    /// When the job was submitted, or the attempt before this one ended.
    pub queued_at: Timestamp,
    /// The latest attempt, with its number.
    pub attempt: Option<(u32, &'a Attempt)>,
    pub facts: Vec<Fact>,
    pub inventory: Inventory,
}

impl From<ManifestSources<'_>> for Manifest {
    fn from(
        ManifestSources { job, owner, spec, redactor, queued_at, attempt, facts, inventory }: ManifestSources<'_>,
    ) -> Self {
        let spec = redactor.redact(spec);
        let (number, attempt) = attempt.unzip();
        let failure = attempt.and_then(Attempt::failure).cloned();
        let attempt = attempt.map(Attempt::lead);
        let start = attempt.and_then(AttemptPart::start);
        let exit = attempt.and_then(AttemptPart::exit);
        let placeholders = attempt.zip(start).map(|(attempt, start)| Placeholders::new(&attempt.output_dir, start));
        let filled = placeholders.unwrap_or_default().show(Spec::clone(&spec));

        let mut beginnings = Vec::new();
        let mut machine = None;
        let mut dependencies = None;
        let mut image = None;
        for fact in facts {
            match fact {
                Fact::Phase(name, at) => beginnings.push((name, at)),
                Fact::Machine(it) => machine = Some(it),
                Fact::Dependencies(it) => dependencies = Some(it),
                Fact::Image(it) => image = Some(it),
                Fact::Cache(_) => {}
            }
        }
        let phases = phases(queued_at, beginnings, attempt);
        let outcome = attempt.filter(|it| it.is_over()).map(|attempt| match &failure {
            _ if attempt.was_stopped_on_request() => Outcome::Stopped,
            Some(_) => Outcome::Failed,
            None => Outcome::Succeeded,
        });
        let code = Code {
            folder: start.and_then(|start| start.cwd.clone()).or_else(|| filled.cwd.map(Into::into)),
            snapshot: spec.provenance.snapshot.as_ref().map(|snapshot| snapshot.tree),
            record: spec.provenance.record.map(|record| record.tree),
            changed: start.map(|start| start.changed_code.clone()).unwrap_or_default(),
            repo: spec.repo.clone(),
            rev: spec.rev.clone(),
            git: start.map_or(&spec.provenance.git, |start| &start.git).clone(),
            script: start.map_or(&spec.provenance.script, |start| &start.script).clone(),
        };
        let data = spec.data.iter().filter_map(|set| Some(Data { name: set.name.clone(), sha256: set.digest()? }));
        let has_failed = outcome == Some(Outcome::Failed);
        Self {
            format: MANIFEST_FORMAT,
            job,
            name: redactor.redact(filled.name),
            owner: owner.to_owned(),
            rerun_of: spec.provenance.rerun_of,
            attempt: number.unwrap_or(0),
            command: redactor.redact(filled.program.argv()),
            params: spec.params(),
            tags: spec.tags(),
            code,
            dependencies,
            data: data.collect(),
            image,
            node: attempt.map(|it| it.node.clone()),
            external: ExternalJobInfo::of(attempt.and_then(|it| it.external.as_ref())),
            machine,
            outcome,
            failed_in: phases.last().map(|phase| phase.name).filter(|_| has_failed),
            phases,
            failure: failure.filter(|_| has_failed).map(|it| redactor.redact(it)),
            exit_code: exit.map(|exit| exit.status.code()),
            signal: exit.and_then(|exit| exit.status.signal()),
            warnings: redactor.redact_each(start.iter().flat_map(|start| start.warnings.clone())),
            usage: exit.map(|exit| exit.usage),
            gpu_usage: attempt.and_then(|it| it.final_report()?.reading.gpu_usage),
            output_dir: attempt.map(|it| it.output_dir.clone()),
            artifacts: inventory.files,
            unlisted_artifacts: inventory.left_out,
            spec,
        }
    }
}

/// Each phase lasts until the next begins, and the last until the attempt ends.
fn phases(queued_at: Timestamp, noted: Vec<(PhaseName, Timestamp)>, part: Option<&AttemptPart>) -> Vec<TimedPhase> {
    let mut starts = vec![(PhaseName::Queued, queued_at)];
    starts.extend(noted);
    starts.extend(part.and_then(AttemptPart::start).map(|start| (PhaseName::Running, start.at)));
    starts.dedup_by_key(|(name, _)| *name);

    let mut phases = Vec::new();
    for (index, &(name, started_at)) in starts.iter().enumerate() {
        let end = starts.get(index + 1).map(|&(_, at)| at).or(part.and_then(AttemptPart::ended_at));
        let length = match part.and_then(AttemptPart::exit) {
            // The supervisor's measurement is right even if the wall clock has jumped.
            Some(exit) if name == PhaseName::Running => Some(exit.runtime),
            _ => end.map(|end| end.since(started_at)),
        };
        let seconds = length.map(|length| std::time::Duration::from(length).as_secs_f64());
        phases.push(TimedPhase { name, started_at, seconds });
    }
    phases
}
