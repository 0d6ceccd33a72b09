//! Each of these also checks the invariants after every step.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

/// A card of so many gigabytes is an instance.
const MIG: u64 = 10;

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "most changes are submits")]
enum Change {
    Submit(Request),
    Finish(Index),
    Cancel(Index),
    Wait(u64),
    /// A stranger takes so many gigabytes of a card, or leaves it.
    Occupy(Index, Index, u64),
    Break(Index, Index),
    DrainOrResume(Index),
    /// Slurm starts a pending job.
    Launch,
}

fn nodes() -> impl Strategy<Value = Vec<Node>> {
    let hosts = vec((vec(select(&[12, 12, 24, 24, MIG][..]), 0..=4), 1..7usize), 1..=3);
    (hosts, weighted(0.25, (1..3usize, 1..5usize))).prop_map(|(all, slurm)| {
        let build = |(name, (sizes, slots)): (&str, (Vec<u64>, usize))| {
            let plain = node(name, sizes.len().try_into().unwrap(), slots);
            with_cards(plain, |cards| {
                for (card, size) in cards.iter_mut().zip(sizes) {
                    card.memory_total = Some(size * G);
                    card.mig = (size == MIG).then_some(0);
                }
            })
        };
        ["a", "b", "c"]
            .into_iter()
            .zip(all)
            .map(build)
            .chain(slurm.map(|(pending, slots)| cluster(pending, slots)))
            .collect()
    })
}

fn requests() -> impl Strategy<Value = Request> {
    let amounts = (
        select(&[0, 1, 1, 1, 2, 2, 3, 4][..]),
        weighted(0.3, 2..20u64),
        select(&[1, 1, 1, 3, 8][..]),
        weighted(0.2, 8..64u64),
    );
    (amounts, weighted(0.6, 1..60u64), weighted(0.2, select(&["a", "b"][..]))).prop_map(
        |((cards, vram, cpus, memory), minutes, host)| {
            let vram = vram.filter(|_| cards > 0).map(|it| Size(it * G));
            let memory = memory.map(|it| Size(it * G));
            let request = gpus(cards).with(|it| it.needs.amounts = Amounts { gpus: cards, vram, cpus, memory });
            let request = minutes.into_iter().fold(request, Request::minutes);
            host.into_iter().fold(request, Request::at)
        },
    )
}

fn owned_requests() -> impl Strategy<Value = Request> {
    (requests(), select(&["ada", "bob", "eve"][..])).prop_map(|(request, owner)| request.by(owner))
}

fn changes() -> impl Strategy<Value = Change> {
    prop_oneof![
        8 => (owned_requests(), select(&[0, 0, 0, 1][..])).prop_map(|(request, priority)| Change::Submit(request.priority(priority))),
        3 => any::<Index>().prop_map(Change::Finish),
        1 => any::<Index>().prop_map(Change::Cancel),
        2 => (1..30u64).prop_map(Change::Wait),
        1 => (any::<Index>(), any::<Index>(), select(&[0, 4, 10][..])).prop_map(|(node, card, size)| Change::Occupy(node, card, size)),
        1 => any::<(Index, Index)>().prop_map(|(node, card)| Change::Break(node, card)),
        1 => any::<Index>().prop_map(Change::DrainOrResume),
        1 => Just(Change::Launch),
    ]
}

impl Harness {
    fn play(&mut self, change: Change) {
        let running = self.running();
        let waiting = self.waiting.keys().copied().collect::<Vec<_>>();
        let nodes = self.nodes.len();
        match change {
            Change::Submit(request) => {
                let queued = self.new_job(request);
                let job = queued.job.0;
                let would_start = self.scheduler.would_start(&queued, self.now);
                assert!(self.enqueue(queued).contains(&job) || !would_start, "`now` would have let job {job} wait");
            }
            Change::Finish(job) if !running.is_empty() => drop(self.finish(*job.get(&running))),
            Change::Cancel(job) if !waiting.is_empty() => drop(self.cancel(*job.get(&waiting))),
            Change::Wait(minutes) => drop(self.wait(minutes)),
            Change::Occupy(node, card, size) => {
                if let Some(card) = self.card(node, card) {
                    occupy(card, size);
                }
            }
            Change::Break(node, card) => {
                if let Some(card) = self.card(node, card) {
                    card.obstacle = Some(Obstacle::Broken(String::new()));
                }
            }
            Change::DrainOrResume(node) => {
                let mode = &mut self.nodes[node.index(nodes)].mode;
                *mode = if *mode == NodeMode::Open { NodeMode::Drained } else { NodeMode::Open };
            }
            Change::Launch => self.play_launch(),
            Change::Finish(_) | Change::Cancel(_) => {}
        }
        self.pass();
    }

    fn card(&mut self, node: Index, card: Index) -> Option<&mut Card> {
        match &mut Arc::make_mut(&mut node.get_mut(&mut self.nodes).node).gpus {
            Gpus::Known(cards) if !cards.is_empty() => Some(card.get_mut(cards)),
            _ => None,
        }
    }

    fn can_ever_run(&self, Request(scheduling): Request) -> bool {
        let mut empty = Self::new(self.nodes.iter().map(|state| Node::clone(&state.node)));
        empty.limit_gpus(self.scheduler.limits.gpus_per_user);
        !empty.submit(Request(scheduling)).is_empty()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_job_that_can_fit_starts_in_the_end(nodes in nodes(), limit in weighted(0.3, 1..6u32), all in vec(changes(), 0..60)) {
        let mut harness = Harness::new(nodes);
        harness.limit_gpus(limit);
        for change in all {
            harness.play(change);
        }
        for state in &mut harness.nodes {
            state.mode = NodeMode::Open;
        }
        harness.pass();
        while let Some(&job) = harness.running().first() {
            harness.finish(job);
        }
        for queued in harness.waiting.values() {
            prop_assert!(!harness.can_ever_run(Request(SchedulingSpec::clone(&queued.scheduling))), "{}", harness.why(queued.job.0));
        }
    }

    /// Half of the jobs are preemptible, and after each change one of them may save.
    #[test]
    fn preemption_comes_to_rest_and_leaves_no_job_behind(
        nodes in nodes(),
        limit in weighted(0.5, 1..6u32),
        all in vec((changes(), any::<bool>(), any::<Index>(), 5..40u64), 0..60),
    ) {
        let mut harness = Harness::new(nodes);
        harness.limit_gpus(limit);
        for (change, is_preemptible, saving, interval) in all {
            harness.play(match change {
                Change::Submit(request) if is_preemptible => Change::Submit(request.preemptible()),
                change => change,
            });
            if let running @ [_, ..] = &harness.running()[..] {
                harness.save(*saving.get(running), interval);
            }
        }
        for state in &mut harness.nodes {
            state.mode = NodeMode::Open;
        }
        harness.pass();
        while let Some(&job) = harness.running().first() {
            harness.finish(job);
        }
        for queued in harness.waiting.values() {
            prop_assert!(!harness.can_ever_run(Request(SchedulingSpec::clone(&queued.scheduling))), "{}", harness.why(queued.job.0));
        }
    }

    /// The queue never runs dry, and one job never ends.
    #[test]
    fn no_stream_of_other_jobs_starves_one(
        nodes in nodes(),
        limit in weighted(0.3, 2..6u32),
        (endless, large) in (requests(), requests()),
        mut stream in vec(owned_requests(), 1..6),
    ) {
        let mut harness = Harness::new(nodes);
        harness.limit_gpus(limit);
        let endless = harness.submit(endless.by("max").with(|it| it.span = None));
        let fits = |harness: &Harness, request: &Request| harness.scheduler.would_start(&QueuedJob { job: JobId(2), scheduling: request.0.clone().into(), step: NextStep::Start }, harness.now);
        stream.retain(|request| fits(&harness, request));
        prop_assume!(!endless.is_empty() && fits(&harness, &large));
        let mut stream = stream.into_iter().cycle();
        harness.submit_all(stream.by_ref().take(6));
        harness.submit(large);
        let job = harness.submitted;
        for _ in 0..300 {
            if !harness.waiting.contains_key(&job) {
                return Ok(());
            }
            harness.submit_all(stream.by_ref().take(10usize.saturating_sub(harness.waiting.len())));
            harness.wait(120);
            harness.running().get(1).map(|&oldest| harness.finish(oldest));
        }
        prop_assert!(false, "{}", harness.why(job));
    }

    #[test]
    fn no_borrower_delays_the_first_in_line(nodes in nodes(), all in vec((requests(), 0..10u64), 0..40)) {
        let mut harness = Harness::new(nodes);
        let mut due = BTreeMap::new();
        for (request, minutes) in all {
            harness.submit(request);
            let first = harness.waiting.keys().next();
            let kept = harness.scheduler.plan.reservations.values().filter(|kept| Some(&kept.rank.job.0) == first);
            for (job, at) in kept.filter_map(|kept| Some((kept.rank.job.0, kept.until?))) {
                due.entry(job).or_insert(at);
            }
            harness.wait(minutes);
            prop_assert!(due.iter().all(|(job, &at)| at > harness.now || !harness.waiting.contains_key(job)), "{due:?}");
        }
    }
}
