//! Sharing out the connections. One that has not yet shown who it is gives way to a newer one, and each caller has a
//! quota, so that neither strangers nor one user can keep the others out.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::unistd::Uid;
use tokio_util::sync::CancellationToken;
use trainyard_model::access::{Caller, Role, Token};

use crate::Error;
use crate::engine::Tokens;

const MAX_CONNECTIONS: usize = 4096;

pub(super) struct Connections {
    pub(super) limit: usize,
    table: Mutex<Table>,
}

/// By serial number, so oldest first.
#[derive(Default)]
struct Table {
    last_serial: u64,
    unclaimed: BTreeMap<u64, CancellationToken>,
    claimed: HashMap<u64, Claim>,
    counts: HashMap<Holder, usize>,
}

struct Claim {
    holder: Holder,
    token: Option<Token>,
    close: CancellationToken,
}

/// A node is not the user of the same name.
type Holder = (bool, String);

pub(super) struct Connection {
    /// On the local socket.
    pub(super) peer: Option<Uid>,
    pub(super) close: CancellationToken,
    serial: u64,
    all: Arc<Connections>,
}

impl Connections {
    /// A connection may also have a file open.
    pub(super) fn new(open_files: u64) -> Arc<Self> {
        let limit = usize::try_from(open_files.saturating_sub(64) / 2)
            .map_or(MAX_CONNECTIONS, |room| room.clamp(8, MAX_CONNECTIONS));
        Arc::new(Self { limit, table: Mutex::default() })
    }

    /// Nothing, if every place is held by a known caller.
    pub(super) fn admit(self: &Arc<Self>, peer: Option<Uid>) -> Option<Arc<Connection>> {
        let mut table = self.table();
        if table.unclaimed.len() + table.claimed.len() >= self.limit {
            table.unclaimed.pop_first()?.1.cancel();
        }
        table.last_serial += 1;
        let (serial, close) = (table.last_serial, CancellationToken::new());
        table.unclaimed.insert(serial, close.clone());
        Some(Arc::new(Connection { peer, close, serial, all: Arc::clone(self) }))
    }

    /// This ends the requests that are being held or streamed, too.
    pub(super) fn close_revoked(&self, valid: &Tokens) {
        let is_revoked = |claim: &&Claim| claim.token.is_some_and(|token| valid.find(token).is_none());
        self.table().claimed.values().filter(is_revoked).for_each(|claim| claim.close.cancel());
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    /// At each request, since a proxy may send those of several callers down one connection.
    pub(super) fn claim(&self, caller: &Caller, token: Option<Token>) -> Result<(), Error> {
        let (mut table, quota) = (self.all.table(), self.all.limit / 4);
        table.remove(self.serial);
        let holder = (caller.role == Role::Node, caller.user.clone());
        let count = table.counts.entry(holder.clone()).or_default();
        if *count >= quota {
            table.unclaimed.insert(self.serial, self.close.clone());
            return Err(Error::TooManyConnections(quota));
        }
        *count += 1;
        table.claimed.insert(self.serial, Claim { holder, token, close: self.close.clone() });
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.table().remove(self.serial);
    }
}

impl Table {
    fn remove(&mut self, serial: u64) {
        self.unclaimed.remove(&serial);
        if let Some(count) = self.claimed.remove(&serial).and_then(|claim| self.counts.get_mut(&claim.holder)) {
            *count -= 1;
        }
    }
}
