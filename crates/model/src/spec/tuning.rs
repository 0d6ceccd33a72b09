//! Checking the keys that tune a sweep. They hold for a whole submit, so the spec of a single job is exempt.

use super::{FieldErrors, MAX_TRIALS, Sampler, Spec};

impl Spec {
    /// Whether the server has to follow the jobs of this submit together.
    pub fn is_tuned(&self) -> bool {
        self.goal.is_some() || self.budget.is_some() || !self.sweep.search.is_empty()
    }

    /// Checks that each key has the others that it needs.
    pub fn check_tuning(&self) -> Result<(), FieldErrors> {
        const SEARCH: &str = "needs search, the names to draw and their distributions";
        const GOAL: &str = "needs a goal, like min:val_loss";
        const SWEEP: &str = "goes with a search, a sweep or an array, and this is a single job";
        const SEED: &str = "seeds the draws of a search, and this is none; --set seed=N fills the script's {{seed}}";
        let is_search = !self.sweep.search.is_empty();
        let is_sweep = self.sweep.is_given();
        let rules = [
            (
                "trials",
                is_search && self.sweep.trials.is_none(),
                "is required with search: how many sets of values to try",
            ),
            ("trials", !is_search && self.sweep.trials.is_some(), SEARCH),
            ("sampler", !is_search && self.sampler.is_some(), SEARCH),
            ("seed", !is_search && self.seed.is_some(), SEED),
            ("sampler", self.sampler == Some(Sampler::Tpe) && self.goal.is_none(), GOAL),
            ("early_stop", self.early_stop && self.goal.is_none(), GOAL),
            ("early_stop_after", self.early_stop_after.is_some() && !self.early_stop, "needs early_stop"),
            ("goal", self.goal.is_some() && !is_sweep, SWEEP),
            ("budget", self.budget.is_some() && !is_sweep, SWEEP),
        ];
        let mut errors = FieldErrors::default();
        for (key, _, problem) in rules.into_iter().filter(|&(_, is_broken, _)| is_broken) {
            errors.add(key, problem);
        }
        let size = self.sweep.size();
        if (is_search || self.goal.is_some()) && size > MAX_TRIALS.into() {
            let key = if is_search { "trials" } else { "goal" };
            errors.add(key, format!("{size} jobs is above the limit of {MAX_TRIALS} for a search or a goal"));
        }
        errors.or(())
    }

    /// Puts a search's sampler and seed on record, so that it can be repeated.
    pub fn settle_search(&mut self, fresh_seed: u64) {
        self.sampler.get_or_insert(if self.goal.is_some() { Sampler::Tpe } else { Sampler::Random });
        self.seed.get_or_insert(fresh_seed);
    }

    /// Drops what makes sense only beside the other jobs of a sweep.
    pub fn leave_sweep(&mut self) {
        self.max_running = None;
        self.sampler = None;
        self.seed = None;
        self.goal = None;
        self.early_stop = false;
        self.early_stop_after = None;
        self.budget = None;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::spec::Draft;

    fn submit(mut keys: Value) -> Result<Spec, FieldErrors> {
        keys["shell"] = json!("train {{lr}}");
        let mut errors = FieldErrors::default();
        let spec = Draft::read(serde_json::from_value(keys).unwrap(), &mut errors).resolve_with(&mut errors);
        errors.or(())?;
        spec.check_tuning().map(|()| spec)
    }

    #[test]
    fn keys_that_cannot_work_together_are_refused() {
        let lr = json!({"lr": "log(1e-5,1e-1)"});
        let typed = |declaration: Value, distribution: &str| json!({"params": {"lr": declaration}, "search": {"lr": distribution}, "trials": 2});
        let cases = [
            (json!({"search": lr}), "trials"),
            (json!({"search": lr, "trials": 0}), "trials"),
            (json!({"search": lr, "trials": 5001, "array": "1-2"}), "trials"),
            (json!({"search": lr, "trials": 2, "sampler": "tpe"}), "sampler"),
            (json!({"search": lr, "trials": 2, "early_stop": true}), "early_stop"),
            (json!({"search": lr, "trials": 2, "goal": "min:x", "early_stop_after": 5}), "early_stop_after"),
            (json!({"search": lr, "trials": 2, "budget": "0s"}), "budget"),
            (json!({"search": lr, "trials": 2, "sweep": {"lr": [1]}}), "search.lr"),
            (json!({"search": {"lr": "log(0,1)"}, "trials": 2}), "search.lr"),
            (json!({"search": {"lr": "int(1,2)", "bs": "int(1,2)"}, "trials": 2}), "search.bs"),
            (json!({"array": "1-2", "trials": 2}), "trials"),
            (json!({"seed": 1}), "seed"),
            (json!({"goal": "min:loss"}), "goal"),
            (typed(json!({"type": "int"}), "uniform(1,5)"), "search.lr"),
            (typed(json!({"type": "float", "max": 1}), "uniform(0,2)"), "search.lr"),
            (typed(json!({"type": "choice", "of": [1, 3]}), "int(1,3)"), "search.lr"),
            (typed(json!({"type": "bool"}), "choice(true,maybe)"), "search.lr"),
        ];
        for (keys, field) in cases {
            let errors = submit(keys.clone()).unwrap_err();
            assert!(errors.0.keys().eq([field]), "{keys}: {errors}");
        }
        assert!(submit(typed(json!({"type": "float", "max": 1}), "log(1e-5,1)")).is_ok());
    }

    #[test]
    fn a_search_is_stored_whole_and_learns_only_with_a_goal() {
        let mut plain = submit(json!({"search": {"lr": [1, "a,b"]}, "trials": 3, "array": "1-2"})).unwrap();
        plain.settle_search(7);
        assert_eq!((plain.sweep.size(), plain.sampler, plain.seed), (6, Some(Sampler::Random), Some(7)));
        assert_eq!(plain.sweep.search["lr"].choices(), ["1", "a,b"]);
        assert_eq!(serde_json::from_value::<Spec>(json!(plain)).unwrap(), plain);

        let mut aimed = submit(json!({"search": {"lr": "int(1,9)"}, "trials": 3, "goal": "min:x", "seed": 1})).unwrap();
        aimed.settle_search(7);
        assert_eq!((aimed.sampler, aimed.seed), (Some(Sampler::Tpe), Some(1)));
    }
}
