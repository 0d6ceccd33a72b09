//! What a job is given, and what its owner sees of it.

use serde_json::json;

use super::Cluster;
use crate::tuning;
use crate::yard::{assert_contains, outcome, text, until, words};

#[test]
#[ignore = "needs root and Slurm"]
fn a_sweep_has_live_logs_progress_and_causes() {
    let cluster = Cluster::new();
    let line = r#"echo {{lr}} >>ran; echo "step 3/10 loss {{lr}}"; until [ -e go ]; do sleep .1; done
        echo "step 10/10 loss {{lr}}"; echo w >{{output_dir}}/m.pt
        [ {{lr}} != 0.3 ] || { echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'; exit 1; }"#;
    cluster.submit(&words("--sweep lr=0.1,0.2,0.3 --expect m.pt"), line);
    let follower = cluster.start(&["logs", "-f", "2"]);
    follower.until_printed("step 3/10 loss 0.2");
    let job = cluster.until_step("2", 3);
    assert_eq!((text(&job["state"]), &job["progress"]["loss"]), ("running", &json!(0.2)));
    let place = cluster.admin(&format!("squeue -h -j {} -o '%A on %N'", job["slurm"]["job_id"]));
    assert_contains(&cluster.ok(&["show", "2"]), &place);

    cluster.bash("touch go").ok();
    assert_eq!(follower.finish().ok(), "step 3/10 loss 0.2\nstep 10/10 loss 0.2\n");
    let outcomes = ["1", "2", "3"].map(|id| outcome(&cluster.finished(id)));
    assert_eq!(outcomes, ["succeeded 0", "succeeded 0", "failed gpu_oom 1"]);
    assert_eq!(cluster.bash("sort ran; $TY get 1 m.pt --to got >/dev/null; cat got/m.pt").ok(), "0.1\n0.2\n0.3\nw\n");
    cluster.until_slurm_has(&["COMPLETED", "COMPLETED", "FAILED"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_sees_slurms_own_mask_and_its_own_environment() {
    let cluster = Cluster::new();
    cluster.running("first", &words("--sbatch=--nodelist=n1"), "");
    let shell =
        cluster.with(&[("SECRET", "a,b c"), ("SLURM_JOB_ID", "999"), ("TMPDIR", "/var/tmp"), ("HOME", "/mine")]);
    let line = "echo $CUDA_VISIBLE_DEVICES $SECRET $SLURM_JOB_ID $TMPDIR $HOME$SLURM_TIME_FORMAT $(id -un); srun printenv SECRET";
    let id = shell.submit(&words("--gpus 2 --sbatch -w --sbatch n1"), line);
    assert_eq!(cluster.output(&id), "1,2 a,b c 2 /var/tmp /mine ada\na,b c\n");
    assert_eq!(cluster.job(&id)["slurm"], json!({"job_id": 2, "host": "n1", "gpus": "1,2"}));
    assert_eq!(cluster.output(&cluster.submit(&words("--gpus 0"), "echo \"${CUDA_VISIBLE_DEVICES-unset}\"")), "\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn keys_and_options_reach_slurm() {
    let config = "[slurm]\nsbatch = ['--account', 'lab', '--comment=from config', '--time=7', '--nice=3']";
    let cluster = Cluster::with("", config);
    let flags = "--gpus 3 --cpus 2 --memory 1.5G --time-limit 2h --sbatch=--nice=5 --sbatch=--hold";
    let shell = cluster.with(&[("SBATCH_ACCOUNT", "exported"), ("SBATCH_RESERVATION", ""), ("SBATCH_WAIT", "1")]);
    let id = shell.submit(&[&words(flags)[..], &["--name", "a|b %j 'c'"]].concat(), "true");
    let shown = cluster.admin(&format!("scontrol show job {}", cluster.slurm_id(&id)));
    let expected = "JobName=a_b__j__c_. Account=lab Nice=5 TimeLimit=02:00:00 Requeue=0 CPUs/Task=2 \
        MinMemoryNode=1.50G gpu:3 Comment=from";
    for field in words(expected) {
        assert_contains(&shown, field);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_pending_job_is_queued_with_slurms_reason_and_its_limit_counts_from_the_start() {
    let cluster = Cluster::new();
    cluster.submit(&words("--sbatch=--begin=now+1hour"), "true");
    assert_eq!(cluster.until_waiting("1", "(BeginTime); Slurm expects to start it in 59m"), "slurm");
    assert!(cluster.json(&["why", "1"])["estimated_start"].is_string());

    for name in ["a", "b"] {
        cluster.running(name, &words("--gpus 4 --time-limit 1h"), "");
    }
    let id = cluster.submit(&words("--time-limit 3s"), "sleep 1");
    cluster.until_waiting(&id, "waits for nodes to come free (Resources)");
    cluster.until_polls(1);
    assert_eq!(cluster.ids(&words("--state queued")), [1, 4]);
    let status = cluster.json(&["daemon", "status"]);
    assert_eq!(
        (&status["queued"], &status["running"], &cluster.json(&["usage"])[0]["waiting"]),
        (&json!(2), &json!(2), &json!(2))
    );
    assert_eq!(cluster.json(&["usage"])[0]["gpus"], 8);
    cluster.ok(&["edit", &id, "--priority", "5"]);
    cluster.release("a");
    assert_eq!((outcome(&cluster.finished(&id)).as_str(), cluster.slurm_id(&id)), ("succeeded 0", 4));
}

#[test]
#[ignore = "needs root and Slurm"]
fn hold_and_edit_call_a_pending_job_back() {
    let cluster = Cluster::with("PartitionName=short Nodes=ALL MaxTime=10", "");
    let id = cluster.submit(&words("--time-limit 1h --sbatch=-pshort"), "echo ran");
    cluster.until_waiting(&id, "above the partition's");
    cluster.ok(&["hold", &id]);
    assert_eq!(cluster.until_state(&id, "queued")["waiting"]["kind"], "held");
    cluster.ok(&["release", &id]);
    cluster.until_waiting(&id, "above the partition's");
    cluster.ok(&["edit", &id, "--time-limit", "10m"]);
    assert_eq!((cluster.output(&id).as_str(), &cluster.job(&id)["attempt"]), ("ran\n", &json!(1)));
    cluster.until_slurm_has(&["CANCELLED", "CANCELLED", "COMPLETED"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn preparation_comes_before_sbatch() {
    let cluster = Cluster::new();
    let maker = cluster.submit(&[], "echo weights >{{output_dir}}/m.pt");
    let flags = ["--input", &format!("model={maker}:m.pt"), "--wait-for", "echo no data; test -e data"];
    let id = cluster.submit(&flags, "cat {{model}}; echo $SLURM_JOB_ID");
    cluster.until_waiting(&id, "no data");
    cluster.kill_daemon();
    cluster.until_waiting(&id, "no data");
    assert_eq!(cluster.calls("sbatch").len(), 1);
    cluster.bash("touch data").ok();
    assert_eq!(cluster.output(&id), "weights\n2\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn what_cannot_work_there_is_refused_at_submit() {
    let cluster = Cluster::new();
    let cases = [
        ("submit --vram 8G -- true", "gives out whole GPUs"),
        ("submit --now -- true", "nobody can promise a start"),
        ("submit --sbatch=--array=1-9 -- true", "trainyard's own --array"),
        ("submit --partition gpu -- true", "write it as --sbatch=--partition="),
        ("submit --sbatch --partition gpu -- true", "join an option to its value"),
        ("submit --node n1 -- true", "--sbatch=--nodelist=n1"),
        ("submit --sbatch run.sh -- true", "is not an option"),
    ];
    for (line, reason) in cases {
        assert_contains(&cluster.run(&words(line)).fails(2), reason);
    }
    assert_contains(&cluster.run(&["shell"]).fails(125), "srun");
    assert!(cluster.ids(&[]).is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_wrong_account_or_partition_fails_the_job_with_slurms_message_and_no_retry() {
    let cluster = Cluster::with("PartitionName=lab Nodes=ALL AllowAccounts=lab\nEnforcePartLimits=ALL", "");
    let cases = [
        ("--sbatch=--partition=nope", "Invalid partition name specified"),
        ("--sbatch=--partition=lab --sbatch=--account=nope", "Invalid account or account/partition combination"),
        ("--gpus 5", "Requested node configuration is not available"),
        ("--sbatch=--no-such-option", "unrecognized option"),
    ];
    for (flags, message) in cases {
        let job = cluster.finished(&cluster.submit(&[&words(flags)[..], &["--retries", "3"]].concat(), "true"));
        assert_eq!((outcome(&job).as_str(), &job["attempt"]), ("failed sbatch null", &json!(1)));
        assert_contains(text(&job["failure"]["summary"]), message);
    }
    assert_eq!((cluster.calls("sbatch").len(), cluster.calls("squeue").len()), (4, 0));

    cluster.submit(&words("--sbatch=--partition=typo --array 1-100"), "true");
    until("all to fail", || (cluster.ids(&words("--all --state failed")).len() == 104).then_some(()));
    assert!(cluster.calls("sbatch").len() < 20);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_daemon_changes_its_kind_only_when_it_has_no_job_on_its_node() {
    let cluster = Cluster::without_daemon("");
    let first = cluster.run(&["submit", "--shell", "echo here; until [ -e go ]; do sleep .1; done"]);
    assert_contains(&first.stderr, "`trainyard daemon start --slurm`");
    cluster.until_state("1", "running");
    cluster.configure(&format!("[slurm]\nwork_dir = '{}/100%j a'", cluster.work.display()));
    assert_contains(&cluster.run(&words("daemon start --slurm")).fails(1), "has jobs on this host");
    cluster.bash("touch go; $TY wait 1").ok();
    until("the switch", || (cluster.run(&words("daemon start --slurm")).code == Some(0)).then_some(()));

    let id = cluster.running("a", &[], "");
    assert!(text(&cluster.job(&id)["output_dir"]).contains("/100%j a/login1/outputs/"));
    assert_contains(&cluster.run(&words("daemon start --slurm=false")).fails(1), "has jobs in Slurm");
    assert_eq!(cluster.ok(&["logs", "1"]), "here\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_daemon_that_another_shell_starts_keeps_to_its_cluster_and_takes_no_options_from_there() {
    let cluster = Cluster::new();
    cluster.ok(&["daemon", "stop"]);
    cluster.with(&[("SLURM_CONF", "/none"), ("PATH", "/usr/bin:/bin"), ("SBATCH_PARTITION", "none")]).ok(&["ls"]);
    cluster.output(&cluster.submit(&[], "true"));
    assert_eq!(cluster.calls("sbatch").len(), 1);
    let exported = cluster.with(&[("SBATCH_PARTITION", "none")]).submit(&[], "true");
    assert_eq!(outcome(&cluster.finished(&exported)), "failed sbatch null");
}

#[test]
#[ignore = "needs root and Slurm"]
fn habits_from_sbatch_are_remarked_on_and_no_job_runs_on_the_login_node_by_mistake() {
    let cluster = Cluster::without_daemon("");
    cluster.configure("[slurm]\nwork_dir = '/nowhere'");
    assert_contains(&cluster.run(&words("daemon start --slurm")).fails(1), "[slurm] work_dir");
    assert_contains(&cluster.run(&words("submit -- true")).fails(1), "run `trainyard daemon start --slurm`");

    cluster.configure("");
    cluster.bash(r"$TY daemon start --slurm; printf '#!/bin/sh\n#SBATCH -p a\n' >job.sh").ok();
    let cases = [
        ("--sbatch=-pb -- sh job.sh", "the #SBATCH lines of job.sh have no effect"),
        ("-- sbatch job.sh", "calls sbatch itself"),
        ("--sbatch=--gres=gpu:a100:3 -- true", "Slurm goes by --gres=gpu:a100:3, and trainyard by the job's gpus"),
        ("--sbatch=-t5 --time-limit 1-00:00:00 -- true", "Slurm goes by -t5"),
    ];
    for (flags, remark) in cases {
        assert_contains(&cluster.run(&words(&format!("submit --hold {flags}"))).stderr, remark);
    }
    assert!(!cluster.run(&words("submit --hold --sbatch=--gres=gpu:a100 -- true")).stderr.contains("Slurm"));
}

#[test]
#[ignore = "needs root, Slurm and uv"]
fn a_snapshot_and_its_environment_are_prepared_before_sbatch_and_checked_on_the_compute_node() {
    let cluster = Cluster::new();
    let ada = cluster.with_uv();
    ada.bash("mkdir p; echo datum >set; $TY data add set set").ok();
    ada.project("p");
    let flags = ["--snapshot", "--install-deps", "--data", "set", "--sbatch=--hold"];
    let id = ada.cd("p").submit(&flags, "echo $SLURM_JOB_ID $(python train.py) $(cat {{set}}/set) | tee result");
    assert_eq!(cluster.slurm_id(&id), 1);
    assert_contains(&ada.ok(&["logs", &id]), "building the environment");
    cluster.admin("rm -r p");
    ada.bash(&crate::yard::flip("$TRAINYARD_HOME/login1/cache/ada/data-*/files/set")).ok();
    cluster.admin("scontrol release 1");
    until("it to be sent anew", || (cluster.job(&id)["slurm"]["job_id"] == 2).then_some(()));
    cluster.admin("scontrol release 2");
    assert_eq!(ada.last_line(&id), "2 tiny 1.0 datum");

    let manifest = ada.manifest(&id);
    assert_eq!([&manifest["attempt"], &manifest["slurm"]["job_id"]], [1, 2]);
    assert!(text(&manifest["artifacts"][0]["path"]).ends_with("code/result"));
    ada.ok(&["verify", &id]);
    assert_contains(&ada.run(&["submit", "--image", "x", "--", "true"]).fails(2), "runs no containers");
}

#[test]
#[ignore = "needs root and Slurm"]
fn jobs_on_a_cluster_run_the_code_of_their_submit_and_resume_from_their_own_checkpoints() {
    let cluster = Cluster::new();
    let script = r#"[ $# = 2 ] && exec cat "$2"; mkdir -p runs/$1; echo own-$1 >runs/$1/last.ckpt
        until [ $(ls runs/*/last.ckpt | wc -l) = 2 ]; do sleep .05; done; exit 1"#;
    cluster.bash(&format!("cat >train.sh <<'END'\n{script}\nEND")).ok();
    let flags = "--hold --array 1-2 --retries 1 --checkpoint runs/*/last.ckpt --resume-arg {{checkpoint}}";
    cluster.submit(&flags.split(' ').collect::<Vec<_>>(), "srun sh train.sh {{index}}");
    cluster.bash("echo 'echo edited' >train.sh").ok();
    cluster.ok(&["release", "1-2"]);
    assert_eq!(["1", "2"].map(|id| cluster.output(id)), ["own-1\n", "own-2\n"]);
}

#[test]
#[ignore = "needs root and Slurm"]
fn losers_are_stopped_early_and_a_search_draws_only_a_few_trials_ahead() {
    let cluster = Cluster::new();
    cluster.submit(&words(tuning::STOPPING), tuning::TRAINING);
    tuning::assert_losers_are_stopped(&cluster);

    let flags = "--search x=uniform(0,1) --trials 6 --goal min:loss --sbatch=--begin=now+1hour";
    cluster.submit(&words(flags), "echo {{x}}");
    cluster.until_waiting("8", "to learn from more results");
    assert!(cluster.job("7")["spec"]["params"]["x"].is_string());
}
