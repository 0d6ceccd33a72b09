//! The nodes on which a job may run at all, however busy they are.

use trainyard_model::node::{Mode, Node};
use trainyard_model::{Needs, NodeName};

use crate::host::Host;
use crate::hosts::Hosts;

/// The need that rules out a node. They are tested in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unmet {
    AnyNode,
    Name,
    Site,
    Labels,
    Container,
    EarlierNode,
}

/// Some needs, with what they mean among the present nodes.
#[derive(Clone, Debug)]
pub(crate) struct Sieve {
    needs: Needs,
    filesystem: Option<String>,
    /// A later attempt stays with its output folder.
    bound_to: Option<NodeName>,
}

impl Sieve {
    pub(crate) fn new(needs: &Needs, hosts: &Hosts) -> Self {
        let nodes = hosts.iter().filter(|it| it.state.mode != Mode::Removed).map(Host::node);
        let filesystem = needs.site.as_ref().and_then(|site| site.filesystem_among(nodes));
        let keeps_it = |host: &Host| matches!(host.state.mode, Mode::Open | Mode::Drained);
        let bound_to = needs.earlier_node.clone().filter(|name| hosts.named(name).is_some_and(keeps_it));
        Self { needs: needs.clone(), filesystem, bound_to }
    }

    /// Whether a change to `node` may change its verdict on other nodes.
    pub(crate) fn hinges_on(&self, node: &Node) -> bool {
        self.needs.earlier_node.as_ref() == Some(&node.name)
            || self.needs.site.as_ref().is_some_and(|it| it.is_at(node))
    }

    pub(crate) fn test(&self, host: &Host) -> Result<(), Unmet> {
        let (node, needs) = (host.node(), &self.needs);
        let is_other = |name: &Option<NodeName>| name.as_ref().is_some_and(|name| *name != node.name);
        match () {
            () if host.state.mode == Mode::Removed => Err(Unmet::AnyNode),
            () if is_other(&needs.node) => Err(Unmet::Name),
            () if needs.site.as_ref().is_some_and(|site| !site.is_seen_by(node, self.filesystem.as_ref())) => {
                Err(Unmet::Site)
            }
            () if !needs.labels.is_subset(&node.settings.labels) => Err(Unmet::Labels),
            () if needs.container && !node.capabilities.runs_containers => Err(Unmet::Container),
            () if is_other(&self.bound_to) => Err(Unmet::EarlierNode),
            () => Ok(()),
        }
    }

    /// Whether the job may run there, and the node is large enough.
    pub(crate) fn passes(&self, host: &Host) -> bool {
        host.bare.fits(&self.needs.amounts) && self.test(host).is_ok()
    }
}
