//! `prune`, `[retention]` and `min_free_disk`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::yard::{Lab, Yard, assert_contains, signal, text, until, words};

const MB: u64 = 1 << 20;

fn bytes_in(yard: &Yard) -> u64 {
    yard.bash("du -sb $TRAINYARD_HOME | cut -f1").ok().trim().parse().unwrap()
}

#[test]
fn a_dry_run_tells_what_a_real_one_then_frees_and_kept_jobs_can_still_be_rerun() {
    let yard = Yard::without_gpus();
    yard.bash("mkdir code; for f in code/shared code/old set; do head -c 1M /dev/urandom >$f; done").ok();
    yard.ok(&["data", "add", "set", "set"]);
    let line =
        "head -c 2M /dev/urandom >{{output_dir}}/model; ln -s $HOME/work {{output_dir}}/link; head -c 3M /dev/zero";
    let old = yard.cd("code").submit(&["--snapshot", "--data", "set", "--tag", "a=b"], line);
    yard.bash("rm code/old").ok();
    let kept = yard.cd("code").submit(&["--snapshot"], "wc -c <shared");
    yard.ok(&["wait", &old, &kept]);
    let folder = yard.output_dir(&old);
    let before = bytes_in(&yard);
    yard.ok(&["data", "rm", "set"]);
    assert_eq!(yard.ok(&["prune"]), "freed 0B\n");

    let foreseen = yard.json(&["prune", &old, "--dry-run"]);
    let megabytes =
        ["outputs", "logs", "work", "cache", "store"].map(|part| foreseen["freed"][part].as_u64().unwrap() / MB);
    assert_eq!((&foreseen["jobs"], megabytes), (&json!([1]), [2, 3, 2, 2, 2]));
    assert!(bytes_in(&yard) >= before && yard.ids(&[]) == [1, 2]);
    assert_eq!(yard.json(&["prune", &old]), foreseen);
    assert!(bytes_in(&yard) < before - 10 * MB && !folder.exists() && yard.work.join("set").exists());
    assert_eq!((yard.ids(&[]), yard.ids(&["--tag", "a=b"])), (vec![2], vec![]));

    assert_contains(&yard.ok(&["prune", "--cache"]), "1M of caches");
    assert_eq!((yard.rerun(&[&kept]), yard.output("3")), ("3".to_owned(), "1048576\n".to_owned()));
}

#[test]
fn what_a_kept_or_unfinished_job_needs_stays() {
    let yard = Yard::without_gpus();
    yard.write("set", "data");
    yard.ok(&["data", "add", "set", "set"]);
    yard.submit(&[], "echo 1 >{{output_dir}}/made");
    yard.submit(&["--input", "m=1:made"], "cp {{m}} {{output_dir}}");
    yard.submit(&[], "true");
    yard.ok(&["wait", "1-3"]);
    let held = yard.submit(&["--after", "3", "--hold", "--data", "set"], "cat {{set}}/set");
    let running = yard.running("running", &["--data", "set"], "cat {{set}}/set");
    yard.ok(&["data", "rm", "set"]);

    let refused = yard.run(&["prune", "1", "3", &running, "--cache"]);
    assert_contains(&refused.stderr, "job 5 stays, since it is running");
    assert_contains(&refused.stderr, "job 3 stays, since job 4 needs it, and so does 1 other");
    assert_eq!(refused.stdout, "freed 0B\n");
    assert_eq!(yard.json(&["prune", "--older-than", "1h"])["jobs"], json!([]));
    assert_eq!(yard.json(&["prune", "--older-than", "0s"])["jobs"], json!([1, 2]));
    yard.release("running");
    yard.ok(&["release", &held]);
    assert_eq!([held, running].map(|id| yard.output(&id)), ["data\n"; 2]);
    assert_contains(&yard.run(&["prune", "--state", "running"]).fails(2), "cancel it first");
}

#[test]
fn a_part_of_a_job_can_go_while_its_record_stays() {
    let yard = Yard::without_gpus();
    yard.write("code", "given");
    let id = yard.submit(&["--snapshot"], "echo said; echo 1 >written; echo 2 >{{output_dir}}/model");
    let code = text(&yard.finished(&id)["code_dir"]).to_owned();
    let manifest = yard.manifest(&id);
    assert_contains(&yard.ok(&["prune", &id, "--only", "logs,work"]), "removed the logs and work of 1 job: 1");
    assert_contains(&yard.run(&["logs", &id]).stderr, "has been deleted");
    assert_eq!((yard.bash(&format!("ls {code}")).ok(), yard.manifest(&id)), ("written\n".to_owned(), manifest));
    yard.ok(&["verify", &id]);
    yard.ok(&["prune", &id, "--only", "outputs"]);
    assert!(!yard.output_dir(&id).exists());
    assert_contains(&yard.ok(&["show", &id]), "prune outputs");
    assert_contains(&yard.output(&yard.rerun(&[&id])), "said");
}

#[test]
fn users_prune_their_own_and_a_node_that_is_away_is_cleared_later() {
    let lab = Lab::new();
    let mut node = lab.join("far", 0, &[]);
    let own_user = lab.bash("id -un").ok();
    let ada = lab.client(lab.ok(&["token", "create", "ada", "--role", "user", "--user", own_user.trim()]).trim());
    let folder = lab
        .output_dir(&ada.finished(&ada.submit(&["--clean-env", "--gpus=0"], "echo 1 | tee model"))["id"].to_string());
    lab.ok(&["cancel", &lab.client(&lab.token("bob", "user")).submit(&["--hold"], "true")]);
    assert_contains(&ada.run(&["prune", "2"]).fails(1), "belongs to bob");
    assert_contains(&ada.run(&["prune", "--all-users"]).fails(1), "only an admin");
    assert_eq!(lab.json(&["prune", "--older-than", "0s", "--dry-run"])["jobs"], json!([1]));

    node.agent.kill();
    lab.until_node("far", "unreachable");
    assert_contains(&ada.run(&["prune", "1-2"]).stderr, "far is unreachable, so its files stay until a later prune");
    assert_eq!((lab.ids(&[]), folder.exists()), (vec![2], true));
    node.restart();
    lab.until_node("far", "ready");
    ada.ok(&["prune"]);
    assert!(!folder.exists());
    assert_eq!(lab.json(&["prune", "--all-users", "--keep-last", "0"])["jobs"], json!([2]));
    assert_eq!(
        lab.bash(&format!("find {} $TRAINYARD_HOME -name log -o -name model", node.host.home.display())).ok(),
        ""
    );
}

#[test]
fn ten_thousand_records_are_removed_and_the_state_shrinks() {
    let yard = Yard::without_gpus();
    yard.submit(&words("--array 1-200 --name ran"), "echo {{index}}");
    yard.submit(&words("--array 1-9800 --name held --hold"), "echo {{index}}");
    yard.ok(&["wait", "@ran"]);
    yard.ok(&["cancel", "@held"]);
    let before = bytes_in(&yard);
    assert_contains(&yard.ok(&["prune", "--keep-last", "3"]), "removed 9997 jobs: 1-9997");
    assert_contains(&yard.ok(&["ls"]), "3 cancelled");
    yard.ok(&["prune", "@held"]);
    assert!(bytes_in(&yard) < before / 2, "{before} to {}", bytes_in(&yard));
    yard.kill_daemon();
    assert_eq!((yard.ids(&[]), yard.submit(&[], "true")), (vec![], "10001".to_owned()));
}

#[test]
fn a_retention_is_kept_to_unasked() {
    let yard = Yard::without_gpus();
    for name in ["older", "newer"] {
        yard.bash(&format!(
            "head -c 1M /dev/urandom >{name}; $TY data add {name} {name}; $TY run --data {name} -- true"
        ))
        .ok();
    }
    yard.output(&yard.submit(&[], "true"));
    let cached = || yard.bash(&format!("find {}/data-*/files/ -type f -printf %f", yard.cache().display())).stdout;
    yard.configure("[retention]\nmax_cache = '1500K'");
    yard.ok(&["daemon", "start"]);
    until("the cache to fit", || (cached() == "newer").then_some(()));
    assert_eq!(yard.ids(&[]), [1, 2, 3]);

    let running = yard.running("running", &[], "");
    for (retention, left) in [("max_jobs = 1", &[3, 4][..]), ("keep = '1s'", &[4])] {
        yard.configure(&format!("[retention]\n{retention}"));
        yard.ok(&["daemon", "start"]);
        until("old jobs to go", || (yard.ids(&[]) == left).then_some(()));
    }
    assert_eq!(yard.job(&running)["state"], "running");
}

#[test]
fn a_node_under_min_free_disk_starts_nothing_and_says_why() {
    let yard = Yard::without_gpus();
    yard.configure("min_free_disk = '9000T'");
    let ids = [yard.submit(&[], "echo ran"), yard.submit(&["--snapshot"], "echo ran")];
    for id in &ids {
        yard.until_waiting(id, "free, below [node] min_free_disk");
    }
    assert_contains(&yard.ok(&["nodes"]), "min_free_disk");
    yard.configure("min_free_disk = '1M'");
    yard.ok(&["daemon", "start"]);
    assert_eq!(ids.map(|id| yard.output(&id)), ["ran\n"; 2]);
}

#[test]
fn a_pruned_failure_does_not_pass_for_a_success() {
    let yard = Yard::without_gpus();
    yard.submit(&words("--name sweep --array 1-3"), "test {{index}} != 2");
    assert_eq!(yard.finished(&yard.submit(&["--after", "@sweep"], "true"))["state"], "cancelled");
    yard.run(&["wait", "@sweep"]);
    yard.ok(&["prune", "--state", "failed"]);
    for command in ["rerun 4", "submit --after @sweep -- true", "submit --after 2 -- true"] {
        assert_contains(&yard.run(&words(command)).fails(2), "job 2 has been pruned");
    }
}

#[test]
fn a_prune_by_name_that_is_sent_again_spares_the_earlier_job_of_that_name() {
    let lab = Lab::new();
    let node = lab.join("far", 0, &[]);
    let flags = words("--name train --clean-env --gpus 0");
    for _ in 0..2 {
        lab.output(&lab.submit(&flags, "true"));
    }
    // The first request then waits for the node, with its commit made.
    signal(node.agent.pid(), Signal::SIGSTOP);
    let prune = lab.client(&lab.token("root", "admin")).start(&["prune", "@train", "--all-users"]);
    let mut lab = lab;
    until("the later job to go", || (lab.ids(&[]) == [1]).then_some(()));
    lab.restart();
    signal(node.agent.pid(), Signal::SIGCONT);
    prune.finish();
    assert_eq!(lab.ids(&[]), [1]);
}

#[test]
fn queues_with_one_cache_dir_leave_what_the_other_uses() {
    let first = Yard::without_gpus();
    let second = Yard::without_gpus();
    let cached = || first.bash("ls fast/box/*/ | cut -d- -f1").ok();
    for yard in [&first, &second] {
        yard.configure(&format!("cache_dir = '{}/fast'", first.work.display()));
        yard.write("set", "data");
        yard.ok(&words("data add set set"));
    }
    first.write("code/train.sh", "cat $TRAINYARD_DATA_DIR/set/set");
    let code = first.cd("code");
    let prepared = code.submit(&["--data", "set", "--wait-for", "touch ../ready; test -e ../go"], "sh train.sh");
    until("its data to be there", || first.work.join("ready").exists().then_some(()));
    first.write("code/train.sh", "echo edited");
    let before = cached();

    for command in ["prune --dry-run", "prune", "prune --cache"] {
        assert_eq!(second.json(&words(command))["freed"]["cache"], 0, "{command}");
    }
    second.ok(&words("run --data set -- true"));
    second.ok(&words("prune --cache"));
    assert_eq!(cached(), before);
    first.write("go", "");
    assert_eq!(first.output(&prepared), "data\n");

    // What only finished jobs have used goes when each queue has let go of it.
    second.ok(&words("run --data set -- true"));
    first.ok(&words("prune --cache"));
    assert_contains(&cached(), "data");
    second.ok(&words("prune --cache"));
    assert_eq!(cached(), "");

    // A queue that has been deleted keeps nothing.
    second.ok(&words("run --data set -- true"));
    second.bash("$TY daemon stop; chmod -R u+w ../home; rm -r ../home").ok();
    first.ok(&["prune"]);
    assert_eq!(cached(), "");
}
