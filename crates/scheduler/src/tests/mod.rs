//! The harness plays the server for a scheduler. It checks the invariants after each pass, by sums of its own.

mod caps;
mod invariants;
mod order;
mod placement;
mod preemption;
mod properties;

use std::collections::BTreeMap;

use trainyard_model::capabilities::{Capabilities, ExternalScheduler};
use trainyard_model::card::{Card, ForeignUse, Obstacle};
use trainyard_model::job::Loan;
use trainyard_model::node::{Gpus, Node, NodeMode, Settings};
use trainyard_model::{Amounts, Duration, GpuUuid, Needs, SchedulingSpec, Size, SubmitHost};

use super::*;

const G: u64 = 1 << 30;

fn cluster(max_pending: usize, slots: usize) -> Node {
    let external = ExternalScheduler { backend: trainyard_model::Backend::Slurm, max_pending };
    let capabilities = Capabilities { external_scheduler: Some(external), shares_cards: false, ..Default::default() };
    Node { capabilities, ..node("hpc", 0, slots) }
}

fn node(name: &str, cards: u32, slots: usize) -> Node {
    let card = |index| Card {
        index,
        uuid: Some(GpuUuid(format!("{name}-{index}"))),
        memory_total: Some(24 * G),
        ..Card::default()
    };
    Node {
        name: NodeName(name.into()),
        host: format!("{name}.lab"),
        settings: Settings { max_parallel: slots, ..Settings::default() },
        gpus: Gpus::Known((0..cards).map(card).collect()),
        cores: 8,
        memory: Size(64 * G),
        ..Node::default()
    }
}

fn with_cards(mut node: Node, change: impl FnOnce(&mut [Card])) -> Node {
    if let Gpus::Known(cards) = &mut node.gpus {
        change(cards);
    }
    node
}

/// Has another user's process hold this many gigabytes.
fn occupy(card: &mut Card, memory: u64) {
    card.foreign = (memory > 0).then(|| ForeignUse { memory: memory * G, ..ForeignUse::default() });
    card.obstacle = card.foreign.as_ref().map(|held| Obstacle::Foreign(held.to_string()));
}

#[derive(Clone, Debug)]
struct Request(SchedulingSpec);

fn gpus(gpus: u16) -> Request {
    let needs = Needs { amounts: Amounts { gpus, ..Amounts::default() }, ..Needs::default() };
    Request(SchedulingSpec { owner: "ada".into(), needs, ..SchedulingSpec::default() })
}

impl Request {
    fn with(mut self, change: impl FnOnce(&mut SchedulingSpec)) -> Self {
        change(&mut self.0);
        self
    }

    fn vram(self, gigabytes: u64) -> Self {
        self.with(|it| it.needs.amounts.vram = Some(Size(gigabytes * G)))
    }

    fn minutes(self, minutes: u64) -> Self {
        self.with(|it| it.span = Some(Duration::from_secs(minutes * 60)))
    }

    fn by(self, owner: &str) -> Self {
        self.with(|it| it.owner = owner.into())
    }

    fn priority(self, priority: i32) -> Self {
        self.with(|it| it.priority = priority)
    }

    fn preemptible(self) -> Self {
        self.with(|it| it.needs.is_preemptible = true)
    }

    fn at(self, host: &str) -> Self {
        self.with(|it| it.needs.submit_host = Some(SubmitHost { host: host.into(), filesystem: None }))
    }
}

struct Harness {
    scheduler: Scheduler,
    nodes: Vec<NodeSnapshot>,
    waiting: BTreeMap<u32, QueuedJob>,
    submitted: u32,
    /// Each job that was displaced, with the job for which.
    displaced: Vec<(u32, u32)>,
    /// The work that each job lost when it was last displaced.
    lost: BTreeMap<JobId, Duration>,
    has_preemptible_jobs: bool,
    now: Timestamp,
}

impl Harness {
    fn new(nodes: impl IntoIterator<Item = Node>) -> Self {
        let state = |node: Node| NodeSnapshot {
            node: node.into(),
            mode: NodeMode::Open,
            connected: true,
            allocations: vec![],
            preparing: vec![],
        };
        let mut harness = Self {
            scheduler: Scheduler::default(),
            nodes: nodes.into_iter().map(state).collect(),
            waiting: BTreeMap::new(),
            submitted: 0,
            displaced: Vec::new(),
            lost: BTreeMap::new(),
            has_preemptible_jobs: false,
            now: Timestamp::default(),
        };
        harness.pass();
        harness
    }

    fn limit_gpus(&mut self, gpus_per_user: Option<u32>) {
        self.scheduler.set_limits(Limits { gpus_per_user, ..Limits::default() });
    }

    /// Like most of these methods, this returns the jobs that start.
    fn submit(&mut self, request: Request) -> Vec<u32> {
        let queued = self.new_job(request);
        self.enqueue(queued)
    }

    fn submit_all(&mut self, requests: impl IntoIterator<Item = Request>) {
        for request in requests {
            self.submit(request);
        }
    }

    fn new_job(&mut self, Request(scheduling): Request) -> QueuedJob {
        self.submitted += 1;
        self.has_preemptible_jobs |= scheduling.needs.is_preemptible;
        QueuedJob { job: JobId(self.submitted), scheduling: scheduling.into(), step: NextStep::Start }
    }

    fn enqueue(&mut self, queued: QueuedJob) -> Vec<u32> {
        self.scheduler.insert(&queued);
        self.waiting.insert(queued.job.0, queued);
        self.pass()
    }

    fn cancel(&mut self, job: u32) -> Vec<u32> {
        self.scheduler.remove(&self.waiting.remove(&job).unwrap());
        self.pass()
    }

    fn finish(&mut self, job: u32) -> Vec<u32> {
        for state in &mut self.nodes {
            for allocation in state.allocations.extract_if(.., |allocation| allocation.job == Some(JobId(job))) {
                self.scheduler.charge(&state.node.name, &allocation, self.now);
            }
        }
        self.pass()
    }

    /// Jobs end at their limits meanwhile.
    fn wait(&mut self, minutes: u64) -> Vec<u32> {
        let end = self.now + Duration::from_secs(minutes * 60);
        let mut started = Vec::new();
        while let Some((until, job)) =
            self.allocations().filter_map(|it| it.until.zip(it.job)).min().filter(|it| it.0 <= end)
        {
            self.now = until;
            started.extend(self.finish(job.0));
        }
        self.now = end;
        started.extend(self.pass());
        started
    }

    fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.nodes.iter().flat_map(|node| &node.allocations)
    }

    fn alter(&mut self, job: u32, alter: impl FnOnce(&mut Allocation)) {
        let mut allocations = self.nodes.iter_mut().flat_map(|state| &mut state.allocations);
        alter(allocations.find(|allocation| allocation.job == Some(JobId(job))).unwrap());
    }

    /// The cluster starts a pending job.
    fn play_launch(&mut self) {
        let mut allocations = self.nodes.iter_mut().flat_map(|state| &mut state.allocations);
        if let Some(pending) = allocations.find(|allocation| allocation.is_pending) {
            pending.is_pending = false;
        }
    }

    fn running(&self) -> Vec<u32> {
        let mut jobs: Vec<_> = self.allocations().filter_map(|allocation| allocation.job).map(|job| job.0).collect();
        jobs.sort_unstable();
        jobs
    }

    fn why(&self, job: u32) -> String {
        let reason = self.scheduler.why(&self.waiting[&job], self.now);
        format!("{}: {}", reason.kind, reason.summary)
    }

    /// Returns the cards that a new job gets, or else its node, or why it waits.
    fn place(&mut self, request: Request) -> String {
        self.submit(request);
        let mut allocations =
            self.nodes.iter().flat_map(|state| state.allocations.iter().map(move |allocation| (state, allocation)));
        match allocations.find(|(_, allocation)| allocation.job == Some(JobId(self.submitted))) {
            Some((state, allocation)) if allocation.gpus.is_empty() => state.node.name.to_string(),
            Some((_, allocation)) => allocation.gpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            None => self.why(self.submitted),
        }
    }

    /// As the server does, it tells the scheduler all that has changed, until nothing more starts.
    fn pass(&mut self) -> Vec<u32> {
        let mut started = Vec::new();
        for _ in 0..100 {
            for state in &self.nodes {
                self.scheduler.set_node(state.clone(), self.now);
            }
            let decisions = self.scheduler.pass(self.now);
            if decisions.is_empty() {
                assert!(self.scheduler.next_pass().is_none_or(|due| due > self.now), "a pass is always due");
                self.check_waiting_jobs();
                return started;
            }
            let mut victims = Vec::new();
            for decision in decisions {
                match decision {
                    Decision::Start { job, node, gpus, loan } => {
                        self.start(job, &node, gpus.into_iter().map(|gpu| gpu.uuid).collect(), loan);
                        started.push(job.0);
                    }
                    Decision::Preempt { job, by } => {
                        let victim = self.allocations().find(|it| it.job == Some(job)).unwrap();
                        self.check_displacement(victim, &self.waiting[&by.0]);
                        self.displaced.push((job.0, by.0));
                        victims.push(job);
                    }
                    Decision::ChangeLoan(job, loan) => self.alter(job.0, |allocation| allocation.loan = loan),
                    Decision::Prepare { .. } | Decision::Recall(_) => panic!("nothing here prepares"),
                }
            }
            for job in victims {
                self.put_back(job);
            }
        }
        panic!("jobs keep displacing each other: {:?}", self.displaced.last());
    }

    fn start(&mut self, job: JobId, node: &NodeName, gpus: Vec<GpuUuid>, loan: Option<Loan>) {
        let scheduling = self.waiting.remove(&job.0).unwrap().scheduling;
        let at = self.nodes.iter().position(|it| it.node.name == *node).unwrap();
        self.check_start(&scheduling, at, &gpus);
        let is_pending = self.nodes[at].node.is_cluster();
        let until = scheduling.span.map(|span| self.now + span).filter(|_| !is_pending);
        let work = Work { lost_to_preemption: self.lost.get(&job).copied(), ..Work::default() };
        let allocation =
            Allocation { job: Some(job), scheduling, gpus, since: self.now, until, is_pending, loan, work };
        self.nodes[at].allocations.push(allocation);
    }

    /// A displaced job stops at once.
    fn put_back(&mut self, job: JobId) {
        for state in &mut self.nodes {
            let Some(allocation) = state.allocations.extract_if(.., |it| it.job == Some(job)).next() else { continue };
            self.scheduler.charge(&state.node.name, &allocation, self.now);
            self.lost.insert(job, allocation.work.saves.unsaved(self.now.since(allocation.since)));
            let mut scheduling = SchedulingSpec::clone(&allocation.scheduling);
            scheduling.needs.earlier_node = Some(state.node.name.clone());
            scheduling.needs.is_returning = allocation.loan.is_none();
            let queued = QueuedJob { job, scheduling: scheduling.into(), step: NextStep::Start };
            self.scheduler.insert(&queued);
            self.waiting.insert(job.0, queued);
        }
    }
}
