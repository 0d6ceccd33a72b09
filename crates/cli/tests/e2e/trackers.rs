//! The real MLflow, TensorBoard and wandb, each on a host of its own from which nothing can call out.

use std::ops::Deref;
use std::time::Duration;

use serde_json::{Value, json};

use crate::yard::{
    Host, Receiver, Running, SYSTEM_PATH, Yard, assert_contains, repository, until_within, warning, words,
};

const SLOW: Duration = Duration::from_mins(5);
const PRINTS: &str = r#"for n in 1 2 3; do echo "step $n/3 loss=0.$((10 - n))"; done"#;

/// The same steps and one more, as a file that is flushed late has them.
const AGAIN: &str =
    r#"for n in 1 2 3 4; do echo '{"step": '$n', "loss": 0.5}'; done >$TRAINYARD_METRICS_FILE; sleep 999"#;

/// It stands for a shell that has the trackers on its PATH.
struct Bench {
    shell: Yard,
    _host: Host,
}

impl Deref for Bench {
    type Target = Yard;

    fn deref(&self) -> &Yard {
        &self.shell
    }
}

impl Bench {
    fn new(config: &str) -> Self {
        let host = Host::new("box", 0);
        host.bash(&format!(
            "ip link set lo up; mkdir /etc/trainyard; cat >/etc/trainyard/config.toml <<'END'\n{config}\nEND"
        ))
        .ok();
        let path = format!("{}:{SYSTEM_PATH}", std::env::var("TRAINYARD_TEST_TRACKERS").unwrap());
        let quiet = [
            ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false"),
            ("MLFLOW_DISABLE_TELEMETRY", "true"),
            ("WANDB_ERROR_REPORTING", "false"),
        ];
        Self { shell: host.with(&[("PATH", &path)]).with(&quiet), _host: host }
    }

    fn spawn(&self, line: &str) -> Running {
        Running::start(self.program("bash").args(["-c", &format!("exec {line}")]))
    }

    fn runs(&self, uri: &str) -> Option<Value> {
        let script = repository().join("crates/cli/tests/scripts/mlflow_runs.py");
        serde_json::from_str(&self.spawn(&format!("python {} {uri}", script.display())).finish_within(SLOW).stdout).ok()
    }

    fn curve(&self, port: u16, run: &str, length: usize) -> Vec<String> {
        let ask =
            format!("curl -sfG 127.0.0.1:{port}/data/plugin/scalars/scalars -d tag=loss --data-urlencode 'run={run}'");
        let points = || {
            serde_json::from_str::<Vec<(f64, u64, f32)>>(&self.bash(&ask).stdout).ok().filter(|it| it.len() >= length)
        };
        until_within(SLOW, run, points).iter().map(|(_, step, value)| format!("{step}:{value}")).collect()
    }
}

#[test]
#[ignore = "needs root and MLflow"]
fn mlflow_gets_the_curves_and_the_true_ends_of_jobs_that_ran_while_it_was_down() {
    let host = Bench::new("[track.mlflow]\nurl = 'http://127.0.0.1:5000'\nexperiment = 'lab'");
    let many = format!(
        r#": --wd 0.1 --hf-token hush-hush --db pg://u:hush@db {{{{lr}}}}; {PRINTS}; for n in $(seq 2500); do echo '{{"step": '$n', "acc@1": 0.5, "हि": 1}}'; done >$TRAINYARD_METRICS_FILE"#
    );
    host.output(&host.submit(&words("--name good --track mlflow --set lr=3e-4 --tag study=a"), &many));
    host.finished(&host.submit(
        &words("--name bad --track mlflow,experiment=mine --retries 1"),
        "echo \"step $TRAINYARD_ATTEMPT/3 loss=nan\"; exit 3",
    ));
    let live = host.running("live", &["--track", "mlflow", "--setup", &format!("trap 'exit 0' TERM; {PRINTS}")], AGAIN);
    assert_contains(warning(&host.until_warnings("1", &["no_gpu", "tracker"]), "tracker"), "Connection refused");
    host.kill_daemon();

    host.ok(&["daemon", "start"]);
    let _server =
        host.spawn("mlflow server --host 127.0.0.1 --port 5000 --workers 1 --backend-store-uri sqlite:///m.db");
    until_within(SLOW, "a run", || host.job(&live)["mlflow"].as_object().cloned());
    let until = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        until_within(SLOW, what, || host.runs("http://127.0.0.1:5000").filter(holds))
    };
    let runs = until("a live curve", &|runs| runs["live-3"]["metrics"]["loss"][2].is_array());
    assert_eq!(runs["live-3"]["status"], "RUNNING");
    host.release("live");
    until_within(SLOW, "the file to be read", || host.ok(&["metrics", &live, "--csv"]).contains(",0.5").then_some(()));
    host.ok(&["cancel", &live]);
    let runs = until("its end", &|runs| runs["live-3"]["status"] == "KILLED");

    assert_eq!(runs["live-3"]["metrics"]["loss"], json!([[1, "0.9"], [2, "0.8"], [3, "0.7"], [4, "0.5"]]));
    let good = &runs["good-1"];
    let bad = &runs["bad-2"];
    assert_eq!(good["metrics"]["loss"], json!([[1, "0.9"], [2, "0.8"], [3, "0.7"]]));
    assert_eq!(good["metrics"]["acc_1"].as_array().unwrap().len(), 2500);
    let facts =
        json!([good["status"], good["experiment"], good["params"]["lr"], good["params"]["wd"], good["tags"]["study"]]);
    assert_eq!(facts, json!(["FINISHED", "lab", "3e-4", "0.1", "a"]));
    assert!(!good.to_string().contains("hush"));
    let facts = json!([bad["status"], bad["experiment"], bad["tags"]["trainyard.cause"], bad["metrics"]["loss"]]);
    assert_eq!(facts, json!(["FAILED", "mine", "exit", [[1, "nan"], [2, "nan"]]]));
    host.until_warnings("1", &["no_gpu"]);
}

#[test]
#[ignore = "needs root and MLflow"]
fn a_local_mlflow_server_is_started_when_needed_and_stops_afterwards_or_with_the_daemon() {
    let host = Bench::new("");
    host.with(&[("PATH", SYSTEM_PATH)])
        .output(&host.with(&[("PATH", SYSTEM_PATH)]).submit(&words("--name a --track mlflow"), PRINTS));
    assert_contains(warning(&host.until_warnings("1", &["no_gpu", "tracker"]), "tracker"), "mlflow is not installed");
    host.ok(&["daemon", "stop"]);

    let runs_one = || {
        host.processes()
            .iter()
            .any(|pid| std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it.ends_with("mlflow")))
    };
    host.ok(&["daemon", "start"]);
    until_within(SLOW, "a server", || runs_one().then_some(()));
    host.kill_daemon();
    until_within(SLOW, "its end", || (!runs_one()).then_some(()));

    let told = host.output(&host.submit(&words("--name b --track mlflow"), "echo $MLFLOW_TRACKING_URI"));
    let run = until_within(SLOW, "a run", || host.job("2")["mlflow"].as_object().cloned());
    assert_eq!(run["url"], told.trim());
    until_within(SLOW, "its end", || (!runs_one()).then_some(()));
    let runs = host.runs("sqlite:////home/root/.local/state/trainyard/box/mlflow/mlflow.db").unwrap();
    assert_eq!(json!([runs["a-1"]["status"], runs["a-1"]["metrics"]["loss"][2]]), json!(["FINISHED", [3, "0.7"]]));
}

#[test]
fn the_servers_credentials_go_only_to_the_configured_address() {
    let [ours, theirs] = [503; 2].map(Receiver::answering);
    let yard = Yard::without_gpus();
    yard.configure(&format!("[track.mlflow]\nurl = '{}'", ours.url.replace("//", "//lab:s3cr3t@")));
    yard.with(&[("MLFLOW_TRACKING_TOKEN", "daemons-s3cr3t")]).ok(&["daemon", "start"]);
    let environment = yard.output(&yard.submit(&words("--track mlflow"), "env"));
    assert_contains(&environment, &format!("MLFLOW_TRACKING_URI={}\n", ours.url));
    assert_eq!(ours.until("mlflow").header("authorization"), Some("Basic bGFiOnMzY3IzdA=="));

    let own = format!("mlflow,url={}", theirs.url);
    yard.output(&yard.submit(&["--track", &own], "true"));
    assert_eq!(theirs.until("mlflow").header("authorization"), None);
    yard.ok(&["prune", "2"]);
    let shell = yard.with(&[("MLFLOW_TRACKING_TOKEN", "own"), ("MLFLOW_TRACKING_URI", &theirs.url)]);
    shell.submit(&words("--track mlflow"), "true");
    theirs.until("Bearer own");
    let shown = yard.until_warnings("1", &["no_gpu", "tracker"]).to_string() + &yard.manifest("1").to_string();
    assert!(!(shown + &environment).contains("s3cr3t"));
}

#[test]
#[ignore = "needs root and TensorBoard"]
fn tensorboard_reads_the_curve_of_a_script_that_only_prints_live_and_once() {
    let host = Bench::new("");
    let flags = [
        "--track",
        "tensorboard",
        "--metrics-from",
        "tensorboard",
        "--setup",
        &format!("echo $TENSORBOARD_LOG_DIR >folder; {PRINTS}"),
    ];
    host.running("a", &flags, "rm -r $TENSORBOARD_LOG_DIR; echo 'step 4/4 loss=0.5'");
    let curve = ["1:0.9", "2:0.8", "3:0.7", "4:0.5"];
    let _live = host.spawn(&format!(
        "tensorboard --logdir {} --port 6001 --reload_interval 1 --load_fast=false",
        host.written("folder").trim()
    ));
    assert_eq!(host.curve(6001, ".", 3), curve[..3]);
    host.kill_daemon();
    host.release("a");
    host.output("1");
    host.ok(&["verify", "1"]);

    // This one has no files of its own, and goes on while it is served.
    host.running("b/c", &["--setup", &format!("mkdir b; {PRINTS}")], "echo 'step 4/4 loss=0.5'");
    let board = host.start(&words("tensorboard 1-2 --port 6002 -- --reload_interval=1"));
    assert_eq!(
        (host.curve(6002, "1-a", 4), host.curve(6002, "2-b_c", 3)),
        (curve.map(String::from).into(), curve[..3].iter().map(ToString::to_string).collect())
    );
    host.release("b/c");
    assert_eq!(host.curve(6002, "2-b_c", 4), curve);
    crate::yard::signal(board.pid(), nix::sys::signal::Signal::SIGINT);
    assert_eq!(board.finish().code, Some(130));
    until_within(SLOW, "its end", || host.bash("curl -s 127.0.0.1:6002").code.filter(|&code| code == 7));
}

#[test]
#[ignore = "needs root and wandb"]
fn wandb_takes_its_run_from_the_environment_and_a_retry_continues_it() {
    let host = Bench::new("[track.wandb]\nproject = 'lab'\nentity = 'team'\nmode = 'offline'");
    let script = "import wandb\nrun = wandb.init()\nrun.log({'loss': 1})\n\
        print(run.id, run.name, run.group, run.project, run.entity, *run.tags, file=open('runs', 'a'))\nrun.finish()";
    host.write("train.py", script);
    let id = host
        .submit(&words("--track wandb,project=P --retries 1 --tag a=b"), "python train.py; [ $TRAINYARD_ATTEMPT = 2 ]");
    host.start(&["wait", &id]).finish_within(SLOW).ok();
    let folder = host.output_dir(&id);
    let run = format!("trainyard-{}", folder.file_name().unwrap().display());
    assert_eq!(host.written("runs"), format!("{run}-1 train job-1 P team a=b\n{run}-2 train job-1 P team a=b\n"));
    host.bash(&format!("ls {}/wandb/offline-run-*-{run}-2/*.wandb", folder.display())).ok();

    let line = "echo $WANDB_RUN_ID $WANDB_RESUME $WANDB_NAME $WANDB_RUN_GROUP $WANDB_PROJECT >>seen{{index}}; false";
    host.with(&[("WANDB_RUN_ID", "stale")])
        .submit(&words("--name s --array 1-2 --retries 1 --track wandb,mode=online"), line);
    host.finished("3");
    let run = format!("trainyard-{} allow s-3 sweep-2 lab\n", host.output_dir("3").file_name().unwrap().display());
    assert_eq!(host.written("seen2"), run.repeat(2));
}

#[test]
fn a_tracker_that_cannot_be_reported_to_is_refused_at_the_submit() {
    let yard = Yard::without_gpus();
    let theirs = Receiver::answering(503);
    let with_uri = |uri: &str| yard.with(&[("MLFLOW_TRACKING_URI", uri)]);
    let refusal = |yard: Yard, track: &str| yard.run(&["submit", "--hold", "--track", track, "--", "true"]).fails(2);
    for uri in ["sqlite:///m.db", "postgresql://u:s3cr3t@db/m", "file:./mlruns", "./mlruns"] {
        let said = refusal(with_uri(uri), "mlflow");
        assert!(said.contains("--backend-store-uri") && !said.contains("s3cr3t"), "{said}");
    }
    for uri in ["databricks", "databricks://profile"] {
        assert_contains(&refusal(with_uri(uri), "mlflow"), "experiment=/Users/");
    }
    let dry = yard.run(&words("submit --dry-run --track mlflow,url=https://a.cloud.databricks.com -- true"));
    assert_contains(&dry.fails(2), "an experiment is a path");
    assert_contains(&refusal(yard.clone(), "wandb,project=team/name"), "a team goes in entity");
    assert!(yard.ids(&[]).is_empty());

    // A job that is not tracked, or that names a server itself, may have any.
    with_uri("sqlite:///m.db").ok(&words("run -- true"));
    with_uri("sqlite:///m.db").ok(&["run", "--track", &format!("mlflow,url={}", theirs.url), "--", "true"]);
    yard.ok(&words("prune 1-2"));
    let id = with_uri(&theirs.url.replace("//", "//lab:s3cr3t@")).submit(&words("--track mlflow"), "true");
    theirs.until("Basic bGFiOnMzY3IzdA==");
    assert!(!(yard.finished(&id).to_string() + &yard.manifest(&id).to_string()).contains("s3cr3t"));
}

#[test]
fn a_name_that_mlflow_refuses_loses_no_other_point_and_an_experiments_id_is_followed() {
    let yard = Yard::without_gpus();
    let script = repository().join("crates/cli/tests/scripts/fussy_mlflow.py");
    let mlflow = Running::start(yard.program("python3").arg(script));
    yard.configure(&format!("[track.mlflow]\nurl = '{}'\nexperiment = 'lab'", mlflow.line_with("http://").trim()));
    let line = r#": {{banned}} {{lr}}; test -z "$MLFLOW_EXPERIMENT_NAME" && for n in 1 2; do
        echo '{"step": '$n', "acc": '$n', "banned": 0, "iou:0.5": '$n', "loss": '$n'}'; done >$TRAINYARD_METRICS_FILE"#;
    let id =
        yard.with(&[("MLFLOW_EXPERIMENT_ID", "7")]).submit(&words("--track mlflow --set banned=1 --set lr=2"), line);
    for taken in words("experiment_id=7 lr=2 acc=1.0 acc=2.0 iou_0.5=1.0 iou_0.5=2.0 loss=1.0 loss=2.0 status=FINISHED")
    {
        mlflow.until_printed(taken);
    }
    assert_contains(warning(&yard.until_warnings(&id, &["no_gpu", "tracker"]), "tracker"), "Invalid name");
}

#[test]
#[ignore = "needs root and MLflow"]
fn names_that_clash_in_mlflows_file_store_hold_up_no_other() {
    let host = Bench::new("[track.mlflow]\nurl = 'http://127.0.0.1:5000'");
    let _server = host.spawn(
        "env MLFLOW_ALLOW_FILE_STORE=true mlflow server --host 127.0.0.1 --port 5000 --workers 1 \
         --backend-store-uri ./mlruns",
    );
    let line = r#"echo '{"step": 1, "eval": 1, "eval/acc": 2, "loss": 3}' >$TRAINYARD_METRICS_FILE"#;
    let id = host.submit(&words("--name a --track mlflow"), line);
    until_within(SLOW, "a refusal", || host.job(&id)["warnings"].to_string().contains("Errno").then_some(()));
    let has_ended = |runs: &Value| runs["a-1"]["status"] == "FINISHED";
    let runs = until_within(SLOW, "its end", || host.runs("http://127.0.0.1:5000").filter(has_ended));
    assert_eq!(runs["a-1"]["metrics"]["loss"][0], json!([1, "3.0"]));
}

#[test]
fn wandbs_dryrun_is_offline_and_gets_an_id_for_each_attempt() {
    let yard = Yard::without_gpus().with(&[("WANDB_MODE", "dryrun")]);
    yard.finished(&yard.submit(&words("--track wandb --retries 1"), "echo $WANDB_RUN_ID >>ids; false"));
    assert_eq!(yard.bash("sort -u ids | wc -l").ok(), "2\n");
}
