//! One `[[notify]]` of the config.

use std::collections::BTreeSet;

use reqwest::Url;
use serde::Deserialize;
use serde_json::{Map, Value};
use trainyard_content::hash_bytes;
use trainyard_model::event::{Event, EventKind};
use trainyard_model::spec::{FieldErrors, shell, unknown, unknown_key};

const CHANNEL_KEYS: [&str; 6] = ["url", "format", "token", "command", "on", "user"];
const NOTIFIABLE_KINDS: [EventKind; 8] = [
    EventKind::Started,
    EventKind::Succeeded,
    EventKind::Failed,
    EventKind::Cancelled,
    EventKind::StoppedEarly,
    EventKind::Stalled,
    EventKind::Retried,
    EventKind::QueueEmpty,
];
const DEFAULT_KINDS: [EventKind; 3] = [EventKind::Succeeded, EventKind::Failed, EventKind::Stalled];

#[derive(Clone, Debug)]
pub struct Channel {
    pub(super) target: ChannelTarget,
    on: BTreeSet<EventKind>,
    /// If this is set, the channel tells only of this owner's jobs.
    user: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum ChannelTarget {
    Web { url: Url, format: MessageFormat, token: Option<String> },
    Command(Vec<String>),
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MessageFormat {
    Json,
    Slack,
    Ntfy,
}

impl Channel {
    /// No error repeats a value: a webhook's URL is its password.
    pub fn read(mut keys: Map<String, Value>, errors: &mut FieldErrors) -> Option<Self> {
        for key in keys.keys().filter(|key| !CHANNEL_KEYS.contains(&key.as_str())) {
            errors.add(key, unknown_key(key, &CHANNEL_KEYS));
        }
        let [url, format, token, user] = ["url", "format", "token", "user"].map(|key| errors.take_text(&mut keys, key));
        let on = keys.remove("on").map_or(DEFAULT_KINDS.into(), |on| read_kinds(on, errors));
        let target = match (url, keys.remove("command")) {
            (Some(url), None) => web_target(&url, format, token),
            (None, Some(_)) if format.is_some() || token.is_some() => Err(("command", "takes no format or token")),
            (None, Some(command)) => command_target(command),
            _ => Err(("url", "give either a url or a command")),
        };
        match target {
            Ok(target) => Some(Self { target, on, user }),
            Err((key, problem)) => {
                errors.add(key, problem);
                None
            }
        }
    }

    pub(super) fn wants(&self, event: &Event) -> bool {
        let is_theirs = event.kind == EventKind::QueueEmpty || self.follows(&event.owner);
        is_theirs && self.on.contains(&event.kind)
    }

    /// Whether the channel tells the winners of this owner's sweeps.
    pub(super) fn wants_winners(&self, owner: &str) -> bool {
        self.follows(owner) && self.on.contains(&EventKind::Succeeded)
    }

    fn follows(&self, owner: &str) -> bool {
        self.user.as_ref().is_none_or(|user| user == owner)
    }

    /// Returns the key that the channel is stored under. With other settings it is another channel, but a new token
    /// keeps its messages.
    pub(super) fn digest(&self) -> String {
        let target = match &self.target {
            ChannelTarget::Web { url, format, .. } => format!("{format:?} {url}"),
            ChannelTarget::Command(argv) => shell::join(argv),
        };
        hash_bytes(serde_json::json!([target, self.on, self.user]).to_string().as_bytes()).to_string()
    }

    /// Names the channel for people, without any secret.
    pub(super) fn label(&self) -> String {
        match &self.target {
            ChannelTarget::Web { url, .. } => format!("[[notify]] to {}", url.host_str().unwrap_or_default()),
            ChannelTarget::Command(argv) => format!("[[notify]] by {}", argv[0]),
        }
    }
}

/// A key of the channel, and what is wrong with it.
type KeyProblem = (&'static str, &'static str);

fn command_target(command: Value) -> Result<ChannelTarget, KeyProblem> {
    if let Value::String(line) = command {
        return Ok(ChannelTarget::Command(shell::SH.iter().map(ToString::to_string).chain([line]).collect()));
    }
    match Vec::deserialize(command) {
        Ok(argv) if !argv.is_empty() => Ok(ChannelTarget::Command(argv)),
        _ => Err(("command", "expected a shell line, or a list of a program and its arguments")),
    }
}

fn web_target(url: &str, format: Option<String>, token: Option<String>) -> Result<ChannelTarget, KeyProblem> {
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or(("url", "expected a URL that begins with https:// or http://"))?;
    let format = match (format, url.host_str()) {
        (Some(name), _) => {
            MessageFormat::deserialize(Value::from(name)).map_err(|_| ("format", "expected json, slack or ntfy"))?
        }
        (None, Some("hooks.slack.com")) => MessageFormat::Slack,
        (None, Some("ntfy.sh")) => MessageFormat::Ntfy,
        (None, _) => MessageFormat::Json,
    };
    Ok(ChannelTarget::Web { url, format, token })
}

fn read_kinds(on: Value, errors: &mut FieldErrors) -> BTreeSet<EventKind> {
    let mut kinds = BTreeSet::new();
    let Ok(names) = Vec::<String>::deserialize(if on.is_string() { vec![on].into() } else { on }) else {
        errors.add("on", "expected a list like [\"failed\", \"stalled\"]");
        return kinds;
    };
    let known = NOTIFIABLE_KINDS.map(|kind| kind.to_string());
    for name in names {
        if let Some(position) = known.iter().position(|known| *known == name) {
            kinds.insert(NOTIFIABLE_KINDS[position]);
        } else {
            errors.add("on", unknown(&format!("event {name:.40?}"), &name, &known.each_ref().map(String::as_str)));
        }
    }
    kinds
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A channel whose digest changed in an upgrade would lose its unsent messages.
    #[test]
    fn what_a_channel_is_stored_under_stays_as_it_was_released() {
        let digest = |keys: Value| {
            let channel = Channel::read(serde_json::from_value(keys).unwrap(), &mut FieldErrors::default());
            format!("{:.12}", channel.unwrap().digest())
        };
        let channels = [json!({ "url": "http://127.0.0.1/a" }), json!({ "command": "say 'it'", "on": ["failed"] })];
        assert_eq!(channels.map(digest), ["1cd6023d4db6", "0804755acd56"]);
    }
}
