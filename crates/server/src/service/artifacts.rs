//! The files that a job has written. The server has their list. The files stay on their node, and only pass through on
//! the way to a client.

use std::path::PathBuf;
use std::sync::Arc;

use trainyard_formats::artifact::Inventory;
use trainyard_model::NodeName;
use trainyard_model::api::Page;
use trainyard_model::artifact::Artifact;
use trainyard_model::job::{AttemptPart, Job};
use trainyard_model::node_task::Task;

use super::Services;
use super::node_tasks::{self, NodeStream};
use crate::logs::inventory::IndexedInventory;
use crate::{Error, Server};

const READ_THE_LIST: &str = "read the list of files";

/// With `live`, the node is asked for the files of an attempt that has not listed its own.
pub(crate) async fn list(services: &Services, job: &Job, live: bool) -> Result<Page<Artifact>, Error> {
    let Inventory { files, left_out, .. } = match attempt_without_list(job).filter(|_| live) {
        Some(attempt) => ask_node(&services.server, job, attempt, Task::List(attempt.output_dir.clone())).await?,
        None => recorded_inventory(services, job).await?,
    };
    Ok(Page { more: Some(left_out), ..Page::whole(files) })
}

/// Returns a page of the files that [`list`] leaves out. A live listing cannot tell which these are, and has all.
pub(crate) async fn list_rest(
    services: &Services,
    job: &Job,
    after: Option<PathBuf>,
    live: bool,
) -> Result<Vec<Artifact>, Error> {
    let is_record_outdated = live && attempt_without_list(job).is_some();
    if !is_record_outdated && let Some((attempt, _)) = latest_list(services, job).await? {
        let id = attempt.id;
        let after = after.clone();
        let recorded = services.logs.on_disk(READ_THE_LIST, move |logs| logs.artifacts_after(id, after.as_deref()));
        if let Some(files) = recorded.await? {
            return Ok(files);
        }
    }
    match job.latest_lead() {
        Some(attempt) if live && attempt.start().is_some() => {
            let task = Task::ListAfter(attempt.output_dir.clone(), after);
            Ok(ask_node(&services.server, job, attempt, task).await?.files)
        }
        _ => Ok(Vec::new()),
    }
}

pub(super) async fn recorded_inventory(services: &Services, job: &Job) -> Result<Inventory, Error> {
    Ok(latest_list(services, job).await?.map(|(_, list)| list.inventory.clone()).unwrap_or_default())
}

/// A file of a job, on a node that is in touch.
pub(crate) struct RemoteFile {
    node: NodeName,
    owner: String,
    pub(crate) path: PathBuf,
    /// The folder that the path must not lead out of. A file that is on record has none.
    within: Option<PathBuf>,
    output_dir: PathBuf,
    pub(crate) sha256: Option<String>,
}

impl RemoteFile {
    /// Finds a file that is on the job's record, or in its output folder. A relative `path` counts from that folder.
    pub(crate) async fn locate(services: &Services, job: &Job, path: PathBuf) -> Result<Self, Error> {
        let latest = job.latest_lead();
        let path = match latest {
            Some(latest) => latest.output_dir.join(path),
            None => path,
        };
        let mut recorded = None;
        if let Some((attempt, list)) = latest_list(services, job).await? {
            let path = path.clone();
            let file = services.logs.on_disk(READ_THE_LIST, move |logs| logs.find_artifact(&list, &path)).await?;
            recorded = file.map(|file| (attempt, file));
        }
        let (attempt, within, sha256) = match (recorded, latest) {
            (Some((attempt, file)), _) => (attempt, None, file.sha256),
            (None, Some(latest)) if path.starts_with(&latest.output_dir) => {
                (latest, Some(latest.output_dir.clone()), None)
            }
            _ => return Err(Error::NotFound(format!("{} is not a file of job {}", path.display(), job.id))),
        };
        node_tasks::check_reachable(&services.server, &attempt.node, job.id).await?;
        let output_dir = attempt.output_dir.clone();
        Ok(Self { node: attempt.node.clone(), owner: job.owner.clone(), path, within, output_dir, sha256 })
    }

    pub(crate) async fn size(&self, server: &Server) -> Result<u64, Error> {
        Ok(self.read(server, 0, Some(0)).await?.limit())
    }

    /// The node sends at most `max_bytes`. The stream's limit is all that the file has from `offset` on.
    pub(crate) async fn read(&self, server: &Server, offset: u64, max_bytes: Option<u64>) -> Result<NodeStream, Error> {
        let task = Task::Read {
            path: self.path.clone(),
            offset,
            most: max_bytes,
            within: self.within.clone(),
            output_dir: Some(self.output_dir.clone()),
        };
        node_tasks::fetch(server, &self.node, &self.owner, task).await
    }
}

/// Returns the latest attempt if it has started and has left no list. One that has exited has listed all that there is,
/// even if that is nothing.
fn attempt_without_list(job: &Job) -> Option<&AttemptPart> {
    let latest = job.latest_lead()?;
    let has_listed = latest.is_over() && latest.exit().is_some();
    (latest.start().is_some() && !has_listed).then_some(latest)
}

/// Each attempt lists all that the job has written, so only the latest list counts.
async fn latest_list<'a>(
    services: &Services,
    job: &'a Job,
) -> Result<Option<(&'a AttemptPart, Arc<IndexedInventory>)>, Error> {
    let ids: Vec<_> = job.lead_parts().map(|attempt| attempt.id).collect();
    let latest = services.logs.on_disk(READ_THE_LIST, move |logs| {
        Ok(ids.into_iter().enumerate().rev().find_map(|(position, id)| Some((position, logs.inventory(id)?))))
    });
    Ok(latest.await?.map(|(position, list)| (job.attempts()[position].lead(), list)))
}

async fn ask_node(server: &Server, job: &Job, attempt: &AttemptPart, task: Task) -> Result<Inventory, Error> {
    node_tasks::check_reachable(server, &attempt.node, job.id).await?;
    node_tasks::ask(server, &attempt.node, &job.owner, task).await
}
