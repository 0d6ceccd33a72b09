//! Removing finished jobs and their files.
//!
//! Jobs go off the record first, in commits that also record their files as pending deletions. Those are forgotten when
//! the node has carried them out, so after a crash, or for a node that is away, the next prune finishes the work. Last,
//! the content stores lose what no job or data set refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use trainyard_content::disk;
use trainyard_formats::manifest::files_to_keep;
use trainyard_model::access::{Caller, Role};
use trainyard_model::node_task::Task;
use trainyard_model::prune::{DeletionOrder, Eviction, Part, PendingDeletion, PruneRequest, Pruned};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, NodeName, Warning, WarningKind};

use super::{Services, node_tasks};
use crate::engine::pruning::{self, PruneScope};
use crate::engine::{Engine, EngineView, views};
use crate::{Error, Logs};

/// This many jobs go in one commit, and in one task for a node.
const JOBS_PER_COMMIT: u32 = 500;

/// Checks a request, and returns whose jobs it may prune.
pub(crate) fn authorise(request: &PruneRequest, by: Caller) -> Result<PruneScope, Error> {
    if request.all_users && by.role != Role::Admin {
        return Err(Error::Forbidden("only an admin can prune for all users".to_owned()));
    }
    if !request.only.is_empty() && !request.names_jobs() {
        return Err(FieldErrors::single("only", "say of which jobs, as by their ids or their age").into());
    }
    Ok(PruneScope { owner: (!request.all_users).then(|| by.user.clone()), by })
}

pub(crate) async fn by_request(services: &Services, request: PruneRequest, scope: PruneScope) -> Result<Pruned, Error> {
    PruneRun::new(services, request, scope).await?.run(true).await
}

pub(super) async fn by_retention(services: &Services) -> Result<Pruned, Error> {
    let request = PruneRequest { all_users: true, ..PruneRequest::default() };
    let scope = PruneScope { by: Caller::local("retention", Role::Admin), owner: None };
    PruneRun::new(services, request, scope).await?.run(false).await
}

struct PruneRun<'a> {
    services: &'a Services,
    request: PruneRequest,
    scope: PruneScope,
    /// The nodes that have files to delete, each with whether it is in touch.
    nodes: BTreeMap<NodeName, bool>,
    /// In a dry run, the output folders that a real one would have deleted by now.
    would_be_deleted: BTreeMap<NodeName, Vec<PathBuf>>,
    result: Pruned,
}

impl<'a> PruneRun<'a> {
    async fn new(services: &'a Services, request: PruneRequest, scope: PruneScope) -> Result<Self, Error> {
        let nodes = services.server.read(|view| Ok(views::nodes_with_files(view))).await?;
        Ok(Self { services, request, scope, nodes, would_be_deleted: BTreeMap::new(), result: Pruned::default() })
    }

    async fn run(mut self, is_requested: bool) -> Result<Pruned, Error> {
        let server = &self.services.server;
        let retention = *self.services.retention.borrow();
        let request = self.request.clone();
        let scope = self.scope.clone();
        let plan = server.read(move |view| pruning::plan(view, &request, retention, &scope)).await?;
        self.result.warnings = plan.warnings;
        // The latest go first, so that no job outlasts one that it needs.
        for ids in Vec::from_iter(plan.jobs).rchunks(JOBS_PER_COMMIT as usize) {
            if self.request.dry_run {
                self.preview_jobs(ids.to_vec()).await?;
            } else {
                self.delete_records(ids.iter().copied().collect()).await?;
            }
        }
        self.result.jobs.sort_unstable();
        self.carry_out_pending_deletions().await?;

        // A pass of the retention that has removed no job spares the disks a look at all that is stored.
        let has_removed_jobs = !self.result.jobs.is_empty();
        let collects_garbage = is_requested || has_removed_jobs;
        // The limit is for a node's whole cache, so it is not for a user to apply.
        let applies_limit = self.scope.by.role == Role::Admin && !self.request.names_jobs();
        let max_cache = retention.max_cache.filter(|_| applies_limit).map(|size| size.0);
        if collects_garbage || max_cache.is_some() {
            self.evict_from_caches(if self.request.cache { Some(0) } else { max_cache }).await;
        }
        if collects_garbage {
            self.collect_garbage().await?;
        }
        if has_removed_jobs && !self.request.dry_run {
            let forget = |engine: &mut Engine, _| Ok(engine.store_mut().delete_unused_environments()?);
            server.write_then_read(forget, |view, ()| Ok(view.store().compact()?)).await?;
        }
        Ok(self.result)
    }

    async fn preview_jobs(&mut self, ids: Vec<JobId>) -> Result<(), Error> {
        self.result.jobs.extend(&ids);
        let only = self.request.only.clone();
        let deletions = self.services.server.read(move |view| pruning::preview_deletions(view.store(), &ids, &only));
        self.delete_files(deletions.await?).await?;
        Ok(())
    }

    async fn delete_records(&mut self, ids: BTreeSet<JobId>) -> Result<(), Error> {
        let only = self.request.only.clone();
        let by = self.scope.by.clone();
        let action = only.iter().fold("prune".to_owned(), |action, part| action + " " + part.as_str());
        let prune =
            move |engine: &mut Engine, now| pruning::prune(engine.store_mut(), ids, &only, &by.act(action, now));
        // SQLite searches all free pages for each that it gives back, so they must not pile up.
        let compact = |view: EngineView<'_>, pruned| {
            if let Err(error) = view.store().compact() {
                tracing::debug!("cannot compact the database between two commits of a prune: {error}");
            }
            Ok(pruned)
        };
        self.result.jobs.extend(self.services.server.write_then_read(prune, compact).await?);
        Ok(())
    }

    /// This takes in the deletions that earlier prunes have left.
    async fn carry_out_pending_deletions(&mut self) -> Result<(), Error> {
        let server = &self.services.server;
        let mut after = JobId(0);
        loop {
            let mut deletions = server.read_store(move |store| store.pending_deletions(after, JOBS_PER_COMMIT)).await?;
            let Some(last) = deletions.last() else { return Ok(()) };
            after = last.job;
            deletions.retain(|deletion| self.scope.owner.as_ref().is_none_or(|owner| *owner == deletion.owner));
            let done = self.delete_files(deletions).await?;
            if !self.request.dry_run {
                server
                    .write_store(move |store| done.iter().try_for_each(|done| store.delete_pending_deletion(done)))
                    .await?;
            }
        }
    }

    /// Returns the deletions that need not be tried again.
    async fn delete_files(&mut self, deletions: Vec<PendingDeletion>) -> Result<Vec<PendingDeletion>, Error> {
        let dry_run = self.request.dry_run;
        let for_uploads = deletions.clone();
        let delete_uploads = move |logs: Logs| delete_uploaded_logs(&logs, &for_uploads, dry_run);
        self.result.freed.logs += self.services.logs.on_disk("remove a log", delete_uploads).await?;

        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for deletion in deletions {
            by_node.entry(deletion.node.clone()).or_default().push(deletion);
        }
        let mut done = Vec::new();
        for (node, mut deletions) in by_node {
            if self.nodes.contains_key(&node) {
                if dry_run {
                    let with_outputs = deletions.iter().filter(|deletion| deletion.has(Part::Outputs));
                    let folders = with_outputs.flat_map(|deletion| deletion.output_dirs.clone());
                    self.would_be_deleted.entry(node.clone()).or_default().extend(folders);
                }
                let cleared =
                    self.send(&node, DeletionOrder { deletions: deletions.clone(), cache: None, dry_run }).await;
                deletions.retain(|deletion| cleared.contains(&deletion.job));
            }
            done.extend(deletions);
        }
        Ok(done)
    }

    async fn evict_from_caches(&mut self, down_to: Option<u64>) {
        for node in self.nodes.clone().into_keys() {
            let gone = self.would_be_deleted.remove(&node).unwrap_or_default();
            let cache = Some(Eviction { owner: self.scope.owner.clone(), down_to, gone });
            self.send(&node, DeletionOrder { deletions: Vec::new(), cache, dry_run: self.request.dry_run }).await;
        }
    }

    async fn collect_garbage(&mut self) -> Result<(), Error> {
        let Services { server, content, .. } = self.services;
        let dry_run = self.request.dry_run;
        // A dry run has left the records of its jobs, which must not keep their trees alive.
        let mut ignored = BTreeSet::new();
        if dry_run && self.request.only.is_empty() {
            ignored.extend(&self.result.jobs);
        }
        for folder in content.folders(self.scope.owner.as_deref()) {
            let owner = disk::owner_of(&folder);
            let ignored = ignored.clone();
            let in_use = server.read(move |view| pruning::trees_in_use(view.store(), &ignored));
            match content.collect_garbage(folder, in_use, dry_run).await? {
                Ok(size) => self.result.freed.store += size,
                Err(error) => {
                    self.result
                        .warnings
                        .push(Warning::new(WarningKind::Left, format!("the store of {owner} stays: {error}")));
                }
            }
        }
        Ok(())
    }

    /// Returns the jobs whose files the node has deleted. A node that fails once is not asked again.
    async fn send(&mut self, node: &NodeName, deletion_order: DeletionOrder) -> Vec<JobId> {
        let answer = if self.nodes.get(node) == Some(&true) {
            node_tasks::ask(&self.services.server, node, &self.scope.by.user, Task::Clear(deletion_order)).await
        } else {
            Err(Error::NodeAway(format!("{node} is unreachable")))
        };
        match answer {
            Ok(Pruned { jobs, freed, warnings }) => {
                self.result.freed += freed;
                self.result.warnings.extend(warnings);
                jobs
            }
            Err(error) => {
                self.nodes.insert(node.clone(), false);
                let warning =
                    Warning::new(WarningKind::Node, format!("{error}, so its files stay until a later prune"));
                if !self.result.warnings.contains(&warning) {
                    self.result.warnings.push(warning);
                }
                Vec::new()
            }
        }
    }
}

/// Deletes the server's copies of the logs that remote agents have sent, and returns their size.
fn delete_uploaded_logs(logs: &Logs, deletions: &[PendingDeletion], dry_run: bool) -> io::Result<u64> {
    let mut freed = 0;
    for deletion in deletions.iter().filter(|deletion| deletion.has(Part::Logs)) {
        for attempt in &deletion.attempts {
            freed += disk::clear_except(&logs.uploads.join(attempt.to_string()), files_to_keep(deletion), dry_run)?;
        }
    }
    Ok(freed)
}
