//! What every database must do. Each case gets an empty one.

use trainyard_model::access::Role;
use trainyard_model::api::TokenInfo;
use trainyard_model::content::{DataName, DataRef, DataSet, Digest, Tree};
use trainyard_model::job::{AttemptPart, StopReason};
use trainyard_model::node::{Gpus, Node, NodeMode, Overrides, Settings};
use trainyard_model::prune::{Part, PendingDeletion};
use trainyard_model::{AttemptId, BootId, NodeName, Selector, Size, TokenName};

use super::*;
use crate::store::database::migrate;

pub(super) const CASES: [fn(&Setup); 18] = [
    a_sweep_is_written_in_runs_and_keeps_its_tally,
    what_is_committed_is_there_after_a_restart_and_nothing_else,
    a_second_server_is_kept_out_and_a_superseded_one_commits_nothing,
    migrations_apply_once_and_all_or_not_at_all,
    a_newer_format_is_refused,
    equal_environments_are_stored_once,
    a_resent_submit_is_known_by_its_owner_and_key,
    filters_combine_and_pages_follow_on,
    recent_jobs_include_the_latest_to_finish_however_long_the_queue,
    a_name_is_the_callers_latest_and_else_anyones,
    a_rerun_that_an_earlier_release_stored_gives_the_name_back_to_its_sweep,
    jobs_are_found_by_their_tag_owner_and_state,
    no_text_that_a_request_can_hold_makes_a_statement_fail,
    nodes_and_tokens_are_kept_by_name,
    the_version_of_a_data_set_that_was_added_last_comes_first,
    events_are_read_from_any_place_and_trimmed_from_the_oldest,
    channels_and_tracking_are_kept_until_their_owner_goes,
    a_submission_goes_with_its_last_job_and_a_pending_deletion_stays_until_it_is_done,
];

fn ids(jobs: Vec<JobId>) -> Vec<u32> {
    jobs.into_iter().map(|id| id.0).collect()
}

fn unfinished(store: &Store) -> Vec<JobEntry> {
    let mut all = Vec::new();
    store
        .for_each_unfinished(|entry| {
            all.push(entry);
            Ok(())
        })
        .unwrap();
    all
}

fn a_sweep_is_written_in_runs_and_keeps_its_tally(setup: &Setup) {
    let mut store = open(setup);
    let mut first = new_job(&store, "ada");
    let spec = spec(Table::from([("study".into(), "lr".into())]));
    first.job.batch.last = JobId(5000);
    store.insert(&first, &spec, None, None).unwrap();
    let single = add(&mut store, "bob", None);
    let cancel = |store: &Store, keep: &[u32]| {
        let mut all = unfinished(store);
        all.retain_mut(|entry| {
            !keep.contains(&entry.job.id.0)
                && entry.job.apply(JobEvent::StopRequested(StopReason::Cancel), Timestamp(9))
        });
        store.update(&all.into_iter().map(|entry| (StateName::Queued, entry)).collect::<Vec<_>>()).unwrap();
    };
    cancel(&store, &[7, 4000, 5001]);
    store.commit().unwrap();

    assert_eq!(unfinished(&store), [single, first.copy_for(JobId(7)), first.copy_for(JobId(4000))]);
    let sweep = store.sweeps(None, Timestamp(99), 9).unwrap().remove(0);
    assert_eq!(sweep.states, [(StateName::Queued, 2), (StateName::Cancelled, 4998)].into());
    assert_eq!(store.first_queued(&sweep).unwrap(), Some(JobId(7)));
    assert_eq!(
        store.dependency_status((JobId(7), JobId(9))).unwrap(),
        DependencyStatus { unfinished: 1, unsuccessful: Some((JobId(8), StateName::Cancelled)) }
    );
    assert_eq!(ids(store.recent(&Filter { folds: true, ..Filter::default() }, 9).unwrap()), [5001]);
    assert_eq!(
        store.page(&Filter { tags: spec.tag.into_iter().collect(), ..Filter::default() }, 0, 9999).unwrap().len(),
        5000
    );
    assert!(
        store.unfinished_named("true").unwrap().is_some()
            && store.sweeps(Some("bob"), Timestamp(0), 9).unwrap().is_empty()
    );

    cancel(&store, &[]);
    assert_eq!([9, 10].map(|since| store.sweeps(Some("ada"), Timestamp(since), 9).unwrap().len()), [1, 0]);
    assert_eq!(store.unfinished_named("true").unwrap(), None);
}

fn what_is_committed_is_there_after_a_restart_and_nothing_else(setup: &Setup) {
    let mut store = open(setup);
    let mut running = add(&mut store, "ada", None);
    let attempt = AttemptPart::new(AttemptId(u64::MAX), NodeName("a".into()), BootId("b".into()), "/out".into());
    running.job.apply(JobEvent::Placed(Box::new(attempt.into())), Timestamp(2));
    store.update(&[(StateName::Queued, running.clone())]).unwrap();
    let queued = add(&mut store, "ada", None);
    store.insert_ended_attempt(AttemptId(7), JobId(1), &NodeName("a".into())).unwrap();
    assert!(store.commit().unwrap() && !store.commit().unwrap());
    add(&mut store, "ada", None);
    let revision = store.revision();
    drop(store);

    let store = open(setup);
    assert!(store.revision() > revision);
    assert_eq!(unfinished(&store), [queued, running]);
    assert_eq!([7, 8].map(|id| store.node_of_ended(AttemptId(id)).unwrap()), [Some(NodeName("a".into())), None]);
    assert_eq!(store.next_job_id(), JobId(3));
}

fn a_second_server_is_kept_out_and_a_superseded_one_commits_nothing(setup: &Setup) {
    let mut store = open(setup);
    assert!(Store::open(setup).err().unwrap().to_string().contains("another"));

    store.database.script("UPDATE meta SET epoch = epoch + 1").unwrap();
    add(&mut store, "ada", None);
    assert!(matches!(store.commit(), Err(Error::Superseded)));
    store.roll_back();
    assert!(store.entry(JobId(1)).unwrap().is_none());
    assert_eq!(store.next_job_id(), JobId(1));
}

fn migrations_apply_once_and_all_or_not_at_all(setup: &Setup) {
    let store = open(setup);
    let known = store.database.migrations();
    let apply = |later: &[&str]| migrate(&*store.database, known.len(), &[known, later].concat());
    let version = || store.row("SELECT version FROM meta", &[], |row| row.number::<usize>(0)).unwrap();

    assert!(apply(&["CREATE TABLE a (x BIGINT)", "nonsense"]).is_err());
    assert_eq!(version(), Some(known.len()));
    apply(&["CREATE TABLE a (x BIGINT)", "DROP TABLE a"]).unwrap();
    assert_eq!(version(), Some(known.len() + 2));
}

fn a_newer_format_is_refused(setup: &Setup) {
    open(setup).database.script("UPDATE meta SET version = 99").unwrap();
    assert!(matches!(try_open(setup), Err(OpenError::Newer { found: 99, .. })));
}

fn equal_environments_are_stored_once(setup: &Setup) {
    let mut store = open(setup);
    for owner in ["ada", "bob", "ada", "ada"] {
        add(&mut store, owner, None);
    }
    assert_eq!(store.rows("SELECT 1 FROM environments", &[], |_| Ok(())).unwrap().len(), 2);
    assert_eq!(store.origin(store.entry(JobId(4)).unwrap().unwrap().job.batch).unwrap().unwrap().env["USER"], "ada");
}

fn a_resent_submit_is_known_by_its_owner_and_key(setup: &Setup) {
    let mut store = open(setup);
    let once = |owner, request: &str| Idempotency::new(owner, b"key", request.as_bytes());
    store.insert(&new_job(&store, "ada"), &spec(Table::new()), None, Some(&once("ada", "a"))).unwrap();
    let answers =
        [("ada", "a"), ("ada", "b"), ("bob", "a")].map(|(owner, it)| store.submitted_before(&once(owner, it)).unwrap());
    assert_eq!(answers, [Some((JobId(1), true)), Some((JobId(1), false)), None]);
}

fn filters_combine_and_pages_follow_on(setup: &Setup) {
    let mut store = open(setup);
    for (owner, finished_at) in [("ada", None), ("bob", Some(5)), ("Ada", None), ("ada", Some(9)), ("ada", None)] {
        add(&mut store, owner, finished_at);
    }
    let named = Spec { name: "Übung_1".into(), ..spec(Table::new()) };
    store.insert(&new_job(&store, "eve"), &named, None, None).unwrap();
    store.commit().unwrap();
    let any = Filter::default;
    let range = |first, last| (JobId(first), JobId(last));
    let tagged = || vec![("owner".to_owned(), "ada".to_owned())];
    let cases = [
        (Filter { owner: Some("ada".into()), ..any() }, &[1, 4, 5][..]),
        (Filter { owner: Some("a%".into()), ..any() }, &[]),
        (Filter { states: vec![StateName::Cancelled, StateName::Failed], ..any() }, &[2, 4]),
        (Filter { tags: tagged(), states: vec![StateName::Queued], ..any() }, &[1, 5]),
        (Filter { name: Some("RU".into()), states: vec![StateName::Cancelled], ..any() }, &[2, 4]),
        (Filter { name: Some("üBUNG_".into()), ..any() }, &[6]),
        (Filter { name: Some("t_u%".into()), ..any() }, &[]),
        (Filter { ended_before: Some((Timestamp(9), JobId(4))), ..any() }, &[2]),
        (Filter { ids: vec![range(1, 2), range(5, u32::MAX)], ..any() }, &[1, 2, 5, 6]),
        (Filter { ids: vec![range(2, 4)], owner: Some("ada".into()), tags: tagged(), ..any() }, &[4]),
    ];
    for (mut filter, expected) in cases {
        assert_eq!(ids(store.page(&filter, 0, 100).unwrap()), expected, "{filter:?}");
        store.narrow(&mut filter).unwrap();
        assert_eq!(ids(store.recent(&filter, 100).unwrap()), expected, "{filter:?}");
        assert_eq!(store.count_beyond(&filter, 0).unwrap() as usize, expected.len(), "{filter:?}");
    }
    assert_eq!(ids(store.page(&any(), 2, 2).unwrap()), [3, 4]);
    assert!(store.page(&any(), u64::MAX, u32::MAX).unwrap().is_empty());
}

fn recent_jobs_include_the_latest_to_finish_however_long_the_queue(setup: &Setup) {
    let mut store = open(setup);
    for finished_at in [Some(30), Some(10), Some(20), None, None, None, None] {
        add(&mut store, "ada", finished_at);
    }
    store.commit().unwrap();
    let recent = |limit| ids(store.recent(&Filter::default(), limit).unwrap());
    assert_eq!(recent(4), [1, 3, 4, 5]);
    assert_eq!(recent(100), [1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(store.count_beyond(&Filter::default(), 4).unwrap(), 3);
}

fn a_name_is_the_callers_latest_and_else_anyones(setup: &Setup) {
    let mut store = open(setup);
    for owner in ["ada", "ada", "bob"] {
        add(&mut store, owner, None);
    }
    let first = |selector: &str, user| Some(store.resolve(&selector.parse().unwrap(), user).unwrap()?.0.0);
    assert_eq!([first("@true", "ada"), first("@true", "eve"), first("@TRUE", "ada")], [Some(2), Some(3), None]);
    assert_eq!([first("3-9", "ada"), first("4-9", "ada")], [Some(3), None]);
}

fn a_rerun_that_an_earlier_release_stored_gives_the_name_back_to_its_sweep(setup: &Setup) {
    let mut store = open(setup);
    let mut sweep = new_job(&store, "ada");
    sweep.job.batch.last = JobId(2);
    let mut swept = spec(Table::new());
    swept.sweep.array = "1-2".parse().ok();
    store.insert(&sweep, &swept, None, None).unwrap();
    for earlier in [2, 3] {
        let mut rerun = spec(Table::new());
        rerun.provenance.rerun_of = Some(JobId(earlier));
        store.insert(&new_job(&store, "ada"), &rerun, None, None).unwrap();
    }
    let named = |store: &Store| store.resolve(&Selector::Name("true".into()), "ada").unwrap().unwrap().0.0;
    assert_eq!(named(&store), 1);

    store.write("UPDATE submissions SET name = 'true'", &[]).unwrap();
    store.write("INSERT INTO unredacted_names VALUES (4)", &[]).unwrap();
    store.commit().unwrap();
    assert_eq!(named(&store), 4);
    drop(store);
    assert_eq!(named(&open(setup)), 1);
}

fn jobs_are_found_by_their_tag_owner_and_state(setup: &Setup) {
    let mut store = open(setup);
    for (owner, finished_at) in [("ada", None), ("bob", Some(5)), ("ada", Some(5)), ("ada", None)] {
        add(&mut store, owner, finished_at);
    }
    let tagged = |owner, limit| {
        ids(store.tagged_submits(("owner", "ada"), owner, limit).unwrap().iter().map(|it| it.0).collect())
    };
    assert_eq!([tagged(None, 9), tagged(Some("ada"), 2), tagged(Some("bob"), 9)], [vec![1, 3, 4], vec![1, 3], vec![]]);
    let of_others = |first| store.first_job_of_others((JobId(first), JobId(4)), "ada").unwrap();
    assert_eq!([of_others(1), of_others(3)], [Some(JobId(2)), None]);
    let not_in = |state| store.ids_not_in_state((JobId(3), JobId(4)), state).unwrap();
    assert_eq!([not_in(StateName::Queued), not_in(StateName::Cancelled)], [[(JobId(3), true)], [(JobId(4), false)]]);
}

/// Such a failure would take the other requests of its commit with it.
fn no_text_that_a_request_can_hold_makes_a_statement_fail(setup: &Setup) {
    let mut store = open(setup);
    // Four bytes a character, and none to compress.
    let noise =
        |length: u32| (0..length).filter_map(|at| char::from_u32(0x2_0000 + at * 7919 % 40_000)).collect::<String>();
    let mut spec = spec(Table::from([(noise(200), noise(1000)), ("?1 $1 '".into(), "%".into())]));
    spec.name = noise(200);
    store.insert(&new_job(&store, &noise(64)), &spec, None, None).unwrap();
    assert_eq!(store.resolve(&Selector::Name("a\0b".into()), "ada").unwrap(), None);
    assert!(store.page(&Filter { owner: Some("\0".into()), ..Filter::default() }, 0, 1).unwrap().is_empty());
    store.commit().unwrap();

    let filter = Filter { tags: spec.tag.clone().into_iter().collect(), ..Filter::default() };
    assert_eq!(
        (ids(store.page(&filter, 0, 9).unwrap()), store.spec(&unfinished(&store)[0].job).unwrap()),
        (vec![1], spec)
    );
}

fn nodes_and_tokens_are_kept_by_name(setup: &Setup) {
    let store = open(setup);
    let settings = Settings { foreign_vram: Size((1 << 30) + 1), ..Settings::default() };
    let node = Node { name: NodeName("a".into()), settings, gpus: Gpus::Unknown("\0".into()), ..Node::default() };
    let mut record = NodeRecord {
        start_ticks: 0,
        node,
        last_seen: Timestamp(1),
        run: Some(1),
        mode: NodeMode::Open,
        overrides: Overrides::default(),
        history: vec![],
        card_failures: vec![],
    };
    store.save_node(&record).unwrap();
    record.mode = NodeMode::Drained;
    store.save_node(&record).unwrap();
    assert_eq!(store.nodes().unwrap(), [record]);

    let name = TokenName("t".into());
    let user = "ada".to_owned();
    let token = TokenInfo {
        name,
        role: Role::User,
        user,
        recipes: vec![],
        created_at: Timestamp(1),
        created_by: "root".into(),
    };
    assert_eq!(["first", "second"].map(|digest| store.insert_token(digest, &token).unwrap()), [true, false]);
    assert_eq!(store.tokens().unwrap(), [("first".to_owned(), token.clone())]);
    assert_eq!([(); 2].map(|()| store.delete_token(&token.name).unwrap()), [true, false]);
}

fn the_version_of_a_data_set_that_was_added_last_comes_first(setup: &Setup) {
    let store = open(setup);
    let set = |owner: &str, byte| DataSet {
        name: DataName("set".into()),
        owner: owner.into(),
        tree: Tree { sha256: Digest([byte; 32]), ..Tree::default() },
        source: "\0".into(),
        added_at: Timestamp(1),
    };
    let first = set("ada", 1);
    let second = set("ada", 2);
    let others = set("bob", 1);
    for set in [&others, &first, &second, &first] {
        store.save_data_set(set).unwrap();
    }
    assert_eq!(store.data_sets(Some("ada")).unwrap(), [first.clone(), second.clone()]);
    store.delete_data_set(&first).unwrap();
    assert_eq!(store.data_sets(None).unwrap(), [second, others]);
}

fn a_submission_goes_with_its_last_job_and_a_pending_deletion_stays_until_it_is_done(setup: &Setup) {
    let mut store = open(setup);
    let tree = Digest([1; 32]);
    let node = NodeName("a".into());
    let source = add(&mut store, "bob", Some(5));
    let data = vec![DataRef { name: DataName("set".into()), hash: Some(tree.to_string()) }];
    let input = [("m".to_owned(), "1:model".parse().unwrap())].into();
    let spec =
        Spec { data, input, after: vec![Selector::Id(JobId(1))], ..spec(Table::from([("a".into(), "b".into())])) };
    let mut first = new_job(&store, "ada");
    first.job.batch.last = JobId(3);
    store.insert(&first, &spec, Some(&Origin::default()), None).unwrap();
    store.insert_ended_attempt(AttemptId(7), JobId(2), &node).unwrap();
    assert_eq!(store.ended_attempts(JobId(2)).unwrap(), [(node.clone(), AttemptId(7))]);
    assert_eq!(store.ids_between((JobId(1), JobId(2))).unwrap(), [(JobId(1), true), (JobId(2), false)]);
    let ends = |owner, range| store.ends(StateName::Cancelled, owner, range).unwrap().len();
    let range = |first| Some((JobId(first), JobId(3)));
    assert_eq!(
        [ends(None, None), ends(Some("bob"), range(1)), ends(Some("ada"), None), ends(None, range(2))],
        [1, 1, 0, 0]
    );

    store.delete(&first.job).unwrap();
    assert_eq!(store.trees().unwrap(), [("ada".to_owned(), tree, JobId(2), JobId(3))]);
    assert_eq!([0, 3].map(|from| store.needs(JobId(from)).unwrap().len()), [2, 0]);
    store.delete(&first.copy_for(JobId(3)).job).unwrap();
    store.delete_unused_environments().unwrap();
    store.commit().unwrap();
    store.compact().unwrap();
    let count = |table| store.row(&format!("SELECT count(*) FROM {table}"), &[], |row| row.number::<u32>(0)).unwrap();
    assert_eq!(["jobs", "submissions", "tags", "environments"].map(count), [Some(1); 4]);
    assert_eq!(["needs", "trees", "ended_attempts"].map(count), [Some(0); 3]);
    assert!(store.origin(source.job.batch).unwrap().is_some());

    let deletion = |job, only: &[Part]| {
        let (attempts, output_dirs) = Default::default();
        PendingDeletion {
            job: JobId(job),
            node: node.clone(),
            owner: "ada".into(),
            attempts,
            output_dirs,
            only: only.into(),
        }
    };
    let all = [deletion(2, &[]), deletion(2, &[Part::Logs]), deletion(3, &[])];
    for deletion in all.iter().chain(&all) {
        store.insert_pending_deletion(deletion).unwrap();
    }
    assert_eq!([0, 2, 3].map(|after| store.pending_deletions(JobId(after), 1).unwrap().len()), [2, 1, 0]);
    store.delete_pending_deletion(&all[1]).unwrap();
    assert_eq!(store.pending_deletions(JobId(0), 9).unwrap(), [all[0].clone(), all[2].clone()]);
}

fn events_are_read_from_any_place_and_trimmed_from_the_oldest(setup: &Setup) {
    use trainyard_model::event::{Event, EventKind, EventRun};

    let store = open(setup);
    let event_run = |id, count| EventRun {
        first: Event::new(id, EventKind::Submitted, &new_job(&store, "ada").job, Timestamp(1)),
        count,
    };
    assert_eq!(store.last_event().unwrap(), 0);
    for runs in [&[event_run(1, 1)][..], &[], &[event_run(2, 3), event_run(5, 1)]] {
        store.insert_events(runs).unwrap();
    }
    let after = |id| {
        store
            .events_after(id)
            .unwrap()
            .iter()
            .flat_map(EventRun::events)
            .map(|it| (it.id, it.job.0))
            .collect::<Vec<_>>()
    };
    assert_eq!((store.last_event().unwrap(), after(2)), (5, vec![(3, 2), (4, 3), (5, 1)]));
    assert_eq!([2, 1].map(|kept| store.trim_events(kept).map(|()| after(0).len()).unwrap()), [5, 4]);
}

fn channels_and_tracking_are_kept_until_their_owner_goes(setup: &Setup) {
    let mut store = open(setup);
    for (digest, place) in &[("a", 1), ("b", 2), ("b", 3)] {
        store.save_channel(digest, place).unwrap();
    }
    store.forget_channels_but(&["b".to_owned()]).unwrap();
    assert_eq!(["a", "b"].map(|digest| store.channel(digest).unwrap()), [None, Some(3)]);

    let jobs = ["", "", "http://own"].map(|url| (add(&mut store, "ada", Some(5)).job, url));
    store.open_tracking(JobId(1), "").unwrap();
    store.save_tracking(JobId(1), &Tracking { is_closed: true, ..Tracking::default() }).unwrap();
    for (job, url) in &jobs {
        store.open_tracking(job.id, url).unwrap();
    }
    assert_eq!(store.jobs_with_open_tracking("").unwrap(), [JobId(2)]);
    store.delete(&jobs[1].0).unwrap();
    assert_eq!(store.urls_with_open_tracking().unwrap(), ["http://own"]);
}
