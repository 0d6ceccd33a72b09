//! What the commands print and how they exit.

use std::fs::File;
use std::io::Read;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::yard::{Yard, assert_contains, signal, text};

/// What a command writes to a terminal of this width.
pub(crate) fn on_terminal(mut command: std::process::Command, columns: u16) -> String {
    let pty = openpty(&Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    // The copies are closed on exec, so that another test's daemon cannot keep the terminal open.
    let master = pty.master.try_clone().unwrap();
    let slave = pty.slave.try_clone().unwrap();
    drop(pty);
    let mut child = command.env("TERM", "xterm").stdout(slave).stderr(std::process::Stdio::null()).spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    // A terminal's end is an error.
    let _ = File::from(master).read_to_end(&mut bytes);
    assert!(child.wait().unwrap().success());
    String::from_utf8(bytes).unwrap().replace("\r\n", "\n")
}

#[test]
fn run_prints_the_log_and_exits_as_the_job_did() {
    let yard = Yard::without_gpus();
    let run = yard.run(&["run", "--shell", "echo out; echo err >&2; exit 7"]);
    assert_eq!((run.code, run.stdout.as_str()), (Some(7), "out\nerr\n"));
    assert_contains(&run.stderr, "exited with code 7");
    assert_eq!(yard.run(&["run", "--shell", "kill -SEGV $$"]).code, Some(139));
    assert_eq!(
        (&yard.job("2")["signal"], text(&yard.job("2")["failure"]["summary"])),
        (&json!(11), "killed by SIGSEGV")
    );
    assert_eq!(yard.ok(&["run", "--", "echo", "fine"]), "fine\n");
}

#[test]
fn ctrl_c_detaches_and_the_job_goes_on() {
    let yard = Yard::without_gpus();
    let run = yard.start(&["run", "--shell", "echo up; until [ -e a.go ]; do sleep .02; done"]);
    run.until_printed("up\n");
    signal(run.pid(), Signal::SIGINT);
    let run = run.finish();
    assert_eq!(run.code, Some(130));
    assert_contains(&run.stderr, "job 1 goes on");
    yard.release("a");
    assert_eq!(yard.output("1"), "up\n");
}

#[test]
fn wait_exits_with_the_first_unsuccessful_jobs_code() {
    let yard = Yard::without_gpus();
    for line in ["true", "exit 3", "exit 4"] {
        yard.submit(&[], line);
    }
    let code = |jobs: &[&str]| yard.run(&[&["wait"], jobs].concat()).code.unwrap();
    assert_eq!([code(&["1"]), code(&["1-3"]), code(&["3", "1"]), code(&["@exit"])], [0, 3, 4, 4]);
    assert_eq!(code(&["--all"]), 0, "finished jobs are not judged");
    assert_eq!(yard.json(&["wait", "1"])[0]["state"], "succeeded");
}

#[test]
fn wait_all_judges_the_jobs_that_were_unfinished_when_it_was_called() {
    let yard = Yard::without_gpus();
    yard.finished(&yard.submit(&[], "exit 4"));
    yard.running("first", &[], "");
    yard.running("second", &[], "exit 5");
    let wait = yard.start(&["wait", "--all"]);
    wait.until_printed("waiting for 2 jobs");
    yard.running("later", &[], "");
    yard.release("first");
    yard.release("second");
    assert_eq!(wait.finish().code, Some(5));
}

#[test]
fn ls_filters_and_says_how_many_more_there_are() {
    let yard = Yard::without_gpus();
    yard.submit(&["--tag", "study=a", "--tag", "seed=1"], "true");
    yard.submit(&["--tag", "study=a"], "false");
    yard.run(&["wait", "1-2"]);
    yard.running("live", &["--tag", "study=b"], "");

    assert_eq!(yard.ids(&[]), [1, 2, 3]);
    assert_eq!(yard.ids(&["--tag", "study=a"]), [1, 2]);
    assert_eq!(yard.ids(&["--tag", "study=a", "--tag", "seed=1", "--all"]), [1]);
    assert_eq!(yard.ids(&["--state", "failed,running"]), [2, 3]);
    assert_eq!(yard.ids(&["@live", "1"]), [1, 3]);
    assert_eq!(yard.ids(&["--user", text(&yard.job("1")["owner"]), "2-9"]), [2, 3]);
    assert_eq!(yard.ids(&["--user", "nobody'--"]), [0; 0]);
    assert_eq!(yard.ids(&["--limit", "1"]), [3]);
    assert_eq!(yard.run(&["ls", "--limit", "1"]).stderr, "2 more; --all lists them\n");
}

#[test]
fn tables_fit_the_terminal_and_only_a_terminal_gets_colour() {
    let yard = Yard::with_gpus(1);
    let long = "long-".repeat(30);
    yard.finished(&yard.submit(&["--name", &long], &format!("true {long}")));

    let piped = yard.ok(&["ls"]);
    assert!(piped.starts_with("ID  NAME") && piped.matches(&long).count() == 2 && !piped.contains('\x1b'), "{piped}");
    assert_contains(&on_terminal(yard.command(&["ls"]), 80), "\x1b[32msucceeded");
    let mut plain = yard.command(&["ls"]);
    plain.env("NO_COLOR", "1");
    let plain = on_terminal(plain, 80);
    assert_eq!(plain.lines().map(|line| line.chars().count()).max(), Some(80), "{plain}");
    assert!(!plain.contains('\x1b'));
}

#[test]
fn a_users_text_cannot_drive_the_terminal() {
    let yard = Yard::without_gpus();
    let id = yard.ok(&["submit", "--tag", "note=\x1b]0;x\x07", "--", "echo", "\x1b[2J\nline"]);
    yard.finished(id.trim());
    for arguments in [&["ls"][..], &["show", "1"], &["logs", "1"], &["submit", "--dry-run", "--", "echo", "\x1b[2J"]] {
        let mut command = yard.command(arguments);
        command.env("NO_COLOR", "1");
        let shown = on_terminal(command, 200);
        assert!(!shown.contains(['\x1b', '\x07']) && !shown.is_empty(), "{shown:?}");
    }
}

#[test]
fn a_dry_run_shows_flags_over_defaults_and_queues_nothing() {
    let yard = Yard::with_gpus(2);
    yard.configure("[defaults]\ngpus = 2\ntime_limit = '1h'\ntag = { lab = 'x' }");
    let shown = yard.ok(&["submit", "--dry-run", "--time-limit", "90m", "--", "sh", "my train.sh"]);
    assert!(shown.starts_with("# sh 'my train.sh'\n"), "{shown}");
    let spec: serde_json::Value = toml::from_str(&shown).unwrap();
    let expected = json!({
        "name": "train", "command": ["sh", "my train.sh"], "cwd": yard.work, "clean_env": false, "gpus": 2, "priority": 0,
        "time_limit": "1h30m", "stop_signal": "TERM", "grace": "30s", "retries": 0, "requeue": 0, "tag": {"lab": "x"},
    });
    assert_eq!(spec, expected);
    assert_eq!(yard.ids(&[]), [0; 0]);
}

#[test]
fn every_command_has_examples_in_its_help() {
    let yard = Yard::without_gpus();
    for command in ["submit", "run", "ls", "show", "logs", "wait", "cancel", "metrics", "artifacts", "gpus", "daemon"] {
        assert_contains(&yard.ok(&[command, "--help"]), &format!("Examples:\n  trainyard {command}"));
    }
    assert!(!yard.state().exists());
}
