//! The nodes on which a job may run at all, however busy they are.

use trainyard_model::node::{Node, NodeMode};
use trainyard_model::{Needs, NodeName};

use crate::node::NodeEntry;
use crate::node_table::NodeTable;

/// The need that rules out a node. They are tested in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum UnmetNeed {
    AnyNode,
    Name,
    SubmitHost,
    Labels,
    Container,
    EarlierNode,
}

/// A job's needs, with what they mean among the present nodes.
#[derive(Clone, Debug)]
pub(crate) struct NodeFilter {
    needs: Needs,
    /// The filesystem of the host where the job was submitted.
    filesystem: Option<String>,
    /// The node with the output folder of the job's last attempt, which the next one stays with.
    bound_to: Option<NodeName>,
}

impl NodeFilter {
    pub(crate) fn new(needs: &Needs, nodes: &NodeTable) -> Self {
        let present = nodes.iter().filter(|entry| entry.snapshot.mode != NodeMode::Removed).map(NodeEntry::node);
        let filesystem = needs.submit_host.as_ref().and_then(|submit_host| submit_host.filesystem_among(present));
        let keeps_its_jobs = |entry: &NodeEntry| matches!(entry.snapshot.mode, NodeMode::Open | NodeMode::Drained);
        let bound_to = needs.earlier_node.clone().filter(|name| nodes.named(name).is_some_and(keeps_its_jobs));
        Self { needs: needs.clone(), filesystem, bound_to }
    }

    /// Whether a change to `node` may change what this filter says of other nodes.
    pub(crate) fn depends_on(&self, node: &Node) -> bool {
        self.needs.earlier_node.as_ref() == Some(&node.name)
            || self.needs.submit_host.as_ref().is_some_and(|submit_host| submit_host.is_at(node))
    }

    pub(crate) fn test(&self, entry: &NodeEntry) -> Result<(), UnmetNeed> {
        let node = entry.node();
        let needs = &self.needs;
        let names_another = |name: &Option<NodeName>| name.as_ref().is_some_and(|name| *name != node.name);
        if entry.snapshot.mode == NodeMode::Removed {
            Err(UnmetNeed::AnyNode)
        } else if names_another(&needs.node) {
            Err(UnmetNeed::Name)
        } else if needs
            .submit_host
            .as_ref()
            .is_some_and(|submit_host| !submit_host.is_seen_by(node, self.filesystem.as_ref()))
        {
            Err(UnmetNeed::SubmitHost)
        } else if !needs.labels.is_subset(&node.settings.labels) {
            Err(UnmetNeed::Labels)
        } else if needs.container && !node.capabilities.runs_containers {
            Err(UnmetNeed::Container)
        } else if names_another(&self.bound_to) {
            Err(UnmetNeed::EarlierNode)
        } else {
            Ok(())
        }
    }

    /// Whether the job may run on the node, and the node is large enough.
    pub(crate) fn passes(&self, entry: &NodeEntry) -> bool {
        entry.nominal.fits(&self.needs.amounts) && self.test(entry).is_ok()
    }
}
