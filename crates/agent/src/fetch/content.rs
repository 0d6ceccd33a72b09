//! Fetching a job's snapshot and data sets into the node's cache.
//!
//! A short-lived *receiver* with only the owner's rights says which objects the cache lacks, and is fed them. So root
//! never writes into a folder that a user can change.

use std::io;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use trainyard_model::content::MissingObjects;
use trainyard_model::sync::NodeDetails;
use trainyard_model::{StartFailure, WaitKind, WaitReason};
use trainyard_staging::StagingMessage;
use trainyard_supervisor::stage;

use super::Fetch;
use crate::error::RETRY_PAUSE;

/// Why one try has failed, when another may succeed.
#[derive(Debug, thiserror::Error)]
enum TransientError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Message(#[from] serde_json::Error),
    #[error(transparent)]
    Download(trainyard_client::Error),
    #[error("{0}")]
    Staging(String),
    #[error("the process that fetched it was killed")]
    ReceiverKilled,
}

/// The inner error is final.
type TryResult = Result<Result<(), StartFailure>, TransientError>;

impl Fetch {
    /// Each try goes on from what the last has left.
    pub(super) async fn fetch_content(&self, local: &mut NodeDetails) -> Result<(), StartFailure> {
        let mut progress = WaitReason::new(WaitKind::Preparing, "fetching what it needs");
        loop {
            match self.try_content(local, &mut progress).await {
                Ok(outcome) => return outcome,
                Err(error) => self.report(WaitReason::new(progress.kind.clone(), format!("{error}; trying again"))),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_content(&self, local: &mut NodeDetails, progress: &mut WaitReason) -> TryResult {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ty-receiver").arg(stage::RECEIVE).env_clear().current_dir("/").kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
        input.write_all((serde_json::to_string(&stage::request_for(&self.assignment))? + "\n").as_bytes()).await?;

        let mut lines = BufReader::new(output).lines();
        // The receiver goes on talking while it is being fed.
        let (wants, mut wanted) = tokio::sync::mpsc::unbounded_channel();
        let feed = async {
            while let Some((missing, kind)) = wanted.recv().await {
                match self.feed(&missing, &mut input, kind).await {
                    Ok(Ok(())) => {}
                    outcome => return outcome,
                }
            }
            std::future::pending().await
        };
        let listen = async {
            while let Some(line) = lines.next_line().await? {
                match serde_json::from_str(&line)? {
                    StagingMessage::Fact(fact) => local.facts.push(fact),
                    StagingMessage::Status(message) => {
                        progress.clone_from(&message);
                        self.report(message);
                    }
                    StagingMessage::Warning(warning) => local.warnings.push(warning),
                    // The other end lives as long as this loop does.
                    StagingMessage::Missing(missing) => drop(wants.send((missing, progress.kind.clone()))),
                    StagingMessage::TransientFailure(problem) => return Err(TransientError::Staging(problem.summary)),
                    StagingMessage::Failed(problem) => return Ok(Err(problem)),
                    StagingMessage::Done(_) => return Ok(Ok(())),
                }
            }
            Err(TransientError::ReceiverKilled)
        };
        tokio::select! {
            outcome = listen => outcome,
            outcome = feed => outcome,
        }
    }

    async fn feed(&self, missing: &MissingObjects, to: &mut ChildStdin, kind: WaitKind) -> TryResult {
        let report = |problem: &str| self.report(WaitReason::new(kind.clone(), problem));
        let mut pack =
            match self.retry_while_unreachable(report, || self.client.content(self.assignment.job, missing)).await {
                Ok(pack) => pack,
                Err(problem) => return Ok(Err(StartFailure::new(kind.as_failure(), problem))),
            };
        while let Some(chunk) = pack.chunk().await.map_err(TransientError::Download)? {
            // The receiver has given up, and is about to say why.
            if to.write_all(&chunk).await.is_err() {
                break;
            }
        }
        Ok(Ok(()))
    }
}
