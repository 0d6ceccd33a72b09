//! Choosing who gets the stop signal, from a table of a job's processes.
//!
//! A signal to all of them would kill what a trainer needs in order to save: its loader workers, the `tee` behind it, the
//! launcher above it. So the signal goes to the processes that train and handle it, and the rest are ended after those.

use std::collections::BTreeSet;

/// What is known about one of a job's processes.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent observations")]
pub(super) struct ProcessTraits {
    pub(super) pid: i32,
    pub(super) parent: i32,
    pub(super) role: ProcessRole,
    /// It catches the stop signal, or blocks it in order to wait for it.
    pub(super) handles_signal: bool,
    /// It has loaded PyTorch, TensorFlow, JAX or a GPU's runtime.
    pub(super) has_framework: bool,
    /// It takes part in a distributed training, works on a GPU, or has loader workers.
    pub(super) is_rank: bool,
    /// If its parent is a trainer, that passes the signal on to it.
    pub(super) hears_from_parent: bool,
    /// It is a fork of its parent, and so has the same handlers.
    pub(super) is_fork: bool,
    /// Its parent has given it a terminal, and would stop too if it were paused.
    pub(super) leads_terminal: bool,
    /// A shell has started it with `&`.
    pub(super) is_background: bool,
    pub(super) wait: BlockedOn,
    /// The inodes of the pipes that are its stdout and stderr.
    pub(super) writes: Vec<u64>,
    /// The inodes of the pipes that it can read.
    pub(super) reads: Vec<u64>,
    /// It passes on its descendants' output by other means than a pipe, as `srun` and `script` do.
    pub(super) relays_output: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ProcessRole {
    /// A shell, or a program such as `timeout` that only runs another.
    Wrapper,
    /// It has started ranks, and ends them all when it is signalled or when one fails.
    Launcher,
    /// A loader worker or a similar service, whose signal handler saves nothing.
    Helper,
    #[default]
    Other,
}

/// What a process's main thread is blocked on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BlockedOn {
    Child,
    Poll,
    #[default]
    Other,
}

/// Pids, by what is to happen to them in this round. A process that is not named runs on.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct SignalPlan {
    /// They get the signal, and are waited for.
    pub(super) trainers: BTreeSet<i32>,
    /// They get the signal, and die of it.
    pub(super) signalled: BTreeSet<i32>,
    /// They get TERM, since they have nothing to save, and may catch any other signal and live on.
    pub(super) sent_term: BTreeSet<i32>,
    /// Ancestors that must neither start their next command nor end a rank while a trainer saves.
    pub(super) paused: BTreeSet<i32>,
    /// They are left to end by themselves, since they carry the trainers' output or follow their lead.
    pub(super) followers: BTreeSet<i32>,
}

pub(super) fn plan(members: &[ProcessTraits]) -> SignalPlan {
    let table = ProcessTable(members);
    let roots = members.iter().filter(|member| table.get(member.parent).is_none());
    let mut trainers: Vec<_> = roots.flat_map(|root| table.handlers(root)).collect();
    // A filter behind a trainer may handle the signal too, but it has to outlive the trainer.
    let filters = table.readers(&trainers);
    trainers.retain(|trainer| trainer.has_framework || !filters.contains(&trainer.pid));
    if trainers.is_empty() {
        return plan_without_trainers(members);
    }

    let mut plan =
        SignalPlan { trainers: trainers.iter().map(|trainer| trainer.pid).collect(), ..SignalPlan::default() };
    for rank in &trainers {
        if rank.hears_from_parent && trainers.iter().any(|trainer| trainer.pid == rank.parent) {
            plan.trainers.remove(&rank.pid);
            plan.followers.insert(rank.pid);
        }
    }
    // A shell runs its trap only when the command in its foreground has ended, so that command gets the signal too.
    for wrapper in trainers.iter().filter(|trainer| trainer.role == ProcessRole::Wrapper) {
        let in_foreground =
            table.descendants(wrapper).into_iter().filter(|below| wrapper.is_background || !below.is_background);
        plan.signalled.extend(in_foreground.map(|below| below.pid));
    }
    let ancestors: Vec<_> = trainers.iter().flat_map(|trainer| table.ancestors(trainer)).collect();
    // A launcher may collect its ranks' output in files, and print it itself.
    let readers = table.readers(&[trainers.as_slice(), &ancestors].concat());
    let mut shells = BTreeSet::new();
    for ancestor in ancestors {
        let is_idle = ancestor.role != ProcessRole::Other || ancestor.wait != BlockedOn::Other;
        let is_needed = ancestor.relays_output || ancestor.leads_terminal || readers.contains(&ancestor.pid);
        let can_pause = is_idle && !is_needed;
        if can_pause {
            plan.paused.insert(ancestor.pid);
        }
        if !can_pause || ancestor.role == ProcessRole::Launcher {
            plan.followers.insert(ancestor.pid);
        }
        // A shell must not be a follower, since it would go on to its next command.
        if ancestor.role == ProcessRole::Wrapper && !ancestor.relays_output {
            shells.insert(ancestor.pid);
        }
    }
    plan.followers.extend(readers);
    plan.followers.retain(|pid| !shells.contains(pid));
    for others in [&mut plan.signalled, &mut plan.paused, &mut plan.followers] {
        others.retain(|pid| !plan.trainers.contains(pid));
    }
    plan
}

/// Nothing will be saved, so everything is ended at once.
fn plan_without_trainers(members: &[ProcessTraits]) -> SignalPlan {
    let mut plan = SignalPlan::default();
    for member in members {
        if member.role == ProcessRole::Helper {
            plan.sent_term.insert(member.pid);
        } else {
            plan.signalled.insert(member.pid);
        }
    }
    plan
}

#[derive(Clone, Copy)]
pub(super) struct ProcessTable<'a>(pub(super) &'a [ProcessTraits]);

impl<'a> ProcessTable<'a> {
    fn get(self, pid: i32) -> Option<&'a ProcessTraits> {
        self.0.iter().find(|member| member.pid == pid)
    }

    fn children(self, parent: &ProcessTraits) -> impl Iterator<Item = &'a ProcessTraits> {
        let parent = parent.pid;
        self.0.iter().filter(move |member| member.parent == parent)
    }

    fn descendants(self, member: &ProcessTraits) -> Vec<&'a ProcessTraits> {
        self.children(member).flat_map(|child| [vec![child], self.descendants(child)].concat()).collect()
    }

    pub(super) fn ancestors(self, member: &ProcessTraits) -> impl Iterator<Item = &'a ProcessTraits> + use<'a> {
        // Pids are reused while the table is read, so the chain may run in a circle.
        std::iter::successors(self.get(member.parent), move |ancestor| self.get(ancestor.parent)).take(self.0.len())
    }

    /// The processes that the signal is meant for, among `member` and its descendants.
    fn handlers(self, member: &'a ProcessTraits) -> Vec<&'a ProcessTraits> {
        if member.role == ProcessRole::Helper || self.is_bystander(member) {
            return Vec::new();
        }
        let mut below: Vec<_> = self.children(member).flat_map(|child| self.handlers(child)).collect();
        if member.handles_signal && !self.wraps(member, &below) {
            // A trainer's other children work for it, and may only have inherited its handler.
            below.retain(|handler| handler.is_rank);
            below.push(member);
        } else if member.handles_signal
            && member.role == ProcessRole::Other
            && below.iter().all(|handler| handler.is_fork && !handler.is_rank)
        {
            // They all have the same handler, and nothing tells which of them trains.
            below.push(member);
        }
        below
    }

    /// If some processes have loaded a framework, a monitor or a tracker's service that has not is no trainer.
    fn is_bystander(self, member: &ProcessTraits) -> bool {
        let uses_framework = |process: &ProcessTraits| process.has_framework && process.role == ProcessRole::Other;
        let takes_part = member.has_framework || self.descendants(member).into_iter().any(uses_framework);
        !takes_part && self.0.iter().any(uses_framework)
    }

    /// Whether `member` is only there to run the `handlers` below it. Its own handler would at best repeat the signal.
    fn wraps(self, member: &ProcessTraits, handlers: &[&ProcessTraits]) -> bool {
        let leads_to_handler = |child: &ProcessTraits| {
            handlers
                .iter()
                .any(|handler| handler.pid == child.pid || self.ancestors(handler).any(|above| above.pid == child.pid))
        };
        let only_waits = member.wait == BlockedOn::Child && self.children(member).all(leads_to_handler);
        let serves = |handler: &&ProcessTraits| {
            handler.is_rank || member.reads_from(handler) || (handler.has_framework && !member.has_framework)
        };
        let is_wrapper = member.role != ProcessRole::Other
            || (member.relays_output && !member.has_framework)
            || (!member.is_rank && (only_waits || handlers.iter().any(serves)));
        is_wrapper && !handlers.is_empty()
    }

    /// All the processes through which the output of `writers` passes.
    fn readers(self, writers: &[&'a ProcessTraits]) -> BTreeSet<i32> {
        let mut found = BTreeSet::new();
        let mut writers = writers.to_vec();
        while let Some(writer) = writers.pop() {
            for reader in self.0.iter().filter(|other| other.pid != writer.pid && other.reads_from(writer)) {
                if found.insert(reader.pid) {
                    writers.push(reader);
                }
            }
        }
        found
    }
}

impl ProcessTraits {
    fn reads_from(&self, writer: &Self) -> bool {
        self.reads.iter().any(|pipe| writer.writes.contains(pipe))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a process: its parent's pid, and its traits. Pids count from 1.
    fn plan_for(rows: &[(i32, &str)]) -> String {
        let member = |(pid, &(parent, traits)): (i32, &(i32, &str))| {
            let mut member = ProcessTraits { pid, parent, ..ProcessTraits::default() };
            for word in traits.split_whitespace() {
                match word {
                    "wrapper" => member.role = ProcessRole::Wrapper,
                    "launcher" => member.role = ProcessRole::Launcher,
                    "helper" => member.role = ProcessRole::Helper,
                    "handles" => member.handles_signal = true,
                    "torch" => member.has_framework = true,
                    "rank" => member.is_rank = true,
                    "hears" => member.hears_from_parent = true,
                    "fork" => member.is_fork = true,
                    "terminal" => member.leads_terminal = true,
                    "&" => member.is_background = true,
                    "waits" => member.wait = BlockedOn::Child,
                    "polls" => member.wait = BlockedOn::Poll,
                    "relays" => member.relays_output = true,
                    _ if word.starts_with('>') => member.writes.push(word[1..].parse().unwrap()),
                    _ => member.reads.push(word[1..].parse().unwrap()),
                }
            }
            member
        };
        let SignalPlan { trainers, signalled, sent_term, paused, followers } =
            plan(&(1..).zip(rows).map(member).collect::<Vec<_>>());
        let parts = [
            ("trainers", trainers),
            ("signalled", signalled),
            ("sent_term", sent_term),
            ("paused", paused),
            ("followers", followers),
        ];
        let parts = parts.iter().filter(|(_, pids)| !pids.is_empty());
        parts.map(|(name, pids)| format!("{name} {pids:?}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn what_works_for_a_trainer_is_spared() {
        let rows = [(0, "torch handles"), (1, "helper torch handles"), (1, "torch handles"), (1, "handles")];
        assert_eq!(plan_for(&rows), "trainers {1}");
        // The trainer is waiting for a tool just now, and its pool has inherited its handler.
        assert_eq!(plan_for(&[(0, "torch handles waits"), (1, "torch handles"), (1, "")]), "trainers {1}");
    }

    #[test]
    fn all_are_ended_if_no_trainer_handles_the_signal() {
        let rows = [(0, "wrapper"), (1, "torch"), (2, "helper torch handles"), (2, "handles"), (1, "handles &")];
        assert_eq!(plan_for(&rows), "signalled {1, 2, 4, 5} sent_term {3}");
    }

    #[test]
    fn wrappers_are_passed_over_and_paused() {
        let rows = [(0, "wrapper handles"), (1, "wrapper handles"), (2, "handles waits"), (3, "handles")];
        assert_eq!(plan_for(&rows), "trainers {4} paused {1, 2, 3}");
    }

    #[test]
    fn whatever_carries_the_output_or_is_at_work_runs_on() {
        let pipeline = [(0, "wrapper handles"), (1, "handles >1"), (1, "<1 >2"), (1, "handles <2")];
        assert_eq!(plan_for(&pipeline), "trainers {2} paused {1} followers {3, 4}");
        assert_eq!(plan_for(&[(0, "handles polls <1"), (1, "handles >1")]), "trainers {2} followers {1}");
        let teed = [(0, "wrapper"), (1, "launcher >1"), (2, "handles"), (1, "<1")];
        assert_eq!(plan_for(&teed), "trainers {3} paused {1, 2} followers {2, 4}");
        assert_eq!(plan_for(&[(0, "wrapper handles relays"), (1, "handles")]), "trainers {2} followers {1}");
        assert_eq!(plan_for(&[(0, "torch"), (1, "torch handles")]), "trainers {2} followers {1}");
        let script = [(0, "handles polls relays"), (1, "wrapper terminal"), (2, "handles")];
        assert_eq!(plan_for(&script), "trainers {3} followers {1}");
    }

    #[test]
    fn a_trainer_that_waits_for_its_own_fork_gets_the_signal_too() {
        assert_eq!(plan_for(&[(0, "torch handles waits"), (1, "torch handles fork")]), "trainers {1, 2}");
    }

    #[test]
    fn a_trainer_may_read_its_data_from_a_pipe() {
        let rows = [(0, "wrapper"), (1, "handles >1"), (1, "torch handles <1")];
        assert_eq!(plan_for(&rows), "trainers {3} paused {1}");
    }

    #[test]
    fn every_rank_gets_the_signal_and_no_launcher_does() {
        let rank = "torch rank handles";
        let torchrun = [(0, "torch handles polls"), (1, "launcher torch handles"), (2, rank), (2, rank)];
        assert_eq!(plan_for(&torchrun), "trainers {3, 4} paused {1, 2} followers {2}");
        let spawn = [(0, "torch polls"), (1, rank), (1, rank), (1, "helper"), (2, "helper torch handles")];
        assert_eq!(plan_for(&spawn), "trainers {2, 3} paused {1}");
        // This is accelerate with one process, when the signal is INT.
        assert_eq!(plan_for(&[(0, "torch handles <1"), (1, "torch handles >1")]), "trainers {2} followers {1}");
        assert_eq!(plan_for(&[(0, rank), (1, rank), (1, "helper torch handles")]), "trainers {1, 2}");
    }

    #[test]
    fn a_rank_that_hears_of_the_stop_from_the_first_is_not_told_twice() {
        let rank = "torch rank handles hears";
        assert_eq!(plan_for(&[(0, "torch rank handles"), (1, rank)]), "trainers {1} followers {2}");
        assert_eq!(plan_for(&[(0, "launcher"), (1, rank)]), "trainers {2} paused {1} followers {1}");
    }

    #[test]
    fn a_trap_decides_for_its_background_and_is_not_held_up_by_its_foreground() {
        assert_eq!(plan_for(&[(0, "wrapper handles"), (1, "torch &"), (1, "")]), "trainers {1} signalled {3}");
    }
}
