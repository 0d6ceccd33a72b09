//! Builds a flag for each declared job key, and reads the flags into a draft.
//!
//! A flag gives the JSON that a request would have for its key, so flags, job files and the API share one reader.

use std::any::TypeId;
use std::marker::PhantomData;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde_json::{Map, Value};
use trainyard_model::spec::{Draft, Edit, FieldErrors, Flag, HelpSection, JobKey, KeyShape};

use super::{key_names, values};
use crate::exit::UsageError;

/// The keys for which a command has flags.
pub(crate) trait KeySet {
    fn contains(key: &JobKey) -> bool;
}

/// The keys that `--help` lists under no heading of their own.
pub(crate) struct GeneralKeys;

impl KeySet for GeneralKeys {
    fn contains(key: &JobKey) -> bool {
        key.flag.is_some_and(|flag| flag.section == HelpSection::General)
    }
}

/// All keys but the general ones.
pub(crate) struct HeadedKeys;

impl KeySet for HeadedKeys {
    fn contains(key: &JobKey) -> bool {
        !GeneralKeys::contains(key)
    }
}

/// The keys that can be edited, except for the one that concerns a whole sweep.
pub(crate) struct ResourceKeys;

impl KeySet for ResourceKeys {
    fn contains(key: &JobKey) -> bool {
        Edit::KEYS.contains(&key.name) && key.name != key_names::MAX_RUNNING
    }
}

/// The same without the time limit, which `edit` also takes as an addition.
pub(crate) struct EditKeys;

impl KeySet for EditKeys {
    fn contains(key: &JobKey) -> bool {
        ResourceKeys::contains(key) && key.name != key_names::TIME_LIMIT
    }
}

/// The keys that a resume can change.
pub(crate) struct ResumeKeys;

impl KeySet for ResumeKeys {
    fn contains(key: &JobKey) -> bool {
        !Draft::FIXED_IN_RESUME.contains(&key.name)
    }
}

pub(crate) struct KeyFlags<S> {
    /// The keys whose flags were given, with a value for each use.
    given: Vec<(&'static JobKey, Vec<Value>)>,
    set: PhantomData<S>,
}

impl<S: KeySet> KeyFlags<S> {
    fn flags() -> impl Iterator<Item = (&'static JobKey, Flag)> {
        JobKey::in_help_order().into_iter().filter(|key| S::contains(key)).filter_map(|key| Some((key, key.flag?)))
    }

    pub(super) fn is_given(&self, name: &str) -> bool {
        self.given.iter().any(|(key, _)| key.name == name)
    }

    pub(super) fn with<T>(mut self, others: KeyFlags<T>) -> Self {
        self.given.extend(others.given);
        self
    }

    /// A key whose flag was not given is left to the lower layers.
    pub(crate) fn into_draft(self) -> Result<Draft, UsageError> {
        let mut keys = Map::new();
        for (key, mut values) in self.given {
            let value = match key.shape {
                KeyShape::Single => values.pop().unwrap_or_default(),
                KeyShape::List if key.name == key_names::TRACK => values::trackers(&values)?,
                KeyShape::List => values.into(),
                KeyShape::Table => join_entries(key, values)?.into(),
            };
            keys.insert(key.name.to_owned(), value);
        }
        let mut errors = FieldErrors::default();
        let draft = Draft::read(keys, &mut errors);
        errors.or(draft).map_err(|errors| UsageError(errors.to_string()))
    }
}

/// Each use of a table's flag has given a table with one entry.
fn join_entries(key: &JobKey, entries: Vec<Value>) -> Result<Map<String, Value>, UsageError> {
    let has_unique_names = key.flag.is_some_and(|flag| flag.has_unique_names);
    let mut table = Map::new();
    for entry in entries {
        let Value::Object(entry) = entry else { continue };
        for (name, value) in entry {
            if has_unique_names && table.contains_key(&name) {
                return Err(UsageError(format!("--{} {name} is given twice", key.flag_name())));
            }
            table.insert(name, value);
        }
    }
    Ok(table)
}

fn argument(key: &JobKey, flag: Flag) -> Arg {
    // clap keeps names for as long as the process runs.
    let long: &'static str = key.flag_name().leak();
    let argument = Arg::new(key.name)
        .long(long)
        .value_name(flag.value_name)
        .help(key.help)
        .action(if key.shape == KeyShape::Single { ArgAction::Set } else { ArgAction::Append })
        .value_parser(values::parser(key))
        .value_delimiter(flag.is_comma_separated.then_some(','))
        .allow_hyphen_values(flag.allows_hyphen)
        .allow_negative_numbers(flag.allows_negative);
    if key.value_type == TypeId::of::<bool>() {
        argument.num_args(0..=1).require_equals(true).default_missing_value("true").hide_possible_values(true)
    } else {
        argument
    }
}

impl<S: KeySet> Args for KeyFlags<S> {
    fn augment_args(mut command: Command) -> Command {
        for (key, flag) in Self::flags() {
            command = command.next_help_heading(flag.section.heading()).arg(argument(key, flag));
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<S: KeySet> FromArgMatches for KeyFlags<S> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for (key, _) in Self::flags() {
            if let Some(values) = matches.get_many::<Value>(key.name) {
                given.push((key, values.cloned().collect()));
            }
        }
        Ok(Self { given, set: PhantomData })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
