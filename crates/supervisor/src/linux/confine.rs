//! Holding a job to its `cpus` and `memory`, on a node that has `enforce_limits`.

use std::path::Path;
use std::{fs, io};

use trainyard_model::spec::Spec;
use trainyard_model::{AttemptId, Size};

use super::cgroup::Cgroup;

/// Over so many microseconds the kernel counts a job's CPU time.
const PERIOD: u64 = 100_000;

/// The cgroups that have a job's limits.
#[derive(Default)]
pub(crate) struct Confinement {
    /// Of version 2. It takes the place of the job's plain one.
    pub(crate) unified: Option<Cgroup>,
    /// Of version 1: one for each controller.
    pub(crate) separate: Vec<Cgroup>,
}

impl Confinement {
    /// The error says why it cannot be had.
    pub(crate) fn create(spec: &Spec, attempt: AttemptId, own: Option<&Cgroup>) -> Result<Self, String> {
        Self::with(spec.cpus, spec.memory, attempt, own)
    }

    pub(crate) fn remove(&self) {
        self.unified.iter().chain(&self.separate).for_each(Cgroup::remove);
    }

    pub(crate) fn with(
        cpus: Option<u32>,
        memory: Option<Size>,
        attempt: AttemptId,
        own: Option<&Cgroup>,
    ) -> Result<Self, String> {
        let (quota, bytes) = (cpus.map(|cpus| u64::from(cpus) * PERIOD), memory.map(|size| size.0));
        let mut made = Self::default();
        let (mut controllers, mut settings) = (Vec::new(), Vec::new());
        let mut set_up = || {
            for (controller, limit) in [("cpu", quota), ("memory", bytes)] {
                match (limit, Cgroup::own_for(controller)) {
                    (None, _) => {}
                    (Some(limit), Some(parent)) => {
                        set(made.separate.push_mut(parent.child(attempt)), &first_version(controller, limit))?;
                    }
                    (Some(limit), None) => {
                        controllers.push(controller);
                        settings.extend(second_version(controller, limit));
                    }
                }
            }
            if !controllers.is_empty() {
                set(made.unified.insert(parent_for(own, &controllers)?.child(attempt)), &settings)?;
            }
            io::Result::Ok(())
        };
        if let Err(error) = set_up() {
            made.remove();
            return Err(format!("{error}; the agent has to be root, or to run under `trainyard service install`"));
        }
        Ok(made)
    }
}

/// Moves the calling process there.
pub(crate) fn enter(cgroup: &Cgroup) -> io::Result<()> {
    fs::write(cgroup.0.join("cgroup.procs"), "0")
}

/// A file, its value, and whether every kernel has it. Without a limit on swap, a job above its memory would crawl on.
type Setting = (&'static str, String, bool);

fn first_version(controller: &str, limit: u64) -> [Setting; 2] {
    if controller == "cpu" {
        [("cpu.cfs_period_us", PERIOD.to_string(), true), ("cpu.cfs_quota_us", limit.to_string(), true)]
    } else {
        [("memory.limit_in_bytes", limit.to_string(), true), ("memory.memsw.limit_in_bytes", limit.to_string(), false)]
    }
}

fn second_version(controller: &str, limit: u64) -> Vec<Setting> {
    if controller == "cpu" {
        vec![("cpu.max", format!("{limit} {PERIOD}"), true)]
    } else {
        vec![("memory.max", limit.to_string(), true), ("memory.swap.max", "0".to_owned(), false)]
    }
}

fn set(cgroup: &Cgroup, settings: &[Setting]) -> io::Result<()> {
    let write = |(file, value, is_needed): &Setting| {
        fs::write(cgroup.0.join(file), value).or_else(|error| if *is_needed { Err(error) } else { Ok(()) })
    };
    (fs::create_dir(&cgroup.0).and_then(|()| settings.iter().try_for_each(write)))
        .map_err(|error| io::Error::other(format!("cannot set up {}: {error}", cgroup.0.display())))
}

/// In version 2, a cgroup that has processes cannot hand controllers down. So the job's goes beside ours, or higher.
fn parent_for(own: Option<&Cgroup>, controllers: &[&str]) -> io::Result<Cgroup> {
    let wanted: Vec<_> = controllers.iter().map(|controller| format!("+{controller}")).collect();
    let above = own.into_iter().flat_map(|own| own.0.ancestors()).take_while(|it| it.join("cgroup.procs").exists());
    let is_root = |folder: &Path| !folder.join("cgroup.type").exists();
    let is_empty = |folder: &Path| is_root(folder) || Cgroup(folder.to_owned()).members().is_empty();
    let mut able =
        above.filter(|it| is_empty(it) && fs::write(it.join("cgroup.subtree_control"), wanted.join(" ")).is_ok());
    let refusal = || io::Error::other(format!("no cgroup within reach hands down {}", controllers.join(" and ")));
    able.next().map(|folder| Cgroup(folder.to_owned())).ok_or_else(refusal)
}
