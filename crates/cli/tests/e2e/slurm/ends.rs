//! The ways in which a job ends there.

use std::time::Duration;

use serde_json::json;

use super::{Cluster, failures};
use crate::hangs::who_hangs;
use crate::stopping::{SAVED, write_trainer};
use crate::yard::{assert_contains, outcome, text, until, words};

/// It saves on `$SIGNAL`, resumes from its argument, and is done in its third attempt.
const TRAINER: &str = r#"#!/bin/bash
step=$(cat "${1:-/dev/null}"); echo "from ${step:=0}" >>story
trap 'sleep 1; echo $((step + 1)) >"$TRAINYARD_OUTPUT_DIR/ckpt-$step"; exit 0' $SIGNAL
[ $step = 2 ] || while :; do sleep .1; done"#;

fn train(cluster: &Cluster, signal: &str, flags: &str) -> String {
    cluster.with(&[("TRAINER", TRAINER)]).bash(r#"echo "$TRAINER" >train; chmod +x train"#).ok();
    let fixed = format!("submit --env SIGNAL={signal} --stop-signal {signal} --checkpoint ckpt-*");
    cluster.ok(&words(&format!("{fixed} --resume-arg {{{{checkpoint}}}} {flags} -- ./train"))).trim().to_owned()
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_training_crosses_two_time_limits_and_resumes_each_time() {
    let cluster = Cluster::with("PartitionName=day Nodes=ALL MaxTime=1", "[slurm]\nsbatch = ['--partition=day']");
    // The first names the partition's limit. The second knows of none, and is warned by Slurm.
    let id = train(&cluster, "USR2", "--time-limit 1m --requeue 2");
    let unaware =
        cluster.submit(&words("--stop-signal USR2"), "trap 'echo saved; exit' USR2; while :; do sleep .1; done");
    cluster.start(&["wait", &id]).finish_within(Duration::from_mins(3)).ok();
    assert_eq!(failures(&cluster.job(&id)), ["timeout", "timeout", ""]);
    assert_eq!(cluster.written("story"), "from 0\nfrom 1\nfrom 2\n");
    assert_eq!(outcome(&cluster.finished(&unaware)), "failed timeout 0");
    assert_contains(&cluster.ok(&["logs", &unaware]), "saved");
    cluster.until_slurm_has(&["COMPLETED"; 4]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_limit_that_slurm_enforces_itself_uses_a_requeue() {
    let cluster = Cluster::new();
    let id = train(&cluster, "TERM", "--time-limit 5m --requeue 1");
    cluster.written("story");
    cluster.admin(&format!("scontrol update JobId={} TimeLimit=-5", cluster.slurm_id(&id)));
    assert_eq!(failures(&cluster.until_attempt(&id, 2)), ["timeout", ""]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn preemption_and_node_failure_requeue_without_a_retry() {
    let conf = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\nPartitionName=urgent Nodes=ALL PriorityTier=9";
    let cluster = Cluster::with(conf, "");
    let id = train(&cluster, "TERM", "");
    cluster.written("story");
    cluster.admin("sbatch -p urgent -N 2 -c 4 -o /dev/null --wrap true");
    let host = cluster.until_attempt(&id, 2)["slurm"]["host"].take();
    until("it to resume", || cluster.written("story").contains("from 1").then_some(()));
    cluster.admin(&format!("scontrol update NodeName={} State=DOWN Reason=test", text(&host)));
    let job = cluster.finished(&id);
    assert_eq!((outcome(&job).as_str(), failures(&job)), ("succeeded 0", vec!["preempted", "node_failed", ""]));
    assert_eq!(cluster.written("story"), "from 0\nfrom 1\nfrom 2\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn without_a_record_a_failed_node_requeues_and_a_dead_supervisor_is_lost() {
    let cluster = Cluster::new();
    let ids = ["n1", "n2"].map(|node| cluster.running(node, &["--sbatch", &format!("-w{node}")], ""));
    let job = cluster.pid("n2.pid");
    cluster.kill("n2.parent");
    cluster
        .admin(&format!("kill -STOP {}; scontrol update NodeName=n1 State=DOWN Reason=test", cluster.pid("n1.parent")));
    cluster.kill("n1.parent");
    // A node that answers may have come back by itself.
    cluster.admin("scontrol update NodeName=n1 State=RESUME || scontrol show node n1 | grep State= | grep -v DOWN");
    assert_eq!(outcome(&cluster.finished(&ids[1])), "failed lost null");
    assert!(!crate::yard::is_alive(job));
    assert_eq!(failures(&cluster.until_attempt(&ids[0], 2)), ["node_failed", ""]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn cancel_works_while_pending_and_while_running() {
    let cluster = Cluster::new();
    let pending = cluster.submit(&words("--sbatch=--hold"), "touch ran");
    // Longer than the five seconds after which this Slurm would kill it.
    let line = "trap 'sleep 7; echo saved; exit 0' INT; echo $$ >pid; while :; do sleep .1; done";
    let running = cluster.submit(&words("--stop-signal INT --retries 1"), line);
    cluster.pid("pid");
    cluster.ok(&["cancel", &pending, &running]);
    let jobs = [&pending, &running].map(|id| cluster.finished(id));
    assert_eq!(jobs.each_ref().map(outcome), ["cancelled null", "cancelled 0"]);
    assert_eq!((&jobs[0]["attempt"], cluster.ok(&["logs", &running]).as_str()), (&json!(0), "saved\n"));
    cluster.until_slurm_has(&["CANCELLED", "COMPLETED"]);
    assert!(!cluster.work.join("ran").exists());
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_trainer_under_srun_saves_on_a_cancel() {
    let cluster = Cluster::new();
    write_trainer(&cluster);
    let ids = ["TERM", "INT", "USR1"].map(|signal| {
        let line = format!("srun python3 train.py {signal} {signal} | cat; touch next");
        let id = cluster.submit(&words(&format!("--stop-signal {signal} --grace 1h")), &line);
        cluster.written(&format!("{signal}.up"));
        id
    });
    cluster.ok(&["cancel", "1-3"]);
    for id in ids {
        assert_eq!(cluster.finished(&id)["state"], "cancelled");
        assert_eq!(cluster.ok(&["logs", &id]), SAVED);
    }
    assert!(!cluster.work.join("next").exists());
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_saves_within_the_grace_time_of_a_preemption_and_is_not_taken_for_finished() {
    let conf = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n\
        PartitionName=low Nodes=ALL GraceTime=600\nPartitionName=urgent Nodes=ALL PriorityTier=9";
    let cluster = Cluster::with(conf, "[slurm]\nsbatch = ['-plow']");
    write_trainer(&cluster);
    // Slurm gives no notice to the first. The second exits 0 on its notice.
    let lines =
        [("n1", "python3 train.py n1 TERM"), ("n2", "srun sh -c 'trap exit\\ 0 TERM; echo >n2.up; sleep 600 & wait'")];
    let ids = lines.map(|(node, line)| {
        let flags = format!("--time-limit 5m --sbatch=-w{node}");
        let id = cluster.submit(&words(&flags), &format!("[ $TRAINYARD_ATTEMPT = 2 ] || {line}"));
        cluster.written(&format!("{node}.up"));
        id
    });
    cluster.admin("sbatch -p urgent -N 2 -c 4 -o /dev/null --wrap true");
    for id in &ids {
        assert_eq!(failures(&cluster.finished(id)), ["preempted", ""]);
    }
    assert_contains(&cluster.ok(&["logs", &ids[0], "--attempt", "1"]), SAVED);
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_outside_scancel_cancels_the_job_even_if_it_exits_0() {
    let cluster = Cluster::new();
    let pending = cluster.submit(&words("--sbatch=--hold --retries 2"), "true");
    let running = cluster.submit(&words("--retries 2"), "trap 'exit 0' TERM; echo $$ >pid; sleep 600 & wait");
    // Slurm may reach the job before its supervisor.
    cluster.admin(&format!("kill {}; scancel --user=ada", cluster.pid("pid")));
    for (id, expected) in [(pending, "cancelled null"), (running, "cancelled 0")] {
        let job = cluster.finished(&id);
        assert_eq!(
            (outcome(&job).as_str(), &job["attempt"], text(&job["warnings"][0]["kind"])),
            (expected, &json!(1), "scancel")
        );
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_suspended_job_says_so_and_can_be_cancelled() {
    let cluster = Cluster::new();
    let id = cluster.running("a", &[], "");
    cluster.admin(&format!("scontrol suspend {}", cluster.slurm_id(&id)));
    assert_eq!(cluster.until_warnings(&id, &["slurm"])["state"], "running");
    cluster.ok(&["cancel", &id]);
    assert_eq!(cluster.finished(&id)["state"], "cancelled");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_slurm_starts_again_runs_nothing() {
    let cluster = Cluster::new();
    let id = cluster.submit(&[], "echo $TRAINYARD_ATTEMPT >>ran; echo once; [ $TRAINYARD_ATTEMPT = 2 ] || sleep 600");
    cluster.written("ran");
    let slurm_id = cluster.slurm_id(&id);
    cluster.kill_daemon();
    cluster.admin(&format!("scontrol update JobId={slurm_id} Requeue=1; scontrol requeue {slurm_id}"));
    cluster.until_slurm_has(&["PENDING"]);
    assert_eq!(failures(&cluster.finished(&id)), ["preempted", ""]);
    cluster.until_slurm_has(&["CANCELLED", "COMPLETED"]);

    let id = cluster.running("a", &["--setup", "echo before"], "echo 3 >>ran");
    cluster.bash("sbatch --wait -o /dev/null ../home/login1/attempts/*/batch.sh").ok();
    cluster.release("a");
    assert_eq!((cluster.output(&id).as_str(), cluster.written("ran").as_str()), ("before\n", "1\n2\n3\n"));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_ends_on_a_notice_of_preemption_counts_as_preempted() {
    let conf = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nSlurmctldParameters=preempt_send_user_signal\n\
        PartitionName=low Nodes=ALL GraceTime=600\nPartitionName=urgent Nodes=ALL PriorityTier=9";
    let cluster = Cluster::with(conf, "[slurm]\nsbatch = ['-plow']");
    // The notice goes to the steps of the first, and as the warning of a limit to the supervisor of the second.
    let ids = [("5m", "n1", "srun"), ("1h", "n2", "")].map(|(limit, node, start)| {
        let line = format!("[ $TRAINYARD_ATTEMPT = 2 ] || {start} sh -c 'echo >{node}; exec sleep 600'");
        let id = cluster.submit(&words(&format!("--time-limit {limit} --sbatch=-w{node}")), &line);
        cluster.written(node);
        id
    });
    cluster.admin("sbatch -p urgent -N 2 -c 4 -o /dev/null --wrap true");
    for id in ids {
        assert_eq!(failures(&cluster.finished(&id)), ["preempted", ""]);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_tasks_on_every_node_save_on_a_cancel_whatever_srun_exports() {
    let cluster = Cluster::new();
    write_trainer(&cluster);
    // A shell stands for a launcher, which fails when it is stopped.
    cluster.write("task.sh", "/usr/bin/python3 train.py $1$SLURM_PROCID $2; touch next");
    cluster.write("uneven.sh", "[ $SLURM_PROCID = 1 ] && exec sh task.sh $@; echo >${1}0.up; exec sleep 600");
    let cases = [
        ("one", 1, "TERM", "--export=NONE /bin/sh task.sh", 1),
        ("two", 2, "TERM", "--kill-on-bad-exit --export=NONE /bin/sh task.sh", 2),
        ("usr", 2, "USR1", "sh task.sh", 2),
        ("uneven", 2, "TERM", "--kill-on-bad-exit sh uneven.sh", 1),
    ];
    for (name, nodes, signal, task, savers) in cases {
        let flags = format!("--sbatch=--nodes={nodes} --stop-signal {signal} --grace 1h");
        let id = cluster.submit(&words(&flags), &format!("srun {task} {name} {signal} | cat; touch next"));
        for rank in 0..nodes {
            cluster.written(&format!("{name}{rank}.up"));
        }
        cluster.ok(&["cancel", &id]);
        assert_eq!(cluster.finished(&id)["state"], "cancelled");
        let log = cluster.ok(&["logs", &id]);
        assert_eq!(log.matches(SAVED).count(), savers, "{name}: {log}");
    }
    assert!(!cluster.work.join("next").exists());
}

#[test]
#[ignore = "needs root and Slurm"]
fn why_slurm_ended_a_job_is_known_after_it_has_forgotten_the_job_while_the_daemon_was_down() {
    let conf = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\n\
        PartitionName=low Nodes=ALL GraceTime=600\nPartitionName=urgent Nodes=ALL PriorityTier=9";
    let cluster = Cluster::with(conf, "[slurm]\nsbatch = ['-plow']");
    let ids = [("n1", "srun"), ("n2", "")].map(|(node, start)| {
        let line = format!("{start} sh -c 'trap exit\\ 0 TERM; echo >{node}.up; sleep 600 & wait'");
        let id = cluster.submit(&["--sbatch", &format!("-w{node}")], &format!("[ $TRAINYARD_ATTEMPT = 2 ] || {line}"));
        cluster.written(&format!("{node}.up"));
        id
    });
    cluster.kill_daemon();
    cluster.admin("scancel 2; sbatch -p urgent -w n1 -c 4 -o /dev/null --wrap true");
    until("all to end", || cluster.admin("squeue --noheader").is_empty().then_some(()));
    cluster.inject("squeue", "$real \"$@\" | grep -v '^[12] '; exit 0");
    assert_eq!(failures(&cluster.finished(&ids[0])), ["preempted", ""]);
    assert_eq!(cluster.finished(&ids[1])["state"], "cancelled");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_stall_says_where_the_tasks_of_srun_stand() {
    let line = "srun --ntasks=2 --overcommit python3 train.py";
    let who = who_hangs(&Cluster::new(), &[], line, 2);
    // The tasks do not descend from the supervisor, so Yama may keep their stacks from it.
    let has_yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope != "0\n");
    assert!(who == "ranks 0-1" || has_yama && who.starts_with("ranks 0-1: sleeping"), "{who}");
}
