//! The errands that clients are waiting for: see [`trainyard_model::errand`].

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::AsyncRead;
use tokio::sync::oneshot;
use trainyard_model::NodeName;
use trainyard_model::errand::{Errand, ErrandId};

/// What an errand has brought.
pub type Delivery = Box<dyn AsyncRead + Send + Unpin>;

#[derive(Clone, Default)]
pub(crate) struct Errands(Arc<Mutex<BTreeMap<ErrandId, Pending>>>);

struct Pending {
    node: NodeName,
    errand: Errand,
    client: oneshot::Sender<Delivery>,
}

impl Errands {
    /// It is called off when the receiver is dropped.
    pub(crate) fn add(&self, node: NodeName, errand: Errand) -> oneshot::Receiver<Delivery> {
        let (client, delivery) = oneshot::channel();
        self.pending().insert(errand.id, Pending { node, errand, client });
        delivery
    }

    pub(crate) fn of(&self, node: &NodeName) -> Vec<Errand> {
        self.pending().values().filter(|it| it.node == *node).map(|it| it.errand.clone()).collect()
    }

    /// Says whether anyone was waiting for this from `node`.
    pub(crate) fn deliver(&self, node: &NodeName, id: ErrandId, delivery: Delivery) -> bool {
        let pending = self.pending().extract_if(id..=id, |_, it| it.node == *node).next();
        pending.is_some_and(|(_, it)| it.client.send(delivery).is_ok())
    }

    fn pending(&self) -> MutexGuard<'_, BTreeMap<ErrandId, Pending>> {
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pending.retain(|_, it| !it.client.is_closed());
        pending
    }
}
