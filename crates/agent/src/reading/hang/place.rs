//! What a Python stack says: what it waits in, and which of its frames is the user's own.

use trainyard_model::hang::{Activity, StackFrame};

/// A frame by the end of its file's path, and its function. An empty function stands for any.
type Pattern = (&'static str, &'static str);

const COLLECTIVES_FILE: &str = "torch/distributed/distributed_c10d.py";
const JOINING: [&str; 3] = ["init_process_group", "new_group", "new_subgroups"];
const POINT_TO_POINT: [&str; 4] = ["send", "recv", "send_object_list", "recv_object_list"];
/// These wait for other ranks only if they are the innermost frame, since the model's own code runs inside them too.
const DDP: [Pattern; 2] = [("torch/nn/parallel/distributed.py", ""), ("torch/distributed/utils.py", "")];
const BACKWARD: [Pattern; 2] =
    [("torch/autograd/graph.py", "_engine_run_backward"), ("torch/autograd/__init__.py", "backward")];
const GPU_SYNC: [Pattern; 2] = [("torch/cuda/__init__.py", "synchronize"), ("torch/cuda/streams.py", "synchronize")];
const LOADER: [Pattern; 1] = [("torch/utils/data/dataloader.py", "")];
const LOADER_WORKER: Pattern = ("torch/utils/data/_utils/worker.py", "_worker_loop");
const QUEUE_GET: Pattern = ("multiprocessing/queues.py", "get");
const SAVING: [Pattern; 8] = [
    ("torch/serialization.py", "save"),
    ("torch/distributed/checkpoint/state_dict_saver.py", ""),
    ("safetensors/torch.py", "save_file"),
    ("", "save_checkpoint"),
    ("", "_save_checkpoint"),
    ("", "save_pretrained"),
    ("accelerate/accelerator.py", "save_state"),
    ("transformers/trainer.py", "save_model"),
];
const COMPILING: [Pattern; 2] = [("torch/_dynamo/convert_frame.py", ""), ("torch/_inductor/compile_fx.py", "")];
const EXITING: [Pattern; 2] = [("threading.py", "_shutdown"), ("multiprocessing/util.py", "_exit_function")];
/// The programs that only start the job's other processes, or serve them.
const SERVICES: [Pattern; 7] = [
    ("multiprocessing/forkserver.py", "main"),
    ("multiprocessing/resource_tracker.py", "main"),
    ("torch/distributed/launcher/api.py", "launch_agent"),
    ("torch/multiprocessing/spawn.py", "join"),
    ("accelerate/commands/launch.py", ""),
    ("deepspeed/launcher/launch.py", ""),
    ("deepspeed/launcher/runner.py", ""),
];
/// A forked process still has its parent's frames below this one.
const PROCESS_START: Pattern = ("multiprocessing/process.py", "_bootstrap");
const LIBRARY_FOLDERS: [&str; 4] = ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3"];

/// The frames that a thread has run itself, the innermost first.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a>(&'a [StackFrame]);

fn fits(frame: &StackFrame, (file, function): Pattern) -> bool {
    frame.file.ends_with(file) && (function.is_empty() || frame.function == function)
}

impl<'a> Stack<'a> {
    pub(super) fn new(frames: &'a [StackFrame]) -> Self {
        Self(frames.split(|frame| fits(frame, PROCESS_START)).next().unwrap_or_default())
    }

    fn has(self, patterns: &[Pattern]) -> bool {
        self.0.iter().any(|frame| patterns.iter().any(|&pattern| fits(frame, pattern)))
    }

    pub(super) fn is_service(self) -> bool {
        self.has(&SERVICES)
    }

    pub(super) fn is_loader_worker(self) -> bool {
        self.has(&[LOADER_WORKER])
    }

    /// Whether this is a loader's worker that waits to be asked for a batch.
    pub(super) fn is_idle_worker(self) -> bool {
        self.0.array_windows().any(|[called, caller]| fits(called, QUEUE_GET) && fits(caller, LOADER_WORKER))
    }

    /// The innermost frame of the user's own files.
    pub(super) fn own_frame(self) -> Option<&'a StackFrame> {
        let is_library = |file: &str| {
            (file.starts_with('<') && file.ends_with('>')) || LIBRARY_FOLDERS.iter().any(|it| file.contains(it))
        };
        // A program's script in `bin` only calls the library that it comes with.
        let is_entry_point = |file: &str| file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']));
        self.0.iter().find(|frame| !is_library(&frame.file) && !is_entry_point(&frame.file))
    }

    /// `waiting in the collective barrier, at train.py:12 in main`.
    pub(super) fn describe(self, activity: Activity, is_rank: bool, cwd: Option<&str>) -> String {
        let Some(innermost) = self.0.first() else { return format!("{}, outside Python code", activity.phrase()) };
        // Code from `python -c` has no file. But neither has what a library generates, so that is the second choice.
        let own = self.own_frame().or(self.0.iter().find(|it| it.file == "<string>"));
        let doing = match self.known_wait(activity, is_rank) {
            Some(wait) if matches!(activity, Activity::Suspended | Activity::Uninterruptible) => {
                format!("{wait} ({})", activity.phrase())
            }
            Some(wait) => wait,
            None if own.is_none_or(|own| own == innermost) => activity.phrase().to_owned(),
            None => format!("{} in {} of {}", activity.phrase(), innermost.function, module_path(&innermost.file)),
        };
        let in_library =
            || StackFrame { file: module_path(&innermost.file).to_owned(), ..innermost.clone() }.place(None);
        format!("{doing}, at {}", own.map_or_else(in_library, |own| own.place(cwd)))
    }

    fn known_wait(self, activity: Activity, is_rank: bool) -> Option<String> {
        let is_saving = self.has(&SAVING);
        if let Some(wait) = self.wait_for_ranks(is_rank) {
            return Some(if is_saving { format!("{wait} while saving a checkpoint") } else { wait });
        }
        let wait = if is_saving {
            "saving a checkpoint"
        } else if self.has(&COMPILING) {
            "compiling"
        } else if self.has(&GPU_SYNC) {
            "waiting for the GPU"
        } else if self.has(&LOADER) {
            // Without workers, the loader runs the user's data set here.
            let is_in_data_set = self
                .own_frame()
                .is_some_and(|own| self.0.iter().take_while(|frame| !fits(frame, LOADER[0])).any(|frame| frame == own));
            return Some(format!("{} in the data loader", if is_in_data_set { activity.phrase() } else { "waiting" }));
        } else if self.has(&BACKWARD) {
            "in the backward pass"
        } else if self.has(&EXITING) {
            "exiting, and waiting for its threads or children"
        } else {
            return None;
        };
        Some(wait.to_owned())
    }

    fn wait_for_ranks(self, is_rank: bool) -> Option<String> {
        // One collective may call another, and the outer one is what the user has written.
        let is_public =
            |frame: &&StackFrame| frame.file.ends_with(COLLECTIVES_FILE) && !frame.function.starts_with('_');
        if let Some(StackFrame { function, .. }) = self.0.iter().rfind(is_public) {
            return Some(if JOINING.contains(&function.as_str()) {
                format!("waiting in {function} for the other ranks to join")
            } else if POINT_TO_POINT.contains(&function.as_str()) || function == "destroy_process_group" {
                format!("waiting in {function} for another rank")
            } else {
                format!("waiting in the collective {function}")
            });
        }
        let innermost = Self(self.0.get(..1)?);
        if innermost.has(&DDP) {
            Some(format!("waiting for the other ranks in DDP's {}", self.0[0].function))
        } else {
            (is_rank && innermost.has(&BACKWARD)).then(|| "in the backward pass, where ranks sync gradients".to_owned())
        }
    }
}

/// A library's file, without the folder in which it is installed.
fn module_path(file: &str) -> &str {
    let in_standard_library = || Some(file.rsplit_once("/python3")?.1.split_once('/')?.1);
    file.rsplit_once("-packages/").map(|(_, path)| path).or_else(in_standard_library).unwrap_or(file)
}
