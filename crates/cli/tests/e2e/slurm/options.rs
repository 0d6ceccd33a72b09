//! What `sbatch` is given, across its versions, and what a script's own `#SBATCH` lines ask for.

use super::Cluster;
use crate::yard::{Yard, assert_contains, words};

/// Refuses what is missing from any version from 21.08 to 25.11, or fatal in one.
const STRICTEST: &str = r#"for word; do case $word in
    --export-file*) echo "sbatch: unrecognized option '$word'" >&2; exit 255;;
    --export=NIL) echo "sbatch: error: NIL would load the login profile" >&2; exit 1;;
esac; done
for pair in '--cpus-per-task --cpus-per-gpu' '--exclusive --oversubscribe'; do
    [[ $* != *${pair% *}* || $* != *${pair#* }* ]] || { echo "sbatch: fatal: $pair are mutually exclusive" >&2; exit 1; }
done"#;

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_runs_on_any_version_with_nothing_of_the_daemons_environment_or_limits() {
    let cluster = Cluster::without_daemon("");
    cluster.inject("sbatch", STRICTEST);
    cluster.bash("ulimit -t 500; OF_DAEMON=1 LD_LIBRARY_PATH=/daemon $TY daemon start --slurm").ok();
    let shell = cluster.with(&[("LD_LIBRARY_PATH", "/job"), ("HOME", "/mine")]);
    let id = shell.submit(&[], "echo ${OF_DAEMON-none} $LD_LIBRARY_PATH $HOME $(ulimit -t)");
    assert_eq!(cluster.output(&id), "none /job /mine unlimited\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_jobs_keys_and_options_win_over_those_of_the_config_that_they_exclude() {
    let config = "[slurm]\nsbatch = ['--mem-per-gpu=100M', '--cpus-per-gpu=1', '--oversubscribe', '--gres=gpu:1']";
    let cluster = Cluster::with("", config);
    cluster.inject("sbatch", STRICTEST);
    let line = "echo ${SLURM_MEM_PER_NODE-none} ${SLURM_CPUS_PER_TASK-none} [$CUDA_VISIBLE_DEVICES]";
    let cases = [
        ("--memory 1G --cpus 2", "1024 2 [0]\n"),
        ("--memory 1G --sbatch=--mem-per-cpu=10M --sbatch=--exclusive", "none none [0,1,2,3]\n"),
        ("--gpus 2 --memory 1G --cpus 2 --sbatch=--gpus-per-node=2", "1024 2 [0,1]\n"),
        ("--gpus 0 --memory 1G", "1024 none []\n"),
    ];
    for (flags, expected) in cases {
        assert_eq!(cluster.output(&cluster.submit(&words(flags), line)), expected, "{flags}");
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn doctor_sends_what_a_job_would() {
    let cluster = Cluster::with("", "[defaults]\nmemory = '1G'\n[slurm]\nsbatch = ['--mem-per-gpu=1G']");
    let shell = cluster.with(&[("SBATCH_PARTITION", "gpu")]);
    shell.output(&shell.submit(&[], "true"));
    assert_contains(&shell.ok(&["doctor"]), "it would take a job");
    let calls = cluster.calls("sbatch");
    let names = |call: usize| -> Vec<_> {
        let options = calls[call].1.split(' ').filter(|word| word.starts_with("--"));
        options.map(|option| option.split('=').next().unwrap()).collect()
    };
    assert_eq!(names(1), [names(0), vec!["--test-only", "--wrap"]].concat());

    cluster.configure("[defaults]\ngpus = 5");
    assert_contains(&cluster.run(&["doctor"]).stdout, "Requested node configuration is not available");
}

#[test]
fn a_script_whose_sbatch_lines_ask_for_an_array_or_more_gpus_is_refused_with_the_flags_that_give_them() {
    let yard = Yard::with_gpus(2);
    let body = "echo $SLURM_ARRAY_TASK_ID $CUDA_VISIBLE_DEVICES\n#SBATCH --gpus=8\n";
    yard.write("job.sh", format!("#!/bin/sh\n#SBATCH -a 3-4%1 -p a\n\n#SBATCH --gres gpu:2  # both\n{body}"));
    for command in [&["--", "sh", "job.sh"][..], &["--shell", "true; bash -e job.sh"]] {
        let refusal = yard.run(&[&["submit"], command].concat()).fails(2);
        assert_contains(&refusal, "add --array=3-4 '--env=SLURM_ARRAY_TASK_ID={{index}}' --gpus=2");
    }
    yard.ok(&words("submit --array=3-4 --env=SLURM_ARRAY_TASK_ID={{index}} --gpus=2 -- sh job.sh"));
    assert_eq!(["1", "2"].map(|id| yard.output(id)), ["3 0,1\n", "4 0,1\n"]);

    // As with sbatch, a flag goes over the script. One that is only read asks for nothing.
    yard.ok(&words("submit --env=SLURM_ARRAY_TASK_ID=3 --gpus=1 -- sh job.sh"));
    yard.ok(&words("submit -- cat job.sh"));
    yard.write("job.sh", "#SBATCH --array=1,4-8:2\n");
    assert_contains(&yard.run(&words("submit -- sh job.sh")).fails(2), "--sweep=task=1,4,6,8");
}

#[test]
#[ignore = "needs root and Slurm"]
fn on_a_cluster_a_script_is_refused_for_any_sbatch_line_that_the_job_does_not_match() {
    let cluster = Cluster::with("", "[slurm]\nsbatch = ['--account=lab', '--qos=short']");
    let lines =
        "-J name\n-o out\n--mail-type=END\n-N 1\n-A lab\n--qos long\n-t 2:00:00\n--mem-per-cpu=1G\n--gres=gpu:a100:1";
    cluster.write("job.sh", lines.lines().map(|line| ["#SBATCH ", line, "\n"].concat()).collect::<String>());
    let flags = "--sbatch=--qos=long --sbatch=-t2:00:00 --sbatch=--mem-per-cpu=1G --sbatch=--gres=gpu:a100:1";
    assert_contains(&cluster.run(&words("submit -- sh job.sh")).fails(2), &format!("or add {flags}\n"));
    for flags in [flags, "--sbatch=-qother --time-limit 1h --memory 1G --sbatch=--gpus=a100:1"] {
        cluster.ok(&words(&format!("submit --hold {flags} -- sh job.sh")));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_login_nodes_limit_on_locked_memory_does_not_lower_that_of_a_compute_node() {
    let cluster = Cluster::new();
    let id = cluster.bash("ulimit -S -l 4; $TY submit --shell 'ulimit -l'").ok();
    assert_ne!(cluster.output(id.trim()), "4\n");
}
