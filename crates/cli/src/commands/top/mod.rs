//! `top`, the terminal view. One loop draws and takes keys, while others fetch and act, so a slow daemon never holds up a key.

mod detail;
mod fetch;
mod keys;
mod overview;
mod screen;
mod spans;
mod state;
mod sweep;

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use keys::KeyOutcome;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event};
use ratatui::crossterm::execute;
use state::ViewState;
use tokio::sync::{Notify, mpsc};
use trainyard_sdk::Connection;

use crate::exit::{self, UsageError};

const EXAMPLES: &str = "\
Press ? there for its keys.

Examples:
  trainyard top
  trainyard top --filter user:ada";

/// Watch the GPUs and the jobs live, and act on them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct TopArgs {
    /// Begin with this filter: part of a name, ids, a state, user:NAME or TAG=VALUE
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
}

/// What the loops share.
#[derive(Default)]
struct ViewContext {
    state: RefCell<ViewState>,
    /// What the view shows may have changed on the server.
    needs_fetch: Notify,
    /// A job may have ended, which progress alone does not mean.
    has_job_event: Cell<bool>,
    needs_redraw: Notify,
}

/// Gives the terminal back on every way out. A panic has a hook of ratatui's own.
struct TerminalGuard(DefaultTerminal);

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        // ratatui's own drop would print a complaint to a terminal that has hung up, and panic.
        if leave_full_screen(&mut self.0).is_err() {
            std::process::exit(exit::HUNG_UP.into());
        }
    }
}

/// Pasted text would otherwise come as keys, and act on jobs.
fn enter_full_screen() -> io::Result<DefaultTerminal> {
    execute!(io::stdout(), EnableBracketedPaste).and_then(|()| ratatui::try_init())
}

fn leave_full_screen(terminal: &mut DefaultTerminal) -> io::Result<()> {
    execute!(io::stdout(), DisableBracketedPaste)?;
    terminal.show_cursor().and_then(|()| ratatui::try_restore())
}

impl TopArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<ExitCode> {
        let needs = "top needs a terminal; `trainyard ls` and `trainyard gpus` print what it shows";
        ensure!(io::stdin().is_terminal() && io::stdout().is_terminal(), UsageError(needs.to_owned()));
        connection.call(async |client| client.status().await).await?;
        let shared = ViewContext::default();
        let stopped = exit::stop_signal()?;
        shared.state.borrow_mut().filter = self.filter;
        let mut screen = TerminalGuard(enter_full_screen()?);
        let (actions, inbox) = mpsc::unbounded_channel();
        tokio::select! {
            code = interact(&mut screen.0, &shared, &actions) => code,
            code = stopped => Ok(code),
            never = fetch::watch_events(&connection.client, &shared) => match never {},
            never = fetch::refresh_forever(&connection.client, &shared) => match never {},
            never = fetch::perform_actions(&connection.client, &shared, inbox) => match never {},
        }
    }
}

async fn interact(
    terminal: &mut DefaultTerminal,
    shared: &ViewContext,
    actions: &mpsc::UnboundedSender<state::JobAction>,
) -> Result<ExitCode> {
    let (sender, mut events) = mpsc::unbounded_channel();
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {});
    loop {
        terminal.draw(|frame| screen::draw(frame, &mut shared.state.borrow_mut()))?;
        let event = tokio::select! {
            event = events.recv() => event,
            () = shared.needs_redraw.notified() => continue,
        };
        let outcome = match event {
            Some(Event::Key(key)) => keys::press(&mut shared.state.borrow_mut(), key),
            Some(Event::Paste(text)) => keys::paste(&mut shared.state.borrow_mut(), &text),
            Some(_) => KeyOutcome::Redraw,
            None => KeyOutcome::Quit(exit::HUNG_UP),
        };
        match outcome {
            KeyOutcome::Redraw => {}
            KeyOutcome::Fetch => shared.needs_fetch.notify_one(),
            // The receiver lives as long as this loop.
            KeyOutcome::Do(action) => drop(actions.send(action)),
            KeyOutcome::Suspend => {
                leave_full_screen(terminal)?;
                nix::sys::signal::raise(nix::sys::signal::Signal::SIGTSTP)?;
                *terminal = enter_full_screen()?;
            }
            KeyOutcome::Quit(code) => return Ok(code.into()),
        }
    }
}
