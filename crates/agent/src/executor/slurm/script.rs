//! The batch script, and the copy of this binary that it runs. The installed one may be on a disk that the compute
//! nodes lack, or be replaced while the job waits.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use trainyard_model::api::VERSION;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::shell;
use trainyard_supervisor::slurm::batch;

use super::programs;

const OWN_BINARY: &str = "/proc/self/exe";
const COPY_PREFIX: &str = "trainyard-";
/// The supervisor needs these of `sbatch`'s variables, to call Slurm itself.
const KEPT_VARIABLES: [&str; 2] = ["PATH", "SLURM_CONF"];

/// Returns the path of the copy in `bin`. With `is_only_attempt`, no job needs the copy of another build.
pub(super) fn provide_binary(bin: &Path, is_only_attempt: bool) -> io::Result<PathBuf> {
    let own = fs::metadata(OWN_BINARY)?;
    let copy = bin.join(format!("{COPY_PREFIX}{VERSION}-{:x}-{:x}", own.len(), own.mtime()));
    if !copy.try_exists()? {
        fs::create_dir_all(bin)?;
        let draft = bin.join(format!("{COPY_PREFIX}new"));
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o700).open(&draft)?;
        io::copy(&mut File::open(OWN_BINARY)?, &mut file)?;
        file.sync_all()?;
        drop(file);
        fs::rename(draft, &copy)?;
    }
    if is_only_attempt {
        for entry in fs::read_dir(bin)?.flatten() {
            let is_outdated = entry.path() != copy && entry.file_name().to_string_lossy().starts_with(COPY_PREFIX);
            if is_outdated && let Err(error) = fs::remove_file(entry.path()) {
                tracing::debug!("cannot remove {}: {error}", entry.path().display());
            }
        }
    }
    Ok(copy)
}

/// With `exec` the supervisor is the process that Slurm signals. The options are there for people.
pub(super) fn write(folder: &Path, binary: &Path, options: &[String]) -> io::Result<PathBuf> {
    let words = [binary.to_string_lossy(), batch::BATCH_ARGUMENT.into(), folder.to_string_lossy()].map(String::from);
    let options = shell::join(&Redactor::default().redact(options.to_vec())).replace(char::is_control, " ");
    // So that an `srun` in the job passes the job's environment on.
    let mut script = "#!/bin/sh\nexport SLURM_EXPORT_ENV=ALL\n".to_owned();
    // The supervisor puts its variables over the job's, which is right only for those that Slurm or the site has set.
    for (name, value) in
        programs::sbatch_environment().iter().filter(|(name, _)| !KEPT_VARIABLES.contains(&name.as_str()))
    {
        // Writing to a string cannot fail.
        let _ = writeln!(script, "[ \"${name}\" != {} ] || unset {name}", shell::quote(value));
    }
    let path = folder.join("batch.sh");
    fs::write(&path, format!("{script}exec {}\n# sbatch {options}\n", shell::join(&words)))?;
    Ok(path)
}
