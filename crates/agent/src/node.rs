//! The node as a whole: its attempts, its cards, and whether it can start anything.

use std::io;
use std::time::SystemTime;

use trainyard_client::Client;
use trainyard_content::disk;
use trainyard_model::api::VERSION;
use trainyard_model::capabilities::ExecutorHealth;
use trainyard_model::manifest::Machine;
use trainyard_model::node::Node;
use trainyard_model::node_task::{NodeTask, NodeTaskId, Task};
use trainyard_model::reading::FinalReport;
use trainyard_model::spec::{Table, environment};
use trainyard_model::sync::{Assignment, Orders, Report};
use trainyard_model::{AttemptId, FailureKind, NodeName};
use trainyard_supervisor::node_task::NodePaths;
use trainyard_supervisor::{DeclineReason, Notice, outputs};

use crate::error::RETRY_PAUSE;
use crate::event::{AgentEvent, Events};
use crate::executor::{Executor, ExecutorEvent};
use crate::fetch::Fetch;
use crate::gpus::GpuInventory;
use crate::host::LinuxHost;
use crate::reconciler::{Action, Reconciler};
use crate::settings::AgentSettings;
use crate::work_dir::WorkDir;

pub(crate) struct Agent {
    name: NodeName,
    host_name: String,
    work_id: String,
    work_dir: WorkDir,
    settings: AgentSettings,
    reconciler: Reconciler<LinuxHost>,
    gpus: GpuInventory,
    /// The final reports that wait for the next probe.
    oom_reports: Vec<(AttemptId, Box<FinalReport>)>,
    executor_health: ExecutorHealth,
    /// Why the last start failed. The server sends nothing meanwhile, so that a full disk does not drain the queue.
    pause_reason: Option<String>,
    is_disk_check_scheduled: bool,
    client: Client,
    events: Events,
}

impl Agent {
    pub(crate) async fn start(
        name: NodeName,
        work_id: String,
        work_dir: WorkDir,
        settings: AgentSettings,
        executor: Box<dyn Executor>,
        client: Client,
        events: Events,
    ) -> io::Result<Self> {
        let mut gpus = GpuInventory::new(events.clone());
        // A cluster assigns the cards itself, and any that this host has are not for its jobs.
        let assigns_cards = executor.offer().capabilities.external_scheduler.is_none();
        let first_probe = if assigns_cards { Some(gpus.start_probing().await) } else { None };
        let mut reconciler = Reconciler::recover(LinuxHost::new(work_dir.clone(), events.clone()), executor)?;
        if let Some(probe) = first_probe {
            gpus.update(probe, reconciler.gpu_bookings());
        }
        reconciler.host.launcher.keep_spare();
        Ok(Self {
            name,
            host_name: trainyard_supervisor::host::name()?,
            work_id,
            work_dir,
            settings,
            reconciler,
            gpus,
            oom_reports: Vec::new(),
            executor_health: ExecutorHealth::default(),
            pause_reason: None,
            is_disk_check_scheduled: false,
            client,
            events,
        })
    }

    pub(crate) fn configure(&mut self, settings: AgentSettings) {
        self.reconciler.executor.configure(&settings.executor);
        self.settings = settings;
    }

    pub(crate) fn report(&mut self, node_tasks: Vec<NodeTaskId>) -> Report {
        self.gpus.set_bookings(self.reconciler.gpu_bookings());
        let problem = self
            .check_disks()
            .or_else(|| self.pause_reason.clone())
            .or_else(|| self.gpus.is_stale().then(|| Node::READING_GPUS.to_owned()));
        let offer = self.reconciler.offer();
        let node = Node {
            name: self.name.clone(),
            host: self.host_name.clone(),
            filesystem: self.settings.filesystem.clone(),
            version: VERSION.to_owned(),
            work_id: self.work_id.clone(),
            boot_id: offer.boot_id,
            settings: self.settings.node.clone(),
            capabilities: offer.capabilities,
            health: self.executor_health.clone(),
            gpus: self.gpus.describe(),
            inherited_mask: self.gpus.inherited_mask(),
            has_released_gpus: self.gpus.is_released(),
            cores: offer.cores,
            memory: offer.memory,
            outputs: self.work_dir.outputs.clone(),
            problem,
        };
        Report { node, attempts: self.reconciler.reports(), node_tasks }
    }

    pub(crate) fn accepts(&self, orders: &Orders) -> bool {
        self.reconciler.accepts(orders)
    }

    pub(crate) fn apply(&mut self, mut orders: Orders) {
        self.gpus.set_released(orders.release_gpus);
        for action in self.reconciler.apply(&mut orders) {
            match action {
                Action::Begin(mut assignment) => {
                    self.add_local_details(&mut assignment);
                    self.begin(assignment);
                }
                Action::Grant(mut assignment) => {
                    self.add_local_details(&mut assignment);
                    let can_start = self.can_start(&mut assignment);
                    self.reconciler.grant(assignment, can_start);
                }
            }
        }
        for id in orders.settled {
            self.reconciler.settle(id);
        }
    }

    pub(crate) fn handle(&mut self, event: AgentEvent) {
        match event {
            AgentEvent::Notice(id, notice) => self.handle_notice(id, notice),
            AgentEvent::WatchEnded(id) => {
                self.reconciler.on_watch_ended(id);
                self.reconciler.host.launcher.keep_spare();
            }
            AgentEvent::SupervisorIdle(id, supervisor) => {
                self.reconciler.on_watch_ended(id);
                // While the attempt counts as live it may yet be told to stop, and that must not reach another job.
                if !self.reconciler.is_live(id) {
                    self.reconciler.host.launcher.take_back(*supervisor);
                }
            }
            AgentEvent::Lost(id, summary) => self.reconciler.on_lost(id, summary),
            AgentEvent::Executor(ExecutorEvent::Observed(id, observation)) => {
                self.reconciler.on_observed(id, *observation);
            }
            AgentEvent::Executor(ExecutorEvent::Health(health)) => self.executor_health = health,
            AgentEvent::LogRead(id, reading) => self.reconciler.update_report(id, |report| report.reading = reading),
            AgentEvent::FinalReportReady(id, final_report) => self.take_final_report(id, final_report),
            AgentEvent::GpusProbed(probe) => {
                self.gpus.update(probe, self.reconciler.gpu_bookings());
                self.reconciler.host.send_card_samples(|id| self.gpus.samples(id), self.settings.gpu_idle_after);
                self.release_oom_reports();
            }
            AgentEvent::GpuUnlocked(uuid, access) => self.gpus.on_unlocked(uuid, access),
            AgentEvent::FetchProgress(id, progress) => self.reconciler.on_fetch_progress(id, progress),
            AgentEvent::Fetched(assignment) => {
                self.reconciler.host.fetches.remove(&assignment.id);
                if self.reconciler.end_fetching(assignment.id) {
                    self.start_attempt(*assignment);
                }
            }
            AgentEvent::DiskCheckDue => self.is_disk_check_scheduled = false,
            AgentEvent::PauseEnded => self.pause_reason = None,
        }
    }

    /// A neighbour may have taken the memory a moment ago, so the report of a share that ran out waits for one more probe.
    fn take_final_report(&mut self, id: AttemptId, final_report: Box<FinalReport>) {
        let is_oom = final_report.cause.as_ref().is_some_and(|cause| cause.kind == FailureKind::GpuOom);
        let has_share = || self.reconciler.gpu_booking(id).is_some_and(|booking| booking.share.is_some());
        if is_oom && has_share() && self.gpus.is_probing() {
            self.oom_reports.push((id, final_report));
        } else {
            self.reconciler.update_report(id, |report| report.final_report = Some(final_report));
        }
    }

    fn release_oom_reports(&mut self) {
        for (id, mut final_report) in std::mem::take(&mut self.oom_reports) {
            let booking = self.reconciler.gpu_booking(id);
            final_report.crowded_by = booking.and_then(|booking| self.gpus.overrunning_neighbour(&booking));
            self.reconciler.update_report(id, |report| report.final_report = Some(final_report));
        }
    }

    fn handle_notice(&mut self, id: AttemptId, notice: Notice) {
        match notice {
            Notice::Declined(DeclineReason::Gpu(uuid, access, reason)) => self.gpus.on_locked(uuid, access, reason),
            Notice::Declined(DeclineReason::Node(reason)) => {
                // A cancel takes the folder from under its supervisor, which is no fault of the node.
                if self.reconciler.is_live(id) {
                    self.pause(reason);
                }
            }
            notice => {
                self.reconciler.on_notice(id, &notice);
                // Starting a spare any earlier would compete with the start of the job.
                if matches!(notice, Notice::Started | Notice::Preparing) && self.reconciler.is_live(id) {
                    self.reconciler.host.launcher.keep_spare();
                }
            }
        }
    }

    /// Returns what a node task has to know of this node.
    pub(crate) fn prepare_for(&mut self, node_task: &NodeTask) -> NodePaths {
        // An attempt whose job is pruned is on no record, so the server would never settle it.
        if let Task::Clear(deletion_order) = &node_task.task
            && !deletion_order.dry_run
        {
            for &id in deletion_order.deletions.iter().flat_map(|deletion| &deletion.attempts) {
                self.reconciler.settle_if_reported(id);
            }
        }
        NodePaths {
            logs: self.work_dir.logs(),
            outputs: self.work_dir.outputs.clone(),
            cache: self.work_dir.cache.clone(),
            tools: tool_variables(),
            busy: self.reconciler.output_dirs(),
            seen_at: SystemTime::now(),
        }
    }

    fn add_local_details(&self, assignment: &mut Assignment) {
        let local = &mut assignment.local;
        local.machine = Machine {
            host: self.host_name.clone(),
            platform: format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH),
            version: VERSION.to_owned(),
            ..Machine::default()
        };
        local.shares_filesystem = self.settings.filesystem.is_some();
        local.cache = self.work_dir.cache.join(disk::owner_folder_name(&assignment.owner));
        if assignment.spec.needs_staging() {
            local.tools = tool_variables();
        }
    }

    /// Fetches what the attempt needs from the server, if anything, and then starts it.
    fn begin(&mut self, assignment: Assignment) {
        if !Fetch::is_needed(&assignment) {
            self.start_attempt(assignment);
        } else if self.check_disks().is_some() {
            self.reconciler.hand_back(&assignment);
        } else {
            let fetch = Fetch {
                client: self.client.clone(),
                assignment: assignment.clone().into(),
                inputs_folder: outputs::inputs_folder(&self.work_dir.outputs, assignment.id),
                events: self.events.clone(),
            };
            self.reconciler.host.fetches.insert(assignment.id, tokio::spawn(fetch.run()).abort_handle());
            self.reconciler.begin_fetching(&assignment);
        }
    }

    fn start_attempt(&mut self, mut assignment: Assignment) {
        if !self.can_start(&mut assignment) {
            self.reconciler.hand_back(&assignment);
        } else if let Err(error) = self.reconciler.start(assignment) {
            self.pause(error.to_string());
        }
    }

    /// The server may have sent the assignment before it heard of what is in the way.
    fn can_start(&mut self, assignment: &mut Assignment) -> bool {
        self.gpus.resolve(assignment) && self.check_disks().is_none()
    }

    /// Describes a disk that is too full, if there is one. The loop is then woken to look again.
    fn check_disks(&mut self) -> Option<String> {
        let shortage = self.work_dir.disk_shortage(self.settings.min_free_disk?)?;
        if !self.is_disk_check_scheduled {
            self.is_disk_check_scheduled = true;
            self.events.send_after(RETRY_PAUSE, AgentEvent::DiskCheckDue);
        }
        Some(shortage)
    }

    /// Takes no work for a moment, and for as long as the disk is full.
    fn pause(&mut self, reason: String) {
        if self.pause_reason.is_none() {
            tracing::warn!("{reason}");
            let work_dir = self.work_dir.clone();
            let events = self.events.clone();
            tokio::spawn(async move {
                tokio::time::sleep(RETRY_PAUSE).await;
                while !work_dir.has_room() {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                events.send(AgentEvent::PauseEnded);
            });
        }
        self.pause_reason = Some(reason);
    }
}

/// Returns those of the agent's variables that git, installers and podman need.
fn tool_variables() -> Table {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, _)| name == "PATH" || environment::is_of_network(name) || environment::is_of_engine(name))
        .collect()
}
