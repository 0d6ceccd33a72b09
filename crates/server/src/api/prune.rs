//! `prune` and `[retention]`. Jobs go off the record first, and then their files: a crash between the two, or a node
//! that is away, leaves litter on record, which the next prune clears.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use trainyard_content::disk;
use trainyard_formats::manifest::files_to_keep;
use trainyard_model::access::{Caller, Role};
use trainyard_model::errand::Task;
use trainyard_model::prune::{Clearing, Eviction, Litter, Part, PruneRequest, Pruned, Retention};
use trainyard_model::spec::FieldErrors;
use trainyard_model::{JobId, NodeName, Size, Warning, WarningKind, count};

use super::access::Who;
use super::input::Body;
use super::patience::at_length;
use super::{Api, Shared, files};
use crate::Error;
use crate::engine::{Engine, Plan, Scope};

/// So many jobs go in one commit, and in one errand.
const BATCH: u32 = 500;
const RETENTION_INTERVAL: Duration = Duration::from_hours(1);
/// For the agents to get in touch after a start.
const FIRST_PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn prune(State(api): Shared, Extension(by): Who, body: Body) -> Result<Response, Error> {
    let request: PruneRequest = body.parse()?;
    if request.all_users && by.role != Role::Admin {
        return Err(Error::Forbidden("only an admin can prune for all users".to_owned()));
    } else if !request.only.is_empty() && !request.names_jobs() {
        return Err(FieldErrors::single("only", "say of which jobs, as by their ids or their age").into());
    }
    let scope = Scope { owner: (!request.all_users).then(|| by.user.clone()), by };
    Ok(at_length(async move { Pruning::new(&api, request, scope).await?.run(true).await }).await)
}

/// Sleeps for as long as no retention is set.
pub(super) async fn keep_to_retention(api: &Api) -> Infallible {
    let mut retention = api.retention.clone();
    loop {
        let is_set = *retention.borrow_and_update() != Retention::default();
        if is_set {
            tokio::time::sleep(FIRST_PAUSE).await;
            let by = Caller::local("retention", Role::Admin);
            let request = PruneRequest { all_users: true, ..PruneRequest::default() };
            match async { Pruning::new(api, request, Scope { by, owner: None }).await?.run(false).await }.await {
                Ok(Pruned { jobs, freed, .. }) if jobs.is_empty() && freed.total() == 0 => {}
                Ok(it) => tracing::info!(
                    "[retention] has removed {} and freed {}",
                    count(it.jobs.len(), "job"),
                    Size(it.freed.total())
                ),
                Err(error) => tracing::warn!("cannot keep to [retention]: {error}"),
            }
        }
        tokio::select! {
            Ok(()) = retention.changed() => {}
            () = tokio::time::sleep(RETENTION_INTERVAL), if is_set => {}
            else => std::future::pending().await,
        }
    }
}

struct Pruning<'a> {
    api: &'a Api,
    request: PruneRequest,
    scope: Scope,
    /// Whether each is in touch.
    nodes: BTreeMap<NodeName, bool>,
    /// In a dry run, the output folders that would be gone.
    gone: BTreeMap<NodeName, Vec<PathBuf>>,
    done: Pruned,
}

impl<'a> Pruning<'a> {
    async fn new(api: &'a Api, request: PruneRequest, scope: Scope) -> Result<Self, Error> {
        let nodes = api.server.read(|engine| Ok(engine.nodes_to_clear())).await?;
        Ok(Self { api, request, scope, nodes, gone: BTreeMap::new(), done: Pruned::default() })
    }

    /// Unless it `is_asked`, a pass that removes no job spares the disks a look at all that is stored.
    async fn run(mut self, is_asked: bool) -> Result<Pruned, Error> {
        let (api, retention, dry_run) = (self.api, *self.api.retention.borrow(), self.request.dry_run);
        let (request, scope) = (self.request.clone(), self.scope.clone());
        let plan =
            api.server.read(move |engine| engine.plan_prune(&request, retention, &scope, SystemTime::now().into()));
        let Plan { jobs, warnings } = plan.await?;
        self.done.warnings = warnings;
        // From the latest, so that no job outlasts one that it needs.
        for batch in jobs.into_iter().collect::<Vec<_>>().rchunks(BATCH as usize) {
            self.take_off_record(batch.to_vec()).await?;
        }
        self.done.jobs.sort_unstable();
        self.clear_recorded_litter().await?;

        let is_thorough = is_asked || !self.done.jobs.is_empty();
        // The limit is for a node's whole cache, so it is not for a user to apply.
        let most = retention.max_cache.filter(|_| self.scope.by.role == Role::Admin && !self.request.names_jobs());
        if is_thorough || most.is_some() {
            self.evict(if self.request.cache { Some(0) } else { most.map(|size| size.0) }).await;
        }
        if is_thorough {
            self.sweep_stores().await?;
        }
        if !dry_run && !self.done.jobs.is_empty() {
            api.server.write(|engine, _| engine.forget_environments(), |engine, ()| engine.compact()).await?;
        }
        Ok(self.done)
    }

    async fn sweep_stores(&mut self) -> Result<(), Error> {
        let (api, dry_run) = (self.api, self.request.dry_run);
        let gone: BTreeSet<_> =
            self.done.jobs.iter().copied().filter(|_| dry_run && self.request.only.is_empty()).collect();
        for folder in api.content.folders(self.scope.owner.as_deref()) {
            let (gone, owner) = (gone.clone(), disk::owner_of(&folder));
            match api.content.sweep(folder, api.server.read(move |engine| engine.live_trees(&gone)), dry_run).await? {
                Ok(size) => self.done.freed.store += size,
                Err(error) => {
                    self.done
                        .warnings
                        .push(Warning::new(WarningKind::Left, format!("the store of {owner} stays: {error}")));
                }
            }
        }
        Ok(())
    }

    async fn take_off_record(&mut self, ids: Vec<JobId>) -> Result<(), Error> {
        let (only, by) = (self.request.only.clone(), self.scope.by.clone());
        if self.request.dry_run {
            self.done.jobs.extend(&ids);
            let litter = self.api.server.read(move |engine| engine.foresee_litter(&ids, &only)).await?;
            return self.clear(litter).await.map(drop);
        }
        let action = only.iter().fold("prune".to_owned(), |words, part| words + " " + part.as_str());
        let prune =
            move |engine: &mut Engine, now| engine.prune(ids.into_iter().collect(), &only, &by.act(action, now));
        // SQLite searches all free pages for each that it gives back, so they must not pile up.
        let compact = |engine: &Engine, pruned| engine.compact().or(Ok(())).map(|()| pruned);
        self.done.jobs.extend(self.api.server.write(prune, compact).await?);
        Ok(())
    }

    async fn clear_recorded_litter(&mut self) -> Result<(), Error> {
        let mut after = JobId(0);
        loop {
            let mut litter = self.api.server.read(move |engine| engine.litter(after, BATCH)).await?;
            let Some(last) = litter.last() else { return Ok(()) };
            after = last.job;
            litter.retain(|it| self.scope.owner.as_ref().is_none_or(|owner| *owner == it.owner));
            let cleared = self.clear(litter).await?;
            if !self.request.dry_run {
                self.api.server.write(move |engine, _| engine.forget_litter(&cleared), |_, ()| Ok(())).await?;
            }
        }
    }

    /// Gives that which is gone.
    async fn clear(&mut self, litter: Vec<Litter>) -> Result<Vec<Litter>, Error> {
        let (dry_run, with_logs) = (self.request.dry_run, litter.clone());
        let uploads = self.api.on_disk("remove a log", move |logs| {
            let all = with_logs
                .iter()
                .filter(|it| it.has(Part::Logs))
                .flat_map(|it| it.attempts.iter().map(move |id| (it, id)));
            all.map(|(it, id)| disk::clear_but(&logs.uploads.join(id.to_string()), files_to_keep(it), dry_run))
                .sum::<std::io::Result<u64>>()
        });
        self.done.freed.logs += uploads.await?;

        let (mut by_node, mut cleared) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        litter.into_iter().for_each(|litter| by_node.entry(litter.node.clone()).or_default().push(litter));
        for (node, mut litter) in by_node {
            if self.nodes.contains_key(&node) {
                let folders =
                    litter.iter().filter(|it| dry_run && it.has(Part::Outputs)).flat_map(|it| it.output_dirs.clone());
                self.gone.entry(node.clone()).or_default().extend(folders);
                let jobs = self.send(&node, Clearing { litter: litter.clone(), cache: None, dry_run }).await;
                litter.retain(|it| jobs.contains(&it.job));
            }
            cleared.extend(litter);
        }
        Ok(cleared)
    }

    async fn evict(&mut self, down_to: Option<u64>) {
        for node in self.nodes.clone().into_keys() {
            let (owner, gone) = (self.scope.owner.clone(), self.gone.remove(&node).unwrap_or_default());
            let cache = Some(Eviction { owner, down_to, gone });
            self.send(&node, Clearing { litter: Vec::new(), cache, dry_run: self.request.dry_run }).await;
        }
    }

    /// Gives the jobs whose litter the node has cleared.
    async fn send(&mut self, node: &NodeName, clearing: Clearing) -> Vec<JobId> {
        let answer = match self.nodes.get(node) {
            Some(true) => files::ask(self.api, node, &self.scope.by.user, Task::Clear(clearing)).await,
            _ => Err(Error::NodeAway(format!("{node} is unreachable"))),
        };
        let Pruned { jobs, freed, warnings } = answer.unwrap_or_else(|error| {
            self.nodes.insert(node.clone(), false);
            let warning = Warning::new(WarningKind::Node, format!("{error}, so its files stay until a later prune"));
            Pruned {
                warnings: Vec::from_iter((!self.done.warnings.contains(&warning)).then_some(warning)),
                ..Pruned::default()
            }
        });
        self.done.freed += freed;
        self.done.warnings.extend(warnings);
        jobs
    }
}
