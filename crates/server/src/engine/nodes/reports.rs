//! What an agent's report says of its node, and whether that agent may speak for the node.
//!
//! Two agents under one name would each take the other's attempts for lost. So a second agent is refused while the
//! first is in touch, and one with another work folder is refused while the node has unfinished jobs. So is a late
//! report of an agent that a later one has replaced.

use trainyard_model::node::{Node, NodeMode, Overrides};
use trainyard_model::sync::{AttemptReport, Stamp};
use trainyard_model::{Duration, NodeName, Timestamp};

use super::{LiveNode, Nodes};
use crate::Error;
use crate::store::{self, NodeRecord, Store};

/// How far the stored "last seen" may lag. A commit for each heartbeat would keep an idle database busy.
const LAST_SEEN_SAVE_INTERVAL: Duration = Duration::from_secs(300);

impl Nodes {
    /// Returns whether a later report of the same agent has arrived before the one with this stamp.
    pub(crate) fn is_outdated(&self, name: &NodeName, stamp: Stamp) -> bool {
        let latest = self.get(name).and_then(|node| node.stamp);
        latest.is_some_and(|latest| latest.run == stamp.run && latest.sequence >= stamp.sequence)
    }

    /// Refuses a remote agent that may not speak for the node that it reports. `has_jobs` is true if the node has
    /// unfinished jobs.
    pub(crate) fn check_sender(&self, reported: &Node, stamp: Stamp, has_jobs: bool) -> Result<(), Error> {
        let name = &reported.name;
        if self.own_name() == Some(name) {
            return Err(Error::Conflict(format!("{name} is the name of the daemon's own host")));
        }
        let Some(known) = self.get(name) else { return Ok(()) };
        let host = &known.offer.host;
        if known.is_connected && known.stamp.is_some_and(|latest| latest.run != stamp.run) {
            return Err(Error::Conflict(format!(
                "another agent is connected as {name}, from {host}; each host needs a token of its own"
            )));
        }
        // The last report of a dead agent may come late, and hand back an attempt that its successor has started.
        let is_same_boot = known.offer.work_id == reported.work_id && known.offer.boot_id == reported.boot_id;
        if stamp.start_ticks < known.record.start_ticks && !reported.capabilities.outlives_reboot && is_same_boot {
            return Err(Error::Conflict(format!(
                "an agent that was started later has reported as {name}; restart this one to take its place"
            )));
        }
        if known.offer.work_id != reported.work_id && has_jobs {
            return Err(Error::Conflict(format!(
                "node {name} has unfinished jobs in another work folder, on {host}; start its agent there and as the \
                 same user, or give them up with `trainyard node remove {name}`"
            )));
        }
        Ok(())
    }

    /// Takes in a report, which has a stamp if it came over the network. A node joins with its first report.
    pub(crate) fn record_report(
        &mut self,
        reported: Node,
        mut attempts: Vec<AttemptReport>,
        stamp: Option<Stamp>,
        store: &Store,
        now: Timestamp,
    ) -> Result<(), store::Error> {
        attempts.sort_by_key(|report| report.id);
        let name = reported.name.clone();
        let run = stamp.map(|stamp| stamp.run);
        let is_new = !self.by_name.contains_key(&name);
        let node = self.by_name.entry(name.clone()).or_insert_with(|| LiveNode::new(first_record(&reported, run, now)));

        let record = &mut node.record;
        let is_other_run = record.run != run;
        let is_reconfigured = record.node.settings != reported.settings || record.node.work_id != reported.work_id;
        let is_save_due = run.is_some() && now.since(node.saved_at) > LAST_SEEN_SAVE_INTERVAL;
        // Starting its agent again brings a removed node back.
        let comes_back = record.mode == NodeMode::Removed && (is_other_run || run.is_none());
        if comes_back {
            record.mode = NodeMode::Open;
        }
        if !node.is_connected && run.is_some() {
            tracing::info!("node {name} is connected");
        }
        let has_changed = !node.is_connected || comes_back || record.node != reported || node.attempts != attempts;

        record.node = reported;
        record.run = run;
        record.start_ticks = stamp.map_or(0, |stamp| stamp.start_ticks);
        record.last_seen = now;
        node.attempts = attempts;
        node.stamp = stamp;
        node.is_connected = true;
        if is_new || is_other_run || is_reconfigured || is_save_due {
            node.saved_at = now;
            store.save_node(&node.record)?;
        }
        if has_changed {
            self.refresh_offer(&name, now);
        }
        self.changed.insert(name);
        Ok(())
    }

    /// Notes that the node's agent is out of touch. Returns its record, to be saved, unless that was known already.
    pub(crate) fn disconnect(&mut self, name: &NodeName) -> Option<&NodeRecord> {
        let node = self.by_name.get_mut(name).filter(|node| node.is_connected)?;
        tracing::warn!("node {name} is unreachable");
        node.is_connected = false;
        self.mark_stale(name);
        self.get(name).map(LiveNode::record)
    }
}

fn first_record(node: &Node, run: Option<u32>, now: Timestamp) -> NodeRecord {
    NodeRecord {
        node: node.clone(),
        last_seen: now,
        run,
        start_ticks: 0,
        mode: NodeMode::Open,
        overrides: Overrides::default(),
        history: Vec::new(),
        card_failures: Vec::new(),
    }
}
