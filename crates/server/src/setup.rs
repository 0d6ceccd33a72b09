//! What a server is started with.

use std::path::PathBuf;

use trainyard_model::{Limits, NodeName};

use crate::Address;

/// This file is in the state folder from a restore of the files until the first start on their database.
pub(crate) const RESTORE_NOTE: &str = "restored.json";

#[derive(Clone, Debug)]
pub struct Setup {
    pub database: Address,
    /// The folder in which the server notes its last commit, to notice if the database file loses its end.
    pub state_dir: PathBuf,
    /// An earlier try has found the database taken or away.
    pub has_waited: bool,
    /// The node of the agent in this process, if there is one.
    pub own_node: Option<NodeName>,
    pub limits: Limits,
}
