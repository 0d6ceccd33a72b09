//! A host of a test's own: namespaces for its network, its name and its mounts. Its `/etc`, `/run`, `/var/lib` and
//! `/home` are private, and its `/etc/passwd` has the users ada and bob, of whom ada is in the group lab.

use std::ops::Deref;

use super::{Running, Yard};

/// It stands for root's shell there, with no `TRAINYARD_HOME`.
pub(crate) struct Host {
    pub(crate) holder: Running,
    shell: Yard,
}

const SET_UP: &str = r#"
    echo "$1" >/proc/sys/kernel/hostname
    for folder in /run /var/lib /home; do mount -t tmpfs -o mode=755 tmpfs $folder; done
    cp -a /etc /run/etc; mount --bind /run/etc /etc
    rm -rf /etc/trainyard /etc/hosts; echo "127.0.0.1 localhost $1" >/etc/hosts
    mkdir -m 700 /home/root
    groupadd -o -g 61000 lab; useradd -o -l -m -u 61001 -G lab ada; useradd -o -l -m -u 61002 bob; chmod 700 /home/*
    echo ready; exec sleep 1000"#;

impl Deref for Host {
    type Target = Yard;

    fn deref(&self) -> &Yard {
        &self.shell
    }
}

impl Host {
    pub(crate) fn new(name: &str, gpus: u32) -> Self {
        let mut yard = Yard::with_gpus(gpus);
        yard.copy_binary();
        yard.bash("chmod 755 ..; chmod 777 .").ok();
        let holder =
            Running::start(yard.program("unshare").args(["--net", "--mount", "--uts", "sh", "-ec", SET_UP, "-", name]));
        holder.until_printed("ready");
        let target = format!("--target={}", holder.pid());
        let folder = format!("--wdns={}", yard.work.display());
        let shell = yard.behind(&["nsenter", &target, "--net", "--mount", "--uts", &folder]);
        Self { holder, shell: shell.with(&[("HOME", "/home/root"), ("TRAINYARD_HOME", "")]) }
    }

    pub(crate) fn user(&self, name: &str) -> Yard {
        let become_it = ["setpriv", "--reuid", name, "--regid", name, "--init-groups"];
        self.behind(&become_it).with(&[("HOME", &format!("/home/{name}"))])
    }

    /// Lays a cable of its own to `other`, which then knows this host as `head`.
    pub(crate) fn link(&self, other: &Self, number: u8) {
        let pid = other.holder.pid();
        let net = format!("10.77.{number}");
        let up = |device: &str, address| {
            format!("ip addr add {net}.{address}/24 dev {device}; ip link set {device} up; ip link set lo up")
        };
        let device = format!("to{number}");
        self.bash(&format!("ip link add {device} type veth peer name eth0 netns {pid}; {}", up(&device, 1))).ok();
        other.bash(&format!("{}; echo {net}.1 head >>/etc/hosts", up("eth0", 2))).ok();
    }

    /// Drops every packet on its cable, without a word to either side.
    pub(crate) fn cut_off(&self) {
        let rules = "table inet cut { chain in { type filter hook input priority 0; iif eth0 drop; }
            chain out { type filter hook output priority 0; oif eth0 drop; }; }";
        self.bash(&format!("nft -f - <<<'{rules}'")).ok();
    }

    pub(crate) fn heal(&self) {
        self.bash("nft delete table inet cut").ok();
    }
}
