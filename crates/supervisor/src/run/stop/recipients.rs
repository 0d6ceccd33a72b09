//! Choosing who gets the stop signal, from a table of a job's processes.
//!
//! A signal for all of them would kill what a trainer needs in order to save: its loader workers, the `tee` behind it,
//! the launcher above it. So it goes to the processes that train and handle it, and the rest is ended after them.

use std::collections::BTreeSet;

/// One of a job's processes.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent observations")]
pub(super) struct Member {
    pub(super) pid: i32,
    pub(super) parent: i32,
    pub(super) role: Role,
    /// It catches the stop signal, or blocks it in order to wait for it.
    pub(super) handles_signal: bool,
    /// It has loaded PyTorch, TensorFlow, JAX or a GPU's runtime.
    pub(super) has_framework: bool,
    /// It takes part in a distributed training, works on a GPU, or has loader workers.
    pub(super) is_rank: bool,
    /// If its parent trains, that passes the signal on to it.
    pub(super) hears_from_parent: bool,
    /// It is a copy of its parent, and so has that one's handlers.
    pub(super) is_fork: bool,
    /// Its parent has given it a terminal, and would stop with it.
    pub(super) leads_terminal: bool,
    /// A shell has started it with `&`.
    pub(super) is_background: bool,
    pub(super) wait: Wait,
    /// The pipes that are its stdout and stderr, and those that it can read.
    pub(super) writes: Vec<u64>,
    pub(super) reads: Vec<u64>,
    /// It passes on its descendants' output by other means than a pipe, as `srun` and `script` do.
    pub(super) relays_output: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// A shell, or a program such as `timeout` that only runs another.
    Wrapper,
    /// It has started ranks, and ends them all when it is signalled or when one fails.
    Launcher,
    /// A loader worker or the like, whose handler is not there to save.
    Helper,
    #[default]
    Other,
}

/// What a process's main thread is blocked on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Wait {
    Child,
    Poll,
    #[default]
    Other,
}

/// Pids, by what is to happen to them. Whatever is not named runs on.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// They get the signal, and are waited for.
    pub(super) trainers: BTreeSet<i32>,
    /// They get the signal, and die of it.
    pub(super) signalled: BTreeSet<i32>,
    /// They get TERM: they have nothing to save, and may catch another signal only to live on.
    pub(super) sent_term: BTreeSet<i32>,
    /// Ancestors that must neither start their next command nor end a rank while a trainer saves.
    pub(super) paused: BTreeSet<i32>,
    /// They end by themselves soon after the trainers, whose output they carry or whose lead they follow.
    pub(super) followers: BTreeSet<i32>,
}

pub(super) fn plan(members: &[Member]) -> Plan {
    let table = Table(members);
    let roots = members.iter().filter(|member| table.get(member.parent).is_none());
    let mut trainers: Vec<_> = roots.flat_map(|root| table.handlers(root)).collect();
    let filters = table.readers(&trainers);
    trainers.retain(|trainer| trainer.has_framework || !filters.contains(&trainer.pid));
    if trainers.is_empty() {
        let pids = |helpers| members.iter().filter(move |it| (it.role == Role::Helper) == helpers).map(|it| it.pid);
        return Plan { signalled: pids(false).collect(), sent_term: pids(true).collect(), ..Plan::default() };
    }

    let mut plan = Plan { trainers: trainers.iter().map(|trainer| trainer.pid).collect(), ..Plan::default() };
    for rank in trainers.iter().filter(|it| it.hears_from_parent && trainers.iter().any(|up| up.pid == it.parent)) {
        plan.trainers.remove(&rank.pid);
        plan.followers.insert(rank.pid);
    }
    // A shell runs its trap only when the command in its foreground has ended.
    for wrapper in trainers.iter().filter(|trainer| trainer.role == Role::Wrapper) {
        let below = table.descendants(wrapper).into_iter();
        plan.signalled.extend(below.filter(|it| wrapper.is_background || !it.is_background).map(|it| it.pid));
    }
    let ancestors: Vec<_> = trainers.iter().flat_map(|trainer| table.ancestors(trainer)).collect();
    // A launcher may collect its ranks' output in files, and print it itself.
    let readers = table.readers(&[trainers.as_slice(), &ancestors].concat());
    let mut shells = BTreeSet::new();
    for ancestor in ancestors {
        let is_idle = ancestor.role != Role::Other || ancestor.wait != Wait::Other;
        let is_needed = ancestor.relays_output || ancestor.leads_terminal || readers.contains(&ancestor.pid);
        let can_pause = is_idle && !is_needed;
        if can_pause {
            plan.paused.insert(ancestor.pid);
        }
        if !can_pause || ancestor.role == Role::Launcher {
            plan.followers.insert(ancestor.pid);
        }
        // Left alone, a shell would go on to its next command.
        if ancestor.role == Role::Wrapper && !ancestor.relays_output {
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

#[derive(Clone, Copy)]
pub(super) struct Table<'a>(pub(super) &'a [Member]);

impl<'a> Table<'a> {
    fn get(self, pid: i32) -> Option<&'a Member> {
        self.0.iter().find(|member| member.pid == pid)
    }

    fn children(self, parent: &Member) -> impl Iterator<Item = &'a Member> {
        let parent = parent.pid;
        self.0.iter().filter(move |member| member.parent == parent)
    }

    fn descendants(self, member: &Member) -> Vec<&'a Member> {
        self.children(member).flat_map(|child| [vec![child], self.descendants(child)].concat()).collect()
    }

    pub(super) fn ancestors(self, member: &Member) -> impl Iterator<Item = &'a Member> + use<'a> {
        // Pids are reused while the table is read, so the chain may run in a circle.
        std::iter::successors(self.get(member.parent), move |it| self.get(it.parent)).take(self.0.len())
    }

    /// Those that the signal is meant for, of `member` and its descendants.
    fn handlers(self, member: &'a Member) -> Vec<&'a Member> {
        if member.role == Role::Helper || self.is_bystander(member) {
            return Vec::new();
        }
        let mut below: Vec<_> = self.children(member).flat_map(|child| self.handlers(child)).collect();
        if member.handles_signal && !self.wraps(member, &below) {
            // A trainer's other children work for it, and may only have inherited its handler.
            below.retain(|it| it.is_rank);
            below.push(member);
        } else if member.handles_signal
            && member.role == Role::Other
            && below.iter().all(|it| it.is_fork && !it.is_rank)
        {
            // They all have one handler, and nothing tells which of them trains.
            below.push(member);
        }
        below
    }

    /// Where a framework shows which processes train, a monitor or a tracker's service is not one of them.
    fn is_bystander(self, member: &Member) -> bool {
        let uses_framework = |it: &Member| it.has_framework && it.role == Role::Other;
        let has_part = member.has_framework || self.descendants(member).into_iter().any(uses_framework);
        !has_part && self.0.iter().any(uses_framework)
    }

    /// Whether `member` is only there to run the `handlers` below it. Its own handler would at best repeat the signal.
    fn wraps(self, member: &Member, handlers: &[&Member]) -> bool {
        let leads_to_handler = |child: &Member| {
            handlers.iter().any(|it| it.pid == child.pid || self.ancestors(it).any(|above| above.pid == child.pid))
        };
        let only_waits = member.wait == Wait::Child && self.children(member).all(leads_to_handler);
        let serves = |handler: &&Member| {
            handler.is_rank || member.reads_from(handler) || (handler.has_framework && !member.has_framework)
        };
        let is_wrapper = member.role != Role::Other
            || (member.relays_output && !member.has_framework)
            || (!member.is_rank && (only_waits || handlers.iter().any(serves)));
        is_wrapper && !handlers.is_empty()
    }

    /// All through which the output of `writers` passes.
    fn readers(self, writers: &[&'a Member]) -> BTreeSet<i32> {
        let mut found = BTreeSet::new();
        let mut writers = writers.to_vec();
        while let Some(writer) = writers.pop() {
            for reader in self.0.iter().filter(|it| it.pid != writer.pid && it.reads_from(writer)) {
                if found.insert(reader.pid) {
                    writers.push(reader);
                }
            }
        }
        found
    }
}

impl Member {
    fn reads_from(&self, writer: &Self) -> bool {
        self.reads.iter().any(|pipe| writer.writes.contains(pipe))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a parent and its child's traits. Pids count from 1.
    fn plan_for(rows: &[(i32, &str)]) -> String {
        let member = |(pid, &(parent, traits)): (i32, &(i32, &str))| {
            let mut member = Member { pid, parent, ..Member::default() };
            for word in traits.split_whitespace() {
                match word {
                    "wrapper" => member.role = Role::Wrapper,
                    "launcher" => member.role = Role::Launcher,
                    "helper" => member.role = Role::Helper,
                    "handles" => member.handles_signal = true,
                    "torch" => member.has_framework = true,
                    "rank" => member.is_rank = true,
                    "hears" => member.hears_from_parent = true,
                    "fork" => member.is_fork = true,
                    "terminal" => member.leads_terminal = true,
                    "&" => member.is_background = true,
                    "waits" => member.wait = Wait::Child,
                    "polls" => member.wait = Wait::Poll,
                    "relays" => member.relays_output = true,
                    _ if word.starts_with('>') => member.writes.push(word[1..].parse().unwrap()),
                    _ => member.reads.push(word[1..].parse().unwrap()),
                }
            }
            member
        };
        let Plan { trainers, signalled, sent_term, paused, followers } =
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
        // It waits for a tool just now, and its pool has inherited its handler.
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
        // accelerate with one process, when the signal is INT.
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
