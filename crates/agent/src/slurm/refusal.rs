//! Telling a job that Slurm will never take from one that it cannot take now. Only the message says which.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The job is at fault.
    Final,
    /// The controller is busy or away, or the user has as many jobs there as they may.
    Passing,
    /// A message of the site's own, perhaps.
    Unclear,
}

const PASSING: [&str; 20] = [
    "timed out",
    "unable to contact",
    "temporarily",
    "try again",
    "rate limit",
    "too many",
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
    "cannot run",
];
const FINAL: [&str; 14] = [
    "invalid",
    "unrecognized",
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

impl Refusal {
    pub(super) fn of(message: &str) -> Self {
        let message = message.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
        match () {
            () if says(&PASSING) => Self::Passing,
            () if says(&FINAL) => Self::Final,
            () => Self::Unclear,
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
            ("Invalid account or account/partition combination specified".to_owned(), Refusal::Final),
            ("Requested node configuration is not available".to_owned(), Refusal::Final),
            (format!("QOSMaxWallDurationPerJobLimit; {POLICY}"), Refusal::Final),
            (format!("QOSMaxSubmitJobPerUserLimit; {POLICY}"), Refusal::Passing),
            ("Socket timed out on send/recv operation".to_owned(), Refusal::Passing),
            ("Invalid authentication credential".to_owned(), Refusal::Passing),
            ("Unable to contact slurm controller (connect failure)".to_owned(), Refusal::Passing),
            (POLICY.to_owned(), Refusal::Unclear),
        ];
        for (message, expected) in cases {
            assert_eq!(Refusal::of(&message), expected, "{message}");
        }
    }
}
