//! Cancels and time limits: every process ends, and only then is the GPU handed on.

use nix::sys::signal::Signal;

use crate::yard::{Yard, assert_contains, is_alive, outcome, signal, text, until};

/// What the script of [`write_trainer`] prints if all has gone well.
pub(crate) const SAVED: &str = "saved after 1 signal, of which the worker had 0\n";

/// `python3 train.py NAME SIGNAL` then writes `NAME.up`, and saves on that signal.
pub(crate) fn write_trainer(yard: &Yard) {
    yard.write("train.py", include_str!("../scripts/saves_on_signal.py"));
}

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
    until("the checkpoint to begin", || (yard.ok(&["logs", &id]) == "saving\n").then_some(()));
    assert_eq!(yard.run(&["cancel", &id]).stderr, "job 1 is stopping\n");
    assert!(is_alive(yard.pid("wrapper")));

    yard.release("disk");
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 138");
    assert_eq!(yard.ok(&["logs", &id]), "saving\nsaved\n");
}

#[test]
fn only_the_trainer_gets_the_signal_and_nothing_runs_after_it_whatever_it_is_wrapped_in() {
    let lines = [
        "$TRAIN",
        "$TRAIN | tee log; touch next",
        "$TRAIN 2>&1 | python3 -c 'import sys; sys.stdout.write(sys.stdin.read())'; touch next",
        "for _ in 1 2; do $TRAIN; touch next; done",
        "sh -c 'env $TRAIN; touch next'",
        "trap 'kill $!' TERM INT USR1; $TRAIN & wait",
        "trap 'rm -f scratch' EXIT; sleep 1000 & timeout 1h $TRAIN; touch next",
        "make -s",
        "script -qec \"$TRAIN; sleep 1; touch next\" /dev/null | tr -d '\\r'",
        "python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:]); open(\"next\", \"w\")' $TRAIN",
        "python3 -c 'import subprocess, sys; print(subprocess.check_output(sys.argv[1:], text=True), end=\"\")' $TRAIN",
    ];
    let yard = Yard::without_gpus();
    write_trainer(&yard);
    yard.write("Makefile", "all:\n\t$(TRAIN)\n\ttouch next\n");
    for signal in ["TERM", "INT", "USR1"] {
        let cancel = |(at, line)| {
            let train = format!("TRAIN=python3 train.py {signal}{at} {signal}");
            let id = yard.submit(&["--stop-signal", signal, "--grace", "1h", "--setup", "true", "--env", &train], line);
            yard.written(&format!("{signal}{at}.up"));
            yard.ok(&["cancel", &id]);
            (id, line)
        };
        for (id, line) in lines.into_iter().enumerate().map(cancel).collect::<Vec<_>>() {
            assert_eq!(yard.finished(&id)["state"], "cancelled");
            let log = yard.ok(&["logs", &id]);
            assert!(log.starts_with(SAVED) && !yard.work.join("next").exists(), "{signal}, {line}: {log}");
        }
    }
    assert_eq!(yard.processes(), [yard.daemon_pid()]);
}

#[test]
fn a_job_that_does_not_handle_the_signal_does_not_sit_out_its_grace() {
    let sleeper =
        "python3 -c 'import os, time; print(file=open(os.environ[\"UP\"], \"w\"), flush=True); time.sleep(1000)'";
    let yard = Yard::without_gpus();
    let lines = ["SLEEP | cat; SLEEP", "trap 'echo tidy' EXIT; SLEEP; SLEEP", "timeout 1h SLEEP & SLEEP; wait"];
    for signal in ["TERM", "INT", "USR1"] {
        for (at, line) in lines.iter().enumerate() {
            let flags = ["--stop-signal", signal, "--grace", "1h", "--env", &format!("UP={signal}{at}")];
            let id = yard.submit(&flags, &line.replace("SLEEP", sleeper));
            yard.written(&format!("{signal}{at}"));
            yard.ok(&["cancel", &id]);
            assert_eq!(yard.finished(&id)["state"], "cancelled");
        }
    }
}

#[test]
fn a_wrappers_trap_may_translate_the_signal_or_tidy_up_after_the_trainer() {
    let yard = Yard::without_gpus();
    write_trainer(&yard);
    let cases = [
        ("a", "trap 'kill -USR1 $!; wait; echo done' TERM; python3 train.py a USR1 & wait"),
        ("b", "trap 'sleep 1 && echo done' TERM; python3 train.py b TERM"),
    ];
    for (name, line) in cases {
        let id = yard.submit(&["--grace", "1h"], line);
        yard.written(&format!("{name}.up"));
        yard.ok(&["cancel", &id]);
        yard.finished(&id);
        assert_eq!(yard.ok(&["logs", &id]), format!("{SAVED}done\n"));
    }
}

#[test]
fn a_wrapper_that_carries_the_output_and_goes_on_to_the_next_trainer_is_ended() {
    let yard = Yard::without_gpus();
    write_trainer(&yard);
    yard.write("all.py", "import subprocess, sys\nwhile True: subprocess.run(sys.argv[1:], capture_output=True)");
    let id = yard.submit(&["--stop-signal", "INT", "--grace", "1h"], "python3 all.py python3 train.py a INT");
    yard.written("a.up");
    yard.ok(&["cancel", &id]);
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 130");
}

#[test]
fn a_paused_wrapper_is_killed_with_a_trainer_that_outlasts_the_grace() {
    let yard = Yard::without_gpus();
    let id = yard.submit(&["--grace", "1s"], r"sh -c 'trap : TERM; echo >up; while :; do sleep 1; done' | cat; true");
    yard.written("up");
    yard.ok(&["cancel", &id]);
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 137");
    assert_eq!(yard.processes(), [yard.daemon_pid()]);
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
