//! The short form of a hang: one line for each place, with all the processes that stand there.
//!
//! Processes that merely wait for the others are left out, such as shells, launchers and idle workers.

use trainyard_model::hang::{Activity, Hang, HungProcess};
use trainyard_model::{count, cut, joined};

use super::place::Stack;

const MAX_LINES: usize = 8;
const MAX_LINE_BYTES: usize = 400;
const MAX_PIDS_NAMED: usize = 3;

#[derive(PartialEq)]
enum Role {
    Rank,
    LoaderWorker,
    /// A further thread of a process whose main thread waits for a lock.
    Thread,
    /// Any other process, by its name.
    Named(String),
}

struct Group<'a> {
    role: Role,
    place: String,
    members: Vec<&'a HungProcess>,
}

pub(super) fn lines(hang: &Hang) -> Vec<String> {
    let mut groups = groups(hang, |process| is_telling(hang, process));
    if groups.is_empty() {
        groups = self::groups(hang, |process| !has_children(hang, process));
    }
    groups.sort_by_key(|group| {
        let lowest_rank = group.members.iter().map(|process| process.rank).min();
        (lowest_rank.flatten().is_none(), matches!(group.role, Role::Thread | Role::LoaderWorker), lowest_rank)
    });
    let mut lines: Vec<_> = groups.iter().take(MAX_LINES).map(|it| format!("{}: {}", it.who(), it.place)).collect();
    for line in &mut lines {
        cut(line, MAX_LINE_BYTES);
    }
    if groups.len() > MAX_LINES {
        lines.push(format!("and {}", count(groups.len() - MAX_LINES, "more place")));
    }
    lines
}

fn groups(hang: &Hang, is_shown: impl Fn(&HungProcess) -> bool) -> Vec<Group<'_>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for process in hang.processes.iter().filter(|process| is_shown(process)) {
        for (role, place) in places(hang, process) {
            match groups.iter_mut().find(|group| group.role == role && group.place == place) {
                Some(group) => group.members.push(process),
                None => groups.push(Group { role, place, members: vec![process] }),
            }
        }
    }
    groups
}

fn main_stack<'a>(hang: &'a Hang, process: &'a HungProcess) -> Option<Stack<'a>> {
    hang.stacks_of(process).next().map(Stack::new)
}

/// The process's parent, that one's parent, and so on.
fn ancestors<'a>(hang: &'a Hang, process: &'a HungProcess) -> impl Iterator<Item = &'a HungProcess> {
    let parent = |child: &&'a HungProcess| hang.processes.iter().find(|it| it.pid == child.parent);
    std::iter::successors(parent(&process), parent).take(hang.processes.len())
}

fn has_children(hang: &Hang, process: &HungProcess) -> bool {
    hang.processes.iter().any(|child| child.parent == process.pid)
}

/// Whether the process runs Python, or may, and is no launcher or other service.
fn may_train(hang: &Hang, process: &HungProcess) -> bool {
    match main_stack(hang, process) {
        Some(stack) => !stack.is_service(),
        None => process.problem.is_some() && process.activity != Activity::Child,
    }
}

/// Whether the process has been started by one that trains, and is no rank of its own.
fn is_helper(hang: &Hang, process: &HungProcess) -> bool {
    ancestors(hang, process).any(|ancestor| ancestor.rank == process.rank && may_train(hang, ancestor))
}

/// Whether the process's place may say something about the hang.
fn is_telling(hang: &Hang, process: &HungProcess) -> bool {
    if matches!(process.activity, Activity::Uninterruptible | Activity::Suspended) {
        return true;
    }
    let stack = main_stack(hang, process);
    if may_train(hang, process) && !is_helper(hang, process) {
        return true;
    }
    if let Some(stack) = stack {
        let is_at_work =
            stack.is_loader_worker() || stack.own_frame().is_some() || process.activity == Activity::Running;
        return is_at_work && !stack.is_service() && !stack.is_idle_worker();
    }
    let is_awaited = ancestors(hang, process).next().is_some_and(|parent| parent.activity == Activity::Child);
    // A program that reads is most likely a `tee`, which waits for the job's output.
    let waits_for_others = has_children(hang, process) || matches!(process.activity, Activity::Child | Activity::Read);
    process.activity == Activity::Running || (is_awaited && !waits_for_others)
}

fn places(hang: &Hang, process: &HungProcess) -> Vec<(Role, String)> {
    let stack = main_stack(hang, process);
    let is_rank = process.rank.is_some() && may_train(hang, process) && !is_helper(hang, process);
    let role = if stack.is_some_and(Stack::is_loader_worker) {
        Role::LoaderWorker
    } else if is_rank {
        Role::Rank
    } else {
        Role::Named(process.name.clone())
    };
    let Some(stack) = stack else {
        let wchan = process.wchan.as_ref().map(|function| format!(" ({function})")).unwrap_or_default();
        let problem = process.problem.as_ref().map(|problem| format!("; {problem}")).unwrap_or_default();
        return vec![(role, format!("{}{wchan}{problem}", process.activity.phrase()))];
    };
    let cwd = process.cwd.as_deref();
    let place = stack.describe(process.activity, is_rank, cwd);
    let waits_for_lock = place.starts_with(Activity::Lock.phrase());
    let mut places = vec![(role, place)];
    if waits_for_lock {
        let own_frames = hang.stacks_of(process).skip(1).filter_map(|frames| Stack::new(frames).own_frame());
        places.extend(own_frames.map(|frame| (Role::Thread, format!("at {}", frame.place(cwd)))));
    }
    places
}

impl Group<'_> {
    fn who(&self) -> String {
        let ranks = ranks(self.members.iter().filter_map(|process| process.rank).collect());
        let of_ranks = ranks.as_ref().map(|ranks| format!(" of {ranks}")).unwrap_or_default();
        match &self.role {
            Role::Rank => ranks.unwrap_or_default(),
            Role::LoaderWorker => count(self.members.len(), "loader worker") + &of_ranks,
            Role::Thread => count(self.members.len(), "other thread") + &of_ranks,
            Role::Named(name) if self.members.len() > MAX_PIDS_NAMED => {
                format!("{name} ({} processes){of_ranks}", self.members.len())
            }
            Role::Named(name) => {
                let pids = joined(self.members.iter().map(|process| process.pid), ", ").unwrap_or_default();
                format!("{name} (pid {pids}){of_ranks}")
            }
        }
    }
}

/// `rank 1`, or `ranks 0-2, 5`.
fn ranks(mut numbers: Vec<u32>) -> Option<String> {
    numbers.sort_unstable();
    numbers.dedup();
    let runs = numbers.chunk_by(|earlier, later| later - earlier == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Some(format!("{} {}", if numbers.len() == 1 { "rank" } else { "ranks" }, joined(runs, ", ")?))
}
