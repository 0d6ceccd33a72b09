//! Frozen code.

mod surroundings;

use std::fs;

use serde_json::json;
use trainyard_content::{Entry, hash_bytes};

use crate::yard::{GIT, Lab, Yard, assert_contains, flip, outcome, text, warning};

const FROZEN: &[&str] = &["--snapshot"];

/// How many objects the server has.
fn stored(yard: &Yard) -> usize {
    yard.bash("find $TRAINYARD_HOME/content/*/objects -type f").ok().lines().count()
}

#[test]
fn a_snapshot_runs_the_code_as_it_was_and_a_job_with_live_code_warns_that_it_has_changed() {
    let yard = Yard::with_gpus(1);
    yard.running("blocker", &[], "");
    yard.write("say.sh", "echo A");
    let first = yard.submit(FROZEN, "sh say.sh");
    let plain = yard.submit(&["--live-code"], "sh say.sh");
    yard.write("say.sh", "echo B");
    let second = yard.submit(FROZEN, "sh say.sh");
    let unchanged = yard.submit(&[], "sh say.sh");
    // Both have their code while the card is still busy.
    for id in [&first, &second] {
        yard.until_waiting(id, "GPU 0");
    }
    yard.release("blocker");

    assert_eq!([&first, &second, &plain].map(|id| yard.output(id)), ["A\n", "B\n", "B\n"]);
    assert_contains(warning(&yard.job(&plain), "code_changed"), "changed since it was submitted: it runs say.sh");
    for id in &[first, second, unchanged] {
        assert_eq!(yard.finished(id)["warnings"], json!([]));
    }
}

#[test]
fn it_has_uncommitted_and_untracked_files_and_no_ignored_ones_and_starts_in_the_same_subfolder() {
    let yard = Yard::without_gpus();
    let files = "mkdir -p sub/data runs env; printf '*.log\ndata\nruns\n' >.gitignore; echo old >sub/code; touch kept.log gone big";
    let dirt = "echo new >sub/code; rm gone; touch untracked a.log runs/x sub/data/set env/pyvenv.cfg; echo big >.trainyardignore";
    let commit =
        yard.bash(&format!("{GIT} {files}; commit; git add -f kept.log; commit; {dirt}; git rev-parse HEAD")).ok();
    let line = "cat code; basename $PWD; echo written >data/new; cd ..; find . -mindepth 1 -name .git -prune -o -print | sort | xargs";
    let id = yard.cd("sub").submit(&["--snapshot", "--link", "data"], line);
    let found = "./.gitignore ./.trainyardignore ./kept.log ./sub ./sub/code ./sub/data ./untracked";
    assert_eq!(yard.output(&id), format!("new\nsub\n{found}\n"));
    assert_eq!(yard.written("sub/data/new"), "written\n");
    assert_eq!(yard.job(&id)["git"], json!({"commit": commit.trim(), "dirty": true}));

    let remarks = yard.cd("sub").run(&[
        "submit",
        "--snapshot",
        "--",
        "cat",
        "data/set",
        &format!("{}/untracked", yard.work.display()),
    ]);
    assert_eq!(yard.finished(remarks.stdout.trim())["state"], "succeeded");
    assert_contains(&remarks.stderr, "untracked is in the working tree");
    assert_eq!(yard.cd("runs").ok(&["run", "--snapshot", "--", "ls"]), "x\n");
}

#[test]
fn odd_names_links_empty_folders_and_execute_bits_survive() {
    let yard = Yard::without_gpus();
    let make = r#"echo outside >../out; mkdir -p empty/inner "a b"; echo 1 >"a b/é ü"; echo 2 >./-rf; echo 3 >$'new\nline'
        printf '#!/bin/sh\necho ran' >tool; chmod +x tool; ln -s "a b/é ü" near; ln -s nowhere dangling; ln -s "a b" folder
        mkdir env; touch env/pyvenv.cfg; ln -s ../-rf env/hop; ln -s env/hop up2; ln -s ../out up; ln -s "$PWD/../out" whole; ln -s "$PWD/-rf" back; mkfifo pipe"#;
    yard.bash(make).ok();
    let look = "find . ! -type p ! -path './env*' ! -name 'up*' ! -name back -printf '%p %y %l\\n' | sort; find . -type f -perm -100; ./tool; cat near up up2 whole back ./-rf";
    let expected = yard.bash(look).ok();
    let id = yard.submit(&["--snapshot", "--hold"], look);
    yard.bash("rm -r ./*").ok();
    yard.ok(&["release", &id]);
    assert_eq!(yard.output(&id), expected);

    yard.bash(r"touch $'caf\xe9'").ok();
    assert_contains(&yard.run(&["submit", "--snapshot", "--", "true"]).stderr, "is not UTF-8; rename it");
}

#[test]
fn only_what_has_changed_is_stored_and_sent_to_a_node() {
    let lab = Lab::new();
    let node = lab.join("far", 0, &[]);
    lab.bash("mkdir a b; for n in $(seq 50); do echo a$n >a/$n; echo b$n >b/$n; done").ok();
    let run = || lab.last_line(&lab.submit(&["--snapshot", "--gpus", "0"], "cat a/7"));
    let cached = || node.host.bash("find $TRAINYARD_HOME -path '*/.store/objects/*' -type f -printf '%i %C@\n'").ok();
    assert_eq!(run(), "a7");
    let before = stored(&lab);
    let on_node = cached();
    assert_eq!((run(), stored(&lab), cached()), ("a7".to_owned(), before, on_node.clone()));

    // With the same size, and within the same second.
    lab.write("a/7", "A7\n");
    // The file, and the listings of its folder and of the top.
    assert_eq!((run(), stored(&lab)), ("A7".to_owned(), before + 3));
    assert_eq!(cached().lines().filter(|line| !on_node.contains(line)).count(), 3);
}

#[test]
fn on_another_host_it_has_a_minimal_environment_and_on_its_own_the_submitters() {
    let lab = Lab::new();
    let _nodes = [lab.join("far", 0, &[]), lab.join("box", 0, &[])];
    lab.write("lib/value", "old");
    let shell = lab.with(&[("MINE", "yes"), ("PYTHONPATH", lab.work.join("lib").to_str().unwrap())]);
    let submit = |node| {
        shell.submit(
            &["--snapshot", "--gpus=0", "--hold", "--node", node],
            "echo ${MINE:-no} $(cat $PYTHONPATH/value 2>&-)",
        )
    };
    let ids = ["far", "box"].map(submit);
    lab.write("lib/value", "new");
    lab.ok(&["release", "1-2"]);
    assert_eq!(ids.map(|id| lab.last_line(&id)), ["no", "yes old"]);
}

#[test]
fn what_it_writes_beside_its_code_is_listed_kept_across_attempts_and_seen_by_no_other_job() {
    let yard = Yard::without_gpus();
    yard.bash("echo given >edited; echo given >untouched").ok();
    let line = "ls | xargs; [ -e ckpt/1 ] && exit; mkdir ckpt __pycache__; echo 1 >ckpt/1; touch __pycache__/x; echo more >>edited; exit 1";
    let id = yard.submit(&["--snapshot", "--retries", "1"], line);
    assert_eq!(yard.output(&id), "__pycache__ ckpt edited untouched\n");
    let fetched = yard.ok(&["get", &id, "--to", "../got"]);
    assert_eq!(fetched, "../got/ckpt/1\n../got/edited\n");
    assert_eq!(yard.output(&yard.submit(FROZEN, "cat edited; ls")), "given\nedited\nuntouched\n");
    assert_eq!(yard.output(&yard.submit(&["--input", &format!("c={id}:ckpt/1")], "cat {{c}}")), "1\n");
}

#[test]
fn an_altered_object_is_fetched_again_and_one_that_the_server_has_lost_fails_the_job_until_it_is_sent_again() {
    let yard = Yard::without_gpus();
    yard.write("code", "sound");
    let name = hash_bytes(b"sound");
    assert_eq!(yard.output(&yard.submit(FROZEN, "cat code")), "sound\n");
    let in_cache = format!("{}/.store/objects/*/{name}", yard.cache().display());
    yard.bash(&flip(&in_cache)).ok();
    let id = yard.submit(FROZEN, "cat code");
    assert_eq!(yard.output(&id), "sound\n");
    assert_contains(warning(&yard.job(&id), "repaired"), "fetched again: code");

    yard.bash(&flip(&format!("{in_cache} $TRAINYARD_HOME/content/*/objects/*/{name}"))).ok();
    assert_eq!(outcome(&yard.finished(&yard.rerun(&[&id]))), "failed code null");
    assert_eq!(yard.output(&yard.submit(FROZEN, "cat code")), "sound\n");
}

#[test]
fn a_tree_past_the_limit_is_refused_with_its_biggest_files() {
    let yard = Yard::without_gpus();
    yard.bash("mkdir runs; truncate -s 40G runs/model.pt; truncate -s 3M small; touch a b c d e f").ok();
    let refusal = yard.run(&["submit", "--snapshot", "--", "true"]).fails(2);
    assert_contains(&refusal, "above the limit of 512M; the biggest files are runs/model.pt (40G), small (3M)");
    assert_contains(
        &yard.run(&["submit", "--snapshot", "--link", "runs", "--link", "../home", "--", "true"]).fails(2),
        "not inside the tree",
    );
    yard.ok(&["submit", "--snapshot", "--link", "runs", "--dry-run", "--", "true"]);
    assert!(yard.ids(&[]).is_empty() && !yard.home.join("content").exists());
    yard.ok(&["run", "--snapshot", "--link", "runs", "--", "test", "-e", "runs/model.pt"]);
}

#[test]
fn no_listing_can_write_outside_its_target() {
    let lab = Lab::new();
    let token = lab.token("ada", "user");
    let line = |name: &str, entry: &Entry| serde_json::to_string(&(name, entry)).unwrap() + "\n";
    let file = Entry::File { sha256: hash_bytes(b"x"), size: 1, executable: false };
    let inner = line("planted", &file);
    let folder = Entry::Folder(hash_bytes(inner.as_bytes()));
    let way_out = Entry::Link(lab.work.to_str().unwrap().into());
    let listings = [
        line("..", &folder),
        line("../planted", &file),
        line("/planted", &file),
        line("a", &way_out) + &line("a", &folder),
    ];
    for listing in listings {
        let pack =
            ["x", &inner, &listing].map(|it| format!("{} {}\n{it}", hash_bytes(it.as_bytes()), it.len())).concat();
        assert_eq!(lab.request(&token, "POST /v1/content", &pack).0, 204);
        let snapshot = json!({"root": "/p", "sha256": hash_bytes(listing.as_bytes()), "files": 1, "size": 1});
        let job = json!({"command": ["true"], "cwd": "/p", "snapshot": true, "provenance": {"snapshot": snapshot}});
        let set = json!({"name": "set", "sha256": snapshot["sha256"]});
        for (route, body) in [("POST /v1/jobs", job), ("POST /v1/data", set)] {
            let (status, answer) = lab.request(&token, route, &body.to_string());
            assert!(status == 422 && answer.contains("bad or repeated entry"), "{listing}: {answer}");
        }
    }
    assert_eq!(lab.request(&token, "POST /v1/content", &format!("{} 4\nfake", hash_bytes(b"true"))).0, 400);
}

#[test]
fn knowing_a_hash_gives_nothing_of_another_users() {
    let lab = Lab::new();
    let [ada, bob, node] =
        [("ada", "user"), ("bob", "user"), ("gpu1", "node")].map(|(name, role)| lab.token(name, role));
    lab.write("secret", "hush");
    let hers = lab.job(&lab.client(&ada).submit(FROZEN, "true"))["spec"]["provenance"]["snapshot"].take();
    let set = lab.client(&ada).ok(&["data", "add", "set", "."]);
    let tree = text(&hers["sha256"]);
    let file = hash_bytes(b"hush");

    assert_contains(
        &lab.request(&bob, "POST /v1/content/missing", &json!({"digests": [file]}).to_string()).1,
        &file.to_string(),
    );
    let job = json!({"command": ["true"], "cwd": lab.work, "snapshot": true, "provenance": {"snapshot": hers}});
    assert_eq!(lab.request(&bob, "POST /v1/jobs", &job.to_string()).0, 409);
    assert_eq!(lab.request(&bob, "POST /v1/data", &json!({"name": "set", "sha256": tree}).to_string()).0, 409);
    assert_contains(
        &lab.client(&bob).run(&["submit", "--data", set.trim(), "--", "true"]).fails(2),
        "you have no data set",
    );
    assert_eq!(lab.client(&bob).json(&["data", "ls"]), json!([]));

    fs::remove_file(lab.work.join("secret")).unwrap();
    let his = lab.job(&lab.client(&bob).submit(FROZEN, "true"))["spec"]["provenance"]["snapshot"]["sha256"].take();
    let fetch = |token, job, tree| {
        lab.request(
            token,
            &format!("POST /v1/jobs/{job}/content"),
            &json!({"tree": tree, "digests": [file]}).to_string(),
        )
    };
    assert_contains(&fetch(&ada, 1, tree).1, "hush");
    let refused = [fetch(&bob, 1, tree), fetch(&node, 1, tree), fetch(&bob, 2, tree), fetch(&bob, 2, text(&his))];
    assert_eq!(refused.map(|(status, _)| status), [403, 403, 404, 404]);
}

#[test]
fn a_further_attempt_that_is_stopped_in_preparation_leaves_what_the_first_has_written() {
    let yard = Yard::without_gpus();
    let id = yard.submit(
        &["--snapshot", "--retries", "1", "--wait-for", "echo not yet; test ! -e ckpt"],
        "echo 1 >ckpt; exit 1",
    );
    crate::yard::until("the second attempt", || (yard.job(&id)["attempt"] == 2).then_some(()));
    yard.until_waiting(&id, "not yet");
    yard.ok(&["cancel", &id]);
    yard.finished(&id);
    yard.output(&yard.submit(FROZEN, "true"));
    assert_eq!(yard.ok(&["get", &id, "--to", "got"]), "got/ckpt\n");
    assert!(yard.output_dir(&id).join("trainyard-manifest.json").exists());
}

#[test]
fn a_log_that_grows_meanwhile_does_not_fail_a_snapshot_and_a_folder_cannot_vary() {
    let yard = Yard::without_gpus();
    yard.running("writer", &[], "while :; do echo step >>train.log; sleep .001; done");
    yard.release("writer");
    yard.written("train.log");
    for _ in 0..5 {
        yard.submit(&["--snapshot", "--hold"], "true");
    }
    let refusal = yard.run(&["submit", "--snapshot", "--sweep", "d=a,b", "--cwd", "{{d}}", "--", "true"]).fails(2);
    assert_contains(&refusal, "takes no placeholder");
}
