//! trainyard's own log, on stderr. A long-running process always has one, and any other command only on request.

use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::output;

const LOG_VARIABLE: &str = "TRAINYARD_LOG";

/// Without the variable, a command that is not long-running pays for one look at the environment, and no more.
pub(crate) fn start(is_long_running: bool) {
    // The subscriber's own complaint about a full disk would be a panic.
    let layer = || fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    if let Some(targets) = requested_targets() {
        tracing_subscriber::registry().with(layer()).with(targets).init();
    } else if is_long_running {
        // Spans are left out, so they cost nothing and change no line.
        let events = filter_fn(|metadata| metadata.is_event() && *metadata.level() <= LevelFilter::INFO);
        let events = events.with_max_level_hint(LevelFilter::INFO);
        tracing_subscriber::registry().with(layer().with_target(false)).with(events).init();
    }
}

fn requested_targets() -> Option<Targets> {
    let text = std::env::var_os(LOG_VARIABLE).filter(|text| !text.is_empty())?;
    match text.to_string_lossy().parse::<Targets>() {
        // Asking for the details of one part does not silence the others.
        Ok(targets) if targets.default_level().is_none() => Some(targets.with_default(LevelFilter::INFO)),
        Ok(targets) => Some(targets),
        Err(error) => {
            output::warning(&format!("{LOG_VARIABLE} is ignored: {error}"));
            None
        }
    }
}
