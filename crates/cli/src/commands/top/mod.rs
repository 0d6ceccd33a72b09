//! The terminal view. One loop draws and takes keys, while others fetch and act, so a slow daemon never holds up a key.

mod detail;
mod fetch;
mod keys;
mod overview;
mod screen;
mod state;

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use keys::Outcome;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event};
use ratatui::crossterm::execute;
use state::State;
use tokio::sync::{Notify, mpsc};

use crate::connection::Connection;
use crate::exit::{self, Usage};

const EXAMPLES: &str = "\
Press ? there for its keys.

Examples:
  trainyard top
  trainyard top --filter user:ada";

/// Watch the GPUs and the jobs live, and act on them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Top {
    /// Begin with this filter: part of a name, ids, a state, user:NAME or TAG=VALUE
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
}

/// What the loops share.
#[derive(Default)]
struct Shared {
    state: RefCell<State>,
    /// What it shows may have changed.
    is_stale: Notify,
    /// A job may have ended, which progress alone does not mean.
    has_job_news: Cell<bool>,
    /// It has to be drawn again.
    has_changed: Notify,
}

/// Gives the terminal back on every way out. A panic has a hook of ratatui's own.
struct Screen(DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        // Its own drop would print a complaint to a terminal that has hung up, and panic.
        if give_back(&mut self.0).is_err() {
            std::process::exit(exit::HUNG_UP.into());
        }
    }
}

/// Pasted text would otherwise come as keys, and act on jobs.
fn take_over() -> io::Result<DefaultTerminal> {
    execute!(io::stdout(), EnableBracketedPaste).and_then(|()| ratatui::try_init())
}

fn give_back(terminal: &mut DefaultTerminal) -> io::Result<()> {
    execute!(io::stdout(), DisableBracketedPaste)?;
    terminal.show_cursor().and_then(|()| ratatui::try_restore())
}

impl Top {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<ExitCode> {
        let needs = "top needs a terminal; `trainyard ls` and `trainyard gpus` print what it shows";
        ensure!(io::stdin().is_terminal() && io::stdout().is_terminal(), Usage(needs.to_owned()));
        daemon.call(async |client| client.status().await).await?;
        let (shared, stopped) = (Shared::default(), exit::at_a_signal()?);
        shared.state.borrow_mut().filter = self.filter;
        let (mut screen, (orders, inbox)) = (Screen(take_over()?), mpsc::unbounded_channel());
        tokio::select! {
            code = interact(&mut screen.0, &shared, &orders) => code,
            code = stopped => Ok(code),
            never = fetch::listen(&daemon.client, &shared) => match never {},
            never = fetch::keep_fresh(&daemon.client, &shared) => match never {},
            never = fetch::carry_out(&daemon.client, &shared, inbox) => match never {},
        }
    }
}

async fn interact(
    terminal: &mut DefaultTerminal,
    shared: &Shared,
    orders: &mpsc::UnboundedSender<state::Order>,
) -> Result<ExitCode> {
    let (sender, mut events) = mpsc::unbounded_channel();
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {});
    loop {
        terminal.draw(|frame| screen::draw(frame, &mut shared.state.borrow_mut()))?;
        let event = tokio::select! {
            event = events.recv() => event,
            () = shared.has_changed.notified() => continue,
        };
        let outcome = match event {
            Some(Event::Key(key)) => keys::press(&mut shared.state.borrow_mut(), key),
            Some(Event::Paste(text)) => keys::paste(&mut shared.state.borrow_mut(), &text),
            Some(_) => Outcome::Redraw,
            None => Outcome::Quit(exit::HUNG_UP),
        };
        match outcome {
            Outcome::Redraw => {}
            Outcome::Fetch => shared.is_stale.notify_one(),
            Outcome::Do(order) => drop(orders.send(order)),
            Outcome::Suspend => {
                give_back(terminal)?;
                nix::sys::signal::raise(nix::sys::signal::Signal::SIGTSTP)?;
                *terminal = take_over()?;
            }
            Outcome::Quit(code) => return Ok(code.into()),
        }
    }
}
