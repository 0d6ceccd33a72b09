//! Putting one draft over another: a request over its preset, its job file and `[defaults]`.

use super::{Draft, Launcher, Origin};

impl Draft {
    /// Fills what this draft leaves open from `defaults`. A variable that comes with `origin` counts as set.
    #[must_use]
    pub fn over(self, mut defaults: Self, origin: Option<&Origin>) -> Self {
        defaults.env.retain(|name, _| origin.is_none_or(|origin| !origin.env.contains_key(name)));
        // A default that cannot apply to this job is no reason to refuse it.
        let job = self.clone().upon(defaults.clone());
        defaults.launcher.take_if(|_| !job.command.as_deref().is_some_and(Launcher::takes_by_default));
        defaults.wait_timeout.take_if(|_| job.wait_for.is_none());
        defaults.max_running.take_if(|_| !job.is_sweep());
        defaults.link.take_if(|_| job.snapshot != Some(true));
        defaults.rev.take_if(|_| job.repo.is_none());
        defaults.mount.take_if(|_| job.image.is_none());
        defaults.device.take_if(|_| job.image.is_none());
        let mut job = self.upon(defaults);
        job.image.take_if(|image| image.is_empty());
        job
    }

    /// This draft's keys, and those of `lower` that it neither has nor contradicts.
    #[must_use]
    pub fn upon(self, mut lower: Self) -> Self {
        if self.command.is_some() || self.shell.is_some() {
            lower.command = None;
            lower.shell = None;
        }
        lower.params.retain(|name, _| !self.sweep.contains_key(name));
        lower.sweep.retain(|name, _| !self.params.contains_key(name));
        if self.gpus == Some(0) {
            lower.vram = None;
        }
        if self.repo.is_some() || self.snapshot == Some(true) {
            lower.live_code = None;
        }
        if self.repo.is_some() || self.snapshot == Some(false) || self.live_code == Some(true) {
            lower.snapshot = None;
            lower.link = None;
        }
        if self.snapshot == Some(true) || self.live_code == Some(true) {
            lower.repo = None;
            lower.rev = None;
        }
        // An empty name opts out of an image.
        if self.image.as_deref() == Some("") {
            lower.mount = None;
            lower.device = None;
        }
        self.fill_from(lower)
    }
}
