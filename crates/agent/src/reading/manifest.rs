//! The manifest that an attempt leaves beside its outputs.

use std::time::SystemTime;

use trainyard_formats::artifact::Inventory;
use trainyard_formats::manifest::ManifestSources;
use trainyard_model::BootId;
use trainyard_model::job::{Attempt, AttemptPart, Ending};
use trainyard_model::manifest::{Fact, Manifest};
use trainyard_model::reading::FinalReport;
use trainyard_model::redact::Redactor;
use trainyard_model::sync::{Assignment, AttemptReport};

pub(super) fn render(
    assignment: &Assignment,
    facts: Vec<Fact>,
    inventory: Inventory,
    report: AttemptReport,
    final_report: &FinalReport,
    redactor: &Redactor,
) -> Option<String> {
    // What was stopped in its preparation may not count as an attempt.
    if report.ending == Some(Ending::StoppedInPreparation) {
        return None;
    }
    // This builds the attempt as the server will have it on record.
    let Assignment { id, job, owner, number, node, queued_at, output_dir, spec, .. } = assignment;
    let part =
        AttemptPart::new(*id, node.clone(), BootId::default(), output_dir.clone()).with_external(report.external);
    let now = SystemTime::now().into();
    let attempt = Attempt::as_reported(part, report.start, report.ending?, final_report, report.stop_ordered, now);

    let manifest = Manifest::from(ManifestSources {
        job: *job,
        owner,
        spec: spec.clone(),
        redactor,
        queued_at: *queued_at,
        attempt: Some((*number, &attempt)),
        facts,
        inventory,
    });
    Some(serde_json::to_string_pretty(&manifest).ok()? + "\n")
}
