//! Knows what has really happened, and holds what is on record and what runs against the promises.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trainyard_model::api::{JobChange, NodeChange};
use trainyard_model::job::{AttemptPart, Ending, Exit, Job, State, StateName, StopCause, StopReason};
use trainyard_model::node::Mode;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, JobId, Selector};

use super::head::CAPS;
use super::node::{self, CARD_MEMORY, SLOTS};
use super::users::{NEVER, Outcome, Request};
use crate::store::NodeRecord;

#[derive(Default)]
pub(super) struct Witness {
    /// As last committed.
    pub(super) jobs: BTreeMap<JobId, Job>,
    attempts: BTreeMap<AttemptId, Truth>,
    /// The first job of each submit that has been answered, by its request.
    acknowledged: BTreeMap<usize, JobId>,
    /// Their keys, by their first jobs.
    keys: BTreeMap<JobId, Value>,
    /// The nodes that an admin has asked to remove.
    to_remove: BTreeSet<usize>,
    /// Those of them that were removed with an attempt that they had yet to report as started.
    with_unseen: BTreeSet<usize>,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools)]
struct Truth {
    node: usize,
    /// Once it has started.
    assignment: Option<Assignment>,
    has_processes: bool,
    exit: Option<Exit>,
    is_synced: bool,
    /// Its supervisor was killed, or its host lost power.
    is_stricken: bool,
    /// Its node was removed, so it may run on, or even start, while its job goes on elsewhere.
    is_given_up: bool,
}

impl Witness {
    pub(super) fn job_starts(&mut self, node: usize, assignment: &Assignment) {
        let Assignment { id, job, .. } = assignment;
        let truth = self.attempts.get_mut(id).expect("commit, then act: it starts, and has never been on record");
        assert!(truth.assignment.replace(assignment.clone()).is_none(), "attempt {id} of job {job} starts twice");
        truth.has_processes = true;
        if truth.is_given_up {
            return;
        }
        let on_record = self.jobs[job].active_lead().filter(|it| it.id == *id && !it.has_ended());
        let is_granted = |it: &AttemptPart| it.granted_at().is_some() && it.gpus() == assignment.gpus;
        assert!(on_record.is_some_and(is_granted), "attempt {id} starts without a grant: {:?}", self.jobs[job]);
        for (first, _) in assignment.spec.dependencies() {
            assert_eq!(self.jobs[&first].state().name(), StateName::Succeeded, "job {job} starts before job {first}");
        }

        let live: Vec<_> = self.live().collect();
        let count = |is_one: &dyn Fn(usize, &Assignment) -> bool| live.iter().filter(|it| is_one(it.0, it.1)).count();
        assert_eq!(count(&|_, other| other.job == *job), 1, "job {job} runs twice at once");
        assert!(count(&|there, _| there == node) <= SLOTS, "node {node} has too many jobs");
        let most = assignment.spec.max_running.map_or(usize::MAX, |most| most.try_into().unwrap());
        assert!(count(&|_, other| other.sweep == assignment.sweep) <= most, "job {job} is beyond max_running");
        for gpu in &assignment.gpus {
            let tenants = live.iter().filter(|(_, other)| other.gpus.contains(gpu));
            let booked: u64 = tenants.map(|(_, other)| other.spec.vram.map_or(CARD_MEMORY, |share| share.0)).sum();
            assert!(booked <= CARD_MEMORY, "GPU {} is booked twice, by job {job}", gpu.uuid);
        }
    }

    fn live(&self) -> impl Iterator<Item = (usize, &Assignment)> {
        let live = self.attempts.values().filter(|truth| truth.has_processes && !truth.is_given_up);
        live.filter_map(|truth| Some((truth.node, truth.assignment.as_ref()?)))
    }

    /// It is the last line of defence, and only an attempt that was given up unseen may need it.
    pub(super) fn host_lock_steps_in(&self, node: usize) {
        assert!(self.with_unseen.contains(&node), "a GPU of node {node} is booked twice, but for its lock");
    }

    pub(super) fn job_exits(&mut self, id: AttemptId, exit: Exit) {
        let truth = &self.attempts[&id];
        let job = &self.jobs[&truth.assignment.as_ref().unwrap().job];
        let is_stop_due = truth.is_given_up || job.is_to_stop();
        assert!(exit.stop != Some(StopCause::Request) || is_stop_due, "job {} is stopped for nothing", job.id);
        self.truth(id).exit = Some(exit);
    }

    pub(super) fn exit_of(&self, id: AttemptId) -> Exit {
        self.attempts[&id].exit.clone().unwrap()
    }

    pub(super) fn processes_end(&mut self, id: AttemptId) {
        self.truth(id).has_processes = false;
    }

    pub(super) fn record_is_synced(&mut self, id: AttemptId) {
        self.truth(id).is_synced = true;
    }

    pub(super) fn supervisor_dies(&mut self, id: AttemptId) {
        self.truth(id).is_stricken = true;
    }

    pub(super) fn power_fails(&mut self, node: usize) {
        for truth in self.attempts.values_mut().filter(|truth| truth.node == node) {
            (truth.has_processes, truth.is_stricken) = (false, true);
        }
    }

    fn truth(&mut self, id: AttemptId) -> &mut Truth {
        self.attempts.get_mut(&id).expect("commit, then act: its node has it, and it has never been on record")
    }

    pub(super) fn is_asked(&mut self, request: &Request) {
        if let Request::Node(number, NodeChange::Remove) = request {
            self.to_remove.insert(*number);
        }
    }

    pub(super) fn is_answered(&mut self, number: usize, request: &Request, outcome: Outcome) {
        if let (Some(first), Request::Submit(_, keys)) = (outcome, request) {
            self.keys.insert(first, keys.clone());
            assert!(self.jobs.contains_key(&first), "job {first} is acknowledged, and not on record");
            assert_eq!(*self.acknowledged.entry(number).or_insert(first), first, "a resent submit makes new jobs");
        }
        if let Request::Change(Selector::Id(id), JobChange::Cancel) = request {
            let job = &self.jobs[id];
            let is_on_record = job.finished_at().is_some() || is_cancelled(job);
            assert!(is_on_record, "the cancel of job {id} is acknowledged, and not on record");
        }
    }

    /// `boots` has each node's boot of this moment.
    pub(super) fn commits(&mut self, (jobs, nodes): (Vec<Job>, Vec<NodeRecord>), boots: &[u32]) {
        let mut granted = Vec::new();
        for job in &jobs {
            let was = self.jobs.insert(job.id, job.clone());
            let (id, was) = (job.id, was.as_ref());
            assert!(was.is_none_or(|was| was.finished_at().is_none()), "job {id} has changed after its end");
            for attempt in job.lead_parts() {
                let number: usize = attempt.node.0.parse().unwrap();
                let truth =
                    self.attempts.entry(attempt.id).or_insert_with(|| Truth { node: number, ..Truth::default() });
                truth.is_stricken |= attempt.boot_id.0 != boots[number].to_string();
                let earlier = was.and_then(|was| was.lead_parts().find(|it| it.id == attempt.id));
                if attempt.granted_at().is_some() && earlier.is_none_or(|it| it.granted_at().is_none()) {
                    let is_open = |it: &NodeRecord| it.node.name == node::name(number) && it.mode == Mode::Open;
                    assert!(nodes.iter().any(is_open) && !job.is_held(), "job {id} is granted against an order");
                    let was_cancelled = was.is_some_and(is_cancelled);
                    assert!(!was_cancelled, "job {id} is granted after its cancel");
                    granted.push(id);
                }
            }
            was.into_iter().flat_map(Job::lead_parts).for_each(|earlier| self.check_end(job, earlier));
        }
        granted.into_iter().for_each(|id| self.check_caps(&self.jobs[&id]));
    }

    /// An earlier job that is not even preparing yet is held back only by still earlier ones, or by some that wait or
    /// leave. It could otherwise have been the one to start.
    fn check_caps(&self, granted: &Job) {
        let own = || self.jobs.values().filter(|job| job.owner == granted.owner);
        let is_free = |job: &&Job| {
            let keys = self.keys.get(&job.batch.first);
            let is_plain = keys.is_some_and(|it| it["wait_for"] == "true" && it["max_running"].is_null());
            let is_untouched = job.attempts().is_empty() && job.edit.is_empty() && !job.is_held();
            is_plain && is_untouched && !job.batch.is_dependent && job.is_queued()
        };
        let Some(passed) = own().find(is_free).filter(|job| job.id < granted.id) else { return };
        let guests = own().filter(|job| job.active_lead().is_some_and(|it| it.granted_at().is_none()));
        let (mut ahead, mut unready) = (0, 0);
        for guest in guests {
            ahead += usize::from(guest.id < passed.id || !guest.edit.is_empty());
            unready += usize::from(guest.is_to_stop() || !guest.active_lead().unwrap().is_ready());
        }
        let is_held_back = ahead >= CAPS.of_sweep || unready >= CAPS.waiting;
        assert!(is_held_back, "a cap lets job {} pass job {}", granted.id, passed.id);
    }

    /// Whether it could end without a cancel.
    pub(super) fn can_end(&self, job: &Job) -> bool {
        let keys = &self.keys[&job.batch.first];
        let earlier = keys["after"][0].to_string().trim_matches('"').parse().ok().map(JobId);
        let is_stuck = keys["wait_for"] == NEVER || earlier.is_some_and(|id| !self.can_end(&self.jobs[&id]));
        job.finished_at().is_some() || !is_stuck
    }

    fn check_end(&mut self, job: &Job, earlier: &AttemptPart) {
        let (id, truth) = (job.id, self.attempts.get_mut(&earlier.id).unwrap());
        let attempt = job.lead_parts().find(|it| it.id == earlier.id);
        let ending = attempt.map_or(Some(&Ending::Withdrawn), |attempt| attempt.ending());
        if matches!(ending, Some(Ending::Lost { summary }) if summary.contains("removed")) {
            assert!(self.to_remove.contains(&truth.node), "silence is not death, and job {id} is given up");
            truth.is_given_up = true;
            self.with_unseen.extend(attempt.is_none_or(|it| it.start().is_none()).then_some(truth.node));
        }
        match ending.filter(|_| !truth.is_given_up) {
            None => return,
            Some(Ending::Exited(exit)) => {
                let outcome = |exit: &Exit| (exit.status, exit.stop);
                assert_eq!(truth.exit.as_ref().map(outcome), Some(outcome(exit)), "job {id} has the wrong exit");
            }
            Some(Ending::Lost { .. }) => assert!(truth.is_stricken && !truth.is_synced, "job {id} is lost for nothing"),
            Some(_) => assert!(truth.assignment.is_none(), "job {id} has run, and the record says otherwise"),
        }
        assert!(!truth.has_processes, "job {id} has ended on record, and runs");
        if matches!(job.state(), State::Succeeded { .. }) && job.latest_lead() == attempt {
            let is_success = |exit: &Exit| exit.status.code() == 0 && exit.stop.is_none();
            assert!(truth.exit.as_ref().is_some_and(is_success), "job {id} has succeeded only on record");
        }
    }

    pub(super) fn is_all_over(&self) -> bool {
        self.jobs.values().all(|job| job.finished_at().is_some()) && self.attempts.values().all(|it| !it.has_processes)
    }

    /// Once every request has had its answer.
    pub(super) fn check_submits(&self) {
        let on_record: BTreeSet<_> = self.jobs.values().map(|job| job.batch.first).collect();
        assert_eq!(on_record, self.acknowledged.values().copied().collect(), "these submits differ from the answers");
    }
}

fn is_cancelled(job: &Job) -> bool {
    job.state().stop_requests().contains(StopReason::Cancel)
}
