//! What the config and the flags say about an agent.

use std::time::Duration;

use trainyard_model::Size;

use crate::executor::ExecutorSettings;

/// The settings that may change while the agent runs.
#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub node: trainyard_model::node::Settings,
    pub filesystem: Option<String>,
    /// A job whose card does nothing for this long gets a warning.
    pub gpu_idle_after: Duration,
    /// The agent starts nothing while a disk that it writes to has less than this free.
    pub min_free_disk: Option<Size>,
    /// The first value picks the executor. Later ones only configure it.
    pub executor: ExecutorSettings,
}
