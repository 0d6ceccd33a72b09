//! Hydra catches every error, prints it in words of its own, and ends with the same advice whatever went wrong.

use super::SHOWN_LINES;

const ADVICE: &str = "Set the environment variable HYDRA_FULL_ERROR=1";
/// Before an error of the script itself, as opposed to one in its config.
const JOB_FAILED: &str = "Error executing job with overrides";
/// After an override that it cannot parse, which the parser's bare words do not tell.
const GRAMMAR_LINK: &str = "/override_grammar/";
/// How its refusals of a command line begin.
const REFUSALS: [&str; 17] = [
    "Could not override '",
    "Could not append to config",
    "Could not delete ",
    "Could not find '",
    "Could not load '",
    "Cannot find primary config",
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

/// The error that Hydra may be in the middle of printing.
#[derive(Default)]
pub(super) struct Message {
    rank: Option<u32>,
    is_of_job: bool,
    lines: Vec<String>,
    is_open: bool,
}

/// An error that Hydra has printed without a traceback.
pub(super) struct Report {
    pub(super) is_refusal: bool,
    pub(super) reason: String,
    pub(super) lines: Vec<String>,
}

pub(super) fn is_advice(line: &str) -> bool {
    line.starts_with(ADVICE)
}

impl Message {
    /// Gives the report once the advice has shown that the lines before were Hydra's.
    pub(super) fn read(&mut self, rank: Option<u32>, line: &str) -> Option<Report> {
        let is_own = self.is_open && self.rank == rank;
        if is_advice(line) {
            return if is_own { std::mem::take(self).report() } else { None };
        }
        // The second line of a refusal may read like the first of another.
        let follows_heading =
            is_own && (self.is_of_job || self.lines.last().is_some_and(|it| it.starts_with("Error ")));
        if line.starts_with(JOB_FAILED) {
            *self = Self { rank, is_of_job: true, lines: Vec::new(), is_open: true };
        } else if !follows_heading && REFUSALS.iter().any(|start| line.starts_with(start)) {
            *self = Self { rank, is_of_job: false, lines: vec![line.to_owned()], is_open: true };
        } else if is_own && line.starts_with("Traceback") {
            // It is read as any other.
            self.is_open = false;
        } else if is_own && self.lines.len() < SHOWN_LINES {
            self.lines.push(line.to_owned());
        }
        None
    }

    fn report(self) -> Option<Report> {
        let first = self.lines.first()?;
        let is_unparsed = self.lines.iter().any(|line| line.contains(GRAMMAR_LINK));
        let reason = match self.lines.get(1) {
            _ if let Some((reason, _)) = first.split_once(", set env var HYDRA_FULL_ERROR") => reason.to_owned(),
            Some(second) if first.starts_with("Error ") => format!("{}: {second}", first.trim_end_matches(':')),
            _ if is_unparsed => format!("Hydra cannot parse an override: {first}"),
            _ => first.clone(),
        };
        Some(Report { is_refusal: !self.is_of_job, reason, lines: self.lines })
    }
}
