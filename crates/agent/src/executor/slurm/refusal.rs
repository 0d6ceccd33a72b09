//! Telling a job that Slurm will never take from one that it cannot take now. Only the message says which.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RefusalKind {
    /// The job is at fault.
    Final,
    /// The controller is busy or away, or the user has as many jobs there as they may.
    Transient,
    /// The message is not one that we know, and may be the site's own.
    Unclear,
}

/// These go first, since such a message repeats what the job has asked for.
const UNKNOWN_NAME_PHRASES: [&str; 4] = ["invalid partition", "invalid account", "invalid qos", "unrecognized option"];
const TRANSIENT_PHRASES: [&str; 21] = [
    "timed out",
    "unable to contact",
    "temporarily",
    "again later",
    "rate limit",
    "too many jobs",
    "inactive or drain",
    "maxsubmit",
    "grpsubmit",
    "zero bytes",
    "connection",
    "communication",
    "transport endpoint",
    "unexpected message",
    "insane message",
    "standby mode",
    "munge",
    "authentication",
    "i/o error",
    "submissions disabled",
    "cannot run sbatch",
];
const FINAL_PHRASES: [&str; 13] = [
    "invalid",
    "ambiguous",
    "requires an argument",
    "mutually exclusive",
    "configuration is not available",
    "can not be satisfied",
    "more processors requested",
    "not permitted",
    "permission denied",
    "no partition specified",
    "specification",
    "perjob",
    "pernode",
];

impl RefusalKind {
    pub(super) fn of(message: &str) -> Self {
        let message = message.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
        if says(&UNKNOWN_NAME_PHRASES) {
            Self::Final
        } else if says(&TRANSIENT_PHRASES) {
            Self::Transient
        } else if says(&FINAL_PHRASES) {
            Self::Final
        } else {
            Self::Unclear
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_final_only_if_the_job_is_at_fault() {
        const POLICY: &str = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";
        let cases = [
            ("Invalid account or account/partition combination specified".to_owned(), RefusalKind::Final),
            ("Requested node configuration is not available".to_owned(), RefusalKind::Final),
            (format!("QOSMaxWallDurationPerJobLimit; {POLICY}"), RefusalKind::Final),
            (format!("QOSMaxSubmitJobPerUserLimit; {POLICY}"), RefusalKind::Transient),
            ("Socket timed out on send/recv operation".to_owned(), RefusalKind::Transient),
            ("Invalid authentication credential".to_owned(), RefusalKind::Transient),
            ("Unable to contact slurm controller (connect failure)".to_owned(), RefusalKind::Transient),
            ("Required partition not available (inactive or drain)".to_owned(), RefusalKind::Transient),
            ("invalid partition specified: communication".to_owned(), RefusalKind::Final),
            ("Too many CPUs per GPU; fix that and try again".to_owned(), RefusalKind::Unclear),
            (POLICY.to_owned(), RefusalKind::Unclear),
        ];
        for (message, expected) in cases {
            assert_eq!(RefusalKind::of(&message), expected, "{message}");
        }
    }
}
