//! The cause of a failure, for each kind of output that launchers, schedulers and loggers print.

use std::fmt::Write;

use trainyard_formats::series::Point;
use trainyard_model::job::{Exit, ExitStatus, Failure};
use trainyard_model::{Duration, Timestamp};
use trainyard_trainlog::{Hints, LogReader};

const TIME_LIMIT: &str = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-04-01T03:00:12 DUE TO TIME LIMIT ***\n";
const STEP_CANCELLED: &str = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-04-01T03:00:12 ***\n";
const OOM_KILL: &str =
    "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.\n";
const GPU_OOM: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1 GiB free.";
const NCCL_ERROR: &str =
    "torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:3100, unhandled cuda error";
const LOST_PEER: &str = "RuntimeError: [pair.cc:553] Connection closed by peer [10.0.0.2]:9369";

fn explain_exit(log: &str, exit: &Exit) -> Failure {
    let mut reader = LogReader::new(Hints::default());
    let mut sink = |_: &str, _: Point| {};
    reader.feed(log.as_bytes(), Timestamp(0), &mut sink);
    reader.finish(&mut sink);
    reader.explain(exit)
}

fn exit(status: ExitStatus) -> Exit {
    Exit::new(status, Timestamp(0), Duration::ZERO)
}

fn explain(parts: &[&str]) -> Failure {
    explain_exit(&parts.concat(), &exit(ExitStatus::Code(1)))
}

#[track_caller]
fn assert_ending(parts: &[&str], status: ExitStatus, kind: &str, words: &str) {
    let failure = explain_exit(&parts.concat(), &exit(status));
    assert!(failure.kind.to_string() == kind && failure.summary.contains(words), "{failure:#?}");
}

#[track_caller]
fn assert_cause(parts: &[&str], kind: &str, words: &str) {
    assert_ending(parts, ExitStatus::Code(1), kind, words);
}

#[track_caller]
fn assert_remedy(parts: &[&str], words: &str) {
    let failure = explain(parts);
    assert!(failure.remedy.as_ref().is_some_and(|remedy| remedy.contains(words)), "{failure:#?}");
}

fn traceback(exception: &str) -> String {
    format!("Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n    main()\n{exception}\n")
}

fn behind(prefix: &str, lines: &str) -> String {
    lines.lines().fold(String::new(), |all, line| all + prefix + line + "\n")
}

fn steps(range: std::ops::Range<u32>) -> String {
    let mut log = String::new();
    range.for_each(|step| writeln!(log, "step {step}/500 loss 2.5").unwrap_or_default());
    log
}

/// What torchrun prints when rank 1 has ended with `code`.
fn torchrun_report(code: i32) -> String {
    format!(
        "W0401 03:00:12.1 51 api.py:897] Sending process 66 closing signal SIGTERM\n\
         E0401 03:00:12.8 51 api.py:869] failed (exitcode: {code}) local_rank: 1 (pid: 67) of binary: python\n{}\
         ======\ntrain.py FAILED\n------\nFailures:\n[1]:\n  rank      : 0 (local_rank: 0)\n  \
         traceback : Signal 9 (SIGKILL) received by PID 66\n------\n\
         Root Cause (first observed failure):\n[0]:\n  rank      : 1 (local_rank: 1)\n",
        traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    )
}

#[test]
fn slurms_reason_outlasts_the_errors_of_the_teardown() {
    let teardown = traceback("RuntimeError: DataLoader worker (pid 9) is killed by signal: Terminated.")
        + &traceback("torch.distributed.elastic.multiprocessing.api.SignalException: Process 4 got signal: 15")
        + "srun: error: n1: task 0: Exited with exit code 1\n";
    for reason in ["TIME LIMIT", "PREEMPTION", "NODE FAILURE", "JOB REQUEUE"] {
        let line = TIME_LIMIT.replace("TIME LIMIT", reason);
        assert_cause(&[&steps(1..9), STEP_CANCELLED, &line, &teardown.repeat(40)], "signal", reason);
    }
    assert_cause(&[&TIME_LIMIT.replace(" DUE TO TIME LIMIT", ""), &teardown], "signal", "CANCELLED");
    assert_cause(&["srun: error: Node failure on n2\n", STEP_CANCELLED], "signal", "Node failure on n2");
    assert_remedy(&[TIME_LIMIT], "more time");
}

#[test]
fn slurms_line_is_found_at_the_end_of_a_bar() {
    let tqdm = "\rtrain: 50%|#| 5/10 [00:01<00:01, 6it/s, loss=2]";
    assert_cause(&[tqdm, TIME_LIMIT], "signal", "TIME LIMIT");
}

#[test]
fn a_cancel_that_the_run_outlives_counts_only_if_a_signal_ends_it() {
    let log = [&steps(1..5), TIME_LIMIT, &steps(5..30)];
    assert_ending(&log, ExitStatus::Signal(9), "signal", "TIME LIMIT");
    assert_cause(&[&log.concat(), &traceback("KeyError: 'x'")], "exception", "KeyError");
    assert_ending(&[TIME_LIMIT, &steps(1..400)], ExitStatus::Signal(9), "signal", "killed by SIGKILL");
}

#[test]
fn a_tasks_own_error_comes_before_the_cancel_that_it_causes() {
    let error = traceback("KeyError: 'x'");
    let failed = "srun: error: n1: task 0: Exited with exit code 1\n";
    let others = "srun: error: n2: tasks 1-3: Terminated\nsrun: error: n3: task 4: Killed\n";
    assert_ending(&[&error, failed, STEP_CANCELLED, others], ExitStatus::Code(143), "exception", "KeyError");
    assert_ending(&[&error, STEP_CANCELLED, others, failed], ExitStatus::Code(137), "exception", "KeyError");
    assert_cause(&[&error, failed, TIME_LIMIT], "exception", "KeyError");
    assert_cause(&[&error, failed, &"reading a folder\n".repeat(150), TIME_LIMIT], "signal", "TIME LIMIT");
}

#[test]
fn slurms_oom_kill_explains_a_lost_process_but_not_another_error() {
    let worker = traceback("RuntimeError: DataLoader worker (pid(s) 9) exited unexpectedly");
    assert_cause(&[&worker, OOM_KILL], "host_oom", "Detected 1 oom_kill event");
    assert_cause(&[&traceback(LOST_PEER), &torchrun_report(-9), OOM_KILL], "host_oom", "oom_kill");
    assert_cause(&["srun: error: n1: tasks 1-3: Out Of Memory\n", STEP_CANCELLED], "host_oom", "Out Of Memory");
    assert_cause(&[&traceback("KeyError: 'x'"), OOM_KILL], "exception", "KeyError");
}

#[test]
fn the_kernels_oom_kill_explains_a_launchers_killed_child() {
    let exit = Exit { oom_killed: true, ..exit(ExitStatus::Code(1)) };
    assert_eq!(explain_exit(&torchrun_report(-9), &exit).kind.to_string(), "host_oom");
    assert_eq!(explain_exit(&traceback("KeyError: 'x'"), &exit).kind.to_string(), "exception");
}

#[test]
fn each_launchers_report_of_a_killed_child_is_a_signal() {
    let long_command = format!("[ERROR] [launch.py:325] [{}] exits with return code = -9\n", "'--flag', ".repeat(200));
    let cases = [
        ("srun: error: n1: task 3: Killed\n".to_owned(), "SIGKILL"),
        ("srun: error: n1: task 3: Segmentation fault (core dumped)\n".to_owned(), "SIGSEGV"),
        ("srun: error: n1: task 3: Exited with exit code 139\n".to_owned(), "SIGSEGV"),
        (long_command, "SIGKILL: exits with return code = -9"),
        (torchrun_report(-11), "SIGSEGV"),
        (
            traceback("torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGBUS"),
            "SIGBUS",
        ),
        (traceback("Exception: process 3 terminated with signal SIGKILL"), "SIGKILL"),
        (traceback("subprocess.CalledProcessError: Command '['python']' died with <Signals.SIGSEGV: 11>."), "SIGSEGV"),
        ("[rank: 1] Child process with PID 8 terminated with code -11. Forcefully terminating\n".to_owned(), "SIGSEGV"),
        (
            "mpirun noticed that process rank 1 with PID 0 on node n1 exited on signal 9 (Killed).\n".to_owned(),
            "SIGKILL",
        ),
        (
            "prterun noticed that process rank 1 with PID 8 on node n1 exited on\nsignal 9 (Killed).\n".to_owned(),
            "SIGKILL",
        ),
        ("YOUR APPLICATION TERMINATED WITH THE EXIT STRING: Killed (signal 9)\n".to_owned(), "SIGKILL"),
        ("Main process received SIGTERM, exiting\n".to_owned(), "SIGTERM"),
    ];
    for (report, words) in cases {
        assert_cause(&[&steps(1..9), &behind("[rank0]: ", &traceback(LOST_PEER)), &report], "signal", words);
    }
    assert_cause(&["run.sh: line 9:  4410 Killed                  python train.py\n"], "signal", "SIGKILL");
    assert_cause(&["run.sh: line 9:  4410 Terminated              tensorboard\n"], "exit", "Terminated");
}

#[test]
fn the_signal_with_which_a_launcher_ends_the_other_ranks_is_no_cause() {
    let error = behind("[rank1]: ", &traceback("KeyError: 'x'"));
    let lightning = "[rank: 1] Child process with PID 8 terminated with code 1. Forcefully terminating\n";
    assert_ending(&[&error, lightning], ExitStatus::Signal(9), "exception", "KeyError: 'x' (rank 1)");
    assert_cause(&[&error, &torchrun_report(1)], "exception", "KeyError");
}

#[test]
fn a_childs_last_words_outlast_its_launchers_report() {
    let usage = "usage: train.py [-h]\ntrain.py: error: unrecognized arguments: --lr\n";
    let accelerate = traceback("subprocess.CalledProcessError: Command '['python']' returned non-zero exit status 2.");
    let deepspeed = "[INFO] Killing subprocess 44\n".repeat(64) + "[ERROR] ['python'] exits with return code = 2\n";
    for report in [torchrun_report(2), accelerate, deepspeed] {
        assert_cause(&[usage, &report], "bad_argument", "unrecognized arguments: --lr");
    }
    let lost_peer = behind("[rank0]: ", &traceback(LOST_PEER));
    assert_cause(&["No images\n", &lost_peer, &torchrun_report(1)], "exit", "No images");
}

#[test]
fn torchruns_root_cause_gives_the_exception_that_the_log_lacks() {
    let root_cause = "  traceback : ".to_owned() + behind("  ", &traceback(GPU_OOM)).trim_start();
    assert_cause(&[&torchrun_report(1), &root_cause, "======\n"], "gpu_oom", "2.00 GiB");
}

#[test]
fn one_ranks_error_is_found_among_those_of_many_that_lose_it() {
    let lost = |ranks: std::ops::Range<u32>| {
        ranks.fold(String::new(), |all, rank| all + &behind(&format!("[rank{rank}]: "), &traceback(LOST_PEER)))
    };
    let error = behind("[rank40]: ", &traceback("KeyError: 'x'"));
    assert_cause(&[&lost(0..40), &error, &lost(41..99)], "exception", "KeyError: 'x' (rank 40)");

    let timeout = "  what():  [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n";
    assert_cause(&[&traceback("KeyError: 'x'"), timeout, &torchrun_report(-6)], "exception", "KeyError");
    let torn = traceback("KeyErrorKeyError: : 'x''x'");
    assert_eq!(explain(&[&traceback("KeyError: 'x'"), &torn]).summary, "KeyError: 'x'");
}

#[test]
fn a_wrapper_gives_way_to_the_exception_inside_it() {
    let inner = traceback(GPU_OOM);
    let wrappers = [
        "torch.multiprocessing.spawn.ProcessRaisedException: \n\n-- Process 0 terminated with the following error:",
        "torch.OutOfMemoryError: Caught OutOfMemoryError in replica 0 on device 0.",
        "ray.exceptions.RayTaskError(OutOfMemoryError): ray::Worker.step() (pid=9, ip=10.0.0.2)",
    ];
    for wrapper in wrappers {
        assert_cause(&[&traceback(wrapper), &inner], "gpu_oom", "2.00 GiB");
    }
    let outer = traceback("ray.train.base_trainer.TrainingFailedError: The Ray Train run failed.");
    assert_cause(
        &[&inner, "The above exception was the direct cause of the following exception:\n", &outer],
        "gpu_oom",
        "2.00",
    );
}

#[test]
fn rays_memory_monitor_and_dead_actors_are_read() {
    let killed = traceback("ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.");
    assert_cause(&[&killed], "host_oom", "low on memory");

    let died = traceback("ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.");
    let monitor = "(raylet) node_manager.cc:3277: 2 Workers (tasks / actors) killed due to memory pressure (OOM)\n";
    assert_cause(&[&died], "exception", "The actor died");
    assert_cause(&[monitor, &died], "host_oom", "memory pressure");
    assert_cause(&[monitor, &traceback("KeyError: 'x'")], "exception", "KeyError");

    let repeated = traceback("KeyError: 'x'").replace('\n', " [repeated 3x across cluster]\n");
    assert_eq!(explain(&[&behind("(Worker pid=9) ", &repeated), &died]).summary, "KeyError: 'x'");
}

#[test]
fn a_traceback_is_read_behind_a_loggers_prefix() {
    let logged = |prefix| behind(prefix, &traceback("KeyError: 'x'")).replacen("12:00:09", "12:00:8", 2);
    let after = "12:00:10 - ERROR - main - the subprocess has exited\n";
    assert_eq!(explain(&[&logged("12:00:09 - INFO - main - "), after]).summary, "KeyError: 'x'");
    assert_eq!(explain(&[&logged("ERROR 04-01 12:00:09 [core.py:387] ")]).summary, "KeyError: 'x'");
    assert_eq!(explain(&["12:00 ERROR training failed: ValueError: no labels\n"]).summary, "ValueError: no labels");
}

#[test]
fn richs_box_is_read_with_its_wrapped_message() {
    let boxed = "╭─ Traceback (most recent call last) ──╮\n│ /src/train.py:9 in main              │\n\
                 │ ❱ 9 loss = step(10)                  │\n╰──────────────────────────────────────╯\n\
                 OutOfMemoryError: CUDA out of memory.\nTried to allocate 2.00 GiB\nSaving the log\n";
    for log in [boxed.to_owned(), behind("          ", boxed)] {
        let failure = explain(&[&log]);
        assert_eq!(failure.summary, "out of GPU memory: tried to allocate 2.00 GiB");
        assert_eq!(failure.log[0], "/src/train.py:9 in main");
    }
}

#[test]
fn running_out_of_memory_is_found_inside_a_librarys_error() {
    let nccl = traceback(NCCL_ERROR);
    let last_error = "ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\n";
    assert_cause(&[&nccl, last_error, "Cuda failure 2 'out of memory'\n"], "gpu_oom", "'out of memory'");
    assert_cause(&["n1:8:8 [0] alloc.h:50 NCCL WARN Cuda failure 'out of memory'\n", &nccl], "gpu_oom", "NCCL WARN");
    assert_cause(&[&nccl, last_error, "Cuda failure 1 'invalid argument'\n"], "nccl", "unhandled cuda error");
    for status in ["CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED"] {
        assert_cause(&[&traceback(&format!("RuntimeError: CUDA error: {status}"))], "gpu_oom", status);
    }
    assert_cause(&[&traceback("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED")], "exception", "CUBLAS");
}

#[test]
fn a_fault_of_the_card_is_hardware_and_one_of_the_program_is_not() {
    let launch_failure = traceback("RuntimeError: CUDA error: unspecified launch failure");
    let xid = |code| format!("NVRM: Xid (PCI:0000:3b:00): {code}, pid=9, name=python\n");
    assert_cause(&[&xid(79), &launch_failure], "hardware", "Xid");
    assert_cause(&[&xid(31), &launch_failure], "exception", "launch failure");
    assert_cause(&[&xid(79), &traceback("KeyError: 'x'")], "exception", "KeyError");
    assert_cause(&["NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.\n"], "hardware", "fallen off the bus");
    let abort = "  what():  NCCL watchdog thread terminated with exception: CUDA error: uncorrectable NVLink error\n";
    assert_cause(&[abort, &torchrun_report(-6)], "hardware", "NVLink");
    assert_cause(&["| GPU  Name | Volatile Uncorr. ECC |\n"], "exit", "ECC");
}

#[test]
fn common_errors_have_a_remedy_of_their_own() {
    let gated = traceback("huggingface_hub.errors.GatedRepoError: 401 Client Error.");
    let chained = "The above exception was the direct cause of the following exception:\n";
    assert_remedy(&[&gated, "Please log in.\n", chained, &traceback("OSError: cannot load the config")], "HF_TOKEN");
    assert_remedy(&[&traceback("RuntimeError: Address already in use")], "{{port}}");
    assert_remedy(&[&traceback("RuntimeError: CUDA error: device-side assert triggered")], "out of range");

    let asserts = "Indexing.cu:1289: block: [1,0,0], thread: [3,0,0] Assertion `index < size` failed.\n".repeat(500);
    assert_remedy(&[&asserts, &traceback("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED")], "out of range");

    let worker = traceback("RuntimeError: DataLoader worker (pid(s) 9) exited unexpectedly");
    let bus_error =
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory\n";
    let torch_file = traceback("RuntimeError: unable to write to file </torch_9_1>: No space left on device (28)");
    let nccl = traceback(NCCL_ERROR) + "Last error:\nError while creating shared memory segment /dev/shm/nccl-a\n";
    for log in [bus_error.to_owned() + &worker, torch_file, nccl] {
        assert_remedy(&[&log], "/dev/shm is too small");
    }
}

#[test]
fn an_error_that_the_run_has_survived_is_not_blamed() {
    let oom = traceback(GPU_OOM);
    let survived = [
        oom.clone() + &steps(1..9),
        oom.clone() + &torchrun_report(1) + &steps(1..9),
        "srun: error: n1: task 3: Killed\n".to_owned() + OOM_KILL + &steps(1..9),
        "Exception ignored in: <function Loader.__del__ at 0x7f>\n".to_owned() + &oom,
        behind("(Worker pid=9) ", &traceback("SystemExit: 1")),
        "--- Logging error ---\n".to_owned() + &oom,
        "Exception in thread Thread-1:\n".to_owned() + &traceback("KeyError: 'x'"),
        behind("W0401 03:00:12.1 51 convert_frame.py:9] ", &traceback("KeyError: 'x'")),
        "ModuleNotFoundError: No module named 'apex'\n".to_owned(),
        "CUDA out of memory, retrying with a smaller batch\n".to_owned(),
        "process 3 terminated with exit code 0\n".to_owned(),
    ];
    for log in survived {
        assert_eq!(explain(&[&log, "No images\n"]).summary, "exited with code 1: No images", "{log}");
    }
    let error = traceback("KeyError: 'x'");
    assert_cause(&[&oom, "WARNING: retrying with a smaller batch\n", &error], "exception", "KeyError");
    assert_cause(
        &[&error, "Exception ignored in: <function f at 0x7f>\n", &traceback("OSError: closed")],
        "exception",
        "KeyError",
    );
}

#[test]
fn a_secret_is_hidden_wherever_a_line_is_cut() {
    let secret = "0123456789abcdefghij";
    for padding in (400..520).step_by(7) {
        let command = format!("{} --hf_token {secret}", "x".repeat(padding));
        let launcher = format!("[ERROR] {command} exits with return code = -9 {command}\n");
        for log in [launcher, traceback(&format!("ValueError: {command}"))] {
            let failure = format!("{:?}", explain(&[&log]));
            assert!(!failure.contains(&secret[..4]), "{failure}");
        }
    }
}
