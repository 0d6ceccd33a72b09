//! Full disks, reboots, other hosts and other users, made with mounts, namespaces and user ids.

use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;

use crate::yard::{Finished, Running, Yard, assert_contains, is_alive, outcome, signal, text, until};

const NOBODY: u32 = 65534;

/// A filesystem on the yard's state folder.
pub(crate) struct Mounted<'a>(&'a Yard);

impl<'a> Mounted<'a> {
    /// `mount` lacks only the mount point.
    pub(crate) fn on_state(yard: &'a Yard, mount: &str) -> Self {
        yard.bash(&format!("mkdir '{0}'; {mount} '{0}'", yard.state().display())).ok();
        Self(yard)
    }

    fn fill(&self) {
        self.0.bash(&format!("! cat /dev/zero >'{}/filler'", self.0.state().display())).ok();
    }

    fn free(&self) {
        fs::remove_file(self.0.state().join("filler")).unwrap();
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        let _ = self.0.program("umount").arg("--lazy").arg(self.0.state()).status();
    }
}

const SMALL_DISK: &str = "mount -t tmpfs -o size=12m,mode=700 tmpfs";

#[test]
#[ignore = "needs root"]
fn a_full_disk_costs_some_log_but_no_job_and_passes_without_a_restart() {
    let yard = Yard::with_gpus(2);
    let disk = Mounted::on_state(&yard, SMALL_DISK);
    let talker = yard.running("talker", &[], "seq 100000; until [ -e again.go ]; do sleep .02; done; echo the end");
    let ends = yard.running("ends", &[], "exit 7");
    let queued = [(); 3].map(|()| yard.submit(&[], "true"));
    let daemon = yard.daemon_pid();
    disk.fill();

    assert_contains(&yard.run(&["submit", "--", "true"]).fails(1), "is full, so the job was not queued");
    yard.release("talker");
    until("a warning", || (yard.job(&talker)["warnings"][0]["kind"] == "log_dropped").then_some(()));
    yard.release("ends");
    assert_eq!(outcome(&yard.finished(&ends)), "failed exit 7");
    yard.until_waiting(&queued[0], "No space left on device");
    yard.ok(&["cancel", &queued[2]]);

    disk.free();
    assert!(queued[..2].iter().all(|id| outcome(&yard.finished(id)) == "succeeded 0"));
    yard.release("again");
    assert!(yard.output(&talker).ends_with("of output was dropped here: the disk was full]\nthe end\n"));
    assert_contains(text(&yard.job(&talker)["warnings"][0]["summary"]), "of output did not fit on the disk");
    assert_eq!((yard.submit(&[], "true").as_str(), yard.daemon_pid()), ("6", daemon));
}

#[test]
#[ignore = "needs root"]
fn with_only_the_disk_of_the_logs_full_jobs_are_queued_and_wait() {
    let yard = Yard::with_gpus(1);
    let disk = Mounted::on_state(&yard, SMALL_DISK);
    yard.configure(&format!("[server]\ndatabase = '{}/queue.db'", yard.work.display()));
    let talker = yard.running("talker", &[], "seq 100000; exit 7");
    disk.fill();
    let next = yard.submit(&[], "echo whole");
    yard.release("talker");
    assert_eq!(outcome(&yard.finished(&talker)), "failed exit 7");
    yard.until_warnings(&talker, &["log_dropped"]);
    yard.until_waiting(&next, "No space left on device");
    disk.free();
    assert_eq!(yard.output(&next), "whole\n");
}

#[test]
#[ignore = "needs root"]
fn a_result_that_the_database_has_no_room_for_is_recorded_later() {
    let yard = Yard::with_gpus(1);
    let disk = Mounted::on_state(&yard, SMALL_DISK);
    let ends = yard.running("ends", &[], "exit 7");
    for _ in 0..600 {
        yard.http("POST /v1/jobs", r#"{"shell": "true"}"#);
    }
    disk.fill();
    // Cancels use up the room that the database keeps in reserve.
    let refused = (2..=600).find(|id| yard.http(&format!("POST /v1/jobs/{id}/cancel"), "").0 == 507).unwrap();
    assert_eq!(yard.job(&refused.to_string())["state"], "queued");

    yard.release("ends");
    until("the job to end", || (!is_alive(yard.pid("ends.pid"))).then_some(()));
    yard.until_shown(&["daemon", "status"], "disk is full; results are kept");
    disk.free();
    assert_eq!(outcome(&yard.finished(&ends)), "failed exit 7");
    assert_eq!(outcome(&yard.finished(&refused.to_string())), "succeeded 0");
}

#[test]
#[ignore = "needs root"]
fn a_stopped_daemon_starts_on_a_full_disk_so_that_jobs_can_be_cancelled() {
    let yard = Yard::without_gpus();
    let disk = Mounted::on_state(&yard, SMALL_DISK);
    let id = yard.running("a", &[], "");
    yard.ok(&["daemon", "stop"]);
    disk.fill();
    yard.ok(&["cancel", &id]);
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 143");
}

#[test]
#[ignore = "needs root"]
fn after_a_reboot_an_attempt_without_a_record_is_lost_and_never_started() {
    let yard = Yard::with_gpus(3);
    let [ended, running] = ["ended", "running"].map(|name| yard.running(name, &[], "exit 7"));
    let spare = yard.spare();
    signal(spare, Signal::SIGSTOP);
    // This one stands for an attempt that ran, and whose start marker the power loss took.
    let unmarked = yard.submit(&[], "touch ran");
    let queued = yard.submit(&[], "true");
    yard.kill_daemon();
    yard.release("ended");
    until("the job to end", || (!is_alive(yard.pid("ended.parent"))).then_some(()));
    signal(spare, Signal::SIGKILL);
    yard.kill("running.parent");
    yard.kill("running.pid");

    let boot = r#"echo another-boot >boot; mount --bind boot /proc/sys/kernel/random/boot_id; "$TY" daemon start"#;
    Running::start(yard.program("unshare").args(["--mount", "sh", "-ec", boot])).finish().ok();
    let outcomes = [&ended, &running, &unmarked, &queued].map(|id| outcome(&yard.finished(id)));
    assert_eq!(outcomes, ["failed exit 7", "failed lost null", "failed lost null", "succeeded 0"]);
    assert_contains(text(&yard.job(&running)["failure"]["summary"]), "the host restarted");
    assert!(!yard.work.join("ran").exists());
}

#[test]
#[ignore = "needs root"]
fn hosts_that_share_a_home_folder_each_have_their_own_queue() {
    let yard = Yard::without_gpus();
    let on = |host: &str, arguments: &str| {
        let script = format!(r#"echo {host} >/proc/sys/kernel/hostname; unset TRAINYARD_HOME; exec "$TY" {arguments}"#);
        Running::start(yard.program("unshare").args(["--uts", "sh", "-ec", &script])).finish()
    };
    assert_eq!(on("one", "submit -- sleep 1000").ok(), "1\n");
    let elsewhere = on("two", "ls --json");
    assert_contains(&elsewhere.stderr, "starting a new queue for two; each host has its own, and there is one for one");
    assert_eq!(elsewhere.ok(), "[]\n");
    on("two", "daemon stop").ok();
    until("the job to run", || on("one", "show 1").ok().contains("running").then_some(()));
}

#[test]
#[ignore = "needs root"]
fn the_cgroup_finds_an_orphan_that_has_shed_its_environment_and_its_output() {
    let yard = Yard::without_gpus();
    let line = "(env -i T=$TRAINYARD_HOME setsid sh -c 'echo $$ >orphan; exec sleep 1000' &>/dev/null &); echo $PPID >parent; sleep 1000";
    let id = yard.submit(&[], line);
    let orphan = yard.pid("orphan");
    let cgroup = fs::read_to_string(format!("/proc/{orphan}/cgroup")).unwrap();
    assert_contains(&cgroup, &format!("/trainyard-{}\n", text(&yard.job(&id)["attempts"][0]["id"])));
    yard.kill("parent");
    assert_eq!(outcome(&yard.finished(&id)), "failed lost null");
    assert!(!is_alive(orphan));
}

#[test]
#[ignore = "needs root"]
fn a_kill_by_the_memory_cgroup_is_reported_as_out_of_memory() {
    let yard = Yard::without_gpus();
    let limit = r#"
        if own=$(grep -oP ':memory:\K.*' /proc/self/cgroup); then group=/sys/fs/cgroup/memory$own/yard-$$
        else group=/sys/fs/cgroup/yard-$$; fi
        mkdir $group; echo $group >group; echo $$ >$group/cgroup.procs; cd $group
        for file in memory.limit_in_bytes memory.memsw.limit_in_bytes memory.max; do [ ! -e $file ] || echo 200M >$file; done
        [ ! -e memory.swap.max ] || echo 0 >memory.swap.max
        "$TY" daemon start"#;
    yard.bash(limit).ok();
    let jobs = ["head -c 1G /dev/zero | tail; exit $?", "kill -KILL $$"]
        .map(|line| outcome(&yard.finished(&yard.submit(&[], line))));
    yard.ok(&["daemon", "stop"]);
    until("the cgroup to empty", || fs::remove_dir(yard.written("group").trim()).ok());
    assert_eq!(jobs, ["failed host_oom 137", "failed signal 137"]);
}

/// A yard that `nobody` can use, with a fake driver that it can load.
fn of_nobody(mut yard: Yard) -> Yard {
    yard.copy_binary();
    yard.bash("cd ..; cp --remove-destination $(readlink libnvidia-ml.so.1) libnvidia-ml.so.1; chown -R nobody .").ok();
    yard
}

fn as_nobody(yard: &Yard, arguments: &[&str]) -> Finished {
    Running::start(yard.command(arguments).env("XDG_SESSION_ID", "3").uid(NOBODY).gid(NOBODY)).finish()
}

#[test]
#[ignore = "needs root"]
fn two_users_daemons_take_turns_on_one_card() {
    let ours = Yard::with_gpus(1);
    let theirs = of_nobody(Yard::with_cards(ours.cards.clone()));
    ours.bash(r#"umask 077; "$TY" run -- true"#).ok();
    ours.running("a", &[], "");
    as_nobody(&theirs, &["submit", "--shell", "id -un; (setsid sleep 1000 &)"]).ok();
    theirs.until_waiting("1", "booked by another trainyard queue");
    ours.release("a");
    assert_eq!((theirs.output("1").as_str(), text(&theirs.job("1")["owner"])), ("nobody\n", "nobody"));
}

#[test]
#[ignore = "needs root"]
fn a_daemon_serves_no_other_user_and_root_runs_no_users_queue() {
    let yard = of_nobody(Yard::without_gpus());
    yard.ok(&["daemon", "start"]);
    assert_contains(&as_nobody(&yard, &["ls"]).fails(1), "Permission denied");
    yard.bash(r#"chmod 777 "$TRAINYARD_HOME"/box "$TRAINYARD_HOME"/box/daemon.sock"#).ok();
    assert_contains(&as_nobody(&yard, &["submit", "--", "true"]).fails(1), "serves only its own user and root");

    yard.ok(&["daemon", "stop"]);
    yard.bash(r#"chown -R nobody "$TRAINYARD_HOME""#).ok();
    assert_contains(&yard.run(&["ls"]).fails(1), "belongs to another user");
}

#[test]
#[ignore = "needs root"]
fn a_login_without_lingering_gets_a_warning() {
    let yard = of_nobody(Yard::without_gpus());
    assert_contains(&as_nobody(&yard, &["ls"]).stderr, "loginctl enable-linger nobody");
}

#[test]
#[ignore = "needs root"]
fn a_node_that_opts_in_holds_jobs_to_their_memory_and_cpus() {
    let yard = Yard::without_gpus();
    let greedy = || outcome(&yard.finished(&yard.submit(&["--memory", "64M"], "python3 -c 'b\"x\" * 200_000_000'")));
    assert_eq!(greedy(), "succeeded 0");
    yard.configure("enforce_limits = true");
    yard.ok(&["daemon", "stop"]);
    assert_eq!(greedy(), "failed host_oom 137");

    let id =
        yard.running("a", &["--cpus", "1"], "for i in 1 2 3 4; do timeout 2 sh -c 'while :; do :; done' & done; wait");
    let cgroups = || {
        yard.bash(&format!("find /sys/fs/cgroup -name trainyard-{}; true", text(&yard.job(&id)["attempts"][0]["id"])))
            .stdout
    };
    let quota = format!(
        "for it in {}; do grep -qs $(cat a.pid) $it/cgroup.procs && cat $it/cpu.{{max,cfs_quota_us}} || true; done",
        cgroups().replace('\n', " ")
    );
    assert!(yard.bash(&quota).stdout.starts_with("100000"));
    yard.release("a");
    let job = yard.finished(&id);
    assert!(job["usage"]["cpu_s"].as_f64() < job["runtime_s"].as_f64().map(|seconds| seconds + 0.5), "{job:#}");
    assert_eq!(cgroups(), "");
}

#[test]
#[ignore = "needs root"]
fn a_job_is_told_if_its_limits_cannot_be_enforced() {
    let yard = Yard::without_gpus();
    yard.configure("enforce_limits = true");
    let yard = of_nobody(yard);
    as_nobody(&yard, &["run", "--memory", "64M", "--", "true"]).ok();
    yard.until_warnings("1", &["no_gpu", "not_enforced"]);
}

#[test]
#[ignore = "needs root"]
fn an_input_waits_for_room_on_the_disk() {
    let yard = Yard::without_gpus();
    let disk = Mounted::on_state(&yard, SMALL_DISK);
    yard.ok(&["run", "--artifact", "big", "--shell", "head -c 2000000 /dev/zero >big"]);
    let id = yard.submit(&["--hold", "--input", "it=1:big"], "wc -c <{{it}}");
    disk.fill();
    yard.bash(&format!("truncate -s -1500K {}/filler", yard.state().display())).ok();
    yard.ok(&["release", &id]);
    yard.until_waiting(&id, "needs 1.9M on the node's disk");
    disk.free();
    assert_eq!(yard.output(&id), "2000000\n");
}
