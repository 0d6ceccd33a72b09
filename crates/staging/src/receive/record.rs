//! The code that was recorded at a submit stays as objects in the node's store, where the job reads what has changed.

use std::collections::BTreeMap;
use std::io;

use trainyard_content::{Entry, in_parallel};

use super::Supply;
use crate::Order;
use crate::cache::Elsewhere;

pub(super) fn provide(supply: &mut Supply<'_>, size: u64) -> io::Result<()> {
    let Order { work, cache, .. } = supply.order;
    let store = supply.store;
    let slot = cache.take(&format!("code-{}", supply.tree), Some(supply.reporter))?;
    work.note_use(&slot)?;
    slot.note_elsewhere(&Elsewhere { size, image: None })?;

    let files = supply.entries()?.into_iter().filter_map(|(_, entry)| match entry {
        Entry::File { sha256, size, .. } => Some((sha256, size)),
        Entry::Folder(_) | Entry::Link(_) => None,
    });
    let files = Vec::from_iter(files.collect::<BTreeMap<_, _>>());
    // A damaged object would pass for the submitted version of a file that has not changed at all.
    let lacking = in_parallel(&files, |&(digest, size)| (!store.is_sound(digest)).then_some((digest, size)));
    let (digests, sizes): (Vec<_>, Vec<_>) = lacking.into_iter().flatten().unzip();
    let size = sizes.iter().sum();
    supply.wait_for_room(&cache.0, size)?;
    supply.fetch_into_store(&digests, size)
}
