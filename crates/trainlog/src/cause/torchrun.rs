//! The report with which torchrun ends. It lists the ranks that failed later, and then the one that failed first.

#[derive(Default, PartialEq)]
enum Section {
    #[default]
    Outside,
    LaterFailures,
    RootCause,
}

#[derive(Default)]
pub(super) struct TorchrunReport {
    section: Section,
    /// The rank that the first report names as its root cause.
    pub(super) first_failed_rank: Option<u32>,
}

impl TorchrunReport {
    /// Reads `line`, and returns whether it describes a later failure. Those signals and tracebacks are no causes.
    pub(super) fn skips(&mut self, line: &str) -> bool {
        if matches!(line, "Failures:" | "Other Failures:") {
            self.section = Section::LaterFailures;
        } else if line.starts_with("Root Cause") {
            self.section = Section::RootCause;
        } else if line.starts_with("====") || line.starts_with("Traceback") {
            self.section = Section::Outside;
        } else if self.section == Section::RootCause
            && let Some(rest) = line.strip_prefix("  rank")
        {
            let rank = rest.trim_start_matches([' ', ':']).split(' ').next().and_then(|rank| rank.parse().ok());
            self.first_failed_rank = self.first_failed_rank.or(rank);
        }
        self.section == Section::LaterFailures && line.starts_with(' ')
    }
}
