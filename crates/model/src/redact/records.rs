//! Where each kind of record may hold a secret. Every field is named, so a new one does not compile until it is placed.
//! For a spec, the declaration of each job key does that.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::names::SecretRule;
use super::{Redact, Redactor, scan};
use crate::access::HistoryEntry;
use crate::api::RecipeParam;
use crate::hang::{Hang, HungProcess, StackFrame};
use crate::job::Failure;
use crate::spec::{Program, Spec, Table, scalar_text};
use crate::{Remark, RemarkKind};

fn rewrite(text: &mut String, hide: impl FnOnce(&str) -> Cow<'_, str>) {
    if let Cow::Owned(shown) = hide(text) {
        *text = shown;
    }
}

impl Redact for String {
    fn redact(&mut self, redactor: &Redactor) {
        rewrite(self, |text| redactor.hide(text));
    }
}

/// The arguments of a command.
impl Redact for Vec<String> {
    fn redact(&mut self, redactor: &Redactor) {
        let all = scan::in_arguments(self);
        for (argument, found) in self.iter_mut().zip(all) {
            rewrite(argument, |text| redactor.hide_with(text, found));
        }
    }
}

/// Tags, and any other values by their names.
impl Redact for Table {
    fn redact(&mut self, redactor: &Redactor) {
        let shown = |(name, value): (&String, &String)| {
            let found = scan::in_value(SecretRule::for_name(name), value);
            (redactor.hide(name).into_owned(), redactor.hide_with(value, found).into_owned())
        };
        *self = self.iter().map(shown).collect();
    }
}

impl Redact for Spec {
    fn redact(&mut self, redactor: &Redactor) {
        self.redact_keys(redactor);
        self.name.redact(redactor);
        match &mut self.program {
            Program::Command(argv) => argv.redact(redactor),
            Program::Shell(line) => line.redact(redactor),
        }
        for (name, value) in self.sweep.listed_values_mut() {
            *value = redactor.hide_param(name, value).into_owned();
        }
        for each in self.sweep.each.values_mut() {
            each.glob.redact(redactor);
        }
        // The manifest has them, and they would bloat every list of jobs.
        self.provenance.packages.clear();
    }
}

impl Redact for Failure {
    fn redact(&mut self, redactor: &Redactor) {
        let Self { kind, summary, phase, remedy, log } = self;
        if redactor.is_for_others {
            *self = Self::new(kind.clone(), format!("cause: {}", kind.to_string().replace('_', " ")), *phase);
            return;
        }
        for line in log.iter_mut().chain([summary]) {
            redactor.hide_quotation(line);
        }
        if let Some(remedy) = remedy {
            remedy.redact(redactor);
        }
    }
}

impl Redact for Hang {
    fn redact(&mut self, redactor: &Redactor) {
        let Self { at, summary, processes, stacks } = self;
        if redactor.is_for_others {
            *self = Self { at: *at, ..Self::default() };
            return;
        }
        for line in summary {
            line.redact(redactor);
        }
        for process in processes {
            let HungProcess { name, cwd, problem, pid: _, parent: _, rank: _, activity: _, wchan: _, threads: _ } =
                process;
            // The kernel cuts a process's name short.
            redactor.hide_quotation(name);
            for text in cwd.iter_mut().chain(problem) {
                text.redact(redactor);
            }
        }
        for StackFrame { file, function, line: _ } in stacks.iter_mut().flatten() {
            file.redact(redactor);
            function.redact(redactor);
        }
    }
}

impl<ParamType: RemarkKind> Redact for Remark<ParamType> {
    fn redact(&mut self, redactor: &Redactor) {
        let Self { kind, summary } = self;
        if redactor.is_for_others && !kind.is_public() {
            *summary = kind.to_string().replace('_', " ");
        } else {
            redactor.hide_quotation(summary);
        }
    }
}

impl Redact for HistoryEntry {
    fn redact(&mut self, redactor: &Redactor) {
        let Self { action, at: _, user: _, token: _ } = self;
        action.redact(redactor);
    }
}

impl Redact for RecipeParam {
    fn redact(&mut self, redactor: &Redactor) {
        let Self { name, default, declaration: _ } = self;
        if let Some(default) = default {
            redact_param(name, default, redactor);
        }
    }
}

/// Job keys as they are written in a file, such as those of a preset.
impl Redact for Map<String, Value> {
    fn redact(&mut self, redactor: &Redactor) {
        self.remove("env");
        for (key, value) in self {
            match (key.as_str(), value) {
                ("params" | "sweep" | "search", Value::Object(params)) => {
                    for (name, value) in params {
                        redact_param(name, value, redactor);
                    }
                }
                (_, value) => redact_json(value, redactor),
            }
        }
    }
}

/// Redacts the value of a parameter, or each value in a list.
fn redact_param(name: &str, value: &mut Value, redactor: &Redactor) {
    if let Value::Array(values) = value {
        for value in values {
            redact_param(name, value, redactor);
        }
    } else if let Some(text) = scalar_text(value) {
        let shown = redactor.hide_param(name, &text);
        if shown != text {
            *value = shown.into();
        }
    }
}

fn redact_json(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => text.redact(redactor),
        Value::Array(items) => {
            for item in items {
                redact_json(item, redactor);
            }
        }
        Value::Object(table) => {
            for item in table.values_mut() {
                redact_json(item, redactor);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
