//! Hydra catches every error, prints it in words of its own, and ends with the same advice whatever went wrong.

/// No more lines of a message are kept than a failure would quote.
const MAX_MESSAGE_LINES: usize = 8;

const FINAL_ADVICE: &str = "Set the environment variable HYDRA_FULL_ERROR=1";
/// Hydra prints this before an error of the script itself, as opposed to one in its config.
const JOB_FAILED: &str = "Error executing job with overrides";
/// Hydra prints this link after an override that it cannot parse. The parser's own message does not say what it is about.
const GRAMMAR_LINK: &str = "/override_grammar/";
/// The beginnings of the messages with which Hydra rejects a command line.
const USAGE_ERRORS: [&str; 18] = [
    "Could not override '",
    "Could not append to config",
    "Could not delete ",
    "Could not find '",
    "Could not load '",
    "Cannot find primary config",
    "Primary config ",
    "Error parsing override",
    "Error merging ",
    "Ambiguous value for argument",
    "You must specify '",
    "Multiple values for ",
    "In '",
    "LexerNoViableAltException",
    "mismatched input ",
    "extraneous input ",
    "no viable alternative ",
    "missing EQUAL ",
];

/// Collects the lines of an error that Hydra may be in the middle of printing.
#[derive(Default)]
pub(super) struct HydraErrorReader {
    rank: Option<u32>,
    is_script_error: bool,
    lines: Vec<String>,
    is_collecting: bool,
}

/// An error that Hydra has printed without a traceback.
pub(super) struct HydraError {
    pub(super) is_usage_error: bool,
    pub(super) reason: String,
    pub(super) lines: Vec<String>,
}

pub(super) fn is_final_advice(line: &str) -> bool {
    line.starts_with(FINAL_ADVICE)
}

impl HydraErrorReader {
    /// Returns the error once the final advice has shown that the lines before it were Hydra's.
    pub(super) fn read(&mut self, rank: Option<u32>, line: &str) -> Option<HydraError> {
        let continues_message = self.is_collecting && self.rank == rank;
        if is_final_advice(line) {
            return if continues_message { std::mem::take(self).into_error() } else { None };
        }
        // The second line of a message may read like the first of another.
        let follows_heading = continues_message
            && (self.is_script_error || self.lines.last().is_some_and(|last| last.starts_with("Error ")));
        if line.starts_with(JOB_FAILED) {
            *self = Self { rank, is_script_error: true, lines: Vec::new(), is_collecting: true };
        } else if !follows_heading && USAGE_ERRORS.iter().any(|start| line.starts_with(start)) {
            *self = Self { rank, is_script_error: false, lines: vec![line.to_owned()], is_collecting: true };
        } else if continues_message && line.starts_with("Traceback") {
            // The caller reads this traceback like any other.
            self.is_collecting = false;
        } else if continues_message && self.lines.len() < MAX_MESSAGE_LINES {
            self.lines.push(line.to_owned());
        }
        None
    }

    fn into_error(self) -> Option<HydraError> {
        let first = self.lines.first()?;
        let reason = if let Some((reason, _)) = first.split_once(", set env var HYDRA_FULL_ERROR") {
            reason.to_owned()
        } else if let Some(second) = self.lines.get(1).filter(|_| first.starts_with("Error ")) {
            format!("{}: {second}", first.trim_end_matches(':'))
        } else if self.lines.iter().any(|line| line.contains(GRAMMAR_LINK)) {
            format!("Hydra cannot parse an override: {first}")
        } else {
            first.clone()
        };
        Some(HydraError { is_usage_error: !self.is_script_error, reason, lines: self.lines })
    }
}
