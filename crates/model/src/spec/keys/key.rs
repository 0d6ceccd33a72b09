//! The description of a job key at run time, from which the command builds its flags and the docs their table.

use std::any::TypeId;

use serde_json::Value;

use super::KeyType;

pub struct JobKey {
    pub name: &'static str,
    pub shape: KeyShape,
    pub flag: Option<Flag>,
    /// The flag's line in `--help`.
    pub help: &'static str,
    /// The default, as the docs word it.
    pub default: &'static str,
    /// The key's explanation in the docs, in Markdown. It is empty for a key that users do not write.
    pub meaning: &'static str,
    /// The type of one value of the flag.
    pub value_type: TypeId,
    /// Parses one value of the flag into the JSON that a request would have for it.
    pub parse: fn(&str) -> Result<Value, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyShape {
    Single,
    /// The flag may be repeated.
    List,
    /// The flag may be repeated, and takes `NAME=VALUE`.
    Table,
}

impl JobKey {
    pub(super) const fn new<T: KeyType>(
        name: &'static str,
        flag: Option<Flag>,
        help: &'static str,
        default: &'static str,
        meaning: &'static str,
    ) -> Self {
        let value_type = TypeId::of::<T::FlagValue>();
        Self { name, shape: T::SHAPE, flag, help, default, meaning, value_type, parse: parse_flag_value::<T> }
    }

    /// All keys, as `--help` orders their flags. Those without a flag come first.
    pub fn in_help_order() -> Vec<&'static Self> {
        let mut keys: Vec<_> = Self::ALL.iter().collect();
        keys.sort_by_key(|key| key.flag.map(|flag| (flag.section, flag.position)));
        keys
    }

    /// The name of the key's flag, without the leading dashes.
    pub fn flag_name(&self) -> String {
        self.flag.and_then(|flag| flag.name).unwrap_or(self.name).replace('_', "-")
    }
}

fn parse_flag_value<T: KeyType>(text: &str) -> Result<Value, String> {
    let value = text.parse::<T::FlagValue>().map_err(|error| error.to_string())?;
    serde_json::to_value(value).map_err(|error| error.to_string())
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "the options are independent")]
pub struct Flag {
    pub section: HelpSection,
    /// Orders the flags within their section.
    position: u8,
    /// Set if the flag is not named after its key.
    name: Option<&'static str>,
    pub value_name: &'static str,
    pub allows_hyphen: bool,
    pub allows_negative: bool,
    pub is_comma_separated: bool,
    pub has_unique_names: bool,
}

impl Flag {
    pub(super) const fn new(section: HelpSection, position: u8, value_name: &'static str) -> Self {
        Self {
            section,
            position,
            name: None,
            value_name,
            allows_hyphen: false,
            allows_negative: false,
            is_comma_separated: false,
            has_unique_names: false,
        }
    }

    /// The flag of a boolean key: `--hold`, or `--hold=false` to undo a default.
    pub(super) const fn switch(section: HelpSection, position: u8) -> Self {
        Self::new(section, position, "BOOL")
    }

    pub(super) const fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Lets the value begin with a hyphen.
    pub(super) const fn allow_hyphen(self) -> Self {
        Self { allows_hyphen: true, ..self }
    }

    /// Lets the value be a negative number.
    pub(super) const fn allow_negative(self) -> Self {
        Self { allows_negative: true, ..self }
    }

    /// Lets one use of a list's flag give several values.
    pub(super) const fn comma_separated(self) -> Self {
        Self { is_comma_separated: true, ..self }
    }

    /// Refuses a name that is given twice in a table. Otherwise the last value wins.
    pub(super) const fn unique_names(self) -> Self {
        Self { has_unique_names: true, ..self }
    }
}

/// The sections of `--help`, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HelpSection {
    General,
    Waiting,
    Sweeps,
    Tuning,
    Environment,
    Stopping,
    Attempts,
    Results,
    Code,
}

impl HelpSection {
    pub fn heading(self) -> Option<&'static str> {
        match self {
            Self::General => None,
            Self::Waiting => Some("Waiting"),
            Self::Sweeps => Some("Sweeps"),
            Self::Tuning => Some("Tuning"),
            Self::Environment => Some("Environment"),
            Self::Stopping => Some("Stopping"),
            Self::Attempts => Some("Further attempts"),
            Self::Results => Some("Results"),
            Self::Code => Some("Code, data and containers"),
        }
    }
}
