use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use trainyard_model::access::Caller;
use trainyard_model::api::{JobsQuery, MAX_PAGE};
use trainyard_model::compare::{CompareRequest, Comparison, Contender, MAX_JOBS, settings};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{AttemptId, Selector};

use super::access::Who;
use super::input::Body;
use super::patience::at_length;
use super::{Api, Shared};
use crate::Error;
use crate::logs::series::Catalogue;

/// So many jobs are read in one turn of the engine.
const PAGE: u32 = MAX_PAGE / 10;

pub(super) async fn jobs(State(api): Shared, Extension(caller): Who, body: Body) -> Result<Response, Error> {
    let request: CompareRequest = body.parse()?;
    let found = find(&api, &request.jobs, &caller).await?;
    Ok(at_length(async move { compare(&api, &request, found).await }).await)
}

pub(super) async fn make(api: &Api, request: &CompareRequest, caller: &Caller) -> Result<Comparison, Error> {
    compare(api, request, find(api, &request.jobs, caller).await?).await
}

/// Each without its metrics, and with its attempts.
async fn find(api: &Api, jobs: &[Selector], caller: &Caller) -> Result<Vec<(Contender, Vec<AttemptId>)>, Error> {
    let refuse = |problem: String| Err(FieldErrors::single("jobs", problem).into());
    let (mut query, mut found) =
        (JobsQuery { jobs: jobs.to_vec(), limit: Some(PAGE), ..JobsQuery::default() }, Vec::new());
    while found.is_empty() || query.after.is_some() {
        let (next, by) = (query.clone(), caller.clone());
        let page = api.server.read(move |engine| engine.jobs(next, &by)).await?;
        if page.items.is_empty() || jobs.is_empty() {
            return refuse("no job matches".to_owned());
        } else if found.len() >= MAX_JOBS {
            return refuse(format!("compare takes up to {MAX_JOBS} jobs; name a range of these"));
        }
        query.after = page.next;
        for job in page.items {
            if job.attempt > 0 && !caller.may_read(&job.owner) {
                return Err(Error::not_yours(job.id, &job.owner));
            }
            let (params, attempts) = (settings(&job.spec), job.attempts.iter().map(|it| it.id).collect());
            found.push((
                Contender { id: job.id, name: job.name, state: job.state, params, metrics: [].into() },
                attempts,
            ));
        }
    }
    Ok(found)
}

async fn compare(
    api: &Api,
    request: &CompareRequest,
    found: Vec<(Contender, Vec<AttemptId>)>,
) -> Result<Comparison, Error> {
    let rules = request.clone();
    let items = api.on_disk("read the metrics", move |logs| {
        let score = |(job, attempts): (Contender, Vec<AttemptId>)| {
            let all = Catalogue::read(logs.clone(), &attempts)?.summaries()?;
            Ok(Contender { metrics: all.into_iter().map(|series| rules.score(series)).collect(), ..job })
        };
        found.into_iter().map(score).collect()
    });
    Ok(request.compare(items.await?)?)
}
