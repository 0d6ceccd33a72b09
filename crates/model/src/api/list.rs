//! Which jobs a list is to have.

use schemars::JsonSchema;

use super::{MAX_PAGE, MAX_SEARCH_BYTES};
use crate::job::StateName;
use crate::spec::{FieldErrors, unknown_key};
use crate::{JobId, Selector, joined};

/// How much of a job an answer has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    Whole,
    /// What a line of a table shows.
    Brief,
}

/// The query of `GET /v1/jobs`. A list is a repeated parameter.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default)]
pub struct JobsQuery {
    /// Any of these.
    #[schemars(rename = "job")]
    pub jobs: Vec<Selector>,
    /// Any of these.
    #[schemars(rename = "state")]
    pub states: Vec<StateName>,
    pub user: Option<String>,
    /// All of these, each as KEY=VALUE.
    #[schemars(rename = "tag", with = "Vec<String>")]
    pub tags: Vec<(String, String)>,
    /// Part of the name, in any case.
    pub search: Option<String>,
    /// With `recent`: only jobs that have ended before this one.
    pub before: Option<JobId>,
    /// Up to `limit` of the unfinished and the latest finished jobs, in place of all jobs.
    pub recent: bool,
    /// With `recent`, and no filter but `user` and `state=queued`: sum up each large sweep.
    pub fold: bool,
    /// With `recent`, and no filter but `state=queued`: those that are next in line first, in place of by id.
    pub by_turn: bool,
    pub after: Option<u64>,
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
    /// It travels as the header [`PREFER`](super::header::PREFER).
    #[schemars(skip)]
    pub detail: Detail,
}

impl JobsQuery {
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = Vec::new();
        pairs.extend(self.jobs.iter().map(|job| ("job", job.to_string())));
        pairs.extend(self.states.iter().map(|state| ("state", state.to_string())));
        pairs.extend(self.user.clone().map(|user| ("user", user)));
        pairs.extend(self.tags.iter().map(|(key, value)| ("tag", format!("{key}={value}"))));
        pairs.extend(self.search.clone().map(|text| ("search", text)));
        pairs.extend(self.before.map(|job| ("before", job.to_string())));
        for (name, is_set) in [("recent", self.recent), ("fold", self.fold), ("by_turn", self.by_turn)] {
            if is_set {
                pairs.push((name, true.to_string()));
            }
        }
        pairs.extend(self.after.map(|after| ("after", after.to_string())));
        pairs.extend(self.limit.map(|limit| ("limit", limit.to_string())));
        pairs
    }

    /// Parses a search box: ids, ranges, states, `user:NAME` and `KEY=VALUE`. The rest is part of a name.
    pub fn typed(text: &str) -> Self {
        let mut query = Self { recent: true, ..Self::default() };
        let (words, quoted) = text.split_once('"').unwrap_or((text, ""));
        let (quoted, more) = quoted.split_once('"').unwrap_or((quoted, ""));
        let mut rest = Vec::new();
        for word in words.split_whitespace().chain(more.split_whitespace()) {
            let tag = word.strip_prefix("tag:").unwrap_or(word);
            let (key, value) = word.strip_prefix("user:").map_or(("tag", tag), |user| ("user", user));
            let is_filter = query.set("state", word.to_owned()).is_ok() || query.set(key, value.to_owned()).is_ok();
            if !is_filter {
                rest.push(word);
            }
        }
        // Beside other words a number is part of a name.
        if let Ok(jobs) = rest.iter().map(|word| word.parse()).collect() {
            query.jobs = jobs;
            rest.clear();
        }
        let name = joined(rest.into_iter().chain(Some(quoted).filter(|it| !it.is_empty())), " ");
        Self { search: name.map(|name| name[..name.floor_char_boundary(MAX_SEARCH_BYTES)].to_owned()), ..query }
    }

    /// Narrows the query to some states. Returns `None` if it asks only for other states.
    pub fn among(&self, states: &[StateName]) -> Option<Self> {
        let states: Vec<_> =
            states.iter().copied().filter(|it| self.states.is_empty() || self.states.contains(it)).collect();
        (!states.is_empty()).then(|| Self { states, ..self.clone() })
    }

    pub fn from_pairs(pairs: Vec<(String, String)>) -> Result<Self, FieldErrors> {
        let mut query = Self::default();
        let mut errors = FieldErrors::default();
        for (key, value) in pairs {
            if let Err(problem) = query.set(&key, value) {
                errors.add(&key, problem.to_string());
            }
        }
        errors.or(query)
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), Box<dyn std::error::Error>> {
        match key {
            "job" => self.jobs.push(value.parse()?),
            "state" => self.states.extend(value.split(',').map(str::parse).collect::<Result<Vec<StateName>, _>>()?),
            "user" => self.user = Some(value),
            "tag" => {
                let (key, value) = value.split_once('=').ok_or("expected KEY=VALUE")?;
                self.tags.push((key.to_owned(), value.to_owned()));
            }
            "search" if value.len() > MAX_SEARCH_BYTES => Err(format!("at most {MAX_SEARCH_BYTES} bytes"))?,
            "search" => self.search = Some(value),
            "before" => self.before = Some(value.parse()?),
            "recent" => self.recent = value.parse()?,
            "fold" => self.fold = value.parse()?,
            "by_turn" => self.by_turn = value.parse()?,
            "after" => self.after = Some(value.parse()?),
            "limit" => {
                let limit = value.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
                self.limit = Some(limit.ok_or(format!("expected a number from 1 to {MAX_PAGE}"))?);
            }
            _ => Err(unknown_key(
                key,
                &["job", "state", "user", "tag", "search", "before", "recent", "fold", "by_turn", "after", "limit"],
            ))?,
        }
        Ok(())
    }
}
