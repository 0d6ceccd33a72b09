//! A command's way to the daemon: it starts one when none runs, and rides out a restart.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use trainyard_client::{Client, Error, LONG_POLL};
use trainyard_model::api::{ArtifactsQuery, Job, JobQuery, JobsQuery, MAX_PAGE};
use trainyard_model::artifact::{Artifact, RestQuery};
use trainyard_model::spec::environment::TOKEN;
use trainyard_model::{JobId, Selector};

use crate::exit::Usage;
use crate::home::Home;
use crate::route::Route;
use crate::{daemon, output, silence};

/// How long a command that does not wait for jobs waits for a daemon to come back.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same for a server that has never answered, whose address may simply be wrong.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
pub(crate) const RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Connection {
    pub(crate) home: Home,
    pub(crate) route: Route,
    pub(crate) client: Client,
    /// A command that has had an answer starts no daemon: it would undo `daemon stop`.
    answered: Cell<bool>,
    rides_out: Cell<bool>,
}

impl Connection {
    pub(crate) fn new(home: Home) -> Result<Self> {
        let route = Route::find(&home)?;
        if matches!(route, Route::Shared) && daemon::is_running(&home) {
            output::remark(&format!(
                "this is the host's shared queue; your own daemon still runs, and TRAINYARD_HOME={} reaches it",
                home.root.display()
            ));
        }
        if !matches!(route, Route::Remote(..)) && std::env::var_os(TOKEN).is_some_and(|token| !token.is_empty()) {
            output::warning("TRAINYARD_TOKEN is set without TRAINYARD_URL, so this goes to the queue of this host");
        }
        Ok(Self { client: route.client(&home), home, route, answered: false.into(), rides_out: false.into() })
    }

    /// From its first answer on, waits for a lost daemon without limit.
    pub(crate) fn ride_out_restarts(&self) {
        self.rides_out.set(true);
    }

    pub(crate) fn stop_riding_out(&self) {
        self.rides_out.set(false);
    }

    /// Repeats `request` until it is answered, so it must be safe to repeat.
    pub(crate) async fn call<T>(&self, request: impl AsyncFn(&Client) -> Result<T, Error>) -> Result<T> {
        let mut lost_at = None;
        let (mut maybe_sent, mut remarked, mut starts_left) = (false, false, daemon::STARTS);
        loop {
            let rides_out = self.answered.get() && self.rides_out.get();
            let error = match silence::explained(&self.home, &self.route, &self.client, Box::pin(request(&self.client)))
                .await
            {
                Err(error) if error.is_transient() || (rides_out && error.kind() == Some("database")) => error,
                answer => {
                    self.answered.set(true);
                    return Ok(answer?);
                }
            };
            maybe_sent |= matches!(error, Error::Interrupted);
            let is_first = !self.answered.get();
            if is_first && matches!((&error, &self.route), (Error::NoDaemon, Route::Own)) && starts_left > 0 {
                starts_left -= 1;
                Box::pin(daemon::start_on_demand(&self.home)).await?;
                continue;
            }

            let waited = lost_at.get_or_insert_with(Instant::now).elapsed();
            let is_unknown = is_first && !maybe_sent && !matches!(self.route, Route::Own);
            if rides_out {
                if waited > Duration::from_secs(1) && !std::mem::replace(&mut remarked, true) {
                    output::remark(&match (&error, &self.route) {
                        (Error::Refused(_), _) | (_, Route::Remote(..)) => format!("{error}; waiting"),
                        _ => "the daemon is gone, and jobs go on; waiting for `trainyard daemon start`".to_owned(),
                    });
                }
            } else if waited > if is_unknown { FIRST_PATIENCE } else { PATIENCE } {
                ensure!(!maybe_sent, "{error}; the request may or may not have been carried out");
                ensure!(!matches!((&error, &self.route), (Error::NoDaemon, Route::Shared)), daemon::shared::IS_DOWN);
                bail!(error);
            }
            tokio::time::sleep((waited / 10).clamp(RETRY, 10 * RETRY)).await;
        }
    }

    /// For a request that is refused when it is repeated.
    pub(crate) async fn call_once<T>(&self, request: impl AsyncFn(&Client) -> Result<T, Error>) -> Result<T> {
        let maybe_sent = Cell::new(false);
        let note = |error: &Error| maybe_sent.set(maybe_sent.get() || matches!(error, Error::Interrupted));
        match self.call(async |client| request(client).await.inspect_err(note)).await {
            Err(error) if maybe_sent.get() && matches!(error.downcast_ref(), Some(Error::Refused(_))) => {
                Err(error.context("an earlier try got no answer, and may have been carried out"))
            }
            answer => answer,
        }
    }

    /// Gives `each` all of the matching jobs, by id.
    pub(crate) async fn for_each_job(&self, mut query: JobsQuery, mut each: impl FnMut(Job)) -> Result<()> {
        query.limit = Some(MAX_PAGE);
        loop {
            let page = self.call(async |client| client.jobs(&query).await).await?;
            page.items.into_iter().for_each(&mut each);
            query.after = page.next;
            if query.after.is_none() {
                return Ok(());
            }
        }
    }

    /// Also gives how many more there are that cannot be listed.
    pub(crate) async fn artifacts(&self, id: JobId, live: bool) -> Result<(Vec<Artifact>, usize)> {
        let first = self.call(async |client| client.artifacts(id, &ArtifactsQuery { live }).await).await?;
        let mut unlisted = first.more.unwrap_or(0) as usize;
        let known: HashSet<_> = first.items.iter().map(|file| file.path.clone()).collect();
        let mut files = first.items;
        let mut query = RestQuery { after: None, live };
        while unlisted > 0 {
            let mut page = self.call(async |client| client.rest_of_artifacts(id, &query).await).await?.items;
            let Some(last) = page.last() else { break };
            query.after = Some(last.path.clone());
            page.retain(|file| !known.contains(&file.path));
            unlisted = unlisted.saturating_sub(page.len());
            files.extend(page);
        }
        Ok((files, unlisted))
    }

    pub(crate) async fn one_job(&self, selector: &Selector) -> Result<Job> {
        let query = JobsQuery { jobs: vec![selector.clone()], limit: Some(1), ..JobsQuery::default() };
        let mut page = self.call(async |client| client.jobs(&query).await).await?;
        let job = page.items.pop().filter(|_| page.next.is_none());
        Ok(job.ok_or_else(|| Usage(format!("{selector} names several jobs, and this command takes one")))?)
    }

    pub(crate) async fn finished_job(&self, id: JobId) -> Result<Job> {
        loop {
            let job = self.call(async |client| client.job(id, &JobQuery { wait: Some(LONG_POLL) }).await).await?;
            if job.state.is_finished() {
                return Ok(job);
            }
        }
    }
}
