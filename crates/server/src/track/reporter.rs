//! Reporting the jobs that go to one MLflow address, in rounds, for as long as there are any.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, Url};
use tokio::time::{Instant, sleep, timeout};
use trainyard_model::JobId;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::Detail;

use super::config::without_login;
use super::local::LocalServer;
use super::mlflow::{Login, Mlflow, explain};
use super::run::{self, ReportedJob, RunProgress};
use super::{TrackContext, Trackers};
use crate::Error;
use crate::engine::{EngineView, views};
use crate::outbound::{self, Backoff, SendError};
use crate::store::Tracking;

const TRACKING_INTERVAL: Duration = Duration::from_secs(2);
/// An idle local server is kept this long. Starting it takes longer, and the next job of a sweep comes sooner.
const LOCAL_SERVER_IDLE_TIME: Duration = Duration::from_secs(6);
const LOCAL_SERVER_START_TIMEOUT: Duration = Duration::from_mins(5);
const LOCAL_SERVER_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A job whose run MLflow has refused is passed over for this long.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);
const MAX_PAUSE_WHILE_BLOCKED: Duration = Duration::from_mins(10);
/// A job that still cannot be reported this long after its end is given up.
const GIVE_UP_AFTER: Duration = Duration::from_hours(7 * 24);
const RECORDS_PER_COMMIT: usize = 20;

struct TrackingReporter {
    context: Arc<TrackContext>,
    /// The address that the jobs have named. It is empty for the jobs that name none.
    named_url: String,
    /// The client for the address that was last used.
    client: Option<(String, Client)>,
    local_server: Option<LocalServer>,
    paused_until: BTreeMap<JobId, Instant>,
}

enum RoundOutcome {
    /// No job is left to report.
    Idle,
    UpToDate,
    /// There is more to send at once.
    Behind,
    /// MLflow is away, or no job could be reported. The last of them has ended this long ago, or is still running.
    Blocked(Duration),
}

/// What a round has seen so far.
struct Round {
    trackers: Trackers,
    /// Why MLflow is away. Once that is known, the round's other jobs only get the warning.
    outage: Option<String>,
    has_reported: bool,
    is_behind: bool,
    since_last_end: Duration,
}

pub(super) async fn run(context: Arc<TrackContext>, named_url: String) {
    let feed = context.server.feed().clone();
    let mut reporter =
        TrackingReporter { context, named_url, client: None, local_server: None, paused_until: BTreeMap::new() };
    let mut backoff = Backoff::new();
    let mut last_busy = Instant::now();
    loop {
        let last_event = feed.last_event();
        let outcome = reporter.run_round().await.unwrap_or_else(|error| {
            tracing::debug!("cannot report to MLflow for now: {error}");
            RoundOutcome::Blocked(Duration::ZERO)
        });
        match outcome {
            RoundOutcome::Idle if reporter.local_server.is_none() || last_busy.elapsed() > LOCAL_SERVER_IDLE_TIME => {
                return;
            }
            RoundOutcome::Idle => sleep(TRACKING_INTERVAL).await,
            RoundOutcome::Blocked(since_last_end) => {
                if !since_last_end.is_zero() {
                    reporter.local_server = None;
                }
                backoff.wait().await;
                // The older the jobs, the longer a daemon that is otherwise idle sleeps. Any event ends the pause
                // early.
                let pause = (since_last_end / 20).min(MAX_PAUSE_WHILE_BLOCKED);
                let _ = timeout(pause, feed.wait_for_event_after(last_event)).await;
            }
            RoundOutcome::Behind => backoff = Backoff::new(),
            RoundOutcome::UpToDate => {
                backoff = Backoff::new();
                last_busy = Instant::now();
                sleep(TRACKING_INTERVAL).await;
            }
        }
    }
}

impl TrackingReporter {
    async fn run_round(&mut self) -> Result<RoundOutcome, Error> {
        let url = self.named_url.clone();
        let ids = self.context.server.read_store(move |store| store.jobs_with_open_tracking(&url)).await?;
        if ids.is_empty() {
            return Ok(RoundOutcome::Idle);
        }
        let trackers = (self.context.trackers)();
        let mut round = Round {
            outage: trackers.is_err().then(|| "the server's config has an error".to_owned()),
            trackers: trackers.unwrap_or_default(),
            has_reported: false,
            is_behind: false,
            since_last_end: Duration::MAX,
        };
        self.paused_until.retain(|_, until| *until > Instant::now());
        for group in ids.chunks(RECORDS_PER_COMMIT) {
            let mut changed = Vec::new();
            for &id in group {
                if let Some(tracking) = self.report_job(id, &ids, &mut round).await? {
                    changed.push((id, tracking));
                }
            }
            let server = &self.context.server;
            server
                .write_store(move |store| changed.iter().try_for_each(|(id, new)| store.save_tracking(*id, new)))
                .await?;
        }
        Ok(if round.outage.is_some() || !round.has_reported {
            RoundOutcome::Blocked(round.since_last_end)
        } else if round.is_behind {
            RoundOutcome::Behind
        } else {
            RoundOutcome::UpToDate
        })
    }

    /// Returns the job's record if that has changed. `all_ids` are the jobs of the whole round.
    async fn report_job(&mut self, id: JobId, all_ids: &[JobId], round: &mut Round) -> Result<Option<Tracking>, Error> {
        let Some((job, before)) = self.context.server.read(move |view| load(view, id)).await? else { return Ok(None) };
        let since_end = job.view.finished_at.map_or(Duration::ZERO, |end| job.read_at.since(end).into());
        round.since_last_end = round.since_last_end.min(since_end);
        if self.paused_until.contains_key(&id) {
            return Ok(None);
        }
        let mut tracking = before.clone();
        let outcome = match round.outage.clone() {
            Some(problem) => Err(SendError::Unavailable(problem)),
            None => self.update_run(&round.trackers, &job, &mut tracking).await,
        };
        match &outcome {
            Ok(progress) => {
                round.has_reported = true;
                round.is_behind |= *progress == RunProgress::Behind;
            }
            Err(SendError::Unavailable(problem)) => round.outage = Some(problem.clone()),
            Err(error @ SendError::Throttled(pause)) => {
                round.outage = Some(error.to_string());
                self.paused_until.extend(all_ids.iter().map(|&id| (id, Instant::now() + *pause)));
            }
            Err(SendError::Refused(..) | SendError::NotPossible(_)) => {
                self.paused_until.insert(id, Instant::now() + PAUSE_AFTER_REFUSAL);
            }
        }
        record_problem(&mut tracking, outcome.err(), since_end);
        Ok((tracking != before).then_some(tracking))
    }

    async fn update_run(
        &mut self,
        trackers: &Trackers,
        job: &ReportedJob,
        tracking: &mut Tracking,
    ) -> Result<RunProgress, SendError> {
        let (url, login) = self.destination(trackers, job).await?;
        let client = self.client_for(&url).await?;
        run::update(&self.context.logs, &Mlflow { client: &client, url: &url, login }, job, tracking).await
    }

    /// The config's credentials go to the config's address alone, and a job's only to an address that it has named.
    async fn destination(&mut self, trackers: &Trackers, job: &ReportedJob) -> Result<(String, Login), SendError> {
        let named = Url::parse(&self.named_url).ok().map(|url| without_login(&url));
        if let Some(configured) = &trackers.url
            && (self.named_url.is_empty() || named == Some(without_login(configured)))
        {
            let login = trackers.token.clone().map(Login::Token).or_else(|| Login::from_url(configured));
            let login = login.unwrap_or_else(|| Login::from_variables(|name| std::env::var(name).ok()));
            return Ok((without_login(configured), login));
        }
        match named {
            Some(named) => Ok((named, Login::from_variables(|name| job.env.get(name).cloned()))),
            None if self.named_url.is_empty() => Ok((self.local_server_url(trackers, job).await?, Login::None)),
            None => Err(SendError::Unavailable("its url is not a URL".to_owned())),
        }
    }

    async fn client_for(&mut self, url: &str) -> Result<Client, SendError> {
        if let Some((_, client)) = self.client.as_ref().filter(|(last_url, _)| last_url == url) {
            return Ok(client.clone());
        }
        let parsed = Url::parse(url).map_err(|error| SendError::Unavailable(error.to_string()))?;
        let client = outbound::client_for(&parsed).await?;
        self.client = Some((url.to_owned(), client.clone()));
        Ok(client)
    }

    /// Starts the local server unless it runs, and returns its URL once it answers.
    async fn local_server_url(&mut self, trackers: &Trackers, job: &ReportedJob) -> Result<String, SendError> {
        self.local_server.take_if(|server| server.why_ended().is_some());
        if let Some(server) = &self.local_server {
            return Ok(server.url.clone());
        }
        let local = &self.context.local;
        let program =
            local.find_program(trackers, &job.view.owner, job.env.get("PATH")).map_err(SendError::NotPossible)?;
        let started = LocalServer::start(&local.folder, &program).await;
        let mut server =
            started.map_err(|error| SendError::Unavailable(format!("cannot start a local server: {error}")))?;
        let url = server.url.clone();
        let client = self.client_for(&url).await?;
        let mlflow = Mlflow { client: &client, url: &url, login: Login::None };
        let began = Instant::now();
        while !mlflow.is_up().await {
            if let Some(problem) = server.why_ended() {
                return Err(SendError::Unavailable(problem));
            }
            if began.elapsed() > LOCAL_SERVER_START_TIMEOUT {
                return Err(SendError::Unavailable("the local server does not answer".to_owned()));
            }
            sleep(LOCAL_SERVER_POLL_INTERVAL).await;
        }
        self.local_server = Some(server);
        Ok(url)
    }
}

/// Returns `None` if the job has been pruned.
fn load(view: EngineView<'_>, id: JobId) -> Result<Option<(ReportedJob, Tracking)>, Error> {
    let store = view.store();
    let Some(tracking) = store.tracking(id)? else { return Ok(None) };
    let job = view.entry(id)?.job;
    let mut env = store.origin(job.batch)?.unwrap_or_default().env;
    env.extend(store.spec(&job)?.env);
    let job_view = views::job(view, id, &Caller::local("", Role::Viewer), Detail::Whole)?;
    Ok(Some((ReportedJob { view: job_view, env, read_at: view.now() }, tracking)))
}

/// Notes on the job's record how the last try went, which its owner sees as a warning.
fn record_problem(tracking: &mut Tracking, error: Option<SendError>, since_end: Duration) {
    let gives_up = error.is_some() && since_end > GIVE_UP_AFTER;
    let next_step =
        if gives_up { "its run stays incomplete" } else { "its metrics are kept, and sent when that passes" };
    tracking.problem = error.map(|error| format!("cannot report to MLflow: {}; {next_step}", explain(&error)));
    tracking.is_closed |= gives_up;
}
