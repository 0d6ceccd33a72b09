//! Running the server's errands, each in a process that has only the rights of the job's owner.

use std::collections::HashMap;
use std::io;
use std::process::Stdio;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use trainyard_model::errand::{Errand, ErrandId};
use trainyard_supervisor::errand::Places;

use crate::Link;

/// This limit is for each owner. Downloads that have stalled must not use up the agent's processes or connections.
const MAX_ERRANDS_AT_ONCE: usize = 16;

#[derive(Default)]
pub(crate) struct Errands {
    /// The errands of the last orders, all of which have been started.
    taken: Vec<ErrandId>,
    permits: HashMap<String, Arc<Semaphore>>,
}

impl Errands {
    pub(crate) fn taken(&self) -> Vec<ErrandId> {
        self.taken.clone()
    }

    /// Starts those of the `wanted` errands that are new.
    pub(crate) fn run(&mut self, wanted: Vec<Errand>, link: &impl Link, mut prepare: impl FnMut(&Errand) -> Places) {
        let before = std::mem::replace(&mut self.taken, wanted.iter().map(|errand| errand.id).collect());
        for errand in wanted.into_iter().filter(|errand| !before.contains(&errand.id)) {
            let permits =
                self.permits.entry(errand.owner.clone()).or_insert_with(|| Semaphore::new(MAX_ERRANDS_AT_ONCE).into());
            let permits = Arc::clone(permits);
            let link = link.clone();
            let places = prepare(&errand);
            tokio::spawn(async move {
                let _permit = permits.acquire().await;
                if let Err(error) = run_one(errand, places, link).await {
                    tracing::warn!("cannot run an errand: {error}");
                }
            });
        }
    }
}

async fn run_one(errand: Errand, places: Places, link: impl Link) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command.arg(trainyard_supervisor::errand::ARGUMENT).env_clear().current_dir("/");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    input.write_all(&serde_json::to_vec(&(&errand, places))?).await?;
    drop(input);
    link.deliver(errand.id, output).await;
    // If nobody reads to the end, it ends on a broken pipe.
    child.wait().await.map(drop)
}
