//! Data sets. Each is its owner's alone.

use trainyard_model::access::Caller;
use trainyard_model::content::{DataRef, DataSet};
use trainyard_model::spec::{FieldErrors, Spec};

use super::Engine;
use crate::Error;

impl Engine {
    pub(crate) fn data_sets(&self, caller: &Caller) -> Result<Vec<DataSet>, Error> {
        Ok(self.store.data_sets(None)?.into_iter().filter(|set| caller.may_read(&set.owner)).collect())
    }

    pub(crate) fn add_data_set(&mut self, set: DataSet) -> Result<DataSet, Error> {
        Ok(self.store.save_data_set(&set).map(|()| set)?)
    }

    /// The jobs that have it keep it.
    pub(crate) fn remove_data_sets(&mut self, wanted: &DataRef, by: &Caller) -> Result<Vec<DataSet>, Error> {
        let own = self.store.data_sets(Some(&by.user))?;
        let found: Vec<_> = own.iter().filter(|set| wanted.matches(set)).cloned().collect();
        if found.is_empty() {
            return Err(Error::NotFound(absence(wanted, &own)));
        }
        Ok(found.iter().try_for_each(|set| self.store.delete_data_set(set)).map(|()| found)?)
    }

    /// Gives each name the hash that it stands for now.
    pub(super) fn pin_data(&self, spec: &mut Spec, by: &Caller) -> Result<(), Error> {
        let own =
            (!spec.data.is_empty()).then(|| self.store.data_sets(Some(&by.user))).transpose()?.unwrap_or_default();
        for wanted in &mut spec.data {
            let set = own.iter().find(|set| wanted.matches(set));
            wanted.hash =
                Some(set.ok_or_else(|| FieldErrors::single("data", absence(wanted, &own)))?.tree.sha256.to_string());
        }
        Ok(())
    }
}

fn absence(wanted: &DataRef, own: &[DataSet]) -> String {
    if own.iter().any(|set| set.name == wanted.name) {
        format!("your data set {} has no version with that hash; `trainyard data ls` lists them", wanted.name)
    } else {
        format!("you have no data set {0}; `trainyard data add {0} PATH` makes one", wanted.name)
    }
}
