//! State on a filesystem that may be another machine's. FUSE stands in for NFS, which takes a server.

use crate::as_root::Mounted;
use crate::yard::{Yard, assert_contains};

#[test]
#[ignore = "needs root and bindfs"]
fn a_database_on_a_network_filesystem_gets_a_warning_that_names_the_remedy() {
    let yard = Yard::without_gpus();
    let _mount = Mounted::on_state(&yard, "mkdir remote; bindfs remote");
    assert_contains(
        &yard.run(&["daemon", "start"]).stderr,
        "is on FUSE, where a database is slow and may be damaged; set [server] database",
    );
    yard.assert_finding("filesystem", "warning", "set [server] database");
    yard.ok(&["daemon", "stop"]);

    yard.configure(&format!("[server]\ndatabase = '{}/local/queue.db'", yard.work.display()));
    assert_eq!(yard.ok(&["run", "--", "echo", "fine"]), "fine\n");
    assert_eq!(yard.json(&["daemon", "status"])["warnings"], serde_json::json!([]));
}

#[test]
#[ignore = "needs root and bindfs"]
fn code_and_files_are_told_apart_on_a_network_filesystem_too() {
    let yard = Yard::with_gpus(2);
    yard.configure(&format!("[server]\ndatabase = '{}/queue.db'", yard.root().display()));
    let _mount = Mounted::on_state(&yard, "mkdir remote; bindfs remote");
    let project = yard.cd(&yard.state().display().to_string());
    project
        .bash(
            "mkdir project; echo 'echo $1 >$1.out; until [ -e 1.out -a -e 2.out ]; do sleep .02; done' >project/run.sh",
        )
        .ok();
    project.submit(&["--hold", "--cwd", "project", "--array", "1-2", "--expect", "*.out"], "sh run.sh {{index}}");
    project.bash("echo 'exit 1' >project/run.sh").ok();
    yard.ok(&["release", "1-2"]);
    for id in ["1", "2"] {
        yard.output(id);
        let outputs = yard.job(id)["outputs"].take();
        assert_eq!(outputs.as_array().unwrap().len(), 1);
        assert_contains(&outputs.to_string(), &format!("/{id}.out"));
    }
}
