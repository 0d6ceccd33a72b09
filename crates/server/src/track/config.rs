//! `[track.mlflow]` and `[track.wandb]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reqwest::Url;
use serde_json::Value;
use trainyard_model::spec::{Draft, Origin, Table, Track, Tracker, unknown_key};

use super::mlflow::Login;

const MLFLOW_URL: &str = "MLFLOW_TRACKING_URI";
pub(super) const EXPERIMENT_NAME: &str = "MLFLOW_EXPERIMENT_NAME";
pub(super) const EXPERIMENT_ID: &str = "MLFLOW_EXPERIMENT_ID";
const DATABRICKS: [&str; 2] = [".databricks.com", ".azuredatabricks.net"];
const MAX_WANDB_PROJECT: usize = 128;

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
        let tracker = Tracker::ALL.iter().copied().find(|tracker| tracker.as_str() == name);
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

    /// Gives a job the variables for what neither it nor its shell says. No credential of ours is among them.
    pub(crate) fn furnish(
        &self,
        draft: &mut Draft,
        origin: Option<&Origin>,
        local_url: impl Fn() -> Option<String>,
    ) -> Result<(), String> {
        let inherited = origin.filter(|_| draft.clean_env != Some(true)).map(|origin| &origin.env);
        let mut variables = Variables { own: &mut draft.env, inherited };
        for track in draft.track.iter_mut().flatten() {
            if track.tracker == Tracker::Mlflow {
                follow_script(track, &mut variables)?;
            }
            for &(key, variable) in track.tracker.options() {
                let has_id = variable == EXPERIMENT_NAME && variables.get(EXPERIMENT_ID).is_some();
                if track.options.contains_key(key) || variables.get(variable).is_some() || has_id {
                    continue;
                }
                let configured = self.options.get(&track.tracker).and_then(|options| options.get(key)).cloned();
                let value = configured.or_else(|| (variable == MLFLOW_URL).then(&local_url)?);
                variables.own.extend(value.map(|value| (variable.to_owned(), value)));
            }
            check(track, &variables)?;
        }
        Ok(())
    }
}

/// A job's environment.
struct Variables<'a> {
    own: &'a mut Table,
    inherited: Option<&'a Table>,
}

impl Variables<'_> {
    /// One that is empty counts as absent.
    fn get(&self, name: &str) -> Option<&str> {
        self.own.get(name).or_else(|| self.inherited?.get(name)).map(String::as_str).filter(|it| !it.is_empty())
    }
}

/// Makes our run go where the script's own would.
fn follow_script(track: &mut Track, variables: &mut Variables<'_>) -> Result<(), String> {
    // MLflow's client fails if it is given the name of one experiment and the id of another.
    if track.options.contains_key("experiment") && variables.get(EXPERIMENT_ID).is_some() {
        variables.own.insert(EXPERIMENT_ID.to_owned(), String::new());
    }
    let Some(uri) = variables.get(MLFLOW_URL).filter(|_| !track.options.contains_key("url")) else { return Ok(()) };
    let is_fit = |url: &Url| Tracker::Mlflow.check_option("url", &public(url)).is_ok() && !public(url).contains(',');
    let Some(url) = Url::parse(uri).ok().filter(is_fit) else { return Err(not_a_server(uri)) };
    if let Some(Login::Password(user, password)) = Login::in_url(&url) {
        variables.own.insert("MLFLOW_TRACKING_USERNAME".to_owned(), user);
        variables.own.insert("MLFLOW_TRACKING_PASSWORD".to_owned(), password.unwrap_or_default());
    }
    track.options.insert("url".to_owned(), public(&url));
    Ok(())
}

/// It does not repeat the URI, which may have a database's password.
fn not_a_server(uri: &str) -> String {
    if uri.starts_with("databricks") {
        return format!(
            "{MLFLOW_URL} names a Databricks profile, which only MLflow's own client reads; give --track \
             mlflow,url=https://WORKSPACE,experiment=/Users/YOU/NAME, with a token in MLFLOW_TRACKING_TOKEN"
        );
    }
    format!(
        "{MLFLOW_URL} is not the address of a server, like http://host:5000, and trainyard writes to no store directly; \
         run `mlflow server --backend-store-uri \"${MLFLOW_URL}\"` and give --track mlflow,url=ITS_URL, or unset the \
         variable"
    )
}

/// Refuses what the tracker would, once the job has had its wait.
fn check(track: &Track, variables: &Variables<'_>) -> Result<(), String> {
    let setting = |key: &str, variable| track.options.get(key).map(String::as_str).or_else(|| variables.get(variable));
    match track.tracker {
        Tracker::Mlflow => {
            let url = setting("url", MLFLOW_URL).and_then(|url| Url::parse(url).ok());
            let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
            let is_placed = match setting("experiment", EXPERIMENT_NAME) {
                Some(name) => name.starts_with('/'),
                None => variables.get(EXPERIMENT_ID).is_some(),
            };
            if DATABRICKS.iter().any(|domain| host.ends_with(domain)) && !is_placed {
                return Err("on Databricks an experiment is a path; add experiment=/Users/YOU/NAME".to_owned());
            }
        }
        Tracker::Wandb => {
            let project = setting("project", "WANDB_PROJECT").unwrap_or_default();
            if project.contains(['/', '\\', '#', '?', '%', ':']) || project.chars().count() > MAX_WANDB_PROJECT {
                return Err(format!(
                    r"a W&B project has at most {MAX_WANDB_PROJECT} characters, and none of / \ # ? % :; a team goes in entity"
                ));
            }
        }
        Tracker::Tensorboard => {}
    }
    Ok(())
}

/// Without its login, and without a slash at the end.
pub(super) fn public(url: &Url) -> String {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url.as_str().trim_end_matches('/').to_owned()
}
