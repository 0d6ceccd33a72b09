//! Two Unix users on a shared daemon.

use crate::yard::{Host, Web, Yard, assert_contains, outcome, text, until};

/// root, ada and bob. `/home/ada/private/secret.jsonl` is ada's alone, and `/run/secret.jsonl` root's.
fn shared() -> (Host, Yard, Yard) {
    let host = Host::new("box", 2);
    let ada = host.user("ada");
    let bob = host.user("bob");
    host.bash(r#"umask 077; "$TY" daemon start --shared --max-parallel 8; echo '{"hush": 1}' >/run/secret.jsonl"#).ok();
    ada.bash(r#"mkdir ~/private; echo '{"hush": 2}' >~/private/secret.jsonl; cp /bin/true ~/private/tool"#).ok();
    (host, ada, bob)
}

#[test]
#[ignore = "needs root"]
fn a_job_runs_as_its_submitter_and_its_files_are_theirs() {
    let (root, ada, bob) = shared();
    let line =
        r#"id; echo note >/dev/stderr; touch here {{output_dir}}/model; echo '{"acc": 1}' >>$TRAINYARD_METRICS_FILE"#;
    let id = ada.submit(&["--setup", "true", "--expect", "model"], line);
    assert_eq!(ada.output(&id), ada.bash("id; echo note").ok());
    assert_contains(&ada.output(&id), "(lab)");
    let folder = text(&ada.job(&id)["output_dir"]).to_owned();
    assert_eq!(
        ada.bash(&format!("stat -c '%U:%G %a' {folder}; stat -c %U {folder}/model here")).ok(),
        "ada:ada 700\nada\nada\n"
    );
    assert_eq!(ada.json(&["metrics", &id])["acc"][0]["value"], 1.0);
    assert_contains(&bob.bash(&format!("ls {folder}")).stderr, "Permission denied");

    assert_eq!(bob.ok(&["run", "--clean-env", "--shell", "echo $USER $HOME; id -Gn"]), "bob /home/bob\nbob\n");
    assert_eq!(outcome(&bob.finished(&bob.submit(&["--setup", "true"], "exit 3"))), "failed exit 3");
    assert_eq!(root.ok(&["run", "--shell", "id -un; stat -c %a $TRAINYARD_METRICS_FILE"]), "root\n600\n");
    assert_eq!(bob.ids(&[]), [1, 2, 3, 4]);
    assert_contains(&root.run(&["doctor"]).stdout, "free for /var/lib/trainyard/outputs");
    root.bash("test ! -e /home/ada/.local -a ! -e /home/bob/.local").ok();
}

#[test]
#[ignore = "needs root"]
fn users_see_each_others_jobs_but_neither_change_nor_read_them() {
    let (root, ada, bob) = shared();
    let hers =
        ada.with(&[("API_KEY", "hush")]).running("train", &["--env", "SEED=hush"], "echo ValueError: $API_KEY; exit 1");
    let his = bob.running("other", &[], "");
    let refused: [&[&str]; 8] = [
        &["cancel", &hers],
        &["cancel", &his, &hers],
        &["logs", &hers],
        &["metrics", &hers],
        &["artifacts", &hers],
        &["get", &hers],
        &["node", "drain", "box"],
        &["token", "create", "bob", "--role", "admin"],
    ];
    for arguments in refused {
        let message = bob.run(arguments).fails(1);
        assert!(message.contains("job 1 belongs to ada") || message.contains("needs the role admin"), "{message}");
    }
    assert_contains(&bob.run(&["daemon", "stop"]).fails(1), "root's to stop");
    assert_eq!(ada.bash("kill $(cat train.parent)").code, Some(1), "a job's supervisor is out of its owner's reach");
    assert_eq!(bob.run(&["cancel", "1-9"]).stderr, "job 2 is stopping\n");
    assert_eq!(
        bob.bash("grep -rls hush /var/lib/trainyard /home /run/trainyard /proc/$(cat train.pid)/environ").stdout,
        ""
    );

    ada.release("train");
    assert_contains(text(&ada.finished(&hers)["failure"]["summary"]), "hush");
    let seen = bob.ok(&["show", &hers, "--json"]) + &bob.ok(&["ls"]);
    assert!(seen.contains("ada") && !seen.contains("hush"), "{seen}");
    assert_eq!(root.ok(&["logs", &hers]), "ValueError: hush\n");

    let next = ada.hold("next", &[], "");
    root.ok(&["cancel", &next]);
    let history = ada.ok(&["show", &next]);
    assert!(history.contains("ada: submit") && history.contains("root: cancel"), "{history}");
}

#[test]
#[ignore = "needs root"]
fn the_daemon_reads_nothing_for_a_user_that_they_could_not_read() {
    let (root, _, bob) = shared();
    let links = "ln -s /run/secret.jsonl a.jsonl; ln -s /home/ada/private/secret.jsonl b.jsonl; ln -s /home/ada/private c; echo mine >own";
    let globs = ["/run/*.jsonl", "/home/ada/private/*", "**/*.jsonl"]
        .map(|glob| ["--artifact", glob, "--metrics-from", glob])
        .concat();
    let id = bob.submit(&[&["--clean-env"], &globs[..]].concat(), &format!("{links}; sleep 1"));
    bob.output(&id);
    assert_eq!(bob.json(&["metrics", &id]), serde_json::json!({}));
    let hashed: Vec<_> =
        bob.json(&["artifacts", &id]).as_array().unwrap().iter().map(|file| file["sha256"].is_string()).collect();
    assert_eq!(hashed, [false, true], "root's file can be seen but not read, and ada's not even seen");

    // An admin gets no more through bob's job than bob would.
    for (user, to) in [(&bob, "by-bob"), (&*root, "by-root")] {
        let got = user.run(&["get", &id, "--to", to]);
        assert_eq!((got.code, got.stdout), (Some(1), format!("{to}/own\n")));
        assert_contains(&got.stderr, "a.jsonl: Permission denied");
    }
    let folder = text(&bob.job(&id)["output_dir"]).to_owned();
    bob.bash(&format!("ln -sf /run/secret.jsonl {folder}/own")).ok();
    for path in [
        "/run/secret.jsonl".into(),
        format!("{folder}/own"),
        format!("{folder}/c/secret.jsonl"),
        format!("{folder}/../../../../../etc/passwd"),
    ] {
        let curl = format!(
            "curl -s --unix-socket /run/trainyard/daemon.sock 'http://x/v1/jobs/{id}/artifacts/file?path={path}'"
        );
        assert_contains(&bob.bash(&curl).ok(), r#""kind":"not_found""#);
    }
    let expecting = bob.finished(&bob.submit(&["--expect", "/home/ada/*/*"], "true"));
    assert_contains(text(&expecting["failure"]["summary"]), "wrote nothing that matches");
}

#[test]
#[ignore = "needs root"]
fn the_daemon_enters_runs_and_writes_nothing_for_a_user_that_they_could_not() {
    let (root, _, bob) = shared();
    let cases = [
        (
            r#"{"command": ["cat", "secret.jsonl"], "cwd": "/home/ada/private"}"#,
            "cannot enter /home/ada/private: Permission denied",
        ),
        (r#"{"command": ["/home/ada/private/tool"]}"#, "does not exist"),
        (r#"{"command": ["tool"], "path": ["/home/ada/private"]}"#, "is not on PATH"),
    ];
    for (at, (spec, words)) in (1..).zip(cases) {
        bob.bash(&format!("curl -sf --unix-socket /run/trainyard/daemon.sock http://x/v1/jobs -d '{spec}'")).ok();
        assert_contains(text(&bob.finished(&at.to_string())["failure"]["summary"]), words);
    }

    // A retry gives the output folder to its owner again, so that must not have become a link.
    let swap = "rmdir $PWD || echo kept; ln -sfT /run $PWD || echo kept; ln -sf /run/secret.jsonl $TRAINYARD_METRICS_FILE || echo kept; exit 1";
    let id = bob.submit(&["--clean-env", "--retries", "1"], swap);
    assert_eq!(bob.finished(&id)["attempt"], 2);
    assert_eq!(bob.ok(&["logs", &id]).matches("kept\n").count(), 3);
    assert_eq!(
        root.bash("stat -c %U /run /run/secret.jsonl; cat /run/secret.jsonl").ok(),
        "root\nroot\n{\"hush\": 1}\n"
    );
}

#[test]
#[ignore = "needs root"]
fn a_shared_daemon_that_is_down_is_not_replaced_by_private_ones() {
    let (root, ada, _) = shared();
    assert_contains(&ada.run(&["daemon", "start", "--shared"]).fails(2), "needs root");
    let id = ada.running("a", &[], "exit 7");
    root.ok(&["daemon", "stop"]);
    assert_contains(&ada.run(&["ls"]).fails(1), "shared daemon is not running");
    ada.release("a");
    root.ok(&["ls"]);
    assert_eq!(outcome(&ada.finished(&id)), "failed exit 7");
    assert_eq!(ada.with(&[("TRAINYARD_HOME", "/home/ada/own")]).submit(&[], "true"), "1");

    root.ok(&["daemon", "start", "--shared=false"]);
    assert!(ada.ids(&[]).is_empty());
    root.ok(&["daemon", "start", "--shared"]);
    until("the shared queue", || ada.run(&["ls"]).stderr.contains("your own daemon still runs").then_some(()));
}

#[test]
#[ignore = "needs root"]
fn a_wait_for_line_an_input_and_a_shell_are_their_owners_alone() {
    let (_root, ada, bob) = shared();
    ada.finished(&ada.submit(&["--artifact", "made"], "echo hush >made"));
    let line = "stat -c %U {{it}}; cat {{it}}";
    let id = ada.submit(&["--input", "it=1:made", "--wait-for", "echo $(id -un) $(cat {{it}}); test -e go"], line);
    ada.until_waiting(&id, "ada hush");
    assert!(!(bob.ok(&["why", &id]) + &bob.ok(&["ls"])).contains("ada hush"));
    ada.bash("touch go").ok();
    assert_eq!(ada.output(&id), "ada\nhush\n");
    assert_eq!(bob.bash(r#"echo 'id -un' | "$TY" shell"#).ok(), "bob\n");
}

#[test]
#[ignore = "needs root"]
fn what_is_staged_for_a_user_is_theirs_and_a_link_that_they_plant_gains_them_nothing() {
    let (root, ada, bob) = shared();
    ada.bash(r#""$TY" data add set ~/private/secret.jsonl"#).ok();
    let plant = "cd $TRAINYARD_DATA_DIR/..; rm -r uses; ln -s /run uses; ln -s /run code/link; ln -s /run/secret.jsonl {{output_dir}}/trainyard-manifest.json";
    let id = ada.submit(
        &["--snapshot", "--data", "set"],
        &format!("stat -Lc %U . {{{{set}}}}/*; realpath {{{{set}}}}; {plant}"),
    );
    let log = ada.output(&id);
    assert!(log.starts_with("ada\nada\n"), "{log}");
    assert_contains(&bob.bash(&format!("ls {}", log.lines().last().unwrap())).stderr, "Permission denied");

    let repo = bob.finished(&bob.submit(&["--repo", "/home/ada/private"], "true"));
    assert_eq!(outcome(&repo), "failed code null");
    assert_contains(&bob.run(&["verify", &id]).fails(1), "belongs to ada");
    ada.ok(&["prune", &id, "--cache"]);
    assert_eq!(root.bash("cat /run/secret.jsonl; ls /var/lib/trainyard/cache/ada").ok(), "{\"hush\": 1}\n");
}

#[test]
#[ignore = "needs root"]
fn git_is_not_let_into_a_folder_that_the_owner_cannot_enter() {
    let (root, ada, _) = shared();
    root.bash("mkdir -m 700 /run/shut; mkdir /run/shut/open; touch /run/shut/open/hush").ok();
    let git = r"printf '#!/bin/sh\nls >~/seen' >bin/git; chmod +x bin/git";
    ada.bash(&format!("cd; mkdir -p p/.git p/in bin; {git}; $TY submit --hold --path ~/bin --cwd ~/p/in -- true")).ok();
    ada.bash("rmdir ~/p/in; ln -s /run/shut/open ~/p/in; $TY release 1").ok();
    assert_eq!(outcome(&ada.finished("1")), "failed start null");
    assert!(!ada.bash("cat ~/seen").ok().contains("hush"));
}

#[test]
#[ignore = "needs root"]
fn doctor_tells_a_user_what_a_logout_would_do_and_that_limits_are_not_enforced() {
    let host = Host::new("box", 0);
    let ada = host.user("ada").with(&[("XDG_SESSION_ID", "7")]);
    ada.assert_finding("logout", "warning", "loginctl enable-linger ada");
    host.bash("mkdir -p /var/lib/systemd/linger; touch /var/lib/systemd/linger/ada").ok();
    ada.assert_finding("logout", "ok", "outlive");
    host.bash(
        "cd /etc/systemd; mkdir -p logind.conf.d; printf '[Login]\\nKillUserProcesses=yes' >logind.conf.d/a.conf",
    )
    .ok();
    ada.assert_finding("logout", "warning", "trainyard service install");

    ada.assert_finding("cgroups", "ok", "followed by descent");
    host.bash("mkdir /etc/trainyard; printf '[node]\\nenforce_limits = true' >/etc/trainyard/config.toml").ok();
    ada.assert_finding("cgroups", "warning", "has to be root");
    host.assert_finding("cgroups", "ok", "are held to");
}

#[test]
#[ignore = "needs root"]
fn the_link_on_a_browsers_command_line_lets_in_no_other_user() {
    let (root, ada, bob) = shared();
    root.bash("ip link set lo up").ok();
    let web = Web::start(&ada.with(&[("BROWSER", "true")]));
    let status = |user: &Yard| user.bash(&format!("curl -s -o /dev/null -w %{{http_code}} '{}'", web.link)).ok();
    assert_eq!([status(&bob), status(&ada)], ["401", "303"]);
}

#[test]
#[ignore = "needs root"]
fn a_users_job_runs_its_recorded_code_and_knows_its_own_files() {
    let (_root, ada, bob) = shared();
    ada.bash("echo 'echo old >ada.out; cat ada.out' >run.sh").ok();
    let id = ada.submit(&["--hold", "--expect", "ada.out"], "sh run.sh");
    ada.bash("echo 'echo new' >run.sh").ok();
    bob.until_state(&bob.submit(&[], "sleep 1000"), "running");
    ada.ok(&["release", &id]);
    assert_eq!(ada.output(&id), "old\n");
    assert_eq!(bob.bash("grep -rl ada.out /var/lib/trainyard 2>/dev/null").stdout, "");
}
