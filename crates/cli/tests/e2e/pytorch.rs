//! Real fine-tunings with the Hugging Face Trainer, on the CPU.

use std::path::Path;
use std::time::Duration;

use crate::yard::{Running, Yard, assert_contains, outcome, repository, text};

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn fine_tunings_outlast_a_killed_daemon_and_a_cancel() {
    let python = std::env::var("TRAINYARD_TEST_PYTHON").unwrap();
    let yard = Yard::with_gpus(1);
    let (script, readme) = (repository().join("examples/finetune.py"), repository().join("README.md"));
    let submit = |steps: &str| {
        let mut command = yard.command(&["submit", "--", &python]);
        command.args([&script, &readme]).args(["--steps", steps, "--out", "{{output_dir}}"]);
        // The model comes from the hub, by this machine's certificates and proxies.
        let for_hub =
            |name: &str| ["HF_", "SSL_", "_CA_BUNDLE", "_PROXY"].iter().any(|part| name.to_uppercase().contains(part));
        command.env("HF_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("huggingface"));
        command.envs(std::env::vars().filter(|(name, _)| for_hub(name))).env("HF_HUB_DISABLE_TELEMETRY", "1");
        Running::start(&mut command).finish().ok().trim().to_owned()
    };
    let patience = Duration::from_mins(15);
    let until_training = |id: &str, steps: &str| {
        let follow = yard.start(&["logs", "--raw", "-f", id]);
        follow.until_printed_within(patience, &format!(" 1/{steps} "));
    };
    let [first, second, third] = ["10", "100000", "5"].map(submit);

    until_training(&first, "10");
    yard.kill_daemon();
    until_training(&second, "100000");
    yard.ok(&["cancel", &second]);
    yard.start(&["wait", &first, &third]).finish_within(patience).ok();

    assert_eq!(outcome(&yard.job(&second)), "cancelled 143");
    for (id, steps) in [(first, 10), (third, 5)] {
        let raw = yard.ok(&["logs", "--raw", &id]);
        assert_eq!(raw.matches("{'loss':").count(), steps / 5, "{raw}");
        assert_contains(&yard.output(&id), &format!("| {steps}/{steps} ["));
        let model = Path::new(text(&yard.job(&id)["output_dir"])).join("model.safetensors");
        assert!(model.metadata().unwrap().len() > 300_000_000);
    }
}
