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
use trainyard_model::sync::{InputSource, NodeDetails};
use trainyard_model::{FailureKind, Size, StartFailure, WaitKind, WaitReason};

use super::Fetch;
use super::matches::{InputMatches, MatchSize};
use crate::error::RETRY_PAUSE;

/// The bytes that a copy leaves free, for the logs of the jobs that run.
const RESERVED_DISK_BYTES: u64 = 1 << 20;

/// How far a job's files have been listed.
#[derive(Default)]
struct ListingCursor {
    /// This is absent before the first page.
    rest: Option<RestQuery>,
    /// The number of files on record that no page has had yet.
    unseen: usize,
}

impl Fetch {
    pub(super) async fn fetch_inputs(&self, local: &mut NodeDetails) -> Result<(), StartFailure> {
        // What an earlier agent has left may be cut short. Mostly there is nothing to remove.
        let _ = fs::remove_dir_all(&self.inputs_folder).await;
        if let Some(name) = self.assignment.spec.unfilled_source_param() {
            let summary =
                format!("its source passes on no value for {{{{{name}}}}}, which may be a secret or too long");
            return Err(StartFailure::new(FailureKind::Input, summary));
        }
        for (name, input) in Placeholders::default().fill(self.assignment.spec.clone()).input {
            let failure = |problem| StartFailure::new(FailureKind::Input, problem);
            let job = &input.job;
            let source =
                self.assignment.sources.get(&name).ok_or_else(|| failure(format!("job {job} has never run")))?;
            let fetched = self.fetch(&name, source, &input.glob, local).await;
            let Some(path) = fetched.map_err(|problem| failure(format!("input {name}: {problem}")))? else {
                let summary = format!("job {job} was stopped early, and has not written {}", input.glob);
                return Err(StartFailure::new(FailureKind::SourceStopped, summary));
            };
            local.inputs.insert(name, path.to_string_lossy().into_owned());
        }
        Ok(())
    }

    /// Returns `None` if the source lacks the file, and may.
    async fn fetch(
        &self,
        name: &str,
        source: &InputSource,
        glob: &str,
        local: &mut NodeDetails,
    ) -> Result<Option<PathBuf>, String> {
        let mut matches = InputMatches::new(source, glob)?;
        let mut cursor = ListingCursor::default();
        while let Some(files) = self.next_page(name, source, &mut cursor).await? {
            for file in &files {
                matches.add(file);
            }
        }
        if source.may_lack_file && matches.is_empty() && cursor.unseen == 0 {
            return Ok(None);
        }
        let (found, MatchSize { files: count, bytes }) = matches.single_match()?;
        if cursor.unseen > 0 && matches.is_folder {
            let job = source.job;
            return Err(format!(
                "job {job} wrote more files than are on record, so {} may not be whole",
                found.display()
            ));
        }
        // Elsewhere than in its output folder, a later job may have written the same path.
        let is_in_place = source.is_here && found.starts_with(&source.output_dir);
        if is_in_place && count > MAX_ARTIFACTS {
            let folder =
                Artifact { path: found.clone(), size: bytes, sha256: None, expected: false, executable: false };
            local.in_place.push((folder, source.ended_at));
            return Ok(Some(found));
        }
        let target = self.inputs_folder.join(name).join(found.file_name().unwrap_or(name.as_ref()));
        let total = Size(bytes);
        let mut done = 0;
        // Failing instead would cost each job of a sweep its turn.
        while let Some(free) = disk::free_space(&self.inputs_folder).map(Size)
            && !is_in_place
            && free.0 < total.0.saturating_add(RESERVED_DISK_BYTES)
        {
            self.report_input(name, &format!("needs {total} on the node's disk, which has {free} free"));
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let mut cursor = ListingCursor::default();
        while let Some(files) = self.next_page(name, source, &mut cursor).await? {
            for file in files {
                let Ok(inside) = file.path.strip_prefix(&found).map(artifact::confined) else { continue };
                if is_in_place {
                    local.in_place.push((file, source.ended_at));
                    continue;
                }
                let to: PathBuf = target.components().chain(inside.components()).collect();
                let job = source.job;
                let report = |bytes| {
                    self.report_input(name, &format!("{} of {total} has come from job {job}", Size(done + bytes)));
                };
                self.download(name, source, &file, &to, report).await?;
                done += file.size;
            }
        }
        Ok(Some(if is_in_place { found } else { target }))
    }

    /// Returns the next page of all the files that are on record for the job.
    async fn next_page(
        &self,
        name: &str,
        source: &InputSource,
        cursor: &mut ListingCursor,
    ) -> Result<Option<Vec<Artifact>>, String> {
        let report = |problem: &str| self.report_input(name, problem);
        let Some(rest) = &mut cursor.rest else {
            let first = self
                .retry_while_unreachable(report, || self.client.artifacts(source.job, &ArtifactsQuery { live: false }))
                .await?;
            *cursor = ListingCursor { rest: Some(RestQuery::default()), unseen: first.more.unwrap_or(0) as usize };
            return Ok(Some(first.items));
        };
        if cursor.unseen == 0 {
            return Ok(None);
        }
        let files =
            self.retry_while_unreachable(report, || self.client.rest_of_artifacts(source.job, rest)).await?.items;
        rest.after = files.last().map(|file| file.path.clone());
        cursor.unseen = cursor.unseen.saturating_sub(files.len());
        Ok((!files.is_empty()).then_some(files))
    }

    async fn download(
        &self,
        name: &str,
        source: &InputSource,
        file: &Artifact,
        to: &Path,
        report: impl Fn(u64),
    ) -> Result<(), String> {
        let cannot_write = |error: io::Error| format!("cannot write {}: {error}", to.display());
        DirBuilder::new().recursive(true).mode(0o700).create(to.parent().unwrap_or(to)).await.map_err(cannot_write)?;
        let mode = if file.executable { 0o700 } else { 0o600 };
        let mut out = File::options().write(true).create_new(true).mode(mode).open(to).await.map_err(cannot_write)?;
        let mut offset = 0;
        let mut hasher = Hasher::default();
        let mut reported_at = Instant::now();
        loop {
            let query = FileQuery { path: file.path.clone(), offset };
            let mut body = self
                .retry_while_unreachable(
                    |problem| self.report_input(name, problem),
                    || self.client.file(source.job, &query),
                )
                .await?;
            let is_whole = loop {
                let bytes = match body.chunk().await {
                    Ok(Some(bytes)) => bytes,
                    end => break end.is_ok(),
                };
                self.write_at(name, &mut out, &bytes, offset).await.map_err(cannot_write)?;
                hasher.update(&bytes);
                offset += bytes.len() as u64;
                if reported_at.elapsed() > RETRY_PAUSE {
                    reported_at = Instant::now();
                    report(offset);
                }
            };
            if is_whole {
                break;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        if offset != file.size || file.sha256.as_ref().is_some_and(|recorded| *recorded != hasher.finish().to_string())
        {
            return Err(format!("{} has changed since job {} ended", file.path.display(), source.job));
        }
        Ok(())
    }

    /// Tries again for as long as the disk is full, since others may have filled it meanwhile.
    async fn write_at(&self, name: &str, out: &mut File, bytes: &[u8], offset: u64) -> io::Result<()> {
        loop {
            let write = async {
                out.seek(SeekFrom::Start(offset)).await?;
                out.write_all(bytes).await?;
                out.flush().await
            };
            match write.await {
                Err(error) if disk::is_full(&error) => {
                    self.report_input(name, &error.to_string());
                }
                written => return written,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn report_input(&self, name: &str, progress: &str) {
        self.report(WaitReason::new(WaitKind::Input, format!("input {name}: {progress}")));
    }
}
