//! What has to hold on every driver and machine that the fake can be.

use trainyard_fake_nvml::{FakeCard, NvmlQuery, Personality};

use crate::yard::{G, HIDDEN_PID, Running, Yard, assert_contains, outcome, until, words};

/// A machine with one card.
struct Rig {
    yard: Yard,
    personality: Personality,
    mps_server: Option<Running>,
}

impl Rig {
    fn new(personality: Personality, change: impl FnOnce(&mut FakeCard)) -> Self {
        let yard = Yard::with_gpus(1).with_personality(personality);
        let mps_server = (personality == Personality::Mps).then(|| {
            yard.bash("cp /bin/sh ../nvidia-cuda-mps-server").ok();
            let mut command = yard.program(yard.root().join("nvidia-cuda-mps-server"));
            let server = Running::start(command.args(["-c", "echo ready; sleep 600; exit"]));
            server.until_printed("ready");
            server
        });
        let rig = Self { yard, personality, mps_server };
        rig.set_card(change);
        rig
    }

    fn set_card(&self, change: impl FnOnce(&mut FakeCard)) {
        self.yard.set_machine(|machine| {
            machine.mps_server = self.mps_server.as_ref().map(|server| server.pid().cast_unsigned());
            change(&mut machine.cards[0]);
        });
    }

    fn is_unified(&self) -> bool {
        self.personality == Personality::Unified
    }
}

fn jobs_run_one_after_another(personality: Personality) {
    let rig = Rig::new(personality, |_| {});
    let yard = &rig.yard;
    yard.assert_finding("gpus", "ok", "1 × NVIDIA Fake 4090");
    let first = yard.running("a", &[], "echo $CUDA_VISIBLE_DEVICES");
    let next = yard.submit(&[], "true");
    assert_eq!(yard.json(&["gpus"])[0]["memory_total"].as_u64(), (!rig.is_unified()).then_some(24 * G));

    rig.set_card(|card| card.processes = vec![(yard.pid("a.pid").cast_unsigned(), 10 * G)]);
    until("the job's memory to be read", || {
        let is_read = yard.json(&["gpus"])[0]["memory_used"].as_u64() >= Some(10 * G);
        (is_read || yard.ok(&["show", &first]).contains("10G of memory")).then_some(())
    });
    assert_eq!(yard.job(&next)["state"], "queued");
    // The fake goes on reporting the memory, so the next job starts at the hand-off or never.
    yard.release("a");
    let mask = if personality == Personality::Mig { &yard.cards[0].uuid } else { "0" };
    assert_eq!(yard.output(&first), format!("{mask}\n"));
    assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");
}

fn strangers_are_named_and_waited_for(personality: Personality) {
    let pids = [std::process::id(), HIDDEN_PID, HIDDEN_PID + 1];
    let rig = Rig::new(personality, |card| card.processes = pids.map(|pid| (pid, 6 * G)).into());
    let yard = &rig.yard;
    let whole = yard.submit(&[], "true");
    yard.until_waiting(&whole, "is in use");
    let card = yard.json(&["gpus"])[0].take();
    let named = card["foreign"]["processes"].as_array().unwrap().iter().take(3).map(|it| it["pid"].as_u64().unwrap());
    let expected = if personality == Personality::Wsl516 { &[][..] } else { &pids };
    assert!(named.eq(expected.iter().map(|&pid| u64::from(pid))), "{card}");
    if !rig.is_unified() {
        assert_eq!(yard.until_waiting(&yard.submit(&words("--vram 10G --priority 1"), "true"), "needs 10G"), "vram");
    }
    rig.set_card(|_| {});
    assert_eq!(outcome(&yard.finished(&whole)), "succeeded 0");
}

fn jobs_share_a_card_unless_it_takes_one_process(personality: Personality) {
    let rig = Rig::new(personality, |_| {});
    let yard = &rig.yard;
    yard.running("a", &words("--vram 100M"), "");
    let second = yard.submit(&words("--vram 100M"), "true");
    if personality == Personality::Exclusive {
        yard.until_waiting(&second, "GPU 0 runs job 1, and takes one job at a time");
        yard.release("a");
    }
    assert_eq!(outcome(&yard.finished(&second)), "succeeded 0");
}

fn a_card_that_cannot_be_read_is_not_handed_out(personality: Personality) {
    let rig = Rig::new(personality, |card| card.failing = vec![NvmlQuery::Memory]);
    let yard = &rig.yard;
    let ids = [yard.submit(&[], "true"), yard.submit(&words("--vram 100M"), "true")];
    for id in &ids {
        yard.until_waiting(id, "is set aside (the driver answers with an unknown error)");
    }
    assert_contains(&yard.ok(&["gpus"]), "set aside");
    rig.set_card(|_| {});
    yard.ok(&["wait", "1-2"]);
}

macro_rules! on_each {
    ($($module:ident: $personality:ident),*) => {$(
        mod $module {
            const PERSONALITY: super::Personality = super::Personality::$personality;

            #[test]
            fn jobs_run_one_after_another() {
                super::jobs_run_one_after_another(PERSONALITY);
            }

            #[test]
            fn strangers_are_named_and_waited_for() {
                super::strangers_are_named_and_waited_for(PERSONALITY);
            }

            #[test]
            fn jobs_share_a_card_unless_it_takes_one_process() {
                super::jobs_share_a_card_unless_it_takes_one_process(PERSONALITY);
            }

            #[test]
            fn a_card_that_cannot_be_read_is_not_handed_out() {
                super::a_card_that_cannot_be_read_is_not_handed_out(PERSONALITY);
            }
        }
    )*};
}

on_each!(
    current: Current, driver_440: Driver440, driver_470: Driver470, driver_535: Driver535, wsl_516: Wsl516, wsl: Wsl,
    desktop: Desktop, unified: Unified, mig: Mig, exclusive: Exclusive, mps: Mps
);
