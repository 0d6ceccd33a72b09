//! An upgrade from the real program of the last release, while its jobs are in Slurm's hands.

use std::fs;

use super::Cluster;
use crate::yard::{outcome, words};

#[test]
#[ignore = "needs root, Slurm and the last release's program"]
fn jobs_that_the_last_release_has_sent_or_prepared_survive_an_upgrade() {
    let cluster = Cluster::without_daemon("");
    let release = std::env::var_os("TRAINYARD_TEST_RELEASE").expect("scripts/test sets TRAINYARD_TEST_RELEASE");
    let mut old = cluster.ada.clone();
    old.binary = cluster.root().join("last-release");
    fs::copy(release, &old.binary).unwrap();
    old.ok(&words("daemon start --slurm"));
    let running = old.running("running", &[], "echo after the upgrade; exit 7");
    let pending = old.submit(&words("--sbatch=--hold"), "echo pending $SLURM_JOB_ID");
    cluster.until_slurm_has(&["RUNNING", "PENDING"]);
    let preparing = old.submit(&["--wait-for", "echo no data; test -e data"], "echo prepared $SLURM_JOB_ID");
    old.until_waiting(&preparing, "no data");
    old.ok(&words("daemon stop"));

    assert_eq!((cluster.slurm_id(&running), cluster.slurm_id(&pending)), (1, 2));
    assert_eq!(cluster.job(&running)["state"], "running");
    // The old supervisor reads the new agent's grant, and must leave the job to Slurm.
    cluster.bash("touch data").ok();
    assert_eq!(cluster.output(&preparing), "prepared 3\n");
    cluster.admin("scontrol release 2");
    assert_eq!(cluster.output(&pending), "pending 2\n");
    cluster.release("running");
    assert_eq!(outcome(&cluster.finished(&running)), "failed exit 7");
    assert_eq!(cluster.calls("sbatch").len(), 3);
}
