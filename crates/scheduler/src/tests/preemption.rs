//! Who makes way for whom, and when.

use trainyard_model::saves::SavePhase;

use super::*;

fn urgent(cards: u16) -> Request {
    gpus(cards).priority(5).by("uma")
}

fn minutes(number: u64) -> Duration {
    Duration::from_secs(number * 60)
}

impl Harness {
    /// The job has just written a checkpoint, and does that at this interval.
    pub(super) fn save(&mut self, job: u32, interval: u64) -> Vec<u32> {
        let now = self.now;
        self.alter(job, |it| {
            it.work.saves.last = Some(now.since(it.since));
            it.work.saves.interval = Some(minutes(interval));
        });
        self.pass()
    }

    fn making_way(&self, job: u32) -> String {
        self.scheduler.making_way(JobId(job), self.now).map(|notice| notice.summary).unwrap_or_default()
    }
}

#[test]
fn only_a_preemptible_job_of_lower_priority_is_displaced() {
    let mut harness = Harness::new([node("a", 3, 8)]);
    harness.submit_all([gpus(1), gpus(1).preemptible().priority(5), gpus(1).preemptible()]);
    assert!(harness.submit(gpus(1)).is_empty());
    assert_eq!(harness.submit(urgent(1)), [5]);
    assert!(harness.submit(urgent(1)).is_empty());
    assert_eq!(harness.displaced, [(3, 5)]);
}

#[test]
fn nothing_is_displaced_for_a_job_that_would_still_not_fit() {
    let mut harness = Harness::new([node("a", 2, 8), cluster(1, 1)]);
    harness.submit_all([gpus(1), gpus(1).preemptible(), gpus(1).preemptible(), urgent(2)]);
    harness.play_launch();
    assert_eq!((harness.running(), harness.displaced), (vec![1, 2, 3], vec![]));
}

#[test]
fn the_fewest_jobs_go_and_of_those_the_ones_with_the_least_unsaved_work() {
    let mut harness = Harness::new([node("a", 4, 8), node("b", 4, 8)]);
    for cards in [2, 1, 1, 2, 1, 1] {
        harness.submit(gpus(cards).preemptible());
        harness.wait(60);
    }
    assert_eq!(harness.submit(urgent(2)), [7]);
    assert_eq!(harness.submit(urgent(1)), [8]);
    harness.save(2, 600);
    assert_eq!(harness.submit(urgent(1)), [9]);
    assert_eq!(harness.displaced, [(4, 7), (6, 8), (2, 9)]);
}

#[test]
fn a_checkpoint_that_is_due_soon_is_waited_for_and_both_sides_are_told() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.submit(gpus(1).preemptible());
    harness.save(1, 20);
    harness.wait(8);
    assert!(harness.submit(urgent(2)).is_empty());
    assert_eq!(harness.why(2), "preempting: job 1 makes way at a checkpoint in about 12m (in 1h at the latest)");
    assert!(harness.making_way(1).starts_with("it makes way for job 2 at a checkpoint in about 12m"));
    assert_eq!(harness.scheduler.clone().estimate_start(JobId(2), harness.now), Some(harness.now + minutes(12)));

    // The free card is neither lent nor given away meanwhile.
    harness.submit_all([gpus(1).preemptible(), gpus(1).minutes(1)]);
    assert!(harness.why(4).contains("kept for job 2"), "{}", harness.why(4));
    assert!(harness.wait(12).is_empty());
    assert_eq!(harness.save(1, 20), [2]);
}

#[test]
fn the_wait_ends_at_its_bound_or_when_the_checkpoint_is_long_overdue() {
    for (interval, is_writing, wait) in [(10, true, 60), (10, false, 11), (70, false, 0)] {
        let mut harness = Harness::new([node("a", 1, 8)]);
        harness.submit(gpus(1).preemptible());
        harness.save(1, interval);
        harness.wait(5);
        harness.alter(1, |it| it.work.saves.phase = if is_writing { SavePhase::Writing } else { SavePhase::Working });
        harness.submit(urgent(1));
        let waited = (0..100).take_while(|_| harness.waiting.contains_key(&2) && (harness.wait(1), true).1).count();
        assert_eq!(waited, wait, "{interval} {is_writing}");
    }
}

#[test]
fn a_job_that_saves_on_its_signal_needs_no_wait() {
    let mut harness = Harness::new([node("a", 1, 8)]);
    harness.submit(gpus(1).preemptible().with(|it| it.saves_on_stop = true));
    harness.save(1, 20);
    harness.wait(15);
    assert_eq!(harness.submit(urgent(1)), [2]);
}

#[test]
fn a_plan_is_dropped_when_its_job_is_cancelled_or_finds_room() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.submit_all([gpus(1).preemptible(), gpus(1)]);
    harness.save(1, 20);
    harness.wait(10);
    harness.submit(urgent(1));
    harness.cancel(3);
    assert_eq!(harness.making_way(1), "");
    harness.submit(urgent(1));
    assert_eq!(harness.finish(2), [4]);
    harness.save(1, 20);
    assert_eq!(harness.displaced, []);
}

#[test]
fn the_jobs_of_an_urgent_sweep_wait_side_by_side() {
    let mut harness = Harness::new([node("a", 3, 8)]);
    harness.submit_all([gpus(1).preemptible(), gpus(1).preemptible(), gpus(1).preemptible()]);
    for job in 1..=3 {
        harness.save(job, 20);
    }
    harness.wait(10);
    harness.submit_all([urgent(1), urgent(1)]);
    assert_eq!((1..=3).filter(|&job| !harness.making_way(job).is_empty()).count(), 2);
    harness.wait(10);
    assert_eq!([1, 2, 3].map(|job| harness.save(job, 20)).concat(), [4, 5]);
    assert_eq!(harness.displaced.len(), 2);
}

#[test]
fn while_one_victim_is_waited_for_another_works_on_to_its_last_checkpoint() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.submit_all([gpus(1).preemptible(), gpus(1).preemptible()]);
    harness.save(1, 10);
    harness.save(2, 25);
    harness.wait(5);
    harness.submit(urgent(2));
    harness.wait(5);
    harness.save(1, 10);
    assert_eq!(harness.running(), [1, 2]);
    harness.wait(10);
    harness.save(1, 10);
    assert_eq!(harness.running(), [2]);
    harness.wait(5);
    assert_eq!(harness.save(2, 25), [3]);
}

#[test]
fn a_displaced_job_comes_back_first_and_finishes_under_a_stream_of_urgent_ones() {
    let mut harness = Harness::new([node("a", 1, 8)]);
    harness.submit_all([gpus(1).preemptible().minutes(600), gpus(1).by("bob")]);
    let mut reasons = Vec::new();
    // It never saves, so it needs ten hours in one piece. An urgent job comes whenever it has had one.
    while harness.running() == [1] {
        harness.wait(60);
        harness.submit(urgent(1).minutes(5));
        while harness.waiting.contains_key(&harness.submitted) || harness.running() == [harness.submitted] {
            if harness.running() == [1] {
                reasons.push(harness.why(harness.submitted));
            }
            harness.wait(5);
        }
    }
    assert!(!harness.waiting.contains_key(&1) && harness.running() == [2]);
    assert_eq!(harness.displaced.len(), 3);
    assert!(
        reasons[0].ends_with("job 1 was displaced before, and is spared until it saves, or for 1h10m"),
        "{reasons:?}"
    );
}

#[test]
fn a_preemptible_job_borrows_what_is_kept_and_gives_it_back() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.submit_all([gpus(1), gpus(2), gpus(1)]);
    assert_eq!(harness.submit(gpus(1).preemptible()), [4]);
    harness.wait(600);
    assert_eq!(harness.finish(1), [2]);
    assert_eq!(harness.displaced, [(4, 2)]);

    // Once its lender has gone, the card is its own.
    assert_eq!(harness.finish(2), [3, 4]);
    harness.submit(gpus(2));
    harness.finish(4);
    assert_eq!(harness.submit(gpus(1).preemptible()), [6]);
    harness.cancel(5);
    harness.submit(gpus(2));
    assert!(harness.finish(3).is_empty());
}

#[test]
fn beyond_its_owners_limit_it_uses_idle_cards_and_makes_way_for_anyone() {
    let mut harness = Harness::new([node("a", 4, 8)]);
    harness.limit_gpus(Some(2));
    harness.submit_all(vec![gpus(1).preemptible().priority(3); 5]);
    assert_eq!(harness.running(), [1, 2, 3, 4]);
    assert!(harness.why(5).ends_with("and no card is idle"), "{}", harness.why(5));
    assert_eq!(harness.submit(gpus(1).by("bob")), [6]);
    // They do not keep their owner's other jobs from starting either.
    assert_eq!(harness.submit(gpus(1)), [7]);
    assert_eq!(harness.submit(gpus(1).by("eve")), [8]);
    assert!(harness.submit(gpus(1).by("max")).is_empty());
    assert_eq!(harness.displaced, [(4, 6), (3, 7), (2, 8)]);
}
