//! `why`: what a job waits for.

use anyhow::Result;
use trainyard_model::api::{self, JobsQuery, NodeReason};
use trainyard_model::job::StateName;
use trainyard_model::{Duration, Selector};
use trainyard_sdk::Connection;

use crate::output::{self, Cell, NOTABLE, job, listed};

const EXAMPLES: &str = "\
The estimate plays the queue forward, with each job ending at its own ETA or its time limit, whichever is earlier.

Examples:
  trainyard why 12
  trainyard why 12 --json | jq -r .waiting.kind";

/// The JSON has all nodes.
const MAX_LISTED_NODES: usize = 20;

/// Say why a job waits, node by node, and when it should start
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct WhyArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V; of several jobs, the first that waits
    job: Selector,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl WhyArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let states = vec![StateName::Queued, StateName::Preparing];
        let query = JobsQuery { jobs: vec![self.job.clone()], states, limit: Some(1), ..JobsQuery::default() };
        let job = match connection.call(async |client| client.jobs(&query).await).await?.items.pop() {
            Some(first) => first,
            None => connection.one_job(&self.job).await?,
        };
        let why = connection.call(async |client| client.why(job.id).await).await?;
        Ok(if self.json { output::json(&why) } else { output::fields(&fields(&job, &why)) }?)
    }
}

fn fields(job: &api::Job, why: &api::Why) -> Vec<(&'static str, Cell)> {
    let mut fields = vec![("job", format!("{} ({})", job.id, job.name).into()), ("state", job::state(why.state))];
    fields.extend(why.making_way.iter().map(|notice| ("stops", Cell::styled(&notice.summary, NOTABLE))));
    let Some(reason) = &why.waiting else {
        let ended = job.state.is_finished().then(|| job::outcome(job));
        fields.push(("waiting", format!("no; {}", ended.as_deref().unwrap_or("it has what it needs")).into()));
        return fields;
    };
    fields.push(("waiting", Cell::styled(&reason.summary, NOTABLE)));

    let start = why.estimated_start.map(|at| match at.since(job::now()).rounded_down(2) {
        Duration::ZERO => "any moment now".to_owned(),
        left => format!("in about {left} ({})", job::local_time(at)),
    });
    let unknown = || "unknown: no ETA or time limit says when its way will be clear".to_owned();
    fields.extend(output::present([
        ("place", why.place.map(|place| format!("{place} in line"))),
        ("starts", start.or_else(|| why.place.map(|_| unknown()))),
    ]));

    // With one node, its reason is usually the job's.
    if !matches!(&why.nodes[..], [only] if only.reason == **reason) {
        let width = why.nodes.iter().take(MAX_LISTED_NODES).map(|it| it.node.0.len()).max().unwrap_or(0);
        let line = |NodeReason { node, reason }: &NodeReason| format!("{:width$}  {}", node.0, reason.summary).into();
        let rest = (why.nodes.len() > MAX_LISTED_NODES)
            .then(|| format!("and {} more; --json lists them", why.nodes.len() - MAX_LISTED_NODES).into());
        fields.extend(listed("nodes", why.nodes.iter().take(MAX_LISTED_NODES).map(line).chain(rest)));
    }
    fields
}
