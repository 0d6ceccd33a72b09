//! The limits multiplied with each other. Answers stay whole, and no process holds all of one.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::yard::{Running, Yard, assert_contains, text, until, words};

/// In MiB, of the daemon. An idle one of a debug build has about 40.
const MAX_PEAK: u64 = 150;

/// With a daemon that runs under a cap of 1 GiB, whose id it gives too.
fn capped(slots: u32) -> (Yard, i32) {
    let yard = Yard::without_gpus();
    let start = format!("daemon start --max-parallel {slots}");
    yard.behind(&["prlimit", "--data=1073741824"]).ok(&words(&start));
    let pid = yard.daemon_pid();
    (yard, pid)
}

#[track_caller]
fn assert_small(pid: i32) {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10;
    assert!(peak < MAX_PEAK, "the daemon has taken {peak} MiB");
}

/// Runs a line of bash in which no process may take more than 150 MB.
#[track_caller]
fn bounded(yard: &Yard, line: &str) -> String {
    let line = format!("set -o pipefail; ulimit -d 150000; {line}");
    Running::start(yard.program("bash").args(["-c", &line])).finish_within(Duration::from_mins(5)).ok()
}

fn post(yard: &Yard, route: &str, body: &Value) {
    let (status, answer) = yard.http_text(&format!("POST {route}"), &body.to_string());
    assert!(status < 300, "{answer:.500}");
}

#[test]
fn a_sweep_with_ten_thousand_arguments_is_listed_compared_and_waited_for() {
    let (yard, daemon) = capped(1);
    bounded(&yard, r#""$TY" submit --live-code --hold --array 1-1000 -- true $(seq -f data/%05g.jpg 10000)"#);
    yard.ok(&words("cancel 1-1000"));

    let table = bounded(&yard, r#""$TY" ls --all"#);
    assert_eq!(table.lines().count(), 1001);
    assert!(table.lines().skip(1).all(|line| line.contains("true data/00001.jpg") && line.len() < 5000));
    let compared = bounded(&yard, r#""$TY" compare 1-1000 --csv"#);
    assert_eq!(compared.lines().next(), Some("id,name,state,index"));
    assert_eq!(compared.lines().nth(1000), Some("1000,true,cancelled,1000"));
    assert_eq!(bounded(&yard, r#"("$TY" wait 1-1000 || echo $?) 2>&1 | grep -cE 'cancelled|^1$'"#), "1001\n");
    for page in ["/", "/compare?jobs=1-1000"] {
        let (status, html) = yard.http_text(&format!("GET {page}"), "");
        assert!(status == 200 && html.contains("/jobs/") && html.len() < 1 << 20, "{page}");
    }
    assert_small(daemon);
}

/// 130 KB of text that is quick to look through for secrets, and six times that as JSON.
fn bulky() -> String {
    "\u{1}".repeat(130_000)
}

#[test]
fn large_jobs_come_whole_in_pages_that_are_bounded_in_bytes() {
    let (yard, daemon) = capped(1);
    post(&yard, "/v1/sweeps", &json!({ "command": ["true", bulky(), "last"], "array": "1-60", "hold": true }));
    for (query, jobs) in [("limit=1000", 60), ("recent=true&limit=20", 20)] {
        let mut ids = Vec::new();
        let mut after = String::new();
        loop {
            let body = yard.http_text(&format!("GET /v1/jobs?{query}{after}"), "").1;
            assert!(body.len() < 10 << 20, "{query} has {} bytes", body.len());
            let page: Value = serde_json::from_str(&body).unwrap();
            for job in page["items"].as_array().unwrap() {
                assert!(job["command"] == json!(["true", bulky(), "last"]));
                ids.push(job["id"].as_u64().unwrap());
            }
            let Some(next) = page["next"].as_u64() else { break };
            after = format!("&after={next}");
        }
        assert_eq!(ids, (1..=jobs).collect::<Vec<_>>(), "{query}");
    }
    yard.ok(&words("cancel 1-60"));
    // Each job has its command twice.
    for command in ["ls --all --json", "ls --json", "wait 1-60 --json"] {
        let line = format!(r#"("$TY" {command} || [ $? = 1 ]) | grep -cE '^ +"last"$|^]$'"#);
        assert_eq!(bounded(&yard, &line), "121\n", "{command}");
    }
    assert_eq!(yard.ids(&["--limit", "15"]).len(), 15);
    assert_small(daemon);
}

#[test]
fn a_comparison_in_which_thousands_of_arguments_differ_comes_whole() {
    let (yard, daemon) = capped(1);
    bounded(&yard, r#""$TY" submit --live-code --hold --array 1-200 -- true $(seq -f data/%05g.jpg 5000)"#);
    yard.ok(&words("submit --hold -- true"));
    assert_eq!(bounded(&yard, r#""$TY" compare 1-201 --json | grep -c '"arg5000": "data/05000.jpg"'"#), "200\n");
    assert_eq!(bounded(&yard, r#""$TY" compare 1-201 | grep -c 'data/00001.jpg.*data/05000.jpg'"#), "200\n");
    let ask =
        r#"curl -sS --unix-socket "$TRAINYARD_HOME/box/daemon.sock" localhost/v1/compare -d '{"jobs": ["1-201"]}'"#;
    let answer = yard.bash(ask).ok();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!([&answer["items"], &answer["params"]].map(|list| list.as_array().unwrap().len()), [201, 5001]);
    let page = yard.http_text("GET /compare?jobs=1-201", "").1;
    assert!(page.len() < 1 << 20);
    assert_contains(&page, "50 of 5001 parameters");
    assert_small(daemon);
}

#[test]
fn a_comparison_of_more_names_than_it_can_hold_is_refused_and_frees_its_memory() {
    let (yard, daemon) = capped(1);
    for job in 0..12 {
        let options = (0..40_000).map(|at| format!("{job}-{at}=1"));
        let command: Vec<_> = ["true".to_owned()].into_iter().chain(options).collect();
        post(&yard, "/v1/jobs", &json!({ "command": command, "hold": true }));
    }
    assert_contains(&yard.run(&words("compare 1-12")).fails(2), "above 128M; compare fewer jobs");
    assert_eq!(yard.json(&words("compare 1-2")).as_array().unwrap().len(), 2);
    assert_small(daemon);
}

#[test]
fn running_jobs_with_large_secrets_and_commands_cost_the_daemon_little() {
    let (yard, daemon) = capped(8);
    let script = r#"for n in 1 2 3 4 5; do export KEY${n}_TOKEN=$(head -c 90000 /dev/urandom | base64 -w0); done
        "$TY" submit --live-code --array 1-8 -- sh -c 'echo step 1 loss=1; exec sleep 600' $(seq 10000)"#;
    yard.bash(script).ok();
    until("all logs to be read", || (yard.ok(&["ls"]).matches("step 1").count() == 16).then_some(()));
    yard.ok(&words("cancel 1-8"));
    let manifest =
        format!("{}/{}", text(&yard.finished("8")["output_dir"]), trainyard_formats::manifest::MANIFEST_FILE);
    assert_contains(&fs::read_to_string(manifest).unwrap(), r#""10000""#);
    assert_small(daemon);
}

#[test]
fn many_jobs_with_long_records_are_changed_some_at_a_time() {
    let (yard, daemon) = capped(1);
    yard.ok(&words("submit --hold --array 1-40000 -- true"));
    let edit = |jobs| json!({ "jobs": [jobs], "sbatch": [format!("--comment={}", "x".repeat(4000))] });
    let (status, refusal) = yard.http("POST /v1/jobs/edit", &edit("1-40000").to_string());
    assert_eq!(status, 422);
    assert_contains(text(&refusal["error"]["summary"]), "at once");
    assert_eq!(yard.job("1")["history"].as_array().unwrap().len(), 1);

    post(&yard, "/v1/jobs/edit", &edit("1-10000"));
    post(&yard, "/v1/jobs/cancel", &json!({ "jobs": ["1-40000"] }));
    assert_eq!(yard.json(&words("daemon status"))["queued"], 0);
    assert_eq!(yard.job("10000")["spec"]["sbatch"], edit("1")["sbatch"]);
    assert_small(daemon);
}

#[test]
fn the_events_of_large_changes_are_streamed_without_a_gap() {
    let (yard, daemon) = capped(1);
    yard.ok(&words("submit --hold --array 1-22000 -- true"));
    // No two of them are neighbours, so each has an event on record.
    post(&yard, "/v1/jobs/cancel", &json!({ "jobs": (1..=22_000).step_by(2).collect::<Vec<_>>() }));
    yard.ok(&words("cancel 1-22000"));
    let follow = r#"curl -sN --unix-socket "$TRAINYARD_HOME/box/daemon.sock" 'localhost/v1/events?after=22000'"#;
    let count = format!("sed /queue_empty/q < <({follow} 2>&1) | grep -cE '\"kind\":\"cancelled\"|reset'");
    assert_eq!(bounded(&yard, &count), "22000\n");
    assert_small(daemon);
}
