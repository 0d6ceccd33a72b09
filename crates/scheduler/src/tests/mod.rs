//! A yard is a scheduler with its surroundings. It checks the invariants after each pass, by sums of its own.

mod caps;
mod invariants;
mod order;
mod placement;
mod properties;

use std::collections::BTreeMap;

use trainyard_model::capabilities::{Capabilities, ExternalScheduler};
use trainyard_model::card::{Card, ForeignUse, Obstacle};
use trainyard_model::node::{Gpus, Mode, Node, Settings};
use trainyard_model::{Amounts, Duration, GpuUuid, Needs, Site, Size, Terms};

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

/// A stranger holds so many gigabytes.
fn occupy(card: &mut Card, memory: u64) {
    card.foreign = (memory > 0).then(|| ForeignUse { memory: memory * G, ..ForeignUse::default() });
    card.obstacle = card.foreign.as_ref().map(|held| Obstacle::Foreign(held.to_string()));
}

#[derive(Clone, Debug)]
struct Ask(Terms);

fn gpus(gpus: u16) -> Ask {
    let needs = Needs { amounts: Amounts { gpus, ..Amounts::default() }, ..Needs::default() };
    Ask(Terms { owner: "ada".into(), needs, ..Terms::default() })
}

impl Ask {
    fn with(mut self, change: impl FnOnce(&mut Terms)) -> Self {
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

    fn at(self, host: &str) -> Self {
        self.with(|it| it.needs.site = Some(Site { host: host.into(), filesystem: None }))
    }
}

struct Yard {
    scheduler: Scheduler,
    nodes: Vec<NodeState>,
    waiting: BTreeMap<u32, Ticket>,
    submitted: u32,
    now: Timestamp,
}

impl Yard {
    fn new(nodes: impl IntoIterator<Item = Node>) -> Self {
        let state = |node: Node| NodeState {
            node: node.into(),
            mode: Mode::Open,
            connected: true,
            holders: vec![],
            guests: vec![],
        };
        let (scheduler, waiting, submitted, now) = Default::default();
        let mut yard = Self { scheduler, nodes: nodes.into_iter().map(state).collect(), waiting, submitted, now };
        yard.pass();
        yard
    }

    /// Like most of these, it gives the jobs that start.
    fn submit(&mut self, ask: Ask) -> Vec<u32> {
        let ticket = self.ticket(ask);
        self.enqueue(ticket)
    }

    fn submit_all(&mut self, asks: impl IntoIterator<Item = Ask>) {
        asks.into_iter().for_each(|ask| drop(self.submit(ask)));
    }

    fn ticket(&mut self, Ask(terms): Ask) -> Ticket {
        self.submitted += 1;
        Ticket { job: JobId(self.submitted), terms: terms.into(), step: Step::Start }
    }

    fn enqueue(&mut self, ticket: Ticket) -> Vec<u32> {
        self.scheduler.insert(&ticket);
        self.waiting.insert(ticket.job.0, ticket);
        self.pass()
    }

    fn cancel(&mut self, job: u32) -> Vec<u32> {
        self.scheduler.remove(&self.waiting.remove(&job).unwrap());
        self.pass()
    }

    fn finish(&mut self, job: u32) -> Vec<u32> {
        for state in &mut self.nodes {
            for holder in state.holders.extract_if(.., |holder| holder.job == Some(JobId(job))) {
                self.scheduler.charge(&state.node.name, &holder, self.now);
            }
        }
        self.pass()
    }

    /// Jobs end at their limits meanwhile.
    fn wait(&mut self, minutes: u64) -> Vec<u32> {
        let (end, mut started) = (self.now + Duration::from_secs(minutes * 60), Vec::new());
        while let Some((until, job)) =
            self.holders().filter_map(|it| it.until.zip(it.job)).min().filter(|it| it.0 <= end)
        {
            self.now = until;
            started.extend(self.finish(job.0));
        }
        self.now = end;
        started.extend(self.pass());
        started
    }

    fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.nodes.iter().flat_map(|node| &node.holders)
    }

    fn running(&self) -> Vec<u32> {
        let mut jobs: Vec<_> = self.holders().filter_map(|holder| holder.job).map(|job| job.0).collect();
        jobs.sort_unstable();
        jobs
    }

    fn why(&self, job: u32) -> String {
        let reason = self.scheduler.why(&self.waiting[&job], self.now);
        format!("{}: {}", reason.kind, reason.summary)
    }

    /// The cards that a new job gets, or else its node, or why it waits.
    fn place(&mut self, ask: Ask) -> String {
        self.submit(ask);
        let mut holders = self.nodes.iter().flat_map(|state| state.holders.iter().map(move |holder| (state, holder)));
        match holders.find(|(_, holder)| holder.job == Some(JobId(self.submitted))) {
            Some((state, holder)) if holder.gpus.is_empty() => state.node.name.to_string(),
            Some((_, holder)) => holder.gpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            None => self.why(self.submitted),
        }
    }

    /// As the server does, it tells the scheduler all that has changed, until nothing more starts.
    fn pass(&mut self) -> Vec<u32> {
        let mut started = Vec::new();
        loop {
            self.nodes.iter().for_each(|state| self.scheduler.set_node(state.clone(), self.now));
            let decisions = self.scheduler.pass(self.now);
            if decisions.is_empty() {
                self.check_waiting_jobs();
                return started;
            }
            for decision in decisions {
                let Decision::Start { job, node, gpus } = decision else { panic!("nothing here prepares") };
                let (terms, at) = (
                    self.waiting.remove(&job.0).unwrap().terms,
                    self.nodes.iter().position(|it| it.node.name == node).unwrap(),
                );
                let gpus: Vec<_> = gpus.into_iter().map(|gpu| gpu.uuid).collect();
                self.check_start(&terms, at, &gpus);
                let until = terms.span.map(|span| self.now + span);
                let is_pending = self.nodes[at].node.is_cluster();
                let until = until.filter(|_| !is_pending);
                self.nodes[at].holders.push(Holder { job: Some(job), terms, gpus, since: self.now, until, is_pending });
                started.push(job.0);
            }
        }
    }
}
