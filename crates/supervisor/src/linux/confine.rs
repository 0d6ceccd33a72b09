//! Enforcing a job's `cpus` and `memory` with cgroups, on a node that has `enforce_limits`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use trainyard_model::{AttemptId, Size};

use super::cgroup::Cgroup;

/// The kernel grants a job its CPU quota anew in each period of this many microseconds.
const CPU_PERIOD_US: u64 = 100_000;

#[derive(Debug, thiserror::Error)]
#[error("{0}; the agent has to be root, or to run under `trainyard service install`")]
pub(crate) struct CannotEnforce(#[from] CgroupError);

#[derive(Debug, thiserror::Error)]
enum CgroupError {
    #[error("cannot set up {}: {source}", path.display())]
    Setup { path: PathBuf, source: io::Error },
    #[error("no cgroup within reach hands down {}", .0.join(" and "))]
    NotDelegated(Vec<&'static str>),
}

/// The cgroups that carry a job's limits.
#[derive(Default)]
pub(crate) struct LimitCgroups {
    /// This takes the place of the job's ordinary cgroup.
    pub(crate) v2: Option<Cgroup>,
    /// One for each controller that is in a v1 hierarchy.
    pub(crate) v1: Vec<Cgroup>,
}

impl LimitCgroups {
    /// `own` is the v2 cgroup of this process.
    pub(crate) fn create(
        cpus: Option<u32>,
        memory: Option<Size>,
        attempt: AttemptId,
        own: Option<&Cgroup>,
    ) -> Result<Self, CannotEnforce> {
        let limits = [("cpu", cpus.map(|cpus| u64::from(cpus) * CPU_PERIOD_US)), ("memory", memory.map(|size| size.0))];
        let mut cgroups = Self::default();
        if let Err(error) = cgroups.set_up(limits, attempt, own) {
            cgroups.remove();
            return Err(error.into());
        }
        Ok(cgroups)
    }

    pub(crate) fn remove(&self) {
        for cgroup in self.v2.iter().chain(&self.v1) {
            cgroup.remove();
        }
    }

    /// Each cgroup is added to `self` before it is created, so that the caller can remove it after a failure.
    fn set_up(
        &mut self,
        limits: [(&'static str, Option<u64>); 2],
        attempt: AttemptId,
        own: Option<&Cgroup>,
    ) -> Result<(), CgroupError> {
        let mut v2_controllers = Vec::new();
        let mut v2_settings = Vec::new();
        for (controller, limit) in limits {
            let Some(limit) = limit else { continue };
            if let Some(parent) = Cgroup::own_for(controller) {
                create_with(self.v1.push_mut(parent.child(attempt)), &settings_for_v1(controller, limit))?;
            } else {
                v2_controllers.push(controller);
                v2_settings.extend(settings_for_v2(controller, limit));
            }
        }
        if !v2_controllers.is_empty() {
            let parent = find_v2_parent(own, v2_controllers)?;
            create_with(self.v2.insert(parent.child(attempt)), &v2_settings)?;
        }
        Ok(())
    }
}

/// Moves the calling process into `cgroup`.
pub(crate) fn enter(cgroup: &Cgroup) -> io::Result<()> {
    fs::write(cgroup.0.join("cgroup.procs"), "0")
}

struct CgroupSetting {
    file: &'static str,
    value: String,
    /// Set for the limits on swap, which not every kernel has. Without one, a job above its memory would crawl on.
    is_optional: bool,
}

impl CgroupSetting {
    fn required(file: &'static str, value: &impl ToString) -> Self {
        Self { file, value: value.to_string(), is_optional: false }
    }

    fn optional(file: &'static str, value: u64) -> Self {
        Self { file, value: value.to_string(), is_optional: true }
    }
}

fn settings_for_v1(controller: &str, limit: u64) -> [CgroupSetting; 2] {
    if controller == "cpu" {
        [
            CgroupSetting::required("cpu.cfs_period_us", &CPU_PERIOD_US),
            CgroupSetting::required("cpu.cfs_quota_us", &limit),
        ]
    } else {
        [
            CgroupSetting::required("memory.limit_in_bytes", &limit),
            CgroupSetting::optional("memory.memsw.limit_in_bytes", limit),
        ]
    }
}

fn settings_for_v2(controller: &str, limit: u64) -> Vec<CgroupSetting> {
    if controller == "cpu" {
        vec![CgroupSetting::required("cpu.max", &format!("{limit} {CPU_PERIOD_US}"))]
    } else {
        vec![CgroupSetting::required("memory.max", &limit), CgroupSetting::optional("memory.swap.max", 0)]
    }
}

fn create_with(cgroup: &Cgroup, settings: &[CgroupSetting]) -> Result<(), CgroupError> {
    let setup_error = |source| CgroupError::Setup { path: cgroup.0.clone(), source };
    fs::create_dir(&cgroup.0).map_err(setup_error)?;
    for setting in settings {
        if let Err(error) = fs::write(cgroup.0.join(setting.file), &setting.value)
            && !setting.is_optional
        {
            return Err(setup_error(error));
        }
    }
    Ok(())
}

/// In v2, only the root cgroup or one without processes can enable controllers for its children. So the job's cgroup goes
/// beside ours, or higher up.
fn find_v2_parent(own: Option<&Cgroup>, controllers: Vec<&'static str>) -> Result<Cgroup, CgroupError> {
    let enable = controllers.iter().map(|controller| format!("+{controller}")).collect::<Vec<_>>().join(" ");
    let is_cgroup = |folder: &&Path| folder.join("cgroup.procs").exists();
    for folder in own.into_iter().flat_map(|own| own.0.ancestors()).take_while(is_cgroup) {
        let cgroup = Cgroup(folder.to_owned());
        let is_root = !folder.join("cgroup.type").exists();
        if (is_root || cgroup.members().is_empty()) && fs::write(folder.join("cgroup.subtree_control"), &enable).is_ok()
        {
            return Ok(cgroup);
        }
    }
    Err(CgroupError::NotDelegated(controllers))
}
