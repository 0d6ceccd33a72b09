//! A Trainer that is killed in the middle of a save.

use super::{WAIT_TIMEOUT, script, submit_python};
use crate::yard::{Yard, assert_contains, text, words};

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_trainer_that_is_killed_at_each_stage_of_a_save_still_finishes() {
    let yard = Yard::with_gpus(2);
    let trainer = script("crates/cli/tests/scripts/killed_trainer.py");
    let flags = words("--retries 4 --checkpoint checkpoint-* --resume-arg --resume={{checkpoint}}");
    let stages = [
        "model.safetensors:half model.safetensors training_args.bin optimizer.pt:half",
        "optimizer.pt scheduler.pt rng_state.pth trainer_state.json:half",
    ];
    for id in stages.map(|stages| submit_python(&yard, &flags, &[&[trainer.as_str()], &words(stages)[..]].concat())) {
        yard.start(&["wait", &id]).finish_within(WAIT_TIMEOUT);
        assert_contains(&yard.output(&id), "finished at step 12");
        let job = yard.job(&id);
        let resumes: Vec<_> =
            job["attempts"].as_array().unwrap()[1..].iter().map(|it| text(&it["resumed_from"])).collect();
        let whole = [2, 4, 6, 8].map(|step| format!("{}/runs/{id}/checkpoint-{step}", yard.work.display()));
        assert_eq!(resumes, whole, "{job:#}");
    }
}
