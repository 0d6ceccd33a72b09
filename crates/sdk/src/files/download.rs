//! Downloading one file. It gets its name only when it is whole, and a broken stream goes on from where it broke.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use trainyard_client::Download;
use trainyard_content::Hasher;
use trainyard_model::JobId;
use trainyard_model::api::{ApiErrorKind, FileQuery};
use trainyard_model::artifact::Artifact;

use super::FetchError;
use crate::{Connection, Error, Result, Transfer};

/// How long a node that has begun to send may be unreachable.
const NODE_OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
const NODE_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Gives the file as it is here, at `to`.
pub(super) async fn download(
    connection: &Connection,
    job: JobId,
    file: &Artifact,
    to: &Path,
    transfer: &dyn Transfer,
) -> Result<Artifact> {
    let cannot_write = || Error::cannot("write", to);
    transfer.begin_file(&to.file_name().unwrap_or_default().to_string_lossy());
    let mut partial = create_partial(to, file.executable).map_err(cannot_write())?;

    let mut query = FileQuery { path: file.path.clone(), offset: 0 };
    let mut hasher = Hasher::default();
    let mut last_byte_at = None;
    'request: loop {
        let mut body = request(connection, job, &query, last_byte_at).await?;
        let began_at = query.offset;
        loop {
            match body.chunk().await {
                Ok(Some(bytes)) => {
                    partial.write_all(&bytes).map_err(cannot_write())?;
                    hasher.update(&bytes);
                    query.offset += bytes.len() as u64;
                    last_byte_at = Some(Instant::now());
                    transfer.advance(bytes.len() as u64);
                }
                Ok(None) => break 'request,
                Err(_) if query.offset > began_at => continue 'request,
                Err(_) => return Err(FetchError::BrokenOff(file.path.clone()).into()),
            }
        }
    }

    let sha256 = Some(hasher.finish().to_string());
    partial.as_file().sync_all().map_err(cannot_write())?;
    let has_changed = file.sha256.is_some() && file.sha256 != sha256;
    let path = if has_changed { to.with_added_extension("changed") } else { to.to_owned() };
    partial.persist(&path).map_err(|failure| cannot_write()(failure.error))?;
    if has_changed {
        return Err(FetchError::Changed { path: file.path.clone(), kept_as: path }.into());
    }
    Ok(Artifact { path, size: query.offset, sha256, ..file.clone() })
}

fn create_partial(to: &Path, is_executable: bool) -> io::Result<NamedTempFile> {
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder)?;
    let permissions = fs::Permissions::from_mode(if is_executable { 0o777 } else { 0o666 });
    tempfile::Builder::new().prefix(".trainyard-get-").permissions(permissions).tempfile_in(folder)
}

async fn request(
    connection: &Connection,
    job: JobId,
    query: &FileQuery,
    last_byte_at: Option<Instant>,
) -> Result<Download> {
    loop {
        let answer = connection.call(async |client| client.file(job, query).await).await;
        let may_come_back = last_byte_at.is_some_and(|at| at.elapsed() < NODE_OUTAGE_TIMEOUT);
        match answer {
            Err(Error::Api(error)) if error.kind() == Some(ApiErrorKind::NotFound) => {
                return Err(FetchError::NotFound(error).into());
            }
            Err(Error::Api(error)) if error.kind() == Some(ApiErrorKind::Node) && may_come_back => {
                tokio::time::sleep(NODE_RETRY_DELAY).await;
            }
            answer => return answer,
        }
    }
}
