//! A data set from S3. It passes through this host a batch at a time, so its credentials stay here.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use trainyard_content::{Entry, Listings, Parcel, disk, hash_file, in_parallel};
use trainyard_model::content::{MAX_ENTRIES, Tree};

use super::region::BucketRegion;
use crate::connection::Connection;
use crate::exit::Usage;
use crate::home::Home;
use crate::{output, upload};

/// What is on this host's disk at once, unless an object is larger.
const BATCH: (u64, usize) = (512 << 20, 2000);
const SILENCE: Duration = Duration::from_mins(1);
const SPOOL: &str = "s3";
const AT_ONCE: usize = 8;
/// With none of these, requests go unsigned, and never to a cloud's metadata address.
const CREDENTIALS: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
];

/// `place` is `BUCKET/PREFIX`. Gives the tree, and how many bytes were sent.
pub(super) async fn store(daemon: &Connection, place: &str) -> Result<(Tree, u64)> {
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    let has_credentials = CREDENTIALS.iter().any(|name| std::env::var_os(name).is_some());
    let (prefix, region) = (Path::parse(prefix).map_err(|error| Usage(unfit(&error)))?, BucketRegion::default());
    let connect = || connect(bucket, has_credentials, &region).map_err(|error| Usage(error.to_string()));
    let mut s3 = connect()?;
    let mut objects = list(&s3, &prefix).await;
    if objects.is_err() && region.get().is_some() {
        s3 = connect()?;
        objects = list(&s3, &prefix).await;
    }
    let hint =
        if has_credentials { "" } else { " without credentials (`aws configure export-credentials` gives them)" };
    let objects = objects.map_err(|error| match error {
        object_store::Error::InvalidPath { source } => anyhow!("cannot copy s3://{place}: {}", unfit(&source)),
        error => anyhow!("cannot list s3://{place}{hint}: {error}"),
    })?;
    ensure!(!objects.is_empty(), Usage(format!("there is nothing at s3://{place}")));
    ensure!(objects.len() as u64 <= MAX_ENTRIES, super::too_many());

    let bar = output::bar(objects.values().map(|object| object.size).sum(), "copying from S3");
    let (mut objects, mut entries, mut sent) = (objects.into_iter().peekable(), Vec::new(), 0);
    let (spools, _in_use) = claim_spools(&daemon.home)?;
    while objects.peek().is_some() {
        let mut size = 0;
        let next = || objects.next_if(|_| size < BATCH.0).inspect(|(_, object)| size += object.size);
        let batch: Vec<_> = std::iter::from_fn(next).take(BATCH.1).collect();
        let spool = tempfile::tempdir_in(&spools)?;
        let paths: Vec<_> = (0..batch.len()).map(|at| spool.path().join(at.to_string())).collect();
        let downloads = batch.iter().zip(&paths).map(|((_, object), path)| download(&s3, object, path, &bar));
        futures_util::stream::iter(downloads).buffer_unordered(AT_ONCE).try_collect::<()>().await?;

        let mut files = HashMap::new();
        for (((name, object), hash), path) in batch.into_iter().zip(in_parallel(&paths, |it| hash_file(it))).zip(paths)
        {
            let (sha256, size) = (hash?, object.size);
            entries.push((name, Entry::File { sha256, size, executable: false }));
            files.insert(sha256, (path, size));
        }
        sent += send(daemon, Parcel::of_files(files)).await?;
    }
    let parcel = Parcel::new(Listings::of(entries)?, HashMap::new());
    Ok((parcel.tree, sent + send(daemon, parcel).await?))
}

/// Whoever is alone there removes what commands that were killed have left.
fn claim_spools(home: &Home) -> Result<(PathBuf, File)> {
    let spools = home.state.join(SPOOL);
    home.create()?;
    let lock = std::fs::create_dir_all(&spools).and_then(|()| File::open(&spools))?;
    if lock.try_lock().is_ok() {
        disk::children(&spools).iter().try_for_each(|path| disk::remove(path))?;
    }
    let _ = lock.lock_shared();
    Ok((spools, lock))
}

fn unfit(error: &object_store::path::Error) -> String {
    use object_store::path::Error::{BadSegment, EmptySegment};
    let (key, flaw) = match error {
        EmptySegment { path } => (path, "two slashes in a row"),
        BadSegment { path, .. } => (path, "a control character, or a part that is . or .."),
        error => return error.to_string(),
    };
    format!("the key {key:?} has {flaw}, so it names no file; rename that object, or give a prefix without it")
}

/// In the `region` that S3 has named, once it has.
fn connect(bucket: &str, has_credentials: bool, region: &BucketRegion) -> object_store::Result<AmazonS3> {
    trainyard_tls::install_provider();
    let retry = RetryConfig { max_retries: 4, ..RetryConfig::default() };
    let mut s3 =
        AmazonS3Builder::from_env().with_bucket_name(bucket).with_skip_signature(!has_credentials).with_retry(retry);
    if let Some(region) = region.get() {
        s3 = s3.with_region(region);
    }
    // Only an endpoint that the user names can be plain HTTP. A large object takes longer than any fixed time.
    let options =
        object_store::ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(SILENCE);
    s3.with_client_options(options).with_http_connector(region.clone()).build()
}

/// By their paths in the data set. A prefix that is an object's key stands for that object.
async fn list(s3: &impl ObjectStore, prefix: &Path) -> object_store::Result<BTreeMap<String, ObjectMeta>> {
    let inside = |object: &ObjectMeta| {
        let path = object.location.as_ref().strip_prefix(prefix.as_ref())?.trim_start_matches('/');
        Some(path.to_owned()).filter(|path| !path.is_empty())
    };
    let listed: Vec<_> =
        s3.list(Some(prefix)).take(usize::try_from(MAX_ENTRIES + 1).unwrap_or(usize::MAX)).try_collect().await?;
    let mut objects: BTreeMap<_, _> = listed.into_iter().filter_map(|it| Some((inside(&it)?, it))).collect();
    // Consoles mark a folder with an empty object.
    let is_folder = |path: &str| {
        objects.range(format!("{path}/")..).next().is_some_and(|(next, _)| next.starts_with(&format!("{path}/")))
    };
    let marks: Vec<_> =
        objects.iter().filter(|(path, it)| it.size == 0 && is_folder(path)).map(|(path, _)| path.clone()).collect();
    marks.iter().for_each(|mark| drop(objects.remove(mark)));
    match prefix.filename().filter(|_| objects.is_empty()) {
        Some(name) => match s3.head(prefix).await {
            Err(object_store::Error::NotFound { .. }) => Ok(objects),
            object => Ok(BTreeMap::from([(name.to_owned(), object?)])),
        },
        None => Ok(objects),
    }
}

async fn download(s3: &impl ObjectStore, object: &ObjectMeta, to: &std::path::Path, bar: &ProgressBar) -> Result<()> {
    let copy = async {
        let mut file = bar.wrap_write(File::create(to)?);
        // The mark of an empty folder cannot be fetched by the name that it is listed under.
        if object.size > 0 {
            let as_listed = GetOptions { if_match: object.e_tag.clone(), ..GetOptions::default() };
            let mut chunks = s3.get_opts(&object.location, as_listed).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await.map_err(|error| anyhow!("{error}"))? {
                file.write_all(&chunk)?;
            }
        }
        anyhow::Ok(())
    };
    copy.await.with_context(|| format!("cannot copy {}", object.location))
}

async fn send(daemon: &Connection, parcel: Parcel) -> Result<u64> {
    let missing = upload::missing(daemon, &parcel.digests()).await?;
    let size = missing.iter().map(|&digest| parcel.size_of(digest)).sum();
    upload::send(daemon, &parcel.into(), missing, &ProgressBar::hidden()).await.map(|()| size)
}
