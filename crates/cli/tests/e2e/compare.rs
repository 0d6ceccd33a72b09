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
        "id,name,state,amp,arg1,by,k,note,shift,loss_last,loss_best,acc_last,acc_best,ranked_by\n\
         2,t,succeeded,true,t.sh,'+x,3,,,5.0,3.0,0.2,0.3,loss_best\n\
         1,'=cmd(),succeeded,,t.sh,,4,\"'@SUM(1,2)\",-1,5.0,4.0,0.2,0.4,loss_best\n\
         3,\"a\"\"b\",queued,,u.sh,,,,,,,,,loss_best\n"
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
        "ID  STATE      lr  loss  best\n2   succeeded  2   0.9   0.2\n1   diverged   1   nan   0.1\n"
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

/// Two rates with three seeds each. The lower rate is the better, and its third seed fails with the best loss of all.
pub(crate) fn seeded_sweep() -> Yard {
    let yard = Yard::without_gpus();
    let script = r#"report() { echo '{"step": '$1', "loss": '$2', "val_acc": '$3'}' >>$TRAINYARD_METRICS_FILE; }
        report 1 9 0.1; [ $1$2 = 13 ] && report 2 0.01 0.99 && exit 1
        report 2 $1.$2 0.$((9 - $1))$2; report 3 $((5 - $1)).$2 0.5"#;
    yard.write("t.sh", script);
    yard.ok(&words("submit --sweep lr=1,2 --sweep seed=1,2,3 -- sh t.sh {{lr}} {{seed}}"));
    yard.run(&words("wait @t")).fails(1);
    yard
}

#[test]
fn every_format_says_which_value_ranks_and_a_failed_run_wins_in_none() {
    let yard = seeded_sweep();
    for (by, first) in [("best", 1), ("last", 4)] {
        let compare = |flags: &str| yard.run(&words(&format!("compare @t --by {by} {flags}")));
        let sentence = format!("Ranked by the {by} loss of each run, lowest first.");
        assert_contains(&compare("").stderr, &sentence);
        assert_contains(&compare("--format markdown").ok(), &sentence);
        assert_contains(&compare("--format latex").ok(), &sentence);
        assert_contains(&compare("--csv").ok(), &format!(",loss_{by}\n"));
        let jobs = yard.json(&words(&format!("compare @t --by {by}")));
        let seen = json!([jobs[0]["id"], jobs[0]["ranked_by"], jobs[0]["by"], jobs[5]["id"]]);
        assert_eq!(seen, json!([first, "loss", by, 3]));

        let page = yard.http_text(&format!("GET /compare?jobs=1-6&by={by}"), "").1;
        assert_contains(&page, &sentence);
        let row = |id| page.split(&format!("contender-{id}")).nth(1).unwrap().split("</tr>").next().unwrap();
        assert!(row(first).contains("winner") && !row(3).contains("winner"), "{page}");
    }
}

#[test]
fn means_over_seeds_come_in_every_format_with_their_spread_and_count() {
    let yard = seeded_sweep();
    let compare = |flags: &str| yard.ok(&words(&format!("compare @t --mean-over seed {flags}")));
    assert_eq!(
        compare("--metrics loss"),
        "JOBS  RUNS               lr  loss          best\n\
         4-6   3                  2   3.2 ± 0.1     2.2 ± 0.1\n\
         1-3   2 of 3 (1 failed)  1   4.15 ± 0.071  1.15 ± 0.071\n"
    );
    assert_eq!(
        compare("--metrics val_acc,loss --format markdown").split("\n\n").next().unwrap(),
        "| lr  | Runs              |    val_acc (best) ↑ |     loss (best) ↓ |\n\
         | --- | ----------------- | ------------------: | ----------------: |\n\
         | 2   | 3                 | **0.7200 ± 0.0100** | **2.200 ± 0.100** |\n\
         | 1   | 2 of 3 (1 failed) |     0.8150 ± 0.0071 |     1.150 ± 0.071 |"
    );
    let latex = compare("--by last --format latex");
    assert_contains(&latex, r"val\_acc (last) $\uparrow$ \\");
    assert_contains(&latex, r"& {\boldmath $3.200 \pm 0.100$} &");

    let csv = compare("--metrics val_acc --csv");
    assert!(csv.starts_with("jobs,name,runs,left_out,lr,val_acc_last,val_acc_last_std,val_acc_last_count,"), "{csv}");
    assert_contains(&csv, "\n1-3,t,2,1,1,0.5,0.0,2,0.81");
    let group = yard.json(&words("compare @t --mean-over seed,lr"))[0].take();
    assert_eq!([&group["counted"], &group["left_out"]], [&json!([1, 2, 4, 5, 6]), &json!({"failed": 1})]);
    assert_contains(&yard.run(&words("compare @t --mean-over sed")).fails(2), "they differ in lr, seed");
}

#[test]
fn single_jobs_share_a_mean_only_if_they_share_their_name() {
    let yard = Yard::without_gpus();
    yard.write("t.sh", TRAIN);
    for (name, seed) in [("a", 1), ("b", 2), ("a", 3)] {
        yard.ok(&words(&format!("run --name {name} -- sh t.sh --seed {seed}")));
    }
    let groups = |over: &str| {
        let all = yard.json(&words(&format!("compare 1-3 --mean-over {over}")));
        json!(all.as_array().unwrap().iter().map(|group| &group["jobs"]).collect::<Vec<_>>())
    };
    assert_eq!(["seed", "seed,name"].map(groups), [json!([[1, 3], [2]]), json!([[1, 2, 3]])]);
    assert_contains(
        &yard.run(&words("compare 1-2 --mean-over seed")).stderr,
        "no two of these jobs differ only in seed",
    );
}

#[test]
fn a_search_shows_its_draws_and_is_ranked_by_its_goal_also_without_its_logs() {
    let yard = Yard::without_gpus();
    yard.write("t.sh", r#"echo '{"step": 1, "loss": '$1', "Drift": '$1'}' >>$TRAINYARD_METRICS_FILE"#);
    yard.ok(&words("submit --hold --search x=uniform(1,2) --trials 4 --goal max:drift -- sh t.sh {{x}}"));
    assert_eq!(yard.json(&words("compare @t"))[0]["params"], json!({}));
    yard.ok(&words("release @t"));
    yard.ok(&words("wait @t"));
    let draws = || {
        let jobs = yard.json(&words("compare @t"));
        let drawn = |job: &serde_json::Value| job["params"]["x"].as_str().unwrap().parse::<f64>().unwrap();
        jobs.as_array().unwrap().iter().map(drawn).collect::<Vec<_>>()
    };
    let ranked = draws();
    assert!(ranked.is_sorted_by(|a, b| a >= b) && ranked[0] > ranked[3], "{ranked:?}");
    yard.ok(&words("prune @t --only logs"));
    assert_eq!(draws(), ranked);
}

#[test]
fn no_mean_mixes_jobs_that_differ_in_code_a_hidden_variable_or_a_repeated_option() {
    let yard = Yard::without_gpus();
    yard.write("t.sh", TRAIN);
    let seeds = |flags: &str, options: &str| {
        yard.ok(&words(&format!("submit --sweep seed=1,2 {flags} -- sh t.sh --seed {{{{seed}}}} {options}")));
    };
    seeds("--env LR=0.125", "--set a=1 --set b=0");
    seeds("--env LR=0.875", "--set a=1 --set b=0");
    seeds("--env LR=0.125", "--set a=2 --set b=0");
    yard.write("t.sh", format!("{TRAIN}; true"));
    seeds("--env LR=0.125", "--set a=1 --set b=0");
    yard.ok(&words("wait 1-8"));
    let groups = |over: &str| yard.json(&words(&format!("compare 1-8 --mean-over {over}"))).as_array().unwrap().len();
    assert_eq!(["seed", "seed,code", "seed,code,LR", "seed,code,LR,set"].map(groups), [4, 3, 2, 1]);
    assert!(!yard.ok(&words("compare 1-8 --mean-over seed")).contains("0.875"));
}

#[test]
fn a_run_whose_loss_ends_as_nan_after_its_last_evaluation_wins_nowhere_and_equals_are_all_bold() {
    let yard = Yard::without_gpus();
    yard.write("t.sh", "echo step 1/2 loss 1 val_loss $1; echo step 2/2 loss $([ $1 = 0.1 ] && echo nan || echo 0.9)");
    yard.ok(&words("submit --sweep x=0.1,0.5,0.50 --goal min:val_loss -- sh t.sh {{x}}"));
    assert_contains(&yard.run(&words("wait @t")).stderr, "job 2 won");
    assert_eq!(yard.json(&words("show best@t"))["id"], 2);
    assert_contains(yard.ok(&words("compare @t --csv")).lines().last().unwrap(), "1,t,diverged,");
    assert_eq!(yard.ok(&words("compare @t --metrics val_loss --format markdown")).matches("**0.5000**").count(), 2);
    assert_contains(&yard.run(&words("compare @t --lowest loss --highest loss")).fails(2), "under lowest too");
}
