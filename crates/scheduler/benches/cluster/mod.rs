//! Nodes of eight cards, and a scheduler that is told of them as the server tells it.

use std::collections::HashMap;
use std::sync::Arc;

use trainyard_model::card::{Card, Link};
use trainyard_model::node::{Gpus, Node, NodeMode, Settings};
use trainyard_model::{GpuUuid, JobId, NodeName, SchedulingSpec, Size, Timestamp};
use trainyard_scheduler::{Allocation, Decision, NextStep, NodeSnapshot, QueuedJob, Scheduler, Work};

pub(crate) struct Cluster {
    pub(crate) scheduler: Scheduler,
    pub(crate) nodes: HashMap<NodeName, NodeSnapshot>,
    pub(crate) waiting: HashMap<JobId, QueuedJob>,
    pub(crate) placed: HashMap<JobId, NodeName>,
    /// The jobs that passes have displaced, for the caller to take and to finish.
    pub(crate) displaced: Vec<JobId>,
}

fn node(number: usize) -> Node {
    let card = |index: u32| Card {
        index,
        uuid: Some(GpuUuid(format!("GPU-{number:032}-{index}"))),
        memory_total: Some(80 << 30),
        links: (0..8).map(|other| if other / 4 == index / 4 { Link::Direct } else { Link::System }).collect(),
        ..Card::default()
    };
    Node {
        name: NodeName(format!("node{number:04}")),
        settings: Settings { max_parallel: 64, ..Settings::default() },
        gpus: Gpus::Known((0..8).map(card).collect()),
        cores: 64,
        memory: Size(1 << 40),
        ..Node::default()
    }
}

impl Cluster {
    pub(crate) fn new(nodes: usize) -> Self {
        let state = |node: Node| NodeSnapshot {
            node: node.into(),
            mode: NodeMode::Open,
            connected: true,
            allocations: vec![],
            preparing: vec![],
        };
        let mut scheduler = Scheduler::default();
        let states = (0..nodes).map(node).map(state).collect::<Vec<_>>();
        for state in &states {
            scheduler.set_node(state.clone(), Timestamp(0));
        }
        let nodes = states.into_iter().map(|state| (state.node.name.clone(), state)).collect();
        Self { scheduler, nodes, waiting: HashMap::new(), placed: HashMap::new(), displaced: Vec::new() }
    }

    pub(crate) fn submit(&mut self, job: JobId, scheduling: SchedulingSpec) {
        let queued = QueuedJob { job, scheduling: Arc::new(scheduling), step: NextStep::Start };
        self.scheduler.insert(&queued);
        self.waiting.insert(job, queued);
    }

    pub(crate) fn finish(&mut self, job: JobId, now: Timestamp) {
        let state = self.nodes.get_mut(&self.placed.remove(&job).unwrap()).unwrap();
        let allocation = state.allocations.extract_if(.., |allocation| allocation.job == Some(job)).next().unwrap();
        self.scheduler.charge(&state.node.name, &allocation, now);
        self.scheduler.set_node(state.clone(), now);
    }

    /// Changes what is known of a job that runs.
    pub(crate) fn alter(&mut self, job: JobId, now: Timestamp, alter: impl FnOnce(&mut Allocation)) {
        let Some(state) = self.placed.get(&job).and_then(|node| self.nodes.get_mut(node)) else { return };
        alter(state.allocations.iter_mut().find(|allocation| allocation.job == Some(job)).unwrap());
        self.scheduler.set_node(state.clone(), now);
    }

    /// Gives the jobs that start.
    pub(crate) fn pass(&mut self, now: Timestamp) -> Vec<JobId> {
        let mut started = Vec::new();
        for decision in self.scheduler.pass(now) {
            match decision {
                Decision::Start { job, node, gpus, loan } => {
                    let scheduling = self.waiting.remove(&job).unwrap().scheduling;
                    let state = self.nodes.get_mut(&node).unwrap();
                    state.allocations.push(Allocation {
                        job: Some(job),
                        gpus: gpus.into_iter().map(|gpu| gpu.uuid).collect(),
                        since: now,
                        until: scheduling.span.map(|span| now + span),
                        is_pending: false,
                        scheduling,
                        loan,
                        work: Work::default(),
                    });
                    self.scheduler.set_node(state.clone(), now);
                    self.placed.insert(job, node);
                    started.push(job);
                }
                Decision::Preempt { job, .. } => {
                    self.alter(job, now, |allocation| allocation.work.stop_requested_at = Some(now));
                    self.displaced.push(job);
                }
                Decision::ChangeLoan(job, loan) => self.alter(job, now, |allocation| allocation.loan = loan),
                Decision::Prepare { .. } | Decision::Recall(_) => unreachable!("nothing here prepares"),
            }
        }
        started
    }
}
