//! The key `trainer`: where its keys come from, and what a submit says without it. `pytorch::profiles` has real trainers.

use std::collections::BTreeSet;

use serde_json::json;

use crate::yard::{Yard, assert_contains, text, words};

const OWN_PROFILE: &str = r#"
description = "our lab's loop"
looks_like = ["lab_loop"]
checkpoint = "state-*"
resume_arg = ["--from={{checkpoint}}"]
stop_signal = "USR1"
grace = "2m"
"#;

#[test]
fn a_profile_of_ones_own_resumes_a_job_and_lies_between_its_flags_and_the_defaults() {
    let yard = Yard::with_gpus(1);
    yard.configure("[defaults]\nstop_signal = 'INT'\nretries = 1");
    yard.write("../home/trainers/lab.toml", format!("\u{feff}{}", OWN_PROFILE.replace('\n', "\r\n")));
    yard.write("train.sh", r#"echo "got $*"; echo 1 > state-1; [ "$TRAINYARD_ATTEMPT" = 2 ]"#);
    let id = yard.ok(&words("submit --trainer lab --grace 7s -- sh train.sh")).trim().to_owned();

    let job = yard.finished(&id);
    assert_eq!(json!([job["state"], job["warnings"]]), json!(["succeeded", []]));
    assert_contains(&yard.ok(&["logs", &id]), &format!("got --from={}", text(&job["resumed_from"])));
    let shown = yard.ok(&["show", &id]);
    assert_contains(&shown, "USR1, then KILL after 7s");
    assert!(shown.lines().any(|line| words(line) == ["trainer", "lab"]), "{shown}");
}

#[test]
fn an_unknown_trainer_and_a_faulty_profile_are_refused_with_their_cause() {
    let yard = Yard::with_gpus(1);
    let refusal = |name| yard.run(&["submit", "--trainer", name, "--", "true"]).fails(2);
    assert_contains(&refusal("lighting"), "did you mean lightning?");
    assert_contains(&refusal("../config"), "unknown trainer");

    yard.write("../home/trainers/hf.toml", "gpus = 8\nlooks_like = ['(']\ngrace = 'soon'");
    let problems = refusal("hf");
    for problem in
        ["hf.toml:1:1: gpus", "hf.toml:2:1: looks_like: bad regex", "hf.toml:3:1: grace", "hf.toml: checkpoint"]
    {
        assert_contains(&problems, problem);
    }
}

#[test]
fn an_empty_name_opts_out_of_the_default_trainer() {
    let yard = Yard::with_gpus(1);
    yard.configure("[defaults]\ntrainer = 'hf'");
    let checkpoint = |flags: &[&str]| yard.job(&yard.submit(flags, "true"))["spec"]["checkpoint"].clone();
    assert_eq!([checkpoint(&[]), checkpoint(&["--trainer", ""])], [json!("checkpoint-*"), json!(null)]);
}

#[test]
fn a_submit_with_a_time_limit_names_the_flag_that_would_let_it_resume() {
    let yard = Yard::with_gpus(1);
    yard.write("../home/trainers/lab.toml", OWN_PROFILE);
    yard.write("tune.py", "from transformers import Trainer, TrainingArguments");
    yard.write("ours.py", "import lab_loop");
    yard.write("plain.py", "import torch");
    let remarks = |line: &str| yard.run(&words(&format!("submit --dry-run {line}"))).stderr;

    assert_contains(&remarks("--time-limit 1h -- python3 tune.py"), "with --trainer hf --requeue N it would go on");
    assert_contains(
        &remarks("--time-limit 1h --requeue 2 -- python3 ours.py"),
        "our lab's loop; with --trainer lab it",
    );
    for line in [
        "-- python3 tune.py",
        "--time-limit 1h -- python3 plain.py",
        "--time-limit 1h --trainer hf -- python3 tune.py",
        "--time-limit 1h --checkpoint last.pt -- python3 tune.py",
    ] {
        assert!(!remarks(line).contains("with --trainer"), "{line}");
    }
}

#[test]
fn a_checkpoint_that_no_trainer_has_taken_is_not_passed_off_as_a_resume() {
    let yard = Yard::with_gpus(1);
    let line = r#"echo 1 > checkpoint-$TRAINYARD_ATTEMPT; [ "$TRAINYARD_ATTEMPT" = 2 ]"#;
    let job = yard.finished(&yard.submit(&words("--trainer hf --retries 1"), line));
    assert_eq!(json!([job["state"], job["warnings"][0]["kind"]]), json!(["succeeded", "not_resumed"]));
    assert_contains(text(&job["warnings"][0]["summary"]), "no training has taken");
}

#[test]
fn a_training_is_known_again_by_its_place_in_the_program() {
    let yard = Yard::with_gpus(1);
    let script = include_str!("../scripts/training_ids.py");
    let ids = |script: &str, arguments: &str| {
        yard.write("train.py", script);
        let id = yard.submit(&words("--trainer hf"), &format!("python3 train.py {arguments}"));
        yard.finished(&id);
        yard.ok(&["logs", &id]).lines().map(str::to_owned).collect::<Vec<_>>()
    };
    let first = ids(script, "--fold 1 --out runs/2027-01-01_10-00-00");
    let (known, unknown) = first.split_at(8);
    assert_eq!(unknown, ["unknown None"; 2]);
    assert_eq!(known.iter().map(|line| words(line)[1]).collect::<BTreeSet<_>>().len(), 8, "{first:?}");

    // Only the one whose settings are drawn in a loop is another training in the next attempt.
    let next = ids(&format!("# edited\n{script}"), "--fold 1 --out runs/2027-01-02_11-30-00");
    assert_eq!(next[..7], first[..7]);
    assert_ne!(next[7], first[7]);
    assert_ne!(ids(script, "--fold 2 --out runs/2027-01-01_10-00-00")[0], first[0]);
}

/// Returns what the trainings of the second attempt say. The first training fails at `fail_at`.
fn second_attempt(flags: &str, fail_at: &str, line: &str) -> String {
    let yard = Yard::with_gpus(1);
    yard.write("train.py", include_str!("../scripts/ledger_training.py"));
    yard.write(
        "one.sh",
        "# Runs train.py.\nfor name in a b; do :; done\nexport SEED=$RANDOM.$TRAINYARD_ATTEMPT\npython3 train.py",
    );
    yard.write("fail-at", fail_at);
    let id = yard.submit(&words(format!("--trainer hf --retries 1 {flags}").trim()), line);
    assert_eq!(yard.finished(&id)["attempt"], 2);
    yard.ok(&["logs", &id, "--attempt", "2"])
}

#[test]
fn a_variable_that_only_sounds_like_a_launchers_tells_folds_apart() {
    for name in ["DATA_PATH", "SIZE", "RANK", "TEMP"] {
        let line = format!(
            "for f in a b; do [ -e done-$f ] && continue; {name}=$f python3 train.py; touch done-$f; [ $f = b ] || exit; done"
        );
        let log = second_attempt(&format!("--env FOLD_VARIABLE={name}"), "", &line);
        assert_contains(&log, "fold [b] has the weights of [b] at step 0");
    }
}

#[test]
fn a_lone_training_goes_on_whatever_its_shell_computes_anew() {
    for line in ["bash one.sh", "python3 train.py --accumulate $((2 * TRAINYARD_ATTEMPT))"] {
        assert_contains(&second_attempt("", ":2", line), "at step 2");
    }
    let line =
        r#"export STARTED="$(date -d "+$TRAINYARD_ATTEMPT day")"; for f in a; do FOLD=$f python3 train.py; done"#;
    assert_contains(&second_attempt("", "a:2", line), "at step 2");
}

#[test]
fn the_next_fold_never_takes_the_weights_of_one_that_was_cut_short() {
    for line in [
        "for f in a b; do [ -e seen-$f ] && continue; touch seen-$f; FOLD=$f bash one.sh || exit; done",
        "[ -e seen ] || { touch seen; FOLD=a python3 train.py; exit; }; FOLD=b python3 train.py",
        "f=a; [ -e seen ] && f=b; touch seen; FOLD=$f python3 train.py",
    ] {
        assert_contains(&second_attempt("", "a:2", line), "fold [b] has the weights of [b] at step 0");
    }
    // One place starts both, and the first has finished.
    let line = "FOLD=$(cat next || echo a) python3 train.py; [ -e next ] || { echo b >next; exit 1; }";
    assert_contains(&second_attempt("", "", line), "fold [b] has the weights of [b] at step 0");
}
