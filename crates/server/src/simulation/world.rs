//! One run: a storm of requests and faults, and then a calm in which all must come to its end.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use trainyard_model::api::{JobChange, NodeChange};
use trainyard_model::job::{Job, StateName};
use trainyard_model::sync::Envelope;
use trainyard_model::{JobId, Selector};

use super::agenda::{self, Step, one_in};
use super::head::{Head, Reply};
use super::machine::Machine;
use super::node::{self, Node};
use super::users::{RESTLESS, Request};
use super::witness::Witness;
use crate::Error;
use crate::store::fickle::{Fickle, Mishap};

const STORM: usize = 400;
const MAX_CALM: usize = 20_000;

pub(super) struct World {
    database: Fickle,
    head: Option<Head>,
    nodes: Vec<Node>,
    witness: Rc<RefCell<Witness>>,
    requests: Vec<Request>,
    unanswered: BTreeSet<usize>,
    is_stormy: bool,
    /// It prints each step.
    is_told: bool,
}

#[derive(Debug)]
enum Fault {
    KillServer,
    KillAgent(usize),
    KillSupervisor(usize),
    /// Of its agent's connections.
    Reset(usize),
    PowerLoss(usize),
    Commit(Mishap),
    Jump(i64),
}

impl World {
    /// Panics if a promise is broken. Gives the jobs as they end up.
    pub(super) fn play(seed: u64, is_told: bool) -> Vec<Job> {
        agenda::begin(seed);
        let (witness, has_own) = (Rc::<RefCell<Witness>>::default(), one_in(2));
        let node = |number| Node::new(Machine::new(number, Rc::clone(&witness)), has_own && number == 0);
        let (nodes, (requests, unanswered)) = ((0..fastrand::usize(1..4)).map(node).collect(), Default::default());
        let database = Fickle::new(one_in(3));
        let mut world = Self { database, head: None, nodes, witness, requests, unanswered, is_stormy: true, is_told };
        world.take(Step::StartServer);
        (0..world.nodes.len()).for_each(|number| world.take(Step::StartAgent(number)));

        // Some seeds have few faults, so that their jobs get far, and some have one upon another.
        let (busy, faulty) = (fastrand::u32(8..40), fastrand::u32(10..150));
        for _ in 0..STORM {
            one_in(faulty).then(|| world.strike());
            if let Some(step) = (!one_in(busy)).then(agenda::next).flatten() {
                world.take(step);
            } else {
                let jobs = world.witness.borrow().jobs.len().try_into().unwrap();
                world.ask(Request::any(jobs, world.nodes.len()));
            }
        }

        world.is_stormy = false;
        world.go_on_until(|world| world.unanswered.is_empty());
        world.witness.borrow().check_submits();
        (0..world.nodes.len()).for_each(|number| world.ask(Request::Node(number, NodeChange::Resume)));
        world.change_all(Job::is_held, &JobChange::Release);
        // Before the cancels, which would make up for a stop that has gone astray.
        world.go_on_until(|world| world.jobs_that(|job| job.state().name() == StateName::Stopping).is_empty());
        world.change_all(|job| job.owner == RESTLESS, &JobChange::Cancel);
        // Those that wait for ever fill the caps on preparing jobs, and must block no other.
        world.go_on_until(|world| {
            let witness = world.witness.borrow();
            witness.jobs.values().all(|job| job.finished_at().is_some() || !witness.can_end(job))
        });
        world.change_all(|job| job.finished_at().is_none(), &JobChange::Cancel);
        world.go_on_until(|world| world.witness.borrow().is_all_over() && world.nodes.iter().all(Node::is_at_rest));
        world.witness.take().jobs.into_values().collect()
    }

    fn jobs_that(&self, is_one: fn(&Job) -> bool) -> Vec<JobId> {
        self.witness.borrow().jobs.values().filter(|job| is_one(job)).map(|job| job.id).collect()
    }

    fn change_all(&mut self, is_one: fn(&Job) -> bool, change: &JobChange) {
        self.jobs_that(is_one).into_iter().for_each(|job| self.ask(Request::Change(Selector::Id(job), change.clone())));
    }

    fn go_on_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..MAX_CALM {
            if is_done(self) {
                return;
            }
            let Some(step) = agenda::next() else { break };
            self.take(step);
        }
        let jobs = &self.witness.borrow().jobs;
        let unfinished: Vec<_> = jobs.values().filter(|job| job.finished_at().is_none()).collect();
        let restless: Vec<_> = (0..self.nodes.len()).filter(|&number| !self.nodes[number].is_at_rest()).collect();
        panic!("the nodes {restless:?} never come to rest, and these jobs to no end: {unfinished:?}");
    }

    fn tell(&self, what: &impl std::fmt::Debug) {
        #[expect(clippy::print_stderr)]
        self.is_told.then(|| eprintln!("{:?} {what:?}", agenda::now()));
    }

    fn ask(&mut self, request: Request) {
        self.tell(&request);
        self.witness.borrow_mut().is_asked(&request);
        self.unanswered.insert(self.requests.len());
        self.requests.push(request);
        self.take(Step::Resend(self.requests.len() - 1));
    }

    fn strike(&mut self) {
        let number = fastrand::usize(..self.nodes.len());
        let fault = match fastrand::u8(..20) {
            0..3 => Fault::KillServer,
            3..8 => Fault::KillAgent(number),
            8..10 => Fault::KillSupervisor(number),
            10..12 => Fault::PowerLoss(number),
            12 => Fault::Commit(Mishap::Refused),
            13..15 => Fault::Commit(Mishap::Cut { is_saved: one_in(2) }),
            15..19 => Fault::Reset(number),
            _ => Fault::Jump(fastrand::i64(-3_600_000..3_600_000)),
        };
        self.tell(&fault);
        match fault {
            Fault::KillServer => self.kill_server(),
            Fault::KillAgent(number) => self.kill_agent(number, true),
            Fault::KillSupervisor(number) => {
                let mut machine = self.nodes[number].machine.borrow_mut();
                fastrand::choice(machine.supervisors.keys().copied()).inspect(|&pid| machine.kill(pid));
            }
            Fault::PowerLoss(number) => {
                self.kill_agent(number, false);
                self.nodes[number].machine.borrow_mut().lose_power();
            }
            Fault::Reset(number) if !self.nodes[number].is_own => {
                self.nodes[number].machine.borrow().run().inspect(|&run| agenda::soon(Step::HangUp(number, run)));
            }
            Fault::Reset(_) => {}
            Fault::Commit(mishap) => self.database.doom_next_commit(mishap),
            Fault::Jump(milliseconds) => agenda::jump(milliseconds),
        }
    }

    fn kill_server(&mut self) {
        self.nodes.iter_mut().find(|node| node.is_own).and_then(Node::kill_agent);
        if let Some(head) = self.head.take() {
            head.crash().into_iter().for_each(|reply| self.pass_on(reply));
            agenda::soon(Step::StartServer);
        }
    }

    fn kill_agent(&mut self, number: usize, hangs_up: bool) {
        if self.nodes[number].is_own {
            self.kill_server();
        } else if let Some(run) = self.nodes[number].kill_agent() {
            hangs_up.then(|| agenda::soon(Step::HangUp(number, run)));
            agenda::soon(Step::StartAgent(number));
        }
    }

    fn take(&mut self, step: Step) {
        self.tell(&step);
        let own = self.nodes.iter().position(|node| node.is_own);
        match (step, &mut self.head) {
            (Step::StartServer, head) => {
                *head = Some(Head::start(&self.database, own.map(node::name)));
                own.inspect(|&own| self.take(Step::StartAgent(own)));
            }
            (Step::Serve, Some(head)) => {
                let commits = self.database.commits();
                head.serve();
                if self.database.commits() != commits {
                    let boots: Vec<_> = self.nodes.iter().map(|node| node.machine.borrow().boots).collect();
                    self.witness.borrow_mut().commits(self.database.changes(), &boots);
                }
            }
            (Step::Reply, Some(head)) => head.replies().into_iter().for_each(|reply| self.pass_on(reply)),
            (Step::HangUp(number, run), Some(head)) => {
                head.hang_up((number, run));
                agenda::soon(Step::Answer(number, run, None));
            }
            (Step::Serve | Step::Reply | Step::HangUp(..), None) => {}
            (Step::Report(number, envelope), Some(head)) => head.take_report(number, *envelope, own == Some(number)),
            (Step::Report(number, envelope), None) => self.pass_on(Reply::Orders((number, envelope.stamp.run), None)),
            (Step::Resend(number), Some(head)) => {
                head.take_request(number, self.requests[number].clone().send(number, head.server.clone()));
            }
            (Step::Resend(number), None) => agenda::after(Duration::from_secs(1), Step::Resend(number)),
            (Step::StartAgent(number), _) => self.by_agent(number, Node::start_agent),
            (Step::Answer(number, run, orders), _) => {
                let may_fail = self.is_stormy;
                self.by_agent(number, |node| node.hear(run, orders.map(|orders| *orders), may_fail));
            }
            (Step::Attend(number, run), _) => self.by_agent(number, |node| node.attend(run)),
            (Step::Retry(number, run), _) => self.by_agent(number, |node| node.retry(run)),
            (Step::Machine(number, made), _) => self.nodes[number].machine.borrow_mut().make(made),
        }
    }

    fn by_agent(&mut self, number: usize, act: impl FnOnce(&mut Node) -> Option<Envelope>) {
        if let Some(envelope) = act(&mut self.nodes[number]) {
            let (run, has_news) = (envelope.stamp.run, envelope.report.attempts.iter().any(|it| it.ending.is_some()));
            // The worst moment to die: its kernel goes on sending what it has said last.
            if self.is_stormy && has_news && !self.nodes[number].is_own && one_in(40) {
                let late = || Duration::from_millis(fastrand::u64(..2000));
                agenda::after(late(), Step::Report(number, envelope.into()));
                agenda::after(late(), Step::HangUp(number, run + 1));
                return self.kill_agent(number, true);
            }
            self.send(number, run, Step::Report(number, envelope.into()));
        }
    }

    fn pass_on(&mut self, reply: Reply) {
        match reply {
            Reply::Orders((number, run), orders) => {
                self.send(number, run, Step::Answer(number, run, orders.map(Box::new)));
            }
            Reply::Outcome(number, Ok(outcome)) => {
                self.witness.borrow_mut().is_answered(number, &self.requests[number], outcome);
                if self.is_stormy && one_in(10) {
                    agenda::soon(Step::Resend(number));
                } else {
                    self.unanswered.remove(&number);
                }
            }
            Reply::Outcome(number, Err(error)) if error.requires_rollback() || matches!(error, Error::Stopping) => {
                agenda::after(Duration::from_secs(1), Step::Resend(number));
            }
            Reply::Outcome(number, Err(_)) => drop(self.unanswered.remove(&number)),
        }
    }

    /// A message between an agent and the server. If it is dropped, the agent's request fails in the end.
    fn send(&mut self, number: usize, run: u32, message: Step) {
        if self.nodes[number].is_own {
            self.take(message);
        } else if self.is_stormy && one_in(20) {
            agenda::after(agenda::delay() * 10, Step::Answer(number, run, None));
        } else {
            (self.is_stormy && one_in(20)).then(|| agenda::after(agenda::delay() * 10, message.clone()));
            agenda::soon(message);
        }
    }
}
