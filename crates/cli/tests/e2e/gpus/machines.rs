//! Cards and hosts in the states in which people have them.

use std::fs::File;

use serde_json::json;
use trainyard_fake_nvml::{ComputeMode, Driver, FakeCard, NvmlQuery, Personality};
use trainyard_model::GpuUuid;
use trainyard_supervisor::lease::gpu_lock_path;

use crate::yard::{G, HIDDEN_PID, Yard, assert_contains, outcome, until, words};

const MASK: &str = "echo $CUDA_VISIBLE_DEVICES";

#[test]
fn a_daemon_that_is_started_with_a_mask_offers_only_those_cards_unless_others_are_named() {
    let yard = Yard::with_gpus(8);
    let start = yard.with(&[("CUDA_VISIBLE_DEVICES", "2,3")]).run(&["daemon", "start"]);
    assert_contains(&start.stderr, "started with CUDA_VISIBLE_DEVICES=2,3, so jobs get no other GPUs");
    assert_eq!(yard.ok(&["run", "--gpus", "2", "--shell", MASK]), "2,3\n");
    assert_contains(
        &yard.run(&words("submit --gpus 3 -- true")).fails(2),
        "has only 2, since trainyard was started there with CUDA_VISIBLE_DEVICES=2,3",
    );
    yard.ok(&words("node set box --gpus 5"));
    assert_eq!(yard.ok(&["run", "--shell", MASK]), "5\n");
}

#[test]
fn the_card_of_a_desktop_goes_last_and_one_that_draws_with_much_is_in_use() {
    let yard = Yard::with_gpus(3).altered(|cards| {
        cards[0].graphics = vec![(HIDDEN_PID, 3 * G)];
        cards[1].graphics = vec![(HIDDEN_PID, 15 * G)];
    });
    assert_eq!(["a", "b"].map(|name| yard.cards_of(&yard.running(name, &[], ""))), [[2], [0]]);
    yard.until_waiting(&yard.submit(&[], "true"), "GPU 1 is in use (15G held by pid 5000000");
}

#[test]
fn a_small_training_beside_a_desktop_is_waited_for() {
    for personality in [Personality::Desktop, Personality::Wsl] {
        let yard = Yard::with_gpus(1).with_personality(personality);
        yard.set_machine(|machine| machine.cards[0].processes = vec![(HIDDEN_PID, 2 * G)]);
        let id = yard.submit(&[], "true");
        yard.until_waiting(&id, "is in use");
        yard.set_machine(|machine| machine.cards[0].failing = vec![NvmlQuery::Processes]);
        until("the card to be set aside", || yard.json(&["gpus"]).to_string().contains("broken").then_some(()));
        assert_eq!(yard.job(&id)["state"], "queued");
    }
}

#[test]
fn any_process_or_other_queue_keeps_jobs_off_an_exclusive_card() {
    let ours = Yard::with_gpus(1).altered(|cards| cards[0].compute_mode = ComputeMode::ExclusiveProcess);
    ours.set_machine(|machine| machine.cards[0].processes = vec![(HIDDEN_PID, 300 << 20)]);
    let ids = [ours.submit(&[], "true"), ours.hold("a", &words("--vram 1G"), "")];
    for id in &ids {
        ours.until_waiting(id, "pid 5000000 has it, and it takes one process at a time");
    }
    let theirs = Yard::with_cards(ours.cards.clone());
    theirs.ok(&["daemon", "start"]);
    ours.set_machine(|_| {});
    ours.pid("a.pid");
    let share = theirs.submit(&words("--vram 1G"), "true");
    theirs.until_waiting(&share, "booked by another trainyard queue");
    ours.release("a");
    assert_eq!(outcome(&theirs.finished(&share)), "succeeded 0");
}

#[test]
fn a_card_that_is_damaged_prohibited_or_unreadable_is_set_aside_until_it_is_mended() {
    let yard = Yard::with_gpus(6);
    yard.set_machine(|machine| {
        let cards = &mut machine.cards;
        cards[0].ecc_errors = 2;
        cards[1].compute_mode = ComputeMode::Prohibited;
        cards[2].failing = vec![NvmlQuery::MigMode];
        cards[3].failing = vec![NvmlQuery::ComputeMode];
        // Its processes are all that would show it to be in use. The last card has its memory for that.
        cards[4].memory = None;
        cards[4].failing = vec![NvmlQuery::Processes];
        cards[5].failing = vec![NvmlQuery::Processes];
    });
    let listing = yard.ok(&["gpus"]);
    assert_eq!(listing.matches("set aside").count(), 5, "{listing}");
    assert_contains(&listing, "2 uncorrected ECC errors");
    assert_eq!(yard.ok(&["run", "--shell", MASK]), format!("{}\n", yard.cards[5].uuid));
    yard.set_machine(|_| {});
    yard.ok(&words("run --gpus 6 -- true"));
}

/// A view of the yard whose `/dev` and PCI bus have only what `script` puts there. It runs in the new root of those.
fn on_host(yard: &Yard, script: &str) -> Yard {
    yard.bash(&format!("mkdir -p ../tree/{{dev,sys/bus}}; cd ../tree; touch dev/{{null,zero,urandom}}; {script}")).ok();
    let mounts = r#"cd ../tree; for file in null zero urandom; do mount --bind /dev/$file dev/$file; done
        for folder in sys/bus dev; do mount --rbind $folder /$folder; done; cd ../work; exec "$@""#;
    yard.behind(&["unshare", "--mount", "sh", "-ec", mounts, "sh"])
}

#[test]
#[ignore = "needs root"]
fn a_library_without_a_driver_is_a_fault_only_where_there_is_a_card() {
    let bare = Yard::without_gpus();
    let with_card = Yard::without_gpus();
    for yard in [&bare, &with_card] {
        yard.set_machine(|machine| machine.driver = Driver::NotLoaded);
    }
    let run = on_host(&bare, "").run(&words("run -- true"));
    assert_contains(&run.stderr, "this machine has no GPU, so the job runs on the CPU");
    run.ok();

    let card = "d=sys/bus/pci/devices/0000:01:00.0; mkdir -p $d; echo 0x10de >$d/vendor; echo 0x030200 >$d/class";
    let with_card = on_host(&with_card, card);
    assert_eq!(with_card.until_waiting(&with_card.submit(&[], "true"), "the NVIDIA driver does not work"), "driver");
}

#[test]
#[ignore = "needs root"]
fn the_gpu_of_a_jetson_without_nvml_runs_one_job_at_a_time() {
    let yard = Yard::without_gpus();
    let jetson = on_host(&yard, "touch dev/nvhost-ctrl-gpu; rm ../libnvidia-ml.so.1");
    let first = jetson.running("a", &words("--vram 100M"), MASK);
    let others = [jetson.submit(&words("--vram 100M"), MASK), jetson.submit(&[], MASK)];
    for id in &others {
        jetson.until_waiting(id, "GPU 0 runs job 1");
    }
    jetson.release("a");
    assert!(others.iter().chain([&first]).all(|id| jetson.output(id) == "0\n"));
}

#[test]
fn a_job_may_set_its_own_mask_where_no_card_is_known() {
    let yard = Yard::without_gpus();
    assert_eq!(yard.ok(&["run", "--shell", "CUDA_VISIBLE_DEVICES=1 printenv CUDA_VISIBLE_DEVICES"]), "1\n");
}

#[test]
fn a_drained_node_closes_the_driver_and_reads_it_before_its_next_job() {
    let yard = Yard::with_gpus(1);
    let device = File::create(yard.root().join("nvml.device")).unwrap();
    yard.running("a", &[], "");
    yard.ok(&words("node drain box"));
    yard.set_machine(|machine| machine.cards[0].utilization = 77);
    yard.until_shown(&["gpus"], "77%");
    assert!(device.try_lock().is_err());

    yard.release("a");
    until("the driver to be closed", || device.try_lock().ok());
    let instance = FakeCard { uuid: format!("MIG-{}", yard.cards[0].uuid), memory: Some(5 * G), ..FakeCard::default() };
    let yard = yard.altered(|cards| cards[0].mig = Some(vec![Some(instance.clone())]));
    device.unlock().unwrap();
    let id = yard.submit(&[], MASK);
    yard.ok(&words("node resume box"));
    assert_eq!(yard.output(&id), format!("{}\n", instance.uuid));
    assert_eq!(yard.job(&id)["attempt"], json!(1));
}

#[test]
fn a_card_stays_booked_when_its_lock_is_cleaned_away() {
    for flags in ["", "--vram 1G"] {
        let ours = Yard::with_gpus(1);
        ours.running("a", &words(flags), "");
        std::fs::remove_file(gpu_lock_path(&GpuUuid(ours.cards[0].uuid.clone()))).unwrap();
        let theirs = Yard::with_cards(ours.cards.clone());
        let id = theirs.submit(&[], "true");
        theirs.until_waiting(&id, "booked by another trainyard queue");
        ours.release("a");
        assert_eq!(outcome(&theirs.finished(&id)), "succeeded 0");
    }
}

#[test]
fn a_card_stays_booked_while_a_job_outlives_its_supervisor() {
    let ours = Yard::with_gpus(1);
    let theirs = Yard::with_cards(ours.cards.clone());
    ours.running("a", &[], "");
    let id = theirs.submit(&[], "true");
    ours.kill_daemon();
    ours.kill("a.parent");
    // A daemon that starts now has seen nothing of the supervisor's lock.
    theirs.kill_daemon();
    theirs.until_waiting(&id, "booked by another trainyard queue");
    ours.kill("a.pid");
    assert_eq!(outcome(&theirs.finished(&id)), "succeeded 0");
}
