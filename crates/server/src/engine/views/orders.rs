//! The answer to an agent's report: what to start, what to stop, and what it may let go.
//!
//! Orders follow from the difference between the jobs' records and the node's latest report. They carry state rather
//! than changes, so they may be lost or repeated.

use std::collections::BTreeMap;

use trainyard_model::job::{AttemptPart, Ending};
use trainyard_model::node::NodeMode;
use trainyard_model::sync::{AttemptReport, Orders, Preparation};
use trainyard_model::{NodeName, json_size};

use super::EngineView;
use super::assignment::assignment;
use crate::Error;
use crate::engine::nodes::LiveNode;
use crate::store::JobEntry;

/// The limit on the assignments in one answer. The node's next report gets the rest.
const MAX_ASSIGNED_BYTES: usize = 8 << 20;

pub(crate) struct NodeOrders {
    pub(crate) orders: Orders,
    /// The node's latest report leaves some of the orders undone, so they are worth sending at once.
    pub(crate) has_changes: bool,
}

pub(crate) fn orders(view: EngineView<'_>, name: &NodeName) -> Result<NodeOrders, Error> {
    let node = view.nodes.require(name)?;
    let is_idle = !view.jobs.has_any_on(name) && node.reports().iter().all(|report| report.ending.is_some());
    let release_gpus = node.record().mode != NodeMode::Open && is_idle;
    let mut builder = OrdersBuilder {
        view,
        node,
        orders: Orders {
            revision: view.store.revision(),
            removed: node.is_removed(),
            release_gpus,
            ..Orders::default()
        },
        has_changes: node.record().node.has_released_gpus == Some(!release_gpus),
        assigned_bytes: 0,
    };
    let mut reports: BTreeMap<_, _> = node.reports().iter().map(|report| (report.id, report)).collect();
    for (entry, attempt) in view.jobs.on_node(name) {
        builder.add_active(entry, attempt, reports.remove(&attempt.id))?;
    }
    for report in reports.into_values() {
        builder.add_inactive(report)?;
    }
    Ok(NodeOrders { orders: builder.orders, has_changes: builder.has_changes })
}

struct OrdersBuilder<'a> {
    view: EngineView<'a>,
    node: &'a LiveNode,
    orders: Orders,
    has_changes: bool,
    assigned_bytes: usize,
}

impl OrdersBuilder<'_> {
    /// Adds the orders for an attempt that is active on the server, and that the node may or may not have reported.
    fn add_active(
        &mut self,
        entry: &JobEntry,
        attempt: &AttemptPart,
        report: Option<&AttemptReport>,
    ) -> Result<(), Error> {
        let Some(report) = report else { return self.add_unreported(entry, attempt) };
        let is_to_stop = entry.job.is_to_stop();
        let is_ready = report.preparation == Some(Preparation::Ready) && !report.stop_ordered;
        let needs_its_grant = is_ready && attempt.granted_at().is_some();
        self.has_changes |= needs_its_grant || (is_to_stop && !report.stop_ordered);
        if attempt.skips_hashes() && !report.skips_hashes {
            self.orders.skip_hashes.push(attempt.id);
            self.has_changes = true;
        }
        if let Some(limit) = attempt.new_time_limit.filter(|&limit| report.new_time_limit != Some(limit)) {
            self.orders.time_limits.push((attempt.id, limit));
            self.has_changes = true;
        }
        if is_to_stop {
            self.orders.stop.push(attempt.id);
        } else if needs_its_grant {
            self.assign(entry, attempt)?;
        }
        Ok(())
    }

    fn add_unreported(&mut self, entry: &JobEntry, attempt: &AttemptPart) -> Result<(), Error> {
        self.has_changes = true;
        // A power loss may have taken the start marker, so an attempt of an earlier boot is never started again.
        let is_of_earlier_boot = attempt.granted_at().is_some() && attempt.boot_id != self.node.offer().boot_id;
        if attempt.start().is_some() || attempt.has_ended() || is_of_earlier_boot {
            self.orders.missing.push(attempt.id);
        } else if entry.scheduling.has_preparation && !attempt.is_preparing() {
            // The node has lost what it had prepared, and must not hold a GPU while it does that again.
            self.orders.unprepared.push(attempt.id);
        } else if entry.job.is_to_stop() {
            self.orders.stop.push(attempt.id);
        } else {
            self.assign(entry, attempt)?;
        }
        Ok(())
    }

    /// Adds the orders for a reported attempt that is not active on the server. One that runs, and that this database
    /// never asked for, is left running.
    fn add_inactive(&mut self, report: &AttemptReport) -> Result<(), Error> {
        let store = self.view.store;
        let has_ended_on_record = || store.node_of_ended(report.id).map(|node| node.is_some());
        if let Some(ending) = &report.ending {
            if matches!(ending, Ending::Withdrawn) || (report.final_report.is_some() && has_ended_on_record()?) {
                self.orders.settled.push(report.id);
                self.has_changes = true;
            }
        } else if report.preparation.is_some() || has_ended_on_record()? {
            // It prepares for a start that this database will never grant. Or it was given up as lost when its node was
            // removed, and its job may be running elsewhere by now.
            self.orders.stop.push(report.id);
            self.has_changes |= !report.stop_ordered;
        }
        Ok(())
    }

    fn assign(&mut self, entry: &JobEntry, attempt: &AttemptPart) -> Result<(), Error> {
        if self.assigned_bytes < MAX_ASSIGNED_BYTES {
            let assignment = assignment(self.view, &entry.job, attempt)?;
            self.assigned_bytes += json_size(&assignment);
            self.orders.start.push(assignment);
        }
        Ok(())
    }
}
