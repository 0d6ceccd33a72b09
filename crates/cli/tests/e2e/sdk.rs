//! The sdk as a library, in a process whose own folder and variables are not the job's.

use std::fs;
use std::sync::{Arc, Mutex};

use trainyard_model::api::Detail;
use trainyard_model::spec::Draft;
use trainyard_sdk::config::ServerChecks;
use trainyard_sdk::{Connection, DaemonSupport, Environment, Error, FetchRequest, Home, JobRequest, Observer};

use crate::yard::{Yard, assert_contains};

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Observer for Warnings {
    fn warning(&self, text: &str) {
        self.0.lock().unwrap().push(text.to_owned());
    }
}

/// Gives the folder and the variables that the yard would give a command.
fn environment(yard: &Yard) -> Environment {
    let command = yard.command(&[]);
    let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
    Environment::of_process().with_folder(yard.work.clone()).with_variables(variables)
}

fn connect(yard: &Yard, observer: Arc<Warnings>) -> Connection {
    let daemon = DaemonSupport { program: Ok(yard.command(&[]).get_program().into()), checks: ServerChecks::default() };
    Connection::open(Home::find(environment(yard), Some(daemon)).unwrap(), observer).unwrap()
}

#[tokio::test]
async fn a_program_starts_the_daemon_submits_and_fetches_on_behalf_of_another_folder_and_environment() {
    let yard = Yard::without_gpus().with(&[("GREETING", "hello"), ("CUDA_VISIBLE_DEVICES", "0")]);
    fs::write(yard.work.join("name"), "ada").unwrap();
    fs::write(yard.work.join("job.toml"), "shell = 'echo $GREETING $(cat name) >{{output_dir}}/said'").unwrap();
    let warnings = Arc::new(Warnings::default());
    let connection = connect(&yard, Arc::clone(&warnings));

    let prepared = connection.prepare(JobRequest { file: Some("job.toml".into()), ..JobRequest::default() }).await;
    let prepared = prepared.unwrap();
    let id = connection.submit(&prepared).await.unwrap().id;
    assert_eq!(connection.submit(&prepared).await.unwrap().id, id, "sending it again has queued a second job");
    assert_contains(&warnings.0.lock().unwrap().join("\n"), "CUDA_VISIBLE_DEVICES does not carry over");

    let job = connection.finished_job(id, Detail::Whole).await.unwrap();
    connection.fetch_files(&job, &FetchRequest { glob: None, to: "results".into(), overwrite: false }).await.unwrap();
    assert_eq!(fs::read_to_string(yard.work.join("results/said")).unwrap(), "hello ada\n");
}

#[tokio::test]
async fn a_job_that_is_refused_names_its_bad_key() {
    let yard = Yard::without_gpus();
    let keys = Draft { shell: Some("true".into()), cwd: Some("absent".into()), ..Draft::default() };
    let refusal = connect(&yard, Arc::default()).prepare(JobRequest { keys, ..JobRequest::default() }).await.err();
    let Some(Error::InvalidJob { fields, .. }) = refusal else { panic!("{refusal:?}") };
    assert_eq!(fields.0["cwd"], format!("folder {}/absent does not exist", yard.work.display()));
}

#[tokio::test]
async fn a_program_that_was_not_found_is_an_error_only_if_the_daemon_has_to_be_started() {
    let yard = Yard::without_gpus();
    let program = Err(Arc::new(std::io::Error::other("no /proc")));
    let home = Home::find(environment(&yard), Some(DaemonSupport { program, checks: ServerChecks::default() }));
    let connection = Connection::open(home.unwrap(), Arc::new(Warnings::default())).unwrap();
    assert_eq!(connection.ensure_daemon().await.err().unwrap().to_string(), "no /proc");

    yard.ok(&["daemon", "start"]);
    assert!(!connection.ensure_daemon().await.unwrap().is_new);
}
