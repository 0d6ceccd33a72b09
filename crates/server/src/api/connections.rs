//! Sharing out the connections. One that has not yet shown who it is gives way to a newer one, and each caller has a
//! quota, so that neither strangers nor one user can keep the others out.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::unistd::Uid;
use tokio_util::sync::CancellationToken;
use trainyard_model::access::{Caller, Role, Token};

use crate::Error;
use crate::engine::ValidTokens;

const MAX_CONNECTIONS: usize = 4096;

pub(super) struct Connections {
    limit: usize,
    table: Mutex<ConnectionTable>,
}

#[derive(Default)]
struct ConnectionTable {
    last_serial: u64,
    /// The connections whose caller is not known yet, by serial number and so the oldest first.
    unclaimed: BTreeMap<u64, CancellationToken>,
    claimed: HashMap<u64, ClaimedConnection>,
    counts: HashMap<QuotaKey, usize>,
}

struct ClaimedConnection {
    quota_key: QuotaKey,
    token: Option<Token>,
    close: CancellationToken,
}

/// Whose quota a connection counts against. A node is not the user of the same name.
#[derive(Clone, PartialEq, Eq, Hash)]
struct QuotaKey {
    is_node: bool,
    name: String,
}

pub(super) struct TrackedConnection {
    /// The user at the other end of the local socket. A TCP connection has none.
    pub(super) peer: Option<Uid>,
    pub(super) close: CancellationToken,
    serial: u64,
    all: Arc<Connections>,
}

impl Connections {
    /// Allows two open files for each connection, since it may also be sending one.
    pub(super) fn new(open_files: u64) -> Arc<Self> {
        let limit = usize::try_from(open_files.saturating_sub(64) / 2)
            .map_or(MAX_CONNECTIONS, |room| room.clamp(8, MAX_CONNECTIONS));
        Arc::new(Self { limit, table: Mutex::default() })
    }

    /// Returns `None` if every place is held by a known caller.
    pub(super) fn admit(self: &Arc<Self>, peer: Option<Uid>) -> Option<Arc<TrackedConnection>> {
        let mut table = self.table();
        if table.unclaimed.len() + table.claimed.len() >= self.limit {
            let (_, oldest_unclaimed) = table.unclaimed.pop_first()?;
            oldest_unclaimed.cancel();
        }
        table.last_serial += 1;
        let serial = table.last_serial;
        let close = CancellationToken::new();
        table.unclaimed.insert(serial, close.clone());
        Some(Arc::new(TrackedConnection { peer, close, serial, all: Arc::clone(self) }))
    }

    /// This ends the requests that are being held or streamed, too.
    pub(super) fn close_revoked(&self, valid: &ValidTokens) {
        for claim in self.table().claimed.values() {
            if claim.token.is_some_and(|token| valid.find(token).is_none()) {
                claim.close.cancel();
            }
        }
    }

    fn table(&self) -> MutexGuard<'_, ConnectionTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TrackedConnection {
    /// Counts the connection against the caller's quota. This is done at each request, since a proxy may send
    /// those of several callers down one connection.
    pub(super) fn claim(&self, caller: &Caller, token: Option<Token>) -> Result<(), Error> {
        let quota = self.all.limit / 4;
        let mut table = self.all.table();
        table.remove(self.serial);
        let quota_key = QuotaKey { is_node: caller.role == Role::Node, name: caller.user.clone() };
        let count = table.counts.entry(quota_key.clone()).or_default();
        if *count >= quota {
            table.unclaimed.insert(self.serial, self.close.clone());
            return Err(Error::TooManyConnections(quota));
        }
        *count += 1;
        table.claimed.insert(self.serial, ClaimedConnection { quota_key, token, close: self.close.clone() });
        Ok(())
    }
}

impl Drop for TrackedConnection {
    fn drop(&mut self) {
        self.all.table().remove(self.serial);
    }
}

impl ConnectionTable {
    fn remove(&mut self, serial: u64) {
        self.unclaimed.remove(&serial);
        if let Some(count) = self.claimed.remove(&serial).and_then(|claim| self.counts.get_mut(&claim.quota_key)) {
            *count -= 1;
        }
    }
}
