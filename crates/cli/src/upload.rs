//! Getting a tree into the server's store. Only what has changed is hashed, and only what the server lacks is sent.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use indicatif::ProgressBar;
use tokio_util::io::SyncIoBridge;
use trainyard_client::{Client, Error};
use trainyard_content::{KnownHashes, Parcel, Scan, hash_bytes};
use trainyard_model::content::{Digest, MAX_DIGESTS};

use crate::connection::Connection;
use crate::home::Home;
use crate::output;

/// For one request, unless a file is larger. An upload that is broken off goes on from the last of these.
const BATCH: u64 = 256 << 20;
const TRIES: u8 = 5;
const CHUNK: usize = 256 * 1024;

/// A tree on this host.
pub(crate) struct Upload {
    pub(crate) parcel: Arc<Parcel>,
    hashes: KnownHashes,
}

impl Upload {
    /// `root` is what was scanned.
    pub(crate) fn hash(home: &Home, root: &Path, scan: Scan) -> io::Result<Self> {
        let name = hash_bytes(format!("{}:{}", home.node, root.display()).as_bytes());
        let mut hashes = KnownHashes::load(home.root.join(format!(".hashes/{name:.32}")));
        let bar = output::bar(scan.files().map(|(_, size)| size).sum(), "hashing");
        let parcel = scan.hash(&mut hashes, |bytes| bar.inc(bytes))?;
        if parcel.has_new_files() {
            // They only save time.
            let _ = hashes.save();
        }
        Ok(Self { parcel: parcel.into(), hashes })
    }

    /// Sends those of `digests` that the server lacks, and gives their size.
    pub(crate) async fn send(&self, daemon: &Connection, digests: &[Digest]) -> Result<u64> {
        let missing = missing(daemon, digests).await?;
        let size = missing.iter().map(|&digest| self.parcel.size_of(digest)).sum();
        let sent = send(daemon, &self.parcel, missing, &output::bar(size, "uploading")).await;
        sent.map(|()| size).inspect_err(|error| {
            if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::InvalidData) {
                self.hashes.forget();
            }
        })
    }
}

/// A prune may remove what the server had when it was asked, before anything refers to it. `send_and_refer` is
/// told whether this is the first try.
pub(crate) async fn until_whole<T>(send_and_refer: impl AsyncFn(bool) -> Result<T>) -> Result<T> {
    let is_incomplete = |error: &anyhow::Error| error.downcast_ref().and_then(Error::kind) == Some("incomplete");
    let mut tries = 1;
    loop {
        match send_and_refer(tries == 1).await {
            Err(error) if is_incomplete(&error) && tries < TRIES => tries += 1,
            result => return result,
        }
    }
}

pub(crate) async fn missing(daemon: &Connection, digests: &[Digest]) -> Result<Vec<Digest>> {
    let mut missing = Vec::new();
    for digests in digests.chunks(MAX_DIGESTS) {
        missing.extend(daemon.call(async |client| client.missing(digests).await).await?);
    }
    Ok(missing)
}

pub(crate) async fn send(
    daemon: &Connection,
    parcel: &Arc<Parcel>,
    mut digests: Vec<Digest>,
    bar: &ProgressBar,
) -> Result<()> {
    while !digests.is_empty() {
        let mut size = 0;
        let fits = |&&digest: &&Digest| {
            let before = size;
            size += parcel.size_of(digest);
            before < BATCH
        };
        let count = digests.iter().take(MAX_DIGESTS).take_while(fits).count();
        let (batch, begun_at): (Arc<[_]>, _) = (digests.drain(..count).collect(), bar.position());
        let send_batch = async |client: &Client| {
            let ((pipe, pack), (parcel, batch)) = (tokio::io::duplex(CHUNK), (Arc::clone(parcel), Arc::clone(&batch)));
            bar.set_position(begun_at);
            let mut pipe = bar.wrap_write(BufWriter::with_capacity(CHUNK, SyncIoBridge::new(pipe)));
            let write =
                move || batch.iter().try_for_each(|&it| parcel.write(it, &mut pipe)).and_then(|()| pipe.flush());
            let (written, stored) = tokio::join!(tokio::task::spawn_blocking(write), client.store(pack));
            // The server can only say that the pack was bad, and not that a file has changed or gone.
            match written.unwrap_or_else(|error| Err(io::Error::other(error))) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Ok(Err(error)),
                _ => stored.map(Ok),
            }
        };
        daemon.call(send_batch).await??;
    }
    Ok(())
}
