//! Slurm's queue is open to all of a cluster's users.

use super::Cluster;
use crate::yard::{assert_contains, words};

#[test]
#[ignore = "needs root and Slurm"]
fn a_secret_in_a_jobs_name_reaches_neither_slurm_nor_the_batch_script() {
    let cluster = Cluster::new();
    let id = cluster.submit(&words("--name run-{{api_key}} --set api_key=opensesame"), "echo {{api_key}}");
    assert_eq!(cluster.output(&id), "opensesame\n");
    let script = cluster.bash(r#"find "$TRAINYARD_HOME" -name batch.sh -exec cat {} +"#).ok();
    for shown in [cluster.admin("squeue -h -t all -o %j"), script] {
        assert_contains(&shown, "run-_hidden_.");
        assert!(!shown.contains("sesame"), "{shown}");
    }
}
