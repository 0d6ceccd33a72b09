//! The terminal view, in tmux.

use crate::sweep_reports::submit_race;
use crate::yard::{G, Terminal, Yard, assert_contains, is_alive, until, words};

const TOP: &str = r#""$TY" top"#;

#[test]
#[ignore = "needs tmux"]
fn it_shows_cards_curves_reasons_and_causes_and_follows_a_job() {
    let yard = Yard::with_gpus(1).altered(|cards| cards[0].utilization = 87);
    yard.finished(&yard.submit(&["--name", "broken"], "echo 'ValueError: no such split'; exit 1"));
    let train = "for n in $(seq 40); do echo step $n/100 loss=0.$((99 - 2 * n)); done; echo $$ >train.pid
        until [ -e train.go ]; do sleep .02; done; echo a later line; sleep 1000";
    yard.submit(&["--name", "train"], train);
    let pid = yard.pid("train.pid").cast_unsigned();
    yard.set_machine(|machine| machine.cards[0].processes = vec![(pid, 6 * G)]);
    yard.submit(&["--name", "next"], "true");

    let top = Terminal::new(&yard, TOP);
    top.until_row(&["87%", "6G / 24G", "job 2 (train)"]);
    top.until_row(&["2 train", "40%", "0.19", "█", "▁"]);
    top.until_row(&["3 next", "needs 1 GPU"]);
    top.until_row(&["1 broken", "failed", "no such split"]);

    top.press(&["Enter"]);
    top.until_row(&["loss", "0.19", "(1 of 1)"]);
    top.until_row(&["step 40/100 loss=0.19"]);
    yard.release("train");
    top.until_row(&["a later line"]);
    top.press(&["Home"]);
    top.until_row(&["step 1/100 loss=0.97"]);
    top.press(&["?"]);
    top.until_row(&["raise or lower its priority"]);

    top.press(&["Space"]);
    for (width, height, words) in [("200", "60", "step 1/100 loss"), ("20", "5", "This needs"), ("60", "12", "2 train")]
    {
        top.tmux(&["resize-window", "-x", width, "-y", height]);
        top.until_row(&[words]);
    }
}

#[test]
#[ignore = "needs tmux"]
fn its_keys_change_the_selected_job_and_a_cancel_is_asked_about() {
    let yard = Yard::with_gpus(1);
    yard.running("first", &[], "");
    yard.submit(&["--name", "second"], "sleep 1000");
    let top = Terminal::new(&yard, TOP);
    top.until_row(&["2 second"]);

    top.tmux(&["set-buffer", "accuracy", ";", "paste-buffer", "-p"]);
    top.press(&["j", "h"]);
    yard.until_waiting("2", "held");
    top.press(&["+", "+", "+", "-"]);
    top.until_row(&["2 second", "prio 2", "held"]);
    top.press(&["u"]);
    yard.until_waiting("2", "needs 1 GPU");
    assert_eq!(yard.job("2")["spec"]["priority"], 2);

    top.press(&["k", "c"]);
    top.until_row(&["Cancel job 1 (first)?"]);
    top.press(&["n", "h"]);
    top.until_row(&["job 1", "running"]);
    assert_eq!(yard.job("1")["state"], "running");
    top.press(&["c", "y"]);
    top.until_row(&["1 first", "cancelled"]);
    top.press(&["r"]);
    top.until_row(&["Rerun job 1 (first)?"]);
    top.press(&["y"]);
    top.until_row(&["3 first", "needs 1 GPU"]);

    top.press(&["/", "SEC", "Enter"]);
    top.until_gone("3 first");
    assert_contains(&top.screen(), "2 second");
    top.press(&["Escape"]);
    top.until_row(&["3 first"]);

    // A key that was meant for a job that has just gone does nothing to the next.
    yard.submit(&["--name", "fourth"], "true");
    top.press(&["/", "queued", "Enter"]);
    top.until_gone("2 second");
    yard.ok(&words("cancel 3"));
    top.until_gone("3 first");
    top.press(&["+", "j", "h"]);
    yard.until_waiting("4", "held");
    assert_eq!(yard.job("4")["spec"]["priority"], 0);
}

#[test]
#[ignore = "needs tmux"]
fn a_sweep_opens_from_any_of_its_jobs_with_its_leaders_and_charts() {
    let yard = Yard::without_gpus();
    submit_race(&yard);
    let top = Terminal::new(&yard, TOP);
    top.until_row(&["5 race"]);
    top.press(&["s"]);
    top.until_row(&["job 5 leads with a best val_loss of 0.15"]);
    top.until_row(&["val_loss by step", "best val_loss by k"]);
    top.until_row(&["GPU time:", "spent"]);
    let screen = top.until_row(&["2   2 succeeded", "0.2", "0.6", "k=b"]);
    assert_eq!(['◆', '●', '×'].map(|mark| screen.matches(mark).count()), [1, 2, 2], "{screen}");

    top.press(&["c"]);
    top.until_row(&["Cancel job 5?"]);
    top.press(&["y"]);
    top.until_row(&["job 2 won with a best val_loss of 0.2 (last 0.6)"]);
    top.until_row(&["0 running"]);
    top.press(&["Home"]);
    let is_curve = |c: char| ('\u{2801}'..='\u{28ff}').contains(&c);
    until("the curve of the cancelled job to be dim", || {
        let styled = top.tmux(&["capture-pane", "-pe"]);
        let mut is_dim = false;
        let mut is_coloured = false;
        styled.split("\x1b[").filter_map(|part| part.split_once('m')).find_map(|(codes, text)| {
            for code in codes.split(';') {
                is_dim = code == "2" || (is_dim && code != "0");
                is_coloured = code == "38" || (is_coloured && code != "0" && code != "39");
            }
            (is_dim && !is_coloured && text.contains(is_curve)).then_some(())
        })
    });
    top.press(&["End", "k"]);
    top.until_row(&["KeyError"]);
    top.press(&["Enter"]);
    top.until_row(&["3 race", "failed"]);
    top.press(&["Escape"]);
    for (width, height, words) in [("200", "60", "best val_loss by k"), ("60", "12", "job 2 won")] {
        top.tmux(&["resize-window", "-x", width, "-y", height]);
        top.until_row(&[words]);
    }
    top.press(&["Escape"]);
    top.until_row(&["nothing waits"]);
}

#[test]
#[ignore = "needs tmux"]
fn it_rides_out_a_restart_of_the_daemon_and_starts_none() {
    let yard = Yard::without_gpus();
    yard.running("train", &[], "");
    let top = Terminal::new(&yard, TOP);
    top.until_row(&["1 train", "running"]);
    yard.kill_daemon();
    assert_contains(&top.until_row(&["Reconnecting"]), "1 train");
    top.press(&["c", "y"]);
    top.until_gone("Enter open");
    assert_eq!(yard.run(&words("daemon status")).code, Some(1));

    yard.release("train");
    yard.ok(&words("daemon start"));
    assert!(!top.until_row(&["1 train", "succeeded"]).contains("Reconnecting"));
}

#[test]
#[ignore = "needs tmux"]
fn every_way_out_gives_the_terminal_back() {
    let yard = Yard::without_gpus();
    let line = r#"clear; stty -g >before; sh -c 'echo $$ >top.pid; exec "$TY" top'; echo "exit $?"; stty -g >after"#;
    let top = Terminal::new(&yard, "");
    let is_restored = || top.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]) == "0 1\n";
    for (way, code) in [("q", 0), ("C-c", 130), ("TERM", 143), ("HUP", 129)] {
        yard.write("after", "");
        top.type_line(line);
        top.until_row(&["nothing waits"]);
        assert!(!is_restored());
        match way {
            "q" | "C-c" => top.press(&[way]),
            signal => drop(yard.bash(&format!("kill -{signal} $(cat top.pid)")).ok()),
        }
        top.until_row(&[&format!("exit {code}")]);
        assert_eq!(yard.written("after"), yard.written("before"), "{way}");
        assert!(is_restored(), "{way}");
    }

    top.type_line(line);
    top.until_row(&["nothing waits"]);
    top.press(&["C-z"]);
    top.until_row(&["Stopped"]);
    assert!(is_restored());
    top.type_line("fg");
    top.until_row(&["nothing waits"]);
    let pid = yard.pid("top.pid");
    top.tmux(&["kill-server"]);
    until("it to end with its terminal", || (!is_alive(pid)).then_some(()));
    assert_contains(&yard.run(&["top"]).fails(2), "needs a terminal");
}

#[test]
#[ignore = "needs tmux"]
fn escapes_in_names_values_and_logs_do_nothing_to_the_terminal() {
    let yard = Yard::without_gpus();
    let escapes = "\x1b]2;taken\x07\x1b[2J\u{202e}";
    let line = r"printf 'RuntimeError: \033]2;taken\007a\302\2332Jb\n'; exit 1 # {{v}}";
    yard.finished(&yard.submit(&["--name", "<b>", "--set", &format!("v={escapes}")], line));
    let top = Terminal::new(&yard, TOP);
    top.tmux(&["resize-window", "-x", "200", "-y", "30"]);
    top.until_row(&["1 <b>", r"\u{1b}]2;taken", "RuntimeError: "]);
    top.press(&["Enter"]);
    top.until_row(&[r"\u{1b}[2J\u{202e}"]);
    until("the log", || top.screen().split_once("Log ─")?.1.contains("RuntimeError: a").then_some(()));
    assert!(!top.tmux(&["display", "-p", "#{pane_title}"]).contains("taken"));
}
