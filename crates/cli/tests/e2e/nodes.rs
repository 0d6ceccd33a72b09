//! Placement among nodes, and what admins do to them.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::yard::{Lab, Yard, assert_contains, is_alive, outcome, signal, text, until};

#[test]
fn a_server_never_falls_back_on_the_cpu_and_says_why_a_job_waits() {
    let lab = Lab::new();
    let id = lab.submit(&["--clean-env"], "true");
    assert_eq!(lab.until_waiting(&id, "no node has joined"), "no_node");
    let _cpu = lab.join("cpu", 0, &[]);
    lab.until_waiting(&id, "--gpus 0");
    let absent = lab.ok(&["submit", "--clean-env", "--gpus", "0", "--", "only-on-the-node"]);
    assert_eq!(outcome(&lab.finished(absent.trim())), "failed start null");
    let _gpu = lab.join("gpu", 1, &[]);
    assert_eq!(lab.finished(&id)["node"], "gpu");
}

#[test]
fn labels_a_name_and_an_allow_list_decide_where_a_job_runs_and_change_live() {
    let mut lab = Lab::new();
    let _nodes = [lab.join("a", 4, &["--gpus", "3,1", "--label", "a100", "--label", "ssd"]), lab.join("b", 1, &[])];
    let place = |lab: &Lab, flags: &[&str]| {
        let id = lab.submit(&[&["--clean-env"], flags].concat(), "echo $CUDA_VISIBLE_DEVICES");
        format!("{1} {0}", lab.output(&id).trim(), text(&lab.job(&id)["node"]))
    };
    let cases: [&[&str]; 4] = [&["--require", "a100", "--require", "ssd"], &["--node", "b"], &["--gpus", "2"], &[]];
    assert_eq!(cases.map(|flags| place(&lab, flags)), ["a 3", "b 0", "a 3,1", "b 0"]);

    let waits = lab.submit(&["--clean-env", "--require", "new", "--gpus", "3"], "echo $CUDA_VISIBLE_DEVICES");
    lab.until_waiting(&waits, "requires the labels new");
    lab.ok(&["node", "set", "a", "--label", "new"]);
    lab.until_waiting(&waits, "needs 3 GPUs, but a has only 2");
    assert_contains(&lab.run(&["node", "set", "a", "--gpus", "0,4"]).fails(2), "a has no GPU 4");
    lab.ok(&["node", "set", "a", "--gpus", "2,0,1", "--max-parallel", "1"]);
    assert_eq!(lab.output(&waits), "2,0,1\n");

    lab.restart();
    let node = lab.until_node("a", "ready");
    assert_eq!((&node["labels"], &node["max_parallel"]), (&json!(["new"]), &json!(1)));
    lab.ok(&["node", "set", "a", "--reset"]);
    assert_eq!(place(&lab, &["--require", "a100"]), "a 3");
    assert_contains(&lab.ok(&["nodes", "a"]), ": node set a --gpus 2,0,1 --max-parallel 1\n");
}

#[test]
fn the_config_gives_a_node_its_labels_and_the_order_of_its_cards() {
    let yard = Yard::with_gpus(3);
    yard.configure("labels = ['a100', 'ssd']\ngpus = [2, 0]");
    let id = yard.submit(&["--require", "a100", "--require", "ssd", "--gpus", "2"], "echo $CUDA_VISIBLE_DEVICES");
    assert_eq!(yard.output(&id), "2,0\n");
    assert_eq!(yard.json(&["nodes"])[0]["labels"], json!(["a100", "ssd"]));
}

#[test]
fn a_drained_node_finishes_what_runs_and_starts_nothing_until_it_is_resumed() {
    let yard = Yard::with_gpus(1);
    let running = yard.running("a", &[], "");
    let queued = [(); 2].map(|()| yard.submit(&[], "true"));
    assert_eq!(yard.run(&["node", "drain", "box"]).stderr, "box is draining; it will finish job 1\n");
    yard.release("a");
    yard.output(&running);
    yard.kill_daemon();
    yard.until_node("box", "drained");
    assert!(queued.iter().all(|id| yard.until_waiting(id, "box is drained") == "node"));
    assert_eq!(yard.json(&["gpus"])[0]["free"], false);
    yard.ok(&["node", "resume", "box"]);
    yard.ok(&["wait", "--all"]);
    assert_contains(&yard.run(&["node", "remove", "box"]).fails(1), "own host");
    assert_contains(&yard.run(&["node", "drain", "other"]).fails(2), "there is no node other");
    assert_contains(&yard.run(&["submit", "--node", "other", "--", "true"]).fails(2), "there is no node other");
}

#[test]
fn a_stopped_node_requeues_its_job_for_free_and_it_starts_afresh_elsewhere() {
    let lab = Lab::new();
    let _a = lab.join("a", 1, &[]);
    let line = "trap 'exit 0' TERM; ls {{output_dir}}; touch {{output_dir}}/ckpt; echo >started; [ $TRAINYARD_ATTEMPT = 3 ] || { sleep 1000 & wait; }";
    let id = lab.submit(&lab.anywhere(&[]), line);
    let stop_attempt = |number: u32| {
        lab.written("started");
        lab.bash("rm started").ok();
        lab.ok(&["node", "stop", "a"]);
        until("the attempt to end", || {
            (lab.job(&id)["attempts"][number as usize - 1]["failure"]["kind"] == "node_stopped").then_some(())
        });
    };
    stop_attempt(1);
    assert_eq!(lab.until_waiting(&id, "a is stopped"), "node");
    lab.ok(&["node", "resume", "a"]);
    let _b = lab.join("b", 1, &[]);
    stop_attempt(2);

    assert_eq!((lab.output(&id).as_str(), lab.ok(&["logs", &id, "--attempt", "2"]).as_str()), ("", "ckpt\n"));
    let job = lab.until_warnings(&id, &["moved"]);
    assert_contains(text(&job["warnings"][0]["summary"]), "attempt 3 started afresh on b");
    assert_eq!(job["history"][1]["action"], "node stop a");
}

#[test]
fn the_jobs_of_a_removed_node_are_lost_and_are_stopped_if_it_comes_back() {
    let lab = Lab::new();
    let mut a = lab.join("a", 2, &["--max-parallel", "2"]);
    let once = lab.running("once", &lab.anywhere(&[]), "");
    let retried =
        lab.submit(&lab.anywhere(&["--retries", "1"]), "echo $$ >first; [ $TRAINYARD_ATTEMPT = 2 ] || sleep 1000");
    let first = lab.pid("first");
    let _b = lab.join("b", 1, &[]);
    signal(a.agent.pid(), Signal::SIGSTOP);
    lab.ok(&["node", "remove", "a"]);

    assert_eq!([&once, &retried].map(|id| outcome(&lab.finished(id))), ["failed lost null", "succeeded 0"]);
    assert_contains(&lab.ok(&["show", &once]), ": node remove a");
    assert!(is_alive(first));
    signal(a.agent.pid(), Signal::SIGCONT);
    a.agent.until_printed("an admin has removed this node");
    until("both to be stopped", || (!is_alive(first) && !is_alive(lab.pid("once.pid"))).then_some(()));
    assert_eq!(lab.json(&["nodes"]).as_array().unwrap().len(), 1);
    a.restart();
    assert_eq!(lab.until_node("a", "ready")["free_gpus"], 2);
}

#[test]
fn an_idle_agent_is_seen_again_and_again_and_a_silent_one_gets_no_jobs() {
    let lab = Lab::new();
    let [a, _b] = ["a", "b"].map(|name| lab.join(name, 0, &[]));
    let first_seen = lab.json(&["nodes", "b"])["last_seen"].clone();
    signal(a.agent.pid(), Signal::SIGSTOP);
    lab.until_node("a", "unreachable");
    assert!(text(&lab.until_node("b", "ready")["last_seen"]) > text(&first_seen));
    assert_eq!(lab.finished(&lab.submit(&["--clean-env", "--gpus", "0"], "true"))["node"], "b");
    signal(a.agent.pid(), Signal::SIGCONT);
    lab.until_node("a", "ready");
}

#[test]
fn a_job_that_waits_for_podman_goes_to_a_node_that_has_got_it() {
    let lab = Lab::new();
    let host = Yard::without_gpus();
    let mut node = lab.join_from(&host.with(&[("PATH", host.work.to_str().unwrap())]), &lab.url(), "a", &[]);
    let id = lab.submit(&["--gpus=0", "--image=localhost/i"], "true");
    lab.until_waiting(&id, "podman");
    host.bash("ln -s /bin/false podman").ok();
    node.restart();
    assert_eq!(lab.finished(&id)["node"], "a");
}
