//! A damaged database is kept and explained. It never passes for an empty or a shorter queue.

use std::fs;

use crate::yard::{Yard, assert_contains, is_alive, outcome};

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
            assert_contains(&message, "To start an empty queue:  mv ");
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
    follow_advice(&yard, "To start an empty queue:");

    let submit = yard.run(&["submit", "--", "true"]);
    assert_contains(&submit.stderr, "the queue starts empty after job 13");
    assert_eq!(submit.ok(), "14\n");
    yard.until_waiting("14", "GPU 0 runs a job that is not in this queue's database");
    assert!(is_alive(yard.pid("a.pid")));
    yard.release("a");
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
