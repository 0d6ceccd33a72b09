//! Bringing a job's inputs to this node, through the server, from the nodes of the jobs that made them.

use std::io::{self, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tokio::fs::{self, DirBuilder, File};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use trainyard_content::{Hasher, disk};
use trainyard_model::api::{ArtifactsQuery, FileQuery};
use trainyard_model::artifact::{self, Artifact, MAX_ARTIFACTS, RestQuery};
use trainyard_model::spec::Placeholders;
use trainyard_model::sync::{Local, Source};
use trainyard_model::{Size, WaitKind, WaitReason};

use super::Fetch;
use super::matches::{Matches, Tally};
use crate::RETRY;

/// The bytes that a copy leaves free, for the logs of the jobs that run.
const SPARE: u64 = 1 << 20;

/// How far a job's files have been listed.
#[derive(Default)]
struct Pages {
    /// Absent before the first page.
    rest: Option<RestQuery>,
    unseen: usize,
}

impl Fetch {
    pub(super) async fn fetch_inputs(&self, local: &mut Local) -> Result<(), String> {
        // What an earlier agent has left may be cut short.
        let _ = fs::remove_dir_all(&self.folder).await;
        for (name, input) in Placeholders::default().fill(self.assignment.spec.clone()).input {
            let source =
                self.assignment.sources.get(&name).ok_or_else(|| format!("job {} has never run", input.job))?;
            let path = self
                .fetch(&name, source, &input.glob, local)
                .await
                .map_err(|problem| format!("input {name}: {problem}"))?;
            local.inputs.insert(name, path.to_string_lossy().into_owned());
        }
        Ok(())
    }

    async fn fetch(&self, name: &str, source: &Source, glob: &str, local: &mut Local) -> Result<PathBuf, String> {
        let mut matches = Matches::new(source, glob)?;
        let mut pages = Pages::default();
        while let Some(files) = self.next_page(name, source, &mut pages).await? {
            files.into_iter().for_each(|file| matches.note(&file));
        }
        let (found, Tally { files: count, bytes }) = matches.only()?;
        if pages.unseen > 0 && matches.is_folder {
            let (job, found) = (source.job, found.display());
            return Err(format!("job {job} wrote more files than are on record, so {found} may not be whole"));
        }
        // Elsewhere than in its output folder, a later job may have written the same path.
        let is_in_place = source.is_here && found.starts_with(&source.output_dir);
        if is_in_place && count > MAX_ARTIFACTS {
            let folder =
                Artifact { path: found.clone(), size: bytes, sha256: None, expected: false, executable: false };
            local.in_place.push((folder, source.ended_at));
            return Ok(found);
        }
        let target = self.folder.join(name).join(found.file_name().unwrap_or(name.as_ref()));
        let (total, mut done) = (Size(bytes), 0);
        // Failing instead would cost each job of a sweep its turn.
        while let Some(free) = disk::free_space(&self.folder).map(Size)
            && !is_in_place
            && free.0 < total.0.saturating_add(SPARE)
        {
            self.tell(name, &format!("needs {total} on the node's disk, which has {free} free"));
            tokio::time::sleep(RETRY).await;
        }
        let mut pages = Pages::default();
        while let Some(files) = self.next_page(name, source, &mut pages).await? {
            for file in files {
                let Ok(inside) = file.path.strip_prefix(&found).map(artifact::confined) else { continue };
                if is_in_place {
                    local.in_place.push((file, source.ended_at));
                    continue;
                }
                let to: PathBuf = target.components().chain(inside.components()).collect();
                let job = source.job;
                let tell =
                    |bytes| self.tell(name, &format!("{} of {total} has come from job {job}", Size(done + bytes)));
                self.download(name, source, &file, &to, tell).await?;
                done += file.size;
            }
        }
        Ok(if is_in_place { found } else { target })
    }

    /// Of all the files that are on record for the job.
    async fn next_page(&self, name: &str, source: &Source, pages: &mut Pages) -> Result<Option<Vec<Artifact>>, String> {
        let tell = |problem: &str| self.tell(name, problem);
        let Some(rest) = &mut pages.rest else {
            let first =
                self.insist(tell, || self.client.artifacts(source.job, &ArtifactsQuery { live: false })).await?;
            *pages = Pages { rest: Some(RestQuery::default()), unseen: first.more.unwrap_or(0) as usize };
            return Ok(Some(first.items));
        };
        if pages.unseen == 0 {
            return Ok(None);
        }
        let files = self.insist(tell, || self.client.rest_of_artifacts(source.job, rest)).await?.items;
        rest.after = files.last().map(|file| file.path.clone());
        pages.unseen = pages.unseen.saturating_sub(files.len());
        Ok((!files.is_empty()).then_some(files))
    }

    async fn download(
        &self,
        name: &str,
        source: &Source,
        file: &Artifact,
        to: &Path,
        tell: impl Fn(u64),
    ) -> Result<(), String> {
        let cannot_write = |error: io::Error| format!("cannot write {}: {error}", to.display());
        DirBuilder::new().recursive(true).mode(0o700).create(to.parent().unwrap_or(to)).await.map_err(cannot_write)?;
        let mode = if file.executable { 0o700 } else { 0o600 };
        let mut out = File::options().write(true).create_new(true).mode(mode).open(to).await.map_err(cannot_write)?;
        let (mut offset, mut hasher, mut told_at) = (0, Hasher::default(), Instant::now());
        loop {
            let query = FileQuery { path: file.path.clone(), offset };
            let mut body =
                self.insist(|problem| self.tell(name, problem), || self.client.file(source.job, &query)).await?;
            let is_whole = loop {
                let bytes = match body.chunk().await {
                    Ok(Some(bytes)) => bytes,
                    end => break end.is_ok(),
                };
                self.write_at(name, &mut out, &bytes, offset).await.map_err(cannot_write)?;
                hasher.update(&bytes);
                offset += bytes.len() as u64;
                if told_at.elapsed() > RETRY {
                    told_at = Instant::now();
                    tell(offset);
                }
            };
            if is_whole {
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        if offset != file.size || file.sha256.as_ref().is_some_and(|recorded| *recorded != hasher.finish().to_string())
        {
            return Err(format!("{} has changed since job {} ended", file.path.display(), source.job));
        }
        Ok(())
    }

    /// Outwaits a disk that others have filled meanwhile.
    async fn write_at(&self, name: &str, out: &mut File, bytes: &[u8], offset: u64) -> io::Result<()> {
        loop {
            let write = async {
                out.seek(SeekFrom::Start(offset)).await?;
                out.write_all(bytes).await?;
                out.flush().await
            };
            match write.await {
                Err(error) if disk::is_full(&error) => {
                    self.tell(name, &error.to_string());
                }
                written => return written,
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    fn tell(&self, name: &str, news: &str) {
        self.report(WaitReason::new(WaitKind::Input, format!("input {name}: {news}")));
    }
}
