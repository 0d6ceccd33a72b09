//! Questions about one agent: whether it is in touch, and what it may read or write.

use std::collections::BTreeMap;

use trainyard_model::{AttemptId, JobId, NodeName, Selector};

use super::EngineView;
use crate::Error;

/// Fails unless the node that has the files of `job` is in touch.
pub(crate) fn check_files_reachable(view: EngineView<'_>, name: &NodeName, job: JobId) -> Result<(), Error> {
    let node = view.nodes.require(name)?;
    if node.is_connected() {
        Ok(())
    } else if node.is_removed() {
        Err(Error::NotFound(format!("the files of job {job} are on {name}, which has been removed")))
    } else {
        Err(Error::NodeAway(format!("the files of job {job} are on {name}, which is unreachable")))
    }
}

/// Returns the nodes on which a prune has to delete files, each with whether it is in touch. A removed node that is out
/// of touch is given up, files and all.
pub(crate) fn nodes_with_files(view: EngineView<'_>) -> BTreeMap<NodeName, bool> {
    let nodes = view.nodes.all().filter(|node| node.is_connected() || !node.is_removed());
    nodes.map(|node| (node.name().clone(), node.is_connected())).collect()
}

/// Returns whether the attempt was given to this node.
pub(crate) fn is_attempt_of(view: EngineView<'_>, node: &NodeName, id: AttemptId) -> Result<bool, Error> {
    let is_active = view.jobs.on_node(node).any(|(_, attempt)| attempt.id == id);
    Ok(is_active || view.store.node_of_ended(id)?.as_ref() == Some(node))
}

/// Returns whether a job that is preparing on this node has files of `source` as an input.
pub(crate) fn is_input_on(view: EngineView<'_>, node: &NodeName, source: JobId) -> Result<bool, Error> {
    for (entry, attempt) in view.jobs.on_node(node) {
        if !entry.job.batch.is_dependent || attempt.start().is_some() {
            continue;
        }
        let spec = view.store.spec(&entry.job)?;
        if spec.input.values().any(|input| input.job == Selector::Id(source)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns whether the job's node has been told to start it, is in touch, and has not yet acted on a stop.
pub(crate) fn may_yet_start(view: EngineView<'_>, id: JobId) -> bool {
    let Some(attempt) = view.jobs.get(id).and_then(|entry| entry.job.active_lead()) else { return false };
    let Some(node) = view.nodes.get(&attempt.node) else { return false };
    let is_starting = attempt.granted_at().is_some() && attempt.start().is_none() && !attempt.has_ended();
    // On a cluster the stop takes effect some time after the agent has it, and then ends the attempt.
    let is_stopped = attempt.external.is_none() && node.report_of(attempt.id).is_some_and(|report| report.stop_ordered);
    is_starting && node.is_connected() && !is_stopped
}
