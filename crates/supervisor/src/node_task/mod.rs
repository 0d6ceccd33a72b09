//! A short-lived process that does one [`NodeTask`] for the agent: it lists, reads, verifies or prunes a job's files.
//!
//! It is a process of its own so that it can take on the rights of the files' owner for good.

mod eviction;
mod paths;
mod prune;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub use paths::NodePaths;
use serde::Serialize;
use trainyard_content::disk;
use trainyard_formats::manifest;
use trainyard_model::artifact::MAX_ARTIFACTS;
use trainyard_model::node_task::{NodeTask, Task, TaskResultHeader};
use trainyard_staging::{Cache, WorkFolder};

use crate::files::inventory::{self, FoundFile};
use crate::files::walk::files_under;
use crate::linux::owner::{Owner, OwnerError};

/// The argument that makes the binary such a process. It reads the [`NodeTask`] and the node's [`NodePaths`] from its stdin,
/// and writes a [`TaskResultHeader`] line and then the result to its stdout.
pub const NODE_TASK_ARGUMENT: &str = "run-errand";
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// A refusal that goes back to the user in the heading.
#[derive(Debug, thiserror::Error)]
enum TaskRefusal {
    #[error(transparent)]
    UnknownOwner(#[from] OwnerError),
    #[error("cannot become {owner}: {source}")]
    CannotBecome { owner: String, source: io::Error },
    #[error("cannot read {}: {source}", path.display())]
    CannotRead { path: PathBuf, source: io::Error },
}

#[derive(Debug, thiserror::Error)]
enum UnservableFile {
    #[error("it is not in the job's output folder")]
    OutsideOutputFolder,
    #[error("it is not a file")]
    NotAFile,
}

struct ResponseBody {
    /// The length that the heading announces.
    length: u64,
    bytes: Box<dyn Read>,
}

pub fn main() -> ExitCode {
    if run().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run() -> io::Result<()> {
    let (NodeTask { owner, task, .. }, paths): (_, NodePaths) = serde_json::from_reader(io::stdin())?;
    // A `File` has none of stdout's line buffering.
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let cannot_read = |path: &Path, source| TaskRefusal::CannotRead { path: path.to_owned(), source };
    let body = match &task {
        Task::List(folder) | Task::ListAfter(folder, _) => {
            become_owner(&owner).and_then(|()| list(folder, &task).map_err(|source| cannot_read(folder, source)))
        }
        Task::Read { path, offset, most, within, output_dir } => become_owner(&owner).and_then(|()| {
            let work = output_dir.as_deref().filter(|_| within.is_none()).map(WorkFolder::beside);
            let file = work.map_or_else(|| path.clone(), |work| work.kept_or_original(path));
            read(&file, *offset, *most, within.as_deref()).map_err(|source| cannot_read(path, source))
        }),
        Task::Verify(order) => match become_owner(&owner) {
            Ok(()) => {
                let cache = Cache(paths.cache.join(disk::owner_folder_name(&owner)));
                return respond_slowly(&out, || trainyard_staging::verify(order, &cache));
            }
            Err(refusal) => Err(refusal),
        },
        // A prune concerns several owners, and takes each one's rights in turn.
        Task::Clear(deletion_order) => return respond_slowly(&out, || prune::prune(deletion_order, &paths)),
    };
    match body {
        Ok(ResponseBody { length, bytes }) => {
            write_result_header(&out, &Ok(length))?;
            io::copy(&mut io::BufReader::with_capacity(256 * 1024, bytes), &mut out).map(drop)
        }
        Err(refusal) => write_result_header(&out, &Err(refusal.to_string())),
    }
}

fn become_owner(owner: &str) -> Result<(), TaskRefusal> {
    Owner::find(owner)?
        .switch_permanently()
        .map_err(|source| TaskRefusal::CannotBecome { owner: owner.to_owned(), source })
}

fn write_result_header(mut out: &File, header: &TaskResultHeader) -> io::Result<()> {
    out.write_all((serde_json::to_string(header)? + "\n").as_bytes())
}

/// Responds with the JSON result of a long piece of `work`. Until that is ready it writes spaces, which keep the
/// connection alive.
fn respond_slowly<T: Serialize>(mut out: &File, work: impl FnOnce() -> T) -> io::Result<()> {
    write_result_header(out, &Ok(u64::MAX))?;
    let result = std::thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(KEEPALIVE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if out.write_all(b" ").is_err() {
                    // Nobody is waiting for the result any more.
                    std::process::exit(1);
                }
            }
        });
        work()
    });
    out.write_all(&serde_json::to_vec(&result)?)
}

fn list(folder: &Path, task: &Task) -> io::Result<ResponseBody> {
    // `files_under` would take a folder that cannot be read for an empty one.
    folder.read_dir()?;
    let mut found = BTreeMap::new();
    for (path, metadata) in files_under(folder) {
        if path != folder.join(manifest::MANIFEST_FILE) {
            found.insert(path, FoundFile { metadata, is_expected: false });
        }
    }
    let total = found.len();
    let mut artifacts = inventory::to_artifacts(found);
    let unlisted = total - artifacts.len();
    if let Task::ListAfter(_, after) = task {
        artifacts.retain(|file| after.as_ref().is_none_or(|after| file.path > *after));
        artifacts.truncate(MAX_ARTIFACTS);
    }
    let (inventory, _rest) = inventory::select(artifacts, unlisted);
    let json = serde_json::to_vec(&inventory)?;
    Ok(ResponseBody { length: json.len() as u64, bytes: Box::new(Cursor::new(json)) })
}

/// The announced length is that of the rest of the file, even if `max_bytes` cuts the body short.
fn read(path: &Path, offset: u64, max_bytes: Option<u64>, within: Option<&Path>) -> io::Result<ResponseBody> {
    // A symlink to a file counts as an output. A symlink to a folder would open that whole folder to anyone who may read
    // the job's outputs.
    if let (Some(within), Some(folder)) = (within, path.parent())
        && !folder.canonicalize()?.starts_with(within.canonicalize()?)
    {
        return Err(io::Error::other(UnservableFile::OutsideOutputFolder));
    }
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other(UnservableFile::NotAFile));
    }
    let length = metadata.len().saturating_sub(offset);
    if length > 0 {
        file.seek(SeekFrom::Start(offset))?;
    }
    Ok(ResponseBody { length, bytes: Box::new(file.take(length.min(max_bytes.unwrap_or(length)))) })
}
