//! Jobs side by side.

use serde_json::json;

use crate::commands::on_terminal;
use crate::yard::{Yard, assert_contains, words};

const TRAIN: &str = r#"for row in "1 9 0.1" "2 $2 0.$2" "3 5 0.2"; do
    printf '{"step": %s, "loss": %s, "acc": %s}\n' $row >>"$TRAINYARD_METRICS_FILE"; done"#;

#[test]
fn a_sweep_shows_what_differs_beside_the_last_and_best_of_each_metric() {
    let yard = Yard::without_gpus();
    std::fs::write(yard.work.join("t.sh"), TRAIN).unwrap();
    yard.ok(&words("submit --sweep k=4,3,7 --set same=x -- sh t.sh --k {{k}} {{same}}"));
    yard.ok(&["wait", "@t"]);
    assert_eq!(
        yard.ok(&["compare", "@t"]),
        "ID  STATE      k  loss  best  acc  best\n\
         2   succeeded  3  5     3     0.2  0.3\n\
         1   succeeded  4  5     4     0.2  0.4\n\
         3   succeeded  7  5     5     0.2  0.7\n"
    );
    let order = |flags: &str| {
        let runs = yard.json(&words(&format!("compare 1-3 {flags}")));
        runs.as_array().unwrap().iter().map(|run| run["id"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(order("--sort acc --lowest acc"), [1, 2, 3]);
    assert_eq!(["--sort acc", "--sort k", "--sort loss --highest loss"].map(order), [[3, 1, 2], [2, 1, 3], [1, 2, 3]]);
    assert_eq!(yard.json(&words("compare 1-2"))[0]["metrics"]["acc"], json!({"last": 0.2, "best": 0.3}));
    assert_contains(&yard.run(&words("compare @t --sort ac")).fails(2), "they have acc, loss");
    assert!(!on_terminal(yard.command(&["compare", "@t"]), 30).contains("acc"));
}

#[test]
fn single_jobs_differ_by_their_options_and_the_csv_holds_no_formula() {
    let yard = Yard::without_gpus();
    std::fs::write(yard.work.join("t.sh"), TRAIN).unwrap();
    yard.ok(&words("run --name =cmd() -- sh t.sh --k 4 --note=@SUM(1,2) --shift -1"));
    yard.ok(&words("run --tag by=+x -- sh t.sh --k 3 --amp"));
    yard.submit(&["--hold", "--name", "a\"b"], "sh u.sh");
    assert_eq!(
        yard.ok(&words("compare 1-3 --csv")),
        "id,name,state,amp,arg1,by,k,note,shift,loss_last,loss_best,acc_last,acc_best\n\
         2,t,succeeded,true,t.sh,'+x,3,,,5.0,3.0,0.2,0.3\n\
         1,'=cmd(),succeeded,,t.sh,,4,\"'@SUM(1,2)\",-1,5.0,4.0,0.2,0.4\n\
         3,\"a\"\"b\",queued,,u.sh,,,,,,,,\n"
    );
}

#[test]
fn a_run_that_has_diverged_comes_last_and_a_logged_parameter_is_no_result() {
    let yard = Yard::without_gpus();
    let line =
        "echo step 1/2 loss=0.{{lr}} lr={{lr}}; echo step 2/2 loss=$([ {{lr}} = 1 ] && echo nan || echo 0.9) lr={{lr}}";
    yard.ok(&["submit", "--sweep", "lr=1,2", "--shell", line]);
    yard.ok(&["wait", "1-2"]);
    assert_eq!(
        yard.ok(&words("compare 1-2")),
        "ID  STATE      lr  loss  best\n2   succeeded  2   0.9   0.2\n1   succeeded  1   nan   0.1\n"
    );
}

#[test]
fn a_metric_whose_direction_is_unknown_has_no_best() {
    let yard = Yard::without_gpus();
    let line =
        r#"echo '{"step": 1, "eval_f1": 0.'$1', "eval_runtime": '$1', "grad_norm": '$1'}' >>$TRAINYARD_METRICS_FILE"#;
    yard.write("t.sh", line);
    yard.ok(&words("submit --sweep k=1,2 -- sh t.sh {{k}}"));
    yard.ok(&["wait", "1-2"]);
    assert_eq!(
        yard.ok(&words("compare 1-2")),
        "ID  STATE      k  eval_f1  best  eval_runtime  grad_norm\n\
         1   succeeded  1  0.1      0.1   1             1\n\
         2   succeeded  2  0.2      0.2   2             2\n"
    );
    assert_contains(&yard.ok(&words("compare 1-2 --csv")), "grad_norm_best\n1,t,succeeded,1,0.1,0.1,1.0,,1.0,\n");
    assert_eq!(yard.http("POST /v1/compare", r#"{"jobs": ["1-2"]}"#).1["winners"], json!({"eval_f1": 2}));
    assert_eq!(yard.http_text("GET /compare?jobs=1-2", "").1.matches("<small>best</small>").count(), 1);

    let first = |flags: &str| {
        let job = yard.json(&words(&format!("compare 1-2 --sort grad_norm {flags}")))[0].take();
        json!([job["id"], job["metrics"]["grad_norm"]["best"]])
    };
    let expected = [json!([2, null]), json!([1, 1.0]), json!([2, 2.0])];
    assert_eq!(["", "--lowest grad_norm", "--highest grad_norm"].map(first), expected);
    assert_contains(&yard.run(&words("compare 1-2 --sort grad_norm")).stderr, "grad_norm has no known best");
}
