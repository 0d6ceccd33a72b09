//! Copying files that a running daemon may add to, move or remove.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use trainyard_content::{cannot, disk};

/// What to do with a file that is at the target already.
#[derive(Clone, Copy)]
pub(super) enum Existing {
    Keep,
    /// Replace it, unless it has the same size and time.
    Update,
}

/// Copies a file, or all that are in a folder. Each arrives whole or not at all.
pub(super) fn mirror(from: &Path, to: &Path, existing: Existing) -> io::Result<()> {
    // The source may be a link to another disk, or into a repository of dotfiles.
    let Ok(from) = from.canonicalize() else { return Ok(()) };
    disk::walk(&from, |path, _| {
        let Some(source) = path.metadata().ok().filter(Metadata::is_file) else { return Ok(true) };
        let target: PathBuf = to.components().chain(path.components().skip(from.components().count())).collect();
        let stamp = |file: &Metadata| (file.len(), file.modified().ok());
        let is_wanted = match (target.metadata(), existing) {
            (Ok(_), Existing::Keep) => false,
            (Ok(there), Existing::Update) => stamp(&there) != stamp(&source),
            (Err(_), _) => true,
        };
        match File::open(path) {
            Ok(file) if is_wanted => copy(file, &source, &target).map_err(cannot("write", &target))?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(cannot("read", path)(error)),
            _ => {}
        }
        Ok(true)
    })
}

fn copy(file: File, source: &Metadata, target: &Path) -> io::Result<()> {
    let folder = target.parent().unwrap_or(target);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut temporary = NamedTempFile::new_in(folder)?;
    // A log may grow faster than it is copied.
    io::copy(&mut file.take(source.len()), temporary.as_file_mut())?;
    temporary.as_file().set_modified(source.modified()?)?;
    temporary.persist(target)?;
    Ok(())
}
