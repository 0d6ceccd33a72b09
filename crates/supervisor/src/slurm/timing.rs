//! How a job's time limit and its grace period fit inside the limit of its allocation.

use trainyard_model::job::{ExternalCause, StopCause};
use trainyard_model::spec::Spec;
use trainyard_model::{Backend, Duration};

pub(super) const SLURM_TIMEOUT: StopCause = StopCause::External(Backend::Slurm.ending(ExternalCause::Timeout));

/// The seconds between the end of a job's grace and Slurm's limit, for the KILL and the exit record.
const MARGIN_S: u64 = 5;
/// Slurm may send its warning a minute early, which a shorter limit than this cannot spare.
const SHORT_MINUTES: u64 = 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Timing {
    /// The limit that Slurm is asked for. Without one, the partition decides.
    pub minutes: Option<u64>,
    /// When the supervisor stops the job by its own clock, and why.
    pub stop: Option<(Duration, StopCause)>,
    /// How many seconds before the real limit Slurm is to warn the supervisor, which does not know that limit.
    pub warning_s: Option<u64>,
}

impl Timing {
    pub fn of(spec: &Spec) -> Self {
        let grace_s = whole_seconds(spec.grace);
        let lead_s = grace_s + MARGIN_S;
        let warning_s = Some(lead_s.min(u16::MAX.into()));
        let Some(limit) = spec.time_limit else { return Self { minutes: None, stop: None, warning_s } };

        let limit_s = whole_seconds(limit);
        // A cluster's own limits are whole minutes, and a job that names one must not ask for more. Any other job gets
        // all of its time.
        let (minutes, stop) = if limit_s.is_multiple_of(60) && limit_s >= 2 * grace_s {
            (limit_s / 60, (Duration::from_secs(limit_s - lead_s), SLURM_TIMEOUT))
        } else {
            ((limit_s + lead_s).div_ceil(60), (limit, StopCause::TimeLimit(limit)))
        };
        Self { minutes: Some(minutes), stop: Some(stop), warning_s: warning_s.filter(|_| minutes >= SHORT_MINUTES) }
    }
}

fn whole_seconds(time: Duration) -> u64 {
    std::time::Duration::from(time).as_millis().div_ceil(1000).try_into().unwrap_or(u64::MAX / 4)
}

#[cfg(test)]
mod tests {
    use trainyard_model::spec::Draft;

    use super::*;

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
            let time_limit = limit.map(|it| it.parse().unwrap());
            let grace = grace.parse().ok();
            let timing = Timing::of(
                &Draft { shell: Some("true".into()), time_limit, grace, ..Draft::default() }.resolve().unwrap(),
            );
            let after = timing.stop.map(|(after, _)| after.to_string());
            assert_eq!((timing.minutes, after.as_deref(), timing.warning_s), (minutes, stop, warning_s));
        }
    }
}
