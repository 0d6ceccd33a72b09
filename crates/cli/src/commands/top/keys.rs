//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use trainyard_model::Selector;
use trainyard_model::api::JobChange;
use trainyard_phrases::Tone;

use super::state::{InputMode, JobAction, JobDetail, ListItem, SweepView, ViewState};
use crate::exit::INTERRUPTED;

pub(super) const HELP: [(&str, &str); 13] = [
    ("↑ ↓  j k", "select a job, or scroll its log; also PgUp PgDn Home End"),
    ("Enter", "open a job with its chart and log, or list a sweep's jobs"),
    ("s", "open its sweep, with the leaders, the curves and GPU time"),
    ("← →  Tab", "there, draw another metric or parameter"),
    ("Esc", "go back, or clear the filter"),
    ("/", "filter: part of a name, ids, a state, user:NAME, TAG=VALUE"),
    ("c", "cancel it, after asking"),
    ("h", "hold it"),
    ("u", "release it"),
    ("+ -", "raise or lower its priority"),
    ("r", "rerun it, after asking"),
    ("?", "list these keys"),
    ("q", "quit; jobs go on"),
];
const PAGE_ROWS: isize = 10;

pub(super) enum KeyOutcome {
    Redraw,
    Fetch,
    Do(JobAction),
    Suspend,
    Quit(u8),
}

pub(super) fn press(state: &mut ViewState, KeyEvent { code, modifiers, .. }: KeyEvent) -> KeyOutcome {
    state.message = None;
    match (std::mem::take(&mut state.mode), code) {
        (_, KeyCode::Char('c')) if modifiers.contains(KeyModifiers::CONTROL) => KeyOutcome::Quit(INTERRUPTED),
        (_, KeyCode::Char('z')) if modifiers.contains(KeyModifiers::CONTROL) => KeyOutcome::Suspend,
        (mode, _) if modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {
            state.mode = mode;
            KeyOutcome::Redraw
        }
        (InputMode::Confirming(_, action), KeyCode::Char('y' | 'Y')) => KeyOutcome::Do(action),
        (InputMode::Confirming(..) | InputMode::Helping, _) | (InputMode::Filtering, KeyCode::Enter) => {
            KeyOutcome::Redraw
        }
        (InputMode::Filtering, KeyCode::Esc) | (InputMode::Browsing, _) => browse(state, code),
        (InputMode::Filtering, _) => {
            state.mode = InputMode::Filtering;
            match code {
                KeyCode::Char(c) => state.filter.push(c),
                KeyCode::Backspace => {
                    state.filter.pop();
                }
                _ => {}
            }
            KeyOutcome::Fetch
        }
    }
}

pub(super) fn paste(state: &mut ViewState, text: &str) -> KeyOutcome {
    if matches!(state.mode, InputMode::Filtering) {
        state.filter.push_str(text.trim());
    }
    KeyOutcome::Fetch
}

fn browse(state: &mut ViewState, code: KeyCode) -> KeyOutcome {
    match (code, &mut state.detail, &mut state.sweep) {
        (KeyCode::Char('q'), ..) => return KeyOutcome::Quit(0),
        (KeyCode::Char('?'), ..) => state.mode = InputMode::Helping,
        (KeyCode::Char('/'), None, None) => state.mode = InputMode::Filtering,
        (KeyCode::Esc, detail, sweep) => {
            if detail.take().is_none() && sweep.take().is_none() {
                state.filter.clear();
            }
            return KeyOutcome::Fetch;
        }
        (KeyCode::Enter, None, None) => return open(state),
        (KeyCode::Enter, None, Some(sweep)) => {
            sweep.opening = sweep.selected;
            return KeyOutcome::Fetch;
        }
        (KeyCode::Char('s'), Some(_), _) | (KeyCode::Char('s'), _, None) => return open_sweep(state),
        (KeyCode::Right | KeyCode::Tab, Some(detail), _) => {
            detail.chart_index = (detail.chart_index + 1) % detail.series.len().max(1);
        }
        (KeyCode::Left | KeyCode::BackTab, Some(detail), _) => {
            detail.chart_index = detail.chart_index.checked_sub(1).unwrap_or(detail.series.len().saturating_sub(1));
        }
        (KeyCode::Right | KeyCode::Tab, None, Some(sweep)) => sweep.turn_params(1),
        (KeyCode::Left | KeyCode::BackTab, None, Some(sweep)) => sweep.turn_params(-1),
        (KeyCode::Char(key @ ('c' | 'h' | 'u' | 'r' | '+' | '=' | '-')), ..) => return act(state, key),
        (_, Some(detail), _) => detail.scrolled = detail.scrolled.saturating_add_signed(-distance(code)),
        (_, None, Some(sweep)) => sweep.move_by(distance(code)),
        (_, None, None) => state.move_by(distance(code)),
    }
    KeyOutcome::Redraw
}

/// How many rows a key moves downwards.
fn distance(code: KeyCode) -> isize {
    match code {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::PageUp => -PAGE_ROWS,
        KeyCode::PageDown => PAGE_ROWS,
        KeyCode::Home | KeyCode::Char('g') => -isize::MAX,
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        _ => 0,
    }
}

fn selected(state: &ViewState) -> Option<ListItem> {
    let listed = || state.items().nth(state.selected_index()?).cloned();
    state.detail.as_ref().map(|detail| ListItem::Job(detail.job.clone())).or_else(listed)
}

fn open(state: &mut ViewState) -> KeyOutcome {
    match selected(state) {
        Some(ListItem::Job(job)) => state.detail = Some(JobDetail::of(job)),
        Some(sweep) => state.filter = sweep.selector().to_string(),
        None => {}
    }
    KeyOutcome::Fetch
}

fn open_sweep(state: &mut ViewState) -> KeyOutcome {
    let (ends, selected) = match selected(state) {
        Some(ListItem::Job(job)) => (job.sweep.as_ref().and_then(Selector::ends), Some(job.id)),
        Some(ListItem::Sweep(sweep)) => (Some((sweep.first, sweep.last)), None),
        None => return KeyOutcome::Redraw,
    };
    let Some((first, _)) = ends else {
        state.message = Some(("that job is in no sweep".to_owned(), Tone::Dim));
        return KeyOutcome::Redraw;
    };
    state.detail = None;
    state.sweep = Some(SweepView { first, selected, ..SweepView::default() });
    KeyOutcome::Fetch
}

/// The jobs that a key acts on.
struct KeyTarget {
    jobs: Selector,
    title: String,
    has_ended: bool,
}

fn key_target(state: &ViewState) -> Option<KeyTarget> {
    if let (None, Some(sweep)) = (&state.detail, &state.sweep) {
        let run = sweep.selected_run()?;
        let title = format!("job {}", run.id);
        return Some(KeyTarget { jobs: Selector::Id(run.id), title, has_ended: run.state.is_finished() });
    }
    let item = selected(state)?;
    let has_ended = matches!(&item, ListItem::Job(job) if job.state.is_finished());
    Some(KeyTarget { jobs: item.selector(), title: item.title(), has_ended })
}

fn act(state: &mut ViewState, key: char) -> KeyOutcome {
    let Some(KeyTarget { jobs, title, has_ended }) = key_target(state) else { return KeyOutcome::Redraw };
    match (key, &jobs) {
        ('c', _) if has_ended => state.message = Some((format!("{title} has ended already"), Tone::Dim)),
        ('c', _) => {
            state.mode = InputMode::Confirming(format!("Cancel {title}?"), JobAction::Change(jobs, JobChange::Cancel));
        }
        ('r', &Selector::Id(id)) => state.mode = InputMode::Confirming(format!("Rerun {title}?"), JobAction::Rerun(id)),
        ('r', _) => state.message = Some(("Enter lists its jobs, to rerun one of them".to_owned(), Tone::Dim)),
        ('h', _) => return KeyOutcome::Do(JobAction::Change(jobs, JobChange::Hold)),
        ('u', _) => return KeyOutcome::Do(JobAction::Change(jobs, JobChange::Release)),
        _ => return KeyOutcome::Do(JobAction::ShiftPriority(jobs, if key == '-' { -1 } else { 1 })),
    }
    KeyOutcome::Redraw
}
