use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::Result;
use trainyard_model::Selector;
use trainyard_model::api::{Job, JobsQuery, MAX_COUNTED, MAX_PAGE, Page, SweepSummary};
use trainyard_model::job::StateName;
use trainyard_model::reading::Progress;

use super::key_value;
use crate::connection::Connection;
use crate::output::{self, Cell, Table, job};

const EXAMPLES: &str = "\
A sweep of more than 20 jobs is one line, unless you name it, filter by state or tag, or ask for --all or --json.

Examples:
  trainyard ls
  trainyard ls --state failed --tag study=lr
  trainyard ls 10-33 --json";

const HEADINGS: [&str; 13] =
    ["ID", "NAME", "USER", "STATE", "PRIO", "NODE", "GPU", "TIME", "PROGRESS", "LOSS", "ETA", "SUBMITTED", "DETAIL"];
const WIDE: usize = 110;

/// List the unfinished jobs and the latest finished ones
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Ls {
    /// Ids (12), ranges (10-33), or @NAME for the latest submit with that name
    jobs: Vec<Selector>,
    /// List every job
    #[arg(short, long, conflicts_with = "limit")]
    all: bool,
    /// List at most this many [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PAGE)))]
    limit: Option<u32>,
    /// Only queued, preparing, running, stopping, succeeded, failed or cancelled jobs; may be repeated
    #[arg(long, value_delimiter = ',')]
    state: Vec<StateName>,
    /// Only this user's jobs
    #[arg(long)]
    user: Option<String>,
    /// Only jobs with this tag; may be repeated
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    tag: Vec<(String, String)>,
    /// Print an array of jobs as JSON
    #[arg(long)]
    json: bool,
}

impl Ls {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        let Self { jobs, all, limit, state: states, user, tag: tags, json } = self;
        let filtered = !(jobs.is_empty() && states.is_empty() && user.is_none() && tags.is_empty());
        let has_states = !states.is_empty();
        let query = JobsQuery {
            jobs,
            states,
            user,
            tags,
            recent: !all,
            fold: !json && !has_states,
            limit,
            ..JobsQuery::default()
        };
        let mut page = Page::whole(Vec::new());
        if all {
            daemon.for_each_job(query, |job| page.items.push(job)).await?;
        } else {
            page = daemon.call(async |client| client.jobs(&query).await).await?;
        }

        let (more, is_empty) = (page.more.unwrap_or(0), page.items.is_empty() && page.sweeps.is_empty());
        match () {
            () if json => output::json(&page.items)?,
            () if is_empty && filtered => output::remark("no job matches"),
            () if is_empty => output::remark("no jobs; queue one with `trainyard submit -- python train.py`"),
            () => print(&page, daemon)?,
        }
        if let Some(SweepSummary { first, last, .. }) = page.sweeps.last() {
            output::remark(&format!("`trainyard ls {first}-{last}` lists the jobs of a sweep"));
        }
        if more > 0 {
            let bound = if filtered && more == MAX_COUNTED { "at least " } else { "" };
            output::remark(&format!("{bound}{more} more; --all lists them"));
        }
        Ok(())
    }
}

fn print(Page { items: jobs, sweeps, .. }: &Page<Job>, daemon: &Connection) -> io::Result<()> {
    let owners: BTreeSet<_> =
        jobs.iter().map(|job| &job.owner).chain(sweeps.iter().map(|sweep| &sweep.owner)).collect();
    // On a narrow terminal, progress has the better claim to the room.
    let is_narrow = output::terminal_size().is_some_and(|(columns, _)| columns < WIDE);
    let with_age = !is_narrow || (sweeps.is_empty() && jobs.iter().all(|job| job.progress == Progress::default()));
    let elsewhere = jobs.iter().flat_map(|job| &job.latest.node).any(|node| *node != daemon.home.node);
    let rows: BTreeMap<_, _> = (jobs.iter().map(|job| (job.id, row(job, owners.len() > 1, elsewhere, with_age))))
        .chain(sweeps.iter().map(|sweep| (sweep.first, sweep_row(sweep, owners.len() > 1, with_age))))
        .collect();
    Table { headings: &HEADINGS, elastic: &[("NAME", 1), ("DETAIL", 3)], rows: rows.into_values().collect() }.print()
}

fn sweep_row(sweep: &SweepSummary, with_owner: bool, with_age: bool) -> [Cell; 13] {
    HEADINGS.map(|heading| match heading {
        "ID" => format!("{}-{}", sweep.first, sweep.last).into(),
        "NAME" => sweep.name.as_str().into(),
        "USER" if with_owner => sweep.owner.as_str().into(),
        "STATE" => job::state(sweep.state()),
        "PROGRESS" => job::bar(&sweep.progress()).into(),
        "SUBMITTED" if with_age => job::ago(sweep.submitted_at).into(),
        "DETAIL" => output::toned(sweep.detail()),
        _ => "".into(),
    })
}

fn row(job: &Job, with_owner: bool, with_node: bool, with_age: bool) -> [Cell; 13] {
    [
        job.id.into(),
        job.name.as_str().into(),
        if with_owner { job.owner.as_str() } else { "" }.into(),
        job::state(job.state),
        if job.waiting.is_some() && job.spec.priority != 0 { job.spec.priority.into() } else { "".into() },
        job.latest
            .node
            .as_ref()
            .filter(|_| with_node && job.state != StateName::Queued)
            .map_or("", |node| &node.0)
            .into(),
        job.cards().unwrap_or_default().into(),
        job.runtime(job::now()).map(|runtime| runtime.to_string()).unwrap_or_default().into(),
        job::bar(&job.progress).into(),
        job.progress.loss.map(|loss| loss.to_string()).unwrap_or_default().into(),
        job.progress.eta().map(|eta| eta.to_string()).unwrap_or_default().into(),
        if with_age { job::ago(job.submitted_at) } else { String::new() }.into(),
        output::toned(job.detail()),
    ]
}
