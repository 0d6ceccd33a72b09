//! Reading the traits of a job's processes from `/proc`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use trainyard_model::Signal;
use trainyard_model::spec::shell::SHELLS;

use super::recipients::{BlockedOn, ProcessRole, ProcessTraits};
use crate::STEP_LAUNCHERS;
use crate::linux::process::{Process, ProcessIdentity};

/// These programs handle signals only to wait for their command or to pass them on, some to their whole process group.
const WRAPPERS: [&str; 7] = ["timeout", "make", "uv", "uvx", "pixi", "mamba", "micromamba"];
/// The beginnings of the names of the frameworks' libraries.
const FRAMEWORK_LIBRARIES: [&str; 5] = ["/libtorch", "/libtensorflow", "/jaxlib", "/libcuda.so", "/libamdhip64"];
/// The beginnings of the names of the threads that a training process has.
const TRAINING_THREADS: [&str; 4] = ["gloo", "pt_gloo", "pt_nccl", "pt_autograd"];
/// Any process that uses a GPU has this thread.
const GPU_THREAD: &str = "cuda-EvtHandlr";
/// Our `sitecustomize` sets this variable for the ranks that Lightning's `Trainer` starts.
const FIRST_RANK_FORWARDS: &str = "TRAINYARD_FIRST_RANK_FORWARDS";
/// Words in the arguments of the services that Python, PyTorch and wandb start for a trainer.
const TRAINER_SERVICES: [&str; 4] =
    ["multiprocessing.resource_tracker", "wandb-core", "wandb-service", "torch_shm_manager"];

pub(super) fn is_shell(process: &Process) -> bool {
    SHELLS.contains(&program(&process.arguments()))
}

fn is_step_launcher(process: &Process) -> bool {
    STEP_LAUNCHERS.contains(&process.name.as_str())
}

/// The name of the program. For a script this is its interpreter, whereas the process's name is the script's.
fn program(arguments: &[String]) -> &str {
    arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default().trim_start_matches('-')
}

pub(super) fn describe(process: &Process, all: &[Process], signal: Signal) -> ProcessTraits {
    let pid = process.identity.pid;
    let local_rank = process.variable("LOCAL_RANK");
    let parent = parent_of(process, all);
    // A first rank that starts the others sets its own `LOCAL_RANK` later, and its helpers inherit that without being ranks.
    let gives_ranks = |parent: &Process| {
        parent.variable("LOCAL_RANK") != local_rank && (local_rank.as_deref() != Some("0") || !trains(parent, all))
    };
    let was_given_rank = local_rank.is_some() && parent.is_some_and(gives_ranks);
    let uses_gpu = process.threads().iter().any(|name| name.starts_with(GPU_THREAD));
    let libraries = process.read_file("maps");
    let handles_signal = if is_shell(process) {
        // An interactive shell catches signals only to live on, and any shell blocks them while it forks.
        process.catches(signal) && !process.has_terminal
    } else {
        process.catches(signal) || process.blocks(signal)
    };
    // A shell makes its background jobs ignore INT and QUIT. But bash always ignores QUIT, and a trainer may handle INT.
    let background_mark = if is_shell(process) { libc::SIGINT } else { libc::SIGQUIT };
    let mut member = ProcessTraits {
        pid,
        parent: process.parent,
        role: role(process, all),
        handles_signal,
        has_framework: FRAMEWORK_LIBRARIES.iter().any(|name| libraries.contains(name)),
        is_rank: was_given_rank || uses_gpu || trains(process, all),
        // Lightning passes TERM on to the ranks that it has started, and they deadlock on a second one.
        hears_from_parent: was_given_rank && signal == Signal::TERM && process.variable(FIRST_RANK_FORWARDS).is_some(),
        is_fork: parent.is_some_and(|parent| parent.arguments() == process.arguments()),
        leads_terminal: leads_terminal(process, all),
        is_background: process.ignores(Signal(background_mark)),
        wait: match process.read_file("wchan").as_str() {
            "do_wait" => BlockedOn::Child,
            call if call.contains("poll") => BlockedOn::Poll,
            _ => BlockedOn::Other,
        },
        relays_output: is_step_launcher(process),
        ..ProcessTraits::default()
    };
    add_pipes(&mut member);
    member
}

pub(super) fn leads_terminal(process: &Process, all: &[Process]) -> bool {
    process.has_terminal && parent_of(process, all).is_some_and(|parent| !parent.has_terminal)
}

fn parent_of<'a>(process: &Process, all: &'a [Process]) -> Option<&'a Process> {
    all.iter().find(|other| other.identity.pid == process.parent)
}

fn children<'a>(process: &Process, all: &'a [Process]) -> impl Iterator<Item = &'a Process> {
    all.iter().filter(|other| other.parent == process.identity.pid)
}

fn trains(process: &Process, all: &[Process]) -> bool {
    let is_for_training = |name: &String| TRAINING_THREADS.iter().any(|start| name.starts_with(start));
    process.threads().iter().any(is_for_training) || children(process, all).any(is_loader_worker)
}

fn role(process: &Process, all: &[Process]) -> ProcessRole {
    let arguments = process.arguments();
    let starts_ranks = process.variable("LOCAL_RANK").is_none()
        && children(process, all).any(|child| child.variable("LOCAL_RANK").as_deref() == Some("0"))
        && !trains(process, all);
    let is_service = arguments.iter().take(5).any(|word| TRAINER_SERVICES.iter().any(|service| word.contains(service)));
    // The process that a step launcher forks to clean up blocks the signal, and lives as long as the tasks do.
    if is_step_launcher(process) && parent_of(process, all).is_some_and(is_step_launcher) {
        ProcessRole::Helper
    } else if SHELLS.iter().chain(&WRAPPERS).chain(&STEP_LAUNCHERS).any(|name| *name == program(&arguments)) {
        ProcessRole::Wrapper
    } else if is_service || is_loader_worker(process) {
        ProcessRole::Helper
    } else if starts_ranks {
        ProcessRole::Launcher
    } else {
        ProcessRole::Other
    }
}

/// Older versions of PyTorch do not name their workers. But all make them catch exactly these faults, whereas a crash
/// reporter catches ILL and ABRT too.
fn is_loader_worker(process: &Process) -> bool {
    let catches = |number| process.catches(Signal(number));
    let has_its_handlers = [libc::SIGBUS, libc::SIGSEGV, libc::SIGFPE, libc::SIGTERM].into_iter().all(catches)
        && ![libc::SIGILL, libc::SIGABRT].into_iter().any(catches);
    process.name == "pt_data_worker" || has_its_handlers
}

/// Whether one of the process's threads is waiting for room in a pipe.
pub(super) fn is_blocked_on_pipe(process: &ProcessIdentity) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid)).into_iter().flatten().flatten();
    threads.flat_map(|thread| fs::read_to_string(thread.path().join("wchan"))).any(|call| call.ends_with("pipe_write"))
}

fn add_pipes(member: &mut ProcessTraits) {
    for entry in fs::read_dir(format!("/proc/{}/fd", member.pid)).into_iter().flatten().flatten() {
        let Ok(target) = fs::read_link(entry.path()) else { continue };
        let Ok(link) = entry.metadata() else { continue };
        member.relays_output |= target.ends_with("ptmx");
        let inode =
            target.to_str().and_then(|name| name.strip_prefix("pipe:[")?.strip_suffix(']')?.parse::<u64>().ok());
        // The link's permissions tell whether the descriptor is open for reading.
        if link.mode() & libc::S_IRUSR != 0 {
            member.reads.extend(inode);
        } else if entry.file_name() == "1" || entry.file_name() == "2" {
            member.writes.extend(inode);
        }
    }
}
