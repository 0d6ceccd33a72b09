//! Jobs that wait for their data.

use serde_json::json;

use crate::yard::{Lab, Yard, assert_contains, is_alive, outcome, text, until, words};

const PROBE: &str = "echo $PPID >probe.parent; echo counting; echo $(ls shard-* | wc -l) of 2 shards; test -e shard-2";

#[test]
fn a_job_holds_no_gpu_until_its_line_succeeds_and_then_waits_for_one() {
    let yard = Yard::with_gpus(1);
    let id = yard.submit(&["--wait-for", PROBE, "--time-limit", "30s"], "echo $CUDA_VISIBLE_DEVICES");
    assert_eq!(yard.until_waiting(&id, "0 of 2 shards"), "wait_for");
    assert_eq!((&yard.job(&id)["state"], &yard.job(&id)["gpus"]), (&json!("preparing"), &json!([])));
    yard.running("a", &[], "");

    yard.kill_daemon();
    yard.bash("touch shard-1").ok();
    yard.until_waiting(&id, "1 of 2 shards");
    yard.bash("touch shard-2").ok();
    yard.until_waiting(&id, "GPU 0 runs job 2");
    yard.kill_daemon();
    yard.release("a");
    assert_eq!((yard.output(&id).as_str(), &yard.job(&id)["attempt"]), ("0\n", &json!(1)));
}

#[test]
fn a_cancel_or_the_timeout_ends_even_a_line_that_hangs() {
    let yard = Yard::with_gpus(1);
    let hanging = |name: &str| format!("trap '' TERM; echo $$ >{name}.pid; echo copying; sleep 1000");
    let cancelled = yard.submit(&["--wait-for", &hanging("a")], "touch ran");
    let late = yard.submit(&["--wait-for", &hanging("b"), "--wait-timeout", "2s"], "touch ran");
    yard.until_waiting(&cancelled, "copying");
    yard.ok(&["cancel", &cancelled]);
    assert_eq!(outcome(&yard.finished(&cancelled)), "cancelled null");

    let job = yard.finished(&late);
    assert_eq!(
        (outcome(&job).as_str(), text(&job["failure"]["summary"])),
        ("failed wait_timeout null", "still not ready after 2s: copying")
    );
    assert!(!is_alive(yard.pid("a.pid")) && !is_alive(yard.pid("b.pid")) && !yard.work.join("ran").exists());
    yard.until_waiting(&yard.submit(&["--wait-for", "exit 4"], "true"), "exits with code 4");
}

#[test]
fn a_dead_supervisor_a_hold_or_a_drain_costs_a_waiting_job_nothing() {
    let yard = Yard::with_gpus(1);
    let id = yard.submit(&["--wait-for", PROBE], "true");
    let first = yard.pid("probe.parent");
    yard.kill("probe.parent");
    until("another supervisor", || (yard.pid("probe.parent") != first).then_some(()));
    for (stop, reason, go_on) in
        [("hold 1", "held by", "release 1"), ("node drain box", "is drained", "node resume box")]
    {
        yard.ok(&words(stop));
        yard.until_state(&id, "queued");
        yard.until_waiting(&id, reason);
        yard.ok(&words(go_on));
        yard.until_waiting(&id, "0 of 2 shards");
    }
    yard.bash("touch shard-2").ok();
    assert_eq!((outcome(&yard.finished(&id)).as_str(), &yard.job(&id)["attempt"]), ("succeeded 0", &json!(1)));
}

#[test]
fn a_job_whose_readiness_was_lost_holds_no_gpu_while_it_waits_again() {
    let yard = Yard::with_gpus(1);
    yard.running("a", &[], "");
    yard.bash("touch shard-2").ok();
    let id = yard.submit(&["--wait-for", PROBE], "true");
    yard.until_waiting(&id, "GPU 0 runs job 1");
    yard.kill_daemon();
    yard.kill("probe.parent");
    yard.bash("rm shard-2; touch a.go").ok();
    yard.until_waiting(&id, "0 of 2 shards");
    yard.ok(&["run", "--", "true"]);
}

#[test]
fn a_line_that_kills_its_supervisor_is_not_rerun_without_a_pause() {
    let yard = Yard::with_gpus(1);
    let began = std::time::Instant::now();
    let id = yard.submit(&["--wait-for", "echo >>runs; [ $(wc -l <runs) = 3 ] || kill -9 $PPID"], "true");
    assert_eq!(outcome(&yard.finished(&id)), "succeeded 0");
    assert!(began.elapsed().as_secs() >= 2);
    assert_eq!(yard.bash(&format!("ls {}/outputs | wc -l", yard.state().display())).ok(), "1\n");
}

#[test]
fn a_job_that_is_ready_on_a_full_node_moves_to_one_with_room() {
    let lab = Lab::new();
    let _nodes = ["a", "b"].map(|name| lab.join(name, 1, &[]));
    let id = lab.submit(&lab.anywhere(&["--wait-for", PROBE]), "true");
    assert_eq!(lab.job(&id)["node"], "a");
    lab.running("blocker", &lab.anywhere(&words("--node a")), "");
    lab.bash("touch shard-2").ok();
    let job = lab.finished(&id);
    assert_eq!((outcome(&job).as_str(), text(&job["node"]), &job["attempt"]), ("succeeded 0", "b", &json!(1)));
}

#[test]
fn only_some_jobs_of_a_sweep_wait_at_once() {
    let yard = Yard::with_gpus(1);
    yard.ok(&["submit", "--array", "1-40", "--wait-for", "test -e go", "--", "true"]);
    assert_eq!(yard.ids(&words("--state preparing")).len(), 16);
    assert_contains(&yard.ok(&["why", "17"]), "its sweep has 16 jobs preparing");
    yard.bash("touch go").ok();
    yard.ok(&["wait", "1-40"]);
}

#[test]
fn the_cap_on_preparing_jobs_changes_no_order_and_blocks_nothing() {
    let yard = Yard::with_gpus(1);
    yard.running("a", &[], "");
    let log = format!("echo $TRAINYARD_JOB_ID >>{}/order", yard.work.display());
    for _ in 0..4 {
        yard.submit(&words("--snapshot --array 1-16"), &format!("{log}; sleep 1000"));
    }
    let urgent = yard.submit(&words("--snapshot --priority 100"), &log);
    let small = yard.submit(&words("--snapshot --gpus 0"), &log);
    yard.output(&small);
    yard.until_waiting(&urgent, "GPU 0 runs job 1");
    yard.release("a");
    yard.output(&urgent);
    assert!(yard.written("order").starts_with(&format!("{small}\n{urgent}\n")));
}

#[test]
fn a_job_whose_own_data_is_there_runs_before_those_of_its_sweep_that_wait() {
    let yard = Yard::with_gpus(1);
    yard.write("shard-30", "");
    yard.submit(&["--array", "1-30", "--wait-for", "test -e shard-{{index}}"], "true");
    yard.output("30");
}
