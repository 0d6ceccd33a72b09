//! `backup` while the queue runs, and `restore`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use crate::yard::{Lab, Receiver, Yard, assert_contains, is_alive, outcome, text, until, words};

fn backup_of(yard: &Yard) -> String {
    let folder = yard.root().join("back up").display().to_string();
    yard.ok(&["backup", &folder]);
    folder
}

/// Another state folder on the same host, with nothing in it.
fn fresh() -> Yard {
    let yard = Yard::without_gpus();
    fs::remove_dir_all(&yard.home).unwrap();
    yard
}

#[test]
fn a_queue_comes_back_elsewhere_whole_and_leaves_the_original_alone() {
    let yard = Yard::with_gpus(1);
    yard.write("code/train.sh", "echo step 1/1 loss=0.25; cat $TRAINYARD_DATA_DIR/set/a");
    yard.write("set/a", "from the data set\n");
    yard.write("../home/recipes/mine.toml", "shell = 'true'");
    yard.ok(&words("data add set set"));
    yard.cd("code").ok(&words("run --snapshot --data set --gpus 0 -- sh train.sh"));
    yard.running("a", &[], "");
    let waiting = yard.submit(&[], "echo waited");
    yard.submit(&["--hold"], "true");
    let folder = backup_of(&yard);
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    yard.bash("rm -r code set").ok();

    let other = fresh().altered(|cards| cards.clone_from(&Yard::with_gpus(1).cards));
    let said = other.run(&["restore", &folder]).stderr;
    assert_contains(&said, "job 2 was running, and now counts as lost; its end is unknown\n");
    assert_contains(&said, "so leave 1 job held here");
    for view in ["logs 1", "metrics 1 --csv", "manifest 1", "data ls --json", "recipe show mine --toml"] {
        assert_eq!(other.ok(&words(view)), yard.ok(&words(view)), "{view}");
    }
    assert_eq!(outcome(&other.job("2")), "failed lost null");
    assert_eq!(other.job(&waiting)["waiting"]["kind"], "held");
    other.ok(&["release", &waiting]);
    assert_eq!(other.output(&waiting), "waited\n");
    assert_contains(&other.output(&other.rerun(&["1"])), "from the data set");
    other.ok(&words("prune 1-2"));

    assert!(is_alive(yard.pid("a.pid")) && yard.output_dir("1").exists());
    yard.release("a");
    assert_eq!(outcome(&yard.finished("2")), "succeeded 0");
}

#[test]
fn in_place_of_a_lost_database_running_jobs_get_their_true_ends_and_no_id_is_used_again() {
    let yard = Yard::with_gpus(2);
    let ids = ["a", "b"].map(|name| yard.running(name, &[], "echo ended; exit 7"));
    let folder = backup_of(&yard);
    yard.release("a");
    yard.finished(&yard.submit(&[], "true"));
    assert_contains(&yard.run(&["restore", &folder]).fails(1), "`trainyard daemon stop`");
    yard.kill_daemon();

    let refusal = yard.run(&["restore", &folder]).fails(1);
    yard.bash(refusal.split_once("To set it aside:").unwrap().1).ok();
    yard.ok(&["restore", &folder]);
    yard.release("b");
    for id in ids {
        assert_eq!([outcome(&yard.finished(&id)), yard.ok(&["logs", &id])], ["failed exit 7", "ended\n"]);
    }
    until("both to be settled", || fs::read_dir(yard.state().join("attempts")).unwrap().next().is_none().then_some(()));
    assert_eq!(yard.submit(&[], "true"), "4");
}

#[test]
fn what_has_started_since_the_backup_is_neither_stopped_nor_started_again() {
    let yard = Yard::with_gpus(2);
    let line = "echo $$ >retried.$TRAINYARD_ATTEMPT; [ $TRAINYARD_ATTEMPT = 1 ] || sleep 1000; until [ -e go ]; do sleep .02; done; false";
    let retried = yard.submit(&words("--retries 1"), line);
    let prepared = yard.hold("a", &["--wait-for", "test -e go"], "");
    yard.pid("retried.1");
    yard.until_state(&prepared, "preparing");
    let folder = backup_of(&yard);
    yard.write("go", "");
    let pids = [yard.pid("retried.2"), yard.pid("a.pid")];

    yard.bash(r#""$TY" daemon stop; rm ../home/box/queue.db*"#).ok();
    assert_contains(&yard.run(&["restore", &folder]).stderr, "trainyard release 1-2\n");
    for id in [&retried, &prepared] {
        yard.until_waiting(id, "held by");
    }
    yard.ok(&words("run --gpus 0 -- true"));
    assert_eq!(yard.ok(&words("daemon status")).matches("not in the database still runs").count(), 2);
    assert!(pids.into_iter().all(is_alive) && [yard.pid("retried.2"), yard.pid("a.pid")] == pids);
}

#[test]
fn each_backup_of_a_busy_queue_is_sound_and_has_all_that_was_acknowledged() {
    let yard = Yard::without_gpus();
    yard.ok(&words("submit --array 1-5000 --max-running 2 -- echo busy"));
    yard.ok(&words("wait 1-5"));
    for _ in 0..3 {
        let id = yard.submit(&["--hold"], "true");
        let other = fresh();
        let folder = backup_of(&yard);
        other.ok(&["restore", &folder]);
        assert_eq!(other.finding("database")["verdict"], "ok");
        assert_eq!(other.job(&id)["waiting"]["kind"], "held");
        let latest = other.ids(&words("1-5000 --state succeeded --limit 5"));
        assert_eq!(latest.iter().map(|id| other.ok(&["logs", &id.to_string()])).collect::<Vec<_>>(), ["busy\n"; 5]);
    }
}

#[test]
fn the_file_stands_still_for_as_long_as_one_client_asks() {
    let yard = Yard::without_gpus();
    yard.finished(&yard.submit(&[], "true"));
    let mut stream = UnixStream::connect(yard.state().join("daemon.sock")).unwrap();
    stream.write_all(b"POST /v1/daemon/freeze HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
    assert!(BufReader::new(&stream).lines().any(|line| line.unwrap() == "frozen"));
    let file = || fs::read(yard.state().join("queue.db")).unwrap();
    let before = file();

    yard.ok(&words("submit --hold --array 1-30000 -- true"));
    yard.ok(&words("prune 1"));
    assert_contains(&yard.run(&words("backup second")).fails(1), "is under way");
    assert!(file() == before);
    drop(stream);
    until("it to change again", || {
        yard.submit(&["--hold"], "true");
        (file() != before).then_some(())
    });
}

#[test]
fn a_server_comes_back_with_its_tokens_and_the_logs_of_its_nodes() {
    let start = |head: &Yard, address: &str| {
        head.start(&["server", "--listen", address, "--database", &format!("{}/disk/q.db", head.work.display())])
    };
    let mut lab = Lab::led_by(Yard::without_gpus(), "127.0.0.1:0", start);
    let _node = lab.join("a", 0, &[]);
    let client = lab.client(&lab.token("root", "admin"));
    let id = client.submit(&lab.anywhere(&["--gpus=0"]), "echo from a");
    client.finished(&id);
    lab.server.kill();
    let folder = backup_of(&lab);
    lab.bash("rm -r ../home disk").ok();
    lab.ok(&["restore", &folder]);
    lab.server = start(&lab, &lab.address);
    lab.server.until_printed("listens on");
    assert_eq!(client.output(&id), "from a\n");
    assert_eq!(text(&client.finished(&client.submit(&lab.anywhere(&["--gpus=0"]), "true"))["node"]), "a");
}

#[test]
fn nothing_is_overwritten_by_mistake_and_a_newer_format_is_left_alone() {
    let yard = Yard::without_gpus();
    let other = Yard::without_gpus();
    assert_contains(&yard.run(&words("backup new")).fails(1), "there is no queue in");
    for yard in [&yard, &other] {
        yard.ok(&["ls"]);
    }
    let folder = backup_of(&yard);
    yard.write("mine/notes", "");
    assert_contains(&yard.run(&words("backup mine")).fails(2), "neither empty nor a backup");
    assert_contains(&yard.run(&words("restore mine")).fails(2), "is not a backup");
    assert_contains(&other.run(&["backup", &folder]).fails(2), "the backup of another queue");
    assert_contains(&yard.run(&words("backup ../home/box/logs/here")).fails(2), "which it copies");

    let sound = fs::read(format!("{folder}/queue.db")).unwrap();
    yard.bash(r#""$TY" daemon stop; dd if=/dev/zero of=../home/box/queue.db bs=4k seek=3 count=2 conv=notrunc"#).ok();
    assert_contains(&yard.run(&["backup", &folder]).fails(1), "is damaged");
    assert!(fs::read(format!("{folder}/queue.db")).unwrap() == sound);

    yard.run(&words("backup broken")).fails(1);
    assert_contains(&yard.run(&words("restore broken")).fails(1), "was never completed");

    fs::write(format!("{folder}/backup.json"), r#"{"format": 99}"#).unwrap();
    let empty = fresh();
    assert_contains(&empty.run(&["restore", &folder]).fails(1), "has format 99");
    assert!(!empty.home.exists());
}

#[test]
fn a_refused_restore_brings_no_config_and_a_trial_stays_out_of_the_originals_folders() {
    let yard = Yard::without_gpus();
    yard.configure(&format!("work_dir = '{}/scratch'", yard.root().display()));
    yard.ok(&words("run -- true"));
    let folder = backup_of(&yard);
    let live = fresh();
    let trial = fresh();
    live.ok(&["ls"]);
    live.run(&["restore", &folder]).fails(1);
    assert!(!live.home.join("config.toml").exists());

    assert_contains(&trial.run(&["restore", &folder]).fails(1), "take work_dir out of");
    trial.configure("");
    trial.ok(&["restore", &folder]);
    assert_eq!(trial.ids(&[]), [1]);
}

#[test]
fn a_work_folder_that_was_made_anew_is_known_to_a_later_backup() {
    let yard = Yard::without_gpus();
    yard.bash(r#""$TY" ls; "$TY" daemon stop; rm ../home/box/work-id"#).ok();
    let id = yard.running("a", &[], "exit 7");
    let folder = backup_of(&yard);
    yard.bash(r#""$TY" daemon stop; rm ../home/box/queue.db*"#).ok();
    yard.ok(&["restore", &folder]);
    yard.release("a");
    assert_eq!(outcome(&yard.finished(&id)), "failed exit 7");
}

#[test]
fn a_job_that_has_outlived_its_state_folder_is_named_with_the_way_to_stop_it() {
    let yard = Yard::with_gpus(1);
    yard.running("a", &[], "");
    yard.ok(&words("daemon start --listen 127.0.0.1:0"));
    let folder = backup_of(&yard);
    let trial = fresh();
    trial.ok(&["restore", &folder]);
    trial.ok(&["ls"]);
    assert!(trial.json(&words("daemon status"))["listen"].is_null());

    yard.bash(r#""$TY" daemon stop; rm -r ../home"#).ok();
    assert_contains(&yard.run(&["restore", &folder]).stderr, &format!("`kill {}` stops it", yard.pid("a.parent")));
}

#[test]
fn a_trial_with_a_retention_leaves_the_cache_of_the_originals_jobs() {
    let yard = Yard::without_gpus();
    yard.configure(&format!("cache_dir = '{}/fast'\n[retention]\nmax_jobs = 1\nmax_cache = '1K'", yard.work.display()));
    yard.bash("head -c 1M /dev/urandom >set; $TY data add set set").ok();
    let id = yard.running("a", &words("--data set"), "cmp set {{set}}/set");
    for _ in 0..2 {
        yard.ok(&words("run -- true"));
    }
    let folder = backup_of(&yard);
    let trial = fresh();
    trial.ok(&["restore", &folder]);
    trial.ok(&["prune"]);
    assert!(trial.ids(&[]).len() == 1 && yard.output_dir(&id).exists());
    // A job that 0.1.0 started is on no list of the cache's users.
    yard.bash("rm -r fast/box/*/.users").ok();
    trial.ok(&words("prune --cache"));
    yard.release("a");
    yard.output(&id);
}

#[test]
fn a_trial_neither_takes_the_originals_address_nor_speaks_for_its_jobs() {
    let yard = Yard::without_gpus();
    let hook = Receiver::answering(200);
    let mlflow = Receiver::answering(503);
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    yard.configure(&format!("[server]\nlisten = '{address}'\n[[notify]]\nurl = '{}'", hook.url));
    yard.ok(&words("run --name first -- true"));
    hook.until("(first) succeeded");
    yard.running("a", &["--track", &format!("mlflow,url={}", mlflow.url)], "");
    mlflow.until("mlflow");
    let folder = backup_of(&yard);
    let trial = fresh();
    yard.ok(&words("daemon stop"));
    let asked = mlflow.all().len();

    trial.ok(&["restore", &folder]);
    trial.ok(&words("run --name last -- true"));
    hook.until("(last) succeeded");
    assert!(!hook.all().iter().any(|it| it.body.contains("(a)")), "{:?}", hook.all());
    assert_eq!(mlflow.all().len(), asked);
    assert!(!text(&trial.json(&words("daemon status"))["url"]).ends_with(&address));
}

#[test]
fn a_trial_beside_the_running_original_cannot_retry_a_job_in_its_output_folder() {
    let yard = Yard::without_gpus();
    let id = yard.running("a", &words("--retries 1"), "");
    let folder = backup_of(&yard);
    let trial = fresh();
    trial.ok(&["restore", &folder]);
    assert_eq!(trial.job(&id)["state"], "cancelled");
    yard.release("a");
    let again = trial.rerun(&[&id]);
    trial.output(&again);
    assert!(trial.output_dir(&again).starts_with(trial.state()));
}
