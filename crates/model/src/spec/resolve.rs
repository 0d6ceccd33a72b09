//! From a draft to a spec.

use super::{Draft, FieldErrors, Placeholders, Program, Provenance, Spec, Sweep, params, sbatch_options, types};
use crate::{Duration, Signal};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

impl Draft {
    /// Checks the whole draft and fills in the built-in defaults.
    pub fn resolve(self) -> Result<Spec, FieldErrors> {
        let mut errors = FieldErrors::default();
        let spec = self.settle(&mut errors);
        errors.or(spec)
    }

    /// As [`Draft::resolve`], but it adds to `errors`. With any, the spec is fit only for finding more of them.
    pub fn settle(self, errors: &mut FieldErrors) -> Spec {
        self.check(errors);
        self.check_together(errors);
        self.check_supplies_together(errors);
        let has_program = self.command.is_some() != self.shell.is_some();
        let program = match (self.command, self.shell) {
            (Some(argv), None) if !argv.is_empty() => Program::Command(argv),
            (None, Some(line)) => Program::Shell(line),
            (command, shell) => {
                if shell.is_some() {
                    errors.add("shell", "give either a command or a shell line, not both");
                } else if command.is_none() && !["shell", "recipe"].iter().any(|key| errors.0.contains_key(*key)) {
                    errors.add("command", "nothing to run; give a command or a shell line");
                }
                Program::Shell(String::new())
            }
        };
        let mut spec = Spec {
            name: self.name.unwrap_or_else(|| program.default_name()),
            program,
            setup: self.setup.filter(|line| !line.trim().is_empty()),
            cwd: self.cwd,
            path: self.path.unwrap_or_default(),
            clean_env: self.clean_env.unwrap_or(false),
            gpus: self.gpus.unwrap_or(1),
            require: self.require.into_iter().flatten().collect(),
            node: self.node,
            priority: self.priority.unwrap_or(0),
            time_limit: self.time_limit,
            stop_signal: self.stop_signal.unwrap_or(Signal::TERM),
            grace: self.grace.unwrap_or(DEFAULT_GRACE),
            stall_timeout: self.stall_timeout,
            retries: self.retries.unwrap_or(0),
            requeue: self.requeue.unwrap_or(0),
            checkpoint: self.checkpoint,
            resume_arg: self.resume_arg.unwrap_or_default(),
            expect: self.expect.unwrap_or_default(),
            artifact: self.artifact.unwrap_or_default(),
            total_steps: self.total_steps,
            metrics_from: self.metrics_from.unwrap_or_default(),
            metric: self.metric,
            env: self.env,
            tag: self.tag,
            launcher: self.launcher,
            vram: self.vram,
            cpus: self.cpus,
            memory: self.memory,
            hold: self.hold.unwrap_or(false),
            now: self.now.unwrap_or(false),
            unique: self.unique.unwrap_or(false),
            after: self.after.unwrap_or_default(),
            input: self.input,
            wait_for: self.wait_for,
            wait_timeout: self.wait_timeout,
            params: self.params,
            types: self.types,
            track: self.track.unwrap_or_default(),
            sweep: Sweep { axes: self.sweep.into(), array: self.array },
            max_running: self.max_running,
            sbatch: self.sbatch.and_then(|items| sbatch_options(&items).ok()).unwrap_or_default(),
            live_code: self.live_code.unwrap_or_default(),
            snapshot: self.snapshot.unwrap_or_default(),
            link: self.link.unwrap_or_default(),
            repo: self.repo,
            rev: self.rev,
            install_deps: self.install_deps.unwrap_or_default(),
            data: self.data.unwrap_or_default(),
            image: self.image,
            mount: self.mount.unwrap_or_default(),
            device: self.device.unwrap_or_default(),
            provenance: Provenance::default(),
        };
        types::enforce(&mut spec, errors);
        if has_program {
            params::check(&spec, errors);
        }
        // `unique` and `@NAME` go by the name as it is shown.
        Spec { name: if errors.0.is_empty() { Placeholders::fill_name(&spec) } else { spec.name.clone() }, ..spec }
    }
}
