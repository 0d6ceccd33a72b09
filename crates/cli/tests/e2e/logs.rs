//! A job's output, whole and readable.

use std::fs;

use crate::commands::on_terminal;
use crate::yard::{Yard, assert_contains, text, until};

#[test]
fn writing_to_dev_stderr_truncates_nothing() {
    let yard = Yard::without_gpus();
    assert_eq!(yard.ok(&["run", "--shell", "seq 10; echo warn >/dev/stderr"]), "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\nwarn\n");
}

#[test]
fn a_bar_collapses_to_its_last_frame_and_raw_keeps_every_byte() {
    let yard = Yard::without_gpus();
    let id = yard.submit(&[], r"printf 'start\n\r 10%%\r\033[32m100%%\033[0m\n\377\0end' | tee expected");
    assert_eq!(yard.output(&id), "start\n100%\n\u{fffd}end\n");
    yard.bash(r#""$TY" logs --raw 1 | cmp - expected"#).ok();
}

#[test]
fn tail_counts_the_lines_that_are_shown() {
    let yard = Yard::without_gpus();
    yard.output(&yard.submit(
        &[],
        r"seq 500; for i in $(seq 900); do printf '\router %d\n\rinner %d\033[A' $i $i; done; echo; echo",
    ));
    assert_eq!(yard.ok(&["logs", "1", "--tail", "4"]), "499\n500\nouter 900\ninner 900\n");
    assert_eq!(yard.ok(&["logs", "1", "--tail", "0"]), "");
    assert_eq!(yard.ok(&["logs", "1", "--tail", "9999"]).lines().count(), 502);
    assert_eq!(yard.ok(&["logs", "1", "--tail", "2", "--raw"]), "\rinner 900\x1b[A\n\n");

    let id = yard.submit(&[], "seq 500; until [ -e a.go ]; do sleep .02; done; echo more");
    until("the output", || yard.ok(&["logs", &id]).ends_with("500\n").then_some(()));
    let follow = yard.start(&["logs", "-f", "-n", "2", &id]);
    follow.until_printed("500\n");
    yard.release("a");
    assert_eq!(follow.finish().ok(), "499\n500\nmore\n");
}

#[test]
fn timestamps_say_when_each_line_was_written() {
    let yard = Yard::without_gpus();
    // Each line waits out the start of a second, and says which it is in.
    let line =
        r"for _ in 1 2; do s=$(date +%s); while [ $(date +%s) = $s ]; do sleep .01; done; date -u '+%F %T'; done";
    let written = yard.output(&yard.submit(&[], line));
    let stamped = yard.bash(r#"TZ=UTC "$TY" logs --timestamps 1"#).ok();
    let (stamps, lines): (Vec<_>, Vec<_>) = stamped.lines().map(|line| line.split_once("  ").unwrap()).unzip();
    assert!(written.lines().eq(lines.iter().copied()));
    assert!(
        lines[0] <= stamps[0] && stamps[0] <= lines[1] && lines[1] <= stamps[1] && stamps[0] < stamps[1],
        "{stamped}"
    );

    let first: serde_json::Value = yard.ok(&["logs", "--json", "1"]).lines().next().unwrap().parse().unwrap();
    assert_eq!((&first["attempt"], &first["text"]), (&1.into(), &lines[0].into()));
    assert_contains(&first["time"].to_string(), &stamps[0].replace(' ', "T"));
}

#[test]
fn follow_waits_for_the_start_and_ends_with_a_job_that_never_starts() {
    let yard = Yard::with_gpus(1);
    yard.running("blocker", &[], "");
    let [runs, cancelled] = [(); 2].map(|()| yard.submit(&[], "echo hello"));
    let followers = [&runs, &cancelled].map(|id| yard.start(&["logs", "-f", id]));
    for follower in &followers {
        follower.until_printed("waits: needs 1 GPU");
    }
    assert_eq!(yard.ok(&["logs", &runs]), "");
    yard.ok(&["cancel", &cancelled]);
    yard.release("blocker");
    assert_eq!(followers.map(|follower| follower.finish().ok()), ["hello\n", ""]);

    assert_eq!(yard.ok(&["logs", &runs, "--attempt", "1"]), "hello\n");
    assert_contains(&yard.run(&["logs", &runs, "--attempt", "2"]).fails(2), "job 2 has no attempt 2");
}

#[test]
fn on_a_terminal_a_bar_is_redrawn_in_place() {
    let yard = Yard::without_gpus();
    yard.ok(&["daemon", "start"]);
    let line = r"for i in $(seq 20); do printf '\rstep %d' $i; sleep .1; done; echo; echo done";
    let shown = on_terminal(yard.command(&["run", "--shell", line]), 80);
    assert_contains(&shown, "\n\r\x1b[1A\x1b[Jstep ");
    assert!(shown.ends_with("step 20\ndone\n"), "{shown:?}");
}

#[test]
fn a_huge_log_grows_no_process_and_blocks_no_command() {
    let yard = Yard::without_gpus();
    let flood = "yes 'step 1/2 loss=0.5 and some more text to fill the line' | head -c 300M; echo; echo end";
    let id = yard.running("a", &[], &format!("{flood}; grep VmHWM /proc/$PPID/status >supervisor"));
    yard.release("a");
    yard.ok(&["ls"]);
    yard.ok(&["run", "--", "true"]);
    yard.finished(&id);
    assert_eq!(yard.ok(&["logs", &id, "--tail", "1"]), "end\n");
    assert_eq!(yard.bash(r#""$TY" logs --raw 1 | wc -c"#).ok().trim(), ((300 << 20) + 5).to_string());
    assert_eq!(yard.bash(r#""$TY" logs 1 | head -c 4"#).stderr, "", "a closed pipe is no error to report");

    let daemon = fs::read_to_string(format!("/proc/{}/status", yard.daemon_pid())).unwrap();
    for status in [daemon, yard.written("supervisor")] {
        let peak_kib: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert!(peak_kib < 100 * 1024, "{status}");
    }
}

#[test]
fn a_deleted_log_does_not_pass_for_an_empty_one() {
    let yard = Yard::without_gpus();
    yard.ok(&["run", "--", "echo", "hello"]);
    let folder = yard.state().join("logs").join(text(&yard.job("1")["attempts"][0]["id"]));
    until("the log to be settled", || fs::remove_dir_all(&folder).ok());
    assert_contains(&yard.run(&["logs", "1"]).fails(2), "the log of job 1 has been deleted");
}
