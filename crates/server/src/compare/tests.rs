//! Rankings of made-up sweeps.

use serde_json::{Value, json};
use trainyard_model::JobId;
use trainyard_model::api::{CompareRequest, Score};
use trainyard_model::job::StateName::{self, Cancelled, Failed, Queued, Running, StoppedEarly, Succeeded};
use trainyard_model::metrics::{Number, Series};
use trainyard_model::redact::Redactor;
use trainyard_model::spec::{Draft, Spec, Table};

use super::{ComparisonInput, Ranking, SubmitSettings};

const NAN: f64 = f64::NAN;

struct Trial {
    state: StateName,
    curves: Vec<(&'static str, Vec<f64>)>,
    drawn: Table,
    goal_score: Option<Score>,
}

fn trial(state: StateName, metric: &'static str, values: &[f64]) -> Trial {
    let curves = if values.is_empty() { Vec::new() } else { vec![(metric, values.to_vec())] };
    Trial { state, curves, drawn: Table::new(), goal_score: None }
}

impl Trial {
    fn and(mut self, metric: &'static str, values: &[f64]) -> Self {
        self.curves.push((metric, values.to_vec()));
        self
    }

    fn with_lr(self, lr: &str) -> Self {
        Self { drawn: Table::from([("lr".to_owned(), lr.to_owned())]), ..self }
    }
}

fn series((name, values): (&str, Vec<f64>)) -> Series {
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    let last = Number(*values.last().unwrap());
    let [min, max] = [finite().reduce(f64::min), finite().reduce(f64::max)];
    Series { name: name.to_owned(), count: values.len() as u64, last, min, max, points: Vec::new() }
}

/// Compares the jobs of one submit with these `keys`, from job 1 on. Returns the API's answer, or its error as text.
fn compare(keys: &Value, request: &Value, trials: Vec<Trial>) -> Value {
    let mut spec = json!(Draft { shell: Some("t".into()), ..Draft::default() }.resolve().unwrap());
    spec.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let spec = Redactor::default().redact(serde_json::from_value::<Spec>(spec).unwrap());
    let settings = SubmitSettings::of(JobId(1), &spec);
    let mut request = request.clone();
    request["jobs"] = json!([]);
    let mut ranking = Ranking::new(serde_json::from_value::<CompareRequest>(request).unwrap());
    for (id, Trial { state, curves, drawn, goal_score }) in (1..).map(JobId).zip(trials) {
        let name = Redactor::default().redact(spec.name.clone());
        let job = ComparisonInput {
            id,
            submit: JobId(1),
            submit_name: name.clone(),
            name,
            state,
            fate: state,
            has_ended_with_nan_loss: false,
            gpus: 1,
            drawn,
            goal: spec.goal.clone(),
            goal_score,
        };
        ranking.add(job, &settings, curves.into_iter().map(series).collect());
    }
    match ranking.conclude() {
        Ok((comparison, items)) => {
            let mut answer = json!(comparison);
            answer["items"] = items.into_iter().map(|item| json!(ranking.compared_item(item, &settings))).collect();
            answer
        }
        Err(errors) => json!(errors.to_string()),
    }
}

fn each(answer: &Value, field: &str) -> Value {
    answer["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn no_value_puts_a_failed_diverged_or_stopped_run_before_a_sound_one() {
    let trials = vec![
        trial(Succeeded, "loss", &[0.1, NAN]),
        trial(Failed, "loss", &[0.2]),
        trial(Cancelled, "loss", &[0.3]),
        trial(Queued, "loss", &[]),
        trial(StoppedEarly, "loss", &[0.4]),
        trial(Succeeded, "loss", &[0.6]),
        trial(Running, "loss", &[0.5]),
    ];
    let answer = compare(&json!({}), &json!({}), trials);
    assert_eq!(each(&answer, "id"), json!([7, 6, 5, 4, 2, 3, 1]));
    assert_eq!(answer["winners"], json!({"loss": 7}));
}

#[test]
fn runs_that_have_all_failed_have_no_winner_and_still_a_best_value() {
    let answer = compare(&json!({}), &json!({}), vec![trial(Failed, "loss", &[2.0]), trial(Failed, "loss", &[1.0])]);
    assert_eq!([&answer["winners"], &answer["directions"]], [&json!({}), &json!({"loss": "lower"})]);
    assert_eq!(each(&answer, "id"), json!([2, 1]));
}

#[test]
fn a_run_whose_loss_has_diverged_wins_no_other_metric() {
    let run = |loss, acc| trial(Succeeded, "loss", &[1.0, loss]).and("acc", &[acc]).and("unused_loss", &[NAN]);
    let answer = compare(&json!({}), &json!({"sort": "acc"}), vec![run(NAN, 0.9), run(0.5, 0.8)]);
    assert_eq!([each(&answer, "id"), each(&answer, "diverged")], [json!([2, 1]), json!([false, true])]);
    assert_eq!(answer["winners"], json!({"acc": 2, "loss": 2}));
}

#[test]
fn the_best_or_the_last_value_decides_the_order_and_the_winner() {
    for (by, winner) in [("best", 1), ("last", 2)] {
        let trials = vec![trial(Succeeded, "loss", &[0.1, 0.9]), trial(Succeeded, "loss", &[0.5, 0.4])];
        let answer = compare(&json!({}), &json!({"by": by}), trials);
        assert_eq!([&answer["items"][0]["id"], &answer["winners"]["loss"]], [winner, winner]);
        assert_eq!([&answer["by"], &answer["ranked_by"]], [by, "loss"]);
    }
}

#[test]
fn the_goal_ranks_under_any_of_its_spellings_and_from_the_record_of_a_pruned_job() {
    let recorded = Some(Score { last: Number(1.0), best: Some(Number(8.0)) });
    let trials = vec![
        trial(Succeeded, "val/drift", &[5.0]).and("loss", &[0.1]),
        trial(Succeeded, "val_drift", &[9.0, 2.0]).and("loss", &[0.2]),
        Trial { goal_score: recorded, ..trial(Succeeded, "", &[]) },
        trial(Succeeded, "val/drift", &[9.0]),
    ];
    let answer = compare(&json!({"goal": "max:val/drift"}), &json!({}), trials);
    assert_eq!(each(&answer, "id"), json!([2, 4, 3, 1]));
    assert_eq!([&answer["ranked_by"], &answer["metrics"][0]], ["val/drift"; 2]);
}

#[test]
fn chosen_metrics_come_in_their_order_and_the_first_with_a_best_ranks() {
    let run = |loss, acc| trial(Succeeded, "loss", &[loss]).and("acc", &[acc]).and("norm", &[1.0]);
    let trials = || vec![run(0.1, 0.5), run(0.2, 0.6)];
    let answer = compare(&json!({}), &json!({"metrics": ["norm", "acc", "norm"]}), trials());
    assert_eq!([&answer["metrics"], &each(&answer, "id")], [&json!(["norm", "acc"]), &json!([2, 1])]);
    assert_eq!(answer["items"][0]["metrics"].as_object().unwrap().len(), 2);

    let with_goal = compare(&json!({"goal": "min:loss"}), &json!({"metrics": ["acc"]}), trials());
    assert_eq!([&with_goal["ranked_by"], &with_goal["winners"]], [&json!("loss"), &json!({"acc": 2})]);
    let refusal = compare(&json!({}), &json!({"metrics": ["f1"]}), trials());
    assert!(refusal.as_str().unwrap().ends_with("they have acc, loss, norm"), "{refusal}");
}

#[test]
fn drawn_values_are_parameters_also_beside_trials_that_have_none_yet() {
    let keys = json!({"search": {"lr": "log(0.1,1)"}, "trials": 2});
    let trials = vec![trial(Running, "loss", &[1.0]).with_lr("0.5"), trial(Queued, "", &[])];
    let answer = compare(&keys, &json!({}), trials);
    assert_eq!([&answer["params"], &each(&answer, "params")], [&json!(["lr"]), &json!([{"lr": "0.5"}, {}])]);
}

#[test]
fn a_mean_is_of_the_sound_finished_runs_alone_and_says_what_it_leaves_out() {
    let keys = json!({"search": {"lr": "log(0.1,1)"}, "trials": 3, "array": "1-3"});
    let run = |lr, state, values: &[f64]| trial(state, "loss", values).with_lr(lr);
    let trials = vec![
        run("0.1", Failed, &[0.0]),
        run("0.1", StoppedEarly, &[0.0]),
        run("0.1", Cancelled, &[0.0]),
        run("0.2", Succeeded, &[1.0, 2.0]),
        run("0.2", Succeeded, &[4.0, 5.0]),
        run("0.2", Succeeded, &[7.0, 8.0]),
        run("0.3", Succeeded, &[0.0, NAN]),
        run("0.3", Running, &[0.0]),
        run("0.3", Succeeded, &[6.0]),
    ];
    let answer = compare(&keys, &json!({"mean_over": ["index"]}), trials);
    assert_eq!([&answer["params"], &answer["winners"]], [&json!(["lr"]), &json!({"loss": 4})]);
    assert_eq!(each(&answer, "counted"), json!([[4, 5, 6], [9], []]));
    let left_out = json!([{}, {"diverged": 1, "unfinished": 1}, {"failed": 1, "stopped_early": 1, "cancelled": 1}]);
    assert_eq!(each(&answer, "left_out"), left_out);
    let mean = |mean| json!({"mean": mean, "std": 3.0, "count": 3});
    assert_eq!(answer["items"][0]["metrics"]["loss"], json!({"best": mean(4.0), "last": mean(5.0)}));
    assert_eq!(answer["items"][1]["metrics"]["loss"]["best"], json!({"mean": 6.0, "std": null, "count": 1}));
}
