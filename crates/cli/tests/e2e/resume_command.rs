//! `resume`: a new job that goes on from another's checkpoint.

use serde_json::json;

use crate::yard::{Yard, assert_contains, outcome, text, warning, words};

/// Saves after every other step, keeps only the latest save, and rewrites `best.txt` in place.
const TRAIN: &str = r#"
folder=$1 steps=$2 loss=$3 done=$(cat "${4:-/dev/null}")
mkdir -p "$folder"
for step in $(seq $((done + 1)) 99); do
    echo "step $step/$steps loss=$loss"
    if [ $((step % 2)) = 0 ]; then
        rm -f "$folder"/save-*; echo $step >"$folder/save-$step"; echo "$loss at $step" >"$folder/best.txt"
    fi
    [ $step = $steps ] && exit $((step % 2))
done
"#;

/// The job fails at step 5, after its save of step 4.
fn failed_training(yard: &Yard, folder: &str, flags: &str) -> String {
    yard.write("train.sh", TRAIN);
    let line =
        format!("submit --set steps=5 --set loss=9 {flags} -- bash train.sh {folder} {{{{steps}}}} {{{{loss}}}}");
    let id = yard.ok(&words(&line)).trim().to_owned();
    assert_eq!(outcome(&yard.finished(&id)), "failed exit 1");
    id
}

const RESUMES: &str = "--checkpoint save-* --resume-arg {{checkpoint}}";

#[track_caller]
fn resume(yard: &Yard, arguments: &str) -> String {
    yard.ok(&words(&format!("resume {arguments}"))).trim().to_owned()
}

fn curve(yard: &Yard, id: &str) -> String {
    let points = yard.json(&["metrics", id])["loss"].take();
    let show = |point: &serde_json::Value| format!("{}:{}", point["step"], point["value"].as_f64().unwrap());
    points.as_array().unwrap().iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_chain_of_resumes_is_one_curve_and_leaves_each_job_as_it_was() {
    let yard = Yard::with_gpus(1);
    let first = failed_training(&yard, "{{output_dir}}/run", RESUMES);
    let files = || {
        yard.bash(&format!("cd {}; find . -type f | sort | xargs sha256sum", yard.output_dir(&first).display())).ok()
    };
    let before = (yard.job(&first), files());

    let second = resume(&yard, "1 --set steps=6 --set loss=5 --gpus 0");
    assert_eq!(yard.output(&second), "step 5/6 loss=5\nstep 6/6 loss=5\n");
    let third = resume(&yard, "2 --set steps=8 --set loss=1");
    assert_eq!(yard.output(&third), "step 7/8 loss=1\nstep 8/8 loss=1\n");

    assert_eq!((yard.job(&first), files()), before);
    assert_eq!(curve(&yard, &first), "1:9 2:9 3:9 4:9 5:9");
    assert_eq!(curve(&yard, &third), "1:9 2:9 3:9 4:9 5:5 6:5 7:1 8:1");
    assert!(yard.ok(&["show", &third]).lines().any(|line| words(line) == ["resume", "of", "2"]));
    assert_eq!(json!([yard.job(&third)["spec"]["gpus"], yard.job(&third)["warnings"]]), json!([0, []]));
}

#[test]
fn files_in_a_fixed_folder_stay_the_old_jobs_though_the_new_one_writes_over_them() {
    let yard = Yard::with_gpus(1);
    failed_training(&yard, "runs", &format!("{RESUMES} --artifact runs"));
    for loss in [5, 3] {
        let id = resume(&yard, &format!("1 --set steps=6 --set loss={loss}"));
        assert_eq!(yard.output(&id), format!("step 5/6 loss={loss}\nstep 6/6 loss={loss}\n"));
    }
    assert_eq!(yard.bash("ls runs; cat runs/best.txt").ok(), "best.txt\nsave-6\n3 at 6\n");

    yard.ok(&words("verify 1"));
    yard.ok(&words("get 1 --to old"));
    assert_eq!(yard.bash("cat old/runs/*").ok(), "9 at 4\n4\n");
    assert_eq!(yard.output(&yard.submit(&words("--input best=1:best.txt"), "cat {{best}}")), "9 at 4\n");
}

#[test]
fn a_resume_runs_the_old_code_unless_it_is_asked_for_the_new() {
    for flags in ["", "--snapshot"] {
        let yard = Yard::with_gpus(1);
        failed_training(&yard, "runs", &format!("{RESUMES} {flags}"));
        yard.write("train.sh", format!("echo edited{TRAIN}"));
        let steps = "step 5/6 loss=9\nstep 6/6 loss=9\n";
        assert_eq!(yard.output(&resume(&yard, "1 --set steps=6")), steps, "{flags}");
        assert_eq!(yard.output(&resume(&yard, "1 --set steps=6 --new-code")), format!("edited\n{steps}"), "{flags}");
    }
}

#[test]
fn a_resume_never_starts_from_nothing() {
    let yard = Yard::with_gpus(1);
    let first = failed_training(&yard, "{{output_dir}}", "");
    assert_contains(&yard.run(&words("resume 1")).fails(1), "job 1 has no way to take a checkpoint; add --trainer");
    let failure = |arguments: &str| {
        let job = yard.finished(&resume(&yard, arguments));
        assert_eq!(outcome(&job), "failed input null");
        text(&job["failure"]["summary"]).to_owned()
    };
    assert_contains(
        &failure("1 --checkpoint *.pt --resume-arg {{checkpoint}}"),
        "nothing that it has written matches *.pt",
    );

    // That job never started, so this one goes on from job 1 too.
    yard.bash(&format!("touch -d tomorrow {}/save-6", yard.output_dir(&first).display())).ok();
    let mended = resume(&yard, "2 --checkpoint save-* --set steps=6");
    assert_eq!(yard.output(&mended), "step 5/6 loss=9\nstep 6/6 loss=9\n");
    assert_contains(warning(&yard.job(&mended), "older_checkpoint"), "save-6 is empty");

    yard.ok(&words("prune 1 --only outputs"));
    assert_contains(&failure(&format!("1 {RESUMES}")), "may have been pruned");
}

#[test]
fn only_the_checkpoints_that_are_needed_come_along_and_no_final_result() {
    let yard = Yard::with_gpus(1);
    let line = r#"cd {{output_dir}}; [ $# = 1 ] && { ls; exit; }
        for step in 1 2; do echo x >save-$step; done; sleep .02; echo best: $PWD/save-1 >save-3; sleep .02; echo x >model; : "$@""#;
    yard.output(&yard.submit(&words(&format!("{RESUMES} --expect model")), line));
    let id = resume(&yard, "1");
    assert_eq!(outcome(&yard.finished(&id)), "failed missing_output 0");
    assert_eq!(yard.ok(&["logs", &id]), "save-1\nsave-3\n");
}

#[test]
fn a_training_is_known_again_with_other_parameters_and_not_with_other_code() {
    let yard = Yard::with_gpus(1);
    let script = include_str!("../scripts/ledger_training.py");
    yard.write("train.py", script);
    yard.write("fail-at", ":2");
    let line = "BS={{bs}} python3 train.py --lr={{lr}} --out {{output_dir}}/bs{{bs}} --seed 1 --run $TRAINYARD_JOB_ID";
    yard.finished(&yard.submit(&words("--trainer hf --set lr=1e-3 --set bs=1"), line));
    assert_contains(&yard.output(&resume(&yard, "1 --set lr=0.5 --set bs=16")), "at step 2");

    yard.write("train.py", script.replace("Training(None)", "Training([])"));
    let other = resume(&yard, "1 --new-code --retries 1");
    assert_eq!(yard.finished(&other)["state"], "failed");
    assert_contains(&yard.ok(&["logs", &other]), "cannot go on from job 1");
}

#[test]
fn folds_that_differ_only_in_a_variable_never_get_each_others_weights() {
    let yard = Yard::with_gpus(1);
    yard.write("train.py", include_str!("../scripts/ledger_training.py"));
    yard.write("fail-at", "2:1");
    // The first attempt ends between two folds, and the second within one.
    let line = "for fold in 1 2; do [ -e done-$fold ] && continue
        RUN=$(mktemp -u) FOLD=$fold python3 train.py --epochs {{epochs}} || exit; touch done-$fold; [ $fold = 2 ] || exit; done";
    let id = yard.submit(&words("--trainer hf --retries 1 --set epochs=1"), line);
    yard.finished(&id);
    assert_contains(&yard.ok(&["logs", &id]), "fold [2] has the weights of [2] at step 0");
    assert_contains(&yard.output(&resume(&yard, "1 --set epochs=2")), "fold [2] has the weights of [2] at step 1");
}

/// Saves twice before its last finite loss and once after, and then waits for its stop. A log has one time a second.
const DIVERGE: &str = r#"
[ $# = 2 ] && { echo "from $(cat "$2")"; exit; }
next_second() { local now=$(date +%s); while [ $(date +%s) = $now ]; do sleep .05; done; }
mkdir -p "$1"; cd "$1"
for step in 1 2; do echo $step >save-$step; done
until [ $(( $(date +%s%3N) - $(date -r save-2 +%s%3N) )) -gt 50 ]; do sleep .01; done
echo "step 3/99 loss=0.5"
next_second
echo nan >save-4
for step in $(seq 4 20); do echo "step $step/99 loss=nan"; done
sleep 1000 & wait
"#;

#[test]
fn a_diverged_job_goes_on_from_before_its_last_finite_loss_or_not_at_all() {
    let yard = Yard::with_gpus(2);
    yard.write("train.sh", DIVERGE);
    yard.write("late.sh", DIVERGE.replace("echo $step >save-$step", "touch save-2"));
    let ids = ["train.sh runs", "late.sh {{output_dir}}"]
        .map(|line| yard.ok(&words(&format!("submit --stop-on nan {RESUMES} -- bash {line}"))).trim().to_owned());
    for id in &ids {
        assert_eq!(yard.finished(id)["failure"]["kind"], "diverged");
    }
    let sound = resume(&yard, "1");
    assert_eq!(yard.output(&sound), "from 2\n");
    assert_contains(warning(&yard.job(&sound), "older_checkpoint"), "save-4 was saved after the last finite loss");

    let refused = yard.finished(&resume(&yard, "2"));
    assert_eq!(outcome(&refused), "failed input null");
    assert_contains(text(&refused["failure"]["summary"]), "`rerun 2` starts afresh, and `resume 2 --from NAME`");
    assert_eq!(yard.output(&resume(&yard, "2 --from save-4")), "from nan\n");
}

#[test]
fn an_earlier_checkpoint_can_be_chosen_though_a_resume_has_removed_its_original() {
    let yard = Yard::with_gpus(1);
    // A resume removes all saves, makes one, and fails its first attempt.
    yard.write(
        "train.sh",
        r#"[ $# = 0 ] && { mkdir runs; for step in 1 2 3; do echo $step >runs/save-$step; done; exit 1; }
        echo "from $(cat "$1")"; rm runs/*; echo 9 >runs/save-9; [ $TRAINYARD_ATTEMPT = 2 ]"#,
    );
    yard.finished(yard.ok(&words(&format!("submit {RESUMES} -- bash train.sh"))).trim());
    let starts = |arguments: &str| {
        let id = resume(&yard, arguments);
        yard.finished(&id);
        let attempts = yard.job(&id)["attempts"].take();
        let start = |attempt: &serde_json::Value| text(&attempt["resumed_from"]).rsplit('/').next().unwrap().to_owned();
        attempts.as_array().unwrap().iter().map(start).collect::<Vec<_>>()
    };
    assert_eq!(starts("1"), ["save-3"]);
    assert_eq!(starts("1 --from runs/save-1 --retries 1"), ["save-1", "save-9"]);
    assert_eq!(starts("3"), ["save-9", "save-9"]);
    assert_eq!(starts("1 --from save-[12]"), ["save-2"]);
    assert_eq!(starts("1 --checkpoint runs/save-1"), ["save-1"]);

    let refused = yard.finished(&resume(&yard, "1 --from save-9"));
    assert_contains(text(&refused["failure"]["summary"]), "its newest are save-3, save-2, save-1");
}

#[test]
fn a_copy_that_the_resume_has_not_changed_does_not_satisfy_expect() {
    let yard = Yard::with_gpus(1);
    yard.write(
        "train.sh",
        r#"cd $TRAINYARD_OUTPUT_DIR; [ $# = 0 ] && { echo old | tee model notes >save-1; exit 1; }
        [ -z "$WRITES" ] || echo new >model"#,
    );
    yard.finished(yard.ok(&words(&format!("submit {RESUMES} --expect model -- bash train.sh"))).trim());
    for arguments in ["1", "1 --env WRITES=1 --expect notes"] {
        let id = resume(&yard, arguments);
        let job = yard.finished(&id);
        assert_eq!(outcome(&job), "failed missing_output 0");
        assert_contains(text(&job["failure"]["summary"]), "is still the copy from the job that it resumes");
    }
    assert!(!yard.job("2")["outputs"].to_string().contains("model"));
    let job = yard.finished(&resume(&yard, "1 --env WRITES=1"));
    assert_eq!(job["state"], "succeeded");
    assert_contains(&job["outputs"].to_string(), "model");
}

#[test]
fn a_resume_cuts_every_metric_at_the_step_at_which_it_goes_on() {
    let yard = Yard::with_gpus(1);
    yard.write(
        "train.sh",
        r#"row() { echo "{\"step\": $1, \"$2\": $3}" >>$TRAINYARD_METRICS_FILE; }
        if [ $# = 0 ]; then
            echo 2 >save-2; for step in 1 2 3 4 5; do row $step loss 9; done
            row 5 val_loss 9; row 2 acc 9; row 4 acc 9; row 5 score 9; row 100 tokens 9; row 500 tokens 9; exit 1
        fi
        for step in 3 4 5; do row $step loss 1; done; row 5 val_loss 1"#,
    );
    yard.finished(yard.ok(&words(&format!("submit {RESUMES} -- bash train.sh"))).trim());
    let id = resume(&yard, "1");
    yard.finished(&id);
    let metrics = yard.json(&["metrics", &id]);
    let steps =
        |name: &str| json!(metrics[name].as_array().into_iter().flatten().map(|it| &it["step"]).collect::<Vec<_>>());
    assert_eq!(curve(&yard, &id), "1:9 2:9 3:1 4:1 5:1");
    // `tokens` has come far beyond the others, so its steps count something else.
    assert_eq!(json!(["val_loss", "acc", "score", "tokens"].map(steps)), json!([[5], [2], [], [100, 500]]));
}

#[test]
fn a_script_that_names_a_checkpoint_must_name_the_one_that_its_resume_was_given() {
    let yard = Yard::with_gpus(1);
    let script = include_str!("../scripts/ledger_training.py");
    yard.write("train.py", script);
    yard.write("fail-at", ":2");
    yard.finished(&yard.submit(&words("--trainer hf"), "python3 train.py"));
    yard.write("train.py", script.replace("Training(None)", "Training([])"));

    let other = resume(&yard, "1 --new-code --env NAMED=pretrained.ckpt");
    assert_eq!(yard.finished(&other)["state"], "failed");
    assert_contains(&yard.ok(&["logs", &other]), "cannot go on from job 1");
    assert_contains(&yard.output(&resume(&yard, "1 --new-code --env NAMED=fold/checkpoint-2")), "at step 2");
}
