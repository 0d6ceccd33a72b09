//! A report on a sweep, as `show` and `wait` print it.

use std::io::{self, Write};

use trainyard_model::api::{SweepReport, SweepRun};
use trainyard_phrases::comparison::run_state;
use trainyard_phrases::{RunPhrases, SweepPhrases, SweepReportPhrases, gpu_time, pairs};

use super::{BAD, Cell, TextTable, job, toned};

const HEADINGS: [&str; 7] = ["RANK", "ID", "STATE", "BEST", "LAST", "GPU TIME", "PARAMS"];

/// Prints the sweep's settings and figures, and a table of those of the report's runs that have a rank.
pub(crate) fn print(report: &SweepReport) -> io::Result<()> {
    let sweep = &report.summary;
    let mut fields = vec![
        ("sweep", format!("{}-{} ({})", sweep.first, sweep.last, sweep.name).into()),
        ("jobs", toned(sweep.counts())),
    ];
    fields.extend(report.missing_goal().map(|warning| ("warning", Cell::styled(warning, BAD))));
    fields.extend(report.verdict().map(|verdict| ("result", toned(verdict))));
    fields.push(("GPU time", report.gpu_time().into()));
    let record = [
        ("owner", Some(sweep.owner.clone())),
        ("submitted", Some(job::when(sweep.submitted_at))),
        ("finished", report.finished_at.map(job::when)),
    ];
    fields.extend(super::present(report.settings().into_iter().chain(record)));
    super::fields(&fields)?;

    let rows: Vec<_> = report.runs.iter().filter_map(leader_row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    TextTable { headings: &HEADINGS, elastic: &[("PARAMS", 1)], rows }.print()
}

fn leader_row(run: &SweepRun) -> Option<[Cell; 7]> {
    let score = run.score?;
    Some([
        run.rank?.into(),
        run.id.into(),
        super::toned(run_state(run.state, run.diverged)),
        toned((score.best?, run.tone())),
        score.last.into(),
        gpu_time(run.gpu_time_s).into(),
        pairs(&run.params).unwrap_or_default().into(),
    ])
}

/// One line on how a sweep with a goal has ended.
pub(crate) fn outcome(report: &SweepReport) -> String {
    let verdict = report.verdict().map(|(verdict, _)| format!("{verdict}; ")).unwrap_or_default();
    format!("sweep {}: {verdict}GPU time: {}", report.summary.name, report.gpu_time())
}
