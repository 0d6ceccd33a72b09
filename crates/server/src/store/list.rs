//! Finding jobs. Each query gives ids, and reads no more rows than it gives wherever an index allows.
//!
//! So neither the history nor the length of the queue slows `ls`. There are two exceptions: a search by name reads all
//! names once, and a tag or range of very many jobs is found by walking past the newer jobs outside it.

use trainyard_model::api::MAX_COUNTED;
use trainyard_model::job::StateName;
use trainyard_model::{JobId, Timestamp};

use super::submissions::tag_digest;
use super::{Result, Store, Value};

/// A listing has room for this many of the latest finished jobs, however long the queue is.
const MIN_FINISHED_SHOWN: usize = 10;
/// Up to this many, it is cheaper to read all jobs of a range or a tag than to walk the index of states.
const MAX_JOBS_READ_WHOLE: u64 = 1000;
/// A name that matches fewer submits than this is turned into their ids.
const MAX_NAME_MATCHES: usize = 100;

/// Which jobs a listing is about. An empty list restricts nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    /// Ranges, both ends included.
    pub(crate) ids: Vec<(JobId, JobId)>,
    pub(crate) states: Vec<StateName>,
    pub(crate) owner: Option<String>,
    pub(crate) tags: Vec<(String, String)>,
    /// A part of the name, in any case.
    pub(crate) name: Option<String>,
    /// Only the jobs that finished before this, in the order of their ends and then of their ids.
    pub(crate) ended_before: Option<(Timestamp, JobId)>,
    /// For [`Store::recent`]: leave out the jobs of large sweeps.
    pub(crate) folds: bool,
}

/// How a query finds its rows. The database has no statistics, and cannot choose well by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum QueryPlan {
    /// Reads every job that has the ids and tags.
    ByIdsAndTags,
    /// Walks the jobs of a state in order, until it has enough.
    ByState,
}

impl Filter {
    /// `FROM … WHERE …` for the jobs in any of `states`, and its parameters. `|| ''` and `+ 0` keep an index from use.
    fn clause(&self, states: &[StateName], plan: QueryPlan) -> (String, Vec<Value>) {
        let mut params = Vec::new();
        let mut bind = |value: Value| {
            params.push(value);
            format!("?{}", params.len())
        };
        let (id, no_index) = if plan == QueryPlan::ByState { ("id + 0", "") } else { ("id", " || ''") };
        let mut conditions = vec!["TRUE".to_owned()];
        if !self.ids.is_empty() {
            let ranges: Vec<_> =
                self.ids.iter().map(|(first, last)| format!("{id} BETWEEN {first} AND {last}")).collect();
            conditions.push(any_of(&ranges));
        }
        for (name, value) in &self.tags {
            let digest = bind(tag_digest(name, value));
            conditions.push(match plan {
                QueryPlan::ByIdsAndTags => format!(
                    "id IN (SELECT it.id FROM tags CROSS JOIN jobs AS it
                    WHERE digest = {digest} AND it.id BETWEEN first_job AND last_job)"
                ),
                QueryPlan::ByState => {
                    format!("EXISTS (SELECT 1 FROM tags WHERE digest = {digest} AND first_job = submission + 0)")
                }
            });
        }
        if !states.is_empty() {
            let states: Vec<_> = states.iter().map(|state| bind(state.to_string().into())).collect();
            conditions.push(format!("state{no_index} IN ({})", states.join(", ")));
        }
        if let Some(owner) = &self.owner {
            conditions.push(format!("owner{no_index} = {}", bind(owner.clone().into())));
        }
        if let Some(part) = &self.name {
            let is_like = name_condition(&bind(like_pattern(part)));
            conditions
                .push(format!("EXISTS (SELECT 1 FROM submissions WHERE submissions.id = submission AND {is_like})"));
        }
        if let Some((Timestamp(at), last)) = self.ended_before {
            conditions.push(format!("finished_at BETWEEN 1 AND {at} AND (finished_at < {at} OR id + 0 < {last})"));
        }
        (format!("FROM jobs WHERE {}", conditions.join(" AND ")), params)
    }

    fn has_ids_or_tags(&self) -> bool {
        !(self.ids.is_empty() && self.tags.is_empty())
    }
}

fn name_condition(parameter: &str) -> String {
    format!("lower_name LIKE {parameter} ESCAPE '!'")
}

fn like_pattern(part: &str) -> Value {
    format!("%{}%", part.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_")).into()
}

/// The conditions joined by `OR` as a balanced tree, because the depth of an expression is limited.
fn any_of(conditions: &[String]) -> String {
    if let [only] = conditions {
        return only.clone();
    }
    let (left, right) = conditions.split_at(conditions.len() / 2);
    format!("({} OR {})", any_of(left), any_of(right))
}

impl Store {
    /// Gives a filter by a rare name its ids. One pass over the names is far cheaper than each query's over the jobs.
    pub(crate) fn narrow(&self, filter: &mut Filter) -> Result<()> {
        let is_of_history = filter.states.is_empty() || filter.states.iter().any(|state| state.is_finished());
        let Some(part) = filter.name.as_ref().filter(|_| is_of_history && filter.ids.is_empty()) else { return Ok(()) };
        let sql =
            format!("SELECT id, last_job FROM submissions WHERE {} LIMIT {MAX_NAME_MATCHES}", name_condition("?1"));
        let found = self.rows(&sql, &[like_pattern(part)], |row| Ok((row.job_id(0)?, row.job_id(1)?)))?;
        if found.len() < MAX_NAME_MATCHES {
            // No job has the id 0, and no ids at all would stand for any.
            filter.ids = [(JobId(0), JobId(0))].into_iter().chain(found).collect();
        }
        Ok(())
    }

    /// The matching jobs above `after`, by id.
    pub(crate) fn page(&self, filter: &Filter, after: u64, limit: u32) -> Result<Vec<JobId>> {
        let plan = if filter.has_ids_or_tags() { QueryPlan::ByIdsAndTags } else { QueryPlan::ByState };
        // SQLite seeks to one lower bound only, so a range must begin where the page does.
        let from = JobId(u32::try_from(after).unwrap_or(u32::MAX));
        let ids = filter.ids.iter().map(|&(first, last)| (first.max(from), last)).collect();
        let (clause, mut params) = Filter { ids, ..filter.clone() }.clause(&filter.states, plan);
        let bound = params.len();
        params.extend([i64::try_from(after).unwrap_or(i64::MAX).into(), limit.into()]);
        let sql = format!("SELECT id {clause} AND id > ?{} ORDER BY id LIMIT ?{}", bound + 1, bound + 2);
        self.rows(&sql, &params, |row| row.job_id(0))
    }

    /// The matching jobs that matter most, by id: those that run, the oldest that wait, and the latest to finish.
    pub(crate) fn recent(&self, filter: &Filter, limit: u32) -> Result<Vec<JobId>> {
        let mut shown = self.first_in_states(filter, &StateName::ACTIVE, false, limit)?;
        let mut queued = self.first_in_states(filter, &[StateName::Queued], false, limit)?;
        let finished = self.first_in_states(filter, &StateName::FINISHED, true, limit)?;

        let room = limit as usize - shown.len();
        queued.truncate(room - finished.len().min(MIN_FINISHED_SHOWN).min(room / 2));
        shown.extend(queued.into_iter().chain(finished).take(room));
        shown.sort_unstable();
        Ok(shown)
    }

    /// The oldest or the `latest` matching jobs in `states`. The index orders the jobs of each state apart, and folded
    /// ones apart from the others, so each of those groups takes a query.
    fn first_in_states(&self, filter: &Filter, states: &[StateName], latest: bool, limit: u32) -> Result<Vec<JobId>> {
        let direction = if latest { "DESC" } else { "ASC" };
        let plan = self.cheaper_plan(filter)?;
        let mut found: Vec<(i64, u32)> = Vec::new();
        let folded_values: &[u8] = if filter.folds { &[0] } else { &[0, 1] };
        for &state in states.iter().filter(|state| filter.states.is_empty() || filter.states.contains(state)) {
            let (clause, params) = filter.clause(&[state], plan);
            for folded in folded_values {
                let sql = format!(
                    "SELECT finished_at, id {clause} AND folded = {folded}
                ORDER BY finished_at {direction}, id {direction} LIMIT {limit}"
                );
                found.extend(self.rows(&sql, &params, |row| Ok((row.number(0)?, row.number(1)?)))?);
            }
        }
        found.sort_unstable_by(|a, b| if latest { b.cmp(a) } else { a.cmp(b) });
        Ok(found.into_iter().take(limit as usize).map(|(_, id)| JobId(id)).collect())
    }

    /// When the first of these jobs finished, if any has. `ids` must not be empty.
    pub(crate) fn earliest_end(&self, ids: &[JobId]) -> Result<Option<Timestamp>> {
        let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
        let sql = format!("SELECT finished_at FROM jobs WHERE id IN ({})", ids.join(", "));
        let ends = self.rows(&sql, &[], |row| row.number(0))?;
        Ok(ends.into_iter().filter(|&end| end != 0).min().map(Timestamp))
    }

    /// Few jobs are cheap to read whole, and many are soon met on a walk.
    fn cheaper_plan(&self, filter: &Filter) -> Result<QueryPlan> {
        let ids: u64 = filter.ids.iter().map(|(first, last)| u64::from(last.0 - first.0) + 1).sum();
        let mut has_few_jobs = (1..=MAX_JOBS_READ_WHOLE).contains(&ids);
        for (name, value) in &filter.tags {
            let sql =
                format!("SELECT last_job - first_job + 1 FROM tags WHERE digest = ?1 LIMIT {MAX_JOBS_READ_WHOLE}");
            let sizes = self.rows(&sql, &[tag_digest(name, value)], |row| row.number::<u64>(0))?;
            has_few_jobs |= sizes.iter().sum::<u64>() < MAX_JOBS_READ_WHOLE;
        }
        Ok(if has_few_jobs { QueryPlan::ByIdsAndTags } else { QueryPlan::ByState })
    }

    /// How many matching jobs there are besides `shown`. With a filter, the count stops at [`MAX_COUNTED`].
    pub(crate) fn count_beyond(&self, filter: &Filter, shown: u32) -> Result<u32> {
        let (clause, params) = filter.clause(&filter.states, self.cheaper_plan(filter)?);
        let total = if params.is_empty() && filter.ids.is_empty() && filter.ended_before.is_none() {
            self.committed.job_count
        } else {
            let sql = format!("SELECT count(*) FROM (SELECT 1 {clause} LIMIT {}) AS matching", MAX_COUNTED + shown);
            self.row(&sql, &params, |row| row.number(0))?.unwrap_or(0)
        };
        Ok(total.saturating_sub(shown))
    }
}
