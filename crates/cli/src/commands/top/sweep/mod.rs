//! One sweep, with its leaders, its charts and its GPU time.

mod charts;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;
use trainyard_model::api::{SweepReport, SweepRun};
use trainyard_phrases::comparison::run_state;
use trainyard_phrases::{RunPhrases, SweepPhrases, SweepReportPhrases, Tone, gpu_time, pairs};

use super::overview::{Cells, first_visible_row, table};
use super::spans::{plain, rule, toned, wrap};
use super::state::SweepView;
use crate::output::shorten;

const MAX_WARNING_ROWS: usize = 3;
/// The charts need this many rows, and the list of runs as many.
const MIN_CHART_ROWS: u16 = 7;
const MAX_CHART_ROWS: u16 = 22;

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, view: &mut SweepView) {
    let Some(report) = &view.report else { return };
    let summary = summary(report, area.width.into());
    let [top, rest] = Layout::vertical([Length(summary.len().try_into().unwrap_or(0)), Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(summary), top);

    let selected = view.selected_index();
    let selected_run = selected.map(|index| &report.runs[index]);
    let has_charts = rest.height >= 2 * MIN_CHART_ROWS && report.runs.iter().any(|run| run.curve.is_some());
    let chart_rows = if has_charts { (rest.height / 2).min(MAX_CHART_ROWS) } else { 0 };
    let [chart_area, title_area, list, note_area] =
        Layout::vertical([Length(chart_rows), Length(1), Fill(1), Length(1)]).areas(rest);
    if has_charts {
        charts::draw(frame, chart_area, report, view.param_index, selected_run.map(|run| run.id));
    }

    let rows = usize::from(list.height.saturating_sub(1));
    let first = first_visible_row(view.scrolled, selected, rows, report.runs.len());
    let end = report.runs.len().min(first + rows);
    frame.render_widget(rule(list_title(report, first, end), area.width), title_area);
    let runs = (first..end).map(|index| (cells(report, &report.runs[index]), Some(index) == selected));
    table(frame, list, [(headings(report), false)].into_iter().chain(runs));
    if let Some((note, tone)) = selected_run.and_then(RunPhrases::note) {
        frame.render_widget(toned((shorten(&note, area.width.into()), tone)), note_area);
    }
    view.scrolled = first;
}

fn summary(report: &SweepReport, width: usize) -> Vec<Line<'static>> {
    let sweep = &report.summary;
    let title = vec![
        plain(format!("{}-{} {}  ", sweep.first, sweep.last, shorten(&sweep.name, width / 3))).bold(),
        toned(sweep.counts()),
    ];
    let mut lines = vec![title.into()];
    let warning = report.missing_goal().map(|warning| wrap(&warning, width, MAX_WARNING_ROWS));
    lines.extend(warning.into_iter().flatten().map(|row| toned((row, Tone::Bad)).bold().into()));
    lines.extend(report.verdict().map(|(verdict, tone)| toned((shorten(&verdict, width), tone)).into()));
    if sweep.goal.is_some() && !report.ranked {
        lines.push(toned((format!("only {}, admins and viewers see its metrics", sweep.owner), Tone::Dim)).into());
    }
    lines.push(vec!["GPU time: ".dim(), report.gpu_time().into()].into());
    lines
}

fn list_title(report: &SweepReport, first: usize, end: usize) -> Vec<Span<'static>> {
    let mut title = vec!["Jobs".bold()];
    if let Some(goal) = report.summary.goal.as_ref().filter(|_| report.ranked) {
        title.push(plain(format!(" by their best {}", goal.metric)));
    }
    let total = report.runs.len() + report.more_runs as usize;
    if total > end - first {
        title.push(format!(" {}-{end} of {total}", first + 1).dim());
    }
    title
}

fn headings(report: &SweepReport) -> Cells {
    columns(report, ["RANK", "JOB", "STATE", "BEST", "LAST", "GPU", "PARAMS"].map(|heading| heading.dim().into()))
}

fn cells(report: &SweepReport, run: &SweepRun) -> Cells {
    let value = |text: Option<String>| Line::from(toned((text.unwrap_or_default(), run.tone())));
    let params = plain(pairs(&run.params).unwrap_or_default());
    let texts = [
        run.rank.map(|rank| rank.to_string()).unwrap_or_default().into(),
        run.id.to_string().into(),
        toned(run_state(run.state, run.diverged)).into(),
        value(run.score.and_then(|score| score.best).map(|best| best.to_string())),
        value(run.score.map(|score| score.last.to_string())),
        if run.gpu_time_s > 0.0 { gpu_time(run.gpu_time_s).into() } else { Line::default() },
        if run.tone() == Tone::Dim && report.ranked { params.dim().into() } else { params.into() },
    ];
    columns(report, texts)
}

fn columns(report: &SweepReport, [rank, id, state, best, last, time, params]: [Line<'static>; 7]) -> Cells {
    let id_width = u16::try_from(report.summary.last.to_string().len()).unwrap_or(u16::MAX).max(3);
    let ranked_width = |width| Length(if report.ranked { width } else { 0 });
    vec![
        (ranked_width(4), rank.right_aligned()),
        (Length(id_width), id.right_aligned()),
        (Length(13), state),
        (ranked_width(9), best.right_aligned()),
        (ranked_width(9), last.right_aligned()),
        (Length(6), time.right_aligned()),
        (Length(0), Line::default()),
        (Fill(1), params),
    ]
}
