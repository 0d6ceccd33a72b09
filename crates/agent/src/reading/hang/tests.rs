use std::fs;

use trainyard_model::Timestamp;
use trainyard_model::hang::{Activity, HungProcess, StackFrame};
use trainyard_model::job::ExitStatus;

use super::*;

const ALL_REDUCE: &str = "torch/distributed/distributed_c10d.py:all_reduce torch/distributed/c10d_logger.py:wrapper";
const LOADER: &str = "selectors.py:select multiprocessing/queues.py:get torch/utils/data/dataloader.py:__next__";
const WORKER: &str = "torch/utils/data/_utils/worker.py:_worker_loop multiprocessing/process.py:_bootstrap \
    torch/utils/data/dataloader.py:__iter__ ./train.py:main";

#[derive(Default)]
struct Job(Hang);

impl Job {
    /// `threads` are stacks of `FILE:FUNCTION`. A file is the user's if it begins with `./`. Pids count from 1.
    fn with(mut self, parent: i32, rank: Option<u32>, activity: Activity, threads: &[&str]) -> Self {
        let frame = |text: &str| {
            let (file, function) = text.split_once(':').unwrap();
            let file = match file.strip_prefix("./") {
                Some(own) => format!("/home/ada/{own}"),
                None if file.starts_with('<') => file.to_owned(),
                None => format!("/home/ada/.venv/lib/python3.12/site-packages/{file}"),
            };
            StackFrame { file, line: Some(7), function: function.into() }
        };
        let first = self.0.stacks.len();
        self.0.stacks.extend(threads.iter().map(|stack| stack.split_whitespace().map(frame).collect()));
        self.0.processes.push(HungProcess {
            pid: i32::try_from(self.0.processes.len()).unwrap() + 1,
            parent,
            name: if threads.is_empty() { "tool" } else { "python" }.into(),
            rank,
            cwd: Some("/home/ada".into()),
            activity,
            threads: (first..self.0.stacks.len()).collect(),
            ..HungProcess::default()
        });
        self
    }

    fn lines(&self) -> Vec<String> {
        summary::lines(&self.0)
    }
}

#[test]
fn ranks_at_one_place_share_a_line_and_those_who_only_wait_for_them_have_none() {
    let reducing = format!("{ALL_REDUCE} ./train.py:step ./train.py:main");
    let mut job = Job::default()
        .with(0, None, Activity::Child, &[])
        .with(1, None, Activity::Sleep, &["torch/distributed/launcher/api.py:launch_agent"])
        .with(2, Some(3), Activity::Other, &[&format!("{LOADER} ./train.py:main")]);
    for rank in [4, 0, 1, 2] {
        job = job.with(2, Some(rank), Activity::Lock, &[&reducing, "./train.py:monitor"]);
    }
    let job = job
        .with(1, None, Activity::Read, &[])
        .with(3, Some(3), Activity::Sleep, &[&format!("./data/set.py:__getitem__ {WORKER}")])
        .with(3, Some(3), Activity::Other, &[&format!("multiprocessing/queues.py:get {WORKER}")])
        .with(3, Some(3), Activity::Read, &["multiprocessing/resource_tracker.py:main <string>:<module>"]);
    let expected = [
        "ranks 0-2, 4: waiting in the collective all_reduce, at train.py:7 in step",
        "rank 3: waiting in the data loader, at train.py:7 in main",
        "1 loader worker of rank 3: sleeping, at data/set.py:7 in __getitem__",
    ];
    assert_eq!(job.lines(), expected);
}

#[test]
fn a_wait_is_named_in_plain_words() {
    let c10d = "torch/distributed/distributed_c10d.py";
    let cases = [
        (format!("{c10d}:all_gather {c10d}:all_gather_object"), "waiting in the collective all_gather_object"),
        (
            format!("{c10d}:barrier lightning/trainer.py:save_checkpoint"),
            "waiting in the collective barrier while saving a checkpoint",
        ),
        (
            format!("torch/distributed/rendezvous.py:_create_c10d_store {c10d}:init_process_group <string>:__init__"),
            "waiting in init_process_group for the other ranks to join",
        ),
        ("torch/autograd/graph.py:_engine_run_backward".into(), "in the backward pass, where ranks sync gradients"),
        ("torch/nn/parallel/distributed.py:_pre_forward".into(), "waiting for the other ranks in DDP's _pre_forward"),
        ("./train.py:main torch/nn/parallel/distributed.py:forward".into(), "waiting for input"),
        ("./train.py:main torch/utils/data/dataloader.py:__next__".into(), "waiting for input in the data loader"),
        ("torch/serialization.py:_save torch/serialization.py:save".into(), "saving a checkpoint"),
        ("torch/cuda/__init__.py:synchronize".into(), "waiting for the GPU"),
        ("urllib3/response.py:read".into(), "waiting for input in read of urllib3/response.py"),
    ];
    for (stack, words) in cases {
        let job = Job::default().with(0, Some(0), Activity::Read, &[&format!("{stack} ./train.py:main")]);
        assert_eq!(job.lines(), [format!("rank 0: {words}, at train.py:7 in main")]);
    }
}

#[test]
fn a_lock_brings_in_the_other_threads_and_an_awaited_program_is_named() {
    let locked = Job::default().with(0, None, Activity::Lock, &["./a.py:main", "tqdm/_monitor.py:run", "./a.py:log"]);
    let main = "python (pid 1): waiting for a lock or another thread, at a.py:7 in main";
    assert_eq!(locked.lines(), [main, "1 other thread: at a.py:7 in log"]);

    let calling = Job::default().with(0, None, Activity::Child, &["./a.py:main"]).with(1, None, Activity::Sleep, &[]);
    assert_eq!(calling.lines()[1..], ["tool (pid 2): sleeping"]);
}

#[test]
fn a_spawned_rank_that_runs_only_a_library_stands_at_that_librarys_frame() {
    let job = Job::default()
        .with(0, None, Activity::Other, &["torch/multiprocessing/spawn.py:join ./train.py:main"])
        .with(1, None, Activity::Read, &["multiprocessing/resource_tracker.py:main <string>:<module>"])
        .with(1, Some(0), Activity::Sleep, &["lib/fit.py:run multiprocessing/process.py:_bootstrap <string>:<module>"]);
    assert_eq!(job.lines(), ["rank 0: sleeping, at lib/fit.py:7 in run"]);
}

#[test]
fn a_process_without_a_stack_is_listed_with_what_the_kernel_says() {
    let mut job = Job::default().with(0, None, Activity::Child, &[]).with(1, Some(1), Activity::Lock, &[]);
    job.0.processes[1].wchan = Some("futex_wait".into());
    job.0.processes[1].problem = Some("not allowed".into());
    assert_eq!(job.lines(), ["rank 1: waiting for a lock or another thread (futex_wait); not allowed"]);
    assert_eq!(Job::default().with(0, None, Activity::Read, &[]).lines(), ["tool (pid 1): waiting for input"]);
}

#[test]
fn the_short_form_stays_short() {
    let add = |job: Job, rank| job.with(0, Some(rank), Activity::Running, &[&format!("./a.py:f{rank}")]);
    assert_eq!((0..20).fold(Job::default(), add).lines()[8..], ["and 12 more places"]);
}

#[test]
fn a_stall_is_asked_about_until_it_ends_and_explains_only_a_failure_that_follows_closely() {
    let folder = tempfile::tempdir().unwrap();
    let answer = |function: &str| {
        fs::remove_file(folder.path().join("hang.wanted")).unwrap();
        let job = Job::default().with(0, Some(0), Activity::Sleep, &[&format!("./s3cr3tvalue/a.py:{function}")]);
        fs::write(folder.path().join("hang.json"), serde_json::to_vec(&job.0).unwrap()).unwrap();
    };
    let redactor = Redactor::of_variables(&[("HF_TOKEN".to_owned(), "s3cr3tvalue".to_owned())].into());
    let mut reader = HangReader::new(folder.path().to_owned(), redactor);
    let start = Instant::now();
    assert!(reader.follow(true, start).is_none());
    assert!(reader.is_pending(start) && !reader.is_pending(start + ANSWER_TIMEOUT));
    answer("first");
    assert_eq!(reader.follow(true, start).unwrap().summary, ["rank 0: sleeping, at <hidden>/a.py:7 in first"]);

    let later = start + REFRESH_INTERVAL;
    assert!(reader.follow(true, later).unwrap().summary[0].ends_with("first"));
    answer("second");
    assert!(reader.follow(true, later).unwrap().summary[0].ends_with("second"));

    assert!(reader.follow(false, later).is_none());
    let exit = |code| Exit::new(ExitStatus::Code(code), Timestamp(0), trainyard_model::Duration::ZERO);
    assert!(reader.at_end(Some(&exit(1)), later).is_some());
    assert!(reader.at_end(Some(&exit(0)), later).is_none());
    assert!(reader.at_end(Some(&exit(1)), later + LAST_WORDS).is_none());
}
