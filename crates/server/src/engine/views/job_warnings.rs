//! The warnings of a job that are not on its record.

use trainyard_model::job::{Job, State};
use trainyard_model::reading::GpuUsage;
use trainyard_model::saves::Saves;
use trainyard_model::spec::Spec;
use trainyard_model::{Size, Warning, WarningKind};

use super::EngineView;
use crate::engine::commands::leaving_warning;
use crate::engine::nodes::LiveNode;
use crate::store::JobEntry;

/// Returns the warnings that hold only for now. Those about a full disk could not be stored anyway.
pub(super) fn transient(view: EngineView<'_>, entry: &JobEntry) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let Some(attempt) = entry.job.active_lead() else { return warnings };
    warnings.extend(making_way(view, entry));
    let node = view.nodes.get(&attempt.node);
    if let Some(node) = node.filter(|node| !node.is_connected()) {
        warnings.push(node_out_of_touch(node));
    }
    if let Some(report) = view.nodes.report_of(attempt) {
        if report.dropping_output {
            let summary = "the disk is full, so output is being dropped from the log; the job goes on";
            warnings.push(Warning::new(WarningKind::LogDropped, summary));
        }
        if let Some(problem) = &report.upload_problem {
            let summary = format!("its log is kept on {} until the server takes it: {problem}", attempt.node);
            warnings.push(Warning::new(WarningKind::Upload, summary));
        }
        // A cluster that delays a job which has started has suspended it.
        if let Some(delay) = report.delay.as_ref().filter(|_| !attempt.awaits_gpus()) {
            warnings.push(Warning::new(WarningKind::ExternalSuspension, &delay.reason));
        }
    }
    warnings.extend(node.and_then(|node| node.offer().health.outage.clone()));
    warnings.extend(view.health.warning());
    warnings
}

/// For a job that is to be stopped and to go back in line, says why and when.
pub(super) fn making_way(view: EngineView<'_>, entry: &JobEntry) -> Option<Warning> {
    if let Some(other) = entry.job.state().stop_requests().displaced_by() {
        let summary = format!("it is making way for job {other}, and then goes back in line");
        return Some(Warning::new(WarningKind::MakingWay, summary));
    }
    let planned = view.queue.scheduler().making_way(entry.job.id, view.now);
    planned.or_else(|| leaving_warning(view, entry)).or_else(|| overtime(view, &entry.job))
}

/// The supervisor of a job that is past its time limit waits for a checkpoint.
fn overtime(view: EngineView<'_>, job: &Job) -> Option<Warning> {
    let attempt = job.active_lead().filter(|_| *job.state() == State::Running && job.allowance().requeue > 0)?;
    let saves = Some(view.nodes.report_of(attempt)?.reading.saves).filter(|&saves| saves != Saves::default())?;
    let runtime = view.now.since(attempt.running_since()?);
    let limit = super::outline(view, job).ok()?.time_limit.filter(|&limit| limit < runtime)?;
    let due =
        saves.awaited(runtime, limit + view.limits.checkpoint_wait())?.due.saturating_sub(runtime).rounded_down(2);
    let summary = format!("it is past its time limit, and goes back in line at its next checkpoint, in about {due}");
    Some(Warning::new(WarningKind::MakingWay, summary))
}

pub(super) fn vram_exceeded(spec: &Spec, usage: GpuUsage) -> Option<Warning> {
    let share = spec.vram?;
    let peak = Size(usage.peak_memory?);
    if peak <= share {
        return None;
    }
    let share = share.short_of(peak);
    let enough = usage.sufficient_vram()?;
    let summary = format!(
        "it has used {peak} of a card, above its share of {share}, which can make it or its neighbours fail; \
         --vram {enough} would do"
    );
    Some(Warning::new(WarningKind::VramExceeded, summary))
}

fn node_out_of_touch(node: &LiveNode) -> Warning {
    let name = node.name();
    let advice = if node.is_remote() {
        format!(
            "its agent is cut off, stopped or without a token, and the job keeps its place until that is back or an \
             admin runs `trainyard node remove {name}`"
        )
    } else {
        format!("if this is that machine, set [node] name = \"{name}\"")
    };
    Warning::new(WarningKind::Node, format!("nothing is heard of node {name}; {advice}"))
}
