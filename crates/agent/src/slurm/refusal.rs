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

/// These go first, since such a message repeats what the job has asked for.
const MISNAMED: [&str; 4] = ["invalid partition", "invalid account", "invalid qos", "unrecognized option"];
const PASSING: [&str; 21] = [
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
const FINAL: [&str; 13] = [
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

impl Refusal {
    pub(super) fn of(message: &str) -> Self {
        let message = message.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
        match () {
            () if says(&MISNAMED) => Self::Final,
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
            ("Required partition not available (inactive or drain)".to_owned(), Refusal::Passing),
            ("invalid partition specified: communication".to_owned(), Refusal::Final),
            ("Too many CPUs per GPU; fix that and try again".to_owned(), Refusal::Unclear),
            (POLICY.to_owned(), Refusal::Unclear),
        ];
        for (message, expected) in cases {
            assert_eq!(Refusal::of(&message), expected, "{message}");
        }
    }
}
