//! This crate's errors. They travel inside [`io::Error`], because callers decide by its kind: `NotFound` asks for an
//! upload, `InvalidData` refuses one, and `StorageFull` is worth a retry.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use trainyard_model::Size;
use trainyard_model::content::Digest;

/// An I/O error with the action and the path that it concerns. The cause is part of the message, so it is not also
/// offered as the source: a report that follows sources would print it twice.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
struct PathError {
    action: String,
    path: PathBuf,
    cause: io::Error,
}

/// For `map_err`: turns an error into "cannot ACTION PATH: ERROR", and keeps its kind.
pub fn cannot(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), PathError { action: action.to_owned(), path: path.to_owned(), cause })
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ContentError {
    #[error("it is not a file")]
    NotAFile,
    #[error("the name {} is not UTF-8; rename it", .0.display())]
    NameNotUtf8(PathBuf),
    #[error("{path:?} cannot be a path, because of {component:?}")]
    BadPath { path: String, component: String },
    #[error("{name:?} in {folder:?} is both a folder and a file or link")]
    NameClash { name: String, folder: String },
    #[error("this is no listing")]
    NotAListing,
    #[error("a listing has a bad or repeated entry, {0:.80?}")]
    BadEntry(String),
    #[error("a listing gives the wrong size for {0}")]
    WrongSize(Digest),
    #[error("a listing is lost or damaged; `verify` and `data add` mend that, or prune its jobs")]
    DamagedListing,
    #[error("it has more than {0} files and folders")]
    TooManyEntries(u64),
    #[error("it has folders more than {max_depth} deep, or a path above {max_path} bytes")]
    TooDeep { max_depth: usize, max_path: usize },
    #[error("{0} is not in this tree")]
    NotInTree(Digest),
    #[error("this is no pack of objects")]
    NotAPack,
    #[error("{} is being changed; wait for that, or leave it out", .0.display())]
    ChangedWhileSent(PathBuf),
    #[error("what was sent as {claimed} has the hash {actual}")]
    WrongHash { claimed: Digest, actual: Digest },
    #[error("the seal is cut short")]
    TruncatedIndex,
    #[error("its disk has only {0} free")]
    DiskFull(Size),
}

impl From<ContentError> for io::Error {
    fn from(error: ContentError) -> Self {
        let kind = match error {
            ContentError::DiskFull(_) => ErrorKind::StorageFull,
            _ => ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}
