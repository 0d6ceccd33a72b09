//! `[retention]`: a prune that nobody has to ask for.

use std::convert::Infallible;
use std::time::Duration;

use trainyard_model::prune::{Pruned, Retention};
use trainyard_model::{Size, count};

use super::{Services, prune};

const RETENTION_INTERVAL: Duration = Duration::from_hours(1);
/// A pass waits this long first, so that the agents can get in touch after a start.
const AGENT_RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// Sleeps for as long as no retention is set.
pub(crate) async fn enforce(services: &Services) -> Infallible {
    let mut retention = services.retention.clone();
    loop {
        let is_set = *retention.borrow_and_update() != Retention::default();
        if is_set {
            tokio::time::sleep(AGENT_RECONNECT_DELAY).await;
            match prune::by_retention(services).await {
                Ok(Pruned { jobs, freed, .. }) if jobs.is_empty() && freed.total() == 0 => {}
                Ok(Pruned { jobs, freed, .. }) => {
                    let jobs = count(jobs.len(), "job");
                    tracing::info!("[retention] has removed {jobs} and freed {}", Size(freed.total()));
                }
                Err(error) => tracing::warn!("cannot keep to [retention]: {error}"),
            }
        }
        tokio::select! {
            Ok(()) = retention.changed() => {}
            () = tokio::time::sleep(RETENTION_INTERVAL), if is_set => {}
            else => std::future::pending().await,
        }
    }
}
