//! Getting a job's snapshot, recorded code and data sets from the server, by way of the agent.

mod code;
mod data;
mod record;

use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use trainyard_content::{Entry, Store, cannot, disk};
use trainyard_model::Size;
use trainyard_model::content::{Digest, MAX_DIGESTS, Want};
use trainyard_model::manifest::PhaseName;

use crate::news::Reporter;
use crate::{News, Order, Staged};

/// The bytes that are left free, for the logs of the jobs that run.
const SPARE: u64 = 1 << 20;
const NEWS_INTERVAL: Duration = Duration::from_secs(1);

/// Tells of its progress on stdout. `packs` has the answer to each [`News::Want`].
pub fn receive(order: &Order, packs: &mut dyn BufRead) -> io::Result<()> {
    Reporter::run(|reporter| {
        let store = order.cache.store();
        if let Some(snapshot) = &order.spec.provenance.snapshot {
            reporter.begin(PhaseName::Code, "fetching its code")?;
            let mut supply =
                Supply { order, store: &store, packs, reporter, tree: snapshot.tree.sha256, what: "its code" };
            code::provide(&mut supply, snapshot.tree.size)?;
        }
        if let Some(record) = &order.spec.provenance.record {
            reporter.blame(PhaseName::Code);
            let mut supply =
                Supply { order, store: &store, packs, reporter, tree: record.tree.sha256, what: "its code" };
            record::provide(&mut supply, record.tree.size)?;
        }
        for (name, tree) in order.spec.data.iter().filter_map(|set| Some((&set.name, set.digest()?))) {
            let what = &format!("data {name}");
            reporter.begin(PhaseName::Data, &format!("checking {what}"))?;
            data::provide(&mut Supply { order, store: &store, packs, reporter, tree, what }, name)?;
        }
        Ok(Staged::default())
    })
}

/// The way to the objects of one tree.
struct Supply<'a> {
    order: &'a Order,
    store: &'a Store,
    packs: &'a mut dyn BufRead,
    reporter: &'a Reporter,
    tree: Digest,
    what: &'a str,
}

impl Supply<'_> {
    /// Fetches the listings that are missing or damaged, one level at a time.
    fn entries(&mut self) -> io::Result<Vec<(String, Entry)>> {
        let (store, mut level, mut seen) = (self.store, vec![self.tree], HashSet::new());
        store.note_root(self.tree)?;
        while !level.is_empty() {
            let lacking: Vec<_> = level.iter().copied().filter(|&listing| !store.is_sound(listing)).collect();
            self.fetch_into_store(&lacking, 0)?;
            let mut next = BTreeSet::new();
            for listing in level {
                store.walk(listing, &mut |_, entry| {
                    next.extend(entry.object().filter(|&it| matches!(entry, Entry::Folder(_)) && seen.insert(it)));
                    Ok(false)
                })?;
            }
            level = next.into_iter().collect();
        }
        store.entries(self.tree)
    }

    fn fetch_into_store(&mut self, digests: &[Digest], size: u64) -> io::Result<()> {
        let store = self.store;
        self.fetch(digests, size, |pack| Ok(store.receive(pack, 1, false)? == 1))
    }

    /// `take` reads one object, and says whether there was one.
    fn fetch(
        &mut self,
        digests: &[Digest],
        size: u64,
        mut take: impl FnMut(&mut io::BufReader<Meter<'_>>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let Self { reporter, what, tree, .. } = *self;
        let tell = |bytes| reporter.doing(&format!("fetching {what}: {} of {}", Size(size.min(bytes)), Size(size)));
        let meter = Meter { from: self.packs, bytes: 0, told_at: Instant::now(), tell: &tell };
        let mut pack = io::BufReader::with_capacity(128 * 1024, meter);
        for part in digests.chunks(MAX_DIGESTS) {
            News::Want(Want { tree, digests: part.to_vec() }).send()?;
            part.iter()
                .try_for_each(|_| take(&mut pack)?.then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into()))
                .map_err(|error: io::Error| io::Error::new(error.kind(), format!("{what}: {error}")))?;
        }
        Ok(())
    }

    /// Failing instead would cost each job of a sweep its turn.
    fn wait_for_room(&self, folder: &Path, size: u64) -> io::Result<()> {
        while let Some(free) = disk::free_space(folder).filter(|&free| size > 0 && free < size.saturating_add(SPARE)) {
            let (what, size, free) = (self.what, Size(size), Size(free));
            self.reporter.doing(&format!("{what} needs {size} on the node's disk, which has {free} free"))?;
            std::thread::sleep(NEWS_INTERVAL);
        }
        Ok(())
    }
}

struct Meter<'a> {
    from: &'a mut dyn BufRead,
    bytes: u64,
    told_at: Instant,
    tell: &'a dyn Fn(u64) -> io::Result<()>,
}

impl Read for Meter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(buffer)?;
        self.bytes += length as u64;
        if self.told_at.elapsed() > NEWS_INTERVAL {
            self.told_at = Instant::now();
            (self.tell)(self.bytes)?;
        }
        Ok(length)
    }
}

/// A file of a tree that is to be written.
struct Target<'a> {
    path: &'a str,
    sha256: Digest,
    size: u64,
    executable: bool,
}

/// Makes the folders and links among `entries`, and gives the files.
fn lay_out<'a>(root: &Path, entries: impl IntoIterator<Item = &'a (String, Entry)>) -> io::Result<Vec<Target<'a>>> {
    let mut files = Vec::new();
    for (path, entry) in entries {
        let to = root.join(path);
        match *entry {
            Entry::File { sha256, size, executable } => files.push(Target { path, sha256, size, executable }),
            Entry::Folder(_) => std::fs::create_dir(&to).map_err(cannot("create", &to))?,
            Entry::Link(ref target) => {
                std::os::unix::fs::symlink(target, &to).map_err(cannot("create", &to))?;
            }
        }
    }
    Ok(files)
}
