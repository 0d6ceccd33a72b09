//! GPUs as they really are: of several models, split by MIG, and closer to some than to others.

use std::collections::BTreeSet;

use serde_json::json;
use trainyard_fake_nvml::FakeCard;

use crate::yard::{G, Yard, assert_contains, outcome, text, words};

const MASK: &str = "echo $CUDA_DEVICE_ORDER:$CUDA_VISIBLE_DEVICES";

#[test]
fn a_slow_card_before_a_fast_one_keeps_its_index() {
    let yard =
        Yard::with_gpus(2).altered(|cards| (cards[0].name, cards[0].memory) = ("NVIDIA Fake 1050".into(), Some(4 * G)));
    let run = |flags: &[&str]| yard.output(&yard.with(&[("CUDA_DEVICE_ORDER", "FASTEST_FIRST")]).submit(flags, MASK));
    assert_eq!([run(&[]), run(&["--vram", "10G"])], ["PCI_BUS_ID:0\n", "PCI_BUS_ID:1\n"]);
}

#[test]
fn each_mig_instance_runs_one_job_and_its_parent_none() {
    let yard = Yard::with_gpus(1).altered(|cards| {
        let instance = |slot| FakeCard {
            uuid: format!("MIG-{}-{slot}", cards[0].uuid),
            memory: Some(5 * G),
            ..FakeCard::default()
        };
        cards[0].mig = Some((0..5).map(|slot| (slot != 2).then(|| instance(slot))).collect());
    });
    let ids = ["a", "b", "c", "d"].map(|name| yard.running(name, &[], MASK));
    let fifth = yard.submit(&[], "true");
    yard.until_waiting(
        &fifth,
        "0 free: GPU 0:0 runs job 1; GPU 0:1 runs job 2; GPU 0:3 runs job 3; GPU 0:4 runs job 4",
    );
    assert_contains(&yard.run(&["submit", "--gpus", "2", "--", "true"]).fails(2), "cannot use several MIG instances");

    for name in ["a", "b", "c", "d"] {
        yard.release(name);
    }
    let expected = yard.cards[0].mig.iter().flatten().flatten().map(|it| format!("PCI_BUS_ID:{}\n", it.uuid));
    assert_eq!(BTreeSet::from(ids.map(|id| yard.output(&id))), expected.collect());
    assert_eq!(outcome(&yard.finished(&fifth)), "succeeded 0");

    let early = yard.running("e", &[], "");
    yard.set_machine(|machine| machine.cards[0].mig = None);
    yard.until_shown(&["gpus"], "a job still has GPU 0:0, from before the change of MIG");
    yard.release("e");
    yard.finished(&early);

    yard.set_machine(|machine| machine.cards[0].mig = Some(Vec::new()));
    yard.until_shown(&["gpus"], "MIG is on, and it has no instance");
    yard.set_machine(|machine| machine.cards[0].mig = None);
    assert_eq!(yard.ok(&["run", "--shell", MASK]), "PCI_BUS_ID:0\n");
    assert_eq!(yard.json(&["gpus"]).as_array().unwrap().len(), 1);
}

#[test]
fn cards_go_out_in_the_configured_order() {
    let yard = Yard::with_gpus(8).altered(|cards| {
        for (at, card) in (0..).zip(cards) {
            card.nvlink = Some(at % 4);
        }
    });
    yard.configure("gpus = [0, 1, 2, 3, 7, 6, 5, 4]");
    assert_eq!(["a", "b", "c", "d", "e"].map(|name| yard.cards_of(&yard.hold(name, &[], ""))[0]), [0, 1, 2, 3, 7]);
}

#[test]
fn a_job_of_two_gets_a_pair_on_nvlink_or_else_on_one_switch() {
    let by_nvlink = Yard::with_gpus(4).altered(|cards| {
        for (at, card) in (0..).zip(cards) {
            card.nvlink = Some(at / 2);
        }
    });
    let by_switch = Yard::with_gpus(4).altered(|cards| {
        for (at, card) in (0..).zip(cards) {
            card.switch = Some(at % 2);
        }
    });
    assert_eq!(by_nvlink.json(&["gpus"])[0]["links"], json!(["same", "direct", "system", "system"]));
    for (yard, pair) in [(by_nvlink, [2, 3]), (by_switch, [1, 3])] {
        assert_eq!(yard.cards_of(&yard.hold("a", &[], "")), [0]);
        assert_eq!(yard.cards_of(&yard.hold("b", &["--gpus", "2"], "")), pair);
    }
}

#[test]
fn a_process_on_a_card_that_its_job_was_not_given_is_shown_and_counts_against_that_card() {
    let yard = Yard::with_gpus(2);
    let id = yard.running("a", &[], "");
    assert_contains(&yard.ok(&["show", &id]), &format!("0 ({})", yard.cards[0].uuid));
    let pid = yard.pid("a.pid");
    yard.set_machine(|machine| machine.cards[1].processes = vec![(pid.cast_unsigned(), 5 * G)]);
    let job = yard.until_warnings(&id, &["wrong_gpu"]);
    assert_contains(text(&job["warnings"][0]["summary"]), &format!("process {pid} showed up on GPU 1"));
    yard.until_waiting(&yard.submit(&[], "true"), "GPU 1 is in use (5G held by job 1 outside its booking");

    yard.set_machine(|_| {});
    yard.kill_daemon();
    yard.release("a");
    assert_eq!(yard.finished(&id)["warnings"], job["warnings"]);
}

#[test]
fn a_launcher_is_sized_to_the_gpus() {
    let yard = Yard::with_gpus(2);
    yard.bash(
        r#"mkdir bin; for p in torchrun accelerate; do printf '#!/bin/sh\necho ${0##*/} "$@"\n' >bin/$p; done
        chmod +x bin/*; echo 'import sys; print(sys.argv)' >t.py"#,
    )
    .ok();
    let run = |flags: &str| yard.run(&words(&format!("run --path bin {flags} -- t.py --lr 1")));
    assert_eq!(run("--launcher torchrun").ok(), "['t.py', '--lr', '1']\n");
    let torchrun = run("--launcher torchrun --gpus 2").ok();
    assert_eq!(
        torchrun,
        format!("torchrun --nproc_per_node=2 --master_port={} -- t.py --lr 1\n", yard.job("2")["port"])
    );
    assert_contains(&run("--launcher accelerate --gpus 2").ok(), "accelerate launch --multi_gpu --num_processes=2 ");
    assert_contains(
        &yard.run(&words("submit --launcher torchrun -- torchrun t.py")).fails(2),
        "launcher: needs a command like",
    );
}

#[test]
fn a_card_that_is_not_allowed_stays_so_when_one_before_it_vanishes() {
    let yard = Yard::with_gpus(3);
    yard.configure("gpus = [0, 1]");
    yard.ok(&["daemon", "start"]);
    yard.set_machine(|machine| drop(machine.cards.remove(0)));
    yard.until_shown(&["gpus"], "no longer lists it");
    let id = yard.running("a", &[], "");
    assert_eq!(yard.job(&id)["gpus"], json!([{"index": 1, "uuid": yard.cards[1].uuid}]));
    yard.until_waiting(
        &yard.submit(&[], "true"),
        "0 free: GPU 0 is set aside (the driver no longer lists it); GPU 1 runs job 1",
    );
}
