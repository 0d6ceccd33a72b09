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
enum Happening {
    Submit(Ask),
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
                cards.iter_mut().zip(sizes).for_each(|(card, size)| {
                    (card.memory_total, card.mig) = (Some(size * G), (size == MIG).then_some(0));
                });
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

fn asks() -> impl Strategy<Value = Ask> {
    let amounts = (
        select(&[0, 1, 1, 1, 2, 2, 3, 4][..]),
        weighted(0.3, 2..20u64),
        select(&[1, 1, 1, 3, 8][..]),
        weighted(0.2, 8..64u64),
    );
    (amounts, weighted(0.6, 1..60u64), weighted(0.2, select(&["a", "b"][..]))).prop_map(
        |((cards, vram, cpus, memory), minutes, host)| {
            let (vram, memory) = (vram.filter(|_| cards > 0).map(|it| Size(it * G)), memory.map(|it| Size(it * G)));
            let ask = gpus(cards).with(|it| it.needs.amounts = Amounts { gpus: cards, vram, cpus, memory });
            let ask = minutes.into_iter().fold(ask, Ask::minutes);
            host.into_iter().fold(ask, Ask::at)
        },
    )
}

fn owned_asks() -> impl Strategy<Value = Ask> {
    (asks(), select(&["ada", "bob", "eve"][..])).prop_map(|(ask, owner)| ask.by(owner))
}

fn happenings() -> impl Strategy<Value = Happening> {
    prop_oneof![
        8 => (owned_asks(), select(&[0, 0, 0, 1][..])).prop_map(|(ask, priority)| Happening::Submit(ask.priority(priority))),
        3 => any::<Index>().prop_map(Happening::Finish),
        1 => any::<Index>().prop_map(Happening::Cancel),
        2 => (1..30u64).prop_map(Happening::Wait),
        1 => (any::<Index>(), any::<Index>(), select(&[0, 4, 10][..])).prop_map(|(node, card, size)| Happening::Occupy(node, card, size)),
        1 => any::<(Index, Index)>().prop_map(|(node, card)| Happening::Break(node, card)),
        1 => any::<Index>().prop_map(Happening::DrainOrResume),
        1 => Just(Happening::Launch),
    ]
}

impl Yard {
    fn play(&mut self, happening: Happening) {
        let (running, waiting, nodes) =
            (self.running(), self.waiting.keys().copied().collect::<Vec<_>>(), self.nodes.len());
        match happening {
            Happening::Submit(ask) => {
                let ticket = self.ticket(ask);
                let (job, would_start) = (ticket.job.0, self.scheduler.would_start(&ticket, self.now));
                assert!(self.enqueue(ticket).contains(&job) || !would_start, "`now` would have let job {job} wait");
            }
            Happening::Finish(job) if !running.is_empty() => drop(self.finish(*job.get(&running))),
            Happening::Cancel(job) if !waiting.is_empty() => drop(self.cancel(*job.get(&waiting))),
            Happening::Wait(minutes) => drop(self.wait(minutes)),
            Happening::Occupy(node, card, size) => {
                self.card(node, card).into_iter().for_each(|card| occupy(card, size));
            }
            Happening::Break(node, card) => {
                self.card(node, card)
                    .into_iter()
                    .for_each(|card| card.obstacle = Some(Obstacle::Broken(String::new())));
            }
            Happening::DrainOrResume(node) => {
                let mode = &mut self.nodes[node.index(nodes)].mode;
                *mode = if *mode == Mode::Open { Mode::Drained } else { Mode::Open };
            }
            Happening::Launch => {
                let holders = self.nodes.iter_mut().flat_map(|state| &mut state.holders);
                holders.filter(|holder| holder.is_pending).take(1).for_each(|holder| holder.is_pending = false);
            }
            Happening::Finish(_) | Happening::Cancel(_) => {}
        }
        self.pass();
    }

    fn card(&mut self, node: Index, card: Index) -> Option<&mut Card> {
        match &mut Arc::make_mut(&mut node.get_mut(&mut self.nodes).node).gpus {
            Gpus::Known(cards) if !cards.is_empty() => Some(card.get_mut(cards)),
            _ => None,
        }
    }

    fn can_ever_run(&self, Ask(terms): Ask) -> bool {
        let mut empty = Self::new(self.nodes.iter().map(|state| Node::clone(&state.node)));
        empty.scheduler.set_gpus_per_user(self.scheduler.gpus_per_user);
        !empty.submit(Ask(terms)).is_empty()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_job_that_can_fit_starts_in_the_end(nodes in nodes(), limit in weighted(0.3, 1..6u32), all in vec(happenings(), 0..60)) {
        let mut yard = Yard::new(nodes);
        yard.scheduler.set_gpus_per_user(limit);
        all.into_iter().for_each(|happening| yard.play(happening));
        yard.nodes.iter_mut().for_each(|state| state.mode = Mode::Open);
        yard.pass();
        while let Some(&job) = yard.running().first() {
            yard.finish(job);
        }
        for ticket in yard.waiting.values() {
            prop_assert!(!yard.can_ever_run(Ask(Terms::clone(&ticket.terms))), "{}", yard.why(ticket.job.0));
        }
    }

    /// The queue never runs dry, and one job never ends.
    #[test]
    fn no_stream_of_other_jobs_starves_one(
        nodes in nodes(),
        limit in weighted(0.3, 2..6u32),
        (endless, large) in (asks(), asks()),
        mut stream in vec(owned_asks(), 1..6),
    ) {
        let mut yard = Yard::new(nodes);
        yard.scheduler.set_gpus_per_user(limit);
        let endless = yard.submit(endless.by("max").with(|it| it.span = None));
        let fits = |yard: &Yard, ask: &Ask| yard.scheduler.would_start(&Ticket { job: JobId(2), terms: ask.0.clone().into(), step: Step::Start }, yard.now);
        stream.retain(|ask| fits(&yard, ask));
        prop_assume!(!endless.is_empty() && fits(&yard, &large));
        let mut stream = stream.into_iter().cycle();
        yard.submit_all(stream.by_ref().take(6));
        yard.submit(large);
        let job = yard.submitted;
        for _ in 0..300 {
            if !yard.waiting.contains_key(&job) {
                return Ok(());
            }
            yard.submit_all(stream.by_ref().take(10usize.saturating_sub(yard.waiting.len())));
            yard.wait(120);
            yard.running().get(1).map(|&oldest| yard.finish(oldest));
        }
        prop_assert!(false, "{}", yard.why(job));
    }

    #[test]
    fn no_borrower_delays_the_first_in_line(nodes in nodes(), all in vec((asks(), 0..10u64), 0..40)) {
        let (mut yard, mut due) = (Yard::new(nodes), BTreeMap::new());
        for (ask, minutes) in all {
            yard.submit(ask);
            let first = yard.waiting.keys().next();
            let kept = yard.scheduler.plan.reservations.values().filter(|kept| Some(&kept.rank.job.0) == first);
            for (job, at) in kept.filter_map(|kept| Some((kept.rank.job.0, kept.until?))) {
                due.entry(job).or_insert(at);
            }
            yard.wait(minutes);
            prop_assert!(due.iter().all(|(job, &at)| at > yard.now || !yard.waiting.contains_key(job)), "{due:?}");
        }
    }
}
