//! State on a filesystem that may be another machine's. FUSE stands in for NFS, which takes a server.

use nix::sys::signal::Signal;

use crate::as_root::Mounted;
use crate::yard::{Yard, assert_contains, signal, until, words};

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

/// The folder `remote`, on a mount that can be made not to answer.
struct Remote<'a>(&'a Yard, i32);

impl<'a> Remote<'a> {
    fn mount(yard: &'a Yard) -> Self {
        let options = "attr_timeout=0,entry_timeout=0";
        yard.bash(&format!("mkdir disk remote; bindfs -f -o {options} disk remote >&- 2>&- & echo $! >bindfs.pid"))
            .ok();
        until("the mount", || yard.bash("mountpoint remote || true").ok().contains("is a mountpoint").then_some(()));
        Self(yard, yard.pid("bindfs.pid"))
    }
}

impl Drop for Remote<'_> {
    fn drop(&mut self) {
        signal(self.1, Signal::SIGCONT);
        let _ = self.0.program("umount").arg("--lazy").arg(self.0.work.join("remote")).status();
    }
}

#[test]
#[ignore = "needs root and bindfs"]
fn a_job_on_a_mount_that_hangs_says_so_and_a_cancel_frees_its_card() {
    for (flags, has_started) in [("", false), ("--wait-for true", false), ("--expect out", true)] {
        let yard = Yard::with_gpus(1);
        let remote = Remote::mount(&yard);
        let line = format!("cd {}; echo $$ >a.pid; until [ -e a.go ]; do sleep .02; done", yard.work.display());
        let id = yard.submit(&words(&format!("--hold --live-code --cwd remote {flags}")), &line);
        if has_started {
            yard.ok(&["release", &id]);
            yard.pid("a.pid");
        }
        signal(remote.1, Signal::SIGSTOP);
        yard.release("a");
        yard.ok(&["release", &id]);
        assert_eq!(yard.until_waiting(&id, "remote are slow to read"), "files", "{flags}");
        yard.ok(&["cancel", &id]);
        assert_eq!(yard.finished(&id)["state"], "cancelled", "{flags}");
        assert_eq!(yard.output(&yard.submit(&["--live-code"], "echo $CUDA_VISIBLE_DEVICES")), "0\n", "{flags}");
    }
}
