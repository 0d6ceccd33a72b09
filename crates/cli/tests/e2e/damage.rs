//! A damaged database is kept and explained. It never passes for an empty or a shorter queue.

use std::fs;

use nix::sys::signal::Signal;

use crate::yard::{Running, Yard, assert_contains, is_alive, outcome, signal, until};

/// One job runs, and twelve wait for its GPU.
fn busy() -> Yard {
    let yard = Yard::with_gpus(1);
    yard.running("a", &[], "");
    for _ in 0..12 {
        yard.submit(&[], "true");
    }
    yard
}

#[test]
fn a_damaged_file_is_refused_untouched() {
    let yard = busy();
    yard.ok(&["daemon", "stop"]);
    let path = yard.state().join("queue.db");
    let whole = fs::read(&path).unwrap();
    let end = whole.len();
    let zeroed = |from: usize| [&whole[..from], &[0; 8192], &whole[from + 8192..]].concat();

    for damaged in [
        zeroed(end - 8192),
        zeroed(end - 10_000),
        zeroed(0),
        whole[..end / 2].into(),
        whole[..end - 100].into(),
        vec![],
    ] {
        fs::write(&path, &damaged).unwrap();
        for command in [&["ls"][..], &["submit", "--", "true"]] {
            let message = yard.run(command).fails(1);
            assert_contains(&message, "queue.db is damaged: ");
            assert_contains(&message, "put back a copy:  mv ");
        }
        assert!(fs::read(&path).unwrap() == damaged);
    }
    fs::write(&path, whole).unwrap();
    assert_eq!((yard.ids(&[]).len(), is_alive(yard.pid("a.pid"))), (13, true));
}

/// Runs the command that the refusal gives after `label`.
fn follow_advice(yard: &Yard, label: &str) {
    let message = yard.run(&["ls"]).fails(1);
    assert_contains(&message, label);
    yard.bash(message.split_once(label).unwrap().1.lines().next().unwrap()).ok();
}

#[test]
fn a_new_database_reuses_no_id_and_books_no_running_jobs_gpu() {
    let yard = busy();
    yard.kill_daemon();
    fs::write(yard.state().join("queue.db"), "").unwrap();
    let log = fs::read(yard.state().join("queue.db-wal")).unwrap();
    follow_advice(&yard, "put back a copy:");
    yard.bash(r#"cp "$TRAINYARD_HOME"/box/damaged-*/queue.db-wal kept"#).ok();
    assert!(fs::read(yard.work.join("kept")).unwrap() == log);

    let submit = yard.run(&["submit", "--", "true"]);
    assert_contains(&submit.stderr, "the queue starts empty after job 13");
    assert_eq!(submit.ok(), "14\n");
    yard.until_waiting("14", "GPU 0 runs a job that is not in this queue's database");
    assert!(is_alive(yard.pid("a.pid")));
    let supervisor = yard.pid("a.parent");
    assert_contains(&yard.ok(&["daemon", "status"]), &format!("`kill {supervisor}` stops it"));
    signal(supervisor, Signal::SIGTERM);
    assert_eq!(outcome(&yard.finished("14")), "succeeded 0");
}

#[test]
fn changes_lost_from_the_write_ahead_log_are_noticed() {
    let yard = busy();
    yard.kill_daemon();
    let path = yard.state().join("queue.db-wal");
    let mut log = fs::read(&path).unwrap();
    let end = log.iter().rposition(|&byte| byte != 0).unwrap();
    log[end - 8192..end].fill(0);
    fs::write(&path, &log).unwrap();

    assert_contains(&yard.run(&["ls"]).fails(1), "has lost its last");
    assert!(fs::read(&path).unwrap() == log);
    follow_advice(&yard, "may run again:");
    assert_eq!((yard.ids(&[]).len(), yard.submit(&[], "true").as_str()), (12, "14"));
}

#[test]
fn damage_inside_a_long_environment_is_noticed_in_a_small_file_and_a_large() {
    for padding in [0, 40_000_000] {
        let yard = busy();
        yard.bash(r#"LONG=$(printf %030000d 0)THE-END "$TY" submit -- true; "$TY" daemon stop"#).ok();
        let path = yard.state().join("queue.db");
        let pad = format!("CREATE TABLE padding AS SELECT zeroblob({padding})");
        let python = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2]).connection.close()";
        Running::start(yard.program("python3").args(["-c", python]).arg(&path).arg(pad)).finish().ok();
        let mut file = fs::read(&path).unwrap();
        let at = file.windows(7).position(|bytes| bytes == b"THE-END").unwrap();
        file[at / 4096 * 4096..][..4096].fill(0);
        fs::write(path, file).unwrap();
        assert_contains(&yard.run(&["ls"]).fails(1), "is damaged: a job's command or environment is garbled");
    }
}

#[test]
fn a_copy_that_is_put_back_gets_the_results_of_its_attempts_and_runs_none_again() {
    let yard = Yard::with_gpus(2);
    let running = yard.running("a", &[], "exit 7");
    let spare = yard.spare();
    signal(spare, Signal::SIGSTOP);
    let preparing = yard.submit(&[], "echo ran >>runs; exit 8");
    yard.bash(r#""$TY" daemon stop; cp "$TRAINYARD_HOME"/box/queue.db copy"#).ok();
    signal(spare, Signal::SIGCONT);
    yard.release("a");
    yard.run(&["wait", "1-2"]);
    until("both to be settled", || (fs::read_dir(yard.state().join("logs")).unwrap().count() == 2).then_some(()));

    yard.bash(r#""$TY" daemon stop; cp copy "$TRAINYARD_HOME"/box/queue.db"#).ok();
    follow_advice(&yard, "may run again:");
    assert_eq!([running, preparing].map(|id| outcome(&yard.finished(&id))), ["failed exit 7", "failed exit 8"]);
    assert_eq!(yard.written("runs"), "ran\n");
}
