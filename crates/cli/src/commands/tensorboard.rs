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
use trainyard_trainlog::{event_file_header, scalar_event};

use crate::connection::Connection;
use crate::exit::{self, Usage};

const EXAMPLES: &str = "\
It runs the `tensorboard` on your PATH until Ctrl-C. A job that has `--track tensorboard` and whose folder is on this
host is shown from there, with all that its script has logged. For any other, the metrics are fetched from the queue.

Examples:
  trainyard tensorboard 12
  trainyard tensorboard @sweep --port 6007 -- --bind_all";

const MAX_JOBS: u32 = 500;
const INTERVAL: Duration = Duration::from_secs(5);

/// Serve the curves of jobs with TensorBoard
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Tensorboard {
    /// Ids (12), ranges (10-33), or @NAME for the latest submit with that name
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
struct Run {
    /// How many points it has of each metric.
    copied: BTreeMap<String, u64>,
    is_whole: bool,
}

impl Tensorboard {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<ExitCode> {
        let program = trainyard_project::tools::on_path("tensorboard");
        let program =
            program.ok_or_else(|| Usage("tensorboard is not on PATH; `pip install tensorboard` gets it".into()))?;
        let (folder, mut runs) = (tempfile::Builder::new().prefix("trainyard-board-").tempdir()?, BTreeMap::new());
        let stopped = exit::at_a_signal()?;
        let serve = async {
            self.update(daemon, folder.path(), &mut runs).await?;
            let mut board = Command::new(program);
            // A script's own files and ours grow side by side.
            board.arg("--logdir").arg(folder.path()).args(["--reload_multifile=true", "--load_fast=false"]);
            board.args(self.port.map(|port| format!("--port={port}"))).args(&self.more).kill_on_drop(true);
            let mut board = board.spawn().context("cannot start tensorboard")?;
            daemon.ride_out_restarts();
            let follow = async {
                while runs.values().any(|run| !run.is_whole) {
                    tokio::time::sleep(INTERVAL).await;
                    self.update(daemon, folder.path(), &mut runs).await?;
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

    /// Those that were named, and later those of them that may have more.
    async fn jobs_to_read(&self, daemon: &Connection, runs: &BTreeMap<JobId, Run>) -> Result<Vec<Job>> {
        let Some((&first, &last)) = runs.keys().next().zip(runs.keys().next_back()) else {
            let query = JobsQuery { jobs: self.jobs.clone(), ..JobsQuery::default() };
            let page = daemon.call(async |client| client.brief_jobs(&query, MAX_JOBS).await).await?;
            ensure!(
                page.next.is_none(),
                Usage(format!("tensorboard takes up to {MAX_JOBS} jobs; name a range of these"))
            );
            return Ok(page.items);
        };
        // A name may come to stand for a later submit.
        let (query, mut jobs) = (
            JobsQuery { jobs: vec![Selector::between(first, last)], detail: Detail::Brief, ..JobsQuery::default() },
            Vec::new(),
        );
        let is_wanted = |job: &Job| runs.get(&job.id).is_some_and(|run| !run.is_whole);
        daemon.for_each_job(query, |job| jobs.extend(Some(job).filter(is_wanted))).await?;
        Ok(jobs)
    }

    async fn update(&self, daemon: &Connection, root: &Path, runs: &mut BTreeMap<JobId, Run>) -> Result<()> {
        for job in self.jobs_to_read(daemon, runs).await? {
            let (run, folder) =
                (runs.entry(job.id).or_default(), root.join(format!("{}-{:.50}", job.id, job.name.replace('/', "_"))));
            if let Some(own) = own_folder(&job).filter(|own| own.read_dir().is_ok()) {
                trainyard_content::disk::remove(&folder)?;
                std::os::unix::fs::symlink(own, folder)?;
                run.is_whole = true;
            } else if job.attempt > 0 {
                run.copy(daemon, &job, &folder).await?;
            }
            run.is_whole |= job.state.is_finished();
        }
        Ok(())
    }
}

fn own_folder(job: &Job) -> Option<PathBuf> {
    let is_default = !job.spec.env.contains_key(trainyard_model::spec::environment::TENSORBOARD_DIR);
    job.spec.tracked_by(Tracker::Tensorboard).filter(|_| is_default)?;
    Some(job.latest.output_dir.as_ref()?.join("tensorboard"))
}

impl Run {
    async fn copy(&mut self, daemon: &Connection, job: &Job, folder: &Path) -> Result<()> {
        let summary = MetricsQuery { name: None, points: Some(0), ..MetricsQuery::default() };
        for series in daemon.call(async |client| client.metrics(job.id, &summary).await).await?.items {
            let copied = self.copied.entry(series.name.clone()).or_default();
            let mut next = Some(*copied).filter(|&copied| copied < series.count);
            while let Some(after) = next {
                let query = PointsQuery { name: series.name.clone(), after };
                let (page, mut file) =
                    (daemon.call(async |client| client.points(job.id, &query).await).await?, event_file(folder, job)?);
                let mut points: Vec<_> =
                    page.items.iter().map(|it| Point { step: it.step, time: it.time, value: it.value }).collect();
                points.pop_if(|last| {
                    page.next.is_none() && !job.state.is_finished() && !last.is_settled(SystemTime::now().into())
                });
                (after..)
                    .zip(&points)
                    .try_for_each(|(place, &point)| file.write_all(&scalar_event(&series.name, place, point)))?;
                file.flush()?;
                (*copied, next) = (page.next.unwrap_or(after + points.len() as u64), page.next);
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
