use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trainyard_model::node::{Card, Gpus, Mode, Node, Obstacle, Settings};
use trainyard_model::{BootId, GpuUuid, JobId, Label, Needs, NodeName, Site, Size};

use super::*;

fn node(name: &str, cards: u32, slots: usize) -> Node {
    let card = |index| Card { index, uuid: Some(GpuUuid(format!("{name}-{index}"))), ..Card::default() };
    Node {
        name: NodeName(name.into()),
        host: format!("{name}.lab"),
        filesystem: None,
        version: String::new(),
        work_id: String::new(),
        boot_id: BootId("boot".into()),
        settings: Settings { labels: BTreeSet::new(), gpus: None, max_parallel: slots, foreign_vram: Size(0) },
        gpus: Gpus::Known((0..cards).map(card).collect()),
        outputs: "/".into(),
        trouble: None,
    }
}

fn from(host: &str, gpus: u16) -> Needs {
    Needs { gpus, site: Some(Site { host: host.into(), filesystem: None }), ..Needs::default() }
}

fn with_obstacle(mut node: Node, index: usize, obstacle: Obstacle) -> Node {
    if let Gpus::Known(cards) = &mut node.gpus {
        cards[index].obstacle = Some(obstacle);
    }
    node
}

struct Yard<'a> {
    queue: Queue,
    nodes: Vec<NodeState<'a>>,
    waiting: Vec<Ticket>,
    submitted: u32,
}

impl<'a> Yard<'a> {
    fn new(nodes: &'a [Node]) -> Self {
        let nodes =
            nodes.iter().map(|node| NodeState { node, mode: Mode::Open, connected: true, holders: vec![] }).collect();
        Self { queue: Queue::default(), nodes, waiting: vec![], submitted: 0 }
    }

    /// Returns the jobs that start.
    fn submit(&mut self, gpus: u16, priority: i32) -> Vec<u32> {
        self.submit_needs(Needs { gpus, ..Needs::default() }, priority)
    }

    fn submit_needs(&mut self, needs: Needs, priority: i32) -> Vec<u32> {
        self.submitted += 1;
        let ticket = Ticket { job: JobId(self.submitted), priority, needs: needs.into() };
        self.queue.insert(&ticket);
        self.waiting.push(ticket);
        self.pass()
    }

    fn finish(&mut self, job: u32) -> Vec<u32> {
        for node in &mut self.nodes {
            node.holders.retain(|holder| holder.job != Some(JobId(job)));
        }
        self.pass()
    }

    fn running(&self) -> Vec<u32> {
        self.nodes.iter().flat_map(|node| &node.holders).filter_map(|holder| holder.job).map(|job| job.0).collect()
    }

    fn why(&self, job: u32) -> String {
        let ticket = self.waiting.iter().find(|ticket| ticket.job.0 == job).unwrap();
        let reason = why(ticket, &self.queue, &self.nodes);
        format!("{}: {}", reason.kind, reason.summary)
    }

    fn pass(&mut self) -> Vec<u32> {
        let placements = schedule(&mut self.queue, &mut self.nodes);
        for placement in &placements {
            let at = self.waiting.iter().position(|ticket| ticket.job == placement.job).unwrap();
            assert_eq!(placement.gpus.len(), usize::from(self.waiting.remove(at).needs.gpus));
        }
        self.check();
        placements.iter().map(|placement| placement.job.0).collect()
    }

    fn check(&self) {
        assert_eq!(self.queue.len(), self.waiting.len());
        for node in &self.nodes {
            let booked: Vec<_> = node.holders.iter().flat_map(|holder| &holder.gpus).collect();
            assert_eq!(booked.len(), booked.iter().collect::<BTreeSet<_>>().len(), "a card is booked twice");
            assert!(node.holders.len() <= node.node.settings.max_parallel);
        }
        let fits = |Ticket { needs, .. }: &&Ticket| {
            eligible::eligible(needs, &self.nodes).iter().flatten().any(|&at| self.nodes[at].fits(needs.gpus))
        };
        for ticket in self.waiting.iter().filter(fits) {
            let ahead = self.waiting.iter().any(|other| other.rank() < ticket.rank() && other.needs.gpus > 0);
            assert!(ticket.needs.gpus > 0 && ahead, "job {} fits, and nothing is kept for another", ticket.job);
        }
    }

    /// Where a job with these needs starts, or why it waits.
    fn place(&mut self, needs: Needs) -> String {
        self.submit_needs(needs, 0);
        let has_it = |node: &&NodeState<'_>| node.holders.iter().any(|it| it.job == Some(JobId(self.submitted)));
        self.nodes.iter().find(has_it).map_or_else(|| self.why(self.submitted), |node| node.node.name.to_string())
    }
}

#[test]
fn a_job_from_a_shell_runs_on_its_host_or_on_one_with_the_same_filesystem() {
    let on_nfs = |name| Node { filesystem: Some("nfs".into()), ..node(name, 1, 8) };
    let nodes = [node("a", 1, 8), on_nfs("b"), on_nfs("c")];
    let mut yard = Yard::new(&nodes);
    assert_eq!(["c.lab", "c", "a"].map(|host| yard.place(from(host, 1))), ["b", "c", "a"]);
    assert!(yard.place(from("laptop", 0)).starts_with("no_node: it needs its folder and environment on laptop"));
    let login = Some(Site { host: "login".into(), filesystem: Some("nfs".into()) });
    assert_eq!(yard.place(Needs { site: login, ..Needs::default() }), "b");
}

#[test]
fn labels_and_a_name_narrow_the_nodes() {
    let mut nodes = [node("a", 0, 8), node("b", 0, 8)];
    nodes[1].settings.labels = [Label("a100".into()), Label("ssd".into())].into();
    let mut yard = Yard::new(&nodes);
    let mut place = |labels: &[&str], node: Option<&str>| {
        let (labels, node) = (labels.iter().map(|&it| Label(it.into())).collect(), node.map(|it| NodeName(it.into())));
        yard.place(Needs { labels, node, ..Needs::default() })
    };
    assert_eq!([place(&["a100"], None), place(&[], Some("b")), place(&[], None)], ["b", "b", "a"]);
    assert_eq!(place(&["a100", "ib"], None), "no_node: it requires the labels a100, ib, which no node has");
    assert_eq!(place(&[], Some("c")), "no_node: there is no node c");
}

#[test]
fn a_later_attempt_stays_with_its_output_folder_unless_that_node_is_stopped_or_removed() {
    let nodes = [node("a", 0, 8), node("b", 0, 8)];
    let cases = [
        (Mode::Open, true, "b"),
        (Mode::Open, false, "node: b is unreachable; the job stays with its output folder there"),
        (Mode::Drained, true, "node: b is drained"),
        (Mode::Stopped, true, "a"),
        (Mode::Removed, false, "a"),
    ];
    for (mode, connected, expected) in cases {
        let mut yard = Yard::new(&nodes);
        (yard.nodes[1].mode, yard.nodes[1].connected) = (mode, connected);
        let outcome = yard.place(Needs { earlier_node: Some(NodeName("b".into())), ..Needs::default() });
        assert!(outcome.starts_with(expected), "{outcome}");
    }
}

#[test]
fn jobs_that_are_bound_to_different_hosts_are_each_first_in_line() {
    let nodes = [node("a", 2, 8), node("b", 2, 8)];
    let mut yard = Yard::new(&nodes);
    for (host, gpus) in [("a", 1), ("b", 1), ("a", 2), ("b", 2)] {
        yard.place(from(host, gpus));
    }
    assert!(yard.place(from("b", 1)).starts_with("reserved: on b: the free GPUs are kept for job 4"));
}

#[test]
fn higher_priority_goes_first_and_equals_go_by_id() {
    let nodes = [node("a", 1, 8)];
    let mut yard = Yard::new(&nodes);
    for priority in [0, 0, 5, -1, 5] {
        yard.submit(1, priority);
    }
    assert_eq!([1, 3, 5, 2].map(|job| yard.finish(job)), [[3], [5], [2], [4]]);
}

#[test]
fn gpus_are_kept_for_the_first_in_line_while_cpu_jobs_pass() {
    let nodes = [node("a", 2, 8)];
    let mut yard = Yard::new(&nodes);
    assert_eq!([1, 2, 1, 0].map(|gpus| yard.submit(gpus, 0)), [vec![1], vec![], vec![], vec![4]]);
    assert_eq!(yard.why(2), "gpus: needs 2 GPUs, 1 free: GPU 0 runs job 1");
    assert_eq!(yard.why(3), "reserved: the free GPUs are kept for job 2, which is first in line and needs 2 GPUs");
    assert_eq!(yard.finish(1), [2]);
    assert_eq!(yard.finish(2), [3]);
}

#[test]
fn a_reservation_holds_one_node_only() {
    let nodes = [node("a", 2, 8), node("b", 1, 8)];
    let mut yard = Yard::new(&nodes);
    assert_eq!([1, 1, 2, 1].map(|gpus| yard.submit(gpus, 0)), [vec![1], vec![2], vec![], vec![]]);
    assert_eq!(yard.finish(1), [4]);
}

#[test]
fn no_card_is_kept_for_a_job_that_needs_a_broken_one() {
    let nodes = [with_obstacle(node("a", 2, 8), 0, Obstacle::Broken("fell off the bus".into()))];
    let mut yard = Yard::new(&nodes);
    assert_eq!([2, 1].map(|gpus| yard.submit(gpus, 0)), [vec![], vec![2]]);
    assert_eq!(yard.why(1), "gpus: needs 2 GPUs, 0 free: GPU 0 is set aside (fell off the bus); GPU 1 runs job 2");
}

#[test]
fn a_reason_names_what_is_really_short() {
    let cases = [
        (node("a", 1, 1), "slots: no free slot: 1 job running, and max_parallel is 1"),
        (node("a", 0, 8), "gpus: needs 1 GPU, but a has 0; a job with --gpus 0 would run"),
        (
            with_obstacle(node("a", 1, 8), 0, Obstacle::Foreign("pid 7".into())),
            "gpus: needs 1 GPU, 0 free: GPU 0 is in use (pid 7)",
        ),
        (
            Node { gpus: Gpus::Unknown("the driver hangs".into()), ..node("a", 0, 8) },
            "driver: needs 1 GPU, but the driver hangs; a job with --gpus 0 would run",
        ),
        (Node { trouble: Some("disk full".into()), ..node("a", 1, 8) }, "node: a can start nothing: disk full"),
    ];
    for (node, expected) in cases {
        let nodes = [node];
        let mut yard = Yard::new(&nodes);
        yard.submit(0, 0);
        yard.submit(1, 0);
        assert_eq!(yard.why(2), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_job_starts_in_the_end(
        slots in 1..6usize,
        steps in prop::collection::vec((0..=4u16, -1..=1i32, prop::option::of(any::<prop::sample::Index>())), 0..60),
    ) {
        let nodes = [node("a", 4, slots), node("b", 2, slots)];
        let mut yard = Yard::new(&nodes);
        for (gpus, priority, finish) in steps {
            yard.submit(gpus, priority);
            if let Some(index) = finish {
                yard.finish(*index.get(&yard.running()));
            }
        }
        while let Some(&job) = yard.running().first() {
            yard.finish(job);
        }
        prop_assert!(yard.queue.is_empty());
    }

    #[test]
    fn a_stream_of_small_jobs_does_not_starve_a_large_one(slots in 1..8usize, small in prop::collection::vec(0..=1u16, 20)) {
        let nodes = [node("a", 4, slots)];
        let mut yard = Yard::new(&nodes);
        (0..4).for_each(|_| drop(yard.submit(1, 0)));
        yard.submit(4, 0);
        for (oldest, gpus) in (1..=4).zip(small.chunks(5)) {
            gpus.iter().for_each(|&gpus| drop(yard.submit(gpus, 0)));
            yard.finish(oldest);
        }
        prop_assert!(yard.running().contains(&5));
    }
}
