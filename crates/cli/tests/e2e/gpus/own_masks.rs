//! Launchers and scripts that set a mask of their own.

use crate::yard::{Yard, words};

/// Cards 0 and 1 of four are taken, and so the next job of two gets 2 and 3.
fn half_taken() -> Yard {
    let yard = Yard::with_gpus(4);
    yard.running("other", &words("--gpus 2"), "");
    yard
}

#[test]
fn a_mask_that_a_job_sets_chooses_among_its_own_cards() {
    let yard = half_taken();
    let cases = [
        ("0", "2"),
        ("1", "3"),
        ("3", "3"),
        ("3,2", "3,2"),
        ("1, 0", "3,2"),
        ("4,6", "2,3"),
        ("0,1,2,3", "2,3"),
        (&yard.cards[3].uuid, "3"),
        (&yard.cards[1].uuid, "2"),
        ("", ""),
        ("-1", "-1"),
    ];
    let (given, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let line =
        format!("for m in '{}'; do CUDA_VISIBLE_DEVICES=$m printenv CUDA_VISIBLE_DEVICES; done", given.join("' '"));
    assert_eq!(yard.ok(&["run", "--gpus", "2", "--shell", &line]).lines().collect::<Vec<_>>(), expected);
    assert_eq!(yard.ok(&words("run --gpus 0 -- env CUDA_VISIBLE_DEVICES=0 printenv CUDA_VISIBLE_DEVICES")), "\n");
}

#[test]
fn workers_that_count_from_zero_get_a_card_each_whichever_the_job_has() {
    let yard = Yard::with_gpus(4);
    yard.running("other", &[], "");
    let line = "for m in 0 1 2; do CUDA_VISIBLE_DEVICES=$m printenv CUDA_VISIBLE_DEVICES; done";
    assert_eq!(yard.ok(&["run", "--gpus", "3", "--shell", line]), "3\n1\n2\n");
}

#[test]
fn a_script_stays_on_its_card_whatever_it_does_to_its_environment() {
    let yard = half_taken();
    let script = r#"
import ctypes, os, subprocess
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
os.environ.update(CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="FASTEST_FIRST")
print(getenv(b"CUDA_VISIBLE_DEVICES").decode(), getenv(b"CUDA_DEVICE_ORDER").decode())
del os.environ["CUDA_VISIBLE_DEVICES"]
assert getenv(b"CUDA_VISIBLE_DEVICES") == b"2"
for env in (os.environ, {}):
    subprocess.run(["/bin/bash", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"], env=env)
"#;
    std::fs::write(yard.work.join("train.py"), script).unwrap();
    assert_eq!(yard.ok(&words("run -- python3 train.py")), "2 PCI_BUS_ID\n".repeat(3));
}

#[test]
#[ignore = "needs PyTorch, named by TRAINYARD_TEST_PYTHON"]
fn the_saved_gpu_ids_of_accelerate_move_no_job() {
    let yard = half_taken();
    yard.bash(
        r#"mkdir -p ../.cache/huggingface/accelerate
        printf '%s\n' 'compute_environment: LOCAL_MACHINE' "distributed_type: 'NO'" "gpu_ids: '0'" 'num_processes: 1' \
            >../.cache/huggingface/accelerate/default_config.yaml
        echo 'import os; print("card", os.environ["CUDA_VISIBLE_DEVICES"])' >train.py"#,
    )
    .ok();
    let python = std::env::var("TRAINYARD_TEST_PYTHON").unwrap();
    // accelerate sets the mask of the kind of device that PyTorch has, and this PyTorch has none.
    let launch = "import accelerate.utils.launch as it; it.get_torch_accelerator_backend = lambda **_: ('cuda', None)
from accelerate.commands.launch import main; main()";
    std::fs::write(yard.work.join("launch.py"), launch).unwrap();
    let by_hand = yard.bash(&format!("CUDA_VISIBLE_DEVICES=2 {python} launch.py train.py")).ok();
    assert_eq!(by_hand, "card 0\n");
    let queued = yard.ok(&["run", "--", &python, "launch.py", "train.py"]);
    assert!(queued.ends_with("card 2\n"), "{queued}");
}
