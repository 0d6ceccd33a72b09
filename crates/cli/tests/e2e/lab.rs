//! A server and its agents as processes: starting, stopping, and meeting the wrong other side.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use nix::sys::signal::Signal;

use trainyard_model::sync::PROTOCOL;

use crate::yard::{Lab, Yard, assert_contains, is_alive, outcome, signal, text, until};

#[test]
fn one_ctrl_c_on_an_agent_leaves_its_jobs_running_and_says_so() {
    let lab = Lab::new();
    let node = lab.join_from(&Yard::with_gpus(1).behind(&["setsid"]), &lab.url(), "a", &[]);
    let id = lab.running("a", &lab.anywhere(&[]), "exit 7");
    signal(-node.agent.pid(), Signal::SIGINT);
    node.agent.until_printed("jobs go on running");
    lab.until_node("a", "unreachable");
    assert!(is_alive(lab.pid("a.pid")));

    lab.ok(&["cancel", &id]);
    until("the agent to end", || (!is_alive(node.agent.pid())).then_some(()));
    let _next = node.start_on(&node.host);
    assert_eq!(outcome(&lab.finished(&id)), "cancelled 143");
}

#[test]
fn a_second_host_with_a_nodes_token_cannot_take_its_place_while_that_has_jobs() {
    let lab = Lab::new();
    let mut node = lab.join("a", 1, &[]);
    let id = lab.running("a", &lab.anywhere(&[]), "exit 7");
    assert_contains(&node.start_on(&node.host).finish().fails(1), "another agent is running there");
    let other_host = Yard::with_gpus(1);
    let twin = node.start_on(&other_host);
    twin.until_printed("another agent is connected as a");
    node.agent.kill();
    twin.until_printed("node a has unfinished jobs in another work folder");
    drop(twin);
    node.restart();
    lab.release("a");
    assert_eq!(outcome(&lab.finished(&id)), "failed exit 7");
}

#[test]
fn restarts_on_both_sides_leave_no_gap_and_no_duplicate_in_the_log_or_the_metrics() {
    let mut lab = Lab::new();
    let mut node = lab.join("a", 1, &[]);
    // Each step's first value is replaced by its second.
    let line = "for part in 0 1 2; do for step in $(seq $((part * 300 + 1)) $((part * 300 + 300))); do
        echo step $((step - 1)) loss=$((step - 1)); echo step $step loss=-1; done; until [ -e $part.go ]; do sleep .02; done; done; echo step 900 loss=900";
    let id = lab.submit(&lab.anywhere(&[]), line);
    for part in 0..3 {
        lab.until_step(&id, part * 300 + 300);
        until("the points", || {
            (lab.json(&["metrics", &id])["loss"].as_array()?.len() as u64 == part * 300 + 301).then_some(())
        });
        if part == 1 {
            lab.restart();
        } else {
            node.restart();
        }
        lab.release(&part.to_string());
    }
    assert_eq!(lab.output(&id).lines().count(), 1801);
    let points = lab.json(&["metrics", &id])["loss"].take();
    assert!(points.as_array().unwrap().iter().map(|it| it["value"].as_f64().unwrap()).eq((0..=900).map(f64::from)));
    assert_eq!(lab.ok(&["logs", &id, "--json"]).matches(r#""time":"2"#).count(), 1801);
}

/// Gives the URL of a proxy to the server, which holds back each answer for longer than a busy job's reports are apart.
fn slow_link(lab: &Lab) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = lab.address.clone();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let relay = |mut from: TcpStream, mut to: TcpStream, delay| {
        std::thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut bytes) {
                std::thread::sleep(std::time::Duration::from_millis(delay));
                let _ = to.write_all(&bytes[..length]);
            }
            to.shutdown(Shutdown::Both)
        })
    };
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&address) else { return };
            relay(near.try_clone().unwrap(), far.try_clone().unwrap(), 0);
            relay(far, near, 1000);
        }
    });
    url
}

#[test]
fn a_busy_agent_on_a_slow_link_still_obeys() {
    let lab = Lab::new();
    let _node = lab.join_from(&Yard::with_gpus(1), &slow_link(&lab), "a", &[]);
    let id = lab.submit(&lab.anywhere(&[]), "for step in $(seq 9999); do echo step $step loss=1; sleep .05; done");
    until("progress", || lab.job(&id)["progress"]["step"].as_u64());
    lab.ok(&["cancel", &id]);
    assert_eq!(outcome(&lab.finished(&id)), "cancelled 143");
}

#[test]
fn a_server_without_the_earlier_uploads_gets_the_log_of_a_quiet_job_again() {
    let mut lab = Lab::new();
    let _node = lab.join("a", 1, &[]);
    let id = lab.running("a", &lab.anywhere(&["--setup", "echo once"]), "");
    until("the log", || (lab.ok(&["logs", &id]) == "once\n").then_some(()));
    lab.server.kill();
    lab.bash(r#"rm -r "$TRAINYARD_HOME"/uploads"#).ok();
    lab.restart();
    until("the log again", || (lab.ok(&["logs", &id]) == "once\n").then_some(()));
}

#[test]
fn a_slip_that_leads_to_another_queue_is_named() {
    let head = Yard::without_gpus();
    drop(Lab::on(head.with(&[("TRAINYARD_DATABASE", head.work.join("lab.db").to_str().unwrap())]), "127.0.0.1:0"));
    assert_contains(&head.run(&["server", "--listen", "127.0.0.1:0"]).fails(2), "last had --database");

    let other_account = Yard::without_gpus();
    let token = other_account.run(&["token", "create", "a", "--role", "node"]);
    assert_contains(&token.stderr, "listens on no TCP address");
    assert_contains(
        &other_account.with(&[("TRAINYARD_TOKEN", token.stdout.trim())]).run(&["ls"]).stderr,
        "without TRAINYARD_URL",
    );
}

#[test]
fn a_result_waits_on_its_node_while_the_server_cannot_store_the_log() {
    let lab = Lab::new();
    let _node = lab.join("a", 1, &[]);
    lab.bash(r#"touch "$TRAINYARD_HOME"/uploads"#).ok();
    let [first, second] = [(); 2].map(|()| lab.submit(&["--clean-env"], "echo kept"));
    for id in [&first, &second] {
        lab.until_warnings(id, &["upload"]);
        lab.until_state(id, "stopping");
    }
    lab.bash(r#"rm "$TRAINYARD_HOME"/uploads"#).ok();
    assert_eq!([first, second].map(|id| lab.output(&id)), ["kept\n", "kept\n"]);
}

#[test]
fn a_daemon_listens_only_when_asked_and_then_takes_tokens_and_agents() {
    let yard = Yard::without_gpus();
    let id = yard.running("a", &[], "");
    assert!(yard.json(&["daemon", "status"])["url"].is_null());
    let rival = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = rival.local_addr().unwrap().to_string();
    assert_contains(&yard.run(&["daemon", "start", "--listen", &address]).fails(1), "Address already in use");
    assert!(yard.json(&["daemon", "status"])["url"].is_null());

    drop(rival);
    yard.ok(&["daemon", "start", "--listen", &address]);
    yard.kill_daemon();
    let url = format!("http://{address}");
    let token = yard.token("gpu", "node");
    assert_contains(&yard.with(&[("TRAINYARD_URL", &url)]).run(&["ls"]).fails(1), "needs a token");
    let host = Yard::with_gpus(1).with(&[("TRAINYARD_URL", &url), ("TRAINYARD_TOKEN", &token)]);
    std::fs::write(host.home.join("config.toml"), "").unwrap();
    let _agent = host.start(&["agent"]);
    yard.until_node("gpu", "ready");
    let remote = yard.submit(&["--clean-env"], "echo $CUDA_VISIBLE_DEVICES");
    assert_eq!((yard.output(&remote).as_str(), text(&yard.job(&remote)["node"])), ("0\n", "gpu"));

    yard.ok(&["daemon", "start", "--listen", "off"]);
    assert!(std::net::TcpStream::connect(address).is_err());
    yard.release("a");
    yard.output(&id);
}

#[test]
fn no_daemon_starts_by_itself_on_a_servers_queue() {
    let lab = Lab::new();
    let id = lab.submit(&["--gpus", "0"], "true");
    assert_contains(&lab.start_server().finish().fails(1), "running already");
    assert_contains(&lab.run(&["daemon", "start"]).fails(1), "`trainyard server` is running here");
    lab.server.kill();
    assert_contains(&lab.run(&["ls"]).fails(1), "the server of this queue is not running");
    assert_contains(
        &lab.client(&format!("ty_{:032}", 0)).run(&["ls"]).fails(1),
        &format!("cannot reach {}", lab.url()),
    );
    lab.ok(&["daemon", "start"]);
    lab.output(&id);
}

/// Answers each request with the next of `answers`, and then with the last.
fn pose_as_server(answers: &'static [(&str, &str)]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (mut stream, at) in listener.incoming().flatten().zip(0..) {
            let (head, body) = answers[at.min(answers.len() - 1)];
            let _ = stream.read(&mut vec![0; 1 << 16]);
            let _ =
                write!(stream, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    url
}

#[test]
fn another_version_on_the_other_side_works_or_is_named() {
    let lab = Lab::new();
    let token = lab.token("a", "node");
    let sync = |protocol: u32| {
        lab.request(
            &token,
            &format!("POST /v1/agent/sync\nTrainyard-Version: 9.9.9\nTrainyard-Protocol: {protocol}"),
            "{}",
        )
        .1
    };
    assert_contains(&sync(99), "the agent (version 9.9.9, protocol 99) and the server");
    assert_contains(&sync(PROTOCOL), "missing field `stamp`");

    let host = Yard::without_gpus().with(&[("TRAINYARD_TOKEN", &token)]);
    let later = pose_as_server(&[
        ("200 OK\r\ntrainyard-version: 9.9.9", r#"{"user": "box", "role": "node", "token": "box", "new": 1}"#),
        ("200 OK\r\ntrainyard-version: 9.9.9", r#"{"revision": "of another form"}"#),
    ]);
    let agent = host.start(&["agent", "--server", &later]);
    agent.until_printed("(version 9.9.9) and this client");
    let other = pose_as_server(&[("404 Not Found", "<html>")]);
    assert_contains(&host.with(&[("TRAINYARD_URL", &other)]).run(&["ls"]).fails(1), "not as trainyard does");
}
