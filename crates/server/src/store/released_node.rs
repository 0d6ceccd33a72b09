//! Reading the record of a node as release 0.1.0 stored it. That had `cluster` and `runs_containers` where a node now
//! has its capabilities.

use serde::Deserialize;
use trainyard_model::Backend;
use trainyard_model::capabilities::{Capabilities, ExternalScheduler};
use trainyard_model::node::Node;

/// The fields of a stored record that [`Node`] no longer has.
#[derive(Deserialize)]
pub(super) struct ReleasedRecord {
    node: ReleasedNode,
}

#[derive(Deserialize)]
struct ReleasedNode {
    cluster: Option<ReleasedCluster>,
    #[serde(default)]
    runs_containers: bool,
}

/// Its warnings are left behind, since the agent's first report has the present ones.
#[derive(Deserialize)]
struct ReleasedCluster {
    max_pending: usize,
}

impl ReleasedRecord {
    /// Completes `node`, which was read from the same record. A newer record has none of the old fields.
    pub(super) fn upgrade(self, node: &mut Node) {
        node.capabilities.runs_containers |= self.node.runs_containers;
        if let Some(cluster) = self.node.cluster {
            // That release knew no other kind of cluster.
            let scheduler = ExternalScheduler { backend: Backend::Slurm, max_pending: cluster.max_pending };
            node.capabilities = Capabilities {
                external_scheduler: Some(scheduler),
                runs_containers: false,
                shares_cards: false,
                outlives_reboot: true,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::NodeRecord;
    use super::*;

    fn read(fields: &str) -> Node {
        let text = format!(
            r#"{{"node":{{"name":"a","host":"a","filesystem":null,"version":"0.1.0","work_id":"1f","boot_id":"1f",
            "settings":{{"labels":[],"gpus":null,"max_parallel":500,"foreign_vram":"1G","foreign_cooldown":"0s"}},
            {fields},"gpus":{{"known":[]}},"cores":0,"memory":"0B","outputs":"/o","trouble":null}},
            "last_seen":"2026-01-01T00:00:00Z","run":null,"began":0,"mode":"open","overrides":{{}},"history":[]}}"#
        );
        let mut node = serde_json::from_str::<NodeRecord>(&text).unwrap().node;
        serde_json::from_str::<ReleasedRecord>(&text).unwrap().upgrade(&mut node);
        node
    }

    #[test]
    fn a_cluster_of_the_first_release_is_still_a_cluster() {
        let node = read(r#""cluster":{"max_pending":7,"warnings":[]},"runs_containers":false"#);
        assert_eq!(node.external_scheduler(), Some(ExternalScheduler { backend: Backend::Slurm, max_pending: 7 }));
        assert!(node.capabilities.outlives_reboot && !node.capabilities.shares_cards);
    }

    #[test]
    fn a_host_of_the_first_release_still_runs_containers() {
        let expected = Capabilities { runs_containers: true, ..Capabilities::default() };
        assert_eq!(read(r#""runs_containers":true"#).capabilities, expected);
    }
}
