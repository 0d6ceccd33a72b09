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
    /// The options that a job may override.
    options: BTreeMap<Tracker, Table>,
    /// MLflow's address, which may have a password in it.
    pub(super) url: Option<Url>,
    pub(super) token: Option<String>,
    /// The `mlflow` program for the local server.
    pub(super) program: Option<PathBuf>,
}

impl Trackers {
    /// Sets one key of the config table `[track.NAME]`.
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
                    value = without_login(&url);
                    if tracker == Tracker::Mlflow {
                        self.url = Some(url);
                    }
                }
                self.options.entry(tracker).or_default().insert(key.to_owned(), value);
            }
        }
        Ok(())
    }

    /// Gives a job the variables for what neither it nor its shell says. No credential of ours is among them.
    pub(crate) fn add_variables(
        &self,
        draft: &mut Draft,
        origin: Option<&Origin>,
        local_url: impl Fn() -> Option<String>,
    ) -> Result<(), String> {
        let inherited = origin.filter(|_| draft.clean_env != Some(true)).map(|origin| &origin.env);
        let mut variables = JobEnvironment { own: &mut draft.env, inherited };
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
                if let Some(value) = value {
                    variables.own.insert(variable.to_owned(), value);
                }
            }
            check_options(track, &variables)?;
        }
        Ok(())
    }
}

/// The variables that a job sets itself, over those that it has from its submitter's shell.
struct JobEnvironment<'a> {
    own: &'a mut Table,
    inherited: Option<&'a Table>,
}

impl JobEnvironment<'_> {
    /// A variable that is empty counts as absent.
    fn get(&self, name: &str) -> Option<&str> {
        self.own.get(name).or_else(|| self.inherited?.get(name)).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// Makes our run go where the script's own would.
fn follow_script(track: &mut Track, variables: &mut JobEnvironment<'_>) -> Result<(), String> {
    // MLflow's client fails if it is given the name of one experiment and the id of another.
    if track.options.contains_key("experiment") && variables.get(EXPERIMENT_ID).is_some() {
        variables.own.insert(EXPERIMENT_ID.to_owned(), String::new());
    }
    let Some(uri) = variables.get(MLFLOW_URL).filter(|_| !track.options.contains_key("url")) else { return Ok(()) };
    let is_usable = |url: &Url| {
        Tracker::Mlflow.check_option("url", &without_login(url)).is_ok() && !without_login(url).contains(',')
    };
    let Some(url) = Url::parse(uri).ok().filter(is_usable) else { return Err(not_a_server(uri)) };
    if let Some(Login::Password(user, password)) = Login::from_url(&url) {
        variables.own.insert("MLFLOW_TRACKING_USERNAME".to_owned(), user);
        variables.own.insert("MLFLOW_TRACKING_PASSWORD".to_owned(), password.unwrap_or_default());
    }
    track.options.insert("url".to_owned(), without_login(&url));
    Ok(())
}

/// The error does not repeat the URI, which may have a database's password.
fn not_a_server(uri: &str) -> String {
    if uri.starts_with("databricks") {
        return format!(
            "{MLFLOW_URL} names a Databricks profile, which only MLflow's own client reads; give --track \
             mlflow,url=https://WORKSPACE,experiment=/Users/YOU/NAME, with a token in MLFLOW_TRACKING_TOKEN"
        );
    }
    format!(
        "{MLFLOW_URL} is not the address of a server, like http://host:5000, and trainyard writes to no store \
         directly; run `mlflow server --backend-store-uri \"${MLFLOW_URL}\"` and give --track mlflow,url=ITS_URL, or \
         unset the variable"
    )
}

/// Refuses at the submit what the tracker would refuse only after the job's wait.
fn check_options(track: &Track, variables: &JobEnvironment<'_>) -> Result<(), String> {
    let setting = |key: &str, variable| track.options.get(key).map(String::as_str).or_else(|| variables.get(variable));
    match track.tracker {
        Tracker::Mlflow => {
            let url = setting("url", MLFLOW_URL).and_then(|url| Url::parse(url).ok());
            let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
            let has_path = match setting("experiment", EXPERIMENT_NAME) {
                Some(name) => name.starts_with('/'),
                None => variables.get(EXPERIMENT_ID).is_some(),
            };
            if DATABRICKS.iter().any(|domain| host.ends_with(domain)) && !has_path {
                return Err("on Databricks an experiment is a path; add experiment=/Users/YOU/NAME".to_owned());
            }
        }
        Tracker::Wandb => {
            let project = setting("project", "WANDB_PROJECT").unwrap_or_default();
            if project.contains(['/', '\\', '#', '?', '%', ':']) || project.chars().count() > MAX_WANDB_PROJECT {
                return Err(format!(
                    "a W&B project has at most {MAX_WANDB_PROJECT} characters, and none of / \\ # ? % :; a team goes \
                     in entity"
                ));
            }
        }
        Tracker::Tensorboard => {}
    }
    Ok(())
}

/// Returns the URL without its login, and without a slash at the end.
pub(super) fn without_login(url: &Url) -> String {
    let mut url = url.clone();
    // These fail only for a URL that cannot have a login.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.as_str().trim_end_matches('/').to_owned()
}
