//! Who goes next, and what `why` says of it.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::yard::{Lab, Node, Yard, assert_contains, outcome, signal, words};

/// An agent that is root needs their accounts, so they are two that every system has.
fn two_users(lab: &Lab, gpus: u32) -> (Node, [Yard; 2]) {
    let node = lab.join("a", gpus, &[]);
    lab.bash(&format!("chmod 711 .. {}; touch order; chmod 777 . order", node.host.root().display())).ok();
    (node, ["nobody", "daemon"].map(|name| lab.client(&lab.token(name, "user"))))
}

#[test]
fn limits_bind_each_user_and_change_live() {
    let head = Yard::without_gpus();
    head.configure("[limits]\ngpus_per_user = 2\nmax_priority = 5");
    let lab = Lab::on(head, "127.0.0.1:0");
    let (_node, [heavy, light]) = two_users(&lab, 4);
    heavy.running("a", &lab.anywhere(&words("--gpus 2")), "");
    let third = heavy.submit(&lab.anywhere(&[]), "true");
    assert_eq!(heavy.until_waiting(&third, "nobody has 2 of the 2 that [limits] gpus_per_user allows"), "limit");
    light.finished(&light.submit(&lab.anywhere(&[]), "true"));

    for (line, words_of_it) in [
        ("submit --gpus 3 -- true", "gpus_per_user is 2"),
        ("submit --priority 6 -- true", "max_priority = 5"),
        ("edit 2 --priority 6", "max_priority = 5"),
    ] {
        assert_contains(&heavy.run(&words(line)).fails(2), words_of_it);
    }
    lab.ok(&words("edit 2 --priority 6"));
    lab.configure("");
    signal(lab.server.pid(), Signal::SIGHUP);
    assert_eq!(outcome(&heavy.finished(&third)), "succeeded 0");
}

#[test]
fn a_running_jobs_own_eta_gives_the_estimate() {
    let yard = Yard::with_gpus(1);
    yard.submit(
        &[],
        "until [ -e go ]; do sleep .02; done; for i in $(seq 100000); do echo step $i/100000 loss 1; sleep .1; done",
    );
    let next = yard.submit(&[], "true");
    assert_contains(&yard.ok(&["why", &next]), "unknown");
    yard.bash("touch go").ok();
    assert_contains(&yard.until_shown(&["why", &next], "in about "), "1 in line");
    assert_contains(&yard.ok(&["why", "1"]), "no; it has what it needs");
}

#[test]
fn a_held_job_waits_for_its_release_and_holds_up_nobody() {
    let yard = Yard::with_gpus(1);
    let born_held = yard.submit(&["--hold"], "true");
    let running = yard.running("a", &[], "");
    let later = yard.submit(&[], "true");
    yard.ok(&["hold", &later]);
    assert_contains(
        &yard.run(&["hold", &running]).fails(1),
        "job 2 is running; only a job that has yet to get its GPUs",
    );
    yard.kill_daemon();
    yard.release("a");
    yard.ok(&["run", "--", "true"]);
    for id in [&born_held, &later] {
        assert_eq!(
            (yard.until_waiting(id, "trainyard release"), &yard.job(id)["state"]),
            (json!("held"), &json!("queued"))
        );
    }
    yard.ok(&["release", "1-3"]);
    yard.ok(&["wait", "1-3"]);
}

#[test]
fn an_edit_changes_what_a_queued_job_asks_for_or_nothing() {
    let yard = Yard::with_gpus(2);
    yard.running("a", &[], "");
    yard.ok(&[
        "submit",
        "--array",
        "1-3",
        "--gpus",
        "2",
        "--time-limit",
        "1h",
        "--shell",
        "echo $CUDA_VISIBLE_DEVICES; sleep 60",
    ]);
    for (line, code, words_of_it) in [
        ("2-4 --gpus 3", 2, "has only 2"),
        ("2 --unset shell", 2, "cannot be edited"),
        ("2", 2, "nothing to change"),
        ("1 --priority 1", 1, "job 1 is running"),
        ("1-2 --priority 1 --max-running 1", 2, "single job"),
    ] {
        assert_contains(&yard.run(&words(&format!("edit {line}"))).fails(code), words_of_it);
    }
    assert_eq!(yard.job("2")["history"].as_array().unwrap().len(), 1);

    yard.ok(&words("edit 2 --unset time-limit"));
    yard.kill_daemon();
    yard.ok(&words("edit 4 --gpus 1 --priority 1 --time-limit 1s"));
    assert_eq!(
        (outcome(&yard.finished("4")).as_str(), yard.ok(&["logs", "4"]).as_str()),
        ("failed timeout 143", "1\n")
    );
    assert_eq!(["2", "3"].map(|id| yard.job(id)["spec"]["time_limit"].clone()), [json!(null), json!("1h")]);
    assert_contains(&yard.ok(&["show", "4"]), "edit gpus=1 priority=1 time_limit=1s");
}

#[test]
fn now_and_unique_refuse_and_queue_nothing() {
    let yard = Yard::with_gpus(1);
    let id = yard.running("a", &["--now", "--unique"], "");
    assert_contains(
        &yard.run(&words("submit --now -- true")).fails(1),
        "cannot start now: needs 1 GPU, 0 free: GPU 0 runs job 1",
    );
    assert_contains(&yard.run(&words("submit --now --gpus 0 --after 1 -- true")).fails(1), "comes after 1");
    assert_contains(&yard.run(&words("submit --unique --name a -- true")).fails(1), "job 1 is named \"a\" too");
    for body in [r#"{"shell": "true", "now": true}"#, r#"{"shell": "true", "name": "a", "unique": true}"#] {
        assert_eq!(yard.http("POST /v1/jobs", body).0, 409);
    }
    let named = |lr| {
        yard.run(&["submit", "--hold", "--unique", "--name", "lr-{{lr}}", "--set", lr, "--", "echo", "{{lr}}"]).code
    };
    assert_eq!(["lr=1", "lr=2", "lr=1"].map(named), [Some(0), Some(0), Some(1)]);
    yard.release("a");
    yard.finished(&id);

    let rivals: Vec<_> = (0..8).map(|_| yard.start(&words("submit --now --unique --name a -- sleep 60"))).collect();
    let winners: String = rivals.into_iter().map(|rival| rival.finish().stdout).collect();
    assert_eq!((winners.as_str(), yard.ids(&[])), ("4\n", vec![1, 2, 3, 4]));
}
