//! Which checkpoint a further attempt gets.

use crate::yard::{Yard, assert_contains, outcome, text, warning, words};

/// A line for bash that writes a zip, as torch.save does.
const SAVE: &str = "save() { python3 -m zipfile -c $1 /etc/passwd; sleep .02; };";

/// The path that the second attempt is given, if the first has run `line`.
#[track_caller]
fn resumed_from(yard: &Yard, glob: &str, line: &str) -> String {
    let line = format!("{SAVE} [ $TRAINYARD_ATTEMPT = 2 ] || {{ {line}; exit 1; }}; : \"$@\"");
    let id = yard.submit(&["--retries", "1", "--checkpoint", glob, "--resume-arg", "{{checkpoint}}"], &line);
    yard.output(&id);
    let path = text(&yard.job(&id)["resumed_from"]).to_owned();
    let folders = [yard.output_dir(&id), yard.work.clone()];
    folders.iter().fold(path, |path, folder| path.replace(&format!("{}/", folder.display()), ""))
}

#[test]
fn a_checkpoint_that_is_not_whole_is_passed_over_for_the_one_before() {
    let cases = [
        ("save 1.pt; save 2.pt", "2.pt"),
        ("save 1.pt; save 2.pt; truncate -s -9 2.pt", "1.pt"),
        ("save 1.pt; touch 2.pt", "1.pt"),
        ("save 1.pt; save 2.pt.tmp", "1.pt"),
        ("mkdir 9 10 11; save 9/m.pt; save 10/m.pt; touch 11/m.safetensors", "10"),
        ("mkdir 1 2; save 1/m.pt; save 1/optimizer.pt; save 2/m.pt", "1"),
        ("mkdir 1 2 3; save 1/m.pt; save 1/optimizer.pt; save 2/m.pt; save 3/m.pt", "1"),
        ("mkdir 0 1 2; save 0/m.pt; save 0/init.pt; save 1/m.pt; save 2/m.pt", "2"),
        ("mkdir 1 2; save 1/m.pt; save 2/m.pt; TRAINYARD_PRELOAD= sh -c 'echo { >2/eval.json'", "2"),
        ("mkdir 1 2; save 1/m.pt; save 2/m.pt; TRAINYARD_PRELOAD= cp 1/m.pt 2/other.pt", "1"),
        ("mkdir 1 2; save 1/m-1.pt; save 2/m-2.pt", "2"),
        ("mkdir 1 2; save 1/m.pt; save 2/m.pt; echo >2/checkpoint-is-incomplete.txt", "1"),
    ];
    std::thread::scope(|scope| {
        for (line, expected) in cases {
            scope.spawn(move || {
                let yard = Yard::with_gpus(1);
                assert_eq!(resumed_from(&yard, "*", line), expected, "{line}");
                assert_eq!(warning(&yard.job("1"), "older_checkpoint").is_empty(), expected.starts_with('2'), "{line}");
            });
        }
    });
}

#[test]
fn a_checkpoint_is_found_wherever_the_job_has_put_it() {
    let yard = Yard::with_gpus(1);
    let deep = |folder: &str| format!("mkdir -p {folder}/checkpoint-5; save {folder}/checkpoint-5/m.pt");
    assert_eq!(resumed_from(&yard, "checkpoint-*", &deep("runs/a")), "runs/a/checkpoint-5");
    assert_eq!(resumed_from(&yard, "checkpoint-*", &deep("{{output_dir}}/b")), "b/checkpoint-5");
    assert!(resumed_from(&yard, "checkpoint-*", &deep("../scratch")).ends_with("/scratch/checkpoint-5"));
    assert_eq!(resumed_from(&yard, "*.pt", "mkdir -p ~/.cache; save ~/.cache/pretrained.pt"), "");
}

#[test]
fn an_attempt_that_finds_no_checkpoint_says_so() {
    let yard = Yard::with_gpus(1);
    assert_eq!(resumed_from(&yard, "*.ckpt", "save model.pt"), "");
    let said =
        "attempt 2 starts from the beginning, with no checkpoint: the job has written nothing that matches *.ckpt";
    assert_eq!(warning(&yard.job("1"), "not_resumed"), said);
    assert_contains(&yard.ok(&["logs", "1"]), said);
    assert_eq!(resumed_from(&yard, "*.ckpt", "touch last.ckpt"), "");
    assert_contains(warning(&yard.job("2"), "not_resumed"), "last.ckpt is empty");
}

#[test]
fn a_resume_that_dies_before_a_step_gives_way_to_the_checkpoint_before() {
    let yard = Yard::with_gpus(2);
    let flags = words("--retries 2 --checkpoint c-* --resume-arg {{checkpoint}}");
    let first =
        "cd {{output_dir}}; [ $# = 1 ] || { echo good >c-1; sleep .02; echo bad >c-2; echo step 2/9 loss=1; exit 1; }";
    let unloadable = yard.submit(&flags, &format!(r#"{first}; echo resuming from step 2; grep good "$@""#));
    let unlucky =
        yard.submit(&flags, &format!(r#"{first}; echo step 3/9 loss=1; [ $TRAINYARD_ATTEMPT = 3 ]; exit $?; : "$@""#));
    yard.output(&unloadable);
    assert!(text(&yard.job(&unloadable)["resumed_from"]).ends_with("/c-1"));
    assert_contains(warning(&yard.job(&unloadable), "older_checkpoint"), "c-2 died at once");
    yard.output(&unlucky);
    assert!(text(&yard.job(&unlucky)["resumed_from"]).ends_with("/c-2"));
}

#[test]
fn a_job_that_saves_further_on_goes_on_whatever_its_log_says() {
    let yard = Yard::with_gpus(1);
    let line = r#"echo warm-up step 1 loss=9; echo $TRAINYARD_ATTEMPT >last.out; [ $TRAINYARD_ATTEMPT = 4 ] || sleep 1000; : "$@""#;
    let id = yard.submit(&words("--time-limit 1s --requeue 5 --checkpoint last.out --resume-arg {{checkpoint}}"), line);
    let job = yard.finished(&id);
    assert_eq!((outcome(&job).as_str(), &job["attempt"]), ("succeeded 0", &4.into()));
}

#[test]
fn the_best_weights_do_not_go_before_the_checkpoint_that_was_saved_with_them() {
    assert_eq!(resumed_from(&Yard::with_gpus(1), "*.pt", "save last.pt; save best.pt"), "last.pt");
}
