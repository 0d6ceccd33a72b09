//! The code that was recorded at a submit is not unpacked. It stays in the node's store, from where the preloaded library
//! serves the files that the user has edited since.

use std::collections::BTreeMap;
use std::io;

use trainyard_content::{Entry, in_parallel};

use super::fetcher::TreeFetcher;
use crate::cache::ExternalUsage;
use crate::request::StagingRequest;

pub(super) fn provide(fetcher: &mut TreeFetcher<'_>, size: u64) -> io::Result<()> {
    let StagingRequest { work, cache, .. } = fetcher.request;
    let store = fetcher.store;
    let entry = cache.lock(&format!("code-{}", fetcher.tree), Some(fetcher.reporter))?;
    work.record_use(&entry.name)?;
    entry.set_external_usage(&ExternalUsage { size, image: None })?;

    let mut sizes = BTreeMap::new();
    for (_, entry) in fetcher.entries()? {
        if let Entry::File { sha256, size, .. } = entry {
            sizes.insert(sha256, size);
        }
    }
    // Each object is hashed, since a damaged one would be served in place of a file that has not changed at all.
    let files = Vec::from_iter(sizes);
    let missing = in_parallel(&files, |&(digest, size)| (!store.verify(digest)).then_some((digest, size)));
    let (digests, sizes): (Vec<_>, Vec<_>) = missing.into_iter().flatten().unzip();
    let missing_size = sizes.iter().sum();
    fetcher.wait_for_room(&cache.0, missing_size)?;
    fetcher.fetch_into_store(&digests, missing_size)
}
