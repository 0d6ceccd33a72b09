//! The node as a whole: its attempts, its cards, and whether it can start anything.

use trainyard_model::api::VERSION;
use trainyard_model::errand::ErrandId;
use trainyard_model::node::Node;
use trainyard_model::sync::{Assignment, Orders, Report, Revision};
use trainyard_model::{AttemptId, BootId, NodeName};
use trainyard_supervisor::{Folder, Hindrance, Notice, host, process};

use crate::attempts::Attempts;
use crate::gpus::{Inventory, Probe};
use crate::launcher::Launcher;
use crate::{Event, Events, RETRY, Settings, WorkDir};

pub(crate) struct Agent {
    name: NodeName,
    host: String,
    work_id: String,
    boot_id: BootId,
    work_dir: WorkDir,
    attempts: Attempts,
    inventory: Inventory,
    launcher: Launcher,
    /// While this is set the server sends nothing, so that a full disk does not burn through the queue.
    trouble: Option<String>,
    revision: Revision,
    events: Events,
}

impl Agent {
    pub(crate) fn new(
        name: NodeName,
        work_id: String,
        work_dir: WorkDir,
        probe: Probe,
        events: Events,
    ) -> std::io::Result<Self> {
        let mut agent = Self {
            name,
            host: host::name()?,
            work_id,
            boot_id: process::boot_id()?.clone(),
            attempts: Attempts::found_in(work_dir.clone(), events.clone())?,
            work_dir,
            inventory: Inventory::new(events.clone()),
            launcher: Launcher::new(events.clone()),
            trouble: None,
            revision: Revision::default(),
            events,
        };
        agent.inventory.update(probe, &agent.attempts.booked_gpus());
        agent.launcher.keep_spare();
        Ok(agent)
    }

    pub(crate) fn report(&mut self, settings: &Settings, errands: Vec<ErrandId>) -> Report {
        let node = Node {
            name: self.name.clone(),
            host: self.host.clone(),
            filesystem: settings.filesystem.clone(),
            version: VERSION.to_owned(),
            work_id: self.work_id.clone(),
            boot_id: self.boot_id.clone(),
            settings: settings.node.clone(),
            gpus: self.inventory.describe(&self.attempts.booked_gpus()),
            outputs: self.work_dir.outputs.clone(),
            trouble: self.trouble.clone(),
        };
        Report { node, attempts: self.attempts.reports(), errands }
    }

    /// Not if they are older than the last, as those of a server that has been superseded are.
    pub(crate) fn heeds(&self, orders: &Orders) -> bool {
        orders.revision >= self.revision
    }

    pub(crate) fn obey(&mut self, orders: Orders) {
        self.revision = orders.revision;
        orders.stop.into_iter().for_each(|id| self.attempts.stop(id));
        orders.start.into_iter().for_each(|assignment| self.start(assignment));
        orders.missing.into_iter().for_each(|id| self.attempts.account_for(id));
        orders.settled.into_iter().for_each(|id| self.attempts.settle(id));
    }

    pub(crate) fn handle(&mut self, event: Event, settings: &Settings) {
        match event {
            Event::Notice(_, Notice::Declined(Hindrance::Gpu(uuid, reason))) => self.inventory.note_taken(uuid, reason),
            Event::Notice(id, Notice::Declined(Hindrance::Node(trouble))) => {
                // A cancel takes the folder from under its supervisor, which is no fault of the node.
                if self.attempts.is_live(id) {
                    self.pause(trouble);
                }
            }
            Event::Notice(id, notice) => {
                self.attempts.note(id, &notice);
                // Not before: starting one would compete with the start of the job.
                if notice == Notice::Started {
                    self.launcher.keep_spare();
                }
            }
            Event::WatchEnded(id) => {
                self.attempts.watch_ended(id);
                self.launcher.keep_spare();
            }
            Event::Lost(id, summary) => self.attempts.lose(id, summary),
            Event::Read(id, reading) => self.attempts.update(id, |report| report.reading = reading),
            Event::Accounted(id, account) => self.attempts.update(id, |report| report.account = Some(account)),
            Event::Probed(probe) => {
                self.inventory.update(probe, &self.attempts.booked_gpus());
                self.attempts.sample_cards(|uuid| self.inventory.sample(uuid), settings.gpu_idle_after);
            }
            Event::GpuReleased(uuid) => self.inventory.note_released(&uuid),
            Event::TroubleOver => self.trouble = None,
        }
    }

    fn start(&mut self, mut assignment: Assignment) {
        let id = assignment.id;
        if self.attempts.recall(id) {
            return;
        }
        let launched = self.inventory.resolve(&mut assignment) && self.launch(id, &assignment);
        self.attempts.take_on(&assignment, launched);
    }

    fn launch(&mut self, id: AttemptId, assignment: &Assignment) -> bool {
        let path = self.work_dir.attempt(id);
        let created =
            Folder::create(&path, assignment).map_err(|error| format!("cannot write {}: {error}", path.display()));
        let launch = |_| self.launcher.launch(id, &path).map_err(|error| format!("cannot start a supervisor: {error}"));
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
