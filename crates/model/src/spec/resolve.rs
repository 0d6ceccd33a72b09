//! From a draft to a spec.

use super::{Draft, FieldErrors, Placeholders, Program, Spec, Sweep, declaration, ladder, params};
use crate::Backend;

impl Draft {
    /// Checks the whole draft and fills in the built-in defaults.
    pub fn resolve(self) -> Result<Spec, FieldErrors> {
        let mut errors = FieldErrors::default();
        let spec = self.resolve_with(&mut errors);
        errors.or(spec)
    }

    /// As [`Draft::resolve`], but it adds to `errors`. With any, the spec is fit only for finding more of them.
    pub fn resolve_with(mut self, errors: &mut FieldErrors) -> Spec {
        self.check(errors);
        self.check_together(errors);
        self.check_staging_together(errors);
        let has_program = self.command.is_some() != self.shell.is_some();
        let program = match (self.command.take(), self.shell.take()) {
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
        let name = self.name.take().unwrap_or_else(|| program.default_name());
        let sweep = Sweep {
            axes: std::mem::take(&mut self.sweep).into(),
            array: self.array,
            search: std::mem::take(&mut self.search).into(),
            trials: self.trials,
            each: std::mem::take(&mut self.each),
        };
        self.setup = self.setup.filter(|line| !line.trim().is_empty());

        let mut spec = self.into_spec(name, program, sweep);
        for key in Backend::ALL.map(Backend::options_key) {
            let options = (key.in_spec_mut)(&mut spec);
            // `check` has reported any error in these.
            *options = (key.read)(options).unwrap_or_default();
        }
        ladder::fill_first_values(&mut spec, errors);
        declaration::enforce(&mut spec, errors);
        if has_program {
            params::check(&spec, errors);
        }
        if errors.0.is_empty() {
            ladder::check_rungs(&mut spec, errors);
        }
        // `unique` and `@NAME` go by the name as it is shown.
        if errors.0.is_empty() {
            spec.name = Placeholders::fill_name(&spec);
        }
        spec
    }
}
