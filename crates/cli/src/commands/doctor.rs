//! The flags of `doctor`.

const EXAMPLES: &str = "\
It looks at this host as this shell sees it, so run it on each host of a lab, as the user of its agent or server. It
exits 1 if a check fails, and 0 if there are only warnings.

Examples:
  trainyard doctor
  trainyard doctor --json | jq 'map(select(.remedy))'";

/// Check this host and its queue, and say how to mend what is wrong
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct DoctorArgs {
    /// Print an array of findings as JSON
    #[arg(long)]
    pub(crate) json: bool,
}
