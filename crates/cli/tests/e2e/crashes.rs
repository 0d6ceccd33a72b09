//! No run is lost, whatever dies.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::yard::{Running, Yard, assert_contains, is_alive, outcome, signal, text, until};

#[test]
fn jobs_that_end_while_the_daemon_is_dead_are_recorded_unprompted() {
    let yard = Yard::with_gpus(2);
    let exits = yard.running("exits", &[], "echo last words; exit 7");
    let dies = yard.running("dies", &[], "");
    let next = yard.submit(&["--gpus", "2"], "echo ran >next");
    yard.kill_daemon();

    yard.release("exits");
    yard.kill("dies.pid");
    until("both to end", || ["exits.parent", "dies.parent"].iter().all(|file| !is_alive(yard.pid(file))).then_some(()));
    let _daemon = yard.start(&["daemon", "start", "--foreground"]);
    yard.written("next");

    assert_eq!(outcome(&yard.job(&exits)), "failed exit 7");
    assert_eq!(yard.ok(&["logs", &exits]), "last words\n");
    assert_eq!(outcome(&yard.job(&dies)), "failed signal 137");
    assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");
}

#[test]
fn a_new_daemon_adopts_running_jobs_with_their_gpus_and_its_flags() {
    let yard = Yard::with_gpus(2);
    yard.ok(&["daemon", "start", "--max-parallel", "3"]);
    let [ends, cancelled] = ["ends", "cancelled"].map(|name| yard.running(name, &[], "exit 3"));
    let queued = yard.hold("queued", &["--gpus", "2"], "");
    yard.kill_daemon();

    assert_eq!(yard.ids(&["--state", "running"]), [1, 2]);
    assert_eq!(yard.json(&["daemon", "status"])["max_parallel"], 3);
    yard.until_waiting(&queued, "GPU 0 runs job 1; GPU 1 runs job 2");
    yard.release("ends");
    yard.ok(&["cancel", &cancelled]);
    yard.until_state(&queued, "running");
    assert_eq!([ends, cancelled].map(|id| outcome(&yard.job(&id))), ["failed exit 3", "cancelled 143"]);
}

#[test]
fn the_time_limit_holds_without_a_daemon() {
    let yard = Yard::without_gpus();
    let id = yard.hold("a", &["--time-limit", "2s"], "");
    let pid = yard.pid("a.pid");
    yard.kill_daemon();
    until("the job to be stopped", || (!is_alive(pid)).then_some(()));
    assert_eq!(outcome(&yard.finished(&id)), "failed timeout 143");
}

/// A job with three processes that can each be found in one way only, and a next job that checks that they are gone.
fn submit_escapees(yard: &Yard) -> [String; 2] {
    let line = r"
        echo $PPID >parent; echo $$ >main
        bare='env -i T='$TRAINYARD_HOME
        (setsid sh -c 'echo $$ >marked; exec sleep 1000' &>/dev/null &)
        ($bare setsid sh -c 'echo $$ >writer; exec sleep 1000' &)
        $bare sh -c 'echo $$ >child; exec sleep 1000' &>/dev/null; true";
    let check =
        r"for p in $(cat main marked writer child); do ! grep -qs '^State:.[^Z]' /proc/$p/status || exit 1; done";
    let jobs = [line, check].map(|line| yard.submit(&[], line));
    for file in ["marked", "writer", "child"] {
        yard.written(file);
    }
    jobs
}

#[test]
fn a_job_whose_supervisor_is_killed_is_ended_and_lost_before_the_next_starts() {
    let yard = Yard::with_gpus(1);
    let [lost, next] = submit_escapees(&yard);
    yard.kill("parent");
    assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");
    assert_eq!(outcome(&yard.job(&lost)), "failed lost null");
    assert_eq!(yard.run(&["wait", &lost]).code, Some(1));
}

#[test]
fn survivors_are_found_without_a_cgroup_when_supervisor_and_daemon_both_died() {
    let yard = Yard::with_gpus(1);
    let [lost, next] = submit_escapees(&yard);
    yard.until_state(&lost, "running");
    let marker = yard.attempt_folder(&lost).join("start");
    yard.kill_daemon();
    yard.kill("parent");
    let mut cgroup = Value::Null;
    edit_lines(&marker, |line| cgroup = line.get_mut("cgroup").map_or(cgroup.take(), Value::take));

    assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");
    assert_eq!(outcome(&yard.job(&lost)), "failed lost null");
    let _ = fs::remove_dir(text(&cgroup));
}

fn edit_lines(file: &std::path::Path, mut edit: impl FnMut(&mut Value)) {
    let mut lines: Vec<Value> = fs::read_to_string(file).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    lines.iter_mut().for_each(&mut edit);
    fs::write(file, lines.iter().map(Value::to_string).collect::<Vec<_>>().join("\n")).unwrap();
}

#[test]
fn a_stranger_with_a_recorded_pid_is_neither_adopted_nor_signalled() {
    let yard = Yard::with_gpus(2);
    let jobs = ["dead", "locked"].map(|name| (name, yard.running(name, &[], "")));
    let folders = jobs.each_ref().map(|(_, id)| yard.attempt_folder(id));
    yard.kill_daemon();
    for (name, _) in &jobs {
        yard.kill(&format!("{name}.parent"));
        yard.kill(&format!("{name}.pid"));
    }

    // Start times count in ticks of 10 ms, and no pid comes round again within one.
    yard.bash("sleep .05").ok();
    let stranger = Running::start(yard.program("sleep").arg("1000"));
    for folder in &folders {
        edit_lines(&folder.join("start"), |line| {
            let process = if line.get("supervisor").is_some() { "supervisor" } else { "main" };
            line[process]["pid"] = stranger.pid().into();
        });
    }
    // With its lock held the second seems alive, so the cancel gets as far as the signal.
    let lock = fs::File::open(&folders[1]).unwrap();
    lock.lock().unwrap();
    yard.ok(&["cancel", "1-2"]);
    assert_eq!(outcome(&yard.finished("1")), "failed lost null");
    yard.ok(&["run", "--", "true"]);
    assert_eq!(yard.job("2")["state"], "stopping");

    lock.unlock().unwrap();
    assert_eq!(outcome(&yard.finished("2")), "failed lost null");
    assert!(is_alive(stranger.pid()));
}

#[test]
fn a_supervisor_that_is_an_unreaped_zombie_counts_as_dead() {
    let yard = Yard::with_gpus(1);
    // It adopts the orphans of the daemon that it starts, and never reaps them.
    let script =
        "import ctypes, os, time; ctypes.CDLL(None).prctl(36, 1); os.system('$TY daemon start'); time.sleep(1000)";
    let negligent = Running::start(yard.program("python3").env("PATH", env!("PATH")).args(["-c", script]));
    negligent.until_printed("has started");
    let id = yard.running("a", &[], "");
    yard.kill_daemon();
    yard.ok(&["daemon", "start"]);
    yard.kill("a.parent");

    assert_contains(&fs::read_to_string(format!("/proc/{}/status", yard.pid("a.parent"))).unwrap(), "zombie");
    assert_eq!(outcome(&yard.finished(&id)), "failed lost null");
}

#[test]
fn an_assignment_in_flight_runs_once_when_two_daemons_each_launch_it() {
    for old_spare_is_first in [true, false] {
        let yard = Yard::with_gpus(1);
        yard.ok(&["daemon", "start"]);
        let old_spare = yard.spare();
        signal(old_spare, Signal::SIGSTOP);
        let id = yard.hold("a", &[], "echo ran >>runs");
        // The agent takes orders in turn, so a later job's run shows that it has instructed the spare.
        yard.ok(&["run", "--gpus", "0", "--", "true"]);
        yard.kill_daemon();

        if old_spare_is_first {
            signal(old_spare, Signal::SIGCONT);
        }
        yard.until_state(&id, "running");
        signal(old_spare, Signal::SIGCONT);
        yard.release("a");
        assert_eq!(outcome(&yard.finished(&id)), "succeeded 0");
        until("the old spare to end", || (!is_alive(old_spare)).then_some(()));
        assert_eq!(yard.written("runs"), "ran\n");
    }
}

#[test]
fn a_killed_spare_costs_no_job() {
    let yard = Yard::without_gpus();
    yard.ok(&["daemon", "start"]);
    signal(yard.spare(), Signal::SIGKILL);
    assert_eq!(yard.ok(&["run", "--", "echo", "one"]), "one\n");

    let spare = yard.spare();
    signal(spare, Signal::SIGSTOP);
    let id = yard.submit(&[], "echo two");
    signal(spare, Signal::SIGKILL);
    assert_eq!((yard.output(&id).as_str(), &yard.job(&id)["attempt"]), ("two\n", &1.into()));
}

#[test]
fn a_job_whose_folder_is_deleted_is_never_run_again() {
    let yard = Yard::with_gpus(1);
    let id = yard.running("a", &[], "");
    let folder = yard.attempt_folder(&id);
    let pid = yard.pid("a.pid");
    yard.kill_daemon();
    fs::remove_dir_all(folder).unwrap();
    assert_eq!(outcome(&yard.finished(&id)), "failed lost null");
    assert!(!is_alive(pid) && yard.pid("a.pid") == pid);
}

#[test]
fn jobs_survive_and_still_start_when_the_binary_is_replaced() {
    let mut yard = Yard::with_gpus(1);
    let installed = yard.binary.clone();
    yard.copy_binary();
    let first = yard.running("a", &[], "echo survived");
    let later = [(); 2].map(|()| yard.submit(&[], "echo started"));
    yard.bash(r#"printf '#!/bin/sh\nexit 99\n' >new; chmod +x new; mv new "$TY""#).ok();

    yard.binary = installed;
    yard.release("a");
    assert_eq!([&first, &later[0], &later[1]].map(|id| yard.output(id)), ["survived\n", "started\n", "started\n"]);
}

#[test]
fn waiting_clients_ride_out_a_restart_and_start_no_daemon() {
    let yard = Yard::without_gpus();
    let run = yard.start(&["run", "--shell", "echo before; until [ -e a.go ]; do sleep .02; done; echo after; exit 6"]);
    run.until_printed("before");
    let follow = yard.start(&["logs", "-f", "1"]);
    let wait = yard.start(&["wait", "--all"]);
    follow.until_printed("before");
    wait.until_printed("waiting for 1 job");
    yard.kill_daemon();
    for client in [&run, &follow, &wait] {
        client.until_printed("the daemon is gone");
    }
    yard.run(&["daemon", "status"]).fails(1);

    yard.release("a");
    yard.ok(&["daemon", "start"]);
    let run = run.finish();
    assert_eq!((run.code, run.stdout.as_str()), (Some(6), "before\nafter\n"));
    assert_eq!(follow.finish().ok(), "before\nafter\n");
    assert_eq!(wait.finish().code, Some(6));
}

#[test]
fn a_supervisor_that_takes_another_job_brings_nothing_of_the_last() {
    let yard = Yard::without_gpus();
    let run = |line: &str| yard.finished(&yard.submit(&[], &format!("echo $PPID >parent; {line}")));
    let heavy = run("python3 -c 'b\"x\" * 200_000_000'");
    let first = yard.pid("parent");
    until("it to be taken again", || {
        // A stop that comes too late for the last job.
        signal(first, Signal::SIGTERM);
        let light = run("sleep .05");
        assert_eq!(outcome(&light), "succeeded 0");
        assert!(light["usage"]["peak_memory"].as_u64() < heavy["usage"]["peak_memory"].as_u64().map(|it| it / 2));
        (yard.pid("parent") == first).then_some(())
    });
}

#[test]
fn a_supervisor_whose_job_could_not_start_takes_no_other() {
    let yard = Yard::without_gpus();
    yard.bash(r"printf '#!/bin/sh\r\n' >crlf; chmod +x crlf").ok();
    yard.ok(&["daemon", "start"]);
    let supervisor = yard.spare();
    assert_contains(&yard.run(&["run", "--", "./crlf"]).stdout, "CRLF");
    until("it to end, and its child with it", || (!is_alive(supervisor)).then_some(()));
}
