use trainyard_model::spec::Draft;
use trainyard_recipe::Checkouts;

use crate::{Channel, Trackers};

/// The parts of the config that are read for each use, so that an edit counts at once. A slip in one spares the others.
pub struct Settings {
    /// For jobs that come from no shell.
    pub defaults: Result<Draft, String>,
    pub checkouts: Result<Checkouts, String>,
    pub channels: Result<Vec<Channel>, String>,
    pub trackers: Result<Trackers, String>,
}
