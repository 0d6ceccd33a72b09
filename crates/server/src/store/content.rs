//! Data sets, and which of the stored trees anything refers to.

use trainyard_model::JobId;
use trainyard_model::content::{DataSet, Digest};

use super::{Error, Result, Store, json};

impl Store {
    /// Of one owner or all, by owner and name, and the latest version of each first.
    pub(crate) fn data_sets(&self, owner: Option<&str>) -> Result<Vec<DataSet>> {
        let sql = "SELECT record FROM data_sets WHERE owner = COALESCE(?1, owner) ORDER BY place DESC";
        let mut sets: Vec<DataSet> = self.rows(sql, &[owner.map(str::to_owned).into()], |row| row.json(0))?;
        sets.sort_by(|a, b| (&a.owner, &a.name).cmp(&(&b.owner, &b.name)));
        Ok(sets)
    }

    /// It becomes the latest version, even if it has been one before.
    pub(crate) fn save_data_set(&self, set: &DataSet) -> Result<()> {
        self.delete_data_set(set)?;
        let sql = "INSERT INTO data_sets SELECT ?1, ?2, ?3, COALESCE(max(place), 0) + 1, ?4 FROM data_sets";
        self.execute(sql, &[&key(set)[..], &[json(set)?]].concat()).map(drop)
    }

    pub(crate) fn delete_data_set(&self, set: &DataSet) -> Result<()> {
        self.execute("DELETE FROM data_sets WHERE owner = ?1 AND name = ?2 AND digest = ?3", &key(set)).map(drop)
    }

    /// Each with its owner, and the first and last job of the submission that needs it.
    pub(crate) fn trees(&self) -> Result<Vec<(String, Digest, JobId, JobId)>> {
        let sql = "SELECT owner, digest, id, last_job FROM trees JOIN submissions ON id = submission";
        self.rows(sql, &[], |row| {
            let digest = row.text(1)?.parse().map_err(|_| Error::Damaged("a tree has no hash".to_owned()))?;
            Ok((row.text(0)?.to_owned(), digest, JobId(row.number(2)?), JobId(row.number(3)?)))
        })
    }
}

fn key(set: &DataSet) -> [super::Value; 3] {
    [set.owner.as_str().into(), set.name.0.as_str().into(), set.tree.sha256.to_string().into()]
}
