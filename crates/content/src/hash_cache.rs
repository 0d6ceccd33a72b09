//! Remembering the hashes of a tree's files between submits, so that only changed files are read again.

use std::collections::HashMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{fs, io};

use trainyard_model::content::Digest;

use crate::disk;
use crate::stat::StatSignature;

/// A record in the file is an inode number, a signature and a hash.
const RECORD_SIZE: usize = 8 + StatSignature::ENCODED_SIZE + 32;

/// The hashes of files, by inode number and stat signature.
#[derive(Default)]
pub struct HashCache {
    file: PathBuf,
    pub(crate) hashes: HashMap<(u64, StatSignature), Digest>,
}

impl HashCache {
    /// A file that is absent or unreadable gives an empty cache.
    pub fn load(file: PathBuf) -> Self {
        let bytes = fs::read(&file).unwrap_or_default();
        let parse = |record: &[u8; RECORD_SIZE]| {
            let (inode, rest) = record.split_first_chunk()?;
            let (stat, digest) = rest.split_first_chunk()?;
            let key = (u64::from_le_bytes(*inode), StatSignature::decode(stat));
            Some((key, Digest(digest.try_into().ok()?)))
        };
        Self { hashes: bytes.as_chunks().0.iter().filter_map(parse).collect(), file }
    }

    pub fn save(&self) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(self.hashes.len() * RECORD_SIZE);
        for ((inode, stat), digest) in &self.hashes {
            bytes.extend(inode.to_le_bytes());
            bytes.extend(stat.encode());
            bytes.extend(digest.0);
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.file.parent().unwrap_or(&self.file))?;
        disk::replace(&self.file, &bytes)
    }

    /// Deletes the cache, after one of its hashes has turned out to be wrong.
    pub fn forget(&self) {
        // The caller is already reporting the wrong hash, and the file may never have been saved.
        let _ = fs::remove_file(&self.file);
    }
}
