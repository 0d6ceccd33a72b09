use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;
use trainyard_model::job::{Allowance, Event, Job, StateName};
use trainyard_model::spec::{Draft, Origin, Table};
use trainyard_model::{JobId, Timestamp};

use super::*;

fn location(dir: &TempDir) -> Location {
    Location { database: dir.path().join("queue.db"), state_dir: dir.path().into() }
}

fn fresh() -> (TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&location(&dir)).unwrap();
    (dir, store)
}

/// Adds a job, cancelled if `finished_at` is given.
fn add(store: &mut Store, owner: &str, finished_at: Option<i64>) {
    let tag = Table::from([("owner".into(), owner.into())]);
    let spec = Draft { shell: Some("true".into()), tag, ..Draft::default() }.resolve().unwrap();
    let origin = Origin { env: Table::from([("USER".into(), owner.into())]), ..Origin::default() };
    let job = Job::new(store.next_job_id(), owner.into(), Allowance::default(), Timestamp(1));
    let mut job = store.insert(job, &spec, Some(&origin), None).unwrap().job;
    if let Some(at) = finished_at {
        job.apply(Event::CancelRequested, Timestamp(at));
        store.update(&job).unwrap();
    }
}

#[test]
fn equal_environments_are_stored_once() {
    let (_dir, mut store) = fresh();
    ["ada", "bob", "ada", "ada"].into_iter().for_each(|owner| add(&mut store, owner, None));
    assert_eq!(store.rows("SELECT 1 FROM environments", [], |_| Ok(())).unwrap().len(), 2);
    assert_eq!(store.origin(JobId(4)).unwrap().unwrap().env["USER"], "ada");
}

#[test]
fn a_second_server_is_kept_out_and_a_superseded_one_commits_nothing() {
    let (dir, mut store) = fresh();
    assert!(Store::open(&location(&dir)).err().unwrap().to_string().ends_with("another program has it open"));

    store.connection.execute("UPDATE meta SET epoch = epoch + 1", []).unwrap();
    add(&mut store, "ada", None);
    assert!(matches!(store.commit(), Err(Error::Superseded)));
    store.roll_back();
    assert!(store.entry(JobId(1)).unwrap().is_none());
    assert_eq!(store.next_job_id(), JobId(1));
}

#[test]
fn migrations_apply_once_and_all_or_not_at_all() {
    let (_dir, mut store) = fresh();
    let current = u32::try_from(sqlite::MIGRATIONS.len()).unwrap();
    let version = |store: &Store| store.row("SELECT version FROM meta", [], |row| Ok(row.get::<_, u32>(0)?)).unwrap();
    let with = |later: &[&'static str]| [sqlite::MIGRATIONS, later].concat();

    assert!(sqlite::migrate(&mut store.connection, current, &with(&["CREATE TABLE a (x)", "nonsense"])).is_err());
    assert_eq!(version(&store), Some(current));
    sqlite::migrate(&mut store.connection, current, &with(&["CREATE TABLE a (x)", "DROP TABLE a"])).unwrap();
    assert_eq!(version(&store), Some(current + 2));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (dir, store) = fresh();
    store.connection.execute("UPDATE meta SET version = 99", []).unwrap();
    drop(store);
    let before = std::fs::read(location(&dir).database).unwrap();
    assert!(matches!(Store::open(&location(&dir)), Err(OpenError::Newer { found: 99, .. })));
    assert!(std::fs::read(location(&dir).database).unwrap() == before);
}

#[test]
fn recent_jobs_include_the_latest_to_finish_however_long_the_queue() {
    let (_dir, mut store) = fresh();
    for finished_at in [Some(30), Some(10), Some(20), None, None, None, None] {
        add(&mut store, "ada", finished_at);
    }
    store.commit().unwrap();
    let recent = |limit| store.recent(&Filter::default(), limit).unwrap().iter().map(|id| id.0).collect::<Vec<_>>();
    assert_eq!(recent(4), [1, 3, 4, 5]);
    assert_eq!(recent(100), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(store.count_beyond(&Filter::default(), 4).unwrap(), 3);
}

/// Counts the database's own steps, which no load on the machine can blur.
fn count_steps(store: &mut Store) -> Arc<AtomicU32> {
    let steps = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&steps);
    store.connection.progress_handler(1, Some(move || counter.fetch_add(1, Ordering::Relaxed) == u32::MAX)).unwrap();
    steps
}

#[test]
fn listing_costs_the_same_with_ten_times_the_jobs() {
    let filters = [
        Filter::default(),
        Filter { owner: Some("bob".into()), ..Filter::default() },
        Filter { states: vec![StateName::Failed], ..Filter::default() },
        Filter { tags: vec![("owner".into(), "bob".into())], ..Filter::default() },
        Filter { ids: vec![(JobId(1), JobId(5)), (JobId(9), JobId(9))], ..Filter::default() },
    ];
    let (_dir, mut store) = fresh();
    add(&mut store, "bob", Some(1));
    let steps = count_steps(&mut store);

    let [few, many] = [300, 2700].map(|more| {
        (0..more).for_each(|at| add(&mut store, "ada", (at % 2 == 0).then_some(at)));
        store.commit().unwrap();
        filters.each_ref().map(|filter| {
            steps.store(0, Ordering::Relaxed);
            store.recent(filter, 100).unwrap();
            store.count_beyond(filter, 100).unwrap();
            steps.load(Ordering::Relaxed)
        })
    });
    assert!(few.iter().zip(many).all(|(few, many)| many <= few + few / 10), "{few:?} grew to {many:?}");
}

#[test]
fn a_tag_or_range_with_many_jobs_is_listed_without_reading_them_all() {
    let (_dir, mut store) = fresh();
    (0..3000).for_each(|_| add(&mut store, "ada", None));
    add(&mut store, "bob", Some(5));
    let steps = count_steps(&mut store);
    let tagged = Filter { tags: vec![("owner".into(), "ada".into())], ..Filter::default() };
    for filter in [tagged, Filter { ids: vec![(JobId(1), JobId(3000))], ..Filter::default() }] {
        steps.store(0, Ordering::Relaxed);
        assert_eq!(store.recent(&filter, 2).unwrap(), [JobId(1), JobId(2)]);
        assert!(steps.load(Ordering::Relaxed) < 30_000, "{steps:?}");
        assert_eq!(store.count_beyond(&filter, 2).unwrap(), 2998);
    }
}
