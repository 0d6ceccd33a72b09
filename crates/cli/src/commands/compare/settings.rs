//! In what some jobs differ.

use std::collections::BTreeSet;

use trainyard_model::api::Job;
use trainyard_model::spec::{Placeholders, Program, Table};

/// For each job, its values under the names that are not the same in all.
pub(super) fn differing(jobs: &[Job]) -> Vec<Table> {
    let mut all: Vec<_> = jobs.iter().map(settings).collect();
    let names: BTreeSet<_> = all.iter().flat_map(Table::keys).cloned().collect();
    for name in names {
        if all.iter().all(|settings| settings.get(&name) == all[0].get(&name)) {
            all.iter_mut().for_each(|settings| drop(settings.remove(&name)));
        }
    }
    all
}

/// Its `params`, and for jobs that were submitted one by one also its options, variables and tags.
fn settings(Job { spec, .. }: &Job) -> Table {
    let words: Vec<_> = match &spec.program {
        Program::Command(argv) => argv.iter().map(String::as_str).collect(),
        Program::Shell(line) => line.split_whitespace().collect(),
    };
    let written =
        options(&words).chain(spec.env.iter().chain(&spec.tag).map(|(name, value)| (name.as_str(), value.as_str())));
    let fixed = written.filter(|(_, value)| !Placeholders::occur_in(value));
    let mut settings = Table::from([("gpus".to_owned(), spec.gpus.to_string())]);
    settings.extend(fixed.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(spec.params.clone()));
    settings
}

/// `--lr 1`, `--lr=1`, `lr=1` and `--amp`.
fn options<'a>(words: &'a [&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_option = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
    words.iter().enumerate().filter_map(move |(at, word)| {
        let value = words.get(at + 1).filter(|next| !is_option(next)).unwrap_or(&"true");
        let (name, value) = word.split_once('=').or(is_option(word).then_some((word, value)))?;
        let name = name.trim_start_matches(['-', '+']);
        (!name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c))).then_some((name, value))
    })
}
