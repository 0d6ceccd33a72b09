//! The report on a sweep, and what the commands print of it.

use serde_json::{Value, json};

use crate::yard::{Lab, Yard, assert_contains, text, until, words};

/// Job 1 has the best last value of those that succeed, and job 2 the best of all values. Jobs 3 and 4 were better still,
/// but one fails and the other diverges. Job 5 leads, and runs until it is cancelled.
const RACE: &str = "say() { echo step $1/4 val_loss $2; }; say 1 0.9; case {{k}} in
    a) say 2 0.5; say 4 0.4;;
    b) say 2 0.2; say 4 0.6;;
    c) say 2 0.01; echo 'KeyError: 17'; exit 1;;
    d) say 2 0.02; say 4 nan;;
    e) say 3 0.15; sleep 1000;;
    esac";

/// Returns once job 5 leads, and the others have ended.
pub(crate) fn submit_race(yard: &Yard) {
    yard.submit(&words("--name race --sweep k=a,b,c,d,e --goal min:val_loss"), RACE);
    yard.run(&words("wait 1-4"));
    until("job 5 to lead", || (yard.job("5")["score"]["best"] == 0.15).then_some(()));
}

fn of_runs(report: &Value, field: &str) -> Value {
    report["runs"].as_array().unwrap().iter().map(|run| run[field].clone()).collect()
}

#[test]
fn runs_rank_by_their_best_value_and_only_a_sound_success_wins() {
    let yard = Yard::without_gpus();
    submit_race(&yard);
    let (_, running) = yard.http("GET /v1/sweeps/3", "");
    assert_eq!(of_runs(&running, "id"), json!([5, 2, 1, 3, 4]));
    assert_eq!(of_runs(&running, "rank"), json!([1, 2, 3, null, null]));
    assert_eq!(json!([running["best"], running["finished_at"]]), json!([{ "id": 2, "value": 0.2 }, null]));
    assert_eq!(running["runs"][1]["curve"], json!({ "points": [[1, 0.9], [2, 0.2], [4, 0.6]], "length": 4 }));
    assert_contains(&yard.ok(&words("show @race")), "job 5 leads with a best val_loss of 0.15: k=e");

    yard.ok(&words("cancel 5"));
    let waited = yard.run(&words("wait @race")).fails(1);
    let verdict = "sweep race: job 2 won with a best val_loss of 0.2 (last 0.6): k=b; GPU time: ";
    assert!(waited.lines().last().unwrap().starts_with(verdict), "{waited}");
    assert!(!yard.run(&words("wait 2-3")).fails(1).contains("won"));
    let ended = yard.json(&words("show 1-5"));
    assert_eq!(
        (of_runs(&ended, "id"), of_runs(&ended, "rank")),
        (json!([2, 1, 5, 3, 4]), json!([1, 2, null, null, null]))
    );
    assert!(ended["gpu_time_s"].as_f64() > Some(0.0) && ended["saved_gpu_time_s"].is_null());

    // Links name a sweep by its first job, which may be gone.
    yard.ok(&words("prune 1"));
    assert_eq!(of_runs(&yard.http("GET /v1/sweeps/1?limit=2", "").1, "id"), json!([2, 5]));
    yard.submit(&[], "true");
    assert_eq!(["GET /v1/sweeps/6", "GET /v1/sweeps/7"].map(|request| yard.http(request, "").0), [404; 2]);
}

#[test]
fn a_folded_search_names_its_best_job_to_those_who_may_read_it() {
    let lab = Lab::new();
    let _node = lab.join("one", 4, &[]);
    let flags = lab.anywhere(&words("--name tune --array 1-21 --search lr=log(1e-4,1) --trials 1 --goal max:acc"));
    lab.submit(&flags, "echo step 1/1 acc 0.$(({{index}} == 13 ? 987 : 5)) # {{lr}}");
    lab.ok(&words("wait @tune"));
    assert_contains(&lab.ok(&["ls"]), "best 0.987 (job 13); 21 succeeded");
    let own = lab.json(&words("show @tune"));
    assert_eq!(own["params"][0]["range"], json!({ "low": 1e-4, "high": 1.0, "log": true }));

    let bob = lab.client(&lab.token("bob", "user"));
    assert!(!bob.ok(&["ls"]).contains("best"));
    let other = bob.json(&words("show @tune"));
    assert_eq!(of_runs(&other, "id"), json!((1..=21).collect::<Vec<_>>()));
    for field in ["rank", "score", "curve"] {
        assert_eq!(of_runs(&other, field), json!(vec![Value::Null; 21]), "{field}");
    }
    assert_eq!(json!([other["ranked"], other["best"]]), json!([false, null]));
}

#[test]
fn a_missing_goal_is_named_with_the_metrics_that_did_appear() {
    let yard = Yard::without_gpus();
    yard.submit(&words("--name tune --array 1-3 --goal max:acc"), "echo step 1/1 val_loss 0.5");
    yard.ok(&words("wait @tune"));
    let shown = yard.ok(&words("show @tune"));
    assert_contains(&shown, "job 1 and 2 more: the goal acc has not appeared");
    assert_contains(&shown, "no winner");
}

#[test]
fn the_report_on_a_huge_sweep_is_small_and_hides_its_secrets() {
    let yard = Yard::without_gpus();
    let long = "x".repeat(5000);
    let mut flags = words("--hold --array 1-25000 --sweep api_key=s3cr3t-one,s3cr3t-two --sweep");
    let values = format!("note={long}a,{long}b");
    flags.push(&values);
    yard.submit(&flags, "true {{api_key}} {{note}}");
    let (status, body) = yard.http_text("GET /v1/sweeps/70000?limit=100000", "");
    assert!(status == 200 && body.len() < 1 << 20 && !body.contains("s3cr3t"), "{status}, {} bytes", body.len());
    let report: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(json!([report["states"], report["more_runs"]]), json!([{ "queued": 100_000 }, 99_500]));
    assert_eq!(text(&report["waiting"]["kind"]), "held");
}

#[test]
fn a_job_that_the_budget_leaves_unstarted_is_no_saving() {
    let yard = Yard::without_gpus();
    let flags = words("--name tune --array 1-3 --max-running 1 --goal min:loss --budget 1ms");
    yard.submit(&flags, "sleep .05; echo step 1/1 loss 0.5");
    yard.ok(&words("wait @tune"));
    let report = yard.json(&words("show @tune"));
    assert_eq!(report["states"], json!({ "succeeded": 1, "stopped_early": 2 }));
    assert_eq!(json!([report["budget"], report["saved_gpu_time_s"]]), json!(["1ms", null]));

    assert_contains(&yard.http_text("GET /metrics", "").1, r#"jobs_finished_total{state="stopped_early"} 2"#);
    let history = yard.http_text("GET /?state=stopped_early", "").1;
    assert_eq!(["ended-1", "ended-2", "ended-3"].map(|row| history.contains(row)), [false, true, true]);
}
