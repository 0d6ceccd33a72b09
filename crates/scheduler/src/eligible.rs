//! The nodes on which a job may run at all, however busy they are.

use trainyard_model::node::{Mode, Node};
use trainyard_model::{Needs, Site};

use crate::NodeState;

/// The need that leaves no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unmet {
    AnyNode,
    Name,
    Site,
    Labels,
    EarlierNode,
}

type Test<'a> = &'a dyn Fn(&NodeState<'_>) -> bool;

/// Their indices in `nodes`.
pub(crate) fn eligible(needs: &Needs, nodes: &[NodeState<'_>]) -> Result<Vec<usize>, Unmet> {
    let filesystem = needs.site.as_ref().and_then(|site| {
        let of_its_node = || nodes.iter().filter(|it| is_at(site, it.node)).find_map(|it| it.node.filesystem.as_ref());
        site.filesystem.as_ref().or_else(of_its_node)
    });
    let sees_files = |node: &Node| {
        needs.site.as_ref().is_none_or(|site| is_at(site, node))
            || (filesystem.is_some() && node.filesystem.as_ref() == filesystem)
    };
    let tests: [(Unmet, Test<'_>); 4] = [
        (Unmet::AnyNode, &|it| it.mode != Mode::Removed),
        (Unmet::Name, &|it| needs.node.as_ref().is_none_or(|name| *name == it.node.name)),
        (Unmet::Site, &|it| sees_files(it.node)),
        (Unmet::Labels, &|it| needs.labels.is_subset(&it.node.settings.labels)),
    ];
    let mut left: Vec<_> = (0..nodes.len()).collect();
    for (unmet, passes) in tests {
        left.retain(|&at| passes(&nodes[at]));
        if left.is_empty() {
            return Err(unmet);
        }
    }

    // A later attempt stays with its output folder.
    let keeps_it = |it: &&NodeState<'_>| {
        needs.earlier_node.as_ref() == Some(&it.node.name) && matches!(it.mode, Mode::Open | Mode::Drained)
    };
    if let Some(earlier) = nodes.iter().find(keeps_it) {
        left.retain(|&at| nodes[at].node.name == earlier.node.name);
    }
    if left.is_empty() { Err(Unmet::EarlierNode) } else { Ok(left) }
}

fn is_at(site: &Site, node: &Node) -> bool {
    site.host == node.name.0 || site.host == node.host
}
