//! Whether the store can be written and read.
//!
//! There are two degrees of failure. After a failed batch, as on a full disk, the engine has reloaded what is committed
//! and goes on. During an *outage* it cannot even read the store. Its memory may then be ahead of the database, so
//! nothing is done or shown until the store is back.

use std::time::Duration;

use trainyard_model::{Warning, WarningKind};

use crate::{Error, store};

/// A batch that keeps failing is not tried again more often than this.
const FAILED_BATCH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct StoreHealth {
    /// Why the last batch failed. A commit that writes something clears it.
    batch_failure: Option<String>,
    outage: Option<store::Error>,
}

impl StoreHealth {
    pub(super) fn is_available(&self) -> bool {
        self.outage.is_none()
    }

    pub(super) fn check_available(&self) -> Result<(), Error> {
        match &self.outage {
            Some(outage) => Err(outage.clone().into()),
            None => Ok(()),
        }
    }

    /// Returns whether another server has taken over the database.
    pub(super) fn is_superseded(&self) -> bool {
        matches!(self.outage, Some(store::Error::Superseded))
    }

    /// Returns the least time between two batches that nobody has asked for, or `None` if there must be none.
    pub(super) fn shortest_sleep(&self) -> Option<Duration> {
        match (&self.outage, &self.batch_failure) {
            (Some(_), _) => None,
            (None, Some(_)) => Some(FAILED_BATCH_PAUSE),
            (None, None) => Some(Duration::ZERO),
        }
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        let problem = self.outage.as_ref().map(ToString::to_string).or_else(|| self.batch_failure.clone())?;
        Some(Warning::new(
            WarningKind::Storage,
            format!("{problem}; results are kept, and recorded as soon as that passes"),
        ))
    }

    /// Takes in the outcome of a commit, which says whether anything was written.
    pub(super) fn record_commit(&mut self, outcome: &Result<bool, store::Error>) {
        match outcome {
            Ok(true) if self.batch_failure.is_some() => {
                self.batch_failure = None;
                tracing::info!("the database takes changes again");
            }
            Err(store::Error::Superseded) => self.begin_outage(store::Error::Superseded),
            _ => {}
        }
    }

    /// Only the first of a run of failures is logged.
    pub(super) fn record_failed_batch(&mut self, cause: &Error) {
        if self.batch_failure.is_none() {
            tracing::error!("{cause}");
        }
        self.batch_failure = Some(cause.to_string());
    }

    pub(super) fn begin_outage(&mut self, cause: store::Error) {
        self.outage = Some(cause);
    }

    /// Takes in the outcome of a periodic check, which may begin or end an outage.
    pub(super) fn record_check(&mut self, outcome: Result<(), store::Error>) {
        match (&outcome, self.is_available()) {
            (Err(outage), true) => tracing::error!("{outage}"),
            (Ok(()), false) => {
                tracing::info!("the database is back");
                self.batch_failure = None;
            }
            _ => {}
        }
        self.outage = outcome.err();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_batch_is_warned_of_until_a_commit_writes_something() {
        let mut health = StoreHealth::default();
        health.record_failed_batch(&Error::Storage("full".to_owned()));
        health.record_commit(&Ok(false));
        assert!(health.is_available() && health.warning().unwrap().summary.starts_with("full;"));
        assert_eq!(health.shortest_sleep(), Some(FAILED_BATCH_PAUSE));

        health.record_commit(&Ok(true));
        assert_eq!((health.warning(), health.shortest_sleep()), (None, Some(Duration::ZERO)));
    }

    #[test]
    fn nothing_is_done_during_an_outage_and_its_end_clears_the_warning() {
        let mut health = StoreHealth::default();
        health.record_failed_batch(&Error::Storage("cut".to_owned()));
        health.record_check(Err(store::Error::Unreachable("cut".to_owned())));
        assert!(matches!(health.check_available(), Err(Error::DatabaseAway(_))));
        assert_eq!((health.shortest_sleep(), health.is_superseded()), (None, false));

        health.record_check(Ok(()));
        assert!(health.is_available() && health.warning().is_none());
    }

    #[test]
    fn a_commit_that_finds_another_epoch_ends_this_server() {
        let mut health = StoreHealth::default();
        health.record_commit(&Err(store::Error::Superseded));
        assert!(health.is_superseded() && !health.is_available());
    }
}
