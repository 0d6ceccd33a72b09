//! Nodes, tokens and the usage of each owner. There are few of them, so they are read whole.

use serde::{Deserialize, Serialize};
use trainyard_model::access::HistoryEntry;
use trainyard_model::api::TokenInfo;
use trainyard_model::job::Waste;
use trainyard_model::node::{Node, NodeMode, Overrides};
use trainyard_model::{FailureKind, GpuUuid, JobId, Timestamp, TokenName};
use trainyard_scheduler::Spent;

use super::released_node::ReleasedRecord;
use super::{Result, Store, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    /// The node as its agent last described it. Like `last_seen`, it is saved only now and then.
    pub(crate) node: Node,
    pub(crate) last_seen: Timestamp,
    /// The random id of the agent's process. The agent that is part of a daemon has none.
    pub(crate) run: Option<u32>,
    /// When that process was started, in ticks since its host's boot.
    #[serde(default, rename = "began")] // Stored records have this name.
    pub(crate) start_ticks: u64,
    pub(crate) mode: NodeMode,
    pub(crate) overrides: Overrides,
    pub(crate) history: Vec<HistoryEntry>,
    /// The oldest first. `node resume` forgets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) card_failures: Vec<CardFailure>,
}

/// A job has failed in a way that its cards or their driver may have caused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CardFailure {
    pub(crate) job: JobId,
    /// The first job of its submit.
    pub(crate) submit: JobId,
    pub(crate) owner: String,
    pub(crate) kind: FailureKind,
    /// Those of its cards on which no job has succeeded since.
    pub(crate) gpus: Vec<GpuUuid>,
    /// This failure alone sets the cards aside.
    pub(crate) sets_aside: bool,
    /// No job has succeeded on any of the node's cards since.
    pub(crate) counts_for_node: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UsageRecord {
    #[serde(flatten)]
    pub(crate) spent: Spent,
    #[serde(default)]
    pub(crate) waste: Waste,
}

impl Store {
    pub(crate) fn nodes(&self) -> Result<Vec<NodeRecord>> {
        self.rows("SELECT record FROM nodes", &[], |row| {
            let mut record: NodeRecord = row.json(0)?;
            row.json::<ReleasedRecord>(0)?.upgrade(&mut record.node);
            Ok(record)
        })
    }

    pub(crate) fn save_node(&self, record: &NodeRecord) -> Result<()> {
        let sql = "INSERT INTO nodes VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2";
        self.write(sql, &[record.node.name.0.as_str().into(), json(record)?])
    }

    pub(crate) fn usage(&self) -> Result<Vec<(String, UsageRecord)>> {
        self.rows("SELECT owner, record FROM usage", &[], |row| Ok((row.text(0)?.to_owned(), row.json(1)?)))
    }

    pub(crate) fn save_usage(&self, owner: &str, record: &UsageRecord) -> Result<()> {
        let sql = "INSERT INTO usage VALUES (?1, ?2) ON CONFLICT (owner) DO UPDATE SET record = ?2";
        self.write(sql, &[owner.into(), json(record)?])
    }

    /// All tokens, each with the digest of its secret.
    pub(crate) fn tokens(&self) -> Result<Vec<(String, TokenInfo)>> {
        self.rows("SELECT digest, record FROM tokens", &[], |row| Ok((row.text(0)?.to_owned(), row.json(1)?)))
    }

    /// Returns false if the name is taken.
    pub(crate) fn insert_token(&self, digest: &str, token: &TokenInfo) -> Result<bool> {
        let sql = "INSERT INTO tokens VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        Ok(self.execute(sql, &[token.name.0.as_str().into(), digest.into(), json(token)?])? > 0)
    }

    pub(crate) fn delete_token(&self, name: &TokenName) -> Result<bool> {
        Ok(self.execute("DELETE FROM tokens WHERE name = ?1", &[name.0.as_str().into()])? > 0)
    }
}
