//! Keeps Slurm behind its executor: other code decides by a node's capabilities, and takes the name as data.

use std::fs;
use std::path::{Path, PathBuf};

/// The paths under `crates/` whose code may name Slurm.
const ALLOWED: [&str; 24] = [
    // The executor, on the login node and on the compute node.
    "agent/src/executor/slurm/",
    "supervisor/src/slurm/",
    // Its part in starting a daemon on a login node, and in a submit there.
    "daemon/src/login_node.rs",
    "sdk/src/local/login_node.rs",
    "sdk/src/local/mod.rs",
    "sdk/src/local/start.rs",
    "sdk/src/submit/sbatch_lines.rs",
    // The config and the flags that choose an executor.
    "agent/src/executor/settings.rs",
    "cli/src/commands/agent.rs",
    "cli/src/commands/daemon.rs",
    "cli/src/host/daemon.rs",
    "cli/src/host/mod.rs",
    "daemon/src/control.rs",
    "daemon/src/service/mod.rs",
    "daemon/src/settings.rs",
    "sdk/src/config/",
    "sdk/src/local/flags.rs",
    "daemon/src/doctor/",
    // The wire types, and the words that users know each back end by.
    "model/src/api/executor.rs",
    "model/src/backend.rs",
    // The records of earlier releases.
    "server/src/store/job_record/",
    "server/src/store/released_node.rs",
    // The modelled cluster, and the node that runs it.
    "server/src/simulation/",
    // This names the modules above, and their entry points.
    "supervisor/src/lib.rs",
];

fn rust_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            rust_files(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path);
        }
    }
}

/// Returns `source` without its comments, its string literals, and its inline module of tests.
fn code_of(source: &str) -> String {
    let mut rest = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut code = String::new();
    while let Some(next) = rest.chars().next() {
        let skip_past =
            |opening: usize, end: &str| rest[opening..].find(end).map_or(rest.len(), |at| opening + at + end.len());
        let length = if rest.starts_with("//") {
            skip_past(2, "\n")
        } else if rest.starts_with("r#\"") {
            skip_past(3, "\"#")
        } else if rest.starts_with("r\"") {
            skip_past(2, "\"")
        } else if rest.starts_with("'\"'") {
            3
        } else if rest.starts_with("'\\\"'") {
            4
        } else if next == '"' {
            let mut is_escaped = false;
            let is_end = |c: char| {
                !std::mem::replace(&mut is_escaped, false) && {
                    is_escaped = c == '\\';
                    c == '"'
                }
            };
            rest[1..].find(is_end).map_or(rest.len(), |at| at + 2)
        } else {
            code.push(next);
            next.len_utf8()
        };
        rest = &rest[length..];
    }
    code
}

fn names_slurm(source: &str) -> bool {
    code_of(source).replace("mod slurm;", "").to_lowercase().contains("slurm")
}

#[test]
fn only_identifiers_count() {
    assert!(!names_slurm("// Slurm\nlet a = (\"\\\"slurm\\\\\", '\"', r#\"\"slurm\"#); mod slurm;"));
    assert!(names_slurm("let a = ('\"', \"\\\\\"); if node.is_slurm() {}"));
}

#[test]
fn no_code_outside_the_executor_the_config_and_the_wire_names_slurm() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut files = Vec::new();
    for folder in fs::read_dir(crates).unwrap() {
        rust_files(&folder.unwrap().path().join("src"), &mut files);
    }
    let mut naming = Vec::new();
    for file in files {
        let path = file.strip_prefix(crates).unwrap().to_str().unwrap().to_owned();
        let is_test = ["/tests/", "/tests.rs", "_test.rs"].iter().any(|part| path.contains(part));
        if !is_test && names_slurm(&fs::read_to_string(&file).unwrap()) {
            naming.push(path);
        }
    }
    let strays: Vec<_> = naming.iter().filter(|path| !ALLOWED.iter().any(|it| path.starts_with(it))).collect();
    assert!(strays.is_empty(), "these files name Slurm in their code; use the node's capabilities: {strays:?}");
    let unused: Vec<_> = ALLOWED.iter().filter(|it| !naming.iter().any(|path| path.starts_with(*it))).collect();
    assert!(unused.is_empty(), "these paths no longer need to be allowed: {unused:?}");
}
