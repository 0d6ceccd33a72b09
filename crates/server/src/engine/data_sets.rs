//! Named data sets. Each is its owner's alone, and only the store knows them.

use trainyard_model::access::Caller;
use trainyard_model::content::{DataRef, DataSet};
use trainyard_model::spec::{FieldErrors, Spec};

use crate::Error;
use crate::store::Store;

pub(crate) fn list(store: &Store, caller: &Caller) -> Result<Vec<DataSet>, Error> {
    Ok(store.data_sets(None)?.into_iter().filter(|set| caller.may_read(&set.owner)).collect())
}

/// Removes the caller's versions that match, and returns them. The jobs that use one keep its files.
pub(crate) fn remove(store: &Store, wanted: &DataRef, by: &Caller) -> Result<Vec<DataSet>, Error> {
    let own = store.data_sets(Some(&by.user))?;
    let found: Vec<_> = own.iter().filter(|set| wanted.matches(set)).cloned().collect();
    if found.is_empty() {
        return Err(Error::NotFound(why_missing(wanted, &own)));
    }
    for set in &found {
        store.delete_data_set(set)?;
    }
    Ok(found)
}

/// Gives each data set in `spec` the hash that its name stands for now.
pub(super) fn pin_versions(store: &Store, spec: &mut Spec, by: &Caller) -> Result<(), Error> {
    if spec.data.is_empty() {
        return Ok(());
    }
    let own = store.data_sets(Some(&by.user))?;
    for wanted in &mut spec.data {
        let Some(set) = own.iter().find(|set| wanted.matches(set)) else {
            return Err(FieldErrors::single("data", why_missing(wanted, &own)).into());
        };
        wanted.hash = Some(set.tree.sha256.to_string());
    }
    Ok(())
}

fn why_missing(wanted: &DataRef, own: &[DataSet]) -> String {
    let name = &wanted.name;
    if own.iter().any(|set| set.name == *name) {
        format!("your data set {name} has no version with that hash; `trainyard data ls` lists them")
    } else {
        format!("you have no data set {name}; `trainyard data add {name} PATH` makes one")
    }
}
