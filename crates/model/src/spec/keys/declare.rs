//! What follows from the table of job keys: the macro that reads it, and what each type of value means for a key.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;

use serde::Serialize;

use super::KeyShape;
use crate::{Duration, Signal};

/// Defines `Draft`, `Spec` and `JobKey::ALL`, and the three functions that visit every key.
macro_rules! job_keys {
    (
        draft_only {$(
            $(#[$only_attribute:meta])*
            $only:ident: $only_type:ty => {
                flag: $only_flag:expr,
                help: $only_help:literal,
                default: $only_default:literal,
                meaning: $only_meaning:literal,
            }
        )*}
        spec_fields {$(
            $(#[$($spec_attribute:tt)*])*
            $key:ident: $type:ty $(= $value:expr)? => {
                $(in_draft: [$(#[$draft_attribute:meta])*],)?
                flag: $flag:expr,
                help: $help:literal,
                default: $default:literal,
                meaning: $meaning:literal,
                hide: $hide:path,
            }
        )*}
    ) => {
        /// A job as someone wrote it: any key may be absent, and nothing is checked beyond its type.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct Draft {
            $($(#[$only_attribute])* pub $only: <$only_type as KeyType>::InDraft,)*
            $($($(#[$draft_attribute])*)? pub $key: <$type as KeyType>::InDraft,)*
        }

        /// A valid job, with every default filled in.
        #[serde_with::apply(
            Option => #[serde(default, skip_serializing_if = "Option::is_none")],
            bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
            Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
            BTreeSet => #[serde(default, skip_serializing_if = "BTreeSet::is_empty")],
            BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")],
            Table => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")],
        )]
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct Spec {
            pub name: String,
            #[serde(flatten)]
            pub program: Program,
            $($(#[$($spec_attribute)*])* pub $key: $type,)*
            #[serde(default, skip_serializing_if = "Provenance::is_empty")]
            pub provenance: Provenance,
            /// In the spec of a submit. Each of its jobs has its own values among `params` instead.
            #[serde(flatten)]
            pub sweep: Sweep,
        }

        impl JobKey {
            pub const ALL: &[Self] = &[
                $(Self::new::<$only_type>(stringify!($only), $only_flag, $only_help, $only_default, $only_meaning),)*
                $(Self::new::<$type>(stringify!($key), $flag, $help, $default, $meaning),)*
            ];
        }

        impl Draft {
            pub const KEYS: [&str; JobKey::ALL.len()] = [$(stringify!($only),)* $(stringify!($key),)*];

            /// Fills each key that this draft leaves open from `lower`, with no regard to the other keys.
            pub(super) fn fill_from(self, lower: Self) -> Self {
                Self {
                    $($only: <$only_type as KeyType>::merge(self.$only, lower.$only),)*
                    $($key: <$type as KeyType>::merge(self.$key, lower.$key),)*
                }
            }

            /// Gives each absent key its default. Nothing is checked.
            pub(super) fn into_spec(self, name: String, program: Program, sweep: Sweep) -> Spec {
                Spec {
                    name,
                    program,
                    $($key: <$type as KeyType>::given(self.$key)$(.or(Some($value)))?.unwrap_or_default(),)*
                    provenance: Provenance::default(),
                    sweep,
                }
            }
        }

        impl Spec {
            /// Hides the secrets in all fields that come from `spec_fields`.
            pub(crate) fn redact_keys(&mut self, redactor: &Redactor) {
                $($hide(&mut self.$key, redactor);)*
            }
        }
    };
}

pub(super) use job_keys;

/// A type that a job key can have in a `Spec`.
pub trait KeyType: Default {
    /// The key's type in a `Draft`, where it may be absent.
    type InDraft;
    /// What one use of the key's flag gives.
    type FlagValue: FromStr<Err: Display> + Serialize + 'static;
    const SHAPE: KeyShape;

    /// Combines the values of two layers. The upper one wins.
    fn merge(upper: Self::InDraft, lower: Self::InDraft) -> Self::InDraft;

    /// The value for the spec, if the draft has one.
    fn given(value: Self::InDraft) -> Option<Self>;
}

impl<T: FromStr<Err: Display> + Serialize + 'static> KeyType for Option<T> {
    type InDraft = Self;
    type FlagValue = T;
    const SHAPE: KeyShape = KeyShape::Single;

    fn merge(upper: Self, lower: Self) -> Self {
        upper.or(lower)
    }

    fn given(value: Self) -> Option<Self> {
        value.map(Some)
    }
}

/// A list replaces that of a lower layer, so an empty one opts out of a default.
impl<T: FromStr<Err: Display> + Serialize + 'static> KeyType for Vec<T> {
    type InDraft = Option<Self>;
    type FlagValue = T;
    const SHAPE: KeyShape = KeyShape::List;

    fn merge(upper: Option<Self>, lower: Option<Self>) -> Option<Self> {
        upper.or(lower)
    }

    fn given(value: Option<Self>) -> Option<Self> {
        value
    }
}

/// A set is written and layered as a list.
impl<T: FromStr<Err: Display> + Serialize + Ord + 'static> KeyType for BTreeSet<T> {
    type InDraft = Option<Vec<T>>;
    type FlagValue = T;
    const SHAPE: KeyShape = KeyShape::List;

    fn merge(upper: Option<Vec<T>>, lower: Option<Vec<T>>) -> Option<Vec<T>> {
        upper.or(lower)
    }

    fn given(value: Option<Vec<T>>) -> Option<Self> {
        value.map(Self::from_iter)
    }
}

/// Tables are merged name by name.
impl<T> KeyType for BTreeMap<String, T> {
    type InDraft = Self;
    type FlagValue = String;
    const SHAPE: KeyShape = KeyShape::Table;

    fn merge(upper: Self, mut lower: Self) -> Self {
        lower.extend(upper);
        lower
    }

    fn given(value: Self) -> Option<Self> {
        Some(value)
    }
}

/// The types of the keys that always have a value in a spec.
pub trait Scalar: FromStr<Err: Display> + Serialize + Default + 'static {}

impl Scalar for bool {}
impl Scalar for u16 {}
impl Scalar for u32 {}
impl Scalar for u64 {}
impl Scalar for i32 {}
impl Scalar for Duration {}
impl Scalar for Signal {}

impl<T: Scalar> KeyType for T {
    type InDraft = Option<T>;
    type FlagValue = T;
    const SHAPE: KeyShape = KeyShape::Single;

    fn merge(upper: Option<T>, lower: Option<T>) -> Option<T> {
        upper.or(lower)
    }

    fn given(value: Option<T>) -> Option<T> {
        value
    }
}
