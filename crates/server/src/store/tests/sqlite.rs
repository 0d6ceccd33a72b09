//! The conformance suite on SQLite, and what its queries cost.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;
use trainyard_model::job::StateName;

use super::*;
use crate::store::sqlite::Sqlite;

fn in_folder(dir: &TempDir) -> Setup {
    setup(dir.path().join("queue.db").to_str().unwrap(), dir.path())
}

fn fresh() -> (TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    let store = open(&in_folder(&dir));
    (dir, store)
}

#[test]
fn conforms() {
    for case in conformance::CASES {
        case(&in_folder(&tempfile::tempdir().unwrap()));
    }
}

#[test]
fn a_file_of_a_newer_format_is_left_untouched() {
    let (dir, store) = fresh();
    store.database.script("UPDATE meta SET version = 99").unwrap();
    drop(store);
    let read = || std::fs::read(dir.path().join("queue.db")).unwrap();
    let before = read();
    assert!(Store::open(&in_folder(&dir)).is_err() && read() == before);
}

/// Counts the database's own steps, which no load on the machine can blur.
fn count_steps(store: &mut Store) -> Arc<AtomicU32> {
    let steps = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&steps);
    let sqlite: &mut Sqlite = (&mut *store.database as &mut dyn Any).downcast_mut().unwrap();
    sqlite.connection.progress_handler(1, Some(move || counter.fetch_add(1, Ordering::Relaxed) == u32::MAX)).unwrap();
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
        for at in 0..more {
            add(&mut store, "ada", (at % 2 == 0).then_some(at));
        }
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
    for _ in 0..3000 {
        add(&mut store, "ada", None);
    }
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

#[test]
fn a_page_of_a_range_costs_the_same_wherever_it_lies() {
    let (_dir, mut store) = fresh();
    for _ in 0..3000 {
        add(&mut store, "ada", None);
    }
    let steps = count_steps(&mut store);
    let range = Filter { ids: vec![(JobId(1), JobId(3000))], ..Filter::default() };
    for after in [0, 1500, 2990] {
        steps.store(0, Ordering::Relaxed);
        assert_eq!(store.page(&range, after.into(), 2).unwrap(), [JobId(after + 1), JobId(after + 2)]);
        assert!(steps.load(Ordering::Relaxed) < 500, "{steps:?} after {after}");
    }
}
