//! `run`: a submit that follows the job's log and exits as the job did.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use trainyard_model::WarningKind;
use trainyard_model::api::{ArtifactsQuery, Detail, Job};
use trainyard_sdk::Connection;

use super::submit::{JobFlags, prepare, queue};
use super::wait::exit_code;
use crate::output::log::{self, LogFormat};
use crate::{exit, output};

const EXAMPLES: &str = "\
Ctrl-C detaches, and the job goes on. An error of trainyard's own exits 125.

Examples:
  trainyard run -- python train.py
  trainyard run --gpus 2 -- ./train.sh && trainyard run -- ./evaluate.sh";

/// Queue a job, follow its log, and exit as it did
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    job: JobFlags,
}

impl RunArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<ExitCode> {
        let Some(prepared) = prepare(connection, self.job, false).await? else { return Ok(ExitCode::SUCCESS) };
        ensure!(!prepared.is_sweep(), "run follows one job; `submit` a sweep, and then `wait @NAME`");
        let job = queue(connection, &prepared).await?;
        let id = job.id;
        exit::on_interrupt(Some(format!(
            "job {id} goes on\nto follow it:  trainyard logs -f {id}\nto stop it:    trainyard cancel {id}"
        )))?;
        output::remark(&format!("following job {id}; Ctrl-C detaches"));
        connection.wait_through_restarts(true);
        log::reader(connection, id, LogFormat::Plain).follow(None, None).await?;

        let ended = connection.finished_job(id, Detail::Whole).await?;
        for warning in &ended.warnings {
            // The outcome tells of a job that it ran after.
            if !job.warnings.contains(warning) && !matches!(warning.kind, WarningKind::After | WarningKind::NoWinner) {
                output::warning(&warning.summary);
            }
        }
        output::remark(&output::job::outcome(&ended));
        for line in ended.latest.hang.iter().flat_map(|hang| &hang.summary) {
            output::remark(line);
        }
        if let Some(remedy) = ended.failure.as_ref().and_then(|failure| failure.remedy.as_ref()) {
            output::remark(&format!("try: {remedy}"));
        }
        point_to_output(connection, &ended).await;
        Ok(exit_code(&ended).into())
    }
}

/// Says where the output folder is, if the job has written to it. An error here must not replace the job's exit code.
async fn point_to_output(connection: &Connection, job: &Job) {
    let id = job.id;
    let Some((folder, node)) = job.latest.output_dir.as_ref().zip(job.latest.node.as_ref()) else { return };
    let files = connection.call(async |client| client.artifacts(id, &ArtifactsQuery::default()).await).await;
    if !files.is_ok_and(|files| files.items.iter().any(|file| file.path.starts_with(folder))) {
        return;
    }
    if folder.read_dir().is_ok() {
        output::remark(&format!("its output is in {}", folder.display()));
    } else {
        output::remark(&format!("its output is on {node}; `trainyard get {id} --to DIR` fetches it"));
    }
}
