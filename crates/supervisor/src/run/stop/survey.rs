//! Reading from `/proc` what each of a job's processes is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trainyard_model::Signal;
use trainyard_model::spec::shell::SHELLS;

use super::recipients::{Member, Role, Wait};
use super::remote::RemoteTasks;
use crate::linux::process::{Identity, Process};

/// These take signals only to wait for their command or to pass them on, some of them to their whole process group.
const WRAPPERS: [&str; 8] = ["timeout", "make", "uv", "uvx", "pixi", "mamba", "micromamba", STEP_LAUNCHER];
/// It starts a job's tasks through a cluster's daemons, and relays their output.
const STEP_LAUNCHER: &str = "srun";
/// How the names of their libraries begin.
const FRAMEWORKS: [&str; 5] = ["/libtorch", "/libtensorflow", "/jaxlib", "/libcuda.so", "/libamdhip64"];
/// How the names of the threads begin that training brings with it, and that which any use of a GPU does.
const TRAINING_THREADS: [&str; 4] = ["gloo", "pt_gloo", "pt_nccl", "pt_autograd"];
const GPU_THREAD: &str = "cuda-EvtHandlr";
/// The preloaded `sitecustomize` gives it to the ranks that Lightning's `Trainer` starts.
const FIRST_RANK_FORWARDS: &str = "TRAINYARD_FIRST_RANK_FORWARDS";
/// Words in the arguments of the services that Python and wandb start for a trainer.
const SERVICES: [&str; 4] = ["multiprocessing.resource_tracker", "wandb-core", "wandb-service", "torch_shm_manager"];

/// Where a job's processes are.
#[derive(Clone)]
pub(crate) enum Scope {
    /// Below this process.
    Host,
    /// Below the first process of a container, which runs this script.
    Container(PathBuf),
    /// Below this process, and in the tasks that a cluster has started for the job.
    Allocation(&'static dyn RemoteTasks),
    /// In the trees of the processes that pass this test.
    Trees(Arc<dyn Fn(&Process) -> bool + Send + Sync>),
}

impl Scope {
    pub(super) fn processes(&self) -> Vec<Process> {
        if let Self::Trees(is_root) = self {
            return Process::trees(|process| is_root(process));
        }
        let mut all = Process::descendants();
        if let Self::Allocation(tasks) = self {
            for process in tasks.adopt(&all) {
                if all.iter().all(|known| known.identity != process.identity) {
                    all.push(process);
                }
            }
        }
        let Self::Container(script) = self else { return all };
        let Some(init) = init_among(&all, script) else { return Vec::new() };
        Process::trees(|process| process.parent == init.identity.pid)
    }

    /// A container's first process is told of a stop, so that it leaves the others to us.
    pub(super) fn announce_stop(&self) {
        if let Self::Container(script) = self
            && let Some(init) = init_among(&Process::descendants(), script)
        {
            init.identity.signal(Signal::TERM);
        }
    }
}

/// Parents come before their children, so this is not one of its subshells.
fn init_among<'a>(processes: &'a [Process], script: &Path) -> Option<&'a Process> {
    processes.iter().find(|process| process.arguments().get(1).is_some_and(|word| Path::new(word) == script))
}

pub(super) fn is_shell(process: &Process) -> bool {
    SHELLS.contains(&program(&process.arguments()))
}

/// Unlike a process's name, this is the interpreter of a script.
fn program(arguments: &[String]) -> &str {
    arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default().trim_start_matches('-')
}

pub(super) fn describe(process: &Process, all: &[Process], signal: Signal) -> Member {
    let pid = process.identity.pid;
    let local_rank = process.variable("LOCAL_RANK");
    let parent = all.iter().find(|it| it.identity.pid == process.parent);
    // A first rank that has started the others sets its own variable later, and its helpers inherit that.
    let gives_ranks = |parent: &Process| {
        parent.variable("LOCAL_RANK") != local_rank && (local_rank.as_deref() != Some("0") || !trains(parent, all))
    };
    let was_given_rank = local_rank.is_some() && parent.is_some_and(gives_ranks);
    let uses_gpu = process.threads().iter().any(|name| name.starts_with(GPU_THREAD));
    let libraries = process.read_file("maps");
    let handles_signal = if is_shell(process) {
        // A shell at a prompt catches signals in order to live on. Any shell blocks them while it forks.
        process.catches(signal) && !process.has_terminal
    } else {
        process.catches(signal) || process.blocks(signal)
    };
    // A shell has its background jobs ignore INT and QUIT. bash itself always ignores QUIT, and a trainer may take INT.
    let background_mark = if is_shell(process) { libc::SIGINT } else { libc::SIGQUIT };
    let mut member = Member {
        pid,
        parent: process.parent,
        role: role(process, all),
        handles_signal,
        has_framework: FRAMEWORKS.iter().any(|name| libraries.contains(name)),
        is_rank: was_given_rank || uses_gpu || trains(process, all),
        // Lightning passes TERM on to the ranks that it has started, and they deadlock on a second one.
        hears_from_parent: was_given_rank && signal == Signal::TERM && process.variable(FIRST_RANK_FORWARDS).is_some(),
        is_fork: parent.is_some_and(|parent| parent.arguments() == process.arguments()),
        leads_terminal: leads_terminal(process, all),
        is_background: process.ignores(Signal(background_mark)),
        wait: match process.read_file("wchan").as_str() {
            "do_wait" => Wait::Child,
            call if call.contains("poll") => Wait::Poll,
            _ => Wait::Other,
        },
        relays_output: process.name == STEP_LAUNCHER,
        ..Member::default()
    };
    note_descriptors(&mut member);
    member
}

pub(super) fn leads_terminal(process: &Process, all: &[Process]) -> bool {
    process.has_terminal && all.iter().any(|it| it.identity.pid == process.parent && !it.has_terminal)
}

fn children<'a>(process: &Process, all: &'a [Process]) -> impl Iterator<Item = &'a Process> {
    all.iter().filter(|it| it.parent == process.identity.pid)
}

fn trains(process: &Process, all: &[Process]) -> bool {
    let is_for_training = |name: &String| TRAINING_THREADS.iter().any(|start| name.starts_with(start));
    process.threads().iter().any(is_for_training) || children(process, all).any(is_loader_worker)
}

fn role(process: &Process, all: &[Process]) -> Role {
    let arguments = process.arguments();
    let starts_ranks = process.variable("LOCAL_RANK").is_none()
        && children(process, all).any(|child| child.variable("LOCAL_RANK").as_deref() == Some("0"))
        && !trains(process, all);
    let is_service = arguments.iter().take(5).any(|word| SERVICES.iter().any(|it| word.contains(it)));
    // The process that `srun` forks to clean up blocks the signal, and lives as long as the tasks do.
    if process.name == STEP_LAUNCHER
        && all.iter().any(|it| it.identity.pid == process.parent && it.name == STEP_LAUNCHER)
    {
        Role::Helper
    } else if SHELLS.contains(&program(&arguments)) || WRAPPERS.contains(&program(&arguments)) {
        Role::Wrapper
    } else if is_service || is_loader_worker(process) {
        Role::Helper
    } else if starts_ranks {
        Role::Launcher
    } else {
        Role::Other
    }
}

/// Older versions of PyTorch do not name a worker. All have it catch a set of faults that crash reporters exceed.
fn is_loader_worker(process: &Process) -> bool {
    let catches = |number| process.catches(Signal(number));
    let has_its_handlers = [libc::SIGBUS, libc::SIGSEGV, libc::SIGFPE, libc::SIGTERM].into_iter().all(catches)
        && ![libc::SIGILL, libc::SIGABRT].into_iter().any(catches);
    process.name == "pt_data_worker" || has_its_handlers
}

/// Whether one of its threads waits for room in a pipe.
pub(super) fn is_blocked_on_pipe(process: &Identity) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid)).into_iter().flatten().flatten();
    threads.flat_map(|thread| fs::read_to_string(thread.path().join("wchan"))).any(|call| call.ends_with("pipe_write"))
}

fn note_descriptors(member: &mut Member) {
    for entry in fs::read_dir(format!("/proc/{}/fd", member.pid)).into_iter().flatten().flatten() {
        let (Ok(target), Ok(link)) = (fs::read_link(entry.path()), entry.metadata()) else { continue };
        member.relays_output |= target.ends_with("ptmx");
        let inode = target.to_str().and_then(|it| it.strip_prefix("pipe:[")?.strip_suffix(']')?.parse::<u64>().ok());
        // The link's mode is the descriptor's.
        if link.mode() & libc::S_IRUSR != 0 {
            member.reads.extend(inode);
        } else if entry.file_name() == "1" || entry.file_name() == "2" {
            member.writes.extend(inode);
        }
    }
}
