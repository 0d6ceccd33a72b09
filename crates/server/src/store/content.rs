//! Data sets, and which of the stored trees anything refers to.

use trainyard_model::JobId;
use trainyard_model::content::{DataSet, Digest};

use super::{Error, Result, Store, Value, json};

impl Store {
    /// The data sets of one owner or of all, sorted by owner and name, with the latest version of each first.
    pub(crate) fn data_sets(&self, owner: Option<&str>) -> Result<Vec<DataSet>> {
        let sql = "SELECT record FROM data_sets WHERE owner = COALESCE(?1, owner) ORDER BY place DESC";
        let mut sets: Vec<DataSet> = self.rows(sql, &[owner.map(str::to_owned).into()], |row| row.json(0))?;
        sets.sort_by(|a, b| (&a.owner, &a.name).cmp(&(&b.owner, &b.name)));
        Ok(sets)
    }

    /// Makes `set` the latest version of its name, even if it has been an earlier version before.
    pub(crate) fn save_data_set(&self, set: &DataSet) -> Result<()> {
        self.delete_data_set(set)?;
        let sql = "INSERT INTO data_sets SELECT ?1, ?2, ?3, COALESCE(max(place), 0) + 1, ?4 FROM data_sets";
        self.write(sql, &[&primary_key(set)[..], &[json(set)?]].concat())
    }

    pub(crate) fn delete_data_set(&self, set: &DataSet) -> Result<()> {
        self.write("DELETE FROM data_sets WHERE owner = ?1 AND name = ?2 AND digest = ?3", &primary_key(set))
    }

    /// The stored trees, each with its owner and the first and last job of the submission that needs it.
    pub(crate) fn trees(&self) -> Result<Vec<(String, Digest, JobId, JobId)>> {
        let sql = "SELECT owner, digest, id, last_job FROM trees JOIN submissions ON id = submission";
        self.rows(sql, &[], |row| {
            let digest = row.text(1)?.parse().map_err(|_| Error::Damaged("a tree has no hash".to_owned()))?;
            Ok((row.text(0)?.to_owned(), digest, row.job_id(2)?, row.job_id(3)?))
        })
    }
}

fn primary_key(set: &DataSet) -> [Value; 3] {
    [set.owner.as_str().into(), set.name.0.as_str().into(), set.tree.sha256.to_string().into()]
}
