//! A record of a folder that jobs share, by which any change to it shows.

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

use crate::stamp::Stamp;
use crate::{Entry, cannot, disk, hash_bytes, hash_file, in_parallel, invalid};

/// What a thing is, whenever it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// A letter: `d` for a folder, `l` for a link, `f` or `x` for a file, and `?` for anything else.
    kind: u8,
    content: Digest,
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

/// By the path within the folder. In a file, each is its stamp, kind, hash and path, and a NUL; an empty one ends it.
#[derive(Default)]
pub struct Seal(BTreeMap<PathBuf, (Stamp, Fingerprint)>);

impl Seal {
    /// A file is hashed unless `known` can say what it is.
    pub fn take(root: &Path, known: impl Fn(&Path, &fs::Metadata) -> Option<Fingerprint> + Sync) -> io::Result<Self> {
        let mut found = Vec::new();
        disk::walk(root, |path, metadata| {
            let inside = path.strip_prefix(root).unwrap_or(path);
            found.push((inside.to_owned(), Stamp::of(metadata), metadata.mode(), known(inside, metadata)));
            Ok(true)
        })?;
        let examine = |(inside, _, mode, known): &(PathBuf, _, u32, Option<_>)| {
            known.unwrap_or_else(|| {
                let path = root.join(inside);
                let (kind, content) = match trainyard_platform::file_type(*mode) {
                    FileType::Directory => (b'd', Ok(Digest::default())),
                    FileType::Symlink => (b'l', path.read_link().map(|to| hash_bytes(to.as_os_str().as_bytes()))),
                    _ => (if mode & 0o100 == 0 { b'f' } else { b'x' }, hash_file(&path)),
                };
                content.map_or(Fingerprint { kind: b'?', content: Digest::default() }, |content| Fingerprint {
                    kind,
                    content,
                })
            })
        };
        let prints = in_parallel(&found, examine);
        Ok(Self(found.into_iter().zip(prints).map(|((path, stamp, ..), print)| (path, (stamp, print))).collect()))
    }

    /// For [`Seal::take`]: what has not been touched since this seal.
    pub fn vouches(&self, path: &Path, now: &fs::Metadata) -> Option<Fingerprint> {
        self.0.get(path).filter(|(stamp, _)| *stamp == Stamp::of(now)).map(|&(_, print)| print)
    }

    pub fn get(&self, path: &Path) -> Option<Fingerprint> {
        self.0.get(path).map(|&(_, print)| print)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path).filter(|path| !path.as_os_str().is_empty())
    }

    /// What was changed, removed or added.
    pub fn differences(&self, other: &Self) -> Vec<PathBuf> {
        let changed = self.paths().filter(|path| self.get(path) != other.get(path));
        changed.chain(other.paths().filter(|path| self.get(path).is_none())).map(Path::to_owned).collect()
    }

    /// Returns when the next write to any of its files would show.
    pub fn save(&self, file: &Path) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (path, (stamp, Fingerprint { kind, content })) in &self.0 {
            let parts = [&stamp.encode()[..], &[*kind], &content.0, path.as_os_str().as_bytes(), &[0]];
            parts.into_iter().for_each(|part| bytes.extend(part));
        }
        bytes.push(0);
        // The limit is for a file server whose clock is ahead.
        let newest = self.0.values().map(|&(stamp, _)| stamp).max_by_key(|stamp| stamp.0[2]);
        for _ in (0..200).take_while(|_| newest.is_some_and(|stamp| !stamp.is_settled(SystemTime::now()))) {
            std::thread::sleep(Duration::from_millis(10));
        }
        disk::replace(file, &bytes)
    }

    pub fn load(file: &Path) -> io::Result<Self> {
        let bytes = fs::read(file).map_err(cannot("read", file))?;
        Ok(Self(parse(&bytes)?.into_iter().map(|(path, stamp, print)| (path.to_owned(), (stamp, print))).collect()))
    }

    /// Whether all under `root` has the stamps of the seal in `file`. An added file changes that of its folder.
    pub fn is_unbroken(file: &Path, root: &Path) -> bool {
        let check = || {
            let (bytes, root) = (fs::read(file)?, File::open(root)?);
            let is_same = |&(path, stamp, _): &(&Path, Stamp, _)| {
                trainyard_platform::stat_in(&root, path).is_ok_and(|now| Stamp::of_stat(&now) == stamp)
            };
            let entries = parse(&bytes)?;
            let verdicts = in_parallel(&entries.chunks(512).collect::<Vec<_>>(), |part| part.iter().all(is_same));
            io::Result::Ok(!verdicts.contains(&false))
        };
        check().unwrap_or(false)
    }
}

fn parse(mut bytes: &[u8]) -> io::Result<Vec<(&Path, Stamp, Fingerprint)>> {
    let mut entries = Vec::new();
    while bytes != [0] {
        let mut next = || {
            let (stamp, rest) = bytes.split_first_chunk()?;
            let (&kind, rest) = rest.split_first()?;
            let (content, rest) = rest.split_first_chunk()?;
            let path = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
            bytes = &rest[path.len() + 1..];
            Some((
                Path::new(OsStr::from_bytes(path)),
                Stamp::decode(stamp),
                Fingerprint { kind, content: Digest(*content) },
            ))
        };
        entries.push(next().ok_or_else(|| invalid("the seal is cut short"))?);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_breaks_the_seal_and_only_a_real_one_is_a_difference() {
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
            let (root, file) = (base.path().join("root"), base.path().join("seal"));
            fs::create_dir(&root).unwrap();
            let run = |line| {
                assert!(
                    std::process::Command::new("sh").args(["-ec", line]).current_dir(&root).status().unwrap().success()
                );
            };
            run("mkdir in; echo good >in/file; ln -s file in/link");
            Seal::take(&root, |_, _| None).unwrap().save(&file).unwrap();
            assert!(Seal::is_unbroken(&file, &root));

            run(change);
            assert!(!Seal::is_unbroken(&file, &root), "{change}");
            let before = Seal::load(&file).unwrap();
            let after = Seal::take(&root, |path, now| before.vouches(path, now)).unwrap();
            assert_eq!(before.differences(&after), Vec::from_iter(difference.map(PathBuf::from)), "{change}");
        }
    }
}
