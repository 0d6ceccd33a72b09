//! With caps on preparing, jobs start as they would with none.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

const TIGHT: Caps = Caps { of_sweep: 2, of_owner: 2, waiting: 2 };
const NONE: Caps = Caps { of_sweep: 1 << 20, of_owner: 1 << 20, waiting: 1 << 20 };

/// One node, whose guests all finish their preparation before a job ends.
struct Lobby {
    scheduler: Scheduler,
    node: NodeState,
    tickets: BTreeMap<JobId, Ticket>,
    /// Those whose `wait_for` line fails.
    stuck: BTreeSet<JobId>,
    started: Vec<u32>,
    most_guests: usize,
    now: Timestamp,
}

impl Lobby {
    fn new(caps: Caps, cards: u32) -> Self {
        let Yard { mut scheduler, mut nodes, now, .. } = Yard::new([node("a", cards, 4)]);
        scheduler.set_caps(caps);
        let (tickets, stuck, started) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        Self { scheduler, node: nodes.remove(0), tickets, stuck, started, most_guests: 0, now }
    }

    /// Gives the first of the jobs.
    fn submit(&mut self, ask: &Ask, jobs: u32, is_stuck: impl Fn(u32) -> bool) -> u32 {
        let first = u32::try_from(self.tickets.len()).unwrap() + 1;
        let party = Party { sweep: (jobs > 1).then_some(JobId(first)), has_wait_for: !ask.0.has_no_wait_for };
        for place in 0..jobs {
            let ticket = Ticket { job: JobId(first + place), terms: ask.0.clone().into(), step: Step::Prepare(party) };
            self.stuck.extend(is_stuck(place).then_some(ticket.job));
            self.scheduler.insert(&ticket);
            self.tickets.insert(ticket.job, ticket);
        }
        self.settle();
        first
    }

    fn finish(&mut self, holder: usize) {
        self.node.holders.remove(holder);
        self.settle();
    }

    fn ready(&self, job: JobId) -> Ticket {
        Ticket { step: Step::Ready(self.node.node.name.clone()), ..self.tickets[&job].clone() }
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            self.scheduler.set_node(self.node.clone(), self.now);
            let decisions = self.scheduler.pass(self.now);
            if decisions.is_empty() && !self.finish_preparing() {
                return;
            }
            decisions.into_iter().for_each(|decision| self.carry_out(decision));
            self.most_guests = self.most_guests.max(self.node.guests.len());
        }
        panic!("guests come and go without end");
    }

    fn finish_preparing(&mut self) -> bool {
        let before: Vec<_> = self.node.guests.iter().map(|guest| guest.status).collect();
        for at in (0..before.len()).filter(|&at| before[at] != GuestStatus::Ready) {
            let job = self.node.guests[at].job;
            self.node.guests[at].status = if self.stuck.contains(&job) {
                GuestStatus::Waiting { is_shared: false, has_timeout: false }
            } else {
                self.scheduler.insert(&self.ready(job));
                GuestStatus::Ready
            };
        }
        self.node.guests.iter().map(|guest| guest.status).ne(before)
    }

    fn carry_out(&mut self, decision: Decision) {
        let (Decision::Start { job, .. } | Decision::Prepare { job, .. } | Decision::Recall(job)) = decision;
        let (Ticket { terms, step, .. }, since) = (self.tickets[&job].clone(), self.now);
        self.node.guests.retain(|guest| guest.job != job);
        match decision {
            Decision::Start { gpus, .. } => {
                let (gpus, until) = (gpus.into_iter().map(|gpu| gpu.uuid).collect(), terms.span.map(|it| since + it));
                self.node.holders.push(Holder { job: Some(job), terms, gpus, since, until, is_pending: false });
                self.started.push(job.0);
            }
            Decision::Prepare { .. } => {
                let (sweep, status) = (step.party().unwrap().sweep, GuestStatus::Working);
                self.node.guests.push(Guest { job, sweep, terms, since, status });
            }
            Decision::Recall(_) => {
                self.scheduler.remove(&self.ready(job));
                self.scheduler.insert(&self.tickets[&job]);
            }
        }
    }
}

fn plain(ask: Ask) -> Ask {
    ask.with(|terms| terms.has_no_wait_for = true)
}

#[test]
fn behind_full_caps_an_urgent_job_goes_first_and_one_that_fits_runs() {
    let mut lobby = Lobby::new(Caps::default(), 1);
    for _ in 0..5 {
        lobby.submit(&plain(gpus(1)), 30, |_| false);
    }
    assert_eq!(lobby.node.guests.len(), 64);
    let urgent = lobby.submit(&plain(gpus(1).priority(100)), 1, |_| false);
    let small = lobby.submit(&plain(gpus(0)), 1, |_| false);
    lobby.finish(0);
    assert_eq!(lobby.started, [1, small, urgent]);
}

#[test]
fn only_as_many_get_in_past_the_cap_as_have_room() {
    let mut lobby = Lobby::new(Caps::default(), 1);
    for _ in 0..5 {
        lobby.submit(&plain(gpus(1)), 30, |_| false);
    }
    lobby.submit(&plain(gpus(0)), 16, |_| false);
    assert_eq!((lobby.started.len(), lobby.most_guests), (4, 67));
}

#[test]
fn jobs_that_wait_for_their_line_take_turns_and_hold_up_no_other() {
    let mut lobby = Lobby::new(TIGHT, 2);
    lobby.submit(&gpus(1), 9, |place| place != 7);
    let other = lobby.submit(&plain(gpus(1)), 1, |_| false);
    assert_eq!(lobby.started, [other]);
    for _ in 0..4 {
        lobby.now = lobby.scheduler.next_pass().unwrap();
        lobby.settle();
    }
    assert_eq!((lobby.started, lobby.most_guests), (vec![other, 8], 3));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_cap_changes_which_jobs_start(
        steps in vec((0..3u16, select(&[0, 0, 0, 1, 2][..]), weighted(0.5, 2..9u32), weighted(0.5, any::<Index>())), 1..25),
    ) {
        let mut lobbies = [Lobby::new(TIGHT, 2), Lobby::new(NONE, 2)];
        for (cards, priority, sweep, ending) in steps {
            for lobby in &mut lobbies {
                lobby.submit(&plain(gpus(cards).priority(priority)), sweep.unwrap_or(1), |_| false);
                if let Some(holder) = ending.filter(|_| !lobby.node.holders.is_empty()) {
                    lobby.node.holders.sort_by_key(|holder| holder.job);
                    lobby.finish(holder.index(lobby.node.holders.len()));
                }
            }
            let [capped, free] = lobbies.each_ref().map(|lobby| lobby.started.iter().collect::<BTreeSet<_>>());
            prop_assert_eq!(capped, free);
        }
        prop_assert!(lobbies[0].most_guests <= 8);
    }
}
