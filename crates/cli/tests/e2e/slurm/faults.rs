//! Faults of the daemon, of the controller, and of Slurm's commands.

use std::time::Duration;

use super::{Cluster, failures};
use crate::yard::{assert_contains, outcome, text, until, until_within, words};

const TIMED_OUT: &str =
    "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1";

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_ends_while_the_daemon_is_dead_keeps_its_exit_code() {
    let cluster = Cluster::new();
    let running = cluster.running("a", &[], "echo a >>ran; echo last words; exit 7");
    let pending = cluster.submit(&words("--sbatch=--hold"), "echo b >>ran; exit 8");
    let slurm_id = cluster.slurm_id(&pending);
    cluster.kill_daemon();
    cluster.release("a");
    cluster.admin(&format!("scontrol release {slurm_id}"));
    cluster.until_slurm_has(&["FAILED", "FAILED"]);
    assert_eq!([&running, &pending].map(|id| outcome(&cluster.finished(id))), ["failed exit 7", "failed exit 8"]);
    assert_eq!(
        (cluster.ok(&["logs", &running]), cluster.bash("sort ran").ok()),
        ("last words\n".into(), "a\nb\n".into())
    );
}

#[test]
#[ignore = "needs root and Slurm"]
fn jobs_ride_out_a_restart_of_the_controller() {
    let cluster = Cluster::with("MessageTimeout=2", "");
    let [early, late] = ["a", "b"].map(|name| cluster.running(name, &[], &format!("echo {name} >>ran")));
    cluster.admin("scontrol shutdown slurmctld");
    let meanwhile = cluster.submit(&[], "echo c >>ran");
    cluster.until_waiting(&meanwhile, "Unable to contact slurm controller");
    cluster.release("a");
    assert_eq!(outcome(&cluster.finished(&early)), "succeeded 0");
    assert_eq!(cluster.until_warnings(&late, &["squeue"])["state"], "running");

    cluster.start_slurm();
    cluster.output(&meanwhile);
    cluster.until_warnings(&late, &[]);
    cluster.release("b");
    cluster.output(&late);
    assert_eq!(cluster.written("ran"), "a\nc\nb\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_the_controller_forgets_is_sent_again() {
    let cluster = Cluster::new();
    cluster.inject("sbatch", "[ $calls != 1 ] || { echo 1; exit; }");
    let forgotten = cluster.submit(&[], "echo ran");
    // The same id then goes to another job, which must not be taken for it.
    let other = cluster.running("a", &[], "");
    assert_eq!([&forgotten, &other].map(|id| cluster.slurm_id(id)), [1, 1]);
    assert_eq!((cluster.output(&forgotten).as_str(), failures(&cluster.job(&forgotten))), ("ran\n", vec![""]));
    assert_eq!(cluster.job(&other)["state"], "running");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_whose_sbatch_gave_no_answer_is_found_by_its_tag() {
    let cluster = Cluster::new();
    cluster.inject("sbatch", &format!("$real \"$@\" >/dev/null; {TIMED_OUT}"));
    let first = cluster.submit(&words("--sbatch=--hold"), "echo 1 >>ran");
    assert_eq!(cluster.slurm_id(&first), 1);

    cluster.inject("sbatch", "$real \"$@\"; kill -9 $PPID; echo >../work/killed; exit");
    cluster.run(&words("submit --unique --name second --sbatch=--hold --shell true"));
    cluster.written("killed");
    assert_eq!(cluster.slurm_id("2"), 2);
    cluster.admin("scontrol release 1 2");
    cluster.ok(&["wait", "1-2"]);
    assert_eq!((cluster.calls("sbatch").len(), cluster.written("ran").as_str()), (2, "1\n"));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_duplicate_that_shows_late_runs_nothing_and_is_cancelled() {
    let cluster = Cluster::new();
    cluster.inject("sbatch", &format!("[ $calls != 1 ] || {{ echo \"$@\" >late; {TIMED_OUT}; }}"));
    let id = cluster.running("a", &[], "echo ran");
    cluster.bash("/usr/bin/sbatch --hold $(cat ../bin/late)").ok();
    cluster.until_slurm_has(&["RUNNING", "CANCELLED"]);
    cluster.release("a");
    assert_eq!(cluster.output(&id), "ran\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn five_hundred_jobs_get_through_an_sbatch_that_rejects_bursts_with_few_polls() {
    let cluster = Cluster::with("", "[slurm]\nmax_pending = 40");
    let refusal = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1";
    cluster.inject("sbatch", &format!("[ $((calls % 200)) -lt 198 ] || {{ {refusal}; }}"));
    cluster.admin("scontrol update PartitionName=gpu State=DOWN");
    cluster.submit(&words("--gpus 0 --array 1-500"), "echo {{index}} >>ran");
    cluster.until_waiting("40", "its partition is down");
    assert_eq!(cluster.until_waiting("41", "Slurm has 40 jobs pending"), "slots");
    cluster.until_slurm_has(&["PENDING"; 40]);

    cluster.admin("scontrol update PartitionName=gpu State=UP OverSubscribe=FORCE:8");
    cluster.start(&["wait", "1-500"]).finish_within(Duration::from_mins(10)).ok();
    assert_eq!(cluster.bash("sort -n ran").ok(), cluster.bash("seq 500").ok());
    let sent = cluster.calls("sbatch");
    let polls = cluster.calls("squeue");
    assert_eq!(sent.len(), 504);
    assert!(sent[198].0 - sent[197].0 >= 5000 && sent[199].0 - sent[198].0 >= 10_000, "{:?}", &sent[197..200]);
    assert!(polls.array_windows().all(|[before, after]| after.0 - before.0 >= 5000), "{polls:?}");

    std::thread::sleep(Duration::from_secs(11));
    assert!(cluster.calls("squeue").len() <= polls.len() + 1);
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_error_of_squeue_is_not_an_end() {
    let cluster = Cluster::new();
    let running = cluster.running("a", &[], "");
    let pending = cluster.submit(&words("--sbatch=--hold"), "true");
    cluster.until_waiting(&pending, "JobHeldUser");
    cluster.inject("squeue", "echo 'slurm_load_jobs error: Socket timed out' >&2; exit 1");
    // For longer than it takes to give up a job that Slurm no longer lists.
    cluster.until_polls(3);
    cluster.until_polls(3);
    assert_eq!(cluster.until_warnings(&running, &["squeue"])["state"], "running");
    cluster.until_waiting(&pending, "JobHeldUser");
    assert_eq!((cluster.calls("sbatch").len(), cluster.daemon_log().matches("timed out").count()), (2, 1));
}

#[test]
#[ignore = "needs root and Slurm"]
fn without_accounting_the_exit_record_still_tells_and_there_is_one_warning() {
    let cluster = Cluster::new();
    cluster.inject("squeue", "exit 0");
    let ids = ["a", "b"].map(|name| cluster.running(name, &[], "exit 3"));
    // Its pulse outweighs a controller that does not know it.
    cluster.until_polls(6);
    cluster.release("a");
    cluster.admin("scancel 2");
    assert_eq!(ids.map(|id| outcome(&cluster.finished(&id))), ["failed exit 3", "cancelled 143"]);
    assert_eq!((cluster.calls("sacct").len(), cluster.daemon_log().matches("disabled").count()), (1, 1));
    assert_contains(text(&cluster.json(&["daemon", "status"])["warnings"][0]["summary"]), "storage is disabled");
}

#[test]
#[ignore = "needs root and Slurm"]
fn preempted_then_pending_and_completing_are_not_final() {
    let cluster = Cluster::new();
    let id = cluster.submit(&words("--sbatch=--hold"), "echo ran");
    let running = cluster.running("a", &[], "");
    cluster.until_waiting(&id, "JobHeldUser");
    for (state, polls) in [("PREEMPTED", 2), ("PENDING", 1), ("COMPLETING", 5)] {
        cluster.inject("squeue", &format!("$real \"$@\" | sed 's/PENDING/{state}/; s/RUNNING/PREEMPTED/'; exit"));
        cluster.until_polls(polls);
    }
    cluster.admin("scontrol release 1");
    assert_eq!((cluster.output(&id).as_str(), cluster.calls("sbatch").len()), ("ran\n", 2));
    cluster.release("a");
    assert_eq!(failures(&cluster.finished(&running)), [""]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn accounting_tells_of_a_job_that_the_controller_has_forgotten() {
    let cluster = Cluster::new();
    let id = cluster.running("a", &[], "");
    let name = cluster.admin("squeue -h -o %j");
    // It fails for longer than it takes to give up a job without a pulse.
    let busy = "[ $calls -gt 6 ] || { echo 'sacct: error: timed out' >&2; exit 1; }";
    cluster.inject("sacct", &format!("{busy}; echo '1|COMPLETED|earlier'; echo '1|OUT_OF_ME+|{}'; exit", name.trim()));
    cluster.inject("squeue", "exit 0");
    cluster.kill("a.parent");
    cluster.until_polls(6);
    assert_eq!(outcome(&cluster.finished(&id)), "failed host_oom null");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_refusal_in_the_sites_own_words_is_tried_a_few_times() {
    let cluster = Cluster::new();
    let refusal = "echo 'sbatch: error: Ask the help desk' >&2; exit 1";
    // Slurm has taken its like, so this one only has to wait.
    cluster.running("a", &words("--sbatch=--comment=closed --cpus 2"), "");
    cluster.inject("sbatch", &format!("[[ $* != *closed* ]] || {{ {refusal}; }}"));
    let alike = cluster.submit(&words("--sbatch=--comment=closed --cpus 2"), "true");
    let refused = cluster.submit(&words("--sbatch=--comment=closed"), "true");
    cluster.until_waiting(&refused, "Ask the help desk");
    cluster.output(&cluster.submit(&[], "true"));
    let has_failed = || Some(cluster.job(&refused)).filter(|job| job["state"] == "failed");
    assert_eq!(
        until_within(Duration::from_mins(3), "it to fail", has_failed)["failure"]["summary"],
        "sbatch: Ask the help desk"
    );
    cluster.until_polls(2);
    cluster.until_waiting(&alike, "Ask the help desk");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pending_job_outlives_the_installed_binary() {
    let cluster = Cluster::new();
    let id = cluster.submit(&words("--sbatch=--hold"), "echo ran >ran");
    cluster.slurm_id(&id);
    cluster.admin("scontrol update PartitionName=gpu State=DRAIN");
    cluster.submit(&words("--array 1-20"), "true");
    cluster.until_waiting("21", "inactive or drain");
    cluster.ok(&["daemon", "stop"]);
    cluster.admin("touch -d yesterday $TY; scontrol update PartitionName=gpu State=UP");
    cluster.ok(&["wait", "2-21"]);
    cluster.admin("mv $TY $TY.away; scontrol release 1");
    cluster.written("ran");
    cluster.admin("mv $TY.away $TY");
    cluster.output(&id);
    until("the old copy to go", || {
        cluster.output(&cluster.submit(&[], "true"));
        (cluster.bash("ls ../home/login1/bin | wc -l").ok() == "1\n").then_some(())
    });
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_that_the_site_renames_is_followed_and_one_that_it_swallows_fails_in_the_end() {
    let cluster = Cluster::new();
    cluster.inject("sbatch", "[ $calls = 1 ] || { echo 77; exit; }");
    let renamed = cluster.submit(&words("--sbatch=--hold"), "true");
    cluster.admin(&format!("scontrol update JobId={} JobName=theirs", cluster.slurm_id(&renamed)));
    let swallowed = cluster.submit(&[], "true");
    cluster.start(&["wait", &swallowed]).finish_within(Duration::from_mins(3));
    assert_contains(text(&cluster.job(&swallowed)["failure"]["summary"]), "has taken it 3 times");
    assert_eq!((cluster.slurm_id(&renamed), cluster.calls("sbatch").len()), (1, 4));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pending_job_can_be_cancelled_on_a_full_disk() {
    let cluster = Cluster::without_daemon("");
    cluster.admin("mkdir scratch; mount -t tmpfs -o mode=777,nr_inodes=50 tmpfs scratch");
    cluster.configure(&format!("[slurm]\nwork_dir = '{}/scratch'", cluster.work.display()));
    cluster.ok(&["daemon", "start", "--slurm"]);
    let id = cluster.submit(&words("--sbatch=--hold"), "true");
    cluster.until_waiting(&id, "JobHeldUser");
    cluster.admin("! touch scratch/{1..50}");
    cluster.ok(&["cancel", &id]);
    assert_eq!(cluster.finished(&id)["state"], "cancelled");
    cluster.until_slurm_has(&["CANCELLED"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pending_job_whose_folder_is_purged_is_sent_again() {
    let cluster = Cluster::new();
    let id = cluster.submit(&words("--sbatch=--hold"), "echo ran");
    cluster.slurm_id(&id);
    cluster.bash("rm -r ../home/login1/attempts/* ../home/login1/bin").ok();
    cluster.until_slurm_has(&["CANCELLED", "PENDING"]);
    cluster.admin("scontrol release 2");
    assert_eq!((cluster.output(&id).as_str(), failures(&cluster.job(&id))), ("ran\n", vec![""]));
}

#[test]
#[ignore = "needs root and Slurm"]
fn doctor_tries_the_configs_options_and_the_controller() {
    let cluster = Cluster::new();
    assert_contains(&cluster.with(&[("SLURM_CONF", "")]).ok(&["doctor"]), "it would take a job");
    cluster.assert_finding("slurm", "warning", "set [slurm] work_dir");
    cluster.configure("[slurm]\nsbatch = ['--partition=none']");
    assert_contains(&cluster.run(&["doctor"]).stdout, "it would refuse a job: allocation failure: Invalid partition");
    cluster.inject("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1");
    cluster.assert_finding("slurm", "failed", "Unable to contact");
}
