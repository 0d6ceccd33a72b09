//! The job keys whose flags are treated apart from the others.

pub(super) const EACH: &str = "each";
pub(super) const ENV: &str = "env";
pub(super) const GPUS: &str = "gpus";
pub(super) const INPUT: &str = "input";
pub(super) const MAX_RUNNING: &str = "max_running";
pub(super) const ON_OOM: &str = "on_oom";
pub(super) const SWEEP: &str = "sweep";
pub(super) const TIME_LIMIT: &str = "time_limit";
pub(super) const TRACK: &str = "track";

#[cfg(test)]
mod tests {
    use trainyard_model::spec::JobKey;

    use super::*;

    #[test]
    fn each_name_is_that_of_a_key_with_a_flag() {
        for name in [EACH, ENV, GPUS, INPUT, MAX_RUNNING, ON_OOM, SWEEP, TIME_LIMIT, TRACK] {
            assert!(JobKey::ALL.iter().any(|key| key.name == name && key.flag.is_some()), "{name}");
        }
    }
}
