//! Which job goes next.

use super::*;

#[test]
fn higher_priority_goes_first_and_equals_go_by_id() {
    let mut harness = Harness::new([node("a", 1, 8)]);
    harness.submit_all([0, 0, 5, -1, 5].map(|priority| gpus(1).priority(priority)));
    assert_eq!([1, 3, 5, 2].map(|job| harness.finish(job)), [[3], [5], [2], [4]]);
}

#[test]
fn the_owner_with_the_least_recent_use_goes_first_and_old_use_fades() {
    const DAY: u64 = 24 * 60;
    let mut harness = Harness::new([node("a", 1, 8)]);
    let mut run = |owner, minutes, then| {
        harness.submit(gpus(1).by(owner).minutes(minutes));
        harness.wait(minutes + then);
    };
    run("ada", 600, 14 * DAY);
    run("bob", 200, 0);
    let hours =
        |(_, it): (_, Balance)| [it.spent.recent, it.spent.total].map(|seconds| format!("{:.1}", seconds / 3600.0));
    assert_eq!(
        harness.scheduler.balances(harness.now).map(hours).collect::<Vec<_>>(),
        [["2.4", "10.0"], ["3.3", "3.3"]]
    );

    harness.submit_all(["eve", "bob", "bob", "ada", "ada", "ada"].map(|owner| gpus(1).by(owner).minutes(45)));
    assert_eq!(harness.scheduler.position(&harness.waiting[&4], harness.now), Some(4));
    assert_eq!(harness.wait(DAY), [6, 7, 4, 8, 5]);
}

#[test]
fn a_run_counts_while_it_goes_on_and_a_share_as_its_part() {
    let mut harness = Harness::new([node("a", 3, 8)]);
    harness.submit_all([gpus(1), gpus(1).vram(6).by("bob"), gpus(1).by("eve").minutes(60), gpus(1), gpus(1).by("bob")]);
    assert_eq!(harness.wait(60), [5]);
    let totals: Vec<_> =
        harness.scheduler.balances(harness.now).map(|(_, it)| format!("{:.0}", it.spent.total)).collect();
    assert_eq!(totals, ["3600", "900", "3600"]);
}

#[test]
fn jobs_without_a_gpu_take_no_slot_from_an_older_one_that_wants_a_gpu() {
    let mut harness = Harness::new([node("a", 1, 1)]);
    harness.submit_all([gpus(1), gpus(1), gpus(0).by("bob"), gpus(1)].map(|request| request.minutes(9)));
    assert_eq!(harness.wait(60), [2, 3, 4]);
}

#[test]
fn newcomers_split_a_node_that_opens() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.nodes[0].mode = NodeMode::Drained;
    harness.submit_all(["ada", "ada", "bob", "bob"].map(|owner| gpus(1).by(owner)));
    harness.nodes[0].mode = NodeMode::Open;
    assert_eq!(harness.pass(), [1, 3]);
}

#[test]
fn gpus_are_kept_for_the_first_in_line_while_cpu_jobs_pass() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    assert_eq!([1, 2, 1, 0].map(|count| harness.submit(gpus(count))), [vec![1], vec![], vec![], vec![4]]);
    assert_eq!(harness.why(2), "gpus: needs 2 GPUs, 1 free: GPU 0 runs job 1");
    assert_eq!(harness.why(3), "reserved: the free GPUs are kept for job 2, which is first in line and needs 2 GPUs");
    assert_eq!(harness.submit(gpus(1).minutes(1)), [0; 0], "nobody knows when they are needed");
    assert_eq!(harness.finish(1), [2]);
}

#[test]
fn only_a_job_that_ends_in_time_borrows_what_is_kept() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.submit_all([gpus(1).minutes(60), gpus(2).minutes(30), gpus(1)]);
    for _ in 0..100 {
        assert_eq!(harness.submit(gpus(1).minutes(61)), [0; 0]);
    }
    assert!(harness.why(4).ends_with("only a job whose time limit and grace end within 1h may go first"));
    assert_eq!([40, 21, 20].map(|minutes| harness.submit(gpus(1).minutes(minutes))), [vec![104], vec![], vec![]]);

    let estimate = |job| harness.scheduler.clone().estimate_start(JobId(job), harness.now).map(|at| at.0 / 60_000);
    assert_eq!([106, 2, 4, 5].map(estimate), [Some(40), Some(60), Some(90), Some(151)]);
    assert_eq!(harness.wait(60), [106, 2]);
}

#[test]
fn what_has_stood_idle_for_a_job_is_lost_only_to_a_higher_priority() {
    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.submit_all([gpus(1), gpus(2)]);
    harness.wait(60);
    assert_eq!(
        [gpus(1).by("bob"), gpus(1).by("bob").priority(1)].map(|request| harness.submit(request)),
        [vec![], vec![4]]
    );
}

#[test]
fn a_reservation_holds_only_the_cards_that_would_serve() {
    let mut harness =
        Harness::new([with_cards(node("a", 2, 8), |cards| cards[1].memory_total = Some(8 * G)), node("b", 0, 8)]);
    assert_eq!(
        [gpus(1).vram(20), gpus(1).vram(20), gpus(1)].map(|request| harness.submit(request)),
        [vec![1], vec![], vec![3]]
    );

    let mut harness = Harness::new([node("a", 2, 8), node("b", 1, 8)]);
    assert_eq!([1, 1, 2, 1].map(|count| harness.submit(gpus(count))), [vec![1], vec![2], vec![], vec![]]);
    assert_eq!(harness.finish(1), [4]);
}

#[test]
fn a_job_is_first_in_line_on_the_nodes_that_no_earlier_one_can_use() {
    let mut harness = Harness::new([node("a", 2, 8), node("b", 2, 8)]);
    harness.submit_all([gpus(2).at("a"), gpus(1), gpus(1).at("a"), gpus(2)]);
    assert!(harness.place(gpus(1)).starts_with("reserved: on b: the free GPUs are kept for job 4"));
    assert_eq!(harness.finish(1), [3, 5]);
}

#[test]
fn no_card_is_kept_for_a_job_that_needs_a_broken_one_or_a_strangers() {
    let broken = |cards: &mut [Card]| cards[0].obstacle = Some(Obstacle::Broken("fell off the bus".into()));
    for node in [with_cards(node("a", 2, 8), broken), with_cards(node("a", 2, 8), |cards| occupy(&mut cards[0], 9))] {
        let mut harness = Harness::new([node]);
        assert_eq!([2, 1].map(|count| harness.submit(gpus(count))), [vec![], vec![2]]);
    }
}

#[test]
fn an_owner_at_their_limit_holds_up_nobody_else_and_does_not_pass_their_own_large_job() {
    let mut harness = Harness::new([node("a", 4, 8)]);
    harness.limit_gpus(Some(2));
    assert_eq!(
        [gpus(1), gpus(2), gpus(1), gpus(2).by("bob")].map(|request| harness.submit(request)),
        [vec![1], vec![], vec![], vec![4]]
    );
    assert_eq!(
        harness.why(3),
        "limit: needs 1 GPU; ada has 1 of the 2 that [limits] gpus_per_user allows, and their job 2 goes first"
    );
    assert_eq!(harness.finish(1), [2]);
}

#[test]
fn a_job_that_may_run_for_weeks_does_not_let_others_pass_the_first_in_line() {
    let with_cpus = |cards, cpus| gpus(cards).with(|it| it.needs.amounts.cpus = cpus);
    let mut harness = Harness::new([node("a", 1, 8)]);
    harness.submit_all([with_cpus(0, 4), with_cpus(0, 2), with_cpus(0, 2), with_cpus(1, 4), gpus(0)]);
    assert_eq!([2, 3].map(|job| harness.finish(job)), [vec![], vec![4]]);

    let mut harness = Harness::new([node("a", 2, 8)]);
    harness.submit_all([gpus(1).vram(13), gpus(1).vram(12), gpus(1), gpus(1).vram(12)]);
    assert_eq!(harness.finish(2), [3]);
}

#[test]
fn after_a_day_without_a_known_end_a_second_node_is_kept() {
    let mut harness = Harness::new([node("a", 2, 8), node("b", 2, 8)]);
    harness.submit_all([gpus(1).at("a"), gpus(1).at("b"), gpus(1).at("b"), gpus(2), gpus(1), gpus(1)]);
    assert_eq!(harness.finish(2), [5]);
    harness.wait(24 * 60);
    assert_eq!([3, 5].map(|job| harness.finish(job)), [vec![], vec![4, 6]]);
}

#[test]
fn no_part_of_a_limit_is_kept_for_a_job_that_needs_a_broken_card() {
    let mut harness =
        Harness::new([with_cards(node("a", 4, 8), |cards| cards[3].obstacle = Some(Obstacle::Broken("lost".into())))]);
    harness.limit_gpus(Some(4));
    assert_eq!([1, 4, 1].map(|count| harness.submit(gpus(count))), [vec![1], vec![], vec![3]]);
    assert!(harness.why(2).contains("GPU 3 is set aside"));
}
