//! In what some jobs differ.

use std::collections::BTreeSet;

use crate::redact::Redacted;
use crate::spec::{Placeholders, Program, Spec, Table};

/// For each job, its values under the names that are not the same in all.
pub(super) fn differing(mut all: Vec<Table>) -> Vec<Table> {
    let names: BTreeSet<_> = all.iter().flat_map(Table::keys).cloned().collect();
    for name in names {
        if all.iter().all(|settings| settings.get(&name) == all[0].get(&name)) {
            all.iter_mut().for_each(|settings| drop(settings.remove(&name)));
        }
    }
    all
}

/// Its `params`, and for jobs that were submitted one by one also its arguments, variables and tags.
pub fn settings(spec: &Redacted<Spec>) -> Table {
    settings_with(spec, spec.env.iter().chain(&spec.tag))
}

/// Its `params` and its arguments.
pub fn options(spec: &Redacted<Spec>) -> Table {
    settings_with(spec, std::iter::empty())
}

fn settings_with<'a>(spec: &'a Spec, more: impl Iterator<Item = (&'a String, &'a String)>) -> Table {
    let words: Vec<_> = match &spec.program {
        Program::Command(argv) => argv.iter().map(String::as_str).collect(),
        Program::Shell(line) => line.split_whitespace().collect(),
    };
    let written = arguments(&words).chain(more.map(|(name, value)| (name.clone(), value.as_str())));
    let fixed = written.filter(|(_, value)| !Placeholders::occur_in(value));
    let mut settings = Table::from([("gpus".to_owned(), spec.gpus.to_string())]);
    settings.extend(fixed.map(|(name, value)| (name, value.to_owned())).chain(spec.params.clone()));
    settings
}

/// `--lr 1`, `--lr=1`, `lr=1` and `--amp` by their names, and the other words by their places, from `arg0` on.
fn arguments<'a>(words: &'a [&'a str]) -> impl Iterator<Item = (String, &'a str)> {
    let is_option = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-./+".contains(c));
    let (mut words, mut places) = (words.iter().copied().peekable(), 0..);
    std::iter::from_fn(move || {
        let word = words.next()?;
        let (name, value) = match word.split_once('=').filter(|(name, _)| is_name(name)) {
            Some(pair) => pair,
            None if is_option(word) => (word, words.next_if(|next| !is_option(next)).unwrap_or("true")),
            None => return Some((format!("arg{}", places.next()?), word)),
        };
        Some((name.trim_start_matches(['-', '+']).to_owned(), value))
    })
}
