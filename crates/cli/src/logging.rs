//! trainyard's own log, on stderr. A long-running process always has one, and any other command only on request.

use tracing_subscriber::filter::{LevelFilter, ParseError, Targets, filter_fn};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::output;

const LOG_VARIABLE: &str = "TRAINYARD_LOG";
/// A target matches by prefix, so this one covers all of trainyard's crates.
const OWN_TARGETS: &str = "trainyard";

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
    match parse(&text.to_string_lossy()) {
        Ok(targets) => Some(with_quiet_libraries(targets)),
        Err(error) => {
            output::warning(&format!("{LOG_VARIABLE} is ignored: {error}"));
            None
        }
    }
}

/// `Targets` would take `1` for the level `error`, and `true` or a mistyped level for the name of a crate.
fn parse(text: &str) -> Result<Targets, String> {
    const LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];
    let is_level = |word: &str| LEVELS.iter().any(|level| level.eq_ignore_ascii_case(word));
    let mut levels = text.split(',').map(|part| part.split_once('=').map_or(part, |(_, level)| level));
    match levels.find(|level| !is_level(level)) {
        Some(other) => Err(format!("{other:?} is no level; write `debug`, or `CRATE=debug` for one part")),
        None => text.parse().map_err(|error: ParseError| error.to_string()),
    }
}

/// Applies a bare level to trainyard's crates only, since the details that libraries log are not redacted.
fn with_quiet_libraries(mut targets: Targets) -> Targets {
    // Asking for the details of one part does not silence the others.
    let level = targets.default_level().unwrap_or(LevelFilter::INFO);
    if !targets.iter().any(|(target, _)| target == OWN_TARGETS) {
        targets = targets.with_target(OWN_TARGETS, level);
    }
    targets.with_default(level.min(LevelFilter::INFO))
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::filter::LevelFilter;

    use super::{parse, with_quiet_libraries};

    #[test]
    fn what_is_no_level_is_refused() {
        for text in ["1", "true", "dbug", "h2=5", "x=y=z"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(parse("WARN,trainyard_agent=debug").is_ok());
    }

    #[test]
    fn a_library_logs_its_details_only_if_it_is_named() {
        let logs = |setting: &str, target, level: LevelFilter| {
            with_quiet_libraries(setting.parse().unwrap()).would_enable(target, &level.into_level().unwrap())
        };
        assert!(logs("debug", "trainyard_server::engine", LevelFilter::DEBUG));
        assert!(!logs("debug", "h2::codec", LevelFilter::DEBUG));
        assert!(logs("debug", "h2::codec", LevelFilter::INFO));
        assert!(logs("h2=debug", "h2::codec", LevelFilter::DEBUG));
        assert!(!logs("error", "h2::codec", LevelFilter::INFO));
        assert!(logs("warn,trainyard=debug", "trainyard_sdk", LevelFilter::DEBUG));
    }
}
