//! Keeping the database's file unchanged, so that a program on this host can copy or check it. Commits go on meanwhile.
//! The file itself is never sent, since it has the jobs' environments.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;

use crate::store::Store;
use crate::{Error, Server};

/// There is one freeze at a time, since each begins by changing the file.
static FREEZE_LOCK: Mutex<()> = Mutex::const_new(());
/// How long a freeze waits for the end of the last one to be noticed.
const FREEZE_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The file stays as it is until this is dropped.
pub(crate) struct DatabaseFreeze {
    server: Server,
    _lock: MutexGuard<'static, ()>,
}

impl DatabaseFreeze {
    pub(crate) async fn begin(server: &Server) -> Result<Self, Error> {
        let Ok(lock) = timeout(FREEZE_LOCK_TIMEOUT, FREEZE_LOCK.lock()).await else {
            return Err(Error::Conflict("another backup or check of the database is under way".to_owned()));
        };
        // The guard comes first, so that a request that is given up while it waits still thaws the file.
        let freeze = Self { server: server.clone(), _lock: lock };
        server.read_store(Store::freeze).await?;
        Ok(freeze)
    }
}

impl Drop for DatabaseFreeze {
    fn drop(&mut self) {
        self.server.read_detached(|view| {
            if let Err(error) = view.store().thaw() {
                tracing::debug!("cannot thaw the database: {error}");
            }
        });
    }
}
