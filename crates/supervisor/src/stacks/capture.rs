//! One look at all of a job's processes, bounded in time and size.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use trainyard_model::hang::{Hang, HungProcess, StackFrame};
use trainyard_model::json_size;

use super::memory::Memory;
use super::symbols::Symbols;
use super::{activity, python, rank};
use crate::linux::owner::Owner;
use crate::linux::process::{Process, ProcessIdentity};
use crate::run::stop::ProcessScope;
use crate::slow_step;

/// After this time, the memory of no further process is read.
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_PROCESSES: usize = 256;
/// The stacks travel in the agent's reports, and stay in the job's record. This counts their JSON.
const MAX_STACK_BYTES: usize = 128 << 10;

/// A process with the stacks of its threads, that of the main thread first.
type Inspected = (HungProcess, Vec<Vec<StackFrame>>);

pub(super) struct Inspector {
    owner: Owner,
    scope: ProcessScope,
    /// A read blocks while a driver or a mount holds the process's memory, and no second thread is to join it there.
    being_read: Mutex<HashSet<ProcessIdentity>>,
}

impl Inspector {
    pub(super) fn new(owner: Owner, scope: ProcessScope) -> Self {
        Self { owner, scope, being_read: Mutex::default() }
    }

    pub(super) fn capture(self: &Arc<Self>) -> Hang {
        let deadline = Instant::now() + CAPTURE_TIMEOUT;
        let mut hang = Hang { at: SystemTime::now().into(), ..Hang::default() };
        let inspector = Arc::clone(self);
        let processes = slow_step::or_abandon(move || inspector.scope.processes()).unwrap_or_default();
        let inspected = processes.into_iter().take(MAX_PROCESSES).map(|process| self.inspect(process, deadline));
        add_within(&mut hang, inspected.collect(), MAX_STACK_BYTES);
        hang
    }

    fn inspect(self: &Arc<Self>, process: Process, deadline: Instant) -> Inspected {
        let (activity, wchan) = activity::of(&process);
        let known = HungProcess {
            pid: process.identity.pid,
            parent: process.parent,
            name: process.name.clone(),
            activity,
            wchan,
            ..HungProcess::default()
        };
        let unread = |problem: &str| (HungProcess { problem: Some(problem.to_owned()), ..known.clone() }, Vec::new());
        if Instant::now() >= deadline || !self.being_read().insert(process.identity.clone()) {
            return unread("its memory could not be read in time");
        }
        let inspector = Arc::clone(self);
        let described = known.clone();
        let read = move || {
            // With the owner's rights, a job learns nothing of a program that runs with more.
            let inspected = inspector.owner.with_rights(|| read_process(&process, described));
            inspector.being_read().remove(&process.identity);
            inspected
        };
        match slow_step::or_abandon(read) {
            Some(Ok(inspected)) => inspected,
            Some(Err(error)) => unread(&format!("cannot act as its owner: {error}")),
            None => unread("its memory could not be read in time"),
        }
    }

    fn being_read(&self) -> MutexGuard<'_, HashSet<ProcessIdentity>> {
        self.being_read.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read_process(process: &Process, mut described: HungProcess) -> Inspected {
    // Root in a container may look at a process only with that one's user id.
    (described.activity, described.wchan) = activity::of(process);
    let cwd = fs::read_link(format!("/proc/{}/cwd", described.pid));
    described.cwd = cwd.ok().map(|path| path.to_string_lossy().into_owned());
    let memory = match Memory::open(described.pid) {
        Ok(memory) => memory,
        Err(error) => {
            described.rank = rank::at_start(process);
            described.problem = Some(explain_unopened(&error));
            return (described, Vec::new());
        }
    };
    let symbols = Symbols::of(&memory, &process.read_file("maps"));
    described.rank = rank::at_present(&memory, &symbols).or_else(|| rank::at_start(process));
    let stacks = python::stacks(&memory, &symbols).unwrap_or_else(|error| {
        described.problem = Some(error.to_string());
        Vec::new()
    });
    (described, stacks)
}

fn explain_unopened(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::PermissionDenied {
        "the kernel does not allow reading its memory".to_owned()
    } else {
        format!("cannot read its memory: {error}")
    }
}

/// Adds the processes, and as many of their stacks as fit in `room` bytes. Those of the main threads go first.
fn add_within(hang: &mut Hang, inspected: Vec<Inspected>, mut room: usize) {
    let mut threads = Vec::new();
    for (position, (process, stacks)) in inspected.into_iter().enumerate() {
        hang.processes.push(process);
        threads.extend(stacks.into_iter().enumerate().map(|(number, stack)| (number, position, stack)));
    }
    threads.sort_by_key(|&(number, position, _)| (number, position));
    for (number, position, stack) in threads {
        let process = &mut hang.processes[position];
        // After a gap, another thread could pass for the main one.
        if process.threads.len() < number {
            continue;
        }
        if let Some(index) = hang.stacks.iter().position(|known| *known == stack) {
            process.threads.push(index);
        } else if let Some(left) = room.checked_sub(json_size(&stack)) {
            room = left;
            process.threads.push(hang.stacks.len());
            hang.stacks.push(stack);
        } else {
            process.problem = Some("stacks are left out, since the job has too many".to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_stacks_are_kept_once_and_main_threads_get_the_room_first() {
        let stack = |function: &str| vec![StackFrame { file: "a.py".into(), line: None, function: function.into() }];
        let process = |functions: [&str; 2]| (HungProcess::default(), functions.map(stack).to_vec());
        let inspected = vec![process(["a", "x"]), process(["b", "a"]), process(["a", "b"]), process(["c", "a"])];
        let mut hang = Hang::default();
        add_within(&mut hang, inspected, 2 * json_size(&stack("a")));

        assert_eq!(hang.stacks, [stack("a"), stack("b")]);
        let kept: Vec<_> = hang.processes.iter().map(|it| (it.threads.as_slice(), it.problem.is_some())).collect();
        assert_eq!(kept, [(&[0][..], true), (&[1, 0], false), (&[0, 1], false), (&[], true)]);
    }
}
