//! Searches, early stops and budgets, with jobs that print curves.

use serde_json::{Value, json};

use crate::yard::{Lab, Yard, assert_contains, outcome, text, words};

/// Prints a validation loss of `{{level}}` in each of ten epochs. Any level but 1 then waits to be stopped, and saves.
pub(crate) const TRAINING: &str = r#"trap 'echo {{level}} >{{output_dir}}/model.pt; exit 0' TERM
    for e in 1 2 3 4 5; do echo "Epoch $e/10 loss 0.5 val_loss {{level}}"; done
    [ {{level}} = 1 ] || while sleep .1; do :; done
    for e in 6 7 8 9 10; do echo "Epoch $e/10 loss 0.5 val_loss {{level}}"; done; echo 1 >{{output_dir}}/model.pt"#;
pub(crate) const STOPPING: &str = "--name tune --sweep level=1,50,nan --max-running 1 --goal min:val_loss --early-stop";

pub(crate) fn assert_losers_are_stopped(yard: &Yard) {
    yard.ok(&["wait", "@tune"]);
    let jobs = ["1", "2", "3"].map(|id| yard.job(id));
    assert_eq!(jobs.each_ref().map(outcome), ["succeeded 0", "stopped_early 0", "stopped_early 0"]);
    assert_eq!([&jobs[1], &jobs[2]].map(|job| text(&job["stopped_early"]["kind"])), ["outranked", "diverged"]);
    assert_contains(text(&jobs[1]["stopped_early"]["summary"]), "job 1 had 1");
}

#[test]
fn losers_are_stopped_with_their_grace_and_keep_their_files() {
    let yard = Yard::with_gpus(1);
    yard.submit(&words(STOPPING), TRAINING);
    assert_losers_are_stopped(&yard);
    assert_eq!(yard.bash("$TY get 2 model.pt --to got >/dev/null; cat got/model.pt").ok(), "50\n");
    assert_eq!(yard.ids(&["--state", "stopped_early"]), [2, 3]);
    assert_contains(&yard.ok(&["show", "3"]), "val_loss was nan at 50% of its run");

    let rerun = yard.ok(&["rerun", "1"]);
    assert_eq!(yard.finished(rerun.trim())["spec"]["early_stop"], Value::Null);
}

#[test]
fn losers_are_stopped_on_the_nodes_of_a_lab() {
    let lab = Lab::new();
    let _node = lab.join("a", 1, &[]);
    lab.submit(&lab.anywhere(&words(STOPPING)), TRAINING);
    assert_losers_are_stopped(&lab);
}

#[test]
fn a_goal_that_never_appears_stops_nothing_and_the_job_says_which_names_did() {
    let yard = Yard::with_gpus(2);
    let line = "echo Epoch 1/10 loss nan val_loss {{index}}; until [ -e go ]; do sleep .1; done";
    yard.submit(&words("--array 1-2 --goal max:accuracy --early-stop"), line);
    let job = yard.until_warnings("2", &["loss_not_finite", "goal_missing"]);
    assert_contains(text(&job["warnings"][1]["summary"]), "accuracy has not appeared");
    assert_contains(text(&job["warnings"][1]["summary"]), "it has val_loss, loss");
    yard.bash("touch go").ok();
    assert_eq!(["1", "2"].map(|id| outcome(&yard.finished(id))), ["succeeded 0"; 2]);
}

#[test]
fn a_search_in_a_job_file_fills_typed_parameters_and_setting_them_runs_it_once() {
    let yard = Yard::with_gpus(2);
    yard.write(
        "tune.toml",
        r#"name = "tune"
        shell = "echo {{lr}} {{bs}}"
        trials = 4
        goal = "min:loss"
        params = { lr = { type = "float", max = 1, default = 0.5 }, bs = { type = "int" } }
        search = { bs = [16, 32] }"#,
    );
    yard.ok(&["submit", "-f", "tune.toml", "--search", "lr=log(1e-5, 1e-1)"]);
    for id in ["1", "2", "3", "4"] {
        let output = yard.output(id);
        let params = &yard.job(id)["spec"]["params"];
        assert_eq!(output, format!("{} {}\n", text(&params["lr"]), text(&params["bs"])));
        assert!((1e-5..=1e-1).contains(&text(&params["lr"]).parse::<f64>().unwrap()), "{params}");
        assert!(["16", "32"].contains(&text(&params["bs"])), "{params}");
    }
    assert_eq!(yard.output(yard.ok(&words("submit -f tune.toml --set bs=8")).trim()), "0.5 8\n");
}

#[test]
fn a_search_runs_the_configs_of_its_submit() {
    let yard = Yard::with_gpus(1);
    yard.bash("echo a: 1 >a.yaml; echo b: 1 >b.yaml").ok();
    yard.ok(&words("submit --hold --search c=choice(a.yaml,b.yaml) --trials 2 --name s -- cat {{c}}"));
    yard.bash("echo edited | tee a.yaml b.yaml; $TY release @s").ok();
    let mut outputs = ["1", "2"].map(|id| yard.output(id));
    outputs.sort();
    assert_eq!(outputs, ["a: 1\n", "b: 1\n"]);
}

#[test]
fn a_spent_budget_leaves_the_rest_unstarted_and_is_no_failure() {
    let yard = Yard::with_gpus(1);
    yard.submit(&words("--name b --array 1-3 --budget 1s"), "until [ -e go ]; do sleep .1; done");
    assert_eq!(yard.until_state("3", "stopped_early")["stopped_early"]["kind"], json!("budget"));
    yard.bash("touch go; $TY wait @b").ok();
    assert_eq!(yard.job("1")["state"], "succeeded");
}

#[test]
fn a_search_that_cannot_work_is_refused_and_queues_nothing() {
    let yard = Yard::with_gpus(1);
    for (flags, cause) in [
        ("--search lr=normal(0,1) --trials 2", "no distribution"),
        ("--search lr=uniform(1,0) --trials 2", "the range is empty"),
        ("--search lr=int(1,9)", "is required with search"),
        ("--search lr=int(1,9) --search bs=int(1,9) --trials 2", "never uses {{bs}}"),
        ("--search lr=int(1,9) --trials 2 --early-stop", "needs a goal"),
        ("--search lr=int(1,9) --trials 2 --goal val_loss", "expected min: or max:"),
        ("--set lr=1 --seed 3", "--set seed=N"),
    ] {
        let refusal = yard.run(&words(&format!("submit {flags} -- echo {{{{lr}}}}"))).fails(2);
        assert_contains(&refusal, cause);
    }
    assert!(yard.ids(&["--all"]).is_empty());
}

#[test]
fn a_retry_is_not_stopped_for_the_nan_that_the_attempt_before_it_died_of() {
    let yard = Yard::without_gpus();
    let script = r"[ $TRAINYARD_ATTEMPT = 1 ] && printf 'step 20/100 loss 1 val_loss nan' && exit 1
        echo started >started; until [ -e go ]; do sleep 0.05; done; echo 'step 100/100 loss 1 val_loss 0.5'";
    yard.write("t.sh", script);
    yard.ok(&words("submit --array 1-1 --retries 1 --goal min:val_loss --early-stop -- sh t.sh"));
    yard.written("started");
    assert_eq!(yard.job("1")["state"], "running");
    yard.write("go", "");
    assert_eq!(yard.finished("1")["state"], "succeeded");
}

#[test]
fn a_search_that_would_try_nothing_or_other_values_than_were_given_is_refused() {
    let yard = Yard::without_gpus();
    yard.write("job.toml", "command = ['true']\n[params.lr]\ntype = 'float'\ndefault = 1.0\n");
    let unused = yard.run(&words("submit --file job.toml --search lr=log(1e-5,1) --trials 2"));
    assert_contains(&unused.fails(2), "{{lr}}");
    let backslash = yard.run(&words(r"submit --search x=choice(b,a\) --trials 2 -- echo {{x}}"));
    assert_contains(&backslash.fails(2), "cannot end in a backslash");
}

#[test]
fn a_goal_that_prefers_the_highest_loss_is_questioned() {
    let yard = Yard::without_gpus();
    let remarks = |goal: &str| yard.run(&words(&format!("submit --dry-run --array 1-2 --goal {goal} -- true"))).stderr;
    assert_contains(&remarks("max:val_loss"), "did you mean min:val_loss?");
    assert!(!remarks("min:val_loss").contains("did you mean") && !remarks("max:drift").contains("did you mean"));
}
