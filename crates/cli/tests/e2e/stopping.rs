//! Cancels and time limits: every process ends, and only then is the GPU handed on.

use nix::sys::signal::Signal;

use crate::yard::{Yard, assert_contains, is_alive, outcome, signal, text, until};

/// A job that fails if the process in `file` is alive.
fn expects_gone(file: &str) -> String {
    format!("! kill -0 $(cat {file})")
}

#[test]
fn cancel_ends_every_descendant() {
    let yard = Yard::without_gpus();
    let id = yard.submit(&[], r#"bash -c 'bash -c "sleep 1000 & echo \$! >sleeper; wait"; true'; true"#);
    let sleeper = yard.pid("sleeper");
    yard.ok(&["cancel", &id]);
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 143");
    assert!(!is_alive(sleeper));
    assert_eq!(yard.run(&["cancel", &id]).stderr, "job 1 has ended already: cancelled\n");
}

#[test]
fn a_setsid_worker_that_ignores_term_keeps_the_gpu_until_it_is_killed() {
    let yard = Yard::with_gpus(1);
    let workers = r#"setsid bash -c 'trap "echo got TERM >polite; exit" TERM; echo $$ >first; sleep 1000 & wait' &
        setsid bash -c 'trap "" TERM; echo $$ >stubborn; exec sleep 1000' & wait"#;
    let id = yard.submit(&["--grace", "2s"], workers);
    let next = yard.submit(&[], &expects_gone("stubborn"));
    yard.pid("first");
    let stubborn = yard.pid("stubborn");
    yard.until_state(&id, "running");
    let cancelled_at = std::time::Instant::now();
    yard.ok(&["cancel", &id]);

    assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");
    assert!(cancelled_at.elapsed().as_secs() >= 2 && !is_alive(stubborn));
    assert_eq!((outcome(&yard.job(&id)).as_str(), yard.written("polite").as_str()), ("cancelled 143", "got TERM\n"));
}

#[test]
fn what_a_job_leaves_behind_is_ended_without_changing_its_outcome() {
    let yard = Yard::with_gpus(1);
    let line = r#"setsid bash -c 'trap "" TERM; echo $$ >left; until [ -e left.go ]; do sleep .02; done; echo late' &
        until [ -s left ]; do sleep .02; done"#;
    let id = yard.submit(&["--grace", "1h"], line);
    let next = yard.submit(&[], &expects_gone("left"));
    yard.until_state(&id, "stopping");
    yard.ok(&["cancel", &id]);
    assert_eq!(yard.job(&next)["state"], "queued");
    yard.release("left");
    assert_contains(&yard.output(&id), "late\n");
    assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");

    // A grace period that is not needed is not waited out.
    let run = yard.run(&["run", "--grace", "1h", "--shell", "sleep 1000 & echo done"]);
    assert_contains(&run.stderr, "warning: processes were still running when its command exited");
    assert_eq!(run.ok(), "done\n");
}

#[test]
fn a_trainer_under_a_wrapper_gets_the_stop_signal_once_and_time_for_its_checkpoint() {
    let yard = Yard::without_gpus();
    let trainer =
        "trap 'echo saving; until [ -e disk.go ]; do sleep .02; done; echo saved; exit 0' USR1; echo $$ >trainer
        while :; do sleep .02; done";
    std::fs::write(yard.work.join("train.sh"), trainer).unwrap();
    let id =
        yard.submit(&["--stop-signal", "USR1", "--grace", "1h"], "echo $$ >wrapper; bash train.sh 2>/dev/null; true");
    yard.pid("trainer");
    yard.ok(&["cancel", &id]);
    until("the wrapper to end", || (!is_alive(yard.pid("wrapper"))).then_some(()));
    until("the checkpoint to begin", || (yard.ok(&["logs", &id]) == "saving\n").then_some(()));
    assert_eq!(yard.run(&["cancel", &id]).stderr, "job 1 is stopping\n");

    yard.release("disk");
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 138");
    assert_eq!(yard.ok(&["logs", &id]), "saving\nsaved\n");
}

#[test]
fn a_job_that_was_stopped_never_succeeds_though_it_exits_zero() {
    let yard = Yard::without_gpus();
    let line = |name: &str| format!("trap 'exit 0' TERM; echo $PPID >{name}; while :; do sleep .02; done");
    let cancelled = yard.submit(&[], &line("a"));
    let interrupted = yard.submit(&[], &line("b"));
    let timed_out = yard.submit(&["--time-limit", "2s"], &line("c"));
    yard.pid("a");
    yard.ok(&["cancel", &cancelled]);
    signal(yard.pid("b"), Signal::SIGTERM);

    let ids = [cancelled, interrupted, timed_out];
    assert_eq!(
        ids.each_ref().map(|id| outcome(&yard.finished(id))),
        ["cancelled 0", "failed interrupted 0", "failed timeout 0"]
    );
    assert!(ids.iter().all(|id| yard.run(&["wait", id]).code == Some(1)));
}

#[test]
fn the_time_limit_fails_a_job_and_the_next_one_starts() {
    let yard = Yard::with_gpus(1);
    let id = yard.submit(&["--time-limit", "1s", "--grace", "500ms"], "trap '' TERM; sleep 1000");
    assert_eq!(yard.ok(&["run", "--", "echo", "next"]), "next\n");
    let job = yard.job(&id);
    assert_eq!(
        (outcome(&job).as_str(), text(&job["failure"]["summary"])),
        ("failed timeout 137", "reached its time limit of 1s")
    );
    assert!(job["runtime_s"].as_f64().unwrap() >= 1.5);
}

#[test]
fn a_job_that_is_suspended_is_woken_for_its_stop_signal() {
    let yard = Yard::without_gpus();
    let id = yard.running("a", &["--grace", "1h"], "");
    signal(yard.pid("a.pid"), Signal::SIGSTOP);
    yard.ok(&["cancel", &id]);
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 143");
}

#[test]
fn a_cancel_that_overtakes_the_start_keeps_the_job_from_ever_running() {
    let yard = Yard::with_gpus(1);
    yard.ok(&["daemon", "start"]);
    let spare = yard.spare();
    signal(spare, Signal::SIGSTOP);
    let id = yard.submit(&[], "touch ran");
    assert_eq!(yard.job(&id)["state"], "preparing");
    yard.ok(&["cancel", &id]);
    let job = yard.finished(&id);
    assert_eq!((outcome(&job).as_str(), &job["attempt"]), ("cancelled null", &0.into()));

    signal(spare, Signal::SIGCONT);
    until("the supervisor to give up", || (!is_alive(spare)).then_some(()));
    assert!(!yard.work.join("ran").exists());
    assert_eq!(yard.json(&["daemon", "status"])["warnings"], serde_json::json!([]));
}

#[test]
fn a_job_is_never_both_cancelled_and_running_however_the_race_goes() {
    let yard = Yard::with_gpus(1);
    yard.ok(&["daemon", "start"]);
    let spec =
        serde_json::json!({"shell": "echo $$ >$TRAINYARD_JOB_ID; exec sleep 1000", "cwd": yard.work}).to_string();
    for id in 1..=60 {
        yard.http("POST /v1/jobs", &spec);
        std::thread::sleep(std::time::Duration::from_micros(id * id * 3));
        assert_eq!(yard.http(&format!("POST /v1/jobs/{id}/cancel"), "").0, 200);
        let (_, job) = yard.http(&format!("GET /v1/jobs/{id}?wait=50s"), "");
        assert_eq!(job["state"], "cancelled", "{job:#}");
        assert_eq!(yard.processes(), [yard.daemon_pid()]);
        assert!(job["attempt"] == 1 || !yard.work.join(id.to_string()).exists(), "{job:#}");
    }
}

#[test]
fn a_leftover_that_ignored_the_stop_signal_gets_term() {
    let yard = Yard::without_gpus();
    let id = yard
        .submit(&["--stop-signal", "INT", "--grace", "1h"], "sh -c 'echo $$ >deaf; exec sleep 1000' & exec sleep 1000");
    yard.pid("deaf");
    yard.ok(&["cancel", &id]);
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 130");
}
