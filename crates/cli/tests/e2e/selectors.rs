//! Picking the best job of a sweep, jobs by their tag, and a job for each run.

use serde_json::json;
use trainyard_scratch_postgres::Postgres;

use crate::yard::{Yard, assert_contains, outcome, words};

/// Waits for the file `go`, and then reports `{{x}}` as its loss. The run with 9 fails.
const TRAIN: &str = "until [ -e go ]; do sleep .02; done; echo model {{x}} >{{output_dir}}/model.pt; \
                     echo step 1/1 val_loss 0.{{x}}; [ {{x}} != 9 ]";

fn assert_a_pipeline_gets_the_winner_through_a_crash(yard: &Yard) {
    yard.submit(&words("--name tune --sweep x=5,2,9 --goal min:val_loss --tag study=x"), TRAIN);
    let export = yard.submit(&words("--input model=best@tune:model.pt"), "cat {{model}}");
    let each =
        yard.submit(&words("--name eval --each model=tag:study=x:*.pt"), "cat {{model}}; echo acc 0.{{source.x}}");
    assert_eq!(each, "5\n6\n7");
    assert_contains(&yard.run(&words("show best@tune")).fails(1), "none of the sweep's jobs has succeeded yet");
    yard.kill_daemon();
    yard.ok(&words("daemon start"));

    let wait = yard.start(&words("wait best@tune"));
    yard.write("go", "");
    let waited = wait.finish();
    assert_eq!(waited.code, Some(0));
    assert_contains(&waited.stderr, "job 2 (tune) succeeded");
    assert_eq!([yard.output(&export), yard.output("5")], ["model 2\n", "model 5\nacc 0.5\n"]);
    assert_contains(&yard.ok(&["show", "#4"]), "job 2 was the best of 1-3");
    assert_contains(&yard.run(&words("wait @eval")).fails(1), "job 3 failed, so this one will not run");
}

#[test]
fn a_pipeline_that_is_queued_at_once_gets_the_winner_and_evaluates_each_run() {
    let yard = Yard::without_gpus();
    assert_a_pipeline_gets_the_winner_through_a_crash(&yard);
    yard.ok(&words("get best@tune --to model"));
    assert_eq!(yard.written("model/model.pt").trim(), "model 2");
    let compared = yard.json(&words("compare 5-6 --sort source.job"));
    assert_eq!(compared[0]["params"], json!({ "source.job": "1", "source.x": "5" }));
    assert_eq!(yard.output(&yard.rerun(&["6"])), "model 2\nacc 0.2\n");

    assert_contains(&yard.run(&words("logs tag:study=x")).fails(2), "tag:study=x names several jobs");
    assert_contains(&yard.http_text("GET /compare?jobs=best@tune+3", "").1, "/jobs/2");
    assert_eq!(yard.json(&words("prune --dry-run tag:study=x 4-8"))["jobs"].as_array().unwrap().len(), 8);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pipeline_gets_the_winner_on_postgres() {
    let postgres = Postgres::create();
    let yard = Yard::without_gpus().with(&[("TRAINYARD_DATABASE", &postgres.database("lab"))]);
    assert_a_pipeline_gets_the_winner_through_a_crash(&yard);
}

#[test]
fn waiting_for_the_best_of_a_sweep_that_has_none_fails_with_the_reason() {
    let yard = Yard::without_gpus();
    yard.submit(&words("--name tune --array 1-2 --goal max:bleu --hold"), "echo step 1/1 loss 1");
    let waiting = yard.submit(&words("--after best@tune"), "true");
    yard.ok(&words("release @tune"));
    assert_contains(&yard.run(&words("wait best@tune")).fails(1), "the goal bleu has never appeared");
    assert_contains(&yard.run(&["wait", &waiting]).fails(1), "cancelled: the sweep 1-2 has no best job");

    yard.submit(&words("--name plain --array 1-2 --hold"), "true");
    assert_contains(&yard.run(&words("wait best@plain")).fails(125), "@plain has no goal");
}

#[test]
fn a_run_that_was_stopped_early_is_evaluated_only_if_it_has_the_file() {
    let yard = Yard::without_gpus();
    let diverge = "[ {{index}} = 2 ] || echo saved >{{output_dir}}/model.pt; echo step 1/9 val_loss 0.5; \
                   for step in 2 3 4 5; do echo step $step/9 val_loss nan; done; sleep 600";
    yard.submit(&words("--name tune --array 1-2 --goal min:val_loss --early-stop"), diverge);
    yard.submit(&words("--name eval --each model=@tune:model.pt"), "cat {{model}}");
    let waited = yard.run(&words("wait @eval"));
    assert_contains(&waited.stderr, "job 2 was stopped early, and has not written model.pt");
    assert_eq!((waited.code, outcome(&yard.job("4")).as_str()), (Some(0), "stopped_early null"));
    assert_eq!(yard.output("3"), "saved\n");

    let asked_for = yard.submit(&words("--input model=2:model.pt"), "cat {{model}}");
    assert_eq!(outcome(&yard.finished(&asked_for)), "failed input null");
}

#[test]
fn a_rerun_leaves_the_name_to_its_sweep() {
    let yard = Yard::without_gpus();
    let sweep = words("--name tune --array 1-2 --unique");
    yard.submit(&sweep, "sleep 600");
    assert_eq!([yard.rerun(&["1"]), yard.rerun(&["3"])], ["3", "4"]);
    assert_eq!(yard.ids(&["@tune"]), [1, 2]);
    yard.ok(&words("cancel @tune"));
    yard.run(&words("wait @tune"));
    assert_eq!(yard.submit(&sweep, "true"), "5\n6");

    let single = yard.submit(&words("--name single"), "true");
    assert_eq!((yard.rerun(&[&single]), yard.ids(&["@single"])), ("8".to_owned(), vec![8]));
}

#[test]
fn a_job_of_each_never_runs_without_the_value_of_its_source() {
    let yard = Yard::without_gpus();
    let long = "x".repeat(210);
    yard.submit(&["--name", "s", "--sweep", &format!("x=a,{long}")], "echo {{x}} >{{output_dir}}/model");
    yard.ok(&words("wait @s"));
    yard.ok(&words("submit --hold --each m=@s:model -- echo {{m}} x={{source.x}}"));
    yard.ok(&words("cancel 3"));
    yard.ok(&words("release 4"));
    assert_contains(&yard.finished("4")["failure"]["summary"].to_string(), "no value for {{source.x}}");
    yard.ok(&words("rerun 3"));
    assert!(yard.output("5").ends_with(" x=a\n"));
}
