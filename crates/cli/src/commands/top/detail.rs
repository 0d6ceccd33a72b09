//! One job, with its chart and its log.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use trainyard_phrases::{JobPhrases, ProgressPhrases, StatePhrases, Tone};

use super::spans::{bar, plain, rule, toned, wrap};
use super::state::JobDetail;
use crate::output::job::now;
use crate::output::{chart, shorten};

/// A cause or a reason wraps to at most this many rows.
const MAX_REASON_ROWS: usize = 3;
const MAX_LOG_LINE_ROWS: usize = 20;

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, detail: &mut JobDetail) {
    let mut lines = summary(detail, area.width.into());
    let room = usize::from(area.height).saturating_sub(lines.len());
    if let Some(series) = detail.series.get(detail.chart_index).filter(|_| room >= 10) {
        let place = format!(" {}  ({} of {})", series.last, detail.chart_index + 1, detail.series.len());
        lines.push(rule(vec![plain(&series.name).bold(), place.into()], area.width));
        lines.extend(
            chart::draw(series, area.width.into(), (room * 2 / 5).saturating_sub(2).clamp(3, 16))
                .into_iter()
                .map(Line::from),
        );
    }
    let [top, title, body] =
        Layout::vertical([Length(lines.len().try_into().unwrap_or(0)), Length(1), Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(lines), top);

    let live = detail.latest.iter().flat_map(|latest| &latest.live);
    let height = usize::from(body.height);
    let rows = detail
        .log
        .iter()
        .chain(live)
        .rev()
        .flat_map(|line| wrap(line, area.width.into(), MAX_LOG_LINE_ROWS).into_iter().rev());
    let mut rows: Vec<_> = rows.take(detail.scrolled.saturating_add(height)).collect();
    detail.scrolled = detail.scrolled.min(rows.len().saturating_sub(height));
    let mut shown: Vec<_> = rows.drain(detail.scrolled..).rev().map(Line::from).collect();
    if shown.is_empty() && (detail.latest.is_some() || detail.refusal.is_some()) {
        shown.push(toned((detail.refusal.as_deref().unwrap_or("it has printed nothing"), Tone::Dim)).into());
    }
    let place = (detail.scrolled > 0).then(|| format!(" {} rows up; End follows it again", detail.scrolled).dim());
    frame.render_widget(rule(["Log".bold()].into_iter().chain(place).collect(), area.width), title);
    frame.render_widget(Paragraph::new(shown), body);
}

fn summary(JobDetail { job, .. }: &JobDetail, width: usize) -> Vec<Line<'static>> {
    let about = [
        Some(job.owner.clone()),
        job.latest.node.as_ref().map(ToString::to_string),
        job.cards().map(|cards| format!("GPU {cards}")),
        job.runtime(now()).map(|runtime| runtime.to_string()),
        (job.attempt > 1).then(|| format!("attempt {}", job.attempt)),
    ];
    let title = vec![
        plain(format!("{} {} ", job.id, shorten(&job.name, width / 3))).bold(),
        toned((job.state, job.state.tone())),
        toned((
            format!("  {}", trainyard_model::joined(about.into_iter().flatten(), " · ").unwrap_or_default()),
            Tone::Dim,
        )),
    ];
    let mut lines = vec![title.into(), toned((job.command_line(), Tone::Dim)).into()];
    let done = job
        .progress
        .percent()
        .filter(|_| !job.state.is_finished())
        .into_iter()
        .flat_map(|it| bar(it, 16).into_iter().chain([format!(" {it}%  ").into()]));
    lines.extend(job.progress.line().map(|line| done.chain([line.into()]).collect()));
    let remedy =
        job.failure.as_ref().and_then(|failure| failure.remedy.as_ref()).map(|it| (format!("try: {it}"), Tone::Dim));
    for (text, tone) in job.problem().into_iter().chain(remedy) {
        lines.extend(wrap(&text, width, MAX_REASON_ROWS).into_iter().map(|row| toned((row, tone)).into()));
    }
    lines
}
