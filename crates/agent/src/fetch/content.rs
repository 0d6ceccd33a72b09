//! A snapshot and data sets. A process with only the owner's rights says what the cache lacks, and this feeds it.

use std::io;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use trainyard_model::content::Want;
use trainyard_model::sync::Local;
use trainyard_model::{StartFailure, WaitKind, WaitReason};
use trainyard_staging::News;
use trainyard_supervisor::stage;

use super::Fetch;
use crate::RETRY;

impl Fetch {
    /// Each try goes on from what the last has left.
    pub(super) async fn fetch_content(&self, local: &mut Local) -> Result<(), StartFailure> {
        let mut doing = WaitReason::new(WaitKind::Preparing, "fetching what it needs");
        loop {
            match self.try_content(local, &mut doing).await {
                Ok(outcome) => return outcome,
                Err(error) => self.report(WaitReason::new(doing.kind.clone(), format!("{error}; trying again"))),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn try_content(&self, local: &mut Local, doing: &mut WaitReason) -> io::Result<Result<(), StartFailure>> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ty-receiver").arg(stage::RECEIVE).env_clear().current_dir("/").kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all((serde_json::to_string(&stage::order(&self.assignment))? + "\n").as_bytes()).await?;

        let mut lines = BufReader::new(output).lines();
        // It goes on talking while it is being fed.
        let (wants, mut wanted) = tokio::sync::mpsc::unbounded_channel();
        let feed = async {
            while let Some((want, kind)) = wanted.recv().await {
                match self.feed(&want, &mut input, kind).await {
                    Ok(Ok(())) => {}
                    outcome => return outcome,
                }
            }
            std::future::pending().await
        };
        let listen = async {
            while let Some(line) = lines.next_line().await? {
                match serde_json::from_str(&line)? {
                    News::Fact(fact) => local.facts.push(fact),
                    News::Doing(news) => {
                        doing.clone_from(&news);
                        self.report(news);
                    }
                    News::Warning(warning) => local.warnings.push(warning),
                    News::Want(want) => drop(wants.send((want, doing.kind.clone()))),
                    News::Hindered(problem) => return Err(io::Error::other(problem.summary)),
                    News::Failed(problem) => return Ok(Err(problem)),
                    News::Done(_) => return Ok(Ok(())),
                }
            }
            Err(io::Error::other("the process that fetched it was killed"))
        };
        tokio::select! {
            outcome = listen => outcome,
            outcome = feed => outcome,
        }
    }

    async fn feed(&self, want: &Want, to: &mut ChildStdin, kind: WaitKind) -> io::Result<Result<(), StartFailure>> {
        let tell = |problem: &str| self.report(WaitReason::new(kind.clone(), problem));
        let mut pack = match self.insist(tell, || self.client.content(self.assignment.job, want)).await {
            Ok(pack) => pack,
            Err(problem) => return Ok(Err(StartFailure::new(kind.as_failure(), problem))),
        };
        while let Some(chunk) = pack.chunk().await.map_err(io::Error::other)? {
            // It has given up, and is about to say why.
            if to.write_all(&chunk).await.is_err() {
                break;
            }
        }
        Ok(Ok(()))
    }
}
