//! A snapshot is kept as objects, and each job gets a copy. The copy is hashed as it is made.

use std::collections::BTreeMap;
use std::io;

use trainyard_content::{disk, in_parallel};
use trainyard_model::{WarningKind, some_of};

use super::{Supply, Target, lay_out};
use crate::cache::Elsewhere;
use crate::{Order, news, surroundings};

pub(super) fn provide(supply: &mut Supply<'_>, size: u64) -> io::Result<()> {
    let (Order { spec, work, cache, .. }, id, store) = (supply.order, supply.tree.to_string(), supply.store);
    if work.code_there().as_ref() == Some(&id) {
        return Ok(());
    }
    let slot = cache.take(&format!("code-{id}"), Some(supply.reporter))?;
    work.note_use(&slot)?;
    slot.note_elsewhere(&Elsewhere { size, image: None })?;
    let entries = supply.entries()?;
    work.make_room_for_code(spec)?;
    let code = work.code();
    let mut pending = lay_out(&code, &entries)?;

    for round in 0..2 {
        let sizes: BTreeMap<_, _> = pending.iter().map(|file| (file.sha256, file.size)).collect();
        let missing = store.missing(&sizes.keys().copied().collect::<Vec<_>>());
        (round == 0).then(|| supply.reporter.found(missing.is_empty())).transpose()?;
        let missing_size = missing.iter().filter_map(|digest| sizes.get(digest)).sum();
        supply.wait_for_room(&cache.0, missing_size)?;
        supply.fetch_into_store(&missing, missing_size)?;
        supply.wait_for_room(&work.0, size)?;

        let is_copied = |file: &Target<'_>| {
            let (from, to) = (store.path(file.sha256), code.join(file.path));
            match disk::copy(&from, &to, if file.executable { 0o777 } else { 0o666 }) {
                Ok(found) if found == file.sha256 => Ok(true),
                Err(error) if disk::is_full(&error) => Err(error),
                Err(error) if round > 0 => Err(error),
                _ => disk::remove(&from).and_then(|()| disk::remove(&to)).map(|()| false),
            }
        };
        let mut copied = in_parallel(&pending, is_copied).into_iter().collect::<io::Result<Vec<_>>>()?.into_iter();
        pending.retain(|_| copied.next() == Some(false));
        if pending.is_empty() {
            surroundings::bring(supply.order)?;
            return work.finish_code(&id, spec);
        }
        let paths = some_of(&pending.iter().map(|file| file.path).collect::<Vec<_>>());
        news::warn(
            WarningKind::Repaired,
            format!("the node's copy of its code had been altered, and was fetched again: {paths}"),
        )?;
    }
    Err(io::Error::other(format!("{} does not keep what is written to it", cache.0.display())))
}
