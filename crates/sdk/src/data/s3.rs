//! A data set from S3. It passes through this host a batch at a time, so its credentials stay here.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use trainyard_content::{Entry, HashedTree, Listings, disk, hash_file, in_parallel};
use trainyard_model::content::MAX_ENTRIES;

use super::StoredTree;
use super::region::BucketRegion;
use crate::upload::send_missing;
use crate::{Connection, Error, Home, Result, Silent, Transfer, TransferKind};

/// This much is on this host's disk at once, unless an object is larger.
const SPOOL_BYTES: u64 = 512 << 20;
const SPOOL_OBJECTS: usize = 2000;
const S3_READ_TIMEOUT: Duration = Duration::from_mins(1);
const PARALLEL_DOWNLOADS: usize = 8;
/// With none of these, requests go unsigned, and never to a cloud's metadata address.
const CREDENTIAL_VARIABLES: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
];

type AnyError = Box<dyn std::error::Error + Send + Sync>;
/// Objects by their paths in the data set.
type Objects = BTreeMap<String, ObjectMeta>;

#[derive(Debug, thiserror::Error)]
pub enum S3Error {
    #[error("cannot copy s3://{location}: {problem}")]
    UnusableKey { location: String, problem: String },
    /// The text of `problem` has its causes already, so it is not given as a source.
    #[error("cannot list s3://{location}{}: {problem}", credentials_hint(*has_credentials))]
    List { location: String, has_credentials: bool, problem: object_store::Error },
    #[error("cannot copy {key}")]
    Copy { key: String, source: AnyError },
}

fn credentials_hint(has_credentials: bool) -> &'static str {
    if has_credentials { "" } else { " without credentials (`aws configure export-credentials` gives them)" }
}

/// `location` is `BUCKET/PREFIX`.
pub(super) async fn store(connection: &Connection, location: &str) -> Result<StoredTree> {
    let (s3, mut objects) = connect_and_list(location).await?;
    if objects.is_empty() {
        return Err(Error::Usage(format!("there is nothing at s3://{location}")));
    }
    super::check_entry_count(objects.len() as u64)?;

    let size = objects.values().map(|object| object.size).sum();
    let transfer = connection.observer.begin_transfer(TransferKind::CopyingFromS3, size);
    let (spools, _spools_lock) = claim_spools(&connection.home)?;
    let mut entries = Vec::new();
    let mut bytes_sent = 0;
    while !objects.is_empty() {
        let batch = take_batch(&mut objects);
        let spool = tempfile::tempdir_in(&spools)?;
        let paths: Vec<_> = (0..batch.len()).map(|index| spool.path().join(index.to_string())).collect();
        let downloads = batch.iter().zip(&paths).map(|((_, object), path)| download(&s3, object, path, &*transfer));
        futures_util::stream::iter(downloads).buffer_unordered(PARALLEL_DOWNLOADS).try_collect::<()>().await?;

        let hashes = in_parallel(&paths, |path| hash_file(path));
        let mut files = HashMap::new();
        for (((name, object), hash), path) in batch.into_iter().zip(hashes).zip(paths) {
            let sha256 = hash?;
            entries.push((name, Entry::File { sha256, size: object.size, executable: false }));
            files.insert(sha256, (path, object.size));
        }
        bytes_sent += upload(connection, HashedTree::of_files(files)).await?;
    }
    let listings = HashedTree::new(Listings::of(entries)?, HashMap::new());
    let tree = listings.tree;
    bytes_sent += upload(connection, listings).await?;
    Ok(StoredTree { source: format!("s3://{location}"), tree, bytes_sent })
}

async fn connect_and_list(location: &str) -> Result<(AmazonS3, Objects)> {
    let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
    let prefix = Key::parse(prefix).map_err(|error| Error::Usage(explain_key(&error)))?;
    let has_credentials = CREDENTIAL_VARIABLES.iter().any(|name| std::env::var_os(name).is_some());
    let region = BucketRegion::default();
    let connect = || connect(bucket, has_credentials, &region).map_err(|error| Error::Usage(error.to_string()));

    let mut s3 = connect()?;
    let mut objects = list(&s3, &prefix).await;
    if objects.is_err() && region.get().is_some() {
        s3 = connect()?;
        objects = list(&s3, &prefix).await;
    }
    let location = location.to_owned();
    let failure = match objects {
        Ok(objects) => return Ok((s3, objects)),
        Err(object_store::Error::InvalidPath { source }) => {
            S3Error::UnusableKey { location, problem: explain_key(&source) }
        }
        Err(problem) => S3Error::List { location, has_credentials, problem },
    };
    Err(Box::new(failure).into())
}

fn take_batch(objects: &mut Objects) -> Vec<(String, ObjectMeta)> {
    let mut batch = Vec::new();
    let mut size = 0;
    while size < SPOOL_BYTES
        && batch.len() < SPOOL_OBJECTS
        && let Some((name, object)) = objects.pop_first()
    {
        size += object.size;
        batch.push((name, object));
    }
    batch
}

/// Gives the folder for downloads and a shared lock on it. Whoever is alone there removes what killed clients left.
fn claim_spools(home: &Home) -> Result<(PathBuf, File)> {
    let spools = home.state.join("s3");
    home.create()?;
    std::fs::create_dir_all(&spools)?;
    let lock = File::open(&spools)?;
    if lock.try_lock().is_ok() {
        for leftover in disk::children(&spools) {
            disk::remove(&leftover)?;
        }
    }
    if let Err(error) = lock.lock_shared() {
        tracing::debug!(%error, "this filesystem has no locks, so nobody will clear the folder either");
    }
    Ok((spools, lock))
}

fn explain_key(error: &object_store::path::Error) -> String {
    use object_store::path::Error::{BadSegment, EmptySegment};
    let (key, problem) = match error {
        EmptySegment { path } => (path, "two slashes in a row"),
        BadSegment { path, .. } => (path, "a control character, or a part that is . or .."),
        error => return error.to_string(),
    };
    format!("the key {key:?} has {problem}, so it names no file; rename that object, or give a prefix without it")
}

/// Uses the `region` that S3 has named, once it has named one.
fn connect(bucket: &str, has_credentials: bool, region: &BucketRegion) -> object_store::Result<AmazonS3> {
    trainyard_tls::install_provider();
    let retry = RetryConfig { max_retries: 4, ..RetryConfig::default() };
    let mut s3 =
        AmazonS3Builder::from_env().with_bucket_name(bucket).with_skip_signature(!has_credentials).with_retry(retry);
    if let Some(region) = region.get() {
        s3 = s3.with_region(region);
    }
    // Only an endpoint that the user names can be plain HTTP. A large object takes longer than any fixed time.
    let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(S3_READ_TIMEOUT);
    s3.with_client_options(options).with_http_connector(region.clone()).build()
}

/// A prefix that is an object's key stands for that object.
async fn list(s3: &impl ObjectStore, prefix: &Key) -> object_store::Result<Objects> {
    let relative_path = |object: &ObjectMeta| {
        let path = object.location.as_ref().strip_prefix(prefix.as_ref())?.trim_start_matches('/');
        Some(path.to_owned()).filter(|path| !path.is_empty())
    };
    let one_too_many = usize::try_from(MAX_ENTRIES + 1).unwrap_or(usize::MAX);
    let listed: Vec<_> = s3.list(Some(prefix)).take(one_too_many).try_collect().await?;
    let mut objects: Objects = listed.into_iter().filter_map(|it| Some((relative_path(&it)?, it))).collect();
    remove_folder_markers(&mut objects);

    match prefix.filename().filter(|_| objects.is_empty()) {
        Some(name) => match s3.head(prefix).await {
            Err(object_store::Error::NotFound { .. }) => Ok(objects),
            object => Ok(BTreeMap::from([(name.to_owned(), object?)])),
        },
        None => Ok(objects),
    }
}

/// Consoles mark a folder with an empty object of its name.
fn remove_folder_markers(objects: &mut Objects) {
    let is_folder = |path: &str| {
        let inside = format!("{path}/");
        objects.range(inside.clone()..).next().is_some_and(|(next, _)| next.starts_with(&inside))
    };
    let markers = objects.iter().filter(|(path, object)| object.size == 0 && is_folder(path));
    let markers: Vec<_> = markers.map(|(path, _)| path.clone()).collect();
    for marker in markers {
        objects.remove(&marker);
    }
}

async fn download(s3: &impl ObjectStore, object: &ObjectMeta, to: &Path, transfer: &dyn Transfer) -> Result<()> {
    let copy = async {
        let mut file = File::create(to)?;
        // The marker of an empty folder cannot be fetched by the name that it is listed under.
        if object.size > 0 {
            let as_listed = GetOptions { if_match: object.e_tag.clone(), ..GetOptions::default() };
            let mut chunks = s3.get_opts(&object.location, as_listed).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await.map_err(|error| error.to_string())? {
                file.write_all(&chunk)?;
                transfer.advance(chunk.len() as u64);
            }
        }
        Ok::<_, AnyError>(())
    };
    copy.await.map_err(|source| Box::new(S3Error::Copy { key: object.location.to_string(), source }).into())
}

/// Reports no progress, since the download's is shown.
async fn upload(connection: &Connection, hashed_tree: HashedTree) -> Result<u64> {
    let digests = hashed_tree.digests();
    send_missing(connection, &hashed_tree.into(), &digests, |_| Arc::new(Silent)).await
}
