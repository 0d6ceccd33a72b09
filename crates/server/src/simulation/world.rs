//! One run: a phase of random requests and faults, and then one without, in which everything must come to its end.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use trainyard_model::api::{JobChange, NodeChange};
use trainyard_model::job::{Job, StateName};
use trainyard_model::sync::Envelope;
use trainyard_model::{JobId, Selector};

use super::checker::Checker;
use super::cluster::SimCluster;
use super::machine::SimMachine;
use super::node::{self, SimNode};
use super::server::{SimReply, SimServer};
use super::timeline::{self, Step, one_in};
use super::users::{ENDLESS_USER, UserRequest};
use super::{divergence, making_way, tuning};
use crate::Error;
use crate::store::faulty::{CommitFault, FaultyDatabase};

const STORM_STEPS: usize = 400;
/// A cluster takes seconds for what a host does at once, so its phase of faults is this many times as long, and as much sparser.
const CLUSTER_SLOWDOWN: u32 = 3;
const MAX_COMPLETION_STEPS: usize = 20_000;

pub(super) struct World {
    database: FaultyDatabase,
    server: Option<SimServer>,
    nodes: Vec<SimNode>,
    checker: Rc<RefCell<Checker>>,
    requests: Vec<UserRequest>,
    /// The numbers of the requests that have yet to be answered.
    unanswered: BTreeSet<usize>,
    injects_faults: bool,
    prints_steps: bool,
}

#[derive(Debug)]
enum Fault {
    KillServer,
    KillAgent(usize),
    KillSupervisor(usize),
    ResetConnections(usize),
    PowerLoss(usize),
    ControllerOutage(usize),
    FailCommit(CommitFault),
    ClockJump(i64),
}

/// In every third run, node 0 is a cluster. The others draw no number for that, so old seeds play as they always have.
pub(super) fn has_cluster(seed: u64) -> bool {
    seed % 3 == 1
}

/// In every fifth run, users also submit searches and sweeps with goals and budgets, and jobs with `stop_on`.
pub(super) fn has_tuning(seed: u64) -> bool {
    matches!(seed % 10, 2 | 6)
}

/// In a quarter of the runs, jobs also save checkpoints, are displaced and requeued, and fail of their cards.
pub(super) fn has_making_way(seed: u64) -> bool {
    matches!(seed % 20, 1 | 2 | 5 | 12 | 19)
}

/// The course of a run.
impl World {
    /// Panics if a promise is broken. Returns the jobs as they end up.
    pub(super) fn play(seed: u64, prints_steps: bool) -> Vec<Job> {
        timeline::reset(seed);
        let mut world = Self::new(has_cluster(seed), prints_steps);
        world.take_step(Step::StartServer);
        for number in 0..world.nodes.len() {
            world.take_step(Step::StartAgent(number));
        }
        world.run_with_faults(if has_cluster(seed) { CLUSTER_SLOWDOWN } else { 1 }, seed);
        world.run_to_completion();
        world.checker.take().jobs.into_values().collect()
    }

    fn new(has_cluster: bool, prints_steps: bool) -> Self {
        let has_daemon = one_in(2);
        let node_count = fastrand::usize(1..4);
        let checker = Rc::new(RefCell::new(Checker::new(has_cluster.then_some(0), node_count)));
        let node = |number| {
            let cluster = (has_cluster && number == 0).then(SimCluster::new);
            SimNode::new(SimMachine::new(number, cluster, Rc::clone(&checker)), has_daemon && number == 0)
        };
        Self {
            nodes: (0..node_count).map(node).collect(),
            database: FaultyDatabase::new(one_in(3)),
            server: None,
            checker,
            requests: Vec::new(),
            unanswered: BTreeSet::new(),
            injects_faults: true,
            prints_steps,
        }
    }

    fn run_with_faults(&mut self, slowdown: u32, seed: u64) {
        // Some seeds have few faults, so that their jobs get far, and some have one upon another.
        let steps_per_request = fastrand::u32(8..40) * slowdown;
        let steps_per_fault = fastrand::u32(10..150);
        for _ in 0..STORM_STEPS * slowdown as usize {
            if one_in(steps_per_fault) {
                self.inject_fault();
            }
            if !one_in(steps_per_request)
                && let Some(step) = timeline::next()
            {
                self.take_step(step);
            } else {
                let jobs = self.checker.borrow().jobs.len().try_into().unwrap();
                let mut request = UserRequest::random(jobs, self.nodes.len());
                if let (UserRequest::Submit(_, keys), true) = (&mut request, has_tuning(seed)) {
                    tuning::add_random_keys(keys);
                    divergence::add_key(keys, jobs);
                }
                if has_making_way(seed) {
                    making_way::vary(&mut request);
                }
                self.request(request);
            }
        }
        self.injects_faults = false;
    }

    fn run_to_completion(&mut self) {
        self.run_until(|world| world.unanswered.is_empty());
        self.checker.borrow().check_submits();
        for number in 0..self.nodes.len() {
            self.request(UserRequest::Node(number, NodeChange::Resume));
        }
        self.change_jobs(Job::is_held, &JobChange::Release);
        // This comes before the cancels, which would make up for a stop that was lost.
        self.run_until(|world| world.jobs_where(|job| job.state().name() == StateName::Stopping).is_empty());
        self.change_jobs(|job| job.owner == ENDLESS_USER, &JobChange::Cancel);
        // The jobs that wait for ever fill the caps on preparing jobs, and must block no other.
        let is_done = |world: &Self| {
            let checker = world.checker.borrow();
            checker.jobs.values().all(|job| job.finished_at().is_some() || !checker.can_end(job))
        };
        while !is_done(self) {
            // An admin takes back each card that is set aside.
            let suspect = |world: &Self| world.checker.borrow().node_with_card_failures;
            self.run_until(|world| is_done(world) || (suspect(world).is_some() && world.unanswered.is_empty()));
            if let Some(number) = suspect(self) {
                self.request(UserRequest::Node(number, NodeChange::Resume));
            }
        }
        self.change_jobs(|job| job.finished_at().is_none(), &JobChange::Cancel);
        self.run_until(|world| world.checker.borrow().is_all_over() && world.nodes.iter().all(SimNode::is_at_rest));
    }

    fn jobs_where(&self, is_wanted: fn(&Job) -> bool) -> Vec<JobId> {
        self.checker.borrow().jobs.values().filter(|job| is_wanted(job)).map(|job| job.id).collect()
    }

    fn change_jobs(&mut self, is_wanted: fn(&Job) -> bool, change: &JobChange) {
        for job in self.jobs_where(is_wanted) {
            self.request(UserRequest::Change(Selector::Id(job), change.clone()));
        }
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..MAX_COMPLETION_STEPS {
            if is_done(self) {
                return;
            }
            let Some(step) = timeline::next() else { break };
            self.take_step(step);
        }
        let jobs = &self.checker.borrow().jobs;
        let unfinished: Vec<_> = jobs.values().filter(|job| job.finished_at().is_none()).collect();
        let busy: Vec<_> = (0..self.nodes.len()).filter(|&number| !self.nodes[number].is_at_rest()).collect();
        panic!("the nodes {busy:?} never come to rest, and these jobs to no end: {unfinished:?}");
    }

    #[expect(clippy::print_stderr)]
    fn print(&self, what: &impl std::fmt::Debug) {
        if self.prints_steps {
            eprintln!("{:?} {what:?}", timeline::now());
        }
    }

    fn request(&mut self, request: UserRequest) {
        self.print(&request);
        self.checker.borrow_mut().on_request(&request);
        let number = self.requests.len();
        self.unanswered.insert(number);
        self.requests.push(request);
        self.take_step(Step::SendRequest(number));
    }
}

/// Faults.
impl World {
    fn inject_fault(&mut self) {
        let number = fastrand::usize(..self.nodes.len());
        let is_cluster = self.nodes[number].machine.borrow().cluster.is_some();
        let fault = match fastrand::u8(..20) {
            _ if is_cluster && one_in(10) => Fault::ControllerOutage(number),
            0..3 => Fault::KillServer,
            3..8 => Fault::KillAgent(number),
            8..10 => Fault::KillSupervisor(number),
            10..12 => Fault::PowerLoss(number),
            12 => Fault::FailCommit(CommitFault::Refused),
            13..15 => Fault::FailCommit(CommitFault::Cut { is_saved: one_in(2) }),
            15..19 => Fault::ResetConnections(number),
            _ => Fault::ClockJump(fastrand::i64(-3_600_000..3_600_000)),
        };
        self.print(&fault);
        match fault {
            Fault::KillServer => self.kill_server(),
            Fault::KillAgent(number) => self.kill_agent(number, true),
            Fault::KillSupervisor(number) => {
                let mut machine = self.nodes[number].machine.borrow_mut();
                if let Some(pid) = fastrand::choice(machine.supervisors.keys().copied()) {
                    machine.kill_supervisor(pid);
                }
            }
            Fault::PowerLoss(number) => {
                self.kill_agent(number, false);
                self.nodes[number].machine.borrow_mut().lose_power();
            }
            Fault::ControllerOutage(number) => self.nodes[number].machine.borrow_mut().lose_controller(),
            Fault::ResetConnections(number) => {
                let node = &self.nodes[number];
                if !node.is_in_daemon
                    && let Some(run) = node.machine.borrow().agent_run()
                {
                    timeline::soon(Step::HangUp { node: number, run });
                }
            }
            Fault::FailCommit(commit_fault) => self.database.fail_next_commit(commit_fault),
            Fault::ClockJump(milliseconds) => timeline::shift_wall_clock(milliseconds),
        }
    }

    fn kill_server(&mut self) {
        if let Some(number) = self.daemon_node() {
            self.nodes[number].kill_agent();
        }
        if let Some(server) = self.server.take() {
            for reply in server.crash() {
                self.deliver(reply);
            }
            timeline::soon(Step::StartServer);
        }
    }

    fn kill_agent(&mut self, number: usize, closes_connections: bool) {
        if self.nodes[number].is_in_daemon {
            self.kill_server();
        } else if let Some(run) = self.nodes[number].kill_agent() {
            if closes_connections {
                timeline::soon(Step::HangUp { node: number, run });
            }
            timeline::soon(Step::StartAgent(number));
        }
    }
}

/// Steps, and the network.
impl World {
    fn daemon_node(&self) -> Option<usize> {
        self.nodes.iter().position(|node| node.is_in_daemon)
    }

    fn take_step(&mut self, step: Step) {
        self.print(&step);
        let daemon_node = self.daemon_node();
        match (step, &mut self.server) {
            (Step::StartServer, server) => {
                *server = Some(SimServer::start(&self.database, daemon_node.map(node::name)));
                if let Some(number) = daemon_node {
                    self.take_step(Step::StartAgent(number));
                }
            }
            (Step::Serve, Some(server)) => {
                let commits = self.database.commits();
                server.serve();
                if self.database.commits() != commits {
                    let boot_ids: Vec<_> = self.nodes.iter().map(|node| node.machine.borrow().boot_id()).collect();
                    let (jobs, nodes) = self.database.changes();
                    self.checker.borrow_mut().on_commit(&jobs, &nodes, &boot_ids);
                }
            }
            (Step::SendReplies, Some(server)) => {
                for reply in server.take_replies() {
                    self.deliver(reply);
                }
            }
            (Step::HangUp { node, run }, Some(server)) => {
                server.hang_up((node, run));
                timeline::soon(Step::Answer { node, run, orders: None });
            }
            (Step::Serve | Step::SendReplies | Step::HangUp { .. }, None) => {}
            (Step::Report(node, envelope), Some(server)) => {
                server.take_report(node, *envelope, daemon_node == Some(node));
            }
            (Step::Report(node, envelope), None) => self.deliver(SimReply::Orders((node, envelope.stamp.run), None)),
            (Step::SendRequest(number), Some(server)) => {
                server.take_request(number, self.requests[number].clone().send(number, server.handle.clone()));
            }
            (Step::SendRequest(number), None) => timeline::after(Duration::from_secs(1), Step::SendRequest(number)),
            (Step::StartAgent(node), _) => self.run_agent(node, SimNode::start_agent),
            (Step::Answer { node, run, orders }, _) => {
                let may_refuse = self.injects_faults;
                self.run_agent(node, |it| it.on_answer(run, orders.map(|orders| *orders), may_refuse));
            }
            (Step::HandleEvent { node, run }, _) => self.run_agent(node, |it| it.handle_event(run)),
            (Step::RetrySync { node, run }, _) => self.run_agent(node, |it| it.retry_sync(run)),
            (Step::PollTracker { node, run }, _) => self.nodes[node].poll_tracker(run),
            (Step::Machine(node, step), _) => self.nodes[node].machine.borrow_mut().take_step(step),
        }
    }

    /// Gives an agent a turn, and sends the report that follows.
    fn run_agent(&mut self, node: usize, turn: impl FnOnce(&mut SimNode) -> Option<Envelope>) {
        let Some(envelope) = turn(&mut self.nodes[node]) else { return };
        let run = envelope.stamp.run;
        let has_ending = envelope.report.attempts.iter().any(|attempt| attempt.ending.is_some());
        let report = Step::Report(node, envelope.into());
        // This is the worst moment to die: the kernel goes on sending what the agent has said last.
        if self.injects_faults && has_ending && !self.nodes[node].is_in_daemon && one_in(40) {
            timeline::after(timeline::up_to_seconds(2), report);
            timeline::after(timeline::up_to_seconds(2), Step::HangUp { node, run: run + 1 });
            self.kill_agent(node, true);
        } else {
            self.send(node, run, report);
        }
    }

    fn deliver(&mut self, reply: SimReply) {
        match reply {
            SimReply::Orders((node, run), orders) => {
                self.send(node, run, Step::Answer { node, run, orders: orders.map(Box::new) });
            }
            SimReply::Outcome(number, Ok(outcome)) => {
                self.checker.borrow_mut().on_answer(number, &self.requests[number], outcome);
                // The answer may not reach the user, who then asks again.
                if self.injects_faults && one_in(10) {
                    timeline::soon(Step::SendRequest(number));
                } else {
                    self.unanswered.remove(&number);
                }
            }
            SimReply::Outcome(number, Err(error)) if error.requires_rollback() || matches!(error, Error::Stopping) => {
                timeline::after(Duration::from_secs(1), Step::SendRequest(number));
            }
            SimReply::Outcome(number, Err(_)) => {
                self.unanswered.remove(&number);
            }
        }
    }

    /// Sends a message between an agent and the server. If it is dropped, the agent's request fails in the end.
    fn send(&mut self, node: usize, run: u32, message: Step) {
        if self.nodes[node].is_in_daemon {
            self.take_step(message);
        } else if self.injects_faults && one_in(20) {
            timeline::after(timeline::delay() * 10, Step::Answer { node, run, orders: None });
        } else {
            if self.injects_faults && one_in(20) {
                timeline::after(timeline::delay() * 10, message.clone());
            }
            timeline::soon(message);
        }
    }
}
