//! Who gets which card, through the real NVML binding.

mod machines;
mod own_masks;
mod personalities;

use serde_json::json;
use trainyard_fake_nvml::Driver;
use trainyard_model::GpuUuid;
use trainyard_supervisor::lease::gpu_lock_path;

use crate::yard::{G, HIDDEN_PID, Running, Yard, assert_contains, outcome, until};

const MASK: &str = "echo $CUDA_DEVICE_ORDER:$CUDA_VISIBLE_DEVICES";

#[test]
fn each_job_sees_its_own_cards_by_index_in_pci_order() {
    let yard = Yard::with_gpus(4);
    let ids = [("a", "1"), ("b", "2"), ("c", "0"), ("d", "1")]
        .map(|(name, gpus)| yard.running(name, &["--gpus", gpus], MASK));
    let cards = yard.json(&["gpus"]);
    assert!(cards.as_array().unwrap().iter().map(|card| &card["job"]).eq(&[json!(1), json!(2), json!(2), json!(4)]));
    assert_contains(&yard.ok(&["gpus"]), "1    NVIDIA Fake 4090  0B / 24G  0%    job 2 (b) of ");
    assert_contains(&yard.ok(&["show", "4"]), &format!("3 ({})", yard.cards[3].uuid));

    for name in ["a", "b", "c", "d"] {
        yard.release(name);
    }
    assert_eq!(
        ids.map(|id| yard.output(&id)),
        ["PCI_BUS_ID:0\n", "PCI_BUS_ID:1,2\n", "PCI_BUS_ID:\n", "PCI_BUS_ID:3\n"]
    );
}

#[test]
fn jobs_start_by_priority_and_a_large_one_is_not_starved() {
    let yard = Yard::with_gpus(2);
    yard.running("blocker", &[], "");
    let submit = |name: &str, gpus, priority| {
        yard.submit(&["--gpus", gpus, "--priority", priority], &format!("echo {name} >>order"))
    };
    submit("large", "2", "0");
    submit("last", "2", "-1");
    let small = submit("small", "1", "0");
    submit("urgent", "2", "5");
    assert_eq!(yard.until_waiting(&small, "kept for job 5"), "reserved");
    assert_contains(&yard.ok(&["ls"]), "needs 2 GPUs, 1 free: GPU 0 runs job 1");
    yard.finished(&submit("cpu", "0", "-9"));

    yard.release("blocker");
    yard.ok(&["wait", "1-6"]);
    assert_eq!(yard.written("order"), "cpu\nurgent\nlarge\nsmall\nlast\n");
}

#[test]
fn without_a_gpu_jobs_run_on_the_cpu_unless_they_ask_for_one() {
    let mut yards = vec![Yard::without_gpus()];
    // With no library at all, where the machine has no real one to fall back on.
    if !yards[0].bash("ldconfig -p; ls /dev").stdout.contains("nvidia") {
        yards.push(Yard::with_gpus(1));
        std::fs::remove_file(yards[1].root().join("libnvidia-ml.so.1")).unwrap();
    }
    for yard in yards {
        let run = yard.run(&["run", "--shell", MASK]);
        assert_contains(&run.stderr, "this machine has no GPU, so the job runs on the CPU");
        assert_eq!((run.ok().as_str(), &yard.job("1")["spec"]["gpus"]), ("PCI_BUS_ID:\n", &json!(0)));
        assert_contains(&yard.run(&["submit", "--gpus", "1", "--", "true"]).fails(2), "has none; --gpus 0");
        assert_eq!(yard.run(&["submit", "--gpus", "0", "--", "true"]).stderr, "");
        assert_eq!(yard.json(&["gpus"]), json!([]));
    }
}

#[test]
fn with_a_broken_driver_jobs_wait_until_it_is_mended() {
    let yard = Yard::with_gpus(1);
    yard.set_machine(|machine| machine.driver = Driver::Mismatched);
    let ids: Vec<_> = (0..50).map(|_| yard.submit(&[], MASK)).collect();
    assert_eq!(yard.until_waiting(&ids[0], "mismatch"), "driver");
    assert_contains(&yard.run(&["gpus"]).fails(1), "the NVIDIA driver does not work");
    yard.ok(&["run", "--gpus", "0", "--", "true"]);

    yard.set_machine(|_| {});
    assert!(ids.iter().all(|id| yard.output(id) == "PCI_BUS_ID:0\n"));
}

#[test]
fn a_library_that_does_not_load_is_a_broken_driver() {
    let yard = Yard::with_gpus(1);
    yard.bash("rm ../libnvidia-ml.so.1; echo junk >../libnvidia-ml.so.1").ok();
    assert_eq!(yard.until_waiting(&yard.submit(&[], "true"), "libnvidia-ml.so.1"), "driver");
}

#[test]
fn commands_answer_while_the_driver_hangs() {
    let yard = Yard::with_gpus(1);
    let running = yard.running("a", &[], "");
    let queued = yard.submit(&[], "true");
    yard.set_machine(|machine| machine.driver = Driver::Hanging);
    yard.until_waiting(&queued, "has not answered");
    yard.ok(&["cancel", &running]);
    assert_eq!(outcome(&yard.finished(&running)), "cancelled 143");

    yard.kill_daemon();
    yard.until_waiting(&queued, "has not answered");
    yard.set_machine(|_| {});
    assert_eq!(outcome(&yard.finished(&queued)), "succeeded 0");
}

#[test]
fn a_card_that_is_lost_or_vanishes_is_set_aside_until_it_returns() {
    let yard = Yard::with_gpus(3);
    yard.ok(&["daemon", "start"]);
    yard.set_machine(|machine| {
        machine.cards[0].lost = true;
        machine.cards.pop();
    });
    until("two cards to be set aside", || (yard.ok(&["gpus"]).matches("set aside").count() == 2).then_some(()));
    let large = yard.submit(&["--gpus", "3"], MASK);
    yard.until_waiting(&large, "GPU 0 is set aside (it fell off the bus");
    // CUDA may not count the lost card, so index 1 could be the wrong one.
    assert_eq!(yard.ok(&["run", "--shell", MASK]), format!("PCI_BUS_ID:{}\n", yard.cards[1].uuid));

    yard.set_machine(|_| {});
    assert_eq!(yard.output(&large), "PCI_BUS_ID:0,1,2\n");
}

#[test]
fn a_card_that_reports_no_memory_is_usable() {
    let yard = Yard::with_gpus(1);
    yard.set_machine(|machine| machine.cards[0].memory = None);
    assert_eq!(yard.ok(&["run", "--shell", MASK]), "PCI_BUS_ID:0\n");
    assert_eq!(yard.json(&["gpus"])[0]["memory_total"], json!(null));
}

#[test]
fn a_job_waits_for_a_foreign_process_and_can_be_cancelled_meanwhile() {
    let yard = Yard::with_gpus(1);
    yard.set_machine(|machine| machine.cards[0].processes = vec![(HIDDEN_PID, 18 * G)]);
    let [cancelled, patient] = [(); 2].map(|()| yard.submit(&[], "true"));
    yard.until_waiting(&cancelled, "18G held by pid 5000000, above [node] foreign_vram = 1G");
    yard.ok(&["cancel", &cancelled]);
    assert_eq!(outcome(&yard.job(&cancelled)), "cancelled null");

    // What a desktop holds.
    yard.set_machine(|machine| machine.cards[0].processes = vec![(900, 642 << 20)]);
    assert_eq!(outcome(&yard.finished(&patient)), "succeeded 0");
}

#[test]
fn a_jobs_own_memory_does_not_delay_the_next() {
    let yard = Yard::with_gpus(1);
    yard.running("a", &[], "");
    let next = yard.submit(&[], "true");
    yard.set_machine(|machine| {
        machine.cards[0].processes = vec![(HIDDEN_PID, 10 * G), (yard.pid("a.pid").cast_unsigned(), 10 * G)];
    });
    until("the reading", || (yard.json(&["gpus"])[0]["memory_used"] == 20u64 << 30).then_some(()));
    // The fake goes on reporting the memory, so the next job starts at the hand-off or never.
    yard.release("a");
    assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");
}

#[test]
fn a_stranger_who_arrives_during_a_job_keeps_the_next_one_off_the_card() {
    let yard = Yard::with_gpus(1);
    let first = yard.running("a", &[], "");
    let next = yard.submit(&[], "true");
    yard.set_machine(|machine| machine.cards[0].processes = vec![(std::process::id(), 6 * G)]);
    let held = format!("6G held by pid {} of user {}", std::process::id(), yard.bash("id -un").ok().trim());
    assert_contains(&yard.until_shown(&["gpus"], &held), "job 1 (a)");
    yard.release("a");
    yard.finished(&first);
    assert_contains(yard.job(&next)["waiting"]["summary"].as_str().unwrap(), &held);
}

#[test]
fn a_small_idle_process_is_named_and_keeps_no_job_away_until_the_threshold_is_lowered() {
    let yard = Yard::with_gpus(2).altered(|cards| cards[0].processes = vec![(HIDDEN_PID, 642 << 20)]);
    assert_contains(&yard.ok(&["gpus"]), "free; 642M held by pid 5000000");
    yard.ok(&["run", "--gpus", "2", "--", "true"]);
    yard.ok(&["node", "set", "box", "--foreign-vram", "500M"]);
    yard.until_waiting(
        &yard.submit(&["--gpus", "2"], "true"),
        "642M held by pid 5000000, above [node] foreign_vram = 500M",
    );
}

#[test]
fn a_card_stays_a_strangers_for_the_cooldown() {
    let yard = Yard::with_gpus(1);
    yard.configure("foreign_cooldown = '1h'");
    yard.set_machine(|machine| machine.cards[0].processes = vec![(HIDDEN_PID, 18 * G)]);
    let ids = [yard.submit(&[], "true"), yard.submit(&["--vram", "10G"], "true")];
    yard.set_machine(|_| {});
    yard.until_waiting(&ids[0], "18G lately held by pid 5000000, within [node] foreign_cooldown = 1h");
    yard.until_waiting(&ids[1], "6G free, 18G lately held");
    yard.ok(&["node", "set", "box", "--foreign-cooldown", "3s"]);
    yard.ok(&["wait", "1-2"]);
}

#[test]
fn a_card_that_drops_out_burns_none_of_the_queue() {
    let yard = Yard::with_gpus(2);
    yard.ok(&["submit", "--hold", "--array", "1-50", "--shell", "echo $CUDA_VISIBLE_DEVICES >>seen"]);
    yard.set_machine(|machine| machine.cards[0].lost = true);
    yard.until_shown(&["gpus"], "set aside");
    yard.ok(&["release", "1-50"]);
    yard.ok(&["wait", "1-50"]);
    assert_eq!(yard.written("seen"), format!("{}\n", yard.cards[1].uuid).repeat(50));
}

#[test]
fn two_daemons_never_share_a_card_that_looks_idle() {
    let ours = Yard::with_gpus(1);
    let theirs = Yard::with_cards(ours.cards.clone());
    theirs.ok(&["daemon", "start"]);
    ours.running("a", &[], "");
    let id = theirs.submit(&[], "true");
    theirs.until_waiting(&id, "GPU 0 is in use (booked by another trainyard queue on this host)");
    ours.release("a");
    assert_eq!((outcome(&theirs.finished(&id)).as_str(), &theirs.job(&id)["attempt"]), ("succeeded 0", &json!(1)));

    let line = format!("mkdir {0}/card && sleep .02 && rmdir {0}/card", ours.work.display());
    let submits: Vec<Running> =
        [&ours, &theirs].repeat(8).iter().map(|yard| yard.start(&["run", "--shell", &line])).collect();
    for submit in submits {
        submit.finish().ok();
    }
}

#[test]
fn a_card_whose_lock_cannot_be_had_is_passed_over_once() {
    let yard = Yard::with_gpus(3);
    yard.ok(&["daemon", "start"]);
    let [shared, dangling] = [0, 1].map(|at| gpu_lock_path(&GpuUuid(yard.cards[at].uuid.clone())));
    let shared = std::fs::File::open(shared).unwrap();
    shared.lock_shared().unwrap();
    yard.bash(&format!("ln -sf nowhere {}", dangling.display())).ok();

    assert_eq!(yard.ok(&["run", "--shell", MASK]), "PCI_BUS_ID:2\n");
    let all = yard.submit(&["--gpus", "3"], "true");
    yard.until_waiting(&all, "on this host); GPU 1 is in use (cannot lock /tmp/");
    let commits: u32 = std::fs::read_to_string(yard.state().join("last-commit")).unwrap().trim().parse().unwrap();
    assert!(commits < 20, "{commits} commits");
    shared.unlock().unwrap();
    std::fs::remove_file(dangling).unwrap();
    assert_eq!(outcome(&yard.finished(&all)), "succeeded 0");
}
