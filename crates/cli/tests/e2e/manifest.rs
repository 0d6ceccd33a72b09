//! `manifest`, `verify` and `rerun`.

use std::fs;

use serde_json::{Value, json};
use trainyard_content::hash_bytes;

use crate::yard::{GIT, Lab, Yard, assert_contains, flip, outcome, text, warning, words};

fn file_of(yard: &Yard, id: &str) -> Value {
    serde_json::from_slice(&fs::read(yard.output_dir(id).join("trainyard-manifest.json")).unwrap()).unwrap()
}

fn phases(manifest: &Value) -> Vec<&str> {
    let all = manifest["phases"].as_array().unwrap();
    assert!(all.iter().all(|phase| phase["seconds"].as_f64() >= Some(0.0)), "{all:?}");
    all.iter().map(|phase| text(&phase["name"])).collect()
}

/// Those that are not intact, as `verdict kind name`.
fn faults(yard: &Yard, id: &str) -> Vec<String> {
    let answer = yard.run(&["verify", id, "--json"]);
    let verification: Value = serde_json::from_str(&answer.stdout).unwrap();
    let faults = verification["findings"].as_array().unwrap().iter().filter(|it| it["verdict"] != "intact");
    let tell =
        |it: &Value| [text(&it["verdict"]), text(&it["kind"]), text(&it["what"]).rsplit('/').next().unwrap()].join(" ");
    let faults: Vec<_> = faults.map(tell).collect();
    assert_eq!(answer.code, Some(i32::from(!faults.is_empty())));
    faults
}

#[test]
fn it_has_all_of_a_run_and_the_file_beside_the_outputs_says_the_same() {
    let yard = Yard::with_gpus(2);
    let commit =
        yard.bash(&format!("{GIT} echo 'printf $1 >$2/model; sleep .3' >train.sh; commit; git rev-parse HEAD")).ok();
    let set = yard.ok(&["data", "add", "set", "train.sh"]);
    let flags = words("--snapshot --data set --gpus 2 --set lr=0.1 --tag study=a --env API_KEY=hush --wait-for true");
    let id = yard.with(&[("INHERITED", "hush")]).submit(&flags, "sh train.sh {{lr}} {{output_dir}}");
    yard.output(&id);

    let manifest = yard.manifest(&id);
    assert_eq!(file_of(&yard, &id), manifest);
    assert!(!manifest.to_string().contains("hush"));
    assert_eq!(phases(&manifest), ["queued", "code", "data", "wait_for", "ready", "running"]);
    assert!(
        manifest["phases"][5]["seconds"].as_f64() >= Some(0.3) && manifest["usage"]["peak_memory"].as_u64() > Some(0)
    );
    assert_contains(text(&manifest["command"][4]), "sh train.sh 0.1 /");
    let expected = [
        ("/params/lr", json!("0.1")),
        ("/tags/study", json!("a")),
        ("/code/git", json!({"commit": commit.trim(), "dirty": false})),
        // The script, and those of its `.git`.
        ("/code/snapshot/files", json!(8)),
        ("/code/script/sha256", json!(hash_bytes(&fs::read(yard.work.join("train.sh")).unwrap()))),
        ("/data", json!([{"name": "set", "sha256": set.trim().strip_prefix("set@sha256:")}])),
        ("/machine/host", json!(trainyard_supervisor::host::name().unwrap())),
        ("/machine/gpus/1", json!({"index": 1, "uuid": yard.cards[1].uuid, "name": "NVIDIA Fake 4090"})),
        ("/machine/driver", json!(trainyard_fake_nvml::DRIVER_VERSION)),
        ("/machine/version", json!(env!("CARGO_PKG_VERSION"))),
        ("/outcome", json!("succeeded")),
        ("/exit_code", json!(0)),
        ("/artifacts/0/sha256", json!(hash_bytes(b"0.1"))),
    ];
    for (path, value) in &expected {
        assert_eq!(manifest.pointer(path), Some(value), "{path}");
    }
    assert_eq!(manifest["artifacts"].as_array().unwrap().len(), 1);
}

#[test]
fn a_job_that_fails_in_any_phase_or_is_lost_has_one_too() {
    let yard = Yard::without_gpus();
    let failures = [
        (yard.submit(&[], "exit 3"), "running", "exit"),
        (yard.submit(&["--repo", "/absent"], "true"), "code", "code"),
        (yard.submit(&["--install-deps"], "true"), "dependencies", "dependencies"),
        (yard.submit(&["--wait-for", "false", "--wait-timeout", "1s"], "true"), "wait_for", "wait_timeout"),
        (yard.running("lost", &[], ""), "running", "lost"),
    ];
    yard.kill("lost.parent");
    for (id, phase, kind) in failures {
        yard.finished(&id);
        for manifest in [yard.manifest(&id), file_of(&yard, &id)] {
            let found = [&manifest["outcome"], &manifest["failed_in"], &manifest["failure"]["kind"]].map(text);
            assert_eq!((found, phases(&manifest).pop()), (["failed", phase, kind], Some(phase)));
        }
    }
    let cancelled = yard.running("cancelled", &[], "");
    assert_eq!(yard.manifest(&cancelled)["outcome"], Value::Null);
    yard.ok(&["cancel", &cancelled]);
    yard.finished(&cancelled);
    assert_eq!([yard.manifest(&cancelled), file_of(&yard, &cancelled)].map(|it| it["outcome"].clone()), ["stopped"; 2]);
    // A trainer may refuse a folder that is not empty.
    assert_eq!(yard.output(&yard.submit(&["--retries", "1"], "ls -A {{output_dir}}; [ $TRAINYARD_ATTEMPT = 2 ]")), "");
}

#[test]
fn a_plain_job_records_the_packages_of_its_active_environment() {
    let yard = Yard::without_gpus();
    yard.bash("python3 -m venv --without-pip env; cd env/lib/python*/site-packages; mkdir My_Lib-1.2.dist-info").ok();
    yard.bash(r#". env/bin/activate; "$TY" run -- true"#).ok();
    assert_eq!(yard.manifest("1")["dependencies"]["packages"], json!(["my-lib==1.2"]));
}

#[test]
fn verify_finds_one_flipped_byte_wherever_it_is() {
    let lab = Lab::new();
    let node = lab.join("far", 0, &[]);
    lab.bash("mkdir code set; echo the-code >code/train; echo the-data >set/a").ok();
    lab.ok(&["data", "add", "set", "set"]);
    let source = lab.submit(&["--clean-env", "--gpus=0"], "echo the-input >made; echo other >unused");
    let flags = ["--snapshot", "--gpus=0", "--data", "set", "--input", &format!("m={source}:made")];
    let id = lab.cd("code").submit(&flags, "cat {{m}}; echo the-model >{{output_dir}}/model; echo the-note >note");
    lab.output(&id);
    assert_contains(&lab.run(&["verify", &id]).stderr, "has passed 7 checks");

    let places = [
        (&node.host, "the-model", "changed output model"),
        (&node.host, "the-note", "changed output note"),
        (&node.host, "the-input", "changed input made"),
        (&node.host, "the-code", "changed code the job's copy"),
        (&node.host, "the-data", "changed data the node's copy of set"),
        (&*lab, "the-code", "changed code the stored snapshot"),
        (&*lab, "the-data", "changed data the stored set"),
    ];
    for (count, (host, content, fault)) in (1..).zip(places) {
        host.bash(&flip(&format!("$(grep -rlx {content} $TRAINYARD_HOME)"))).ok();
        let found = faults(&lab, &id);
        assert!(found.len() == count && found.contains(&fault.to_owned()), "{fault}: {found:?}");
    }
    fs::remove_file(lab.output_dir(&id).join("model")).unwrap();
    assert!(faults(&lab, &id).contains(&"missing output model".to_owned()));
    node.agent.kill();
    lab.until_node("far", "unreachable");
    assert_eq!(faults(&lab, &source), ["unchecked output all on far"]);
}

#[test]
fn a_rerun_has_the_same_values_but_those_set_and_says_what_may_differ() {
    let yard = Yard::with_gpus(1);
    yard.write("train.sh", "echo old $@ $MINE");
    yard.with(&[("MINE", "kept")])
        .submit(&words("--live-code --sweep lr=1,2 --set epochs=3 --max-running 1"), "sh train.sh {{lr}} {{epochs}}");
    yard.ok(&["wait", "1-2"]);
    let again = yard.run(&["rerun", "2", "--set", "epochs=9"]);
    let doubts = format!(
        "may differ from job 2: the code in {}; the installed packages; the kind of GPU (NVIDIA Fake 4090)",
        yard.work.display()
    );
    assert_contains(&again.stderr, &doubts);
    assert_eq!((again.stdout.as_str(), yard.output("3")), ("3\n", "old 2 9 kept\n".to_owned()));
    assert_eq!(yard.manifest("3")["rerun_of"], 2);
    assert_ne!(yard.output_dir("3"), yard.output_dir("2"));
    assert_contains(&yard.run(&["rerun", "2", "--set", "epoch=1"]).fails(2), "did you mean epochs?");

    yard.write("train.sh", "echo new");
    assert_eq!(faults(&yard, "1"), ["changed script train.sh"]);
    assert_eq!(yard.ok(&["rerun", "1-2"]), "4\n5\n");
    assert_contains(warning(&yard.finished("4"), "code_changed"), "since job 1 ran");

    let frozen = yard.submit(&["--snapshot", "--hold"], "sh train.sh");
    yard.ok(&["edit", &frozen, "--priority", "4"]);
    yard.ok(&["cancel", &frozen]);
    fs::remove_file(yard.work.join("train.sh")).unwrap();
    let job = yard.finished(&yard.rerun(&[&frozen]));
    assert_eq!((outcome(&job), &job["spec"]["priority"]), ("succeeded 0".to_owned(), &json!(4)));
}
