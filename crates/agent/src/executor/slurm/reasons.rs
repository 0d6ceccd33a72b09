//! Slurm's reasons for a pending job, in plain words.

/// Each explanation goes with the start of a reason. The first that matches counts.
const REASONS: [(&str, &str); 22] = [
    ("Priority", "jobs of higher priority are ahead of it"),
    ("Resources", "it is next, and waits for nodes to come free"),
    ("BeginTime", "its earliest start time has not come"),
    ("DependencyNeverSatisfied", "a job that it depends on has failed, so it will never start"),
    ("Dependency", "it waits for another Slurm job"),
    ("JobHeldAdmin", "an administrator holds it"),
    ("JobHeldUser", "it is held until `scontrol release`"),
    ("PartitionTimeLimit", "its time limit is above the partition's, so it cannot start; `trainyard edit` lowers it"),
    ("PartitionNodeLimit", "it asks for more nodes than the partition allows"),
    ("PartitionConfig", "it asks for more than the partition has or allows"),
    ("PartitionDown", "its partition is down"),
    ("PartitionInactive", "its partition is down"),
    ("ReqNodeNotAvail, Reserved for maintenance", "it would not end before a maintenance; a shorter time limit may"),
    ("ReqNodeNotAvail", "the nodes that could run it are down, drained or reserved"),
    ("Nodes required for job are DOWN", "the nodes that could run it are down, drained or reserved"),
    ("NodeDown", "a node that it needs is down"),
    ("Reservation", "its reservation has not begun, or is full"),
    ("Licenses", "it waits for a licence"),
    ("BadConstraints", "no node meets its constraints"),
    ("InvalidAccount", "its account is not valid"),
    ("InvalidQOS", "its QOS is not valid"),
    ("launch failed", "it could not be launched, and is held"),
];

/// Keeps Slurm's own word, which is what a cluster's manual and staff go by.
pub(super) fn pending(reason: &str) -> String {
    let is_limit = ["QOS", "Assoc", "Max"].iter().any(|start| reason.starts_with(start));
    let words = match REASONS.iter().find(|(start, _)| reason.starts_with(start)) {
        Some((_, words)) => words,
        None if reason == "None" || reason.is_empty() => return "in Slurm, which has yet to look at it".to_owned(),
        None if is_limit && reason.contains("PerJob") => "it asks for more than your account or QOS allows one job",
        None if is_limit => "you or your account have reached a limit of the cluster",
        None => return format!("in Slurm: {reason}"),
    };
    format!("in Slurm: {words} ({reason})")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reason_is_put_in_plain_words_or_passed_on() {
        let cases = [
            ("DependencyNeverSatisfied", "will never start (DependencyNeverSatisfied)"),
            ("QOSMaxWallDurationPerJobLimit", "allows one job (QOSMaxWallDurationPerJobLimit)"),
            ("AssocGrpGRES", "a limit of the cluster (AssocGrpGRES)"),
            ("FrontEndDown", "in Slurm: FrontEndDown"),
        ];
        for (reason, end) in cases {
            assert!(super::pending(reason).ends_with(end), "{reason}");
        }
    }
}
