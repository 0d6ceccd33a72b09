//! Getting a tree into the server's store. Only what has changed is hashed, and only what the server lacks is sent.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use tokio_util::io::SyncIoBridge;
use trainyard_client::{Client, Error as ApiError};
use trainyard_content::{HashCache, HashedTree, Scan, hash_bytes};
use trainyard_model::api::ApiErrorKind;
use trainyard_model::content::{Digest, MAX_DIGESTS};

use crate::observer::CountingWriter;
use crate::{Connection, Error, Result, Transfer, TransferKind};

/// One request carries this much, unless a file is larger. An upload that breaks off resumes after the last whole one.
const UPLOAD_BATCH_BYTES: u64 = 256 << 20;
const MAX_UPLOAD_TRIES: u8 = 5;
const UPLOAD_BUFFER_BYTES: usize = 256 * 1024;

/// A tree of this host that has been hashed.
pub(crate) struct Upload {
    pub(crate) hashed_tree: Arc<HashedTree>,
    hashes: HashCache,
}

impl Upload {
    /// The hashes are cached under the name `root`, for the next upload from there.
    pub(crate) fn hash(connection: &Connection, root: &Path, scan: Scan) -> io::Result<Self> {
        let home = &connection.home;
        let name = hash_bytes(format!("{}:{}", home.node, root.display()).as_bytes());
        let mut hashes = HashCache::load(home.root.join(format!(".hashes/{name:.32}")));
        let size = scan.files().map(|(_, size)| size).sum();
        let transfer = connection.observer.begin_transfer(TransferKind::Hashing, size);
        let hashed_tree = scan.hash(&mut hashes, |bytes| transfer.advance(bytes))?;
        if hashed_tree.has_new_files()
            && let Err(error) = hashes.save()
        {
            tracing::debug!(%error, "cannot cache the hashes, so the next upload reads the files again");
        }
        Ok(Self { hashed_tree: hashed_tree.into(), hashes })
    }

    /// Sends those of `digests` that the server lacks, and gives their size.
    pub(crate) async fn send(&self, connection: &Connection, digests: &[Digest]) -> Result<u64> {
        let begin = |size| connection.observer.begin_transfer(TransferKind::Uploading, size);
        let sent = send_missing(connection, &self.hashed_tree, digests, begin).await;
        // A file does not have the hash that the cache gives for it.
        if matches!(&sent, Err(Error::Io(error)) if error.kind() == io::ErrorKind::InvalidData) {
            self.hashes.forget();
        }
        sent
    }
}

/// Repeats an upload and the request that refers to it, as long as the server finds the tree incomplete: a prune may
/// remove what the server had when it was asked. `upload_and_refer` is told whether this is the first try.
pub(crate) async fn retry_while_incomplete<T>(upload_and_refer: impl AsyncFn(bool) -> Result<T>) -> Result<T> {
    let mut tries = 1;
    loop {
        match upload_and_refer(tries == 1).await {
            Err(error) if error.refusal_kind() == Some(ApiErrorKind::Incomplete) && tries < MAX_UPLOAD_TRIES => {
                tries += 1;
            }
            result => return result,
        }
    }
}

/// Sends those of `digests` that the server lacks, and gives their size. `begin` is told that size beforehand.
pub(crate) async fn send_missing(
    connection: &Connection,
    hashed_tree: &Arc<HashedTree>,
    digests: &[Digest],
    begin: impl FnOnce(u64) -> Arc<dyn Transfer>,
) -> Result<u64> {
    let mut missing = Vec::new();
    for digests in digests.chunks(MAX_DIGESTS) {
        missing.extend(connection.call(async |client| client.missing(digests).await).await?);
    }
    let total = missing.iter().map(|&digest| hashed_tree.size_of(digest)).sum();
    tracing::debug!(offered = digests.len(), missing = missing.len(), bytes = total, "uploading");
    let transfer = begin(total);

    let mut done = 0;
    while !missing.is_empty() {
        let (batch, size) = take_batch(hashed_tree, &mut missing);
        let send = async |client: &Client| {
            transfer.restart_at(done);
            send_batch(client, Arc::clone(hashed_tree), Arc::clone(&batch), Arc::clone(&transfer)).await
        };
        connection.call(send).await??;
        done += size;
    }
    Ok(total)
}

/// Takes the objects for one request from the front of `digests`, and gives their size too.
fn take_batch(hashed_tree: &HashedTree, digests: &mut Vec<Digest>) -> (Arc<[Digest]>, u64) {
    let mut count = 0;
    let mut size = 0;
    while count < digests.len().min(MAX_DIGESTS) && size < UPLOAD_BATCH_BYTES {
        size += hashed_tree.size_of(digests[count]);
        count += 1;
    }
    (digests.drain(..count).collect(), size)
}

/// The inner error is that of reading a file here, which no resending would fix.
async fn send_batch(
    client: &Client,
    hashed_tree: Arc<HashedTree>,
    batch: Arc<[Digest]>,
    transfer: Arc<dyn Transfer>,
) -> Result<io::Result<()>, ApiError> {
    let (pipe, pack) = tokio::io::duplex(UPLOAD_BUFFER_BYTES);
    let inner = BufWriter::with_capacity(UPLOAD_BUFFER_BYTES, SyncIoBridge::new(pipe));
    let mut pipe = CountingWriter { inner, transfer };
    let write_pack = move || {
        for &digest in batch.iter() {
            hashed_tree.write(digest, &mut pipe)?;
        }
        pipe.flush()
    };
    let (written, stored) = tokio::join!(tokio::task::spawn_blocking(write_pack), client.store(pack));
    // The writer's error goes first: the server can only say that the pack was bad, and not that a file has changed.
    match written.unwrap_or_else(|panic| Err(panic.into())) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Ok(Err(error)),
        _ => stored.map(Ok),
    }
}
