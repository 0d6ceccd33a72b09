//! Login nodes that are not the compute nodes, and a cluster as one node of a lab.

use super::Cluster;
use crate::yard::{Lab, Running, Yard, assert_contains, outcome, text, words};

impl Cluster {
    /// ada's shell on a login node with its own name, pids and mounts, once `set_up` has run there.
    fn login_node(&self, name: &str, set_up: &str) -> (Running, Yard) {
        let script = format!("hostname {name}; {set_up}; echo ready; exec sleep 1000");
        let apart = words("--uts --mount --pid --mount-proc --kill-child sh -ec");
        let holder = Running::start(self.admin.program("unshare").args(apart).arg(script));
        holder.until_printed("ready");
        let first = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", holder.pid())).unwrap();
        let enter = format!("nsenter --target={} --uts --mount --pid --wdns={}", first.trim(), self.work.display());
        let shell = self.host.behind(&words(&format!("{enter} setpriv --reuid ada --regid ada --init-groups")));
        let variable = |name| self.bash(&format!("printf %s \"${name}\"")).ok();
        let [conf, path, home] = ["SLURM_CONF", "PATH", "TRAINYARD_HOME"].map(variable);
        (holder, shell.with(&[("SLURM_CONF", &conf), ("PATH", &path), ("TRAINYARD_HOME", &home)]))
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn nothing_relies_on_pids_locks_or_a_fresh_view_of_the_shared_folder() {
    let cluster = Cluster::without_daemon("");
    cluster.bash("mkdir scratch").ok();
    cluster.configure(&format!("[slurm]\nwork_dir = '{}/scratch'", cluster.work.display()));
    // Through this mount no lock of the compute node shows, and its writes show three seconds late.
    let mount = "bindfs -o attr_timeout=3,entry_timeout=3,negative_timeout=3 scratch scratch";
    let (_holder, login) = cluster.login_node("login2", mount);
    login.ok(&["daemon", "start", "--slurm"]);

    let line = "echo 'step 1/2 loss 2'; until [ -e go ]; do sleep .1; done; seq 99999; echo 'step 2/2 loss 1'; echo w >{{output_dir}}/m";
    let id = login.submit(&words("--expect m"), line);
    let stopped = login.submit(&[], "sleep 600");
    login.until_step(&id, 1);
    login.ok(&["daemon", "stop"]);
    login.until_state(&stopped, "running");
    login.ok(&["cancel", &stopped]);
    login.bash("touch go").ok();
    assert_eq!(login.output(&id).lines().count(), 100_001);
    let job = login.job(&id);
    assert_eq!((job["progress"]["step"].as_u64(), job["outputs"][0]["size"].as_u64()), (Some(2), Some(2)));
    assert_eq!(outcome(&login.finished(&stopped)), "cancelled 143");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_work_folder_that_the_compute_nodes_lack_is_named() {
    let cluster = Cluster::without_daemon("");
    cluster.bash("mkdir local").ok();
    cluster.configure(&format!("[slurm]\nwork_dir = '{}/local'", cluster.work.display()));
    let (_holder, login) = cluster.login_node("login2", "mount -t tmpfs tmpfs local");
    login.ok(&["daemon", "start", "--slurm"]);
    let job = login.finished(&login.submit(&[], "true"));
    assert_eq!(outcome(&job), "failed slurm null");
    assert_contains(text(&job["failure"]["summary"]), "/local/login2, with room? If not, set [slurm] work_dir");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_second_login_node_says_where_the_daemon_runs() {
    for config in ["", "[node]\nname = 'hpc'"] {
        let cluster = Cluster::with("", config);
        let (_holder, second) = cluster.login_node("login2", "true");
        for line in ["ls", "submit -- true", "daemon status", "daemon stop"] {
            assert_contains(&second.run(&words(line)).fails(1), "your Slurm queue is on login1: `ssh login1`");
        }
        if config.is_empty() {
            cluster.configure(&format!("[server]\ndatabase = '{}/login1/queue.db'", cluster.home.display()));
            assert_contains(&second.run(&words("daemon start")).fails(1), "would take its [server] database");
            cluster.configure("");
            second.bash("$TY daemon start; $TY daemon stop; $TY ls && exit 1; $TY daemon start").ok();
            assert_contains(&second.run(&["ls"]).stderr, "this is the queue of login2; your Slurm queue is on login1");
        } else {
            assert_contains(&second.run(&words("daemon start --slurm")).fails(1), "To move it here");
        }
        cluster.ok(&["daemon", "start", "--slurm=false"]);
        assert!(!second.run(&["ls"]).stderr.contains("Slurm"));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_lab_uses_its_own_cards_first_and_then_the_cluster() {
    let cluster = Cluster::without_daemon("");
    let on_host = format!("nsenter --target={} --net", cluster.host.holder.pid());
    let lab = Lab::on(Yard::without_gpus().behind(&words(&on_host)), "127.0.0.1:0");
    let _own = lab.join_from(&Yard::with_gpus(1).behind(&words(&on_host)), &lab.url(), "gpu1", &[]);
    let mut hpc = lab.join_from(&cluster, &lab.url(), "hpc", &["--slurm"]);
    let submit = |flags: &str, line: &str| {
        lab.submit(&words(&format!("--clean-env --cwd {} {flags}", cluster.work.display())), line)
    };

    let line = "echo on ${SLURMD_NODENAME:-own}; until [ -e go ]; do sleep .1; done; echo w >{{output_dir}}/m; exit 4";
    let ids = [submit("", line), submit("", line), submit("--vram 1G", "true")];
    lab.until_shown(&["logs", &ids[1]], "on n");
    assert_eq!(
        ids.each_ref().map(|id| lab.job(id)["node"].as_str().map(String::from)),
        [Some("gpu1".into()), Some("hpc".into()), None]
    );
    assert_contains(&lab.ok(&["why", &ids[2]]), "hpc is a Slurm cluster");
    assert_contains(&lab.run(&words("submit --node hpc --vram 1G -- true")).fails(2), "whole GPUs");
    assert_contains(&lab.run(&words("submit --clean-env --now -- true")).fails(1), "cannot start now");

    let pending = submit("--node hpc --sbatch=--hold", "true");
    lab.until_waiting(&pending, "JobHeldUser");
    lab.ok(&["node", "drain", "hpc"]);
    lab.until_waiting(&pending, "hpc is drained");
    hpc.agent.kill();
    cluster.bash("touch go").ok();
    cluster.until_slurm_has(&["FAILED", "CANCELLED"]);
    hpc.restart();
    assert_eq!(outcome(&lab.finished(&ids[1])), "failed exit 4");
    assert_eq!(lab.bash(&format!("$TY get {} m --to . >/dev/null; cat m", ids[1])).ok(), "w\n");
}

#[test]
#[ignore = "needs root and Slurm"]
fn root_runs_a_job_as_its_owner_and_takes_no_options_from_them() {
    let cluster = Cluster::without_daemon("");
    let root = &cluster.admin;
    let bob = cluster.host.user("bob");
    cluster
        .admin(r#"mkdir /etc/trainyard; printf '[slurm]\nwork_dir = "%s/scratch"' $PWD >/etc/trainyard/config.toml"#);
    root.ok(&["daemon", "start", "--slurm", "--shared"]);
    assert_eq!(
        bob.output(&bob.submit(&words("--env SBATCH_PARTITION=none"), "id -un; touch {{output_dir}}/x")),
        "bob\n"
    );
    let job = bob.finished(&bob.submit(&words("--sbatch=--qos=high"), "true"));
    assert_contains(text(&job["failure"]["summary"]), "takes no sbatch options from bob");
}
