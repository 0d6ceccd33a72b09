//! `[track.mlflow]` and `[track.wandb]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::Url;
use serde_json::Value;
use trainyard_model::spec::{Draft, Origin, Table, Track, Tracker, unknown_key};

const MLFLOW_URL: &str = "MLFLOW_TRACKING_URI";

#[derive(Clone, Debug, Default)]
pub struct Trackers {
    /// Those that a job may override.
    options: BTreeMap<Tracker, Table>,
    /// Of MLflow, and perhaps with a password.
    pub(super) url: Option<Url>,
    pub(super) token: Option<String>,
    /// For the local server.
    pub(super) program: Option<PathBuf>,
}

impl Trackers {
    /// `name` is a tracker's.
    pub fn set(&mut self, name: &str, key: &str, value: &Value) -> Result<(), String> {
        let tracker = Tracker::ALL.into_iter().find(|tracker| tracker.as_str() == name);
        let tracker = tracker.ok_or_else(|| unknown_key(name, &["mlflow", "wandb"]))?;
        let mut value = value.as_str().ok_or("expected text in quotes")?.to_owned();
        match (tracker, key) {
            (Tracker::Mlflow, "token") => self.token = Some(value),
            (Tracker::Mlflow, "program") => self.program = Some(trainyard_recipe::expand_home(&value).into()),
            _ => {
                tracker.check_option(key, &value)?;
                if key == "url" {
                    let url = Url::parse(&value).map_err(|error| error.to_string())?;
                    value = public(&url);
                    self.url = Some(url).filter(|_| tracker == Tracker::Mlflow).or(self.url.take());
                }
                self.options.entry(tracker).or_default().insert(key.to_owned(), value);
            }
        }
        Ok(())
    }

    /// Gives a job the variables for what neither it nor its shell says. No credential is among them.
    pub(crate) fn furnish(&self, draft: &mut Draft, origin: Option<&Origin>, local_url: impl Fn() -> Option<String>) {
        let inherited = origin.filter(|_| draft.clean_env != Some(true)).map(|origin| &origin.env);
        for track in draft.track.iter_mut().flatten() {
            // Our run goes where the script's own would.
            let own = draft
                .env
                .get(MLFLOW_URL)
                .or_else(|| inherited?.get(MLFLOW_URL))
                .filter(|_| track.tracker == Tracker::Mlflow);
            if let Some(own) = own.and_then(|url| format!("mlflow,url={url}").parse::<Track>().ok()) {
                track.options = own.options.into_iter().chain(std::mem::take(&mut track.options)).collect();
            }
            let options = track.tracker.options().iter().filter(|(key, _)| !track.options.contains_key(*key));
            for &(key, variable) in options.filter(|(_, name)| inherited.is_none_or(|env| !env.contains_key(*name))) {
                let configured = self.options.get(&track.tracker).and_then(|options| options.get(key)).cloned();
                let value =
                    configured.or_else(|| ((track.tracker, key) == (Tracker::Mlflow, "url")).then(&local_url)?);
                if let Some(value) = value {
                    draft.env.entry(variable.to_owned()).or_insert(value);
                }
            }
        }
    }
}

/// Without its login, and without a slash at the end.
pub(super) fn public(url: &Url) -> String {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url.as_str().trim_end_matches('/').to_owned()
}
