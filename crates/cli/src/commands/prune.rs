//! `prune`: removing finished jobs, their files and unused caches.

use std::io::{self, Write};

use anyhow::{Context, Result};
use trainyard_model::job::StateName;
use trainyard_model::prune::{Freed, Part, PruneRequest, Pruned};
use trainyard_model::{Duration, Selector, Size, count};
use trainyard_sdk::Connection;

use crate::output;

const EXAMPLES: &str = "\
A pruned job loses its record, its log and its output folder, for good. Only finished jobs are pruned, only your own,
and none that a job that stays has as an input. With no jobs chosen, it removes what [retention] has due. Either way,
the code, data and environments that nothing refers to any more go too.

Examples:
  trainyard prune --dry-run --older-than 30d
  trainyard prune --state failed,cancelled
  trainyard prune @sweep --only logs,work
  trainyard prune --cache";

const MAX_LISTED_RANGES: usize = 20;

/// Remove finished jobs, their files, and caches that are no longer needed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct PruneArgs {
    /// Ids (12), ranges (10-33), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    jobs: Vec<Selector>,
    /// Only those that ended at least this long ago
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    older_than: Option<Duration>,
    /// Only those that are succeeded, failed, cancelled or `stopped_early`; may be repeated
    #[arg(long, value_name = "STATE", value_delimiter = ',')]
    state: Vec<StateName>,
    /// All but the N that ended last
    #[arg(long, value_name = "N")]
    keep_last: Option<u32>,
    /// Keep the jobs on record, and remove only their logs, their copies of the code (work), or all files (outputs)
    #[arg(long, value_name = "PART", value_delimiter = ',', value_parser = part)]
    only: Vec<Part>,
    /// Empty the nodes' caches of all that no job is using now
    #[arg(long)]
    cache: bool,
    /// Prune for everyone, as an admin
    #[arg(long)]
    all_users: bool,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the ids and the bytes freed as JSON
    #[arg(long)]
    json: bool,
}

impl PruneArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let Self { jobs, older_than, state: states, keep_last, only, cache, all_users, dry_run, json } = self;
        let jobs = resolve_names(connection, jobs).await?;
        let request = PruneRequest { jobs, older_than, states, keep_last, only, cache, all_users, dry_run };
        let pruned = connection.call_once(async |client| client.prune(&request).await).await?;
        for warning in &pruned.warnings {
            output::warning(&warning.summary);
        }
        if pruned.jobs.is_empty() && !request.names_jobs() && !cache {
            output::remark("no job was chosen; ids, --older-than, --state or --keep-last choose some");
        }
        Ok(if json { output::json(&pruned) } else { describe(&pruned, &request) }?)
    }
}

/// Replaces names by ids. The request may have to be sent again, and by then
/// a name would stand for the submit before.
async fn resolve_names(connection: &Connection, mut selectors: Vec<Selector>) -> Result<Vec<Selector>> {
    for selector in selectors.iter_mut().filter(|selector| selector.ends().is_none() && !selector.is_tag()) {
        let ids = connection.job_ids(vec![selector.clone()]).await?;
        let (first, last) = ids.first().zip(ids.last()).with_context(|| format!("{selector} has just been pruned"))?;
        *selector = Selector::between(*first, *last);
    }
    Ok(selectors)
}

fn part(text: &str) -> Result<Part, &'static str> {
    [Part::Logs, Part::Work, Part::Outputs]
        .into_iter()
        .find(|it| it.as_str() == text)
        .ok_or("expected logs, work or outputs")
}

fn describe(Pruned { jobs, freed, .. }: &Pruned, request: &PruneRequest) -> io::Result<()> {
    let (removed, has_freed) = if request.dry_run { ("would remove", "would free") } else { ("removed", "freed") };
    let runs = output::job::id_ranges(jobs);
    if let Some(ids) = output::joined(runs.iter().take(MAX_LISTED_RANGES), " ") {
        let parts =
            output::joined(request.only.iter().map(|part| part.as_str()), " and ").map(|it| format!("the {it} of "));
        let more = if runs.len() > MAX_LISTED_RANGES { " …" } else { "" };
        writeln!(io::stdout(), "{removed} {}{}: {ids}{more}", parts.unwrap_or_default(), count(jobs.len(), "job"))?;
    }
    let Freed { logs, outputs, work, cache, store } = *freed;
    let parts = [
        (outputs, "outputs"),
        (logs, "logs"),
        (work, "work folders"),
        (cache, "caches"),
        (store, "stored code and data"),
    ];
    let parts = output::joined(
        parts.iter().filter(|it| it.0 > 0).map(|&(size, what)| format!("{} of {what}", Size(size))),
        ", ",
    );
    writeln!(
        io::stdout(),
        "{has_freed} {}{}",
        Size(freed.total()),
        parts.map(|it| format!(": {it}")).unwrap_or_default()
    )
}
