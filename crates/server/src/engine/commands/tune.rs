//! Carrying out what the tuners decide.

use trainyard_model::job::{Job, JobEvent};
use trainyard_model::{SchedulingSpec, Timestamp};

use crate::Error;
use crate::engine::Engine;
use crate::engine::nodes::{LiveNode, Nodes};
use crate::engine::tuning::EarlyStops;

/// How many jobs of a search that learns may have their values, and not yet their GPUs.
const MAX_DRAWN_AHEAD: u32 = 4;

impl Engine {
    pub(super) fn stop_early(&mut self, now: Timestamp) -> Result<(), Error> {
        let EarlyStops { running, unstarted } = self.tuners.decide(now);
        for (job, stop) in running {
            self.apply(job, JobEvent::StoppedEarly(stop), None, now)?;
        }
        for (batch, stop) in unstarted {
            let stop_unstarted =
                |job: &mut Job| job.awaits_first_start() && job.apply(JobEvent::StoppedEarly(stop.clone()), now);
            self.change_range((batch.first, batch.last), now, stop_unstarted)?;
        }
        Ok(())
    }

    /// A job gets its values when it is placed. Where that is long before its start, a search would draw all its values
    /// before it had any result, so only a few of its jobs are placed ahead.
    pub(super) fn limit_draws_ahead(&mut self) {
        for (batch, scheduling) in self.tuners.learning_searches() {
            let is_placed_ahead = scheduling.has_preparation || goes_to_a_cluster(scheduling, &self.nodes);
            self.queue.set_max_ahead(batch, is_placed_ahead.then_some(MAX_DRAWN_AHEAD));
        }
    }
}

/// Where a host could take the job too, the limit might leave its cards idle.
fn goes_to_a_cluster(SchedulingSpec { needs, .. }: &SchedulingSpec, nodes: &Nodes) -> bool {
    let mut eligible = nodes
        .listed()
        .map(LiveNode::offer)
        .filter(|node| needs.node.as_ref().is_none_or(|name| *name == node.name))
        .filter(|node| needs.labels.is_subset(&node.settings.labels))
        .peekable();
    eligible.peek().is_some() && eligible.all(trainyard_model::node::Node::is_cluster)
}
