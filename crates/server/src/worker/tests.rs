//! Tests of what the engine's thread does in which order. The test takes its turns for it, with a clock on which every
//! step of a read uses up a whole slice. So nothing here depends on how fast anything is.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::time::Instant;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};
use trainyard_model::JobId;
use trainyard_model::api::{JobChange, JobsQuery};
use trainyard_model::job::StateName;

use super::reads::READ_SLICE;
use super::{Clock, Server, Worker};
use crate::Error;
use crate::engine::tests::harness::{FakeAgent, OWN_NODE, START_OF_TEST, admin, open_engine, submission};
use crate::service::listing::{self, JsonPage};
use crate::store::faulty::{CommitFault, FaultyDatabase};

const HELD_JOBS: u32 = 50;

fn slow_steady_clock() -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    thread_local!(static READINGS: Cell<u32> = const { Cell::new(0) });
    *ORIGIN + READ_SLICE * READINGS.replace(READINGS.get() + 1)
}

/// All listings of a process share the permits for chunks, so a test that counts turns must not run beside another.
static ONE_TEST_AT_A_TIME: Mutex<()> = Mutex::const_new(());

struct ManualServer {
    _exclusive: MutexGuard<'static, ()>,
    database: FaultyDatabase,
    server: Server,
    worker: Worker,
}

impl ManualServer {
    /// Makes a daemon with one free card, and [`HELD_JOBS`] jobs to list.
    async fn with_held_jobs() -> Self {
        let database = FaultyDatabase::new(false);
        let engine = open_engine(&database, Some(OWN_NODE), START_OF_TEST);
        let (server, channels) = Server::new();
        let worker = Worker::new(engine, channels, Clock { wall: || START_OF_TEST, steady: slow_steady_clock });
        let mut manual = Self { _exclusive: ONE_TEST_AT_A_TIME.lock().await, database, server: server.clone(), worker };
        manual.finish(server.sync(FakeAgent::new(OWN_NODE, 1).report())).await.unwrap();
        manual.finish(submit(&server, json!({ "hold": true, "array": format!("1-{HELD_JOBS}") }))).await.unwrap();
        manual
    }

    /// Takes turns until the request has its answer.
    async fn finish<T>(&mut self, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        loop {
            if let Some(answer) = request.as_mut().now_or_never() {
                return answer;
            }
            self.worker.turn();
            tokio::task::yield_now().await;
        }
    }

    /// Takes this many turns, during which the request must stay unanswered.
    fn leave_unfinished<T>(&mut self, mut request: Pin<&mut impl Future<Output = T>>, turns: u32) {
        for _ in 0..turns {
            assert!(request.as_mut().now_or_never().is_none());
            self.worker.turn();
        }
    }
}

async fn submit(server: &Server, keys: Value) -> Result<JobId, Error> {
    server.write(|engine, now| engine.submit(submission("ada", keys), now)).await
}

fn listed_ids(page: &JsonPage) -> Vec<u64> {
    let page: Value = serde_json::from_slice(page.as_ref()).unwrap();
    page["items"].as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_job_is_submitted_and_sent_to_its_node_in_the_middle_of_a_listing() {
    let mut manual = ManualServer::with_held_jobs().await;
    let server = manual.server.clone();
    let mut orders = pin!(server.sync(FakeAgent::new(OWN_NODE, 1).report()));
    manual.leave_unfinished(orders.as_mut(), 1);
    let mut page = pin!(listing::page_as_json(&server, JobsQuery::default(), admin()));
    manual.leave_unfinished(page.as_mut(), HELD_JOBS / 2);

    let mut submitted = pin!(submit(&server, json!({})));
    manual.leave_unfinished(submitted.as_mut(), 1);
    let id = submitted.now_or_never().unwrap().unwrap();
    assert_eq!(orders.now_or_never().unwrap().unwrap().start[0].job, id);
    assert!(!manual.worker.reads.is_empty(), "the listing has ended before the submit");
    assert!(manual.worker.next_wake().is_zero(), "the thread would sleep on the rest of the listing");

    let page = manual.finish(page).await.unwrap();
    assert!(listed_ids(&page).into_iter().eq(1..=HELD_JOBS.into()));
}

#[tokio::test]
async fn a_submit_does_not_wait_for_the_reads_that_came_before_it() {
    let mut manual = ManualServer::with_held_jobs().await;
    let server = manual.server.clone();
    let mut reads: Vec<_> = (0..10).map(|_| Box::pin(server.read(|view| view.entry(JobId(1))))).collect();
    for read in &mut reads {
        assert!(read.now_or_never().is_none());
    }
    manual.worker.turn();

    let mut submitted = pin!(submit(&server, json!({})));
    manual.leave_unfinished(submitted.as_mut(), 1);
    assert!(submitted.now_or_never().is_some());
    assert_eq!(reads.iter_mut().filter_map(FutureExt::now_or_never).count(), 2, "each turn serves one slice of reads");
}

#[tokio::test]
async fn a_listing_shows_nothing_of_a_commit_that_fails_while_it_is_being_read() {
    let mut manual = ManualServer::with_held_jobs().await;
    let server = manual.server.clone();
    let queued = JobsQuery { states: vec![StateName::Queued], ..JobsQuery::default() };
    let mut page = pin!(listing::page_as_json(&server, queued, admin()));
    manual.leave_unfinished(page.as_mut(), HELD_JOBS / 2);

    let cancel = |jobs: &'static str| {
        let change = JobChange::Cancel;
        server.write(move |engine, now| engine.change_jobs(&[jobs.parse().unwrap()], &change, &admin(), now))
    };
    manual.database.fail_next_commit(CommitFault::Refused);
    assert!(manual.finish(cancel("1-50")).await.is_err());
    manual.finish(cancel("50")).await.unwrap();

    let page = manual.finish(page).await.unwrap();
    assert!(listed_ids(&page).into_iter().eq(1..HELD_JOBS.into()));
}

/// Lists queued jobs, and cancels them all right after the turn in which the listing has chosen its ids.
async fn list_queued_jobs_before_a_cancel(manual: &mut ManualServer, limit: u32) -> Vec<u64> {
    let server = manual.server.clone();
    let queued = JobsQuery { states: vec![StateName::Queued], limit: Some(limit), ..JobsQuery::default() };
    let mut page = pin!(listing::page_as_json(&server, queued, admin()));
    manual.leave_unfinished(page.as_mut(), 1);
    let all = ["1-50".parse().unwrap()];
    let cancel = server.write(move |engine, now| engine.change_jobs(&all, &JobChange::Cancel, &admin(), now));
    manual.finish(cancel).await.unwrap();
    listed_ids(&manual.finish(page).await.unwrap())
}

#[tokio::test]
async fn a_listing_reads_its_first_job_when_it_chooses_it_however_long_that_takes() {
    let mut manual = ManualServer::with_held_jobs().await;
    assert_eq!(list_queued_jobs_before_a_cancel(&mut manual, 1).await, [1]);
}

#[tokio::test]
async fn a_listing_that_fits_in_a_slice_shows_one_moment() {
    static STOPPED_AT: LazyLock<Instant> = LazyLock::new(slow_steady_clock);
    let mut manual = ManualServer::with_held_jobs().await;
    manual.worker.clock.steady = || *STOPPED_AT;
    assert_eq!(list_queued_jobs_before_a_cancel(&mut manual, 3).await, [1, 2, 3]);
}
