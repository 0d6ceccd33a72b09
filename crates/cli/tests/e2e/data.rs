//! Data sets, from a folder or a file.

use crate::yard::{Lab, Yard, assert_contains, flip, outcome, text, warning};

const DATA: &[&str] = &["--data", "set"];

fn with_set(yard: Yard) -> (Yard, String) {
    yard.bash(
        "mkdir -p set/empty set/in; echo one >set/in/a; echo one >set/twin; echo linked >far; ln -s ../far set/link",
    )
    .ok();
    let pinned = yard.ok(&["data", "add", "set", "set"]).trim().to_owned();
    (yard, pinned)
}

#[test]
fn a_job_gets_it_read_only_as_it_was_added_with_its_hash() {
    let (yard, first) = with_set(Yard::without_gpus());
    let line = "cd $TRAINYARD_DATA_DIR/set; cat in/a twin {{set}}/link | xargs; find . -perm /222 -o -type l; ls -d empty; echo set@sha256:$TRAINYARD_DATA_SET_SHA256";
    let held = yard.submit(&["--data", "set", "--hold"], line);
    yard.bash("echo two >set/in/a; rm far set/link").ok();
    let again = yard.run(&["data", "add", "set", "set"]);
    assert_contains(&again.stderr, "2 files");
    yard.ok(&["release", &held]);
    assert_eq!(yard.output(&held), format!("one one linked\nempty\n{first}\n"));
    assert_eq!(yard.output(&yard.submit(DATA, "cat {{set}}/in/a")), "two\n");
    assert_eq!(yard.output(&yard.submit(&["--data", &first[..23]], "cat {{set}}/in/a")), "one\n");

    let listed: Vec<_> = yard
        .json(&["data", "ls"])
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("set@sha256:{}", text(&it["sha256"])))
        .collect();
    assert_eq!(listed, [again.stdout.trim(), &first]);
    yard.ok(&["data", "rm", &first]);
    assert_contains(&yard.run(&["submit", "--data", &first, "--", "true"]).fails(2), "no version with that hash");
    yard.ok(&["data", "rm", "set"]);
    assert_contains(&yard.run(&["submit", "--data", "set", "--", "true"]).fails(2), "you have no data set set");
    yard.ok(&["prune", "--cache"]);
    assert_contains(&yard.output(&yard.rerun(&[&held])), "one one linked");
}

#[test]
fn a_file_is_a_data_set_and_what_cannot_be_one_is_refused() {
    let yard = Yard::without_gpus();
    yard.bash("echo text >corpus.txt; mkdir none loop broken; ln -s .. loop/up; ln -s nowhere broken/link").ok();
    yard.ok(&["data", "add", "my-corpus", "corpus.txt"]);
    let line = "cat {{my-corpus}}/corpus.txt; echo ${#TRAINYARD_DATA_MY_CORPUS_SHA256}";
    assert_eq!(yard.output(&yard.submit(&["--data", "my-corpus"], line)), "text\n64\n");
    let refusals = [
        ("none", "holds no file"),
        ("loop", "loop"),
        ("broken", "broken/link"),
        ("absent", "absent"),
        ("gs://b/x", "s3://"),
    ];
    for (source, cause) in refusals {
        assert_contains(&yard.run(&["data", "add", "x", source]).fails(2), cause);
    }
    assert_contains(&yard.run(&["data", "add", "../x", "corpus.txt"]).fails(2), "not a data set's name");
    assert_contains(&yard.run(&["submit", "--data", "./corpus.txt", "--", "true"]).fails(2), "trainyard data add");
}

#[test]
fn no_job_changes_what_a_later_one_sees_even_one_that_is_ready_already() {
    let (yard, _) = with_set(Yard::with_gpus(1));
    let vandal = format!(
        "cd {{{{set}}}}; {}; chmod u+w .; rm -f link; rmdir empty; ln -s /etc empty; touch added",
        flip("in/a")
    );
    yard.running("vandal", DATA, &vandal);
    let next = yard.submit(DATA, "cd {{set}}; cat in/a link; ls . empty | xargs; find . -perm /222");
    yard.until_waiting(&next, "GPU 0");
    yard.release("vandal");
    assert_eq!(yard.output(&next), "one\nlinked\n.: empty in link twin empty:\n");
    let job = yard.job(&next);
    assert_contains(
        warning(&job, "repaired"),
        "data set had been altered, and was repaired: empty, in/a, link and 1 more",
    );
    assert_eq!(job["attempt"], 1);

    yard.bash(&format!("touch {}/data-*/files/twin", yard.cache().display())).ok();
    assert_eq!(warning(&yard.finished(&yard.submit(DATA, "true")), "repaired"), "");
}

#[test]
fn jobs_share_one_fetch_and_a_new_version_fetches_only_what_is_new() {
    let lab = Lab::new();
    let node = lab.join("far", 0, &[]);
    lab.bash("mkdir set; head -c 20M /dev/urandom >set/big; echo 1 >set/small").ok();
    lab.ok(&["data", "add", "set", "set"]);
    let written = || {
        let io = std::fs::read_to_string(format!("/proc/{}/io", lab.server.pid())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<u64>().ok()).unwrap() >> 20
    };
    let before = written();
    let flags = ["--data", "set", "--clean-env", "--gpus", "0"];
    lab.submit(&[&flags[..], &["--array", "1-4"]].concat(), "cat {{set}}/small");
    lab.ok(&["wait", "1-4"]);
    assert!((20..30).contains(&(written() - before)), "{}M", written() - before);

    lab.write("set/small", "2");
    assert_contains(&lab.run(&["data", "add", "set", "set"]).stderr, "2 files of 20M; sent 2");
    let id = lab.submit(&flags, "cat {{set}}/small; echo; sha256sum <{{set}}/big");
    assert_eq!(lab.output(&id), lab.bash("echo 2; sha256sum <set/big").ok());
    assert!(written() - before < 30);
    drop(node);
}

#[test]
fn a_damaged_copy_on_the_server_fails_the_job_before_it_starts_and_adding_it_again_mends_it() {
    let (yard, _) = with_set(Yard::without_gpus());
    yard.bash(&flip("$(grep -rlx linked $TRAINYARD_HOME/content)")).ok();
    let job = yard.finished(&yard.submit(DATA, "touch ran"));
    assert_eq!(outcome(&job), "failed data null");
    assert!(!yard.work.join("ran").exists());
    assert_eq!(yard.manifest("1")["failed_in"], "data");
    yard.ok(&["data", "add", "set", "set"]);
    assert_eq!(yard.output(&yard.submit(DATA, "cat {{set}}/link")), "linked\n");
}

#[test]
fn an_agent_that_is_killed_while_it_fetches_leaves_nothing_corrupt() {
    let lab = Lab::new();
    let mut node = lab.join("far", 0, &[]);
    for (folder, flags, kind) in [("code", "--snapshot", "code-"), ("set", "--data=set", "data-")] {
        lab.bash(&format!("mkdir {folder}; head -c 48M /dev/urandom | split -b 64K - {folder}/")).ok();
        (folder == "set").then(|| lab.ok(&["data", "add", "set", "set"]));
        let line = "cd ${TRAINYARD_DATA_DIR:+$TRAINYARD_DATA_DIR/set/}.; cat * | sha256sum";
        let id = lab.cd(folder).submit(&[flags, "--clean-env", "--gpus", "0", "--hold"], line);
        // Stopped in the middle, with some of the files there.
        let watch = format!(
            "until [ $(find $TRAINYARD_HOME -path '*/{}/*' -type f 2>&- | wc -l) -gt 9 ]; do :; done; kill -9 {}",
            if kind == "code-" { "objects" } else { "0" },
            node.agent.pid()
        );
        let watcher = crate::yard::Running::start(node.host.program("bash").args(["-c", &watch]));
        lab.ok(&["release", &id]);
        watcher.finish().ok();
        assert_eq!(lab.job(&id)["state"], "preparing");
        node.restart();
        assert_eq!(lab.output(&id), lab.cd(folder).bash("cat * | sha256sum").ok());
        assert_eq!(lab.job(&id)["attempt"], 1);
        lab.ok(&["verify", &id]);
    }
}

#[test]
fn a_job_that_keeps_writing_into_it_neither_holds_up_the_next_nor_loses_what_it_wrote() {
    let (yard, _) = with_set(Yard::without_gpus());
    let line = "chmod u+w {{set}}; echo mine >{{set}}/labels.cache; echo 1 >up
        until [ -e done ]; do touch {{set}}/lock {{set}}/twin; rm {{set}}/lock; sleep .01; done; cat {{set}}/labels.cache {{set}}/in/a";
    let writer = yard.submit(DATA, line);
    yard.written("up");
    assert_eq!(yard.output(&yard.submit(DATA, "ls {{set}} | xargs; cat {{set}}/twin")), "empty in link twin\none\n");
    yard.write("done", "");
    assert_eq!(yard.output(&writer), "mine\none\n");
    yard.ok(&["verify", "2"]);
}

#[test]
fn cache_dir_moves_the_cache() {
    let yard = Yard::without_gpus();
    yard.configure(&format!("cache_dir = '{}/fast'", yard.work.display()));
    yard.write("set/a", "a");
    yard.ok(&["data", "add", "set", "set"]);
    let place = yard.output(&yard.submit(&["--data", "set"], "realpath {{set}}/a"));
    assert_contains(&place, &format!("{}/fast/box/", yard.work.display()));
}
