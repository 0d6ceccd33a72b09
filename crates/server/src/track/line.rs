//! Serving the jobs that go to one MLflow address, for as long as there are any.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqwest::{Client, Url};
use tokio::time::{Instant, sleep, timeout};
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::Job;
use trainyard_model::spec::Table;
use trainyard_model::{JobId, Timestamp};

use super::config::public;
use super::local::{self, LocalServer};
use super::mlflow::{Login, Mlflow, explain};
use super::{Trackers, report};
use crate::engine::Engine;
use crate::outbound::{self, Backoff, Setback};
use crate::store::Tracking;
use crate::{Api, Error};

const INTERVAL: Duration = Duration::from_secs(2);
/// Starting the local server takes longer than this, and the next job of a sweep comes sooner.
const LINGERING: Duration = Duration::from_secs(6);
const START_LIMIT: Duration = Duration::from_mins(5);
/// For a job whose run MLflow has refused.
const AFTER_REFUSAL: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
/// From a job's end.
const GIVING_UP: Duration = Duration::from_hours(7 * 24);
/// The records of so many jobs share a commit.
const SAVED_TOGETHER: usize = 20;

struct Line {
    api: Arc<Api>,
    /// Empty for the jobs that name none.
    own_url: String,
    client: Option<(String, Client)>,
    local: Option<LocalServer>,
    not_before: BTreeMap<JobId, Instant>,
}

enum Round {
    Idle,
    Done,
    Unfinished,
    /// No job was served. The youngest has been over for so long.
    Blocked(Duration),
}

pub(super) async fn serve(api: Arc<Api>, own_url: String) {
    let mut line = Line { api, own_url, client: None, local: None, not_before: BTreeMap::new() };
    let (mut backoff, mut busy_at) = (Backoff::new(), Instant::now());
    loop {
        let last_event = line.api.server.feed.last();
        match line.round().await.unwrap_or(Round::Blocked(Duration::ZERO)) {
            Round::Idle if line.local.is_none() || busy_at.elapsed() > LINGERING => return,
            Round::Idle => sleep(INTERVAL).await,
            Round::Blocked(age) => {
                line.local.take_if(|_| !age.is_zero());
                backoff.wait().await;
                // A daemon that is otherwise idle should sleep.
                let _ = timeout((age / 20).min(LONGEST_PAUSE), line.api.server.feed.beyond(last_event)).await;
            }
            Round::Unfinished => backoff = Backoff::new(),
            Round::Done => {
                (backoff, busy_at) = (Backoff::new(), Instant::now());
                sleep(INTERVAL).await;
            }
        }
    }
}

impl Line {
    async fn round(&mut self) -> Result<Round, Error> {
        let url = self.own_url.clone();
        let jobs = self.api.server.read(move |engine| Ok(engine.store().jobs_with_open_tracking(&url)?)).await?;
        if jobs.is_empty() {
            return Ok(Round::Idle);
        }
        let settings = (self.api.settings)().and_then(|settings| settings.trackers);
        // Once it is known to be away, the other jobs only get the warning.
        let mut away = settings.is_err().then(|| "the server's config has an error".to_owned());
        let (settings, mut has_more, mut has_served, mut age) =
            (settings.unwrap_or_default(), false, false, Duration::MAX);
        self.not_before.retain(|_, at| *at > Instant::now());
        for some in jobs.chunks(SAVED_TOGETHER) {
            let mut changed = Vec::new();
            for &id in some {
                let Some((job, env, before)) = self.load(id).await? else { continue };
                let over_for =
                    job.finished_at.map_or(Duration::ZERO, |at| Timestamp::from(SystemTime::now()).since(at).into());
                age = age.min(over_for);
                if self.not_before.contains_key(&id) {
                    continue;
                }
                let mut tracking = before.clone();
                let outcome = match away.clone() {
                    Some(problem) => Err(Setback::Away(problem)),
                    None => self.update(&settings, (&job, &env), &mut tracking).await,
                };
                match &outcome {
                    Ok(is_behind) => (has_more, has_served) = (has_more || *is_behind, true),
                    Err(Setback::Away(problem)) => away = Some(problem.clone()),
                    Err(setback @ Setback::Throttled(pause)) => {
                        away = Some(setback.to_string());
                        self.not_before.extend(jobs.iter().map(|&id| (id, Instant::now() + *pause)));
                    }
                    Err(Setback::Refused(..) | Setback::Unready(_)) => {
                        self.not_before.insert(id, Instant::now() + AFTER_REFUSAL);
                    }
                }
                note(&mut tracking, outcome.err(), over_for);
                changed.extend((tracking != before).then_some((id, tracking)));
            }
            let save = move |engine: &mut Engine, _| {
                Ok(changed.iter().try_for_each(|(id, it)| engine.store().save_tracking(*id, it))?)
            };
            self.api.server.write(save, |_, ()| Ok(())).await?;
        }
        Ok(if away.is_some() || !has_served {
            Round::Blocked(age)
        } else if has_more {
            Round::Unfinished
        } else {
            Round::Done
        })
    }

    /// With its variables. Nothing if it has been pruned.
    async fn load(&self, id: JobId) -> Result<Option<(Job, Table, Tracking)>, Error> {
        let load = move |engine: &Engine| {
            let Some(tracking) = engine.store().tracking(id)? else { return Ok(None) };
            let job = engine.entry(id)?.job;
            let mut env = engine.store().origin(job.batch)?.unwrap_or_default().env;
            env.extend(engine.spec(&job)?.env);
            Ok(Some((engine.job(id, &Caller::local("", Role::Viewer))?, env, tracking)))
        };
        self.api.server.read(load).await
    }

    async fn update(
        &mut self,
        settings: &Trackers,
        (job, env): (&Job, &Table),
        tracking: &mut Tracking,
    ) -> Result<bool, Setback> {
        let named = Url::parse(&self.own_url).ok().map(|url| public(&url));
        // Our credentials go to our address alone, and the job's only to one that it has named itself.
        let (url, login) = match (settings.url.as_ref(), named) {
            (Some(ours), named) if self.own_url.is_empty() || named == Some(public(ours)) => {
                let given = settings.token.clone().map(Login::Token).or_else(|| Login::in_url(ours));
                (public(ours), given.unwrap_or_else(|| Login::among(|name| std::env::var(name).ok())))
            }
            (_, Some(named)) => (named, Login::among(|name| env.get(name).cloned())),
            _ if self.own_url.is_empty() => (self.start_local(settings, (job, env)).await?, Login::None),
            _ => return Err(Setback::Away("its url is not a URL".to_owned())),
        };
        let client = self.client(&url).await?;
        report::update(&self.api, &Mlflow { client: &client, url: &url, login }, (job, env), tracking).await
    }

    async fn client(&mut self, url: &str) -> Result<Client, Setback> {
        if let Some((_, client)) = self.client.as_ref().filter(|(known, _)| known == url) {
            return Ok(client.clone());
        }
        let client = outbound::client_for(&Url::parse(url).map_err(|error| Setback::Away(error.to_string()))?).await?;
        Ok(self.client.insert((url.to_owned(), client)).1.clone())
    }

    /// Gives its URL once it answers.
    async fn start_local(&mut self, settings: &Trackers, (job, env): (&Job, &Table)) -> Result<String, Setback> {
        let program = local::program(&self.api, settings, &job.owner, env.get("PATH"));
        self.local.take_if(|local| local.end().is_some());
        if let Some(local) = &self.local {
            return Ok(local.url.clone());
        }
        let started = LocalServer::start(&self.api.mlflow_dir, &program.map_err(Setback::Unready)?).await;
        let mut local = started.map_err(|error| Setback::Away(format!("cannot start a local server: {error}")))?;
        let (client, began) = (self.client(&local.url).await?, Instant::now());
        while !(Mlflow { client: &client, url: &local.url, login: Login::None }).is_up().await {
            let too_slow = || (began.elapsed() > START_LIMIT).then(|| "the local server does not answer".to_owned());
            local.end().or_else(too_slow).map_or(Ok(()), |problem| Err(Setback::Away(problem)))?;
            sleep(Duration::from_millis(250)).await;
        }
        Ok(self.local.insert(local).url.clone())
    }
}

fn note(tracking: &mut Tracking, setback: Option<Setback>, over_for: Duration) {
    let is_hopeless = setback.is_some() && over_for > GIVING_UP;
    let outlook =
        if is_hopeless { "its run stays incomplete" } else { "its metrics are kept, and sent when that passes" };
    tracking.problem = setback.map(|setback| format!("cannot report to MLflow: {}; {outlook}", explain(&setback)));
    tracking.is_closed |= is_hopeless;
}
