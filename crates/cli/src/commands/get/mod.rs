mod download;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use download::Download;
use glob::Pattern;
use trainyard_model::api::Job;
use trainyard_model::artifact::{Artifact, confined, matching_part};
use trainyard_model::{Selector, count};
use trainyard_project::layout::{code_folder, work_folder};

use crate::connection::Connection;
use crate::exit::Usage;
use crate::{exit, output};

const EXAMPLES: &str = "\
It prints the path of each file, and checks it against the SHA-256 on record. A job that still runs, or was lost, has
no such record, and gives its output folder as it is now.

Examples:
  trainyard get 12 --to results
  trainyard get @train '*.safetensors' --to models";

/// Fetch a job's files from the node that has them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Get {
    /// An id (12), or @NAME for the latest submit with that name
    job: Selector,
    /// Only the files that match, or are in a folder that does
    glob: Option<Pattern>,
    /// The folder to put them in
    #[arg(long, value_name = "DIR", default_value = ".")]
    to: PathBuf,
    /// Replace files that are there already and differ
    #[arg(long)]
    force: bool,
    /// Print an array of the files as JSON, with their paths here
    #[arg(long)]
    json: bool,
}

impl Get {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<ExitCode> {
        // Dropping the download removes the part that it has written.
        tokio::select! {
            biased;
            code = exit::at_a_signal()? => Ok(code),
            done = self.fetch(daemon) => done.map(|()| ExitCode::SUCCESS),
        }
    }

    async fn fetch(self, daemon: &Connection) -> Result<()> {
        let job = daemon.one_job(&self.job).await?;
        let (all, unlisted) = daemon.artifacts(job.id, true).await?;
        ensure!(!all.is_empty(), "job {} is {}, and has no files", job.id, job.state);
        let mut files = by_relative_path(&job, all);
        if let Some(glob) = &self.glob {
            files
                .retain(|relative, file| [relative, &file.path].iter().any(|path| matching_part(glob, path).is_some()));
            let advice = format!("no file of job {0} matches {glob}; `trainyard artifacts {0}` lists them", job.id);
            ensure!(!files.is_empty(), Usage(advice));
        }

        let files: Vec<_> = files.into_iter().map(|(relative, file)| (self.to.join(relative), file)).collect();
        let (there, missing): (Vec<_>, Vec<_>) = files.iter().partition(|(path, file)| is_there(path, file));
        if let Some((path, _)) = missing.iter().find(|(path, _)| !self.force && path.symlink_metadata().is_ok()) {
            return Err(Usage(format!("{} exists, and may differ; --force replaces it", path.display())).into());
        }
        let download = Download::new(daemon, job.id, missing.iter().map(|(_, file)| file.size).sum());
        let (mut fetched, mut failures): (Vec<_>, _) = (there.into_iter().cloned().collect(), 0);
        for (path, file) in missing {
            match download.fetch(file, path).await? {
                Ok(file) => fetched.push((path.clone(), file)),
                Err(problem) => {
                    download.complain(&problem);
                    failures += 1;
                }
            }
        }
        drop(download);

        fetched.sort_by(|a, b| a.0.cmp(&b.0));
        if self.json {
            output::json(&fetched.into_iter().map(|(path, file)| Artifact { path, ..file }).collect::<Vec<_>>())?;
        } else {
            fetched
                .iter()
                .try_for_each(|(path, _)| writeln!(io::stdout(), "{}", output::harmless(&path.to_string_lossy())))?;
        }
        if unlisted > 0 {
            output::warning(&format!("{unlisted} more files are not on record, and were left on the node"));
        }
        ensure!(failures == 0, "{} could not be fetched as recorded", count(failures, "file"));
        Ok(())
    }
}

/// Each path counts from the job's output folder, or else from its working folder. None leads out of the target.
fn by_relative_path(job: &Job, mut files: Vec<Artifact>) -> BTreeMap<PathBuf, Artifact> {
    let outputs: Vec<_> = job.attempts.iter().filter_map(|attempt| attempt.run.output_dir.as_deref()).collect();
    let copies: Vec<_> = outputs.iter().map(|folder| code_folder(&work_folder(folder))).collect();
    let folders = job.latest.code_dir.iter().chain(&copies).map(PathBuf::as_path);
    let folders: Vec<_> = folders.chain(job.spec.cwd.as_deref().map(Path::new)).collect();
    files.sort_by_key(|file| !outputs.iter().any(|folder| file.path.starts_with(folder)));
    let mut all = BTreeMap::new();
    for file in files {
        let mut bases = outputs.iter().chain(&folders);
        let short = bases.find_map(|base| file.path.strip_prefix(base).ok()).or(file.path.file_name().map(Path::new));
        let short = short.map(confined).filter(|short| !all.contains_key(short) && short.file_name().is_some());
        all.insert(short.unwrap_or_else(|| confined(&file.path)), file);
    }
    all
}

fn is_there(path: &Path, file: &Artifact) -> bool {
    let has_size = path.metadata().is_ok_and(|there| there.is_file() && there.len() == file.size);
    has_size
        && file.sha256.is_some()
        && trainyard_content::hash_file(path).ok().map(|hash| hash.to_string()) == file.sha256
}
