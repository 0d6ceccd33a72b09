//! Each row of the table in `docs/limits.md`: at its limit, just above it, and far above it.

mod multiplied;

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use trainyard_content::{Entry, hash_bytes};

use crate::yard::{Yard, assert_contains, repository, text, words};

/// The refusal, if there is one.
type Try = fn(&Yard, usize) -> Result<(), String>;

/// For a refusal, on a busy machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// By the first words of their rows.
const QUICK: [(&str, Try); 27] = [
    ("Bytes of a request", |yard, n| post(yard, "/v1/jobs?dry_run=true", &padded(r#"{"shell": "true"}"#, n))),
    ("Bytes of a job file", |yard, n| {
        yard.write("job.toml", padded("shell = 'true'", n));
        run(yard, "submit --dry-run --file job.toml")
    }),
    ("Bytes of one argument", |yard, n| job(yard, json!({ "shell": "x".repeat(n) }))),
    ("Characters of a job's name", |yard, n| job(yard, json!({ "name": "é".repeat(n) }))),
    ("Tags", |yard, n| job(yard, json!({ "tag": table(n) }))),
    ("Characters of a tag's value", |yard, n| job(yard, json!({ "tag": { "k": "é".repeat(n) } }))),
    ("Characters of the name of a node", |yard, n| job(yard, json!({ "require": ["x".repeat(n)] }))),
    ("Labels", |yard, n| job(yard, json!({ "require": list(n, "l") }))),
    ("Days", |yard, n| job(yard, json!({ "time_limit": format!("{n}d") }))),
    ("Jobs in a sweep", |yard, n| run(yard, &format!("submit --dry-run --array 1-{n} -- true"))),
    ("Names under", |yard, n| {
        let uses = format!("{{{{{}}}}}", list(n.min(300), "k").join("}} {{"));
        job(yard, json!({ "shell": uses, "params": table(n) }))
    }),
    ("Placeholders", |yard, n| job(yard, json!({ "shell": "{{port}}".repeat(n) }))),
    ("Ids and ranges", |yard, n| job(yard, json!({ "after": vec![1; n] }))),
    ("Globs", |yard, n| job(yard, json!({ "expect": list(n, "f") }))),
    ("Items under", |yard, n| job(yard, json!({ "image": "i", "device": list(n, "/dev/d") }))),
    ("Options under", |yard, n| job(yard, json!({ "sbatch": list(n, "--comment=") }))),
    ("Bytes of one such", |yard, n| job(yard, json!({ "sbatch": [format!("--comment={}", "x".repeat(n - 10))] }))),
    ("Bytes of an option", |yard, n| job(yard, json!({ "track": [format!("wandb,entity={}", "x".repeat(n))] }))),
    ("Lists under", |yard, n| {
        let ladder: Map<_, _> = list(n, "k").into_iter().map(|name| (name, json!([2, 1]))).collect();
        job(yard, json!({ "shell": format!("{{{{{}}}}}", list(n.min(9), "k").join("}} {{")), "on_oom": ladder }))
    }),
    ("Values in one such", |yard, n| job(yard, json!({ "shell": "{{k}}", "on_oom": { "k": list(n, "v") } }))),
    ("Further attempts", |yard, n| job(yard, json!({ "retries": n }))),
    ("Jobs in a page", |yard, n| answer(yard.http_text(&format!("GET /v1/jobs?limit={n}"), ""))),
    ("Jobs to `compare`", |yard, n| run(yard, &format!("compare 1-{n}"))),
    ("Jobs to `tensorboard`", |yard, n| {
        let done = yard.bash(&format!(r#"ln -sf /bin/true tensorboard; PATH=$PWD "$TY" tensorboard 1-{n}"#));
        if done.code == Some(0) { Ok(()) } else { Err(done.fails(2)) }
    }),
    ("Bytes of a text", |yard, n| answer(yard.http_text(&format!("GET /v1/jobs?search={}", "x".repeat(n)), ""))),
    ("Depth", |yard, n| tree(yard, vec![vec!["d".to_owned()]; n])),
    ("Bytes of a folder's path", |yard, n| {
        let parts = (0..n).step_by(250).map(|at| vec!["d".repeat((n - at).min(250) - 1).max("d".into())]);
        tree(yard, parts.collect())
    }),
];

const SLOW: [(&str, Try); 3] = [
    ("MiB of a snapshot", |yard, n| {
        yard.bash(&format!("mkdir -p large; truncate -s {n}M large/file")).ok();
        run(&yard.cd("large"), "submit --dry-run --snapshot -- true")
    }),
    ("Files and folders of a snapshot", |yard, n| {
        let folder = yard.work.join("many");
        let n = n.min(250_000);
        fs::create_dir_all(&folder).unwrap();
        for at in fs::read_dir(&folder).unwrap().count()..n {
            fs::File::create(folder.join(at.to_string())).unwrap();
        }
        run(&yard.cd("many"), "submit --dry-run --snapshot -- true")
    }),
    // Each of the upper folders counts, and has the same 999 in it.
    ("Entries of any tree", |yard, n| tree(yard, vec![list(n.div_ceil(1000), "d"), list(999, "d")])),
];

fn padded(text: &str, length: usize) -> String {
    text.to_owned() + &" ".repeat(length - text.len())
}

fn list(length: usize, stem: &str) -> Vec<String> {
    (0..length).map(|at| format!("{stem}{at:07}")).collect()
}

fn table(length: usize) -> Map<String, Value> {
    list(length, "k").into_iter().map(|key| (key, json!("v"))).collect()
}

fn answer((status, body): (u16, String)) -> Result<(), String> {
    assert!(status < 500, "{body}");
    if status < 300 {
        Ok(())
    } else {
        Err(text(&serde_json::from_str::<Value>(&body).unwrap()["error"]["summary"]).into())
    }
}

fn post(yard: &Yard, route: &str, body: &str) -> Result<(), String> {
    answer(yard.http_text(&format!("POST {route}"), body))
}

fn job(yard: &Yard, mut keys: Value) -> Result<(), String> {
    keys.as_object_mut().unwrap().entry("shell").or_insert(json!("true"));
    let before = yard.json(&words("daemon status"))["queued"].take();
    post(yard, "/v1/jobs", &keys.to_string())
        .inspect_err(|_| assert_eq!(yard.json(&words("daemon status"))["queued"], before))
}

fn run(yard: &Yard, line: &str) -> Result<(), String> {
    let done = yard.run(&words(line));
    if done.code == Some(0) { Ok(()) } else { Err(done.fails(2)) }
}

/// Of empty folders, with these names at each depth.
fn tree(yard: &Yard, levels: Vec<Vec<String>>) -> Result<(), String> {
    let mut pack = format!("{} 0\n", hash_bytes(b""));
    let mut inner = hash_bytes(b"");
    for names in levels.into_iter().rev() {
        let lines = names.iter().map(|name| serde_json::to_string(&(name, Entry::Folder(inner))).unwrap() + "\n");
        let listing: String = lines.collect();
        inner = hash_bytes(listing.as_bytes());
        pack.extend([format!("{inner} {}\n", listing.len()), listing]);
    }
    post(yard, "/v1/content", &pack).unwrap();
    post(yard, "/v1/data", &json!({ "name": "set", "sha256": inner }).to_string())
}

fn rows() -> Vec<(String, usize)> {
    let page = fs::read_to_string(repository().join("docs/limits.md")).unwrap();
    let lines =
        page.split_once("|---|---|\n").unwrap().1.lines().map_while(|line| line.strip_prefix("| ")?.split_once(" | "));
    lines.map(|(what, most)| (what.to_owned(), most.replace([',', '|', ' '], "").parse().unwrap())).collect()
}

/// On a server, which does not ask whether some node could run the job.
fn try_all(cases: &[(&str, Try)]) {
    let yard = Yard::without_gpus().behind(&["prlimit", "--data=600000000"]);
    let server = yard.start(&["server", "--listen", "127.0.0.1:0"]);
    server.until_printed("listens on");
    yard.ok(&words("submit --hold --array 1-50000 -- true"));
    for (start, attempt) in cases {
        let (what, most) = rows().into_iter().find(|(what, _)| what.starts_with(start)).unwrap();
        assert_eq!(attempt(&yard, most), Ok(()), "{what}");
        let just_above = attempt(&yard, most + 1).expect_err(&what);
        let spellings = [most.to_string(), trainyard_model::Size(most.next_multiple_of(2) as u64).to_string()];
        assert!(spellings.iter().any(|limit| just_above.contains(limit)), "{what}: {just_above:.300}");
        // The first makes the input.
        attempt(&yard, most * 50).expect_err(&what);
        let began = Instant::now();
        let far_above = attempt(&yard, most * 50).expect_err(&what);
        assert!(far_above.len() < 1000 && began.elapsed() < WAIT_TIMEOUT, "{what}: {far_above:.300}");
    }
}

#[test]
fn each_limit_on_a_request_holds() {
    assert_eq!(rows().len(), QUICK.len() + SLOW.len());
    try_all(&QUICK);
}

#[test]
fn each_limit_on_the_size_of_a_tree_holds() {
    try_all(&SLOW);
}

#[test]
fn what_a_job_makes_beyond_the_limits_is_cut_short_and_counted() {
    let yard = Yard::without_gpus().behind(&["prlimit", "--data=600000000"]);
    let line = r#"cd {{output_dir}}; seq -f f%g 30000 | xargs truncate -s1
        for n in $(seq 300); do echo "{\"step\": $n, \"m\": 1}" >$n.jsonl; done
        printf 'step 1 loss=1 %8100s\n' acc=1; printf 'step 2 loss=1 %9000s\n' lr=1"#;
    let job = yard.finished(&yard.submit(&words("--expect f* --metrics-from *.jsonl"), line));
    assert_eq!((text(&job["state"]), job["outputs"].as_array().unwrap().len()), ("succeeded", 100));
    let files = yard.http("GET /v1/jobs/1/artifacts", "").1;
    assert_eq!((files["items"].as_array().unwrap().len(), &files["more"]), (10_000, &json!(20_300)));
    let series = yard.http("GET /v1/jobs/1/metrics", "").1["items"].take();
    let counts: Vec<_> =
        series.as_array().unwrap().iter().map(|it| format!("{} {}", text(&it["name"]), it["count"])).collect();
    assert_eq!(counts, ["acc 1", "loss 2", "m 255"]);
    assert_contains(&yard.ok(&words("logs 1")), "lr=1");
}
