use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use trainyard_model::WarningKind;
use trainyard_model::api::ArtifactsQuery;

use super::logs::Reader;
use super::submit::{JobFlags, prepare, queue};
use super::wait::exit_code;
use crate::connection::Connection;
use crate::output::log::Format;
use crate::{exit, output};

const EXAMPLES: &str = "\
Ctrl-C detaches, and the job goes on. An error of trainyard's own exits 125.

Examples:
  trainyard run -- python train.py
  trainyard run --gpus 2 -- ./train.sh && trainyard run -- ./evaluate.sh";

/// Queue a job, follow its log, and exit as it did
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Run {
    #[command(flatten)]
    job: JobFlags,
}

impl Run {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<ExitCode> {
        let Some(prepared) = prepare(daemon, self.job, false).await? else { return Ok(ExitCode::SUCCESS) };
        ensure!(!prepared.submission.draft.is_sweep(), "run follows one job; `submit` a sweep, and then `wait @NAME`");
        let job = queue(daemon, &prepared).await?;
        let id = job.id;
        exit::on_interrupt(Some(format!(
            "job {id} goes on\nto follow it:  trainyard logs -f {id}\nto stop it:    trainyard cancel {id}"
        )))?;
        output::remark(&format!("following job {id}; Ctrl-C detaches"));
        daemon.ride_out_restarts();
        Reader::new(daemon, id, Format::Plain).follow(None, None).await?;

        let ended = daemon.finished_job(id).await?;
        let new_warnings = ended
            .warnings
            .iter()
            .filter(|warning| !job.warnings.contains(warning) && warning.kind != WarningKind::After);
        new_warnings.for_each(|warning| output::warning(&warning.summary));
        output::remark(&output::job::outcome(&ended));
        ended
            .failure
            .iter()
            .flat_map(|failure| &failure.remedy)
            .for_each(|remedy| output::remark(&format!("try: {remedy}")));
        let files = daemon.call(async |client| client.artifacts(id, &ArtifactsQuery::default()).await).await;
        let has_files = |folder: &&PathBuf| {
            files.as_ref().is_ok_and(|it| it.items.iter().any(|file| file.path.starts_with(folder)))
        };
        match ended.latest.output_dir.as_ref().filter(has_files).zip(ended.latest.node.as_ref()) {
            Some((folder, _)) if folder.read_dir().is_ok() => {
                output::remark(&format!("its output is in {}", folder.display()));
            }
            Some((_, node)) => {
                output::remark(&format!("its output is on {node}; `trainyard get {id} --to DIR` fetches it"));
            }
            None => {}
        }
        Ok(exit_code(&ended).into())
    }
}
