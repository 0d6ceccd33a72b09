//! A real deadlock of two ranks.

use std::fs;

use super::{WAIT_TIMEOUT, script, submit_python};
use crate::hangs::{make_log_older, short_form};
use crate::yard::{Yard, assert_contains, until_within};

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn a_deadlock_says_which_rank_waits_in_a_collective_and_which_in_its_loader() {
    let yard = Yard::with_gpus(2);
    yard.write("train.py", fs::read(script("crates/cli/tests/scripts/deadlock.py")).unwrap());
    let id = submit_python(&yard, &["--gpus", "2"], &["-m", "torch.distributed.run", "--nproc_per_node=2", "train.py"]);
    until_within(WAIT_TIMEOUT, "the last step of both ranks", || {
        (yard.ok(&["logs", "--raw", &id]).matches("step 10/20").count() == 2).then_some(())
    });
    make_log_older(&yard, &id);

    let expected = [
        "rank 0: waiting in the collective all_reduce, at train.py:26 in train",
        "rank 1: waiting in the data loader, at train.py:25 in train",
        "1 loader worker of rank 1: waiting for a lock or another thread, at train.py:19 in __getitem__",
    ];
    assert_eq!(short_form(&yard.until_warnings(&id, &["stalled"])), expected);
    assert_contains(&yard.ok(&["show", &id, "--stacks"]), "torch/utils/data/_utils/worker.py:");

    yard.ok(&["cancel", &id]);
    assert_eq!(short_form(&yard.finished(&id)), expected);
}
