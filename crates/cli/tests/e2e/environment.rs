//! What a job is started with.

use std::collections::BTreeMap;
use std::fs;

use crate::yard::{Running, SYSTEM_PATH, Yard, assert_contains, outcome, text};

fn variables(log: &str) -> BTreeMap<&str, &str> {
    log.lines().filter_map(|line| line.split_once('=')).collect()
}

#[test]
fn arguments_arrive_unchanged_with_or_without_a_setup_line() {
    let yard = Yard::without_gpus();
    let arguments = ["--cfg", "{'a':{'n':1}}", "", "two words", "$HOME `id` *", "{{other}}", "--", "é\"\\"];
    for flags in [&[][..], &["--setup", "set -- x y"]] {
        let log = yard.ok(&[&["run"], flags, &["--", "printf", "[%s]\\n"], &arguments].concat());
        assert_eq!(log, format!("[{}]\n", arguments.join("]\n[")));
    }
}

#[test]
fn a_job_has_the_submitters_folder_environment_and_umask_and_not_the_daemons() {
    let yard = Yard::without_gpus();
    Running::start(yard.command(&["daemon", "start"]).env("FOO", "1")).finish().ok();
    let script = r#"mkdir sub; cd sub; umask 027
        BAR='a b' SSH_AUTH_SOCK=x TMUX=x SLURM_JOB_ID=1 CUDA_VISIBLE_DEVICES=3 BAD=$'\xff' \
            "$TY" run --shell 'env; echo UMASK=$(umask); echo STDIN=$(cat)'"#;
    let run = yard.bash(script);
    assert_contains(&run.stderr, "will not get BAD");
    let log = run.ok();
    let seen = variables(&log);
    let cwd = yard.work.join("sub");
    for (name, value) in
        [("BAR", "a b"), ("PWD", cwd.to_str().unwrap()), ("UMASK", "0027"), ("STDIN", ""), ("CUDA_VISIBLE_DEVICES", "")]
    {
        assert_eq!(seen[name], value, "{name}");
    }
    assert!(["FOO", "SSH_AUTH_SOCK", "TMUX", "SLURM_JOB_ID"].iter().all(|name| !seen.contains_key(name)), "{log}");
}

#[test]
fn an_activated_venv_is_used_though_the_daemon_has_a_bare_path() {
    let yard = Yard::without_gpus();
    yard.ok(&["daemon", "start"]);
    Running::start(yard.program("python3").env("PATH", env!("PATH")).args(["-m", "venv", "--without-pip", "venv"]))
        .finish()
        .ok();
    let prefix = format!("{}\n", yard.work.join("venv").display());
    for how in [
        r#". venv/bin/activate; "$TY" run"#,
        r#""$TY" run --path venv/bin"#,
        r#""$TY" run --setup '. venv/bin/activate'"#,
    ] {
        assert_eq!(yard.bash(&format!("{how} -- python -c 'import sys; print(sys.prefix)'")).ok(), prefix, "{how}");
    }
}

#[test]
fn a_job_gets_its_own_variables_folder_and_port() {
    let yard = Yard::without_gpus();
    let other = yard.running("other", &[], "");
    let log = yard.ok(&["run", "--env", "OUT={{output_dir}}/x", "--", "env", "PORT={{port}}"]);
    let seen = variables(&log);
    let job = yard.job("2");
    let port = job["port"].to_string();
    let output_dir = text(&job["output_dir"]);
    let expected = [
        ("TRAINYARD_JOB_ID", "2"),
        ("TRAINYARD_ATTEMPT", "1"),
        ("TRAINYARD_OUTPUT_DIR", output_dir),
        ("OUT", &format!("{output_dir}/x")),
        ("PYTHONUNBUFFERED", "1"),
        ("MASTER_PORT", &port),
        ("PET_MASTER_PORT", &port),
        ("PORT", &port),
    ];
    for (name, value) in expected {
        assert_eq!(seen[name], value, "{name}");
    }
    assert_eq!(text(&job["command"][1]), format!("PORT={port}"));
    assert!(fs::read_dir(output_dir).is_ok() && job["port"] != yard.job(&other)["port"]);
    assert_eq!(yard.ok(&["run", "--env", "PYTHONUNBUFFERED=", "--", "printenv", "PYTHONUNBUFFERED"]), "\n");
}

#[test]
fn clean_env_gives_a_minimal_environment_in_the_output_folder() {
    let yard = Yard::without_gpus();
    let log = yard.bash(r#"TOKEN=secret OTHER=1 "$TY" run --clean-env --env TOKEN -- env"#).ok();
    let seen = variables(&log);
    let ours = |name: &&&str| {
        !["TRAINYARD_", "CUDA_", "PYTHON", "MASTER", "PET_"].iter().any(|prefix| name.starts_with(prefix))
    };
    assert!(seen.keys().filter(ours).eq(&["HOME", "LANG", "PATH", "PWD", "TOKEN", "USER"]), "{log}");
    assert_eq!((seen["PWD"], seen["TOKEN"]), (seen["TRAINYARD_OUTPUT_DIR"], "secret"));
    assert_ne!(seen["PATH"], SYSTEM_PATH);
}

#[test]
fn default_variables_apply_only_where_the_job_sets_none() {
    let yard = Yard::without_gpus();
    yard.configure("[defaults]\ncwd = '~'\nenv = { A = 'default', B = 'default', C = 'default' }");
    let log = yard.bash(r#"B=shell "$TY" run --env A=flag --shell 'echo $A $B $C; [ . -ef ~ ]'"#).ok();
    assert_eq!(log, "flag shell default\n");
}

#[test]
fn values_of_variables_are_shown_nowhere() {
    let yard = Yard::without_gpus();
    let flags = "--env HF_TOKEN=hunter2 --env OMP_NUM_THREADS=4 -- true";
    let script = format!(
        r#"export INHERITED=hunter2; "$TY" submit --dry-run {flags}; "$TY" submit --json {flags}; "$TY" wait --json 1
        "$TY" show 1; "$TY" ls --json; cat "$TRAINYARD_HOME"/*/daemon.log"#
    );
    let shown = yard.bash(&script).ok();
    assert_contains(&shown, "HF_TOKEN='<hidden>' OMP_NUM_THREADS=4");
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_pipeline_fails_if_any_part_does() {
    let yard = Yard::without_gpus();
    assert_eq!(yard.run(&["run", "--shell", "echo hi > out.txt; (exit 3) | cat"]).code, Some(3));
    assert_eq!(yard.written("out.txt"), "hi\n");
}

#[test]
fn a_failed_setup_fails_the_job_before_its_command() {
    let yard = Yard::without_gpus();
    for setup in ["echo no module; (exit 4)", "set -e; echo no module; (exit 4); true"] {
        let id = yard.submit(&["--setup", setup], "echo ran");
        let job = yard.finished(&id);
        assert_eq!((outcome(&job).as_str(), text(&job["failure"]["phase"])), ("failed setup 4", "preparing"));
        assert_eq!(yard.ok(&["logs", &id]), "no module\n");
    }
    let id = yard.submit(&["--setup", "leave() { exit $1; }; CODE=5"], "leave $CODE");
    assert_eq!(outcome(&yard.finished(&id)), "failed exit 5");
    assert_eq!(outcome(&yard.finished(&yard.submit(&["--setup", "true"], "echo 'open"))), "failed exit 2");
}

#[test]
fn a_setup_that_hangs_shows_its_output_and_can_be_cancelled() {
    let yard = Yard::without_gpus();
    let id = yard.submit(&["--setup", "echo loading; sleep 1000"], "echo ran");
    let follow = yard.start(&["logs", "-f", &id]);
    follow.until_printed("loading");
    yard.ok(&["cancel", &id]);
    assert_eq!(follow.finish().ok(), "loading\n");
    assert_eq!(outcome(&yard.job(&id)), "cancelled 143");
}

#[test]
fn a_script_saved_on_windows_fails_with_the_cause() {
    let yard = Yard::without_gpus();
    let run = yard.bash(r#"printf '#!/bin/sh\r\necho hi\r\n' >train.sh; chmod +x train.sh; "$TY" run -- ./train.sh"#);
    assert_eq!(run.code, Some(1));
    assert_contains(&run.stderr, "Windows CRLF");
}

#[test]
fn a_mask_that_is_dropped_and_a_misspelt_placeholder_get_a_warning() {
    let yard = Yard::with_gpus(2);
    let run = yard.bash(r#"CUDA_VISIBLE_DEVICES=1 "$TY" run -- echo '{{ output-dir }}' {{other}} {{{port}}}"#);
    assert_contains(&run.stderr, "warning: CUDA_VISIBLE_DEVICES does not carry over");
    assert_contains(&run.stderr, "warning: {{ output-dir }} stays as it is; did you mean {{output_dir}}?");
    assert_eq!(run.stderr.matches("warning").count(), 2);
}

#[test]
fn a_job_that_cannot_have_its_submitters_limit_on_locked_memory_says_so() {
    let yard = Yard::without_gpus();
    yard.bash(r#"ulimit -l 16; "$TY" ls"#).ok();
    for (limit, expected, is_warned) in [(32, "16\n", true), (8, "8\n", false)] {
        let id = yard.bash(&format!(r#"ulimit -S -l {limit}; "$TY" submit --shell 'ulimit -l'"#)).ok();
        assert_eq!(yard.output(id.trim()), expected);
        let job = yard.job(id.trim());
        assert_eq!(crate::yard::warning(&job, "ulimit").contains("memlock is 16K and not 32K"), is_warned, "{job}");
    }
}
