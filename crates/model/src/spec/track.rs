//! Which experiment trackers a job reports to.

use std::fmt;
use std::str::FromStr;

use serde_with::SerializeDisplay;
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{Spec, Table, unknown_key};
use crate::ParseError;

const WANDB_MODES: [&str; 3] = ["online", "offline", "disabled"];
const MAX_OPTION: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Tracker {
    Mlflow,
    Tensorboard,
    Wandb,
}

/// A tracker with its options, written `wandb,project=P`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Track {
    pub tracker: Tracker,
    pub options: Table,
}

impl Tracker {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The tracker's options, each with the variable from which its own client reads it.
    pub fn options(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Mlflow => &[("url", "MLFLOW_TRACKING_URI"), ("experiment", "MLFLOW_EXPERIMENT_NAME")],
            Self::Tensorboard => &[],
            Self::Wandb => &[
                ("url", "WANDB_BASE_URL"),
                ("project", "WANDB_PROJECT"),
                ("entity", "WANDB_ENTITY"),
                ("mode", "WANDB_MODE"),
            ],
        }
    }

    /// The variables in which the tracker's client looks for credentials.
    pub fn credentials(self) -> &'static [&'static str] {
        match self {
            Self::Mlflow => &["MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"],
            Self::Tensorboard => &[],
            Self::Wandb => &["WANDB_API_KEY"],
        }
    }

    /// Checks an option. The error does not repeat the value, since a URL may hold a password.
    pub fn check_option(self, key: &str, value: &str) -> Result<(), String> {
        let known: Vec<_> = self.options().iter().map(|&(key, _)| key).collect();
        let has_host = |rest: &str| !rest.is_empty() && !rest.starts_with('/') && !rest.contains([' ', '?', '#']);
        Err(match key {
            _ if known.is_empty() => format!("{} takes no options", self.as_str()),
            _ if !known.contains(&key) => unknown_key(key, &known),
            _ if value.trim().is_empty() || value.len() > MAX_OPTION || value.contains(char::is_control) => {
                format!("expected one line of 1 to {MAX_OPTION} bytes")
            }
            "url" if !["http://", "https://"].iter().any(|it| value.strip_prefix(it).is_some_and(has_host)) => {
                "expected a URL like http://host:5000".to_owned()
            }
            "mode" if !WANDB_MODES.contains(&value) => format!("expected one of {}", WANDB_MODES.join(", ")),
            _ => return Ok(()),
        })
    }
}

impl Track {
    /// Splits a text that may name several trackers, like `mlflow,wandb,project=P`.
    pub fn split(text: &str) -> Vec<String> {
        let items: Vec<_> = text.split(',').collect();
        items.chunk_by(|_, next| next.contains('=')).map(|items| items.join(",")).collect()
    }

    /// The options as the variables that the tracker's client reads.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &String)> {
        self.tracker.options().iter().filter_map(|&(key, variable)| Some((variable, self.options.get(key)?)))
    }
}

impl Spec {
    pub fn tracked_by(&self, tracker: Tracker) -> Option<&Track> {
        self.track.iter().find(|track| track.tracker == tracker)
    }
}

impl fmt::Display for Track {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.tracker.as_str())?;
        self.options.iter().try_for_each(|(key, value)| write!(f, ",{key}={value}"))
    }
}

impl FromStr for Track {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut items = text.split(',').map(str::trim);
        let name = items.next().unwrap_or_default();
        let tracker = name
            .parse::<Tracker>()
            .map_err(|_| ParseError(format!("{name:.40?} is not a tracker; expected mlflow, tensorboard or wandb")))?;
        let option = |item: &str| {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            tracker.check_option(key, value).map_err(|problem| ParseError(format!("{key:.40}: {problem}")))?;
            if key == "url" && super::staging::login(value).is_some() {
                let variable = tracker.credentials().join(", ");
                return Err(ParseError(format!("url: others can see it; put the credentials in {variable}")));
            }
            Ok((key.to_owned(), value.to_owned()))
        };
        Ok(Self { tracker, options: items.map(option).collect::<Result<_, _>>()? })
    }
}

deserialize_from_text!(Track, "a tracker like \"mlflow\" or \"wandb,project=P\"");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_belong_to_the_tracker_before_them() {
        let tracks = Track::split("MLflow, wandb,project=a=b,mode=offline").into_iter().map(|it| it.parse::<Track>());
        let tracks: Vec<_> = tracks.map(|track| track.unwrap().to_string()).collect();
        assert_eq!(tracks, ["mlflow", "wandb,mode=offline,project=a=b"]);
        let bad =
            ["", "neptune", "tensorboard,url=http://x", "wandb,mode=off", "mlflow,url=x:1", "mlflow,url=http://a:b@x"];
        for text in bad {
            assert!(text.parse::<Track>().is_err(), "{text}");
        }
    }
}
