//! From errors to messages and exit codes.

use std::io;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use tokio::signal::unix::{SignalKind, signal};
use trainyard_model::spec::FieldErrors;
use trainyard_sdk::cluster::Cluster;

use crate::output;

const USAGE: u8 = 2;
/// `env` and `timeout` use this code too, to stay clear of the job's own codes.
const OWN_ERROR: u8 = 125;
pub(crate) const INTERRUPTED: u8 = 130;
pub(crate) const HUNG_UP: u8 = 129;
const TERMINATED: u8 = 143;
const BROKEN_PIPE: u8 = 141;

/// An error that the user fixes by changing the command line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);

/// Prints the error, and gives the exit code for it.
pub(crate) fn after_error(error: &anyhow::Error, passes_on_job_codes: bool) -> ExitCode {
    if is_broken_pipe(error) {
        return BROKEN_PIPE.into();
    }
    output::error(&format!("{error:#}"));
    if passes_on_job_codes {
        OWN_ERROR.into()
    } else if is_usage(error) {
        USAGE.into()
    } else {
        ExitCode::FAILURE
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let io_error = match error.downcast_ref() {
        Some(trainyard_sdk::Error::Io(error)) => Some(error),
        _ => error.downcast_ref::<io::Error>(),
    };
    io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn is_usage(error: &anyhow::Error) -> bool {
    error.is::<UsageError>()
        || error.is::<FieldErrors>()
        || error.downcast_ref().is_some_and(trainyard_sdk::Error::is_usage)
        || error.downcast_ref().is_some_and(trainyard_client::Error::is_usage)
}

/// Folds clap's paragraphs into one line.
pub(crate) fn after_parse_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let lines =
        paragraphs.take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more")).flat_map(str::lines);
    // The tip to put `--` before an unknown flag would turn the flag into the job's program.
    let lines: Vec<_> =
        lines.map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("tip: to pass")).collect();
    let takes_command = std::env::args_os().nth(1).is_some_and(|command| command == "submit" || command == "run");
    let lacks_dashes = takes_command && !std::env::args_os().any(|argument| argument == "--" || argument == "--shell");
    if let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg).filter(|_| takes_command)
        && let Some(advice) = Cluster::all().find_map(|cluster| cluster.explain_flag(flag))
    {
        output::error(&advice);
        return USAGE.into();
    }
    let hint = match error.kind() {
        ErrorKind::UnknownArgument
            if std::env::args_os().any(|argument| argument == "--recipe" || argument == "--file") =>
        {
            "; a parameter is given as --set NAME=VALUE"
        }
        ErrorKind::UnknownArgument if lacks_dashes => "; the command goes after --",
        ErrorKind::InvalidSubcommand | ErrorKind::MissingRequiredArgument => "; --help lists the choices",
        _ => "",
    };
    output::error(&(lines.join(" ").replace(" tip: ", "; ") + hint));
    USAGE.into()
}

/// Waits for Ctrl-C, TERM or HUP, and gives the exit code for it. This is for a command that has to tidy up.
/// From this call on the signals no longer end the process.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ExitCode>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut term = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => INTERRUPTED.into(),
            _ = term.recv() => TERMINATED.into(),
            _ = hangup.recv() => HUNG_UP.into(),
        }
    })
}

/// Makes Ctrl-C print `message` and exit at once. It is awaited on a thread of its own, since the main one may be
/// blocked on a full pipe.
pub(crate) fn on_interrupt(message: Option<String>) -> io::Result<()> {
    let runtime = trainyard_sdk::runtime()?;
    let mut interrupt = {
        let _context = runtime.enter();
        signal(SignalKind::interrupt())?
    };
    std::thread::spawn(move || {
        runtime.block_on(interrupt.recv());
        if let Some(message) = message {
            output::remark(&format!("\n{message}"));
        }
        std::process::exit(INTERRUPTED.into());
    });
    Ok(())
}
