//! Recording where the processes of a stalled job stand.
//!
//! The stacks are read from each process's memory, through `/proc/PID/mem`. The process is neither signalled nor
//! stopped, and runs no code of ours. So it makes no difference who holds the GIL, and no system call is interrupted, as
//! any signal handler could make it be. The supervisor does the reading because it is an ancestor of the job's
//! processes, which Yama's `ptrace_scope = 1` asks for.
//!
//! | Module | Does |
//! |---|---|
//! | [`recorder`] | When to look: at the agent's request, and before a stop as stalled. |
//! | [`capture`] | One look at all processes, bounded in time and size. |
//! | [`activity`], [`rank`] | What the kernel says of a process, and which rank it is. |
//! | [`memory`], [`symbols`], [`python`] | From a process's memory to its Python stacks. |

mod activity;
mod capture;
mod memory;
mod python;
mod rank;
mod recorder;
mod symbols;

pub(crate) use recorder::HangRecorder;
