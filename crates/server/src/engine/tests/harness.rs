//! A whole queue without threads, processes or real time.
//!
//! Each action of a test is committed and then played out: the agents obey their orders and report, until nothing is
//! left to do. The invariants are checked after every commit.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{Changed, Detail, Job, JobChange, JobsQuery, NodeChange, Why};
use trainyard_model::event::{Event, EventRun};
use trainyard_model::job::{ExitStatus, StateName};
use trainyard_model::spec::{Draft, Edit, FieldErrors, Provenance};
use trainyard_model::sync::{AttemptReport, Stamp};
use trainyard_model::{Duration, JobId, Limits, NodeName, Timestamp};

pub(crate) use super::fake_agent::FakeAgent;
use super::fake_agent::{CARD_MEMORY, record_exit};
use crate::engine::views::{self, NodeOrders};
use crate::engine::{Engine, EngineView, SubmitCommand};
use crate::store::faulty::FaultyDatabase;
use crate::{Address, Error, Setup};

pub(crate) const START_OF_TEST: Timestamp = Timestamp(1_800_000_000_000);
/// The name of a standalone daemon's own node.
pub(crate) const OWN_NODE: &str = "box";

pub(crate) fn admin() -> Caller {
    Caller::local("root", Role::Admin)
}

pub(super) fn user(name: &str) -> Caller {
    Caller::local(name, Role::User)
}

/// Makes the submit of a shell line with the given keys.
pub(crate) fn submission(owner: &str, mut keys: Value) -> SubmitCommand {
    if keys["shell"].is_null() {
        keys["shell"] = json!("true");
    }
    let mut errors = FieldErrors::default();
    let draft = Draft::read(serde_json::from_value(keys).unwrap(), &mut errors);
    SubmitCommand { by: user(owner), draft, origin: None, provenance: Provenance::default(), once: None, errors }
}

pub(crate) fn open_engine(database: &FaultyDatabase, own_node: Option<&str>, now: Timestamp) -> Engine {
    let setup = Setup {
        database: Address::Sqlite("memory".into()),
        state_dir: "/".into(),
        has_waited: false,
        own_node: own_node.map(node_name),
        limits: Limits::default(),
    };
    Engine::new(database.open(), &setup, now).unwrap()
}

pub(super) fn node_name(name: &str) -> NodeName {
    NodeName(name.to_owned())
}

#[track_caller]
pub(super) fn assert_contains(text: &impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

pub(super) struct TestQueue {
    pub(super) database: FaultyDatabase,
    pub(super) engine: Engine,
    pub(super) now: Timestamp,
    /// The events of all commits.
    pub(super) events: Vec<Event>,
    own_node: Option<&'static str>,
    agents: BTreeMap<NodeName, FakeAgent>,
}

impl TestQueue {
    /// Makes a server that has no node yet.
    pub(super) fn server() -> Self {
        Self::new(None)
    }

    /// Makes a daemon whose own host has this many cards.
    pub(super) fn standalone(gpus: u32) -> Self {
        let mut queue = Self::new(Some(OWN_NODE));
        queue.agents.insert(node_name(OWN_NODE), FakeAgent::new(OWN_NODE, gpus));
        queue.sync(OWN_NODE);
        queue
    }

    fn new(own_node: Option<&'static str>) -> Self {
        let database = FaultyDatabase::new(true);
        let engine = open_engine(&database, own_node, START_OF_TEST);
        let mut queue =
            Self { database, engine, now: START_OF_TEST, events: Vec::new(), own_node, agents: BTreeMap::new() };
        queue.play_out();
        queue
    }

    pub(super) fn join(&mut self, name: &str, gpus: u32) {
        let mut agent = FakeAgent::new(name, gpus);
        agent.stamp = Some(Stamp { run: 1, start_ticks: 1, sequence: 0 });
        self.agents.insert(node_name(name), agent);
        self.sync(name);
    }

    /// Replaces the engine by one that knows only what is committed. The agents and their jobs go on.
    pub(super) fn restart(&mut self) {
        self.engine = open_engine(&self.database, self.own_node, self.now);
        for agent in self.agents.values() {
            self.engine.take_report(agent.report(), agent.stamp, self.now).unwrap();
        }
        self.play_out();
    }

    /// Lets time pass. The engine gets a turn only when it has asked to be woken, so a missing wake-up shows.
    pub(super) fn advance(&mut self, time: &str) {
        let end = self.now + time.parse::<Duration>().unwrap();
        while let Some(sleep) = self.engine.next_wake(self.now)
            && self.now + sleep.into() <= end
        {
            self.now = self.now + sleep.into();
            self.play_out();
        }
        self.now = end;
    }

    /// Runs a command, and plays out what follows from it.
    pub(super) fn command<T>(&mut self, command: impl FnOnce(&mut Engine, Timestamp) -> T) -> T {
        let result = command(&mut self.engine, self.now);
        self.play_out();
        result
    }

    pub(super) fn try_submit(&mut self, owner: &str, keys: Value) -> Result<u32, Error> {
        self.command(|engine, now| engine.submit(submission(owner, keys), now)).map(|id| id.0)
    }

    /// Submits as `ada`, and returns the id of the first job.
    #[track_caller]
    pub(super) fn submit(&mut self, keys: Value) -> u32 {
        self.try_submit("ada", keys).unwrap()
    }

    /// Submits a job that has to start at once.
    #[track_caller]
    pub(super) fn start(&mut self, keys: Value) -> u32 {
        let id = self.submit(keys);
        assert_eq!(self.job(id).state, StateName::Running, "{:?}", self.job(id).waiting);
        id
    }

    /// Has a running job exit with this code.
    #[track_caller]
    pub(super) fn exit(&mut self, id: u32, code: i32) {
        let now = self.now;
        self.alter_attempt(id, |report| record_exit(report, ExitStatus::Code(code), None, now));
    }

    /// Changes what a running job's node says of it.
    #[track_caller]
    pub(super) fn alter_attempt(&mut self, id: u32, alter: impl FnOnce(&mut AttemptReport)) {
        let node = self.node_of(id);
        self.alter_agent(&node, |agent| alter(agent.running(JobId(id)).unwrap()));
    }

    pub(super) fn alter_agent(&mut self, name: &str, alter: impl FnOnce(&mut FakeAgent)) {
        alter(self.agents.get_mut(&node_name(name)).unwrap());
        self.sync(name);
    }

    /// The node's report arrives, and the answer to it does not.
    pub(super) fn alter_agent_and_disconnect(&mut self, name: &str, alter: impl FnOnce(&mut FakeAgent)) {
        let agent = self.agents.get_mut(&node_name(name)).unwrap();
        alter(agent);
        self.engine.take_report(agent.report(), agent.stamp, self.now).unwrap();
        self.disconnect(name);
    }

    /// Sends the node's report. This also brings a node back in touch.
    pub(super) fn sync(&mut self, name: &str) {
        let agent = &self.agents[&node_name(name)];
        self.engine.take_report(agent.report(), agent.stamp, self.now).unwrap();
        self.play_out();
    }

    pub(super) fn disconnect(&mut self, name: &str) {
        self.command(|engine, _| engine.disconnect_node(&node_name(name)));
    }

    pub(super) fn try_change(&mut self, jobs: &str, change: &JobChange, by: &Caller) -> Result<Vec<Changed>, Error> {
        self.command(|engine, now| engine.change_jobs(&[jobs.parse().unwrap()], change, by, now))
    }

    #[track_caller]
    pub(super) fn change(&mut self, jobs: &str, change: &JobChange) {
        self.try_change(jobs, change, &admin()).unwrap();
    }

    pub(super) fn try_edit(&mut self, jobs: &str, keys: Value) -> Result<Vec<Changed>, Error> {
        let edit = JobChange::Edit(Edit(serde_json::from_value(keys).unwrap()));
        self.try_change(jobs, &edit, &user("ada"))
    }

    #[track_caller]
    pub(super) fn change_node(&mut self, name: &str, change: NodeChange) {
        self.command(|engine, now| engine.change_node(&node_name(name), change, &admin(), now)).unwrap();
    }

    pub(super) fn view(&self) -> EngineView<'_> {
        self.engine.view(self.now)
    }

    #[track_caller]
    pub(super) fn job(&self, id: u32) -> Job {
        views::job(self.view(), JobId(id), &admin(), Detail::Whole).unwrap()
    }

    /// Returns the state, the kind of failure if there is one, and the exit code, as in `failed exit 9`.
    pub(super) fn outcome(&self, id: u32) -> String {
        let job = self.job(id);
        let failure = job.failure.map(|failure| format!(" {}", failure.kind)).unwrap_or_default();
        format!("{}{failure} {}", job.state, json!(job.latest.exit_code))
    }

    #[track_caller]
    pub(super) fn node_of(&self, id: u32) -> String {
        self.job(id).latest.node.unwrap().0
    }

    /// Asserts that the job's reason to wait contains `part`, and returns the kind of that reason.
    #[track_caller]
    pub(super) fn waiting(&self, id: u32, part: &str) -> String {
        let reason = self.job(id).waiting.unwrap();
        assert_contains(&reason.summary, part);
        reason.kind.to_string()
    }

    pub(super) fn why(&self, id: u32) -> Why {
        let (why, scheduler) = views::why(self.view(), JobId(id), &admin()).unwrap();
        Why { estimated_start: scheduler.and_then(|copy| copy.estimate_start(JobId(id), self.now)), ..why }
    }

    /// Returns the jobs in any of `states`, or all jobs if that is empty.
    pub(super) fn ids(&self, states: &[StateName]) -> Vec<u32> {
        let query = JobsQuery { states: states.to_vec(), ..JobsQuery::default() };
        views::choose_jobs(self.view(), &query, &admin()).unwrap().items.into_iter().map(|id| id.0).collect()
    }

    pub(super) fn running(&self) -> Vec<u32> {
        self.ids(&[StateName::Running])
    }

    /// Commits, and lets the agents obey and report until none has anything to do. As in the real server, an agent
    /// hears only of the commits that name its node as changed.
    fn play_out(&mut self) {
        for _ in 0..100 {
            let changes = self.engine.schedule_and_commit(self.now).unwrap();
            self.events.extend(changes.events.iter().flat_map(EventRun::events));
            self.check_invariants();

            let mut reporters = Vec::new();
            for name in changes.nodes {
                let is_connected = self.engine.nodes.require(&name).unwrap().is_connected();
                let NodeOrders { orders, has_changes } = views::orders(self.view(), &name).unwrap();
                if is_connected && has_changes {
                    self.agents.get_mut(&name).unwrap().apply_orders(orders, self.now);
                    reporters.push(name);
                }
            }
            if reporters.is_empty() {
                return;
            }
            for name in reporters {
                let agent = &self.agents[&name];
                self.engine.take_report(agent.report(), agent.stamp, self.now).unwrap();
            }
        }
        panic!("the server and its agents never come to rest");
    }

    fn check_invariants(&self) {
        let mut stored = Vec::new();
        let collect = |entry| {
            stored.push(entry);
            Ok(())
        };
        self.engine.store.for_each_unfinished(collect).unwrap();
        stored.sort_by_key(|entry| entry.job.id);
        let (queued, active): (Vec<_>, Vec<_>) = stored.into_iter().partition(|entry| entry.job.is_queued());
        assert!(self.engine.jobs.active().eq(&active), "the active jobs in memory differ from the stored ones");
        assert_eq!(self.engine.jobs.queued_count(), queued.len());
        for entry in &queued {
            assert!(self.job(entry.job.id.0).waiting.is_some(), "job {} waits for no reason", entry.job.id);
        }

        let mut booked = BTreeMap::<_, u64>::new();
        for entry in &active {
            let attempt = entry.job.active_lead().unwrap();
            for gpu in attempt.gpus().iter().filter(|_| !attempt.has_ended()) {
                *booked.entry(&gpu.uuid).or_default() +=
                    entry.scheduling.needs.amounts.vram.map_or(CARD_MEMORY, |share| share.0);
            }
        }
        assert!(booked.values().all(|&bytes| bytes <= CARD_MEMORY), "a card is booked twice: {booked:?}");

        assert!(self.events.array_windows().all(|[a, b]| a.id < b.id), "an event's id is used twice");
        assert_eq!(self.view().last_event(), self.engine.store.last_event().unwrap());
        assert_ne!(self.engine.next_wake(self.now), Some(std::time::Duration::ZERO), "a commit has left work undone");
    }
}
