//! Code from a git revision, and the commit of any job.

mod lfs;

use serde_json::json;

use crate::yard::{GIT, Yard, assert_contains, outcome, text, until};

/// `main` has `lib` as a submodule, which has `deep`. Gives the commit of `main`.
fn repositories(yard: &Yard) -> String {
    let add = "git -c protocol.file.allow=always submodule -q add";
    let script = format!(
        "{GIT} mkdir -p deep lib main/sub; cd deep; echo deep >value; commit
        cd ../lib; echo lib >value; commit; {add} ../deep inner; commit
        cd ../main; echo one >sub/value; commit; {add} ../lib 'my lib'; commit; git tag -am x v1; git rev-parse HEAD
        cd ../lib; echo later >value; commit"
    );
    yard.bash(&script).ok().trim().to_owned()
}

fn push(yard: &Yard, value: &str) -> String {
    yard.bash(&format!("{GIT} cd main; echo {value} >sub/value; commit; git rev-parse HEAD")).ok().trim().to_owned()
}

#[test]
fn a_revision_is_checked_out_with_its_submodules_and_then_needs_no_remote() {
    let yard = Yard::without_gpus();
    let commit = repositories(&yard);
    let line = "cat value ../my*/value ../my*/inner/value | xargs; git rev-parse HEAD; echo 1 >model";
    let id = yard.submit(&["--repo", "main", "--rev", "main", "--cwd", "sub", "--hold"], line);
    let later = push(&yard, "two");
    yard.ok(&["release", &id]);
    assert!(yard.output(&id).ends_with(&format!("one lib deep\n{commit}\n")));
    assert_eq!(yard.manifest(&id)["code"]["git"], json!({"commit": commit, "dirty": false}));
    assert_eq!(yard.ok(&["get", &id]), "./model\n");

    for (rev, value) in [("v1", "one"), (&commit[..9], "one"), ("main~1", "one"), ("HEAD", "two"), (&later, "two")] {
        assert_eq!(yard.last_line(&yard.submit(&["--repo", "main", "--rev", rev], "cat sub/value")), value, "{rev}");
    }
    let url = format!("file://{}/main", yard.work.display());
    assert_eq!(yard.last_line(&yard.submit(&["--repo", &url, "--rev", "v1"], "git rev-parse HEAD")), commit);
    let tag = yard.bash("git -C main rev-parse v1").ok();
    let retried =
        yard.submit(&["--repo", &url, "--rev", tag.trim(), "--retries", "1"], "cat again || ! echo kept >again");
    assert_eq!((yard.last_line(&retried), &yard.job(&retried)["git"]["commit"]), ("kept".to_owned(), &json!(commit)));
    assert_eq!(yard.last_line(&yard.cd("main/sub").submit(&["--repo", ".."], "cat my*/value")), "lib");
    for repo in ["main", &url] {
        assert_contains(
            &yard.run(&["submit", "--repo", repo, "--rev", "mian", "--", "true"]).fails(2),
            "no branch or tag",
        );
    }

    yard.bash(&format!(
        "find {}/repo-*/files/objects -type f -exec chmod u+w {{}} + -exec truncate -s 9 {{}} +",
        yard.cache().display()
    ))
    .ok();
    assert_eq!(yard.last_line(&yard.rerun(&[&id])), commit);
    yard.bash("rm -rf main lib deep").ok();
    assert_eq!(yard.last_line(&yard.rerun(&[&id])), commit);
}

#[test]
fn a_checkout_knows_its_branch_its_tags_and_its_history() {
    let yard = Yard::without_gpus();
    repositories(&yard);
    push(&yard, "two");
    let line =
        "echo $(git describe --dirty; git rev-parse --abbrev-ref HEAD; git rev-list --count HEAD; git diff --stat v1)";
    let url = format!("file://{}/main", yard.work.display());
    for change in ["true", "git tag -am x v2"] {
        let expected = yard.bash(&format!("{GIT} cd main; {change}; {line}")).ok();
        for flags in [&["--repo", "main"][..], &["--repo", &url, "--rev", "main"]] {
            assert_eq!(yard.last_line(&yard.submit(flags, line)), expected.trim());
        }
    }
}

#[test]
fn a_branch_that_a_node_resolves_is_one_commit_for_a_whole_sweep() {
    let yard = Yard::without_gpus();
    repositories(&yard);
    yard.ok(&["daemon", "start"]);
    let gate = yard.work.join("go");
    let line = format!("cat sub/value; until [ -e {} ]; do sleep .02; done", gate.display());
    let sweep = json!({"shell": line, "repo": yard.work.join("main"), "rev": "main", "array": "1-2", "max_running": 1});
    assert_eq!(yard.http("POST /v1/sweeps", &sweep.to_string()).0, 201);
    until("the first to run", || yard.ok(&["logs", "1"]).ends_with("one\n").then_some(()));
    push(&yard, "two");
    yard.write("go", "");
    assert_eq!(yard.last_line("2"), "one");
}

#[test]
fn a_repo_or_rev_that_begins_with_a_dash_stays_a_value() {
    let yard = Yard::without_gpus();
    repositories(&yard);
    let option = format!("--upload-pack=touch {}/planted;", yard.work.display());
    let job = yard.finished(&yard.submit(&["--repo", &option], "true"));
    assert_eq!(outcome(&job), "failed code null");
    assert_contains(
        &yard.run(&["submit", "--repo", "main", "--rev", &option, "--", "true"]).fails(2),
        "no branch or tag",
    );
    yard.http(
        "POST /v1/jobs",
        &json!({"command": ["true"], "repo": yard.work.join("main"), "rev": option}).to_string(),
    );
    assert_contains(text(&yard.finished("2")["failure"]["summary"]), "has no revision \"--upload-pack");
    assert!(!yard.work.join("planted").exists());

    yard.bash("mv main ./-main; git -C ./-main update-ref refs/heads/-x HEAD").ok();
    assert_eq!(yard.last_line(&yard.submit(&["--repo", "-main", "--rev", "-x"], "cat sub/value")), "one");
    let with_password = yard.run(&["submit", "--repo", "https://ada:hush@localhost/x", "--", "true"]).fails(2);
    assert!(with_password.contains("holds a password") && !with_password.contains("hush"));
}

#[test]
fn a_plain_job_records_the_commit_that_it_starts_at_and_whether_the_tree_is_dirty() {
    let yard = Yard::without_gpus();
    assert_eq!(yard.finished(&yard.submit(&[], "true"))["git"], json!(null));
    repositories(&yard);
    let held = yard.cd("main/sub").submit(&["--hold"], "touch result");
    let commit = push(&yard, "two");
    yard.ok(&["release", &held]);
    assert_eq!(yard.finished(&held)["git"], json!({"commit": commit, "dirty": false}));
    let next = yard.cd("main").submit(&[], "true");
    assert_eq!(yard.finished(&next)["git"], json!({"commit": commit, "dirty": true}));
    assert_contains(&yard.ok(&["show", &next]), &format!("{commit}, with changes"));
}
