use serde_json::json;

use super::{BUSYBOX, PYTHON, Podman, containers, flags};
use crate::stopping::{SAVED, write_trainer};
use crate::yard::{assert_contains, outcome, text, until};

#[test]
#[ignore = "needs root and podman"]
fn a_container_has_the_code_the_output_folder_data_mounts_devices_and_caches_and_nothing_of_the_shell() {
    let host = Podman::new("box", 0);
    host.bash("mkdir ../outer set; echo mounted >../outer/a; echo datum >set/a; echo code >here; $TY data add set set")
        .ok();
    let line = r#"cat here /mnt/a {{set}}/a $TRAINYARD_DATA_DIR/set/a | xargs; ls /dev/extra; test ! -e /usr/bin/podman
        for f in /mnt/b {{set}}/b; do touch $f 2>&1 | grep -c Read-only; done; echo "${MINE:-none} $stage" >&2
        [ $(df /dev/shm | awk 'END {print $2}') -gt 65536 ]; mkdir -p $HF_HOME; echo x >>$HF_HOME/model; wc -l <$HF_HOME/model
        echo 1 >{{output_dir}}/model; echo '{"acc": 1}' >>$TRAINYARD_METRICS_FILE; echo $TRAINYARD_JOB_ID >beside"#;
    let given = [
        flags(BUSYBOX, "--data set --mount ../outer:/mnt:ro --device /dev/zero:/dev/extra --expect model"),
        vec!["--env", "stage=two\n'lines'"],
    ];
    let submit = || host.with(&[("MINE", "x")]).submit(&given.concat(), &format!("set -e; {line}"));
    let id = submit();
    assert_eq!(host.output(&id), "code mounted datum datum\n/dev/extra\n1\n1\nnone two\n'lines'\n1\n");
    assert_eq!(
        (host.written("beside"), &host.json(&["metrics", &id])["acc"][0]["value"]),
        ("1\n".to_owned(), &json!(1.0))
    );
    assert_eq!(host.last_line(&submit()), "2");
    assert_eq!(containers(&host), "");

    let image = host.bash(&format!("podman image inspect -f '{{{{.Id}}}} {{{{.Digest}}}}' {BUSYBOX}")).ok();
    let recorded = host.manifest(&id)["image"].take();
    assert_eq!(format!("{} {}\n", text(&recorded["id"]), text(&recorded["digest"])), image);
    let arguments = host.ok(&[&["run"], &flags(BUSYBOX, "-- printf [%s]")[..], &["", "a b", "{'a':$X}"]].concat());
    assert_eq!(arguments, "[][a b][{'a':$X}]\n");
}

#[test]
#[ignore = "needs root and podman"]
fn a_jobs_own_exit_code_is_told_from_a_container_that_cannot_start() {
    let host = Podman::new("box", 0);
    let endings = [
        (flags(BUSYBOX, ""), "exit 125", "failed exit 125"),
        (flags(BUSYBOX, "--setup false"), "true", "failed setup 1"),
        (flags(BUSYBOX, "--setup true"), "exit 3", "failed exit 3"),
        (flags("localhost/absent:1", ""), "true", "failed image null"),
        (flags(BUSYBOX, "--mount /absent"), "true", "failed container null"),
        (flags(BUSYBOX, "--device example.org/absent=1"), "true", "failed container null"),
        (flags(BUSYBOX, "--memory 64M"), "x=a; while :; do x=$x$x; done", "failed host_oom 137"),
        (flags(BUSYBOX, "--time-limit 1s"), "sleep 100", "failed timeout 143"),
    ];
    for (flags, line, expected) in endings {
        let job = host.finished(&host.submit(&flags, line));
        assert_eq!(outcome(&job), expected, "{job:#}");
    }
    let quota = "cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>&- | cut -d' ' -f1";
    assert_eq!(host.output(&host.submit(&flags(BUSYBOX, "--cpus 1"), quota)), "100000\n");
    assert_eq!(containers(&host), "");
}

#[test]
#[ignore = "needs root and podman"]
fn only_the_assigned_card_is_in_the_container() {
    let host = Podman::new("box", 3);
    let device = |at: usize, name: &str| json!({"name": name, "containerEdits": {"deviceNodes": [{"path": format!("/dev/nvidia{at}"), "type": "c", "major": 1, "minor": 5}]}});
    // The last is known only by its index, as in older files.
    let devices = [device(0, &host.cards[0].uuid), device(1, &host.cards[1].uuid), device(2, "2")];
    let spec = json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices});
    host.bash(&format!("echo '{spec}' >/etc/cdi/nvidia.json")).ok();
    let look = "echo $(ls /dev | grep nvidia) [$CUDA_VISIBLE_DEVICES]";
    let first = host.running("first", &flags(BUSYBOX, ""), look);
    assert_eq!(host.output(&host.submit(&flags(BUSYBOX, "--gpus 2"), look)), "nvidia1 nvidia2 [0,1]\n");
    assert_eq!(host.output(&host.submit(&flags(BUSYBOX, "--gpus 0"), look)), "[]\n");
    host.release("first");
    assert_eq!(host.output(&first), "nvidia0 [0]\n");
    assert_contains(
        &host.run(&["submit", "--image", BUSYBOX, "--device", "nvidia.com/gpu=all", "--", "true"]).fails(2),
        "own cards",
    );
}

#[test]
#[ignore = "needs root and podman"]
fn a_cdi_spec_that_is_too_new_for_podman_is_named_with_the_way_out_by_the_job_and_by_doctor() {
    let host = Podman::new("box", 1);
    let node = json!({"path": "/dev/nvidia0", "type": "c", "major": 1, "minor": 5});
    let write = |file: &str, version: &str, edits| {
        let devices = [json!({"name": host.cards[0].uuid, "containerEdits": edits})];
        let spec = json!({"cdiVersion": version, "kind": "nvidia.com/gpu", "devices": devices});
        host.bash(&format!("mkdir -p /var/run/cdi; echo '{spec}' >{file}")).ok();
    };
    write("/var/run/cdi/nvidia.yaml", "0.7.0", json!({"deviceNodes": [node], "additionalGids": [44]}));
    let by_hand =
        format!("podman run --rm --network=host --device nvidia.com/gpu={} {BUSYBOX} true", host.cards[0].uuid);
    if host.bash(&by_hand).code != Some(0) {
        let job = host.finished(&host.submit(&flags(BUSYBOX, ""), "true"));
        assert_eq!(outcome(&job), "failed container null");
        assert_contains(text(&job["failure"]["summary"]), "no-additional-gids-for-device-nodes");
        host.assert_finding("podman", "warning", "upgrade podman to 5.1");
        write("/etc/cdi/nvidia.yaml", "0.5.0", json!({"deviceNodes": [node]}));
    }
    assert_eq!(host.output(&host.submit(&flags(BUSYBOX, ""), "ls /dev/nvidia*")), "/dev/nvidia0\n");
    assert!(!host.run(&["doctor"]).stdout.contains("CDI"));
}

#[test]
#[ignore = "needs root and podman"]
fn a_container_may_have_thousands_of_threads() {
    let host = Podman::new("box", 0);
    host.import(&host, &["py"]);
    let program = "import threading as t; t.stack_size(1 << 16); done = t.Event()
for _ in range(2500): t.Thread(target=done.wait, daemon=True).start()
print(t.active_count())";
    assert_eq!(host.output(&host.submit(&flags(PYTHON, ""), &format!("python3 -c '{program}'"))), "2501\n");
}

#[test]
#[ignore = "needs root and podman"]
fn a_cancel_gives_the_trainer_behind_a_wrapper_its_grace() {
    let host = Podman::new("box", 0);
    host.import(&host, &["py"]);
    host.write("train.sh", "trap 'sleep 1; echo saved; exit' TERM INT; echo 1 >$1; while :; do sleep .1; done 2>&-");
    for (at, (image, signal)) in
        [(BUSYBOX, "TERM"), (BUSYBOX, "INT"), (PYTHON, "TERM"), (PYTHON, "INT")].into_iter().enumerate()
    {
        let id = host.submit(
            &["--image", image, "--stop-signal", signal, "--env", "KEY=hush"],
            &format!("sh train.sh {at}.up; true"),
        );
        host.written(&format!("{at}.up"));
        let name = format!("trainyard-{}", text(&host.job(&id)["attempts"][0]["id"]));
        assert_eq!(containers(&host).trim(), name);
        assert!(!host.bash(&format!("podman inspect {name}")).ok().contains("hush"));
        host.ok(&["cancel", &id]);
        assert_eq!(host.finished(&id)["state"], "cancelled");
        assert!(host.ok(&["logs", &id]).ends_with("saved\n"), "{image} {signal}: {}", host.ok(&["logs", &id]));
    }

    write_trainer(&host);
    let piped = host.submit(&flags(PYTHON, "--grace 10m"), "python3 train.py piped TERM | tee log; touch next");
    host.written("piped.up");
    host.ok(&["cancel", &piped]);
    host.finished(&piped);
    assert_eq!((host.ok(&["logs", &piped]).as_str(), host.work.join("next").exists()), (SAVED, false));

    let deaf = host.submit(&flags(BUSYBOX, "--grace 1s"), "trap '' TERM; echo 1 >deaf.up; sleep 1000");
    host.written("deaf.up");
    let early = host.submit(&flags(BUSYBOX, "--grace 10m"), "sleep 1000");
    host.until_state(&early, "running");
    host.ok(&["cancel", &deaf, &early]);
    assert_eq!([deaf, early].map(|id| outcome(&host.finished(&id))), ["cancelled 137", "cancelled 143"]);
    assert_eq!(containers(&host), "");
}

#[test]
#[ignore = "needs root and podman"]
fn a_container_outlives_the_daemon_and_is_removed_by_name_when_its_supervisor_dies() {
    let host = Podman::new("box", 0);
    let kept = host.running("kept", &flags(BUSYBOX, ""), "exit 7");
    let lost = host.running("lost", &flags(BUSYBOX, ""), "");
    let attempt = text(&host.job(&lost)["attempts"][0]["id"]).to_owned();
    let supervisor = format!(
        "head -1 ~/.local/state/trainyard/box/attempts/{attempt}/start | grep -o '\"pid\":[0-9]*' | cut -d: -f2"
    );
    host.kill_daemon();
    host.bash(&format!("kill -9 $({supervisor})")).ok();
    host.release("kept");
    until("the first to end", || (containers(&host).trim() == format!("trainyard-{attempt}")).then_some(()));
    assert_eq!([kept, lost].map(|id| outcome(&host.finished(&id))), ["failed exit 7", "failed lost null"]);
    assert_eq!(containers(&host), "");
}

#[test]
#[ignore = "needs root and podman"]
fn a_warm_image_is_built_once_survives_a_killed_daemon_and_a_cancel_and_is_pruned_with_its_jobs() {
    let host = Podman::new("box", 0);
    host.import(&host, &["py"]);
    host.project("p");
    host.slow_down("p");
    // In the container, the gate is in the cache that it shares with the node.
    let gate = "/home/root/.local/state/trainyard/box/cache/root/models/build";
    host.write("p/slow/gate", gate);
    let submit = || {
        host.cd("p").submit(&flags(PYTHON, "--snapshot --install-deps --env PIP_NO_CACHE_DIR=1"), "python3 train.py")
    };
    let building = |count: usize| {
        until("the build", || (host.bash(&format!("cat {gate}.pid")).stdout.lines().count() >= count).then_some(()));
    };

    let cancelled = submit();
    building(1);
    host.until_shown(&["logs", &cancelled], "Processing ./slow");
    host.ok(&["cancel", &cancelled]);
    assert_eq!((text(&host.finished(&cancelled)["state"]), containers(&host).as_str()), ("cancelled", ""));

    let first = submit();
    building(2);
    host.kill_daemon();
    host.bash(&format!("touch {gate}.go")).ok();
    assert_contains(&host.output(&first), "building the warm image");
    let second = submit();
    assert!(
        host.output(&second).starts_with("trainyard: reusing the warm image") && host.last_line(&second) == "tiny 1.0"
    );
    let [first, second] = [first, second].map(|id| host.manifest(&id));
    assert_eq!((&first["image"], &first["dependencies"]), (&second["image"], &second["dependencies"]));
    assert!(second["dependencies"]["packages"].as_array().unwrap().contains(&json!("slow==1.0")));
    let warm = format!("podman image inspect {}", text(&second["image"]["warm_id"]));
    assert!(!host.bash(&warm).ok().contains("PIP_NO_CACHE_DIR"));

    host.ok(&["prune", "1-2"]);
    host.bash(&warm).ok();
    host.ok(&["prune", "3"]);
    assert_ne!(host.bash(&warm).code, Some(0));
    host.bash(&format!("podman image exists {PYTHON}; test -e {gate}.go")).ok();
}

#[test]
#[ignore = "needs root and podman"]
fn a_rerun_takes_the_image_that_the_name_stood_for_and_says_so_when_that_is_gone() {
    let host = Podman::new("box", 0);
    let id = host.submit(&flags(BUSYBOX, "--snapshot"), "ls /bin/bash 2>&- || echo old");
    assert_eq!(host.output(&id), "old\n");
    host.bash(&format!("podman import -q ../py.tar {BUSYBOX}")).ok();
    assert_eq!(host.output(&host.rerun(&[&id])), "old\n");
    host.bash(&format!("podman rmi {}", text(&host.manifest(&id)["image"]["id"]))).ok();
    let again = host.rerun(&[&id]);
    assert_eq!(host.output(&again), "/bin/bash\n");
    assert_contains(crate::yard::warning(&host.job(&again), "not_repeatable"), "is gone");
}

#[test]
#[ignore = "needs root and podman"]
fn a_lock_is_installed_from_its_own_index_and_the_project_goes_before_the_images_pythonpath() {
    let host = Podman::new("box", 0);
    host.bash(&format!("podman import -q --change 'ENV PYTHONPATH=/opt/own' ../py.tar {PYTHON}")).ok();
    host.project("p");
    let pyproject = "[project]\nname = 'mine'\nversion = '1'\ndependencies = ['tiny']\n[build-system]\nrequires = ['absent']\n\
        [[tool.uv.index]]\nname = 'own'\nurl = './wheels'\nformat = 'flat'\nexplicit = true\n[tool.uv.sources]\ntiny = { index = 'own' }";
    host.write("p/pyproject.toml", pyproject);
    host.bash("mkdir -p ~/.local/bin; ln -s $(command -v uv) ~/.local/bin").ok();
    let project = host.cd("p");
    for step in ["true", "uv lock -q"] {
        project.bash(step).ok();
        let id = project.submit(
            &flags(PYTHON, "--snapshot --install-deps"),
            "echo $(python3 train.py) ${PYTHONPATH#$PWD:*site-packages}",
        );
        assert_eq!(host.last_line(&id), "tiny 1.0 :/opt/own");
        assert_eq!(
            host.manifest(&id)["dependencies"]["packages"].as_array().unwrap().last(),
            Some(&json!("tiny==1.0"))
        );
    }
}

#[test]
#[ignore = "needs root and podman"]
fn a_container_has_what_its_trackers_need() {
    let host = Podman::new("box", 0);
    host.bash("sed -i '/^root:/s|:/root:|:/home/root:|' /etc/passwd; echo 'machine api.wandb.ai' >~/.netrc").ok();
    let more = "--track tensorboard,wandb --env TENSORBOARD_LOG_DIR=/run/boards/a";
    let line =
        "echo 'step 1/1 loss=0.5'; touch $TENSORBOARD_LOG_DIR/own $WANDB_DIR/own; echo $(cat $NETRC) $WANDB_API_KEY";
    let id = host.with(&[("WANDB_API_KEY", "key")]).submit(&flags(BUSYBOX, more), line);
    assert_eq!(host.last_line(&id), "machine api.wandb.ai key");
    host.bash(&format!("ls /run/boards/a/own /run/boards/a/*tfevents* {}/own", host.output_dir(&id).display())).ok();
}

#[test]
#[ignore = "needs root and podman"]
fn a_container_runs_the_code_of_its_submit_with_the_library_or_without() {
    let podman = Podman::new("box", 2);
    podman.import(&podman, &["py"]);
    podman.write("say.sh", "echo old; echo own >$TRAINYARD_JOB_ID.out\n");
    podman.write("gone.py", "print('kept')\n");
    let without = podman.submit(&flags(BUSYBOX, "--gpus 0 --hold --expect *.out"), "sh say.sh");
    let with = podman.submit(&flags(PYTHON, "--gpus 0 --hold --expect *.out"), "bash say.sh; python3 gone.py");
    podman.bash("echo 'echo new' >say.sh; rm gone.py").ok();
    podman.ok(&["release", &without]);
    assert!(podman.output(&without).ends_with("old\n"));
    podman.running("beside", &[], "");
    podman.ok(&["release", &with]);
    assert!(podman.output(&with).ends_with("old\nkept\n"));
    assert_eq!(podman.bash("cat say.sh; ls *.py 2>/dev/null || true").ok(), "echo new\n");
}
