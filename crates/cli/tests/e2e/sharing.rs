//! Parts of cards, CPUs and memory.

use serde_json::json;

use crate::yard::{G, HIDDEN_PID, Yard, assert_contains, outcome, text, words};

#[test]
fn shares_pack_by_what_they_declare_though_none_has_allocated_yet() {
    let yard = Yard::with_gpus(2);
    let ids = ["a", "b"].map(|name| yard.running(name, &words("--vram 10G"), ""));
    let whole = yard.running("c", &[], "");
    assert_eq!([&ids[0], &ids[1], &whole].map(|id| yard.cards_of(id)), [[0], [0], [1]]);
    assert_contains(&yard.ok(&["gpus"]), "has 10G; 4G left to share");
    assert_eq!(yard.json(&["gpus"])[0]["memory_free"], 4 * G);

    let third = yard.submit(&words("--vram 10G"), "true");
    let reason = "needs 10G on one card; GPU 0 has 4G free, 20G booked by jobs 1, 2; GPU 1 runs job 3";
    assert_eq!(yard.until_waiting(&third, reason), "vram");
    yard.kill_daemon();
    yard.release("a");
    assert_eq!((outcome(&yard.finished(&third)).as_str(), yard.cards_of(&third)), ("succeeded 0", vec![0]));
    assert_contains(&yard.run(&words("submit --vram 25G -- true")).fails(2), "but those of this machine have 24G, 24G");
}

#[test]
fn a_share_fits_beside_a_stranger_or_says_by_how_much_it_does_not() {
    let pid = std::process::id();
    let yard =
        Yard::with_gpus(1).altered(|cards| (cards[0].memory, cards[0].processes) = (Some(48 * G), vec![(pid, 18 * G)]));
    let large = yard.submit(&words("--vram 40G"), "true");
    let user = yard.bash("id -un").ok();
    assert_contains(
        &yard.ok(&["why", &large]),
        &format!("needs 40G on one card; GPU 0 has 30G free, 18G held by pid {pid} of user {user}"),
    );
    yard.ok(&words("run --vram 30G -- true"));
}

#[test]
fn a_job_above_its_share_is_warned_and_what_it_has_taken_is_not_given_away() {
    let yard = Yard::with_gpus(1);
    let ids = ["a", "b"].map(|name| yard.running(name, &words("--vram 4G"), ""));
    let pids = ["a.pid", "b.pid"].map(|file| yard.pid(file).cast_unsigned());
    yard.set_machine(|machine| machine.cards[0].processes = vec![(pids[0], 15 * G), (pids[1], 3 * G)]);
    let job = yard.until_warnings(&ids[0], &["vram_exceeded"]);
    assert_contains(text(&job["warnings"][0]["summary"]), "15G of a card, above its share of 4G");
    assert_eq!(yard.job(&ids[1])["warnings"], json!([]));
    yard.until_waiting(
        &yard.submit(&words("--vram 6G"), "true"),
        "5G free, 8G booked by jobs 1, 2, 11G held by job 1 outside",
    );
}

#[test]
fn a_whole_card_job_that_used_little_is_told_which_share_would_have_done() {
    for (used, expected) in [(3, json!("4G")), (14, json!(null))] {
        let yard = Yard::with_gpus(1);
        let id = yard.running("a", &[], "");
        yard.set_machine(|machine| machine.cards[0].processes = vec![(HIDDEN_PID, used * G)]);
        yard.until_shown(&["show", &id], &format!("{used}G of memory at most"));
        yard.release("a");
        assert_eq!(yard.finished(&id)["suggested_vram"], expected);
        assert_eq!(yard.ok(&["show", &id]).contains("--vram 4G would have done"), used == 3);
    }
}

#[test]
fn two_queues_share_a_card_only_between_jobs_that_share() {
    let ours = Yard::with_gpus(1);
    let theirs = Yard::with_cards(ours.cards.clone());
    ours.running("a", &words("--vram 4G"), "");
    let whole = theirs.hold("b", &[], "");
    theirs.until_waiting(&whole, "booked by another trainyard queue");
    theirs.ok(&words("run --vram 4G -- true"));

    ours.release("a");
    theirs.until_state(&whole, "running");
    let share = ours.submit(&words("--vram 4G"), "true");
    ours.until_waiting(&share, "booked by another trainyard queue");
    theirs.release("b");
    assert_eq!(outcome(&ours.finished(&share)), "succeeded 0");
}

#[test]
fn a_card_that_another_queue_has_left_is_kept_for_a_whole_job() {
    let ours = Yard::with_gpus(1);
    let theirs = Yard::with_cards(ours.cards.clone());
    let foreign = theirs.running("a", &words("--vram 4G"), "");
    ours.until_shown(&["gpus"], "another trainyard queue");
    ours.running("b", &words("--vram 4G"), "");
    theirs.release("a");
    theirs.finished(&foreign);
    ours.submit(&[], "true");
    ours.until_waiting(&ours.hold("c", &words("--vram 4G"), ""), "kept for job 2");
}
