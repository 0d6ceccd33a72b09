//! Why staging fails. Each message becomes the job's failure summary, in which "it" is the job.
//!
//! These travel inside [`io::Error`], so that a full disk keeps its kind on the way up: that hands the attempt back
//! instead of failing it.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StagingError {
    #[error("the linked path {0} is not on this node; `trainyard data` travels")]
    MissingLinkedPath(String),
    #[error("it names {}, which is not on this node; `trainyard data` takes data to any node", .0.display())]
    MissingNamedPath(PathBuf),
    #[error("its code has no folder {}", .0.display())]
    MissingSubfolder(PathBuf),

    #[error("{what}: {source}")]
    Fetch { what: String, source: io::Error },
    #[error("{} does not keep what is written to it", .0.display())]
    UnreliableDisk(PathBuf),
    #[error("{} has been altered", .0.display())]
    AlteredFile(PathBuf),

    #[error("cannot fetch its repository: {0}")]
    GitFetch(#[source] io::Error),
    #[error("its repository has no revision {revision:?}")]
    UnknownRevision { revision: String, source: io::Error },
    #[error("git could not check out {0}")]
    IncompleteCheckout(String),
    #[error("its submodules are nested too deep")]
    SubmodulesTooDeep,
    #[error("its submodule {path} is a path on the node, {url}")]
    LocalSubmodule { path: String, url: String },
    #[error("submodule {path}: {source}")]
    Submodule { path: String, source: io::Error },
    #[error("it has {0} in Git LFS, and git-lfs is not installed on this node")]
    LfsNotInstalled(String),
    #[error("Git LFS could not fetch {files}; its log says why")]
    LfsFetch { files: String, source: io::Error },
    #[error("Git LFS did not give the content of {0}")]
    LfsWrongContent(String),

    #[error("podman describes no image")]
    UnreadableImage,
    #[error("{owner}'s podman on this node lacks the image; {source}")]
    MissingLocalImage { owner: String, source: io::Error },
    #[error("{image} could not be pulled; its log says why ({source})")]
    Pull { image: String, source: io::Error },
}

impl From<StagingError> for io::Error {
    fn from(error: StagingError) -> Self {
        let kind = match &error {
            StagingError::Fetch { source, .. } | StagingError::Submodule { source, .. } => source.kind(),
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
