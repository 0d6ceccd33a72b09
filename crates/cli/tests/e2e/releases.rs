//! What each release has stored and offered, as `scripts/record-release` has left it in `tests/releases/`.

mod upgrade;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use trainyard_content::disk;
use trainyard_scratch_postgres::Postgres;

use crate::manual::{assert_taken, flags_by_command};
use crate::yard::{Running, Yard, assert_contains, exchange, outcome, repository, text, words};

fn releases() -> Vec<PathBuf> {
    let all = disk::children(&repository().join("crates/cli/tests/releases"));
    assert!(!all.is_empty());
    all
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn unpacked(release: &Path) -> Yard {
    let yard = Yard::without_gpus();
    let archive = release.join("state.tar.gz");
    Running::start(yard.program("tar").args(["-C", "..", "--no-same-owner", "-xf"]).arg(archive)).finish().ok();
    yard
}

/// The place of the first thing in `old` that `new` lacks, or has otherwise. Words for people may change.
fn dropped(old: &Value, new: &Value) -> Option<String> {
    let is_prose = |key: &str, value: &Value| ["description", "summary", "remedy"].contains(&key) && value.is_string();
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().filter(|(key, value)| !is_prose(key, value)).find_map(|(key, value)| {
                new.get(key).map_or(Some(String::new()), |new| dropped(value, new)).map(|rest| format!("/{key}{rest}"))
            })
        }
        (Value::Array(old), Value::Array(new)) => old.iter().enumerate().find_map(|(at, item)| {
            let nearest = || new.get(at).and_then(|new| dropped(item, new)).unwrap_or_default();
            new.iter().all(|new| dropped(item, new).is_some()).then(|| format!("/{at}{}", nearest()))
        }),
        _ => (old != new).then(|| format!(": {old} is now {new}")),
    }
}

fn assert_same_answers(yard: &Yard, release: &Path) {
    for file in disk::children(&release.join("answers")) {
        let command = file.file_stem().unwrap().to_str().unwrap();
        assert_eq!(dropped(&read(&file), &yard.json(&words(command))), None, "{}", file.display());
    }
}

#[test]
fn the_comparison_notices_what_is_gone_or_changed_and_not_what_is_added() {
    let old = json!({ "a": [{ "b": 1 }], "summary": "words" });
    assert_eq!(dropped(&old, &json!({ "a": [0, { "b": 1, "c": 2 }], "d": 3 })), None);
    assert_eq!(dropped(&old, &json!({ "a": [{}] })).unwrap(), "/a/0/b");
    assert_eq!(dropped(&old, &json!({ "a": [{ "b": "1" }] })).unwrap(), "/a/0/b: 1 is now \"1\"");
}

#[test]
fn its_state_opens_whole_and_its_unfinished_jobs_go_on() {
    for release in releases() {
        let yard = unpacked(&release);
        assert_same_answers(&yard, &release);
        assert_eq!([outcome(&yard.finished("7")), yard.ok(&words("logs 7"))], ["failed exit 7", "began\nended\n"]);
        assert_eq!(yard.json(&words("daemon status"))["max_parallel"], 4);
        assert_eq!(yard.json(&words("nodes box"))["labels"], json!(["ssd"]));
        assert_eq!(yard.json(&words("recipe show classifier"))["problem"], Value::Null);

        yard.ok(&words("release @sweep"));
        assert_eq!(["3", "4", "6"].map(|id| yard.output(id)), ["1\n", "2\n", "after\n"]);
        // Its jobs are root's, and only their owner can rerun them.
        if nix::unistd::geteuid().is_root() {
            assert_contains(&yard.output(&yard.rerun(&words("1 --set lr=0.5"))), "step 3/3 loss=0.6 lr=0.5");
        }

        yard.ok(&words("daemon start --listen 127.0.0.1:0"));
        let address = text(&yard.json(&words("daemon status"))["url"]).replace("http://", "");
        let token = fs::read_to_string(release.join("token.txt")).unwrap();
        let request = format!("GET /v1/jobs/1\nAuthorization: Bearer {}", token.trim());
        assert_eq!(exchange(std::net::TcpStream::connect(address).unwrap(), &request, "").0, 200);
        yard.assert_finding("database", "ok", "is sound");
    }
}

#[test]
fn a_work_folder_or_an_attempt_of_a_newer_format_is_refused_untouched() {
    for change in ["echo 99 >format", r#"sed -i 's/"format":1/"format":99/' attempts/*/spec.json"#] {
        let yard = unpacked(&releases()[0]);
        let sums = || yard.bash("cd ../home/box; find format attempts logs -type f | sort | xargs sha256sum").ok();
        yard.bash(&format!("cd ../home/box; {change}")).ok();
        let before = sums();
        assert_contains(&yard.run(&["ls"]).fails(1), "it has format 99, and this trainyard knows");
        assert_eq!(sums(), before);
    }
}

#[test]
fn its_backup_is_restored() {
    for release in releases() {
        let yard = unpacked(&release);
        fs::remove_dir_all(&yard.home).unwrap();
        yard.ok(&words("restore ../backup"));
        assert_same_answers(&yard, &release);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_as_it_left_it_opens() {
    for release in releases() {
        let postgres = Postgres::create();
        let yard = Yard::without_gpus();
        yard.configure(&format!("[server]\ndatabase = '{}'", postgres.database("old")));
        postgres.sql("old", &fs::read_to_string(release.join("postgres.sql")).unwrap());
        assert_eq!(dropped(&read(&release.join("postgres-job.json")), &yard.job("1")), None);
        assert_eq!(yard.ids(&words("--tag team=vision")), [1]);
        yard.ok(&words("release 2"));
        assert_eq!(yard.output("2"), "later\n");
    }
}

#[test]
fn its_config_is_read() {
    for release in &releases() {
        assert_taken(&fs::read_to_string(release.join("config.toml")).unwrap());
    }
}

#[test]
fn its_commands_and_flags_are_there() {
    let now = flags_by_command();
    for release in releases() {
        for line in fs::read_to_string(release.join("flags.txt")).unwrap().lines() {
            let (flags, command): (Vec<_>, Vec<_>) = line.split(' ').partition(|word| word.starts_with('-'));
            let known = now.get(&command.join(" "));
            assert!(known.is_some_and(|known| flags.iter().all(|&flag| known.contains(flag))), "{line}: {known:?}");
        }
    }
}

#[test]
fn its_routes_and_fields_are_there_and_no_request_needs_more() {
    let yard = Yard::without_gpus();
    yard.ok(&["ls"]);
    let now = yard.http("GET /openapi.json", "").1;
    for release in releases() {
        let mut old = read(&release.join("openapi.json"));
        old["info"] = json!({});
        assert_eq!(dropped(&old, &now), None, "{}", release.display());
        for (path, methods) in old["paths"].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                assert_eq!(dropped(&needs(&now["paths"][path][method]), &needs(operation)), None, "{method} {path}");
            }
        }
    }
}

fn needs(operation: &Value) -> Value {
    let parameters = operation["parameters"].as_array().unwrap().iter().filter(|it| it["required"] == true);
    let fields = operation["requestBody"]["content"]["application/json"]["schema"]["required"].as_array();
    parameters.map(|it| &it["name"]).chain(fields.into_iter().flatten()).cloned().collect()
}
