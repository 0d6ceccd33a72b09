//! What the patches for a `trainer` have to know of an attempt, to tell its trainings apart and to know them in the next.
//!
//! `trainyard_trainers/identity.py` reads it.

use serde_json::json;
use trainyard_content::Hasher;
use trainyard_model::spec::{ParamUse, Program, Spec, environment};
use trainyard_model::sync::Assignment;
use trainyard_staging::WorkFolder;

use super::command;

/// `spec` has its placeholders filled. The variables with which the job starts are given as hashes, since some are secret.
pub(super) fn describe(spec: &Spec, assignment: &Assignment) -> String {
    let hash = |(name, value): (String, String)| {
        let mut hasher = Hasher::default();
        hasher.update(format!("{name}={value}").as_bytes());
        format!("{:.16}", hasher.finish())
    };
    let variables: Vec<_> = command::host_environment(spec, assignment).into_iter().map(hash).collect();
    let mut paths = assignment.local.inputs.clone();
    let work = WorkFolder::beside(&assignment.output_dir).0;
    for (name, folder) in [("{{output_dir}}", &assignment.output_dir), ("{{work}}", &work)] {
        paths.insert(name.to_owned(), folder.to_string_lossy().into_owned());
    }
    let mut params = assignment.spec.param_uses();
    // A script may name its run after the job, whose id a resume changes.
    params.push(ParamUse {
        name: environment::JOB_ID.to_owned(),
        value: assignment.job.to_string(),
        uses: spec.program.words().iter().filter(|word| word.contains(environment::JOB_ID)).count(),
        optional_arguments: Vec::new(),
    });
    let line = match &spec.program {
        Program::Command(argv) => argv.join(" "),
        Program::Shell(line) => line.clone(),
    };
    let folder = command::cwd(spec, assignment).to_string_lossy().into_owned();
    json!({ "params": params, "paths": paths, "variables": variables, "command": line, "folder": folder }).to_string()
}
