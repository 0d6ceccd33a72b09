//! With caps on preparing, jobs start as they would with none.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

const TIGHT: PreparationCaps = PreparationCaps { of_sweep: 2, of_owner: 2, waiting: 2 };
const NONE: PreparationCaps = PreparationCaps { of_sweep: 1 << 20, of_owner: 1 << 20, waiting: 1 << 20 };

/// One node, whose jobs all finish their preparation before a job ends.
struct PreparationHarness {
    scheduler: Scheduler,
    node: NodeSnapshot,
    queued_jobs: BTreeMap<JobId, QueuedJob>,
    /// Those whose `wait_for` line fails.
    stuck: BTreeSet<JobId>,
    started: Vec<u32>,
    most_preparing: usize,
    now: Timestamp,
}

impl PreparationHarness {
    fn new(caps: PreparationCaps, cards: u32) -> Self {
        let Harness { mut scheduler, mut nodes, now, .. } = Harness::new([node("a", cards, 4)]);
        scheduler.set_caps(caps);
        let queued_jobs = BTreeMap::new();
        let stuck = BTreeSet::new();
        let started = Vec::new();
        Self { scheduler, node: nodes.remove(0), queued_jobs, stuck, started, most_preparing: 0, now }
    }

    /// Gives the first of the jobs.
    fn submit(&mut self, request: &Request, jobs: u32, is_stuck: impl Fn(u32) -> bool) -> u32 {
        let first = u32::try_from(self.queued_jobs.len()).unwrap() + 1;
        let group =
            PreparationGroup { sweep: (jobs > 1).then_some(JobId(first)), has_wait_for: !request.0.has_no_wait_for };
        for place in 0..jobs {
            let queued = QueuedJob {
                job: JobId(first + place),
                scheduling: request.0.clone().into(),
                step: NextStep::Prepare(group),
            };
            self.stuck.extend(is_stuck(place).then_some(queued.job));
            self.scheduler.insert(&queued);
            self.queued_jobs.insert(queued.job, queued);
        }
        self.settle();
        first
    }

    fn finish(&mut self, allocation: usize) {
        self.node.allocations.remove(allocation);
        self.settle();
    }

    fn ready(&self, job: JobId) -> QueuedJob {
        QueuedJob { step: NextStep::Ready(self.node.node.name.clone()), ..self.queued_jobs[&job].clone() }
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            self.scheduler.set_node(self.node.clone(), self.now);
            let decisions = self.scheduler.pass(self.now);
            if decisions.is_empty() && !self.finish_preparing() {
                return;
            }
            for decision in decisions {
                self.carry_out(decision);
            }
            self.most_preparing = self.most_preparing.max(self.node.preparing.len());
        }
        panic!("jobs come and go without end");
    }

    fn finish_preparing(&mut self) -> bool {
        let before: Vec<_> = self.node.preparing.iter().map(|preparing_job| preparing_job.status).collect();
        for at in (0..before.len()).filter(|&at| before[at] != PreparationStatus::Ready) {
            let job = self.node.preparing[at].job;
            self.node.preparing[at].status = if self.stuck.contains(&job) {
                PreparationStatus::Waiting { is_shared: false, has_timeout: false }
            } else {
                self.scheduler.insert(&self.ready(job));
                PreparationStatus::Ready
            };
        }
        self.node.preparing.iter().map(|preparing_job| preparing_job.status).ne(before)
    }

    fn carry_out(&mut self, decision: Decision) {
        let (Decision::Start { job, .. } | Decision::Prepare { job, .. } | Decision::Recall(job)) = decision else {
            // Nothing here is preemptible, or looks at loans.
            return;
        };
        let (QueuedJob { scheduling, step, .. }, since) = (self.queued_jobs[&job].clone(), self.now);
        self.node.preparing.retain(|preparing_job| preparing_job.job != job);
        match decision {
            Decision::Start { gpus, .. } => {
                let gpus = gpus.into_iter().map(|gpu| gpu.uuid).collect();
                let until = scheduling.span.map(|it| since + it);
                self.node.allocations.push(Allocation {
                    job: Some(job),
                    scheduling,
                    gpus,
                    since,
                    until,
                    ..Allocation::default()
                });
                self.started.push(job.0);
            }
            Decision::Prepare { .. } => {
                let sweep = step.preparation_group().unwrap().sweep;
                let status = PreparationStatus::Working;
                self.node.preparing.push(PreparingJob { job, sweep, scheduling, since, status });
            }
            Decision::Preempt { .. } | Decision::ChangeLoan(..) => {}
            Decision::Recall(_) => {
                self.scheduler.remove(&self.ready(job));
                self.scheduler.insert(&self.queued_jobs[&job]);
            }
        }
    }
}

fn plain(request: Request) -> Request {
    request.with(|scheduling| scheduling.has_no_wait_for = true)
}

#[test]
fn behind_full_caps_an_urgent_job_goes_first_and_one_that_fits_runs() {
    let mut harness = PreparationHarness::new(PreparationCaps::default(), 1);
    for _ in 0..5 {
        harness.submit(&plain(gpus(1)), 30, |_| false);
    }
    assert_eq!(harness.node.preparing.len(), 64);
    let urgent = harness.submit(&plain(gpus(1).priority(100)), 1, |_| false);
    let small = harness.submit(&plain(gpus(0)), 1, |_| false);
    harness.finish(0);
    assert_eq!(harness.started, [1, small, urgent]);
}

#[test]
fn only_as_many_get_in_past_the_cap_as_have_room() {
    let mut harness = PreparationHarness::new(PreparationCaps::default(), 1);
    for _ in 0..5 {
        harness.submit(&plain(gpus(1)), 30, |_| false);
    }
    harness.submit(&plain(gpus(0)), 16, |_| false);
    assert_eq!((harness.started.len(), harness.most_preparing), (4, 67));
}

#[test]
fn jobs_that_wait_for_their_line_take_turns_and_hold_up_no_other() {
    let mut harness = PreparationHarness::new(TIGHT, 2);
    harness.submit(&gpus(1), 9, |place| place != 7);
    let other = harness.submit(&plain(gpus(1)), 1, |_| false);
    assert_eq!(harness.started, [other]);
    for _ in 0..4 {
        harness.now = harness.scheduler.next_pass().unwrap();
        harness.settle();
    }
    assert_eq!((harness.started, harness.most_preparing), (vec![other, 8], 3));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_cap_changes_which_jobs_start(
        steps in vec((0..3u16, select(&[0, 0, 0, 1, 2][..]), weighted(0.5, 2..9u32), weighted(0.5, any::<Index>())), 1..25),
    ) {
        let mut harnesses = [PreparationHarness::new(TIGHT, 2), PreparationHarness::new(NONE, 2)];
        for (cards, priority, sweep, ending) in steps {
            for harness in &mut harnesses {
                harness.submit(&plain(gpus(cards).priority(priority)), sweep.unwrap_or(1), |_| false);
                if let Some(allocation) = ending.filter(|_| !harness.node.allocations.is_empty()) {
                    harness.node.allocations.sort_by_key(|allocation| allocation.job);
                    harness.finish(allocation.index(harness.node.allocations.len()));
                }
            }
            let [capped, free] = harnesses.each_ref().map(|harness| harness.started.iter().collect::<BTreeSet<_>>());
            prop_assert_eq!(capped, free);
        }
        prop_assert!(harnesses[0].most_preparing <= 8);
    }
}
