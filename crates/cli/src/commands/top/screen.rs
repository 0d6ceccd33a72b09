//! What is around the overview, a sweep and a job.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph, Wrap};
use trainyard_model::api::NodeState;
use trainyard_phrases::{GpuPhrases, Tone};

use super::keys::HELP;
use super::spans::{plain, toned};
use super::state::{InputMode, ViewState};
use super::{detail, overview, sweep};

const MIN_VIEW_WIDTH: u16 = 60;
const MIN_VIEW_HEIGHT: u16 = 12;

pub(super) fn draw(frame: &mut Frame<'_>, state: &mut ViewState) {
    let area = frame.area();
    if area.width < MIN_VIEW_WIDTH || area.height < MIN_VIEW_HEIGHT {
        let notice = format!("This needs {MIN_VIEW_WIDTH}×{MIN_VIEW_HEIGHT}, and is best from 80×24. q quits.");
        return frame.render_widget(Paragraph::new(notice).wrap(Wrap { trim: true }), area);
    }
    let [top, body, bottom] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(area);
    frame.render_widget(header(state), top);
    match (&mut state.detail, &mut state.sweep) {
        (Some(detail), _) => detail::draw(frame, body, detail),
        (None, Some(sweep)) => sweep::draw(frame, body, sweep),
        (None, None) => overview::draw(frame, body, state),
    }
    frame.render_widget(footer(state), bottom);
    if matches!(state.mode, InputMode::Helping) {
        help(frame, area);
    }
}

fn header(state: &ViewState) -> Line<'static> {
    let name = " trainyard ".bold().reversed();
    if let Some(outage) = &state.outage {
        return Line::from(vec![name, toned((format!(" {outage}"), Tone::Bad)).bold()]);
    }
    let Some(queue) = &state.queue else { return name.into() };
    let free = state.gpus.iter().filter(|gpu| gpu.is_spare()).count();
    let cards = (!state.gpus.is_empty()).then(|| format!(" · {free} of {} GPUs free", state.gpus.len()));
    let counts = format!(" {} running · {} queued{}  ", queue.running, queue.queued, cards.unwrap_or_default());
    let filter = (!state.filter.is_empty()).then(|| toned((format!("/{}  ", state.filter), Tone::Busy)));
    let away = state.gpus.iter().find(|gpu| gpu.node_state == NodeState::Unreachable);
    let warning = queue.warning.as_ref().map(|warning| warning.summary.clone());
    let warning = warning.or(away.map(|gpu| format!("{} is unreachable", gpu.node))).map(|it| toned((it, Tone::Bad)));
    [name, counts.into()].into_iter().chain(filter).chain(warning).collect()
}

fn footer(state: &ViewState) -> Line<'static> {
    let keys = |keys: &[(&'static str, &'static str)]| {
        keys.iter().flat_map(|&(key, act)| [key.bold(), format!(" {act}  ").dim()]).collect()
    };
    match (&state.mode, &state.message) {
        (InputMode::Filtering, _) => {
            vec![plain(format!("/{}", state.filter)), " ".reversed(), "  Enter keeps it, Esc clears it".dim()].into()
        }
        (InputMode::Confirming(question, _), _) => {
            vec![" y/n ".bold().reversed(), " ".into(), plain(question).bold()].into()
        }
        (_, Some((text, tone))) => toned((text, *tone)).into(),
        _ if state.detail.is_some() => keys(&[
            ("Esc", "back"),
            ("↑↓", "scroll"),
            ("←→", "metric"),
            ("c", "cancel"),
            ("r", "rerun"),
            ("?", "keys"),
            ("q", "quit"),
        ]),
        _ if state.sweep.is_some() => keys(&[
            ("Esc", "back"),
            ("↑↓", "select"),
            ("Enter", "open"),
            ("←→", "parameter"),
            ("c", "cancel"),
            ("?", "keys"),
            ("q", "quit"),
        ]),
        _ => keys(&[
            ("Enter", "open"),
            ("s", "sweep"),
            ("/", "filter"),
            ("c", "cancel"),
            ("h", "hold"),
            ("r", "rerun"),
            ("?", "keys"),
            ("q", "quit"),
        ]),
    }
}

fn help(frame: &mut Frame<'_>, area: Rect) {
    let lines = HELP.map(|(keys, act)| Line::from(vec![format!("{keys:11}").bold(), act.into()]));
    let area = area.centered(Constraint::Length(74), Constraint::Length(15));
    let block = Block::bordered().border_type(BorderType::Rounded).title(" Keys ").padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(lines.to_vec()).block(block), area);
}
