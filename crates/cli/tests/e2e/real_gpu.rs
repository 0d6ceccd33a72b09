//! On a machine with a real, idle NVIDIA card. `TRAINYARD_TEST_CUDA_PYTHON` names a Python with PyTorch for CUDA.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use crate::yard::{Running, Yard, outcome, text, until};

/// The tests take turns, so that neither sees the other's memory.
fn on_real_cards() -> (MutexGuard<'static, ()>, Yard) {
    static CARDS: Mutex<()> = Mutex::new(());
    let turn = CARDS.lock().unwrap_or_else(PoisonError::into_inner);
    let yard = Yard::without_gpus();
    Running::start(&mut with_real_driver(&yard, &["daemon", "start"])).finish().ok();
    assert!(!free_cards(&yard).is_empty(), "no free GPU");
    (turn, yard)
}

fn with_real_driver(yard: &Yard, arguments: &[&str]) -> std::process::Command {
    let mut command = yard.command(arguments);
    command.env("LD_LIBRARY_PATH", std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default());
    command
}

fn free_cards(yard: &Yard) -> Vec<Value> {
    yard.json(&["gpus"]).as_array().unwrap().iter().filter(|card| card["free"] == true).cloned().collect()
}

fn submit(yard: &Yard, gpus: &str, script: &str) -> String {
    let python = std::env::var("TRAINYARD_TEST_CUDA_PYTHON").unwrap();
    let arguments = ["submit", "--gpus", gpus, "--", &python, "-W", "ignore", "-c", script];
    Running::start(&mut with_real_driver(yard, &arguments)).finish().ok().trim().to_owned()
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn pytorch_sees_exactly_the_assigned_card() {
    let (_turn, yard) = on_real_cards();
    let script = "import torch
for at in range(torch.cuda.device_count()): print(f'GPU-{torch.cuda.get_device_properties(at).uuid}')";
    assert_eq!(yard.output(&submit(&yard, "0", script)), "");
    // Each round leaves a blocker on the card that it tried, so that the next gets another.
    for round in 0..free_cards(&yard).len().min(4) {
        let id = submit(&yard, "1", script);
        assert_eq!(yard.output(&id).trim(), text(&yard.job(&id)["gpus"][0]["uuid"]));
        yard.running(&format!("blocker{round}"), &[], "");
    }
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_cards_memory_is_free_after_a_cancel() {
    const HELD: u64 = 2 << 30;
    let (_turn, yard) = on_real_cards();
    let card = free_cards(&yard).swap_remove(0);
    let index = usize::try_from(card["index"].as_u64().unwrap()).unwrap();
    let before = card["memory_used"].as_u64().unwrap();
    let used = || yard.json(&["gpus"])[index]["memory_used"].as_u64().unwrap();

    // The memory is held by a worker in its own session that ignores TERM, as under a launcher.
    let script = format!(
        "import os, signal, time
if os.fork() == 0:
    os.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN)
    import torch; held = torch.ones({HELD}, dtype=torch.uint8, device='cuda')
time.sleep(1000)"
    );
    yard.configure("[defaults]\ngrace = '2s'");
    let id = submit(&yard, "1", &script);
    until("the memory to be taken", || (used() >= before + HELD).then_some(()));
    yard.ok(&["cancel", &id]);
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 143");
    until("the memory to be free", || (used() < before + HELD / 8).then_some(()));
}
