//! Bad input gets one clear line, and nothing is queued.

use std::fs;

use crate::yard::{Running, Yard, assert_contains};

#[track_caller]
fn assert_one_line(stderr: &str, words: &str) {
    assert_contains(stderr, words);
    assert!(stderr.starts_with("error: ") && stderr.lines().count() == 1, "{stderr}");
}

#[test]
fn a_bad_command_line_is_refused() {
    let yard = Yard::with_gpus(2);
    fs::write(yard.work.join("train.py"), "").unwrap();
    let cases: &[(&[&str], &str)] = &[
        (&["submit", "--", "pyhton", "x.py"], r#"program "pyhton" is not on PATH"#),
        (&["submit", "--", "echo hi > out.txt"], "a shell line needs --shell"),
        (&["submit", "--", "SEED=1", "true"], "set variables with --env"),
        (&["submit", "--", "train.py"], "write ./train.py"),
        (&["submit", "--", "./train.py"], "is not executable"),
        (&["submit", "--cwd", "nowhere", "--", "true"], "/work/nowhere does not exist"),
        (&["submit", "--cwd", "train.py", "--", "true"], "Not a directory"),
        (&["submit", "python", "train.py"], "the command goes after --"),
        (&["submit", "python", "train.py", "--lr", "3"], "after --"),
        (&["submit"], "nothing to run"),
        (&["submit", "--shell", "true", "--", "true"], "not both"),
        (&["submit", "--gpu", "1", "--", "true"], "'--gpus'"),
        (&["submit", "--gpus", "3", "--", "true"], "needs 3 GPUs, but this machine has only 2"),
        (&["submit", "--gpus", "-1", "--", "true"], "invalid value '-1' for '--gpus <N>'"),
        (&["submit", "--time-limit", "90", "--", "true"], "lacks a unit; write it like 90s"),
        (&["submit", "--gpus", "0,1", "--", "true"], "expected how many cards"),
        (&["submit", "--", "--gpus", "0", "true"], "flags go before the --"),
        (&["submit", "--", "cd", "x", "&&", "true"], "a shell line needs --shell"),
        (&["submit", "--grace", "-1s", "--", "true"], "is not a duration"),
        (&["submit", "--stop-signal", "HALT", "--", "true"], "is not a signal"),
        (&["submit", "--tag", "study", "--", "true"], "expected KEY=VALUE"),
        (&["submit", "--env", "UNSET", "--", "true"], "a variable that is set"),
        (&["submit", "--env", "CUDA_VISIBLE_DEVICES=1", "--", "true"], "ask for cards with gpus"),
        (&["submit", "--name", "a\nb", "--", "true"], "name: must be one line"),
        (&["submit", "--metric", "bleu=BLEU (\\d+", "--", "true"], "metric.bleu: bad regex: unclosed group"),
        (&["submit", "--expect", "a[", "--", "true"], "is a bad glob"),
        (&["submit", "--resume-arg", "--resume", "--", "true"], "needs checkpoint"),
        (&["submti"], "'submit'"),
        (&["show", "7"], "there is no job 7"),
        (&["show", "seven"], "a name is written @seven"),
        (&["logs", "@train"], r#"there is no job named "train""#),
        (&["cancel", "3-9"], "there is no job from 3 to 9"),
        (&["cancel", "9-3"], "did you mean 3-9?"),
        (&["ls", "7"], "there is no job 7"),
        (&["ls", "--state", "done"], "expected one of queued"),
        (&["wait"], "<JOBS>"),
        (&["daemon", "start", "--max-parallel", "0"], "at least 1"),
    ];
    for (arguments, words) in cases {
        assert_one_line(&yard.run(arguments).fails(2), words);
    }
    assert_one_line(&yard.bash(r#""$TY" submit -- echo $'\xff'"#).fails(2), "invalid UTF-8");
    assert_eq!(yard.ids(&["--all"]), [0; 0]);
}

#[test]
fn run_and_wait_keep_their_own_errors_apart_from_a_jobs_codes() {
    let yard = Yard::without_gpus();
    assert_one_line(&yard.run(&["run", "--", "pyhton"]).fails(125), "is not on PATH");
    assert_one_line(&yard.run(&["wait", "7"]).fails(125), "there is no job 7");
    assert_one_line(&yard.run(&["run", "--gpu", "1"]).fails(2), "'--gpus'");
}

#[test]
fn a_request_above_the_size_limit_is_refused_and_one_below_it_runs() {
    let yard = Yard::without_gpus();
    let submit = |arguments| {
        let mut command = yard.command(&["submit", "--", "sh", "-c", "echo $#", "sh"]);
        Running::start(command.args(vec!["x".repeat(100_000); arguments])).finish()
    };
    assert_one_line(&submit(11).fails(2), "above the limit of 1M");
    assert_eq!(submit(10).ok(), "1\n");
    assert_eq!(yard.output("1"), "10\n");
}

#[test]
fn a_bad_config_is_refused_with_its_file_and_key() {
    let yard = Yard::without_gpus();
    let cases = [
        ("foreign_vram = '12X'", r#"node.foreign_vram: "12X" is not a size; write it like 24G"#),
        ("[defaults]\ntimelimit = '1h'", "defaults.timelimit: unknown key (did you mean time_limit?)"),
        ("[defaults]\ngrace = 30", "defaults.grace: invalid type: integer `30`, expected a duration"),
        ("[defaults]\ngrace = 30s", "line 5: "),
    ];
    for (text, words) in cases {
        yard.configure(text);
        assert_one_line(&yard.run(&["submit", "--", "true"]).fails(2), &format!("config.toml: {words}"));
    }
    yard.configure("");
    assert_eq!(yard.ids(&[]), [0; 0]);
}

#[test]
fn one_unknown_id_cancels_nothing() {
    let yard = Yard::without_gpus();
    let id = yard.running("a", &[], "");
    assert_one_line(&yard.run(&["cancel", &id, "99"]).fails(2), "there is no job 99");
    assert_eq!(yard.job(&id)["state"], "running");
}

#[test]
fn a_slip_in_the_defaults_does_not_block_a_cancel() {
    let yard = Yard::without_gpus();
    let id = yard.running("a", &[], "");
    yard.configure("[defaults]\ngpu = 1");
    yard.ok(&["cancel", &id]);
    assert_eq!(yard.finished(&id)["state"], "cancelled");
}
