//! The node as a whole: its attempts, its cards, and whether it can start anything.

use std::num::NonZero;
use std::time::SystemTime;

use tokio::sync::watch;
use trainyard_client::Client;
use trainyard_content::disk;
use trainyard_model::api::VERSION;
use trainyard_model::capabilities::{Capabilities, ExecutorHealth, ExternalScheduler};
use trainyard_model::errand::{Errand, ErrandId, Task};
use trainyard_model::manifest::Machine;
use trainyard_model::node::Node;
use trainyard_model::spec::{Table, environment};
use trainyard_model::sync::{Assignment, Orders, Report};
use trainyard_model::{AttemptId, BootId, NodeName, Size, Warning};
use trainyard_supervisor::errand::Places;
use trainyard_supervisor::{Folder, Hindrance, Notice, host, outputs, process};

use crate::attempts::{self, Attempts};
use crate::fetch::Fetch;
use crate::folders::Folders;
use crate::gpus::{Inventory, Probe};
use crate::launcher::Launcher;
use crate::slurm::Slurm;
use crate::{Event, Events, RETRY, Settings, WorkDir};

/// Where the jobs run.
pub(crate) enum Executor {
    /// On the cards that this has found. The sender tells the probe whether they are released.
    Here(Probe, watch::Sender<bool>),
    Slurm(Slurm),
}

pub(crate) struct Agent {
    name: NodeName,
    host: String,
    work_id: String,
    boot_id: BootId,
    cores: u32,
    memory: Size,
    work_dir: WorkDir,
    attempts: Attempts<Folders>,
    inventory: Inventory,
    launcher: Launcher,
    /// While this is set the server sends nothing, so that a full disk does not burn through the queue.
    trouble: Option<String>,
    /// A look at the disk is due soon, since it was too full.
    watches_disk: bool,
    cluster_warnings: Vec<Warning>,
    client: Client,
    events: Events,
}

impl Agent {
    pub(crate) fn new(
        name: NodeName,
        work_id: String,
        work_dir: WorkDir,
        executor: Executor,
        client: Client,
        events: Events,
    ) -> std::io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get).try_into().unwrap_or(u32::MAX);
        let (probe, slurm, boot_id, cores, memory) = match executor {
            Executor::Here(probe, release) => {
                (Some((probe, release)), None, process::boot_id()?.clone(), cores, host::memory()?)
            }
            // Its jobs outlive a restart of this host, and its folders are synced. Only their loss ends an era.
            Executor::Slurm(slurm) => (None, Some(slurm), BootId(work_id.clone()), 0, 0),
        };
        let (probe, release) = probe.unzip();
        let mut agent = Self {
            name,
            host: host::name()?,
            work_id,
            boot_id,
            cores,
            memory: Size(memory),
            attempts: Attempts::found_in(Folders::new(work_dir.clone(), slurm, events.clone()))?,
            cluster_warnings: Vec::new(),
            work_dir,
            inventory: Inventory::new(events.clone(), release.unwrap_or_default()),
            launcher: Launcher::new(events.clone()),
            trouble: None,
            watches_disk: false,
            client,
            events,
        };
        probe.into_iter().for_each(|probe| agent.inventory.update(probe, agent.attempts.tenants()));
        agent.launcher.keep_spare();
        Ok(agent)
    }

    pub(crate) fn report(&mut self, settings: &Settings, errands: Vec<ErrandId>) -> Report {
        self.inventory.note_tenants(self.attempts.tenants());
        let shortage = self.shortage(settings);
        let stale = self.inventory.is_stale().then(|| Node::READING_GPUS.to_owned());
        let node = Node {
            name: self.name.clone(),
            host: self.host.clone(),
            filesystem: settings.filesystem.clone(),
            version: VERSION.to_owned(),
            work_id: self.work_id.clone(),
            boot_id: self.boot_id.clone(),
            settings: settings.node.clone(),
            capabilities: if self.work_dir.is_for_slurm {
                Capabilities {
                    external_scheduler: Some(ExternalScheduler {
                        backend: trainyard_model::Backend::Slurm,
                        max_pending: settings.slurm.max_pending,
                    }),
                    runs_containers: false,
                    shares_cards: false,
                    outlives_reboot: true,
                    extra_keys: [trainyard_model::spec::ExecutorKey::Sbatch].into(),
                }
            } else {
                Capabilities { runs_containers: settings.has_podman, ..Capabilities::default() }
            },
            health: ExecutorHealth {
                warnings: self.cluster_warnings.clone(),
                outage: self
                    .cluster_warnings
                    .iter()
                    .find(|warning| warning.kind == trainyard_model::WarningKind::ExternalQueue)
                    .cloned(),
            },
            gpus: self.inventory.describe(),
            inherited_mask: self.inventory.inherited_mask(),
            has_released_gpus: self.inventory.is_released(),
            cores: self.cores,
            memory: self.memory,
            outputs: self.work_dir.outputs.clone(),
            trouble: shortage.or_else(|| self.trouble.clone()).or(stale),
        };
        Report { node, attempts: self.attempts.reports(), errands }
    }

    pub(crate) fn heeds(&self, orders: &Orders) -> bool {
        self.attempts.heeds(orders)
    }

    pub(crate) fn obey(&mut self, mut orders: Orders, settings: &Settings) {
        self.inventory.set_released(orders.release_gpus);
        for task in self.attempts.obey(&mut orders) {
            match task {
                attempts::Task::Begin(assignment) => self.begin(self.furnish(assignment, settings), settings),
                attempts::Task::Grant(assignment) => {
                    let mut assignment = self.furnish(assignment, settings);
                    let is_usable = self.can_start(&mut assignment, settings);
                    self.attempts.grant(assignment, is_usable);
                }
            }
        }
        orders.settled.into_iter().for_each(|id| self.attempts.settle(id));
    }

    pub(crate) fn handle(&mut self, event: Event, settings: &Settings) {
        match event {
            Event::Notice(_, Notice::Declined(Hindrance::Gpu(uuid, access, reason))) => {
                self.inventory.note_taken(uuid, access, reason);
            }
            Event::Notice(id, Notice::Declined(Hindrance::Node(trouble))) => {
                // A cancel takes the folder from under its supervisor, which is no fault of the node.
                if self.attempts.is_live(id) {
                    self.pause(trouble);
                }
            }
            Event::Notice(id, notice) => {
                self.attempts.note(id, &notice);
                // Not before: starting one would compete with the start of the job.
                if matches!(notice, Notice::Started | Notice::Preparing) && self.attempts.is_live(id) {
                    self.launcher.keep_spare();
                }
            }
            Event::WatchEnded(id) => {
                self.attempts.watch_ended(id);
                self.launcher.keep_spare();
            }
            Event::Idle(id, supervisor) => {
                self.attempts.watch_ended(id);
                // While the attempt counts as live it may yet be told to stop, and that must not reach another job.
                if !self.attempts.is_live(id) {
                    self.launcher.take_back(*supervisor);
                }
            }
            Event::Lost(id, summary) => self.attempts.lose(id, summary),
            Event::Read(id, reading) => self.attempts.update(id, |report| report.reading = reading),
            Event::Accounted(id, account) => self.attempts.update(id, |report| report.account = Some(account)),
            Event::Probed(probe) => {
                self.inventory.update(probe, self.attempts.tenants());
                self.attempts.surroundings.sample_cards(|id| self.inventory.samples(id), settings.gpu_idle_after);
            }
            Event::GpuReleased(uuid, access) => self.inventory.note_released(uuid, access),
            Event::Fetching(id, news) => self.attempts.note_fetching(id, news),
            Event::Fetched(assignment) => {
                self.attempts.surroundings.fetches.remove(&assignment.id);
                if self.attempts.end_fetching(assignment.id) {
                    self.start(*assignment, settings);
                }
            }
            Event::DiskDue => self.watches_disk = false,
            Event::TroubleOver => self.trouble = None,
            Event::Sighted(id, sighting) => self.attempts.note_sighting(id, *sighting),
            Event::ClusterWarnings(warnings) => self.cluster_warnings = warnings,
        }
    }

    /// Gives what an errand has to know of this node. An attempt whose job is pruned is on no record to be settled by.
    pub(crate) fn clear_the_way(&mut self, errand: &Errand) -> Places {
        if let Task::Clear(clearing) = &errand.task {
            let litter = clearing.litter.iter().filter(|_| !clearing.dry_run);
            litter.flat_map(|litter| &litter.attempts).for_each(|&id| self.attempts.settle_if_over(id));
        }
        let WorkDir { outputs, cache, .. } = self.work_dir.clone();
        let (busy, seen_at) = (self.attempts.output_dirs(), SystemTime::now());
        Places { logs: self.work_dir.logs(), outputs, cache, tools: tools(), busy, seen_at }
    }

    /// Adds what only the node knows.
    fn furnish(&self, mut assignment: Assignment, settings: &Settings) -> Assignment {
        let local = &mut assignment.local;
        local.is_external = self.work_dir.is_for_slurm;
        local.enforce_limits = settings.enforce_limits && !self.work_dir.is_for_slurm;
        let (host, platform) = (self.host.clone(), format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH));
        local.machine = Machine { host, platform, version: VERSION.to_owned(), ..Machine::default() };
        local.shares_filesystem = settings.filesystem.is_some();
        local.cache = self.work_dir.cache.join(disk::name_for(&assignment.owner));
        if assignment.spec.has_supplies() {
            local.tools = tools();
        }
        assignment
    }

    fn begin(&mut self, assignment: Assignment, settings: &Settings) {
        let id = assignment.id;
        if Fetch::is_needed(&assignment) && self.shortage(settings).is_none() {
            let (client, events) = (self.client.clone(), self.events.clone());
            let folder = outputs::inputs_folder(&self.work_dir.outputs, id);
            let fetch = Fetch { client, assignment: assignment.clone().into(), folder, events };
            self.attempts.surroundings.fetches.insert(id, tokio::spawn(fetch.run()).abort_handle());
            self.attempts.begin_fetching(&assignment);
        } else if Fetch::is_needed(&assignment) {
            self.attempts.take_on(&assignment, false);
        } else {
            self.start(assignment, settings);
        }
    }

    fn start(&mut self, mut assignment: Assignment, settings: &Settings) {
        let launched = self.can_start(&mut assignment, settings) && self.launch(assignment.id, &assignment);
        self.attempts.take_on(&assignment, launched);
    }

    /// The server may have sent it before it heard of what is in the way.
    fn can_start(&mut self, assignment: &mut Assignment, settings: &Settings) -> bool {
        self.inventory.resolve(assignment) && self.shortage(settings).is_none()
    }

    fn shortage(&mut self, settings: &Settings) -> Option<String> {
        let shortage = self.work_dir.shortage(settings.min_free_disk?)?;
        if !std::mem::replace(&mut self.watches_disk, true) {
            let events = self.events.clone();
            tokio::spawn(async move {
                tokio::time::sleep(RETRY).await;
                let _ = events.send(Event::DiskDue);
            });
        }
        Some(shortage)
    }

    fn launch(&mut self, id: AttemptId, assignment: &Assignment) -> bool {
        let path = self.work_dir.attempt(id);
        let created =
            Folder::create(&path, assignment).map_err(|error| format!("cannot write {}: {error}", path.display()));
        let launch = |_| {
            let launched = (!(assignment.is_granted && assignment.local.is_external))
                .then(|| self.launcher.launch(id, &path))
                .transpose();
            launched.map_err(|error| format!("cannot start a supervisor: {error}"))
        };
        created.and_then(launch).map_err(|trouble| self.pause(trouble)).is_ok()
    }

    /// Takes no work for a moment, and for as long as the disk is full.
    fn pause(&mut self, trouble: String) {
        if self.trouble.is_none() {
            tracing::warn!("{trouble}");
            let (work_dir, events) = (self.work_dir.clone(), self.events.clone());
            tokio::spawn(async move {
                tokio::time::sleep(RETRY).await;
                while !work_dir.has_room() {
                    tokio::time::sleep(RETRY).await;
                }
                let _ = events.send(Event::TroubleOver);
            });
        }
        self.trouble = Some(trouble);
    }
}

fn tools() -> Table {
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, _)| name == "PATH" || environment::is_of_network(name) || environment::is_of_engine(name))
        .collect()
}
