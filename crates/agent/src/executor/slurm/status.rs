//! Reading what `squeue` and `sacct` print. Their JSON differs between versions, and may hide an error.

use trainyard_model::job::ExternalCause;
use trainyard_model::{AttemptId, Timestamp};

use super::request;

/// The columns of a [`JobRow`]. What is longer than its width would be cut off.
pub(super) const SQUEUE_FORMAT: &str =
    "JobID:12|,State:20|,Name:80|,StartTime:12|,PreemptTime:12|,Reason:200|,WorkDir:1024";
pub(super) const SACCT_FORMAT: &str = "JobIDRaw,State,JobName";

/// What Slurm says of one of our jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct JobRow {
    pub(super) attempt: AttemptId,
    pub(super) slurm_id: u32,
    pub(super) status: SlurmStatus,
    /// The expected start, for a job that is pending.
    pub(super) start: Option<Timestamp>,
    /// The job has been chosen for preemption. If it ends within the grace that it gets, its status does not show that.
    pub(super) is_preempted: bool,
    pub(super) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SlurmStatus {
    Pending,
    Suspended,
    /// The job is running, on its way in or out, or in a state that we do not know.
    Active,
    EndedBySlurm(ExternalCause),
    /// The job has ended by itself, in the state of this name.
    Ended(&'static str),
}

const STATES: [(&str, SlurmStatus); 19] = [
    ("PENDING", SlurmStatus::Pending),
    ("EXPEDITING", SlurmStatus::Pending),
    ("REQUEUED", SlurmStatus::Pending),
    ("REQUEUE_HOLD", SlurmStatus::Pending),
    ("REQUEUE_FED", SlurmStatus::Pending),
    ("RESV_DEL_HOLD", SlurmStatus::Pending),
    ("SPECIAL_EXIT", SlurmStatus::Pending),
    ("COMPLETING", SlurmStatus::Active),
    ("SUSPENDED", SlurmStatus::Suspended),
    ("STOPPED", SlurmStatus::Suspended),
    ("CANCELLED", SlurmStatus::EndedBySlurm(ExternalCause::Cancelled)),
    ("TIMEOUT", SlurmStatus::EndedBySlurm(ExternalCause::Timeout)),
    ("PREEMPTED", SlurmStatus::EndedBySlurm(ExternalCause::Preempted)),
    ("NODE_FAIL", SlurmStatus::EndedBySlurm(ExternalCause::NodeFailure)),
    ("BOOT_FAIL", SlurmStatus::EndedBySlurm(ExternalCause::NodeFailure)),
    ("OUT_OF_MEMORY", SlurmStatus::EndedBySlurm(ExternalCause::OutOfMemory)),
    ("COMPLETED", SlurmStatus::Ended("COMPLETED")),
    ("FAILED", SlurmStatus::Ended("FAILED")),
    ("DEADLINE", SlurmStatus::Ended("DEADLINE")),
];

impl SlurmStatus {
    /// `sacct` adds words, as in `CANCELLED by 1001`, and ends a name that it has cut short with `+`.
    fn read(text: &str) -> Self {
        let word = text.split_whitespace().next().unwrap_or_default();
        let is_meant = |name: &str| word.strip_suffix('+').map_or(name == word, |start| name.starts_with(start));
        let mut meant = STATES.iter().filter(|(name, _)| is_meant(name)).map(|&(_, status)| status);
        meant.next().filter(|&first| meant.all(|other| other == first)).unwrap_or(Self::Active)
    }

    pub(super) fn is_over(self) -> bool {
        matches!(self, Self::EndedBySlurm(_) | Self::Ended(_))
    }
}

/// Reads why Slurm has ended a job, from the line that it adds to the batch script's output.
pub(super) fn logged_cause(output: &str) -> Option<ExternalCause> {
    let line = output.lines().rfind(|line| line.contains("*** JOB ") && line.contains(" CANCELLED AT "))?;
    match line.split_once(" DUE TO ").map(|(_, cause)| cause) {
        // Newer versions name the signal of an `scancel`, after "DUE to".
        None => Some(ExternalCause::Cancelled),
        Some(cause) if cause.starts_with("TIME LIMIT") => Some(ExternalCause::Timeout),
        Some(cause) if cause.starts_with("PREEMPTION") || cause.starts_with("JOB REQUEUE") => {
            Some(ExternalCause::Preempted)
        }
        Some(cause) if cause.starts_with("NODE FAILURE") => Some(ExternalCause::NodeFailure),
        Some(_) => None,
    }
}

/// Passes over the user's other jobs, whose names may hold anything.
pub(super) fn parse_rows(output: &str) -> Vec<JobRow> {
    let row = |line: &str| {
        let columns: Vec<_> = line.split('|').map(str::trim).collect();
        let time = |column: usize| columns.get(column)?.parse::<i64>().ok()?.checked_mul(1000).map(Timestamp);
        // A site may rename a job, and accounting may not know its folder.
        let folder = line.trim_end().rsplit_once("/attempts/").and_then(|(_, id)| id.parse().ok());
        Some(JobRow {
            slurm_id: columns.first()?.parse().ok()?,
            status: SlurmStatus::read(columns.get(1)?),
            attempt: folder.or_else(|| request::attempt_in_name(columns.get(2)?))?,
            start: time(3),
            is_preempted: time(4).is_some(),
            reason: columns.get(5).copied().unwrap_or_default().to_owned(),
        })
    };
    output.lines().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_final_state_is_an_end() {
        for text in ["COMPLETING", "COMPLET+", "CONFIGURING", "OF_A_LATER_VERSION", "+", ""] {
            assert_eq!(SlurmStatus::read(text), SlurmStatus::Active, "{text}");
        }
        let ends = ["OUT_OF_ME+", "CANCELLED by 1001", "CANCELLED+"].map(SlurmStatus::read);
        assert_eq!(
            ends,
            [ExternalCause::OutOfMemory, ExternalCause::Cancelled, ExternalCause::Cancelled]
                .map(SlurmStatus::EndedBySlurm)
        );
    }

    #[test]
    fn the_batch_scripts_output_says_why_slurm_has_ended_it() {
        let cases = [
            ("JOB 7", "", Some(ExternalCause::Cancelled)),
            ("JOB 7", " DUE to SIGNAL Terminated", Some(ExternalCause::Cancelled)),
            ("JOB 7", " DUE TO TIME LIMIT", Some(ExternalCause::Timeout)),
            ("JOB 7", " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", Some(ExternalCause::NodeFailure)),
            ("JOB 7", " DUE TO TASK FAILURE", None),
            ("STEP 7.1", "", None),
        ];
        for (what, cause, expected) in cases {
            let output = format!("slurmstepd: error: *** {what} ON n1 CANCELLED AT 2026-03-02T17:40:00{cause} ***\n");
            assert_eq!(logged_cause(&output), expected, "{output}");
        }
    }

    #[test]
    fn the_rows_of_other_jobs_are_passed_over() {
        let output = "CLUSTER: a\n7|RUNNING|my|job|5|N/A|None|/home\n8|PENDING|two\nlines|N/A|N/A|None|/home\n\
            9  |PENDING |renamed |1800000000 |N/A |Priority |/a|b/attempts/00000000000000ff   \n";
        let attempt = AttemptId(255);
        let start = Some(Timestamp(1_800_000_000_000));
        let reason = "Priority".to_owned();
        assert_eq!(
            parse_rows(output),
            [JobRow { attempt, slurm_id: 9, status: SlurmStatus::Pending, start, is_preempted: false, reason }]
        );
    }
}
