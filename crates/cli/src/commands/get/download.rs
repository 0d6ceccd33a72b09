//! Bringing files here, one at a time. Each gets its name only when it is whole, and a broken stream goes on from
//! where it broke.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use trainyard_client::Error;
use trainyard_content::Hasher;
use trainyard_model::JobId;
use trainyard_model::api::FileQuery;
use trainyard_model::artifact::Artifact;

use crate::connection::Connection;
use crate::output;

/// How long a node that has begun to send may be away.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Download<'a> {
    daemon: &'a Connection,
    job: JobId,
    /// Drawn only on a terminal.
    bar: ProgressBar,
}

impl<'a> Download<'a> {
    pub(super) fn new(daemon: &'a Connection, job: JobId, total: u64) -> Self {
        Self { daemon, job, bar: output::bar(total, "") }
    }

    pub(super) fn complain(&self, problem: &str) {
        self.bar.suspend(|| output::error(problem));
    }

    /// The inner error concerns this file alone.
    pub(super) async fn fetch(&self, file: &Artifact, to: &Path) -> Result<Result<Artifact, String>> {
        let (folder, name) = (to.parent().unwrap_or(to), to.file_name().unwrap_or_default().to_string_lossy());
        let cannot_write = || format!("cannot write {}", to.display());
        self.bar.set_message(output::harmless(&name));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".trainyard-get-").permissions(fs::Permissions::from_mode(if file.executable {
            0o777
        } else {
            0o666
        }));
        let mut part =
            fs::create_dir_all(folder).and_then(|()| builder.tempfile_in(folder)).with_context(cannot_write)?;

        let (mut query, mut hasher) = (FileQuery { path: file.path.clone(), offset: 0 }, Hasher::default());
        let mut last_byte_at: Option<Instant> = None;
        'request: loop {
            let mut body = match self.daemon.call(async |client| client.file(self.job, &query).await).await {
                Ok(body) => body,
                Err(error) => match error.downcast_ref().and_then(Error::kind) {
                    Some("not_found") => return Ok(Err(error.to_string())),
                    Some("node") if last_byte_at.is_some_and(|at| at.elapsed() < PATIENCE) => {
                        tokio::time::sleep(Duration::from_millis(500)).await;
                        continue;
                    }
                    _ => return Err(error),
                },
            };
            let began_at = query.offset;
            loop {
                match body.chunk().await {
                    Ok(Some(bytes)) => {
                        part.write_all(&bytes).with_context(cannot_write)?;
                        hasher.update(&bytes);
                        (query.offset, last_byte_at) = (query.offset + bytes.len() as u64, Some(Instant::now()));
                        self.bar.inc(bytes.len() as u64);
                    }
                    Ok(None) => break 'request,
                    Err(_) if query.offset > began_at => break,
                    Err(_) => return Ok(Err(format!("the node stopped sending {}", file.path.display()))),
                }
            }
        }

        let sha256 = Some(hasher.finish().to_string());
        part.as_file().sync_all().with_context(cannot_write)?;
        if file.sha256.is_some() && file.sha256 != sha256 {
            let aside = to.with_added_extension("changed");
            part.persist(&aside).with_context(cannot_write)?;
            let (there, here) = (file.path.display(), aside.display());
            return Ok(Err(format!("{there} has changed since the job ended; it is kept as {here}")));
        }
        part.persist(to).with_context(cannot_write)?;
        Ok(Ok(Artifact { size: query.offset, sha256, ..file.clone() }))
    }
}
