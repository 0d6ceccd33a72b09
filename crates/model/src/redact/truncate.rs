//! Truncating a job to what a row of a table shows, so that a list costs the same whatever its jobs hold.
//!
//! A secret is recognised only while it is whole. So this code is inside the boundary, and takes only redacted values.

use std::collections::{BTreeMap, BTreeSet};

use super::Redacted;
use crate::api::{Job, SweepRun};
use crate::spec::{Param, Program, Provenance, Spec, Sweep, Table, environment};
use crate::{Backend, cut};

/// The most bytes of a command, and of all parameters together.
const MAX_ROW_BYTES: usize = 4096;
/// The most bytes of any other text. A value that is part of a job's name is shorter.
const MAX_CELL_BYTES: usize = 1000;
/// The most bytes of a parameter's value, in a table that has a column for each.
const MAX_VALUE_BYTES: usize = 200;

fn cut_arguments(arguments: &mut Vec<String>) {
    let mut room = MAX_ROW_BYTES;
    let crossing = arguments.iter().position(|argument| {
        let fits = argument.len() < room;
        if fits {
            room -= argument.len() + 1;
        }
        !fits
    });
    if let Some(at) = crossing {
        let last = &arguments[at];
        arguments[at] = format!("{}…", &last[..last.floor_char_boundary(room)]);
        arguments.truncate(at + 1);
        arguments.shrink_to_fit();
    }
}

/// Keeps the first pairs that fill a line.
fn cut_table(table: &mut Table) {
    let mut used = 0;
    table.retain(|name, value| {
        let fits = used < MAX_ROW_BYTES;
        cut(value, MAX_CELL_BYTES);
        used += name.len() + value.len();
        fits
    });
}

impl Redacted<Spec> {
    /// As much of a submit's spec as gives each of its jobs its name, its amounts and the beginning of its command.
    #[must_use]
    pub fn outline(mut self) -> Self {
        let spec = self.for_truncation();
        match &mut spec.program {
            Program::Command(arguments) => cut_arguments(arguments),
            Program::Shell(line) => cut(line, MAX_ROW_BYTES),
        }
        cut_arguments(&mut spec.resume_arg);
        for backend in Backend::ALL {
            cut_arguments((backend.options_key().in_spec_mut)(spec));
        }
        let swept = spec.sweep.listed_values_mut().map(|(_, value)| value);
        let texts = [&mut spec.cwd, &mut spec.repo, &mut spec.rev, &mut spec.image].into_iter().flatten();
        for text in spec.params.values_mut().chain(swept).chain(texts) {
            cut(text, MAX_CELL_BYTES);
        }
        for param in spec.types.values_mut() {
            *param = Param { kind: param.kind, flag: param.flag.take(), ..Param::default() };
            if let Some(flag) = &mut param.flag {
                cut(flag, MAX_CELL_BYTES);
            }
        }
        spec.env.retain(|name, _| environment::is_non_secret(name) && name.len() < MAX_CELL_BYTES);
        cut_table(&mut spec.env);

        for list in [&mut spec.path, &mut spec.link, &mut spec.device] {
            *list = Vec::new();
        }
        for globs in [&mut spec.expect, &mut spec.artifact, &mut spec.metrics_from] {
            *globs = Vec::new();
        }
        spec.setup = None;
        spec.wait_for = None;
        spec.mount = Vec::new();
        spec.after = Vec::new();
        spec.tag = Table::new();
        spec.metric = Table::new();
        spec.input = BTreeMap::new();
        spec.provenance = Provenance::default();
        self
    }
}

impl Job {
    #[must_use]
    pub fn brief(mut self) -> Self {
        self.spec = self.spec.outline();
        let spec = self.spec.for_truncation();
        cut_table(&mut spec.params);
        spec.types.clear();
        spec.sweep = Sweep::default();
        cut_arguments(self.command.for_truncation());

        let mut kinds = BTreeSet::new();
        self.warnings.retain(|warning| kinds.insert(warning.kind.clone()));
        for warning in &mut self.warnings {
            cut(&mut warning.for_truncation().summary, MAX_CELL_BYTES);
        }
        if let Some(reason) = &mut self.waiting {
            cut(&mut reason.for_truncation().summary, MAX_CELL_BYTES);
        }
        if let Some(failure) = &mut self.failure {
            let failure = failure.for_truncation();
            cut(&mut failure.summary, MAX_CELL_BYTES);
            failure.log = Vec::new();
        }
        Self { attempts: Vec::new(), history: Vec::new(), outputs: Vec::new(), ..self }
    }
}

impl SweepRun {
    #[must_use]
    pub fn brief(mut self) -> Self {
        for value in self.params.for_truncation().values_mut() {
            cut(value, MAX_VALUE_BYTES);
        }
        if let Some(failure) = &mut self.failure {
            cut(&mut failure.for_truncation().summary, MAX_CELL_BYTES);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json_size;
    use crate::redact::{Inherited, Redactor};
    use crate::spec::Draft;

    fn outline(command: Vec<String>) -> Spec {
        let spec = Draft { command: Some(command), ..Draft::default() }.resolve().unwrap();
        Redactor::new(&spec, Inherited::default()).redact(spec).outline().into_inner()
    }

    #[test]
    fn a_long_command_is_cut_and_a_short_one_is_not() {
        let short = vec!["train".to_owned(), String::new(), "é".repeat(1000)];
        assert_eq!(outline(short.clone()).program.argv(), short);
        for argument in [String::new(), "a".to_owned(), "é".repeat(5000)] {
            let count = 50_000 / (argument.len() + 1);
            let spec = outline([vec!["train".to_owned()], vec![argument; count]].concat());
            assert!(json_size(&spec) < 4 * MAX_ROW_BYTES && spec.program.argv().concat().ends_with('…'));
        }
    }

    #[test]
    fn a_secret_where_the_command_is_cut_leaves_no_beginning() {
        for padding in MAX_ROW_BYTES - 60..MAX_ROW_BYTES {
            let command = ["x".repeat(padding), "hf_Zq8xK2mVw9LpR4tYb7NcD3sHf6Gj".to_owned()];
            assert!(!outline(command.into()).program.argv().concat().contains("hf_"));
        }
    }
}
