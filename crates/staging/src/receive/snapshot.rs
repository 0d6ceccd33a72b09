//! A snapshot is cached as objects, and each job gets a copy of its own. The copy is hashed as it is made, so a damaged
//! object is noticed and fetched again.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use trainyard_content::{ContentStore, disk, in_parallel};
use trainyard_model::{WarningKind, some_of};

use super::fetcher::{PendingFile, TreeFetcher, create_skeleton};
use crate::cache::ExternalUsage;
use crate::error::StagingError;
use crate::request::StagingRequest;
use crate::{report, surroundings};

pub(super) fn provide(fetcher: &mut TreeFetcher<'_>, size: u64) -> io::Result<()> {
    let StagingRequest { spec, work, cache, .. } = fetcher.request;
    let store = fetcher.store;
    let id = fetcher.tree.to_string();
    if work.code_id().as_ref() == Some(&id) {
        return Ok(());
    }
    let entry = cache.lock(&format!("code-{id}"), Some(fetcher.reporter))?;
    work.record_use(&entry.name)?;
    entry.set_external_usage(&ExternalUsage { size, image: None })?;
    let entries = fetcher.entries()?;
    work.reset_code(spec)?;
    let code = work.code();
    let mut pending = create_skeleton(&code, &entries)?;

    for is_retry in [false, true] {
        let sizes: BTreeMap<_, _> = pending.iter().map(|file| (file.sha256, file.size)).collect();
        let missing = store.missing(&sizes.keys().copied().collect::<Vec<_>>());
        if !is_retry {
            fetcher.reporter.cache_lookup(missing.is_empty())?;
        }
        let missing_size = missing.iter().filter_map(|digest| sizes.get(digest)).sum();
        fetcher.wait_for_room(&cache.0, missing_size)?;
        fetcher.fetch_into_store(&missing, missing_size)?;
        fetcher.wait_for_room(&work.0, size)?;

        let outcomes = in_parallel(&pending, |file| copy_from_store(store, &code, file, is_retry));
        let mut damaged = Vec::new();
        for (file, is_copied) in pending.into_iter().zip(outcomes) {
            if !is_copied? {
                damaged.push(file);
            }
        }
        if damaged.is_empty() {
            surroundings::place_around_code(fetcher.request)?;
            return work.finish_code(&id, spec);
        }
        let paths = some_of(&damaged.iter().map(|file| file.path).collect::<Vec<_>>());
        report::warn(
            WarningKind::Repaired,
            format!("the node's copy of its code had been altered, and was fetched again: {paths}"),
        )?;
        pending = damaged;
    }
    Err(StagingError::UnreliableDisk(cache.0.clone()).into())
}

/// Returns false if the object is damaged. It is then removed, so that the next round fetches it.
fn copy_from_store(store: &ContentStore, code: &Path, file: &PendingFile<'_>, is_retry: bool) -> io::Result<bool> {
    let object = store.path(file.sha256);
    let copy = code.join(file.path);
    match disk::copy(&object, &copy, if file.executable { 0o777 } else { 0o666 }) {
        Ok(digest) if digest == file.sha256 => Ok(true),
        Err(error) if is_retry || disk::is_full(&error) => Err(error),
        _ => {
            disk::remove(&object)?;
            disk::remove(&copy)?;
            Ok(false)
        }
    }
}
