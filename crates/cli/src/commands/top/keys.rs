//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use trainyard_model::api::JobChange;
use trainyard_phrases::Tone;

use super::state::{Detail, Item, Mode, Order, State};
use crate::exit::INTERRUPTED;

pub(super) const HELP: [(&str, &str); 12] = [
    ("↑ ↓  j k", "select a job, or scroll its log; also PgUp PgDn Home End"),
    ("Enter", "open a job with its chart and log, or list a sweep's jobs"),
    ("← →  Tab", "there, draw another metric"),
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
const PAGE: isize = 10;

pub(super) enum Outcome {
    Redraw,
    Fetch,
    Do(Order),
    Suspend,
    Quit(u8),
}

pub(super) fn press(state: &mut State, KeyEvent { code, modifiers, .. }: KeyEvent) -> Outcome {
    state.message = None;
    match (std::mem::take(&mut state.mode), code) {
        (_, KeyCode::Char('c')) if modifiers.contains(KeyModifiers::CONTROL) => Outcome::Quit(INTERRUPTED),
        (_, KeyCode::Char('z')) if modifiers.contains(KeyModifiers::CONTROL) => Outcome::Suspend,
        (mode, _) if modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {
            state.mode = mode;
            Outcome::Redraw
        }
        (Mode::Confirming(_, order), KeyCode::Char('y' | 'Y')) => Outcome::Do(order),
        (Mode::Confirming(..) | Mode::Helping, _) | (Mode::Filtering, KeyCode::Enter) => Outcome::Redraw,
        (Mode::Filtering, KeyCode::Esc) | (Mode::Browsing, _) => browse(state, code),
        (Mode::Filtering, _) => {
            state.mode = Mode::Filtering;
            match code {
                KeyCode::Char(c) => state.filter.push(c),
                KeyCode::Backspace => drop(state.filter.pop()),
                _ => {}
            }
            Outcome::Fetch
        }
    }
}

pub(super) fn paste(state: &mut State, text: &str) -> Outcome {
    if matches!(state.mode, Mode::Filtering) {
        state.filter.push_str(text.trim());
    }
    Outcome::Fetch
}

fn browse(state: &mut State, code: KeyCode) -> Outcome {
    match (code, &mut state.detail) {
        (KeyCode::Char('q'), _) => return Outcome::Quit(0),
        (KeyCode::Char('?'), _) => state.mode = Mode::Helping,
        (KeyCode::Char('/'), None) => state.mode = Mode::Filtering,
        (KeyCode::Esc, detail) => {
            if detail.take().is_none() {
                state.filter.clear();
            }
            return Outcome::Fetch;
        }
        (KeyCode::Enter, None) => return open(state),
        (KeyCode::Right | KeyCode::Tab, Some(detail)) => detail.place = (detail.place + 1) % detail.series.len().max(1),
        (KeyCode::Left | KeyCode::BackTab, Some(detail)) => {
            detail.place = detail.place.checked_sub(1).unwrap_or(detail.series.len().saturating_sub(1));
        }
        (KeyCode::Char(key @ ('c' | 'h' | 'u' | 'r' | '+' | '=' | '-')), _) => return act(state, key),
        (_, Some(detail)) => detail.scrolled = detail.scrolled.saturating_add_signed(-distance(code)),
        (_, None) => state.move_by(distance(code)),
    }
    Outcome::Redraw
}

/// In rows, downwards.
fn distance(code: KeyCode) -> isize {
    match code {
        KeyCode::Up | KeyCode::Char('k') => -1,
        KeyCode::Down | KeyCode::Char('j') => 1,
        KeyCode::PageUp => -PAGE,
        KeyCode::PageDown => PAGE,
        KeyCode::Home | KeyCode::Char('g') => -isize::MAX,
        KeyCode::End | KeyCode::Char('G') => isize::MAX,
        _ => 0,
    }
}

fn selected(state: &State) -> Option<Item> {
    let listed = || state.items().nth(state.place()?).cloned();
    state.detail.as_ref().map(|detail| Item::Job(detail.job.clone())).or_else(listed)
}

fn open(state: &mut State) -> Outcome {
    match selected(state) {
        Some(Item::Job(job)) => state.detail = Some(Detail::of(job)),
        Some(sweep) => state.filter = sweep.selector().to_string(),
        None => {}
    }
    Outcome::Fetch
}

fn act(state: &mut State, key: char) -> Outcome {
    let Some(item) = selected(state) else { return Outcome::Redraw };
    let (jobs, title) = (item.selector(), item.title());
    match (key, item) {
        ('c', Item::Job(job)) if job.state.is_finished() => {
            state.message = Some((format!("{title} has ended already"), Tone::Dim));
        }
        ('c', _) => state.mode = Mode::Confirming(format!("Cancel {title}?"), Order::Change(jobs, JobChange::Cancel)),
        ('r', Item::Job(job)) => state.mode = Mode::Confirming(format!("Rerun {title}?"), Order::Rerun(job.id)),
        ('r', Item::Sweep(_)) => {
            state.message = Some(("Enter lists its jobs, to rerun one of them".to_owned(), Tone::Dim));
        }
        ('h', _) => return Outcome::Do(Order::Change(jobs, JobChange::Hold)),
        ('u', _) => return Outcome::Do(Order::Change(jobs, JobChange::Release)),
        _ => return Outcome::Do(Order::Prioritise(jobs, if key == '-' { -1 } else { 1 })),
    }
    Outcome::Redraw
}
