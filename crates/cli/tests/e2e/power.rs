//! A power loss: the state is on ext4 in a file, and a copy of that file has only what had reached the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nix::sys::signal::Signal;

use crate::as_root::Mounted;
use crate::yard::{Running, Yard, children, outcome, signal, until};

const JOB: &str = r"echo $TRAINYARD_JOB_ID >>runs; echo line $TRAINYARD_JOB_ID
    sleep .0$((TRAINYARD_JOB_ID % 4)); exit $((TRAINYARD_JOB_ID % 3))";

#[test]
#[ignore = "needs root and loop devices"]
fn no_acknowledged_job_is_gone_or_runs_twice_and_no_result_that_was_shown_changes() {
    let yard = Yard::with_gpus(3);
    yard.bash("truncate -s 128M disk; mkfs.ext4 -q disk").ok();
    // With a long interval, the filesystem writes out nothing that was not asked for.
    let mount = "mount -o loop,commit=600 disk";
    let mut disk = Mounted::on_state(&yard, mount);
    let mut newest = 0;
    let mut shown = BTreeMap::new();
    // The exit of a job that was not yet shown as finished may be on the disk before its log is.
    let mut caught_by_a_loss = BTreeSet::new();
    for boot in 0..5 {
        let start = format!(
            r#"echo {boot} >boot{boot}; mount --bind boot{boot} /proc/sys/kernel/random/boot_id; "$TY" daemon start"#
        );
        Running::start(yard.program("unshare").args(["--mount", "sh", "-ec", &start])).finish().ok();
        let jobs = yard.json(&["ls", "--all"]);
        assert_eq!(jobs.as_array().unwrap().len(), newest, "after boot {boot}");
        if boot == 4 {
            break;
        }

        let daemon = yard.daemon_pid();
        yard.submit(&["--array", "1-20"], &format!("{JOB} # {{{{index}}}}"));
        until("some to finish", || {
            (yard.ids(&["--state", "failed", "--all"]).len() > shown.len() * 2 / 3 + 2).then_some(())
        });
        let finished = yard.json(&["ls", "--all", "--state", "succeeded,failed"]);
        shown.extend(finished.as_array().unwrap().iter().map(|job| (job["id"].to_string(), outcome(job))));
        newest = yard.submit(&[], JOB).parse().unwrap();

        let all: Vec<_> =
            [daemon].into_iter().inspect(|&pid| signal(pid, Signal::SIGSTOP)).flat_map(children).collect();
        for &pid in all.iter().chain([&daemon]) {
            signal(pid, Signal::SIGKILL);
        }
        yard.end_processes();
        let runs = fs::read_to_string(yard.work.join("runs")).unwrap();
        caught_by_a_loss.extend(runs.lines().filter(|id| !shown.contains_key(*id)).map(str::to_owned));
        yard.bash("cp --sparse=always disk copy").ok();
        drop(disk);
        yard.bash(&format!("mv copy disk; rmdir '{}'", yard.state().display())).ok();
        disk = Mounted::on_state(&yard, mount);
    }

    yard.run(&["wait", "--all"]);
    let runs = fs::read_to_string(yard.work.join("runs")).unwrap();
    let mut lost = 0;
    for number in 1..=newest {
        let id = number.to_string();
        let code = number % 3;
        let end = outcome(&yard.job(&id));
        let times = runs.lines().filter(|line| *line == id).count();
        assert!(shown.get(&id).is_none_or(|before| *before == end), "job {id} was {}, and is {end}", shown[&id]);
        if end == "failed lost null" {
            assert!(times <= 1, "job {id} has run {times} times");
            lost += 1;
        } else {
            let true_end = if code == 0 { "succeeded 0".to_owned() } else { format!("failed exit {code}") };
            assert_eq!((end, times), (true_end, 1), "job {id}");
            assert!(caught_by_a_loss.contains(&id) || yard.ok(&["logs", &id]) == format!("line {id}\n"), "job {id}");
        }
    }
    assert!((1..=4 * 3).contains(&lost), "{lost} are lost, where each loss can take the three that run");
}
