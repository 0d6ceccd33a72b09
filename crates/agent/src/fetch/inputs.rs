//! Bringing a job's inputs to this node, through the server, from the nodes of the jobs that made them.

use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tokio::fs::{self, DirBuilder, File};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use trainyard_content::{Hasher, disk};
use trainyard_model::api::{ArtifactsQuery, FileQuery};
use trainyard_model::artifact::{self, Artifact};
use trainyard_model::spec::Placeholders;
use trainyard_model::sync::{Local, Source};
use trainyard_model::{Remark, Size};

use super::Fetch;
use crate::RETRY;

/// The bytes that a copy leaves free, for the logs of the jobs that run.
const SPARE: u64 = 1 << 20;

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
        let listed = self
            .insist(
                |problem| self.tell(name, problem),
                || self.client.artifacts(source.job, &ArtifactsQuery { live: false }),
            )
            .await?;
        let (found, files) = only_match(source, listed.items, glob)?;
        if listed.more > Some(0) && files.iter().any(|file| file.path != found) {
            return Err(format!(
                "job {} wrote more files than are on record, so {} may not be whole",
                source.job,
                found.display()
            ));
        }
        // Elsewhere than in its output folder, a later job may have written the same path.
        if source.is_here && found.starts_with(&source.output_dir) {
            local.in_place.extend(files.into_iter().map(|file| (file, source.ended_at)));
            return Ok(found);
        }
        let target = self.folder.join(name).join(found.file_name().unwrap_or(name.as_ref()));
        let (total, mut done) = (Size(files.iter().map(|file| file.size).sum()), 0);
        // Failing instead would cost each job of a sweep its turn.
        while let Some(free) =
            disk::free_space(&self.folder).map(Size).filter(|free| free.0 < total.0.saturating_add(SPARE))
        {
            self.tell(name, &format!("needs {total} on the node's disk, which has {free} free"));
            tokio::time::sleep(RETRY).await;
        }
        for file in files {
            let inside = file.path.strip_prefix(&found).map(artifact::confined).unwrap_or_default();
            let to: PathBuf = target.components().chain(inside.components()).collect();
            let tell =
                |bytes| self.tell(name, &format!("{} of {total} has come from job {}", Size(done + bytes), source.job));
            self.download(name, source, &file, &to, tell).await?;
            done += file.size;
        }
        Ok(target)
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
        self.report(Remark::new("input", format!("input {name}: {news}")));
    }
}

/// The one file or folder that matches, and the files that this is or holds.
fn only_match(source: &Source, files: Vec<Artifact>, glob: &str) -> Result<(PathBuf, Vec<Artifact>), String> {
    let pattern = glob::Pattern::new(glob).map_err(|error| error.to_string())?;
    let (job, mut matches, mut others) = (source.job, BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for file in files {
        let mut bases = [&source.output_dir].into_iter().chain(&source.cwd);
        let (base, inside) = bases
            .find_map(|base| Some((base.as_path(), file.path.strip_prefix(base).ok()?)))
            .unwrap_or((Path::new("/"), &file.path));
        let whole = (glob == "." && base == source.output_dir).then_some(Path::new(""));
        match whole
            .or_else(|| artifact::matching_part(&pattern, inside))
            .or_else(|| artifact::matching_part(&pattern, &file.path))
        {
            Some(part) => matches.entry(base.join(part).components().collect::<PathBuf>()).or_default().push(file),
            None => others.push(inside.to_owned()),
        }
    }
    let some = |paths: Vec<&PathBuf>| {
        let names: Vec<_> = paths
            .iter()
            .take(5)
            .map(|it| it.strip_prefix(&source.output_dir).unwrap_or(it).to_string_lossy())
            .collect();
        names.join(", ") + if paths.len() > names.len() { ", …" } else { "" }
    };
    if matches.len() > 1 {
        return Err(format!(
            "{glob} matches {} things of job {job}, and must match one: {}",
            matches.len(),
            some(matches.keys().collect())
        ));
    }
    matches.pop_first().ok_or_else(|| match some(others.iter().collect()).as_str() {
        "" => format!("job {job} has no files on record; it has to write to its output folder, or have --artifact"),
        names => format!("no file of job {job} matches {glob}; it has {names}"),
    })
}
