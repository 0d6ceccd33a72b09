//! What the server, an agent and a supervisor tell each other about Slurm.

use serde::{Deserialize, Serialize};

use crate::job::{ExternalCause, StopCause};
use crate::spec::Spec;
use crate::{Backend, Duration, Timestamp, Warning};

/// Between the end of a job's grace and Slurm's limit, for the KILL and the exit record.
const MARGIN_S: u64 = 5;
/// Slurm may send its warning a minute early, which a shorter limit than this cannot spare.
const SHORT_MINUTES: u64 = 10;

/// They say where Slurm's commands are, and which cluster those speak to.
pub const CLUSTER_VARIABLES: [&str; 4] = ["PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"];

/// What clusters tell their users to export, and the options that they stand for. They count from a job's environment.
pub const OPTION_VARIABLES: [(&str, &str); 6] = [
    ("SBATCH_ACCOUNT", "account"),
    ("SBATCH_CONSTRAINT", "constraint"),
    ("SBATCH_PARTITION", "partition"),
    ("SBATCH_QOS", "qos"),
    ("SBATCH_RESERVATION", "reservation"),
    ("SBATCH_TIMELIMIT", "time"),
];

/// What makes a node a cluster. It has whatever a job asks for, as far as we know, and Slurm says when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// How many of its jobs may wait in Slurm. The others wait with the server.
    pub max_pending: usize,
    pub warnings: Vec<Warning>,
}

/// Why Slurm does not run an attempt at present.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delay {
    pub reason: String,
    pub estimated_start: Option<Timestamp>,
}

/// How a job's time limit and its grace fit inside the limit of its allocation.
#[derive(Debug, PartialEq, Eq)]
pub struct Timing {
    /// What Slurm is asked for. Without this, the partition decides.
    pub minutes: Option<u64>,
    /// When the supervisor stops the job by its own clock.
    pub stop: Option<(Duration, StopCause)>,
    /// How many seconds before the real limit Slurm is to warn the supervisor, which does not know that limit.
    pub warning_s: Option<u64>,
}

impl Timing {
    /// A cluster's own limits are whole minutes, and a job that names one must not ask for more. Any other job gets
    /// all of its time.
    pub fn of(spec: &Spec) -> Self {
        let seconds = |time: Duration| std::time::Duration::from(time).as_millis().div_ceil(1000).try_into();
        let seconds = |time| seconds(time).unwrap_or(u64::MAX / 4);
        let (grace, lead) = (seconds(spec.grace), seconds(spec.grace) + MARGIN_S);
        let fit = |limit| match seconds(limit) {
            all if all % 60 == 0 && all >= 2 * grace => (
                all / 60,
                (Duration::from_secs(all - lead), StopCause::External(Backend::Slurm.ending(ExternalCause::Timeout))),
            ),
            all => ((all + lead).div_ceil(60), (limit, StopCause::TimeLimit(limit))),
        };
        let (minutes, stop) = spec.time_limit.map(fit).unzip();
        let is_short = minutes.is_some_and(|minutes| minutes < SHORT_MINUTES);
        Self { minutes, stop, warning_s: (!is_short).then_some(lead.min(u16::MAX.into())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Draft;

    #[test]
    fn the_stop_signal_and_the_grace_fit_inside_slurms_limit() {
        let cases = [
            (Some("24h"), "10m", Some(1440), Some("23h49m55s"), Some(605)),
            (Some("1m"), "5s", Some(1), Some("50s"), None),
            (Some("90s"), "30s", Some(3), Some("1m30s"), None),
            (Some("10m"), "6m", Some(17), Some("10m"), Some(365)),
            (None, "30s", None, None, Some(35)),
            (None, "24h", None, None, Some(65535)),
        ];
        for (limit, grace, minutes, stop, warning_s) in cases {
            let (time_limit, grace) = (limit.map(|it| it.parse().unwrap()), grace.parse().ok());
            let timing = Timing::of(
                &Draft { shell: Some("true".into()), time_limit, grace, ..Draft::default() }.resolve().unwrap(),
            );
            let after = timing.stop.map(|(after, _)| after.to_string());
            assert_eq!((timing.minutes, after.as_deref(), timing.warning_s), (minutes, stop, warning_s));
        }
    }
}
