use anyhow::Result;
use trainyard_model::api::Cancellation;
use trainyard_model::job::StateName;
use trainyard_model::{Selection, Selector, count};

use crate::connection::Connection;
use crate::output;

const EXAMPLES: &str = "\
A running job gets its stop signal, then KILL after its grace period. The command returns once the stop is recorded;
`trainyard wait` returns once the job is gone.

Examples:
  trainyard cancel 12
  trainyard cancel 10-33 @evaluate";

/// Above this, the jobs are counted rather than listed.
const LISTED: usize = 10;

/// Stop jobs, or take them out of the queue
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Cancel {
    /// Ids (12), ranges (10-33), or @NAME for the latest submit with that name
    #[arg(required = true)]
    jobs: Vec<Selector>,
}

impl Cancel {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        let selection = Selection { jobs: self.jobs };
        let done = daemon.call(async |client| client.cancel(&selection).await).await?.items;
        if done.len() > LISTED {
            let changed = done.iter().filter(|job| job.changed).count();
            output::remark(&format!("cancelled {changed} of {}", count(done.len(), "job")));
            return Ok(());
        }
        for Cancellation { id, state, changed } in done {
            output::remark(&match (state, changed) {
                (StateName::Stopping, _) => format!("job {id} is stopping"),
                (_, true) => format!("job {id} is {state}"),
                (_, false) => format!("job {id} has ended already: {state}"),
            });
        }
        Ok(())
    }
}
