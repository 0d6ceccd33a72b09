//! Knows what has really happened, and holds each start and each commit against the promises.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trainyard_model::api::{JobChange, NodeChange};
use trainyard_model::job::{AttemptPart, Ending, Exit, ExternalCause, Job, StateName, StopCause, StopReason};
use trainyard_model::node::NodeMode;
use trainyard_model::sync::Assignment;
use trainyard_model::{AttemptId, BootId, JobId, Selector};

use super::cluster::MAX_PENDING;
use super::node::{self, CARD_MEMORY, SLOTS};
use super::server::CAPS;
use super::users::{NEVER_READY, SubmitAnswer, UserRequest};
use super::{divergence, making_way, tuning};
use crate::store::NodeRecord;

#[derive(Default)]
pub(super) struct Checker {
    /// The jobs as they were last committed.
    pub(super) jobs: BTreeMap<JobId, Job>,
    attempts: BTreeMap<AttemptId, GroundTruth>,
    cluster_node: Option<usize>,
    node_count: usize,
    /// The first job of each submit that has been answered, by the number of its request.
    acknowledged: BTreeMap<usize, JobId>,
    /// The keys of each such submit, by its first job.
    keys: BTreeMap<JobId, Value>,
    pub(super) node_with_card_failures: Option<usize>,
    /// The nodes that an admin has asked to remove.
    nodes_to_remove: BTreeSet<usize>,
    /// The nodes that were removed with an attempt that they had yet to report as started.
    removed_with_unseen_attempt: BTreeSet<usize>,
}

/// What has really happened to one attempt.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent")]
struct GroundTruth {
    node: usize,
    /// The assignment that it has started with.
    started_with: Option<Assignment>,
    has_processes: bool,
    exit: Option<Exit>,
    is_record_synced: bool,
    /// Its supervisor was killed, or its host lost power.
    has_crashed: bool,
    /// Its node was removed, so it may run on, or even start, while its job goes on elsewhere.
    is_given_up: bool,
    was_ordered_to_stop: bool,
    /// Each reason for which a cluster has ended it, or one of its duplicates.
    external_causes: Vec<ExternalCause>,
    /// The cluster has left no sure trace of that reason.
    is_cause_obscured: bool,
}

/// What happens on the nodes.
impl Checker {
    pub(super) fn new(cluster_node: Option<usize>, node_count: usize) -> Self {
        Self { cluster_node, node_count, ..Self::default() }
    }

    pub(super) fn on_job_start(&mut self, node: usize, assignment: &Assignment) {
        let Assignment { id, job, .. } = assignment;
        let truth = self.truth(*id);
        assert!(truth.started_with.replace(assignment.clone()).is_none(), "attempt {id} of job {job} starts twice");
        truth.has_processes = true;
        if truth.is_given_up {
            return;
        }
        let on_record = self.jobs[job].active_lead().filter(|it| it.id == *id && !it.has_ended());
        let is_granted = |it: &AttemptPart| it.granted_at().is_some() && it.gpus() == assignment.gpus;
        assert!(on_record.is_some_and(is_granted), "attempt {id} starts without a grant: {:?}", self.jobs[job]);
        for (first, _) in assignment.spec.dependencies() {
            assert!(self.jobs[&first].state().name().has_ended_well(), "job {job} starts before job {first}");
        }
        tuning::check_start(&self.jobs[job], assignment);
        making_way::check_start(&self.jobs[job], assignment);

        let running = || self.running().map(|(_, other)| other);
        assert_eq!(running().filter(|other| other.job == *job).count(), 1, "job {job} runs twice at once");
        assert!(self.running().filter(|&(there, _)| there == node).count() <= SLOTS, "node {node} has too many jobs");
        let max_running = assignment.spec.max_running.map_or(usize::MAX, |most| most.try_into().unwrap());
        let of_sweep = running().filter(|other| other.sweep == assignment.sweep).count();
        assert!(of_sweep <= max_running, "job {job} is beyond max_running");
        for gpu in &assignment.gpus {
            let on_card = running().filter(|other| other.gpus.contains(gpu));
            let booked: u64 = on_card.map(|other| other.spec.vram.map_or(CARD_MEMORY, |share| share.0)).sum();
            assert!(booked <= CARD_MEMORY, "GPU {} is booked twice, by job {job}", gpu.uuid);
        }
    }

    /// Returns the node and the assignment of each attempt that has processes and still counts.
    fn running(&self) -> impl Iterator<Item = (usize, &Assignment)> {
        let running = self.attempts.values().filter(|truth| truth.has_processes && !truth.is_given_up);
        running.filter_map(|truth| Some((truth.node, truth.started_with.as_ref()?)))
    }

    /// The lock on a card is the last line of defence, and only an attempt that was given up unseen may need it.
    pub(super) fn on_card_lock_refusal(&self, node: usize) {
        let is_excused = self.removed_with_unseen_attempt.contains(&node);
        assert!(is_excused, "a GPU of node {node} is booked twice, but for its lock");
    }

    pub(super) fn on_job_exit(&mut self, id: AttemptId, exit: Exit) {
        let truth = &self.attempts[&id];
        let job = &self.jobs[&truth.started_with.as_ref().unwrap().job];
        let is_stop_due = truth.is_given_up || job.is_to_stop() || !truth.external_causes.is_empty();
        assert!(exit.stop != Some(StopCause::Request) || is_stop_due, "job {} is stopped for nothing", job.id);
        self.truth(id).exit = Some(exit);
    }

    pub(super) fn exit_of(&self, id: AttemptId) -> Exit {
        self.attempts[&id].exit.clone().unwrap()
    }

    pub(super) fn on_processes_gone(&mut self, id: AttemptId) {
        self.truth(id).has_processes = false;
    }

    pub(super) fn on_record_synced(&mut self, id: AttemptId) {
        self.truth(id).is_record_synced = true;
    }

    pub(super) fn on_supervisor_death(&mut self, id: AttemptId) {
        self.truth(id).has_crashed = true;
    }

    pub(super) fn on_power_loss(&mut self, node: usize) {
        for truth in self.attempts.values_mut().filter(|truth| truth.node == node) {
            truth.has_processes = false;
            truth.has_crashed = true;
        }
    }

    pub(super) fn on_external_cause(&mut self, id: AttemptId, cause: ExternalCause) {
        self.truth(id).external_causes.push(cause);
    }

    pub(super) fn on_cause_obscured(&mut self, id: AttemptId) {
        self.truth(id).is_cause_obscured = true;
    }

    fn truth(&mut self, id: AttemptId) -> &mut GroundTruth {
        self.attempts.get_mut(&id).expect("commit, then act: its node has it, and it has never been on record")
    }
}

/// What users ask and are told.
impl Checker {
    pub(super) fn on_request(&mut self, request: &UserRequest) {
        if let UserRequest::Node(number, NodeChange::Remove) = request {
            self.nodes_to_remove.insert(*number);
        }
    }

    pub(super) fn on_answer(&mut self, number: usize, request: &UserRequest, outcome: SubmitAnswer) {
        if let (Some(first), UserRequest::Submit(_, keys)) = (outcome, request) {
            self.keys.insert(first, keys.clone());
            assert!(self.jobs.contains_key(&first), "job {first} is acknowledged, and not on record");
            assert_eq!(*self.acknowledged.entry(number).or_insert(first), first, "a resent submit makes new jobs");
        }
        if let UserRequest::Change(Selector::Id(id), JobChange::Cancel) = request {
            let job = &self.jobs[id];
            let is_on_record = job.finished_at().is_some() || is_cancelling(job);
            assert!(is_on_record, "the cancel of job {id} is acknowledged, and not on record");
        }
    }

    /// This holds once every request has had its answer.
    pub(super) fn check_submits(&self) {
        let on_record: BTreeSet<_> = self.jobs.values().map(|job| job.batch.first).collect();
        assert_eq!(on_record, self.acknowledged.values().copied().collect(), "these submits differ from the answers");
    }

    /// Whether the job could end without a cancel.
    pub(super) fn can_end(&self, job: &Job) -> bool {
        let keys = &self.keys[&job.batch.first];
        let earlier = keys["after"][0].to_string().trim_matches('"').parse().ok().map(JobId);
        let fits_no_node = !keys["vram"].is_null() && self.cluster_node.is_some() && self.node_count == 1;
        let is_stuck =
            keys["wait_for"] == NEVER_READY || fits_no_node || earlier.is_some_and(|id| !self.can_end(&self.jobs[&id]));
        job.finished_at().is_some() || !is_stuck
    }

    pub(super) fn is_all_over(&self) -> bool {
        self.jobs.values().all(|job| job.finished_at().is_some()) && self.attempts.values().all(|it| !it.has_processes)
    }
}

/// What goes on record.
impl Checker {
    /// `jobs` are those that have changed, and `boot_ids` has each host's boot of this moment.
    pub(super) fn on_commit(&mut self, jobs: &[Job], nodes: &[NodeRecord], boot_ids: &[BootId]) {
        for job in jobs {
            tuning::check_change(&self.jobs, job, self.keys.get(&job.batch.first));
            making_way::check_change(&self.jobs, jobs, job, &self.keys);
            divergence::check_change(job, self.keys.get(&job.batch.first));
        }
        let suspect = nodes.iter().find(|record| !record.card_failures.is_empty());
        self.node_with_card_failures = suspect.map(|record| record.node.name.0.parse().unwrap());
        let mut granted = Vec::new();
        for job in jobs {
            let id = job.id;
            let before = self.jobs.insert(id, job.clone());
            let before = before.as_ref();
            assert!(before.is_none_or(|it| it.finished_at().is_none()), "job {id} has changed after its end");
            for attempt in job.lead_parts() {
                let number = node_of(attempt);
                let truth = self
                    .attempts
                    .entry(attempt.id)
                    .or_insert_with(|| GroundTruth { node: number, ..Default::default() });
                truth.has_crashed |= self.cluster_node != Some(number) && attempt.boot_id != boot_ids[number];
                truth.was_ordered_to_stop |= job.is_to_stop() && job.active_lead() == Some(attempt);
                let earlier = before.and_then(|it| it.lead_parts().find(|it| it.id == attempt.id));
                if attempt.granted_at().is_some() && earlier.is_none_or(|it| it.granted_at().is_none()) {
                    let is_open = |it: &NodeRecord| it.node.name == node::name(number) && it.mode == NodeMode::Open;
                    assert!(nodes.iter().any(is_open) && !job.is_held(), "job {id} is granted against an order");
                    assert!(!before.is_some_and(is_cancelling), "job {id} is granted after its cancel");
                    granted.push(id);
                }
            }
            for earlier in before.into_iter().flat_map(Job::lead_parts) {
                self.check_ending(job, earlier.id);
            }
        }
        for id in granted {
            self.check_caps(&self.jobs[&id]);
        }
        let pending = self.jobs.values().filter_map(Job::active_lead).filter(|attempt| {
            let waits = attempt.granted_at().is_some() && attempt.start().is_none() && !attempt.has_ended();
            waits && self.cluster_node == Some(node_of(attempt))
        });
        assert!(pending.count() <= MAX_PENDING, "the cluster has more than max_pending jobs waiting");
    }

    /// An earlier job that is not even preparing yet is held back only by still earlier ones, or by some that wait or
    /// leave. It could otherwise have been the one to start.
    fn check_caps(&self, granted: &Job) {
        // With priorities, ids do not give the order.
        if self.keys.values().any(|keys| !keys["priority"].is_null()) {
            return;
        }
        let own_jobs = || self.jobs.values().filter(|job| job.owner == granted.owner);
        let could_start = |job: &&Job| {
            let Some(keys) = self.keys.get(&job.batch.first) else { return false };
            let fits_every_node = keys["vram"].is_null() || self.cluster_node.is_none();
            let is_throttled = !keys["max_running"].is_null() || !keys["search"].is_null();
            let is_plain = keys["wait_for"] == "true" && !is_throttled && fits_every_node;
            let is_untouched = job.attempts().is_empty() && job.edit.is_empty() && !job.is_held();
            is_plain && is_untouched && !job.batch.is_dependent && job.is_queued()
        };
        let Some(passed) = own_jobs().find(could_start).filter(|job| job.id < granted.id) else { return };
        let mut ahead = 0;
        let mut unready = 0;
        for job in own_jobs() {
            let Some(attempt) = job.active_lead().filter(|it| it.granted_at().is_none()) else { continue };
            ahead += usize::from(job.id < passed.id || !job.edit.is_empty());
            unready += usize::from(job.is_to_stop() || !attempt.is_ready());
        }
        let is_held_back = ahead >= CAPS.of_sweep || unready >= CAPS.waiting;
        assert!(is_held_back, "a cap lets job {} pass job {}", granted.id, passed.id);
    }

    /// An attempt that is no longer among the job's has been handed back.
    fn check_ending(&mut self, job: &Job, attempt_id: AttemptId) {
        let id = job.id;
        let truth = self.attempts.get_mut(&attempt_id).unwrap();
        let attempt = job.lead_parts().find(|it| it.id == attempt_id);
        let Some(ending) = attempt.map_or(Some(&Ending::Withdrawn), |attempt| attempt.ending()) else { return };
        if matches!(ending, Ending::Lost { summary } if summary.contains("removed")) {
            assert!(self.nodes_to_remove.contains(&truth.node), "silence is not death, and job {id} is given up");
            truth.is_given_up = true;
            if attempt.is_none_or(|it| it.start().is_none()) {
                self.removed_with_unseen_attempt.insert(truth.node);
            }
        }
        if truth.is_given_up {
            return;
        }
        assert!(!truth.has_processes, "job {id} has ended on record, and runs");
        match ending {
            Ending::Exited(exit) => truth.check_exit(id, exit),
            Ending::Lost { .. } => {
                assert!(truth.has_crashed && !truth.is_record_synced, "job {id} is lost for nothing");
            }
            Ending::External(external) => {
                assert!(
                    truth.external_causes.contains(&external.cause),
                    "the cluster has not ended job {id} for that reason"
                );
                assert!(!truth.is_record_synced, "the exit record of job {id} is ignored");
            }
            _ => assert!(truth.started_with.is_none(), "job {id} has run, and the record says otherwise"),
        }
        if job.state().name() == StateName::Succeeded && job.latest_lead() == attempt {
            let is_success = |exit: &Exit| exit.status.code() == 0 && exit.stop.is_none();
            assert!(truth.exit.as_ref().is_some_and(is_success), "job {id} has succeeded only on record");
        }
    }
}

impl GroundTruth {
    /// A supervisor cannot tell a cluster's TERM from ours, so the executor has to supply the cluster's reason.
    fn check_exit(&self, job: JobId, recorded: &Exit) {
        let real = self.exit.as_ref().unwrap_or_else(|| panic!("job {job} has exited only on record"));
        let is_true_cause =
            matches!(recorded.stop, Some(StopCause::External(it)) if self.external_causes.contains(&it.cause));
        let is_true = recorded.status == real.status && (recorded.stop == real.stop || is_true_cause);
        assert!(is_true, "job {job} has the wrong exit: {recorded:?}");
        if recorded.stop == Some(StopCause::Request) {
            let is_excused = self.was_ordered_to_stop || self.is_cause_obscured || self.has_crashed;
            assert!(is_excused, "the record does not say why the cluster has stopped job {job}");
        }
    }
}

fn node_of(attempt: &AttemptPart) -> usize {
    attempt.node.0.parse().unwrap()
}

fn is_cancelling(job: &Job) -> bool {
    job.state().stop_requests().contains(StopReason::Cancel)
}
