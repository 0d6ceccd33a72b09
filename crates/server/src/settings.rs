use trainyard_model::spec::Draft;
use trainyard_recipe::Checkouts;

use crate::{Channel, Trackers};

/// The parts of the config that are read for each use, so that an edit counts at once.
pub struct Settings {
    /// For jobs that come from no shell. A slip in these keeps nobody from being notified.
    pub defaults: Result<Draft, String>,
    pub checkouts: Checkouts,
    pub channels: Vec<Channel>,
    pub trackers: Trackers,
}
