//! `ls`: the table of jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::Result;
use trainyard_model::api::{Detail, Job, JobsQuery, MAX_COUNTED, MAX_PAGE, SweepSummary};
use trainyard_model::job::StateName;
use trainyard_model::reading::Progress;
use trainyard_model::{JobId, NodeName, Selector};
use trainyard_phrases::{JobPhrases, ProgressPhrases, SweepPhrases};
use trainyard_sdk::Connection;

use super::key_value;
use crate::output::{self, Cell, JsonArray, PART_SIZE, TextTable, job};

const EXAMPLES: &str = "\
A sweep of more than 20 jobs is one line, unless you name it, filter by state or tag, or ask for --all or --json.

Examples:
  trainyard ls
  trainyard ls --state failed --tag study=lr
  trainyard ls 10-33 --json";

const HEADINGS: [&str; 13] =
    ["ID", "NAME", "USER", "STATE", "PRIO", "NODE", "GPU", "TIME", "PROGRESS", "LOSS", "ETA", "SUBMITTED", "DETAIL"];
const WIDE_TABLE_COLUMNS: usize = 110;

/// List the unfinished jobs and the latest finished ones
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct LsArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    jobs: Vec<Selector>,
    /// List every job
    #[arg(short, long, conflicts_with = "limit")]
    all: bool,
    /// List at most this many [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PAGE)))]
    limit: Option<u32>,
    /// Only queued, preparing, running, stopping, succeeded, failed, cancelled or `stopped_early` jobs; may be repeated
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

impl LsArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let Self { jobs, all, limit, state: states, user, tag: tags, json } = self;
        let filtered = !(jobs.is_empty() && states.is_empty() && user.is_none() && tags.is_empty());
        let has_states = !states.is_empty();
        let mut query = JobsQuery {
            jobs,
            states,
            user,
            tags,
            recent: !all,
            fold: !json && !has_states,
            limit: if all { Some(MAX_PAGE) } else { limit },
            detail: if json { Detail::Whole } else { Detail::Brief },
            ..JobsQuery::default()
        };
        let mut array = JsonArray::default();
        let mut rows = JobTable::new(&connection.home.node);
        let (more, sweeps) = loop {
            let page = connection.call(async |client| client.jobs(&query).await).await?;
            for job in &page.items {
                if json { array.push(job)? } else { rows.add_job(job)? }
            }
            query.after = page.next;
            if page.next.is_none() {
                break (page.more.unwrap_or(0), page.sweeps);
            }
        };
        for sweep in &sweeps {
            rows.add_sweep(sweep);
        }

        let is_empty = rows.owners.is_empty();
        if json {
            array.finish()?;
        } else if !is_empty {
            rows.print()?;
        } else if filtered {
            output::remark("no job matches");
        } else {
            output::remark("no jobs; queue one with `trainyard submit -- python train.py`");
        }
        if let Some(SweepSummary { first, last, .. }) = sweeps.last() {
            output::remark(&format!("`trainyard ls {first}-{last}` lists the jobs of a sweep"));
        }
        if more > 0 {
            let bound = if filtered && more == MAX_COUNTED { "at least " } else { "" };
            output::remark(&format!("{bound}{more} more; --all lists them"));
        }
        Ok(())
    }
}

/// The table, as its jobs come. Which columns tell anything is known only when it is printed.
struct JobTable<'a> {
    unprinted: BTreeMap<JobId, [Cell; 13]>,
    /// How many bytes the unprinted rows take.
    memory: usize,
    widths: Vec<usize>,
    owners: BTreeSet<String>,
    own_node: &'a NodeName,
    has_other_nodes: bool,
    has_progress: bool,
}

impl<'a> JobTable<'a> {
    fn new(own_node: &'a NodeName) -> Self {
        Self {
            unprinted: BTreeMap::new(),
            memory: 0,
            widths: Vec::new(),
            owners: BTreeSet::new(),
            own_node,
            has_other_nodes: false,
            has_progress: false,
        }
    }

    fn add_job(&mut self, job: &Job) -> io::Result<()> {
        if self.memory > PART_SIZE {
            self.print()?;
        }
        self.owners.insert(job.owner.clone());
        self.has_other_nodes |= job.latest.node.as_ref().is_some_and(|node| node != self.own_node);
        self.has_progress |= job.progress != Progress::default();
        let row = row(job);
        self.memory += row.iter().map(Cell::memory).sum::<usize>();
        self.unprinted.insert(job.id, row);
        Ok(())
    }

    fn add_sweep(&mut self, sweep: &SweepSummary) {
        self.owners.insert(sweep.owner.clone());
        self.has_progress = true;
        self.unprinted.insert(sweep.first, sweep_row(sweep));
    }

    fn print(&mut self) -> io::Result<()> {
        // On a narrow terminal, progress has the better claim to the room.
        let is_narrow = output::terminal_size().is_some_and(|(columns, _)| columns < WIDE_TABLE_COLUMNS);
        let mut rows: Vec<_> = std::mem::take(&mut self.unprinted).into_values().collect();
        self.memory = 0;
        for (at, heading) in HEADINGS.into_iter().enumerate() {
            let is_left_out = match heading {
                "USER" => self.owners.len() < 2,
                "NODE" => !self.has_other_nodes,
                "SUBMITTED" => is_narrow && self.has_progress,
                _ => false,
            };
            if is_left_out {
                for row in &mut rows {
                    row[at] = "".into();
                }
            }
        }
        TextTable { headings: &HEADINGS, elastic: &[("NAME", 1), ("DETAIL", 3)], rows }.print_part(&mut self.widths)
    }
}

fn sweep_row(sweep: &SweepSummary) -> [Cell; 13] {
    HEADINGS.map(|heading| match heading {
        "ID" => format!("{}-{}", sweep.first, sweep.last).into(),
        "NAME" => sweep.name.as_str().into(),
        "USER" => sweep.owner.as_str().into(),
        "STATE" => job::state(sweep.state()),
        "PROGRESS" => job::bar(&sweep.progress()).into(),
        "SUBMITTED" => job::ago(sweep.submitted_at).into(),
        "DETAIL" => output::toned(sweep.detail()),
        _ => "".into(),
    })
}

fn row(job: &Job) -> [Cell; 13] {
    [
        job.id.into(),
        job.name.as_str().into(),
        job.owner.as_str().into(),
        job::state(job.state),
        if job.waiting.is_some() && job.spec.priority != 0 { job.spec.priority.into() } else { "".into() },
        job.latest.node.as_ref().filter(|_| job.state != StateName::Queued).map_or("", |node| &node.0).into(),
        job.cards().unwrap_or_default().into(),
        job.runtime(job::now()).map(|runtime| runtime.to_string()).unwrap_or_default().into(),
        job::bar(&job.progress).into(),
        job.progress.loss.map(|loss| loss.to_string()).unwrap_or_default().into(),
        job.progress.eta().map(|eta| eta.to_string()).unwrap_or_default().into(),
        job::ago(job.submitted_at).into(),
        output::toned(job.detail()),
    ]
}
