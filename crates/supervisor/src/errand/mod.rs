//! A short-lived process that handles jobs' files as their owners: see [`trainyard_model::errand`].

mod clearing;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_formats::manifest;
use trainyard_model::artifact::MAX_ARTIFACTS;
use trainyard_model::errand::{Errand, Heading, Task};
use trainyard_model::spec::Table;
use trainyard_staging::Cache;

use crate::files::{files_under, inventory};
use crate::linux::owner::Owner;

/// The argument that makes the binary run the [`Errand`] on its stdin, which comes with the node's [`Places`]. It
/// writes the result to its stdout.
pub const ARGUMENT: &str = "run-errand";
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Places {
    pub logs: PathBuf,
    pub outputs: PathBuf,
    pub cache: PathBuf,
    /// As in [`Local`](trainyard_model::sync::Local).
    pub tools: Table,
    /// The output folders of the attempts that the node had at `seen_at`.
    pub busy: Vec<PathBuf>,
    pub seen_at: SystemTime,
}

pub fn main() -> ExitCode {
    let deliver = || {
        let (Errand { owner, task, .. }, places): (_, Places) = serde_json::from_reader(io::stdin())?;
        let mut out = File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?);
        let become_owner = || Owner::find(&owner)?.assume().map_err(|error| format!("cannot become {owner}: {error}"));
        let cannot_read = |path: &Path, error: io::Error| format!("cannot read {}: {error}", path.display());
        let result = match &task {
            Task::List(folder) | Task::ListAfter(folder, _) => {
                become_owner().and_then(|()| list(folder, &task).map_err(|error| cannot_read(folder, error)))
            }
            Task::Read { path, offset, most, within } => become_owner()
                .and_then(|()| read(path, *offset, *most, within.as_deref()).map_err(|error| cannot_read(path, error))),
            Task::Verify(audit) => match become_owner() {
                Ok(()) => {
                    let cache = Cache(places.cache.join(disk::name_for(&owner)));
                    return at_length(&out, || trainyard_staging::audit(audit, &cache));
                }
                Err(problem) => Err(problem),
            },
            Task::Clear(clearing) => return at_length(&out, || clearing::clear(clearing, &places)),
        };
        head(&out, &result.as_ref().map(|&(length, _)| length).map_err(String::clone))?;
        result
            .map_or(Ok(0), |(_, bytes)| io::copy(&mut io::BufReader::with_capacity(256 * 1024, bytes), &mut out))
            .map(drop)
    };
    if deliver().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn head(mut out: &File, heading: &Heading) -> io::Result<()> {
    out.write_all((serde_json::to_string(heading)? + "\n").as_bytes())
}

fn at_length<T: Serialize>(mut out: &File, work: impl FnOnce() -> T) -> io::Result<()> {
    head(out, &Ok(u64::MAX))?;
    let result = std::thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(SIGN_OF_LIFE) == Err(RecvTimeoutError::Timeout) {
                // Nobody is waiting any more.
                out.write_all(b" ").unwrap_or_else(|_| std::process::exit(1));
            }
        });
        work()
    });
    out.write_all(&serde_json::to_vec(&result)?)
}

fn list(folder: &Path, task: &Task) -> io::Result<(u64, Box<dyn Read>)> {
    folder.read_dir()?;
    let files = files_under(folder)
        .into_iter()
        .filter(|(path, _)| *path != folder.join(manifest::FILE))
        .map(|(path, file)| (path, (file, false)));
    let found: BTreeMap<_, _> = files.collect();
    let total = found.len();
    let mut all = inventory::artifacts(found);
    let nameless = total - all.len();
    if let Task::ListAfter(_, after) = task {
        all.retain(|file| after.as_ref().is_none_or(|after| file.path > *after));
        all.truncate(MAX_ARTIFACTS);
    }
    let json = serde_json::to_vec(&inventory::split(all, nameless).0)?;
    Ok((json.len() as u64, Box::new(Cursor::new(json))))
}

fn read(path: &Path, offset: u64, most: Option<u64>, within: Option<&Path>) -> io::Result<(u64, Box<dyn Read>)> {
    // A link to a file counts as an output. A link to a folder would open all of that to those who may read outputs.
    if let (Some(within), Some(folder)) = (within, path.parent())
        && !folder.canonicalize()?.starts_with(within.canonicalize()?)
    {
        return Err(io::Error::other("it is not in the job's output folder"));
    }
    // Opening a FIFO would wait for a writer.
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = Some(file.metadata()?).filter(std::fs::Metadata::is_file);
    let length = metadata.ok_or_else(|| io::Error::other("it is not a file"))?.len().saturating_sub(offset);
    (length > 0).then(|| file.seek(SeekFrom::Start(offset))).transpose()?;
    Ok((length, Box::new(file.take(length.min(most.unwrap_or(length))))))
}
