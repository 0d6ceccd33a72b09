//! The HTTP API, as a program in another language sees it.

use serde_json::{Value, json};

use crate::yard::{Yard, assert_contains, outcome, text};

fn started(gpus: u32) -> Yard {
    let yard = Yard::with_gpus(gpus);
    yard.ok(&["daemon", "start"]);
    yard
}

#[test]
fn the_least_request_runs_in_its_output_folder_with_a_minimal_environment() {
    let yard = started(1);
    yard.configure("[defaults]\nenv = { HF_HOME = '/data/hf' }");
    assert_eq!(yard.http("GET /healthz", ""), (200, json!({"status": "ok"})));
    let (status, job) = yard.http("POST /v1/jobs", r#"{"command": ["env"]}"#);
    assert_eq!((status, &job["id"]), (201, &json!(1)));

    let (_, job) = yard.http("GET /v1/jobs/1?wait=60s", "");
    assert_eq!(outcome(&job), "succeeded 0");
    let (_, log) = yard.http_text("GET /v1/jobs/1/log", "");
    assert_contains(&log, &format!("\nPWD={}\n", text(&job["output_dir"])));
    assert_contains(&log, "\nHF_HOME=/data/hf\n");
    assert!(!log.contains("FAKE_NVML"), "the daemon's environment must not leak:\n{log}");
}

#[test]
fn a_job_has_every_field_of_the_interface() {
    let yard = started(1);
    let id = yard.running("train", &[], "");
    let (_, job) = yard.http(&format!("GET /v1/jobs/{id}?wait=10ms"), "");
    let expected = json!({
        "id": 1, "name": "train", "owner": yard.bash("id -un").ok().trim(), "state": "running", "attempt": 1, "node": "box",
        "gpus": [{"index": 0, "uuid": yard.cards[0].uuid}], "exit_code": null, "signal": null, "waiting": null,
        "failure": null, "warnings": [], "outputs": [], "finished_at": null,
        "progress": {"step": null, "total_steps": null, "epoch": null, "total_epochs": null, "loss": null, "eta_s": null,
            "fraction": null},
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(job.get(field), Some(value), "{field}");
    }
    assert_eq!(
        (&job["spec"]["gpus"], &job["command"][0], &job["attempts"][0]["attempt"]),
        (&json!(1), &json!("bash"), &json!(1))
    );
    assert!(text(&job["submitted_at"]).ends_with('Z') && text(&job["submitted_at"]) <= text(&job["started_at"]));
    assert_eq!(job, yard.job(&id));
}

#[test]
fn a_resent_submit_queues_one_job_even_across_a_crash() {
    let yard = started(0);
    let submit = |key: &str, body| yard.http(&format!("POST /v1/jobs\nIdempotency-Key: {key}"), body);
    assert_eq!(submit("a", r#"{"shell": "true"}"#).1["id"], 1);
    yard.kill_daemon();
    yard.ok(&["daemon", "start"]);
    assert_eq!(submit("a", r#"{"shell": "true"}"#).1["id"], 1);
    assert_eq!(submit("a", r#"{"shell": "false"}"#).0, 422);
    assert_eq!(submit("b", r#"{"shell": "true"}"#).1["id"], 2);
}

#[test]
fn a_refusal_names_each_bad_field_and_queues_nothing() {
    let yard = started(1);
    let (status, body) =
        yard.http("POST /v1/jobs", r#"{"shell": "x", "gpu": 1, "grace": "soon", "cwd": "rel", "owner": "bob"}"#);
    assert_eq!(status, 422);
    assert!(body["error"]["fields"].as_object().unwrap().keys().eq(["cwd", "gpu", "grace", "owner"]), "{body}");
    assert_eq!(body["error"]["fields"]["gpu"], "unknown key (did you mean gpus?)");

    let huge = format!(r#"{{"shell": "{}"}}"#, "x".repeat(20 << 20));
    let cases = [
        ("POST /v1/jobs", r#"{"shell": "true", "gpus": 2}"#, 422, "invalid"),
        ("POST /v1/jobs", r#"{"shell": "true", "origin": {"env": {"A=B": "\u0000"}, "umask": 0}}"#, 422, "invalid"),
        ("POST /v1/jobs", "{", 400, "malformed"),
        ("POST /v1/jobs", "[]", 400, "malformed"),
        ("POST /v1/jobs", &huge, 413, "too_large"),
        ("GET /v1/jobs/7", "", 404, "not_found"),
        ("GET /v1/jobs/seven/log", "", 404, "not_found"),
        ("GET /v1/jobs/7?wait=soon", "", 422, "invalid"),
        ("GET /v1/jobs?limit=0", "", 422, "invalid"),
        ("POST /v1/jobs/7/cancel", "", 404, "not_found"),
        ("GET /v2/jobs", "", 404, "no_route"),
        ("DELETE /v1/jobs", "", 405, "no_route"),
    ];
    for (request, body, status, kind) in cases {
        let answer = yard.http(request, body);
        assert_eq!((answer.0, text(&answer.1["error"]["kind"])), (status, kind), "{request}: {}", answer.1);
    }
    assert_eq!(yard.http("GET /v1/jobs", "").1, json!({"items": [], "next": null}));
}

#[test]
fn a_program_that_only_the_node_can_check_fails_its_job_while_preparing() {
    let yard = started(0);
    for (spec, words) in [
        (r#"{"command": ["pyhton"]}"#, "is not on PATH"),
        (r#"{"shell": "ls", "cwd": "/no/x"}"#, "folder /no/x does not exist"),
    ] {
        let id = yard.http("POST /v1/jobs", spec).1["id"].to_string();
        let job = yard.finished(&id);
        assert_eq!((outcome(&job).as_str(), text(&job["failure"]["phase"])), ("failed start null", "preparing"));
        assert_contains(text(&job["failure"]["summary"]), words);
        assert_contains(&yard.ok(&["logs", &id]), words);
    }
}

#[test]
fn concurrent_submits_each_get_an_id_and_are_listed_in_pages() {
    let yard = started(1);
    yard.running("blocker", &[], "");
    let submit_many =
        || (0..70).map(|_| yard.http("POST /v1/jobs", r#"{"shell": "true"}"#).1["id"].as_u64().unwrap()).collect();
    let mut ids: Vec<u64> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..16).map(|_| scope.spawn(submit_many)).collect();
        clients.into_iter().flat_map(|client| -> Vec<u64> { client.join().unwrap() }).collect()
    });
    ids.sort_unstable();
    assert!(ids.into_iter().eq(2..=1121));

    yard.kill_daemon();
    assert!(yard.ids(&["--all"]).into_iter().eq(1..=1121));
    assert_eq!(yard.run(&["ls"]).stderr, "1021 more; --all lists them\n");
    assert_eq!(yard.http("GET /v1/jobs?after=5&limit=2", "").1["next"], 7);
    assert_eq!(yard.http("GET /v1/jobs?after=1119&limit=2", "").1["next"], Value::Null);
    assert_eq!(yard.run(&["cancel", "1-5000"]).stderr, "cancelled 1121 of 1121 jobs\n");
    assert_eq!(yard.finished("2")["attempt"], 0);
}
