//! The manifest that an attempt leaves beside its outputs.

use std::time::SystemTime;

use trainyard_formats::artifact::Inventory;
use trainyard_formats::manifest::Records;
use trainyard_model::BootId;
use trainyard_model::job::{Attempt, Ending};
use trainyard_model::manifest::{Fact, Manifest};
use trainyard_model::reading::Account;
use trainyard_model::redact::Redactor;
use trainyard_model::sync::{Assignment, AttemptReport};

pub(super) fn render(
    (facts, assignment): (Vec<Fact>, &Assignment),
    redactor: &Redactor,
    report: AttemptReport,
    account: &Account,
    inventory: Inventory,
) -> Option<String> {
    // It may not count as an attempt.
    if report.ending == Some(Ending::CalledOff) {
        return None;
    }
    // As the server will have it.
    let Assignment { id, job, owner, number, node, queued_at, output_dir, spec, .. } = assignment;
    let mut attempt = Attempt::new(*id, node.clone(), BootId::default(), output_dir.clone());
    (attempt.slurm, attempt.start, attempt.ending) = (report.slurm, report.start, report.ending);
    attempt.ended_at = Some(attempt.exit().map_or_else(|| SystemTime::now().into(), |exit| exit.at));
    attempt.failure = attempt.judge(account, report.stop_ordered);
    attempt.account = Some(account.clone().into());

    let (spec, attempt) = (spec.clone(), Some((*number, &attempt)));
    let manifest =
        Manifest::from(Records { job: *job, owner, spec, redactor, queued_at: *queued_at, attempt, facts, inventory });
    Some(serde_json::to_string_pretty(&manifest).ok()? + "\n")
}
