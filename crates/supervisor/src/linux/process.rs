//! Reading processes from `/proc`. A pid alone may belong to another process by the time it is used, so a process is
//! identified by the boot id, its pid and its start time.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{fs, io};

use nix::unistd::{Uid, User};
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use trainyard_model::{BootId, Signal};

pub fn own_uid() -> u32 {
    rustix::process::getuid().as_raw()
}

pub fn boot_id() -> io::Result<&'static BootId> {
    static BOOT_ID: OnceLock<BootId> = OnceLock::new();
    if let Some(id) = BOOT_ID.get() {
        return Ok(id);
    }
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(BOOT_ID.get_or_init(|| BootId(text.trim().to_owned())))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub boot_id: BootId,
    pub pid: i32,
    /// In clock ticks since the boot.
    pub start_time: u64,
}

impl ProcessIdentity {
    pub fn own() -> io::Result<Self> {
        Ok(Process::read(own_pid())?.identity)
    }

    /// A zombie counts as dead.
    pub fn is_alive(&self) -> bool {
        Process::read(self.pid).is_ok_and(|process| process.identity == *self && !process.zombie)
    }

    /// Whether the process has been stopped, by STOP or Ctrl-Z.
    pub fn is_suspended(&self) -> bool {
        Process::read(self.pid).is_ok_and(|process| process.identity == *self && process.is_stopped)
    }

    /// Signals exactly this process, and returns whether it was there to receive the signal.
    pub fn signal(&self, signal: Signal) -> bool {
        let Some(pid) = Pid::from_raw(self.pid) else { return false };
        let Some(signal) = rustix::process::Signal::from_named_raw(signal.0) else { return false };
        // The pidfd is opened before the identity is checked, so that it cannot refer to a later process with the same pid.
        let pidfd = pidfd_open(pid, PidfdFlags::empty());
        if !self.is_alive() {
            return false;
        }
        match pidfd {
            Ok(pidfd) => pidfd_send_signal(pidfd, signal).is_ok(),
            // Linux before 5.3 has no pidfds, and some sandboxes forbid them.
            Err(_) => rustix::process::kill_process(pid, signal).is_ok(),
        }
    }
}

pub(crate) fn own_pid() -> i32 {
    std::process::id().cast_signed()
}

/// A process's user and ancestors, from which the agent tells whose it is.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub user: String,
    /// The pids of its parent, of that one's parent, and so on.
    pub ancestors: Vec<i32>,
}

impl Lineage {
    pub fn of(pid: u32) -> Option<Self> {
        let process = Process::living(pid)?;
        let user = user_name(fs::metadata(format!("/proc/{pid}")).ok()?.uid());
        let ancestors =
            std::iter::successors(Some(process.parent), |&pid| Process::read(pid).ok().map(|parent| parent.parent));
        // Pids are reused while this reads, so the chain may run in a circle.
        Some(Self { user, ancestors: ancestors.take(64).collect() })
    }
}

/// Names are cached, since each lookup may be a request to a directory service.
fn user_name(uid: u32) -> String {
    static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
    let look_up =
        || User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    NAMES.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_insert_with(look_up).clone()
}

pub fn exists(pid: u32) -> bool {
    Process::living(pid).is_some()
}

pub(crate) struct Process {
    pub(crate) identity: ProcessIdentity,
    pub(crate) parent: i32,
    pub(crate) group: i32,
    /// The name of its main thread, which has at most 15 bytes.
    pub(crate) name: String,
    pub(crate) has_terminal: bool,
    /// Set if it has been stopped by STOP or a similar signal.
    pub(crate) is_stopped: bool,
    zombie: bool,
    /// Bit N-1 stands for signal N.
    blocked_signals: u64,
    ignored_signals: u64,
    caught_signals: u64,
}

impl Process {
    pub(crate) fn read(pid: i32) -> io::Result<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(boot_id()?, pid, &String::from_utf8_lossy(&stat)).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn living(pid: u32) -> Option<Self> {
        Self::read(pid.try_into().ok()?).ok().filter(|process| !process.zombie)
    }

    fn parse(boot_id: &BootId, pid: i32, stat: &str) -> Option<Self> {
        // The name comes second, and may contain anything. `field` takes the numbers of proc_pid_stat(5).
        let (name, fields) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let field = |number: usize| fields.get(number - 3).copied();
        let mask = |number: usize| field(number).and_then(|mask| mask.parse().ok()).unwrap_or(0);
        Some(Self {
            identity: ProcessIdentity { boot_id: boot_id.clone(), pid, start_time: field(22)?.parse().ok()? },
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().ok()?,
            name: name.to_owned(),
            has_terminal: field(7)? != "0",
            is_stopped: field(3)? == "T",
            blocked_signals: mask(32),
            ignored_signals: mask(33),
            caught_signals: mask(34),
            // A process whose first thread has ended looks like a zombie while its other threads run on.
            zombie: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
        })
    }

    pub(crate) fn ignores(&self, signal: Signal) -> bool {
        self.ignored_signals >> (signal.0 - 1) & 1 == 1
    }

    pub(crate) fn blocks(&self, signal: Signal) -> bool {
        self.blocked_signals >> (signal.0 - 1) & 1 == 1
    }

    pub(crate) fn catches(&self, signal: Signal) -> bool {
        self.caught_signals >> (signal.0 - 1) & 1 == 1
    }

    /// Reads one of the process's files in `/proc`. The text is empty if it has ended, or if we may not look at it.
    pub(crate) fn read_file(&self, name: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/{name}", self.identity.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn arguments(&self) -> Vec<String> {
        self.read_file("cmdline").split_terminator('\0').map(Into::into).collect()
    }

    /// An environment variable, as it was when the program started.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let environment = self.read_file("environ");
        environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
    }

    /// The names of the process's threads.
    pub(crate) fn threads(&self) -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.identity.pid)).into_iter().flatten().flatten();
        tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok()).collect()
    }

    /// The live descendants of this process, parents before their children.
    pub(crate) fn descendants() -> Vec<Self> {
        Self::trees(|process| process.parent == own_pid())
    }

    /// The live processes for which `is_root` holds, and their descendants.
    pub(crate) fn trees(is_root: impl Fn(&Self) -> bool) -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?).ok());
        let (mut found, mut rest): (Vec<_>, Vec<_>) = all.partition(is_root);
        loop {
            let parents: HashSet<_> = found.iter().map(|process| process.identity.pid).collect();
            found.extend(rest.extract_if(.., |process| parents.contains(&process.parent)));
            // No process has been added in this round.
            if found.len() == parents.len() {
                found.retain(|process| !process.zombie);
                return found;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    #[test]
    fn a_signal_never_reaches_a_reused_pid_and_a_zombie_is_dead() {
        let mut child = Command::new("sleep").arg("30").spawn().unwrap();
        let identity = Process::read(child.id().cast_signed()).unwrap().identity;
        let earlier = ProcessIdentity { start_time: identity.start_time - 1, ..identity.clone() };
        let other_boot = ProcessIdentity { boot_id: BootId("other".into()), ..identity.clone() };
        assert!(!earlier.signal(Signal::KILL) && !other_boot.signal(Signal::KILL));
        assert!(identity.is_alive());

        assert!(identity.signal(Signal::KILL));
        waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert!(!identity.is_alive());
        child.wait().unwrap();
    }

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let stat = "7 (a) Z 1 1 (b) S 2 3 4 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 999 0 0";
        let process = Process::parse(&BootId("boot".into()), 7, stat).unwrap();
        assert_eq!((process.parent, process.group, process.identity.start_time, process.zombie), (2, 3, 999, false));
    }
}
