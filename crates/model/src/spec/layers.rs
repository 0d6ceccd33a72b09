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

    /// This draft's keys, and those of a job file or preset that it neither has nor contradicts.
    #[must_use]
    pub fn upon(mut self, mut defaults: Self) -> Self {
        if self.command.is_none() && self.shell.is_none() {
            (self.command, self.shell) = (defaults.command, defaults.shell);
        }
        defaults.env.extend(self.env);
        defaults.tag.extend(self.tag);
        defaults.metric.extend(self.metric);
        defaults.input.extend(self.input);
        defaults.params.retain(|name, _| !self.sweep.contains_key(name));
        defaults.sweep.retain(|name, _| !self.params.contains_key(name));
        defaults.params.extend(self.params);
        defaults.sweep.extend(self.sweep);
        defaults.types.extend(self.types);

        defaults.vram.take_if(|_| self.gpus == Some(0));
        if self.repo.is_some() || self.snapshot == Some(true) {
            defaults.live_code = None;
        }
        if self.repo.is_some() || self.snapshot == Some(false) || self.live_code == Some(true) {
            (defaults.snapshot, defaults.link) = (None, None);
        }
        if self.snapshot == Some(true) || self.live_code == Some(true) {
            (defaults.repo, defaults.rev) = (None, None);
        }
        // An empty name opts out of an image.
        if self.image.as_deref() == Some("") {
            (defaults.mount, defaults.device) = (None, None);
        }
        Self {
            command: self.command,
            shell: self.shell,
            cwd: self.cwd.or(defaults.cwd),
            env: defaults.env,
            path: self.path.or(defaults.path),
            clean_env: self.clean_env.or(defaults.clean_env),
            setup: self.setup.or(defaults.setup),
            name: self.name.or(defaults.name),
            tag: defaults.tag,
            gpus: self.gpus.or(defaults.gpus),
            require: self.require.or(defaults.require),
            node: self.node.or(defaults.node),
            priority: self.priority.or(defaults.priority),
            time_limit: self.time_limit.or(defaults.time_limit),
            stop_signal: self.stop_signal.or(defaults.stop_signal),
            grace: self.grace.or(defaults.grace),
            stall_timeout: self.stall_timeout.or(defaults.stall_timeout),
            retries: self.retries.or(defaults.retries),
            requeue: self.requeue.or(defaults.requeue),
            checkpoint: self.checkpoint.or(defaults.checkpoint),
            resume_arg: self.resume_arg.or(defaults.resume_arg),
            expect: self.expect.or(defaults.expect),
            artifact: self.artifact.or(defaults.artifact),
            total_steps: self.total_steps.or(defaults.total_steps),
            metrics_from: self.metrics_from.or(defaults.metrics_from),
            metric: defaults.metric,
            launcher: self.launcher.or(defaults.launcher),
            vram: self.vram.or(defaults.vram),
            cpus: self.cpus.or(defaults.cpus),
            memory: self.memory.or(defaults.memory),
            hold: self.hold.or(defaults.hold),
            now: self.now.or(defaults.now),
            unique: self.unique.or(defaults.unique),
            after: self.after.or(defaults.after),
            input: defaults.input,
            wait_for: self.wait_for.or(defaults.wait_for),
            wait_timeout: self.wait_timeout.or(defaults.wait_timeout),
            params: defaults.params,
            types: defaults.types,
            track: self.track.or(defaults.track),
            sweep: defaults.sweep,
            array: self.array.or(defaults.array),
            max_running: self.max_running.or(defaults.max_running),
            sbatch: self.sbatch.or(defaults.sbatch),
            live_code: self.live_code.or(defaults.live_code),
            snapshot: self.snapshot.or(defaults.snapshot),
            link: self.link.or(defaults.link),
            repo: self.repo.or(defaults.repo),
            rev: self.rev.or(defaults.rev),
            install_deps: self.install_deps.or(defaults.install_deps),
            data: self.data.or(defaults.data),
            image: self.image.or(defaults.image),
            mount: self.mount.or(defaults.mount),
            device: self.device.or(defaults.device),
        }
    }
}
