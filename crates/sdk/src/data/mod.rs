//! Adding a data set to the server's store, from this host or from S3.

mod region;
mod s3;

use std::path::Path;

pub use s3::S3Error;
use trainyard_content::Scan;
use trainyard_model::content::{DataName, DataSet, MAX_ENTRIES, NewDataSet, Tree};

use crate::upload::{Upload, retry_while_incomplete};
use crate::{Connection, Error, Result};

pub struct AddedDataSet {
    pub set: DataSet,
    pub tree: Tree,
    /// The rest was in the store already.
    pub bytes_sent: u64,
}

/// A tree that is in the server's store now.
struct StoredTree {
    /// An absolute path, or a URL.
    source: String,
    tree: Tree,
    bytes_sent: u64,
}

impl Connection {
    /// `source` is a folder, a file or `s3://BUCKET/PREFIX`. Under a known name it becomes a new version.
    pub async fn add_data_set(&self, name: &DataName, source: &Path) -> Result<AddedDataSet> {
        retry_while_incomplete(async |_| {
            let StoredTree { source, tree, bytes_sent } = Box::pin(self.store_tree(source)).await?;
            let new = NewDataSet { name: name.clone(), sha256: tree.sha256, source };
            let set = self.call(async |client| client.add_data_set(&new).await).await?;
            Ok(AddedDataSet { set, tree, bytes_sent })
        })
        .await
    }

    async fn store_tree(&self, source: &Path) -> Result<StoredTree> {
        let text = source.to_string_lossy();
        if let Some(location) = text.strip_prefix("s3://") {
            return s3::store(self, location).await;
        }
        let source = self.home.environment.resolve(source);
        if text.contains("://") && !source.exists() {
            return Err(Error::usage("the only URL that can be added is s3://; download it first"));
        }
        let path = std::path::absolute(source)?;
        let scan = Scan::of_data(&path).map_err(|error| Error::Usage(error.to_string()))?;
        if scan.files().next().is_none() {
            return Err(Error::Usage(format!("{} holds no file", path.display())));
        }
        check_entry_count(scan.entries())?;
        let upload = Upload::hash(self, &path, scan)?;
        let bytes_sent = upload.send(self, &upload.hashed_tree.digests()).await?;
        Ok(StoredTree { source: path.to_string_lossy().into_owned(), tree: upload.hashed_tree.tree, bytes_sent })
    }
}

fn check_entry_count(entries: u64) -> Result<()> {
    if entries > MAX_ENTRIES {
        let problem = format!("a data set has at most {MAX_ENTRIES} files and folders; pack them into shards");
        return Err(Error::Usage(problem));
    }
    Ok(())
}
