//! Keeps Slurm behind its executor: other code decides by a node's capabilities, and takes the name as data.

use std::fs;
use std::path::{Path, PathBuf};

/// Slurm's own name, and those of its programs.
const SLURM_WORDS: [&str; 7] = ["slurm", "sbatch", "srun", "squeue", "sacct", "scancel", "sinfo"];

/// The paths under `crates/` whose code may name Slurm.
const ALLOWED: &[&str] = &[
    // The back end: on the login node, on the compute node, in the client and in the model, and its options' syntax.
    "agent/src/executor/slurm/",
    "supervisor/src/slurm/",
    "sdk/src/cluster/slurm/",
    "model/src/backend/slurm.rs",
    "sbatch/",
    // The lists of the back ends.
    "agent/src/executor/settings.rs",
    "model/src/backend/mod.rs",
    "supervisor/src/lib.rs",
    // The config, and the flags that choose an executor.
    "cli/src/commands/agent.rs",
    "cli/src/commands/daemon.rs",
    "cli/src/host/daemon.rs",
    "cli/src/host/mod.rs",
    "daemon/src/settings.rs",
    "sdk/src/config/",
    "sdk/src/local/flags.rs",
    "daemon/src/doctor/",
    // The wire types: the fields of the answers, and the job key `sbatch`.
    "model/src/api/executor.rs",
    "model/src/spec/keys/mod.rs",
    // The records of earlier releases.
    "server/src/store/job_record/",
    "server/src/store/released_node.rs",
    // The modelled cluster, and the node that runs it.
    "server/src/simulation/",
];

/// The further paths that may have one of Slurm's words as a whole string, as code has that compares with it.
const ALLOWED_AS_STRING: &[&str] = &[
    // The wire's names of the kinds of remark, and of the keys that can be edited.
    "model/src/remark/",
    "model/src/spec/edit.rs",
    // The records of earlier releases.
    "supervisor/src/folder/",
    // What users' own scripts are called, and what they call, under any executor.
    "model/src/spec/shell/context.rs",
    "project/src/record/kinds.rs",
    "project/src/surroundings/mentions.rs",
    "supervisor/src/launch/recorded.rs",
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

/// Returns `source` without its comments and its inline module of tests, and its string literals apart from that.
fn code_and_strings(source: &str) -> (String, Vec<&str>) {
    let mut rest = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut code = String::new();
    let mut strings = Vec::new();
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
            let end = rest[1..].find(is_end).unwrap() + 1;
            strings.push(&rest[1..end]);
            end + 1
        } else {
            code.push(next);
            next.len_utf8()
        };
        rest = &rest[length..];
    }
    (code, strings)
}

/// Returns the words of the identifiers in `code`, in lower case.
fn words_of(code: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for next in code.chars() {
        if previous.is_lowercase() && next.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if next.is_alphabetic() { next.to_ascii_lowercase() } else { ' ' });
        previous = next;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

fn names_slurm(source: &str) -> bool {
    let code = code_and_strings(source).0.replace("mod slurm;", "");
    words_of(&code).iter().any(|word| SLURM_WORDS.iter().any(|name| word.starts_with(name)))
}

fn quotes_slurm(source: &str) -> bool {
    code_and_strings(source).1.iter().any(|text| SLURM_WORDS.contains(&text.trim_start_matches("--")))
}

/// Returns the paths of the product's files that pass `test`.
fn files_where(test: fn(&str) -> bool) -> Vec<String> {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut files = Vec::new();
    for folder in fs::read_dir(crates).unwrap() {
        rust_files(&folder.unwrap().path().join("src"), &mut files);
    }
    let mut found = Vec::new();
    for file in files {
        let path = file.strip_prefix(crates).unwrap().to_str().unwrap().to_owned();
        let is_test = ["/tests/", "/tests.rs", "_test.rs"].iter().any(|part| path.contains(part));
        if !is_test && test(&fs::read_to_string(&file).unwrap()) {
            found.push(path);
        }
    }
    found
}

fn is_under(path: &str, allowed: &[&str]) -> bool {
    allowed.iter().any(|start| path.starts_with(start))
}

fn assert_are_exactly(paths: &[String], allowed: &[&str]) {
    let strays: Vec<_> = paths.iter().filter(|path| !is_under(path, allowed)).collect();
    assert!(strays.is_empty(), "these files name Slurm in their code; have the back end state it: {strays:?}");
    let unused: Vec<_> = allowed.iter().filter(|it| !paths.iter().any(|path| path.starts_with(*it))).collect();
    assert!(unused.is_empty(), "these paths no longer need to be allowed: {unused:?}");
}

#[test]
fn identifiers_and_whole_strings_count_and_prose_does_not() {
    assert!(!names_slurm("// Slurm\nlet a = (\"\\\"slurm\\\\\", '\"', r#\"\"slurm\"#); mod slurm; IsRunning"));
    for code in ["let a = ('\"', \"\\\\\"); if node.is_slurm() {}", "SBATCH_FLAGS", "OwnSrun", "job_sruns"] {
        assert!(names_slurm(code), "{code}");
    }
    assert!(quotes_slurm("name == \"srun\"") && quotes_slurm("flag == \"--slurm\""));
    assert!(!quotes_slurm("// \"srun\"\nlet help = \"An option for sbatch\";"));
}

#[test]
fn no_code_outside_the_back_end_the_config_and_the_wire_names_slurm() {
    assert_are_exactly(&files_where(names_slurm), ALLOWED);
}

#[test]
fn no_code_elsewhere_compares_with_the_name_of_slurm_or_of_its_programs() {
    let mut quoting = files_where(quotes_slurm);
    quoting.retain(|path| !is_under(path, ALLOWED));
    assert_are_exactly(&quoting, ALLOWED_AS_STRING);
}
