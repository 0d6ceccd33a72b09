//! `tensorboard`: gives TensorBoard a folder with a run for each job, and keeps it up to date.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use trainyard_formats::series::Point;
use trainyard_model::api::{Detail, Job, JobsQuery, MetricsQuery, PointsQuery};
use trainyard_model::spec::Tracker;
use trainyard_model::{JobId, Selector};
use trainyard_sdk::Connection;
use trainyard_trainlog::{event_file_header, scalar_event};

use crate::exit::{self, UsageError};

const EXAMPLES: &str = "\
It runs the `tensorboard` on your PATH until Ctrl-C. A job that has `--track tensorboard` and whose folder is on this
host is shown from there, with all that its script has logged. For any other, the metrics are fetched from the queue.

Examples:
  trainyard tensorboard 12
  trainyard tensorboard @sweep --port 6007 -- --bind_all";

const MAX_BOARD_JOBS: u32 = 500;
const BOARD_UPDATE_INTERVAL: Duration = Duration::from_secs(5);

/// Serve the curves of jobs with TensorBoard
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct TensorboardArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    #[arg(required = true)]
    jobs: Vec<Selector>,
    /// The port to listen on [default: 6006, or the next that is free]
    #[arg(long)]
    port: Option<u16>,
    /// More arguments for tensorboard
    #[arg(last = true, value_name = "ARG")]
    more: Vec<String>,
}

/// A job's folder among those that TensorBoard reads.
#[derive(Default)]
struct BoardRun {
    /// How many points of each metric have been copied.
    copied: BTreeMap<String, u64>,
    /// No more points will have to be copied.
    is_complete: bool,
}

impl TensorboardArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<ExitCode> {
        let program = connection.home.environment.find_on_path("tensorboard");
        let program = program
            .ok_or_else(|| UsageError("tensorboard is not on PATH; `pip install tensorboard` gets it".into()))?;
        let folder = tempfile::Builder::new().prefix("trainyard-board-").tempdir()?;
        let mut runs = BTreeMap::new();
        let stopped = exit::stop_signal()?;
        let serve = async {
            self.update(connection, folder.path(), &mut runs).await?;
            let mut board = Command::new(program);
            // A script's own files and ours grow side by side.
            board.arg("--logdir").arg(folder.path()).args(["--reload_multifile=true", "--load_fast=false"]);
            board.args(self.port.map(|port| format!("--port={port}"))).args(&self.more).kill_on_drop(true);
            let mut board = board.spawn().context("cannot start tensorboard")?;
            connection.wait_through_restarts(true);
            let follow = async {
                while runs.values().any(|run| !run.is_complete) {
                    tokio::time::sleep(BOARD_UPDATE_INTERVAL).await;
                    self.update(connection, folder.path(), &mut runs).await?;
                }
                std::future::pending::<Result<_>>().await
            };
            tokio::select! {
                status = board.wait() => Ok(status?),
                failure = follow => failure,
            }
        };
        let status = tokio::select! {
            status = serve => status?,
            code = stopped => return Ok(code),
        };
        let code = status.code().or(status.signal().map(|it| 128 + it));
        Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into())
    }

    /// Gives the jobs that were named, and from then on those of them that may have more points.
    async fn jobs_to_read(&self, connection: &Connection, runs: &BTreeMap<JobId, BoardRun>) -> Result<Vec<Job>> {
        let Some((&first, &last)) = runs.keys().next().zip(runs.keys().next_back()) else {
            let query = JobsQuery { jobs: self.jobs.clone(), ..JobsQuery::default() };
            let page = connection.call(async |client| client.brief_jobs(&query, MAX_BOARD_JOBS).await).await?;
            ensure!(
                page.next.is_none(),
                UsageError(format!("tensorboard takes up to {MAX_BOARD_JOBS} jobs; name a range of these"))
            );
            return Ok(page.items);
        };
        // A name may come to stand for a later submit.
        let query =
            JobsQuery { jobs: vec![Selector::between(first, last)], detail: Detail::Brief, ..JobsQuery::default() };
        let mut jobs = Vec::new();
        let is_wanted = |job: &Job| runs.get(&job.id).is_some_and(|run| !run.is_complete);
        connection.for_each_job(query, |job| jobs.extend(Some(job).filter(is_wanted))).await?;
        Ok(jobs)
    }

    async fn update(&self, connection: &Connection, root: &Path, runs: &mut BTreeMap<JobId, BoardRun>) -> Result<()> {
        for job in self.jobs_to_read(connection, runs).await? {
            let run = runs.entry(job.id).or_default();
            let folder = root.join(format!("{}-{:.50}", job.id, job.name.replace('/', "_")));
            if let Some(own) = own_folder(&job).filter(|own| own.read_dir().is_ok()) {
                trainyard_content::disk::remove(&folder)?;
                std::os::unix::fs::symlink(own, folder)?;
                run.is_complete = true;
            } else if job.attempt > 0 {
                run.copy(connection, &job, &folder).await?;
            }
            run.is_complete |= job.state.is_finished();
        }
        Ok(())
    }
}

/// The folder of event files that the job writes itself, if it does.
fn own_folder(job: &Job) -> Option<PathBuf> {
    let is_default = !job.spec.env.contains_key(trainyard_model::spec::environment::TENSORBOARD_DIR);
    job.spec.tracked_by(Tracker::Tensorboard).filter(|_| is_default)?;
    Some(job.latest.output_dir.as_ref()?.join("tensorboard"))
}

impl BoardRun {
    async fn copy(&mut self, connection: &Connection, job: &Job, folder: &Path) -> Result<()> {
        let summary = MetricsQuery { name: None, points: Some(0), ..MetricsQuery::default() };
        for series in connection.call(async |client| client.metrics(job.id, &summary).await).await?.items {
            let copied = self.copied.entry(series.name.clone()).or_default();
            let mut next = Some(*copied).filter(|&copied| copied < series.count);
            while let Some(after) = next {
                let query = PointsQuery { name: series.name.clone(), after };
                let page = connection.call(async |client| client.points(job.id, &query).await).await?;
                let mut file = event_file(folder, job)?;
                let mut points: Vec<_> =
                    page.items.iter().map(|it| Point { step: it.step, time: it.time, value: it.value }).collect();
                // The last point of a running job may yet be replaced.
                points.pop_if(|last| {
                    page.next.is_none() && !job.state.is_finished() && !last.is_settled(SystemTime::now().into())
                });
                for (index, &point) in (after..).zip(&points) {
                    file.write_all(&scalar_event(&series.name, index, point))?;
                }
                file.flush()?;
                *copied = page.next.unwrap_or(after + points.len() as u64);
                next = page.next;
            }
        }
        Ok(())
    }
}

fn event_file(folder: &Path, job: &Job) -> io::Result<BufWriter<File>> {
    fs::create_dir_all(folder)?;
    let mut file = File::options().append(true).create(true).open(folder.join("events.out.tfevents.0"))?;
    if file.metadata()?.len() == 0 {
        file.write_all(&event_file_header(job.submitted_at))?;
    }
    Ok(BufWriter::new(file))
}
