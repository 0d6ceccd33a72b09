//! What differs between two jobs.

use serde_json::json;

use crate::yard::{Yard, assert_contains, words};

fn project() -> Yard {
    let yard = Yard::without_gpus();
    yard.write("t.sh", "true\n");
    yard.write("config.yaml", "depth: 4\nwidth: 64\n");
    yard
}

#[test]
fn parameters_keys_variables_config_and_code_each_have_their_section() {
    let yard = project();
    yard.write("old.py", "pass\n");
    yard.ok(&words("run --set lr=1 --tag study=a -- sh t.sh --lr {{lr}} config.yaml"));
    yard.write("config.yaml", "depth: 4\nwidth: 128\n");
    yard.write("t.sh", "true\n\t: \x1b[31m\n");
    std::fs::rename(yard.work.join("old.py"), yard.work.join("new.py")).unwrap();
    let other_shell = yard.with(&[("OMP_NUM_THREADS", "3")]);
    other_shell.ok(&words("run --set lr=2 --time-limit 1h -- sh t.sh --lr {{lr}} config.yaml"));

    let shown = yard.ok(&words("diff 1 2"));
    assert!(
        shown.starts_with("job 1 → job 2\n\nparameters\n  lr: 1 → 2\n\nkeys\n  tag.study: a → (none)\n"),
        "{shown}"
    );
    assert_contains(&shown, "  time_limit: (none) → 1h\n\nvariables\n  OMP_NUM_THREADS: ");
    assert_contains(
        &shown,
        "config\n  config.yaml: changed\n    @@ -1,2 +1,2 @@\n     depth: 4\n    -width: 64\n    +width: 128\n",
    );
    assert_contains(&shown, "code\n  t.sh: changed\n    @@ -1 +1,2 @@\n     true\n    +    : \\u{1b}[31m\n");
    assert!(shown.ends_with("  new.py: added\n  old.py: removed\n"), "{shown}");
    let first = json!({"section": "parameters", "name": "lr", "old": "2", "new": "1"});
    assert_eq!(yard.json(&words("diff 2 1"))["values"][0], first);
}

#[test]
fn a_rerun_differs_in_nothing_and_what_is_not_on_record_is_named() {
    let yard = project();
    yard.ok(&words("run -- sh t.sh"));
    yard.ok(&words("rerun 1"));
    yard.ok(&words("wait 2"));
    let same = yard.run(&words("diff 1 2"));
    assert_contains(&same.stderr, "no difference is on record between jobs 1 and 2");
    assert_eq!(same.ok(), "");

    yard.ok(&words("submit --hold --live-code -- sh t.sh"));
    let gaps = [
        "packages: job 1 has none on record",
        "packages and machine: job 3 has none on record",
        "files: job 3 has neither recorded code nor a snapshot",
    ];
    assert_eq!(yard.json(&words("diff 1 3"))["not_compared"], json!(gaps));
    assert_contains(&yard.run(&words("diff 1-2 3")).fails(2), "names several jobs");
}

#[test]
fn files_are_matched_across_folders_and_between_a_snapshot_and_recorded_code() {
    let yard = Yard::without_gpus();
    for (folder, depth, flag) in [("a", 4, ""), ("b", 5, " --snapshot")] {
        yard.write(&format!("{folder}/t.sh"), "true\n");
        yard.write(&format!("{folder}/README.md"), folder);
        yard.write(&format!("{folder}/config.yaml"), format!("depth: {depth}\n"));
        yard.cd(folder).ok(&words(&format!("run{flag} -- sh t.sh")));
    }
    let patch = "@@ -1 +1 @@\n-depth: 4\n+depth: 5\n";
    let changed = json!([{"section": "config", "path": "config.yaml", "change": "changed", "patch": patch}]);
    assert_eq!(yard.json(&words("diff 1 2"))["files"], changed);
}

#[test]
fn packages_are_set_side_by_side_by_name() {
    let yard = project();
    for (venv, packages) in [("a", ["torch-2.5.0", "six-1.0"]), ("b", ["torch-2.6.0", "six-1.0"])] {
        yard.write(&format!("{venv}/pyvenv.cfg"), "version = 3.11.7\n");
        for package in packages {
            yard.write(&format!("{venv}/lib/python3.11/site-packages/{package}.dist-info/METADATA"), "");
        }
        yard.bash(&format!("mkdir {venv}/bin; ln -s /bin/sh {venv}/bin/python")).ok();
        yard.ok(&words(&format!("run -- {venv}/bin/python t.sh")));
    }
    assert!(yard.ok(&words("diff 1 2")).ends_with("\npackages\n  torch: 2.5.0 → 2.6.0\n"));
}

#[test]
fn a_secret_is_said_to_differ_and_is_never_shown() {
    let yard = project();
    for secret in ["first-Xq7secret", "other-Zk9secret"] {
        let own = format!("file-{}-0Lm4", &secret[..9]);
        yard.write("config.yaml", format!("login: {secret}\napi_key:\n  {own}\ndepth: {}\n", &secret[..1]));
        yard.write("a.py", format!("ask(\"Password: \")\nenviron['HF_TOKEN'] = \"{own}\"\npassword: str = '{own}'\n"));
        yard.write("b.py", format!("'''-----BEGIN PRIVATE KEY-----\n{own}'''\n"));
        yard.write(".env", format!("URL={own}\n"));
        yard.write("secrets.yaml", format!("aws: {own}\n"));
        yard.with(&[("WANDB_API_KEY", secret)]).ok(&words(&format!("run --snapshot -- sh t.sh --password {secret}")));
    }
    let shown = yard.ok(&words("diff 1 2"));
    assert_contains(&shown, "  password: a hidden value differs\n");
    assert_contains(&shown, "  WANDB_API_KEY: a hidden value differs\n");
    assert_contains(&shown, "    -login: <hidden>\n");
    assert_contains(&shown, "  secrets.yaml: changed\n");
    let header = yard.ok(&["submit", "--dry-run", "--shell", "curl -H \"Authorization: Basic YWRhOnRyYWluZXI=\" URL"]);
    assert!(!header.contains("YWRh"), "{header}");
    let all = shown + &yard.json(&words("diff 1 2")).to_string();
    assert!(!all.contains("Xq7") && !all.contains("Zk9"), "{all}");
}
