//! A real Slurm, on a host of each test's own. The daemon runs there as the ordinary user ada.

mod ends;
mod faults;
mod hosts;
mod jobs;
mod options;
mod secrets;
mod upgrade;

use std::fs;
use std::ops::Deref;

use serde_json::Value;

use crate::yard::{Host, SYSTEM_PATH, Yard, repository, until};

/// A pending job starts within a second, rather than three.
const FAST_POLLING: &str = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1";
/// In front of each of Slurm's commands: it notes the call, and runs what [`Cluster::inject`] has put there. A
/// job's own calls go straight through.
const WRAPPER: &str = r#"#!/bin/bash
name=${0##*/}; real=/usr/bin/$name; cd "${0%/*}"
[ -z "$SLURM_JOB_ID" ] || exec $real "$@"
echo "$(date +%s%3N) $*" >>$name.calls; calls=$(wc -l <$name.calls)
[ ! -e $name.fault ] || . ./$name.fault
exec $real "$@""#;

/// It stands for ada's shell on the login node.
struct Cluster {
    /// Root's shell, whose commands have no wrapper.
    admin: Yard,
    ada: Yard,
    host: Host,
}

impl Deref for Cluster {
    type Target = Yard;

    fn deref(&self) -> &Yard {
        &self.ada
    }
}

impl Cluster {
    /// Two nodes with four GPUs and four CPUs each, and a daemon.
    fn new() -> Self {
        Self::with("", "")
    }

    fn with(slurm_conf: &str, config: &str) -> Self {
        let cluster = Self::without_daemon(slurm_conf);
        cluster.configure(config);
        cluster.ok(&["daemon", "start", "--slurm"]);
        cluster
    }

    fn without_daemon(slurm_conf: &str) -> Self {
        let host = Host::new("login1", 0);
        let root = host.root().to_str().unwrap();
        let conf = format!("{root}/slurm/slurm.conf");
        let extra = format!("{FAST_POLLING}\n{slurm_conf}");
        let admin = host.with(&[("SLURM_CONF", &conf), ("NODES", "2"), ("EXTRA_CONF", &extra), ("WRAPPER", WRAPPER)]);
        // The resolver gives no address to a host that has only 127.0.0.1.
        let set_up = r#"ip link set lo up; ip address add 127.0.0.2/8 dev lo; cd ..; rm home/config.toml; mkdir bin; chown ada home bin
            for name in sbatch squeue sacct scancel; do echo "$WRAPPER" >bin/$name; chmod +x bin/$name; done"#;
        admin.bash(set_up).ok();
        let path = format!("{root}/bin:{SYSTEM_PATH}");
        let home = format!("{root}/home");
        let ada = host.user("ada").with(&[("SLURM_CONF", &conf), ("PATH", &path), ("TRAINYARD_HOME", &home)]);
        let cluster = Self { admin, ada, host };
        cluster.start_slurm();
        cluster
    }

    /// Or what is missing of it.
    fn start_slurm(&self) {
        self.admin(&format!("'{}' ../slurm", repository().join("scripts/slurm-up.sh").display()));
    }

    #[track_caller]
    fn admin(&self, script: &str) -> String {
        self.admin.bash(script).ok()
    }

    fn configure(&self, config: &str) {
        fs::write(self.home.join("config.toml"), config).unwrap();
    }

    /// `fault` is a bash script, which knows the `$real` command and the number of `$calls` so far.
    fn inject(&self, command: &str, fault: &str) {
        let bin = self.root().join("bin");
        fs::write(bin.join("draft"), fault).unwrap();
        fs::rename(bin.join("draft"), bin.join(format!("{command}.fault"))).unwrap();
    }

    /// When each was made, in milliseconds, and its arguments.
    fn calls(&self, command: &str) -> Vec<(u64, String)> {
        let log = fs::read_to_string(self.root().join(format!("bin/{command}.calls"))).unwrap_or_default();
        let call = |line: &str| line.split_once(' ').map(|(at, words)| (at.parse().unwrap(), words.to_owned()));
        log.lines().filter_map(call).collect()
    }

    /// Waits until so many more have been made, and the last has been answered or is about to be.
    #[track_caller]
    fn until_polls(&self, more: usize) {
        let before = self.calls("squeue").len();
        until("squeue to be called", || (self.calls("squeue").len() >= before + more).then_some(()));
    }

    #[track_caller]
    fn slurm_id(&self, id: &str) -> u64 {
        until("Slurm to take the job", || self.job(id)["slurm"]["job_id"].as_u64())
    }

    /// Waits until these are the states of all jobs that Slurm has had.
    #[track_caller]
    fn until_slurm_has(&self, states: &[&str]) {
        let all = || self.admin("squeue --noheader --states=all --sort=i --format=%T");
        until(&format!("Slurm to have {states:?}"), || all().lines().eq(states.iter().copied()).then_some(()));
    }

    #[track_caller]
    fn until_attempt(&self, id: &str, number: u64) -> Value {
        let is_it = |job: &Value| job["attempt"] == number && job["state"] == "running";
        until(&format!("attempt {number} to run"), || Some(self.job(id)).filter(is_it))
    }

    fn daemon_log(&self) -> String {
        fs::read_to_string(self.home.join("login1/daemon.log")).unwrap_or_default()
    }
}

impl Drop for Cluster {
    #[expect(clippy::print_stderr)]
    fn drop(&mut self) {
        if std::thread::panicking() {
            let controller = fs::read_to_string(self.root().join("slurm/log/slurmctld.log")).unwrap_or_default();
            eprintln!("{}\n{}", self.daemon_log(), &controller[controller.len().saturating_sub(2000)..]);
        }
    }
}

/// The kind of each attempt's failure.
fn failures(job: &Value) -> Vec<&str> {
    job["attempts"].as_array().unwrap().iter().map(|attempt| crate::yard::text(&attempt["failure"]["kind"])).collect()
}
