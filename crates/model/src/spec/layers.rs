//! Merging the sources of a job's keys. The client and the server both do that here. From the top, they are:
//!
//! 1. The flags, or the body of the request.
//! 2. The job file: its preset, then its checkout, then its own keys.
//! 3. The recipe, in the same order.
//! 4. The variables of the submitting shell.
//! 5. The profile of the job's `trainer`.
//! 6. `[defaults]`, and then the `env_unless_set` of the job file and the recipe.
//!
//! A key's type decides how two values of it merge. Only the rules that involve several keys are written out here.

use super::{Draft, Launcher, Origin, Sampler, Table};

/// A job whose keys are being gathered, from the top layer down.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    /// The request, merged with the files that have been added so far. A client resolves relative paths in it before it
    /// adds the next.
    pub explicit: Draft,
    defaults: Draft,
}

/// What a job file or a recipe adds to a job.
pub struct FileLayers<'a> {
    pub preset: Option<&'a Draft>,
    pub checkout: Option<&'a Draft>,
    pub own_keys: &'a Draft,
    pub env_unless_set: &'a Table,
}

impl Layers {
    pub fn new(request: Draft, defaults: Draft) -> Self {
        Self { explicit: request, defaults }
    }

    /// Puts a file below the request and the files before it.
    pub fn add_file(&mut self, file: &FileLayers<'_>) {
        let mut lower = file.own_keys.clone();
        for layer in [file.checkout, file.preset].into_iter().flatten() {
            lower = layer.clone().upon(lower);
        }
        self.explicit = std::mem::take(&mut self.explicit).upon(lower);
        for (name, value) in file.env_unless_set {
            self.defaults.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }

    /// The job's `trainer`. An empty name opts out of a lower layer's.
    pub fn trainer(&self) -> Option<&str> {
        self.explicit.trainer.as_deref().or(self.defaults.trainer.as_deref()).filter(|name| !name.is_empty())
    }

    /// Puts the keys of the trainer's profile above the defaults.
    pub fn add_trainer(&mut self, profile: Draft) {
        // A default argument is meant for other scripts than this trainer's.
        self.defaults.resume_arg = None;
        self.defaults = profile.upon(std::mem::take(&mut self.defaults));
    }

    /// Fills what is still open from the defaults. A variable that comes with `origin` counts as set.
    pub fn merge(self, origin: Option<&Origin>) -> Draft {
        let Self { explicit, mut defaults } = self;
        if let Some(origin) = origin {
            defaults.env.retain(|name, _| !origin.env.contains_key(name));
        }
        // A default that cannot apply to this job is no reason to refuse it.
        let job = explicit.clone().upon(defaults.clone());
        if !job.command.as_deref().is_some_and(Launcher::takes_by_default) {
            defaults.launcher = None;
        }
        if job.wait_for.is_none() {
            defaults.wait_timeout = None;
        }
        if !job.is_sweep() {
            defaults.max_running = None;
            defaults.goal = None;
            defaults.budget = None;
        }
        if job.search.is_empty() {
            defaults.trials = None;
            defaults.sampler = None;
            defaults.seed = None;
        }
        if !job.is_sweep() || job.goal.is_none() {
            defaults.early_stop = None;
            defaults.sampler = defaults.sampler.filter(|&sampler| sampler != Sampler::Tpe);
        }
        if explicit.early_stop.or(defaults.early_stop) != Some(true) {
            defaults.early_stop_after = None;
        }
        if job.snapshot != Some(true) {
            defaults.link = None;
        }
        if job.repo.is_none() {
            defaults.rev = None;
        }
        if job.image.is_none() {
            defaults.mount = None;
            defaults.device = None;
        }
        let mut job = explicit.upon(defaults);
        job.image = job.image.filter(|image| !image.is_empty());
        job.trainer = job.trainer.filter(|trainer| !trainer.is_empty());
        job
    }
}

impl Draft {
    /// This draft's keys, and those of `lower` that it neither has nor contradicts.
    #[must_use]
    pub fn upon(self, mut lower: Self) -> Self {
        if self.command.is_some() || self.shell.is_some() {
            lower.command = None;
            lower.shell = None;
        }
        let is_open = |name: &String| {
            !self.params.contains_key(name) && !self.sweep.contains_key(name) && !self.search.contains_key(name)
        };
        let was_search = !lower.search.is_empty();
        let was_sweep = lower.is_sweep();
        lower.params.retain(|name, _| is_open(name));
        lower.sweep.retain(|name, _| is_open(name));
        lower.search.retain(|name, _| is_open(name));
        // Setting each name that a file searches runs that file once, as with the values that have won.
        if was_search && lower.search.is_empty() && self.search.is_empty() {
            lower.trials = None;
            lower.sampler = None;
            lower.seed = None;
        }
        if was_sweep && !lower.is_sweep() && !self.is_sweep() {
            lower.max_running = None;
            lower.goal = None;
            lower.early_stop = None;
            lower.early_stop_after = None;
            lower.budget = None;
        }
        if self.early_stop == Some(false) {
            lower.early_stop_after = None;
        }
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn draft(keys: Value) -> Draft {
        serde_json::from_value(keys).unwrap()
    }

    #[test]
    fn each_layer_wins_over_those_below_it() {
        // Each layer sets one variable more than the layer above it.
        let layer = |name: &str, count: u32| Draft {
            env: (0..count).map(|number| (number.to_string(), name.to_owned())).collect(),
            ..Draft::default()
        };
        let mut layers = Layers::new(layer("request", 1), layer("defaults", 6));
        layers.add_file(&FileLayers {
            preset: Some(&layer("preset", 2)),
            checkout: Some(&layer("checkout", 3)),
            own_keys: &layer("file", 4),
            env_unless_set: &layer("unless_set", 7).env,
        });
        let recipe = layer("recipe", 5);
        layers.add_file(&FileLayers { preset: None, checkout: None, own_keys: &recipe, env_unless_set: &Table::new() });
        let winners: Vec<_> = layers.merge(None).env.into_values().collect();
        assert_eq!(winners, ["request", "preset", "checkout", "file", "recipe", "defaults", "unless_set"]);
    }

    #[test]
    fn defaults_fill_only_what_the_job_and_its_shell_leave_open() {
        let defaults =
            json!({"shell": "x", "gpus": 2, "grace": "1m", "env": {"A": "d", "B": "d", "C": "d"}, "tag": {"t": "d"}});
        let job = json!({"command": ["true"], "gpus": 0, "env": {"A": "job"}, "tag": {"u": "job"}});
        let origin = Origin { env: Table::from([("B".into(), "shell".into())]), ..Origin::default() };
        let merged = json!({
            "command": ["true"], "gpus": 0, "grace": "1m", "env": {"A": "job", "C": "d"}, "tag": {"t": "d", "u": "job"},
        });
        assert_eq!(Layers::new(draft(job), draft(defaults)).merge(Some(&origin)), draft(merged));
    }
}
