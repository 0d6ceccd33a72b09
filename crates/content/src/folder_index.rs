//! Detecting changes to a folder that jobs share, such as a data set or an environment.
//!
//! Like git's index, a [`FolderIndex`] has the stat signature and the hash of every entry. Comparing signatures is
//! quick, and only an entry whose signature differs has to be hashed again.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::FileType;
use trainyard_model::content::Digest;

use crate::disk;
use crate::error::{ContentError, cannot};
use crate::hash::{hash_bytes, hash_file};
use crate::listing::Entry;
use crate::parallel::in_parallel;
use crate::stat::StatSignature;

/// How often, and how many times at most, saving looks whether the filesystem's clock has moved on. The limit is for a
/// file server whose clock is ahead of ours.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_CLOCK_POLLS: usize = 200;
const STATS_PER_BATCH: usize = 512;

/// The type and content of an entry, without its times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// `d` for a folder, `l` for a symlink, `f` for a file, `x` for an executable file, and `?` for anything else.
    kind: u8,
    content: Digest,
}

impl Fingerprint {
    /// Reads the entry at `path`, whose `st_mode` is `mode`.
    fn read(path: &Path, mode: u32) -> Self {
        let (kind, content) = match trainyard_platform::file_type(mode) {
            FileType::Directory => (b'd', Ok(Digest::default())),
            FileType::Symlink => (b'l', path.read_link().map(|target| hash_bytes(target.as_os_str().as_bytes()))),
            _ if mode & 0o100 != 0 => (b'x', hash_file(path)),
            _ => (b'f', hash_file(path)),
        };
        match content {
            Ok(content) => Self { kind, content },
            Err(_) => Self { kind: b'?', content: Digest::default() },
        }
    }
}

impl From<&Entry> for Fingerprint {
    fn from(entry: &Entry) -> Self {
        match *entry {
            Entry::File { sha256, executable, .. } => {
                Self { kind: if executable { b'x' } else { b'f' }, content: sha256 }
            }
            Entry::Folder(_) => Self { kind: b'd', content: Digest::default() },
            Entry::Link(ref target) => Self { kind: b'l', content: hash_bytes(target.as_bytes()) },
        }
    }
}

/// Every entry of a folder, by its relative path. The folder itself has the empty path.
///
/// In a file, each record is the signature, the kind, the hash, the path and a NUL. One more NUL ends the file.
#[derive(Default)]
pub struct FolderIndex(BTreeMap<PathBuf, (StatSignature, Fingerprint)>);

impl FolderIndex {
    /// Indexes the folder at `root`. A file is hashed unless `known` returns its fingerprint.
    pub fn build(root: &Path, known: impl Fn(&Path, &fs::Metadata) -> Option<Fingerprint> + Sync) -> io::Result<Self> {
        struct Walked {
            path: PathBuf,
            stat: StatSignature,
            mode: u32,
            known: Option<Fingerprint>,
        }

        let mut walked = Vec::new();
        disk::walk(root, |path, metadata| {
            let relative = path.strip_prefix(root).unwrap_or(path);
            walked.push(Walked {
                path: relative.to_owned(),
                stat: StatSignature::of(metadata),
                mode: metadata.mode(),
                known: known(relative, metadata),
            });
            Ok(true)
        })?;
        let fingerprints = in_parallel(&walked, |entry| {
            entry.known.unwrap_or_else(|| Fingerprint::read(&root.join(&entry.path), entry.mode))
        });
        let entries = walked.into_iter().zip(fingerprints);
        Ok(Self(entries.map(|(entry, fingerprint)| (entry.path, (entry.stat, fingerprint))).collect()))
    }

    /// Indexes the folder at `root`, and hashes only what has changed since the `previous` index.
    pub fn refresh(root: &Path, previous: Option<&Self>) -> io::Result<Self> {
        Self::build(root, |path, metadata| previous?.get_if_unchanged(path, metadata))
    }

    /// The fingerprint of `path`, if its `current` metadata shows no write since it was indexed.
    pub fn get_if_unchanged(&self, path: &Path, current: &fs::Metadata) -> Option<Fingerprint> {
        let &(stat, fingerprint) = self.0.get(path)?;
        (stat == StatSignature::of(current)).then_some(fingerprint)
    }

    pub fn get(&self, path: &Path) -> Option<Fingerprint> {
        self.0.get(path).map(|&(_, fingerprint)| fingerprint)
    }

    /// All paths but that of the folder itself.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path).filter(|path| !path.as_os_str().is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none()
    }

    /// The paths that `other` has changed, removed or added.
    pub fn differences(&self, other: &Self) -> Vec<PathBuf> {
        let changed_or_removed = self.paths().filter(|path| self.get(path) != other.get(path));
        let added = other.paths().filter(|path| self.get(path).is_none());
        changed_or_removed.chain(added).map(Path::to_owned).collect()
    }

    /// The paths at which the folder differs from the tree that has these `entries`.
    pub fn differences_from_tree(&self, entries: &[(String, Entry)]) -> Vec<PathBuf> {
        let expected: std::collections::HashSet<_> = entries.iter().map(|(path, _)| Path::new(path)).collect();
        let wrong = entries.iter().filter(|(path, entry)| self.get(path.as_ref()) != Some(Fingerprint::from(entry)));
        let added = self.paths().filter(|path| !expected.contains(path));
        wrong.map(|(path, _)| path.into()).chain(added.map(Path::to_owned)).collect()
    }

    /// Writes the index to `file`, once any further write to the folder is sure to change a signature.
    pub fn save(&self, file: &Path) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (path, (stat, fingerprint)) in &self.0 {
            bytes.extend(stat.encode());
            bytes.push(fingerprint.kind);
            bytes.extend(fingerprint.content.0);
            bytes.extend(path.as_os_str().as_bytes());
            bytes.push(0);
        }
        bytes.push(0);
        self.wait_for_clock_tick();
        disk::replace(file, &bytes)
    }

    fn wait_for_clock_tick(&self) {
        let Some(newest) = self.0.values().map(|&(stat, _)| stat).max_by_key(|stat| stat.ctime_ns) else { return };
        for _ in 0..MAX_CLOCK_POLLS {
            if newest.is_reliable_at(SystemTime::now()) {
                return;
            }
            std::thread::sleep(CLOCK_POLL_INTERVAL);
        }
    }

    pub fn load(file: &Path) -> io::Result<Self> {
        let bytes = fs::read(file).map_err(cannot("read", file))?;
        let records = parse(&bytes)?.into_iter();
        Ok(Self(records.map(|record| (record.path.to_owned(), (record.stat, record.fingerprint))).collect()))
    }

    /// Whether everything under `root` still has the signature that the index in `file` gives it. Nothing is hashed. An
    /// added file shows in the signature of its folder.
    pub fn stats_match(file: &Path, root: &Path) -> bool {
        let (Ok(bytes), Ok(root)) = (fs::read(file), File::open(root)) else { return false };
        let Ok(records) = parse(&bytes) else { return false };
        let is_unchanged = |record: &IndexRecord<'_>| {
            trainyard_platform::stat_in(&root, record.path)
                .is_ok_and(|current| StatSignature::of_stat(&current) == record.stat)
        };
        let batches: Vec<_> = records.chunks(STATS_PER_BATCH).collect();
        !in_parallel(&batches, |batch| batch.iter().all(is_unchanged)).contains(&false)
    }
}

struct IndexRecord<'a> {
    path: &'a Path,
    stat: StatSignature,
    fingerprint: Fingerprint,
}

fn parse(mut bytes: &[u8]) -> io::Result<Vec<IndexRecord<'_>>> {
    let mut records = Vec::new();
    while bytes != [0] {
        let (record, rest) = parse_record(bytes).ok_or(ContentError::TruncatedIndex)?;
        records.push(record);
        bytes = rest;
    }
    Ok(records)
}

/// Returns the first record and the bytes after it.
fn parse_record(bytes: &[u8]) -> Option<(IndexRecord<'_>, &[u8])> {
    let (stat, rest) = bytes.split_first_chunk()?;
    let (&kind, rest) = rest.split_first()?;
    let (content, rest) = rest.split_first_chunk()?;
    let path = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    let record = IndexRecord {
        path: Path::new(OsStr::from_bytes(path)),
        stat: StatSignature::decode(stat),
        fingerprint: Fingerprint { kind, content: Digest(*content) },
    };
    Some((record, &rest[path.len() + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_write_shows_in_the_stats_and_only_new_content_is_a_difference() {
        let changes = [
            ("touch in/file", None),
            ("touch -r in/file ../time; echo evil >in/file; touch -r ../time in/file", Some("in/file")),
            ("chmod +x in/file", Some("in/file")),
            ("rm in/file", Some("in/file")),
            ("mkfifo added", Some("added")),
            ("ln -sfn elsewhere in/link", Some("in/link")),
        ];
        for (change, difference) in changes {
            let base = tempfile::tempdir().unwrap();
            let root = base.path().join("root");
            let file = base.path().join("index");
            fs::create_dir(&root).unwrap();
            let run = |line| {
                assert!(
                    std::process::Command::new("sh").args(["-ec", line]).current_dir(&root).status().unwrap().success()
                );
            };
            run("mkdir in; echo good >in/file; ln -s file in/link");
            FolderIndex::refresh(&root, None).unwrap().save(&file).unwrap();
            assert!(FolderIndex::stats_match(&file, &root));

            run(change);
            assert!(!FolderIndex::stats_match(&file, &root), "{change}");
            let before = FolderIndex::load(&file).unwrap();
            let after = FolderIndex::refresh(&root, Some(&before)).unwrap();
            assert_eq!(before.differences(&after), Vec::from_iter(difference.map(PathBuf::from)), "{change}");
        }
    }
}
