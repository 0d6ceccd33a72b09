//! A short-lived process that reads a job's files as its owner: see [`trainyard_model::errand`].

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

use trainyard_model::errand::{Errand, Heading, Task};

use crate::files::files_under;
use crate::inventory;
use crate::owner::Owner;

/// The argument that makes the binary run the [`Errand`] on its stdin, and write the result to its stdout.
pub const ARGUMENT: &str = "run-errand";

pub fn main() -> ExitCode {
    let deliver = || {
        let (heading, mut bytes): (Heading, _) = match fetch(serde_json::from_reader(io::stdin())?) {
            Ok((length, bytes)) => (Ok(length), bytes),
            Err(problem) => (Err(problem), Box::new(io::empty()) as _),
        };
        let mut out = File::from(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?);
        out.write_all((serde_json::to_string(&heading)? + "\n").as_bytes())?;
        io::copy(&mut io::BufReader::with_capacity(256 * 1024, &mut bytes), &mut out)
    };
    if deliver().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn fetch(Errand { owner, task, .. }: Errand) -> Result<(u64, Box<dyn Read>), String> {
    Owner::find(&owner)?.assume().map_err(|error| format!("cannot become {owner}: {error}"))?;
    let cannot_read = |path: &Path, error: io::Error| format!("cannot read {}: {error}", path.display());
    match &task {
        Task::List(folder) => list(folder).map_err(|error| cannot_read(folder, error)),
        Task::Read { path, offset, within } => {
            read(path, *offset, within.as_deref()).map_err(|error| cannot_read(path, error))
        }
    }
}

fn list(folder: &Path) -> io::Result<(u64, Box<dyn Read>)> {
    folder.read_dir()?;
    let files = files_under(folder).into_iter().map(|(path, file)| (path, (file, false)));
    let json = serde_json::to_vec(&inventory::of(files.collect()))?;
    Ok((json.len() as u64, Box::new(Cursor::new(json))))
}

fn read(path: &Path, offset: u64, within: Option<&Path>) -> io::Result<(u64, Box<dyn Read>)> {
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
    file.seek(SeekFrom::Start(offset))?;
    Ok((length, Box::new(file.take(length))))
}
