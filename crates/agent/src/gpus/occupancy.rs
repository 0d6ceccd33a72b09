//! Whose a card's memory is.
//!
//! A process that can be seen is a job's if it descends from that job's supervisor, and else a stranger's. In a
//! container none can be seen. Then memory counts as our jobs' as far as their bookings explain it.

use std::cmp::Reverse;

use trainyard_model::card::{Card, ForeignUse, Obstacle, Occupant};
use trainyard_model::{GpuUuid, JobId, Size};

use super::{GpuProcess, Reading, Role};

/// A desktop takes up to about 4G. What draws with more than this, or than half of the card, is at work.
const LARGEST_DESKTOP: u64 = 6 << 30;

/// One of our attempts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tenant {
    pub(crate) job: Option<JobId>,
    pub(crate) supervisor: Option<i32>,
    pub(crate) gpus: Vec<GpuUuid>,
    pub(crate) share: Option<Size>,
}

impl Tenant {
    pub(super) fn has(&self, card: &Card) -> bool {
        card.uuid.as_ref().is_some_and(|uuid| self.gpus.contains(uuid))
    }

    fn owns(&self, process: &GpuProcess) -> bool {
        process.lineage.as_ref().zip(self.supervisor).is_some_and(|(lineage, pid)| lineage.ancestors.contains(&pid))
    }

    /// The pid of one of its processes on the card, and what they hold there.
    pub(super) fn seen_on(&self, reading: &Reading) -> Option<(u32, Option<u64>)> {
        let own = reading.processes.iter().filter(|process| self.owns(process));
        Some((own.clone().next()?.pid, own.map(|process| process.memory).sum()))
    }

    fn booked_on(&self, card: &Card) -> u64 {
        if self.has(card) { self.share.map_or(u64::MAX, |share| share.0) } else { 0 }
    }
}

/// A supervisor that has gone on to its next job during the reading does not tell whose a process was.
pub(super) fn hide_the_ambiguous(reading: &mut Reading, tenants: &[&Tenant]) {
    for process in &mut reading.processes {
        if tenants.iter().filter(|tenant| tenant.owns(process)).count() > 1 {
            process.lineage = None;
        }
    }
}

/// What is in use beyond the bookings. `tenants` are all that may have been running during the reading, and `before` is
/// the result for the last one.
pub(super) fn foreign_use(reading: &Reading, tenants: &[&Tenant], before: Option<&ForeignUse>) -> Option<ForeignUse> {
    let (card, before) = (&reading.card, before.cloned().unwrap_or_default());
    let (mut processes, mut explained, mut unseen_bookings) = (Vec::new(), 0, 0u64);
    for tenant in tenants {
        let (booked, seen) = (tenant.booked_on(card), tenant.seen_on(reading).and_then(|(pid, it)| Some((pid, it?))));
        if let Some((pid, memory)) = seen {
            explained += memory;
            processes.extend((memory > booked).then(|| Occupant {
                pid,
                user: None,
                memory: Some(memory - booked),
                job: tenant.job,
            }));
        }
        if seen.is_none() || tenant.share.is_none() {
            unseen_bookings = unseen_bookings.saturating_add(booked);
        }
    }
    for process in reading.processes.iter().filter(|process| !tenants.iter().any(|tenant| tenant.owns(process))) {
        let was_here = before.processes.iter().any(|it| it.pid == process.pid && it.job.is_none());
        if process.lineage.is_some() || unseen_bookings == 0 || was_here {
            explained += process.memory.unwrap_or(0);
            let user = process.lineage.as_ref().map(|lineage| lineage.user.clone());
            processes.push(Occupant { pid: process.pid, user, memory: process.memory, job: None });
        }
    }

    // A job that has yet to allocate must not pass for the holder of what was there before it.
    let rest = card.memory_used.unwrap_or(0).saturating_sub(explained);
    let nameless =
        rest.saturating_sub(unseen_bookings).max(rest.min(before.memory.saturating_sub(named(&before.processes))));
    processes.sort_by_key(|occupant| Reverse(occupant.memory));
    let desktop = desktop_memory(reading, &processes, nameless);
    let foreign = ForeignUse { memory: named(&processes) + nameless, desktop, processes, is_cooling: false };
    Some(foreign).filter(|it| it.memory > 0 || !it.processes.is_empty())
}

/// The processes of the reading that are among the `occupants`.
fn among<'a>(reading: &'a Reading, occupants: &'a [Occupant]) -> impl Iterator<Item = &'a GpuProcess> {
    reading.processes.iter().filter(|process| occupants.iter().any(|occupant| occupant.pid == process.pid))
}

/// What only draws, and on a card with a screen what no process explains: WSL and amdgpu name no holder of that.
fn desktop_memory(reading: &Reading, occupants: &[Occupant], nameless: u64) -> u64 {
    let (mut memory, mut has_desktop, mut has_unsized_work) = (0, reading.has_display, false);
    for process in among(reading, occupants) {
        match (process.role, process.memory) {
            (Role::Draws, Some(bytes)) => memory += bytes,
            (Role::Draws | Role::ComputesAndDraws, None) => has_desktop = true,
            (_, None) => has_unsized_work = true,
            (_, Some(_)) => {}
        }
    }
    if has_desktop && !has_unsized_work {
        memory += nameless;
    }
    memory.min(LARGEST_DESKTOP).min(reading.card.memory_total.map_or(u64::MAX, |total| total / 2))
}

/// A process that keeps every job off the card, however little it is known to hold.
pub(super) fn blocker(reading: &Reading) -> Option<Obstacle> {
    let card = &reading.card;
    let mut computing = among(reading, &card.foreign.as_ref()?.processes).filter(|it| it.role != Role::Draws);
    let summary = if card.is_exclusive {
        format!("pid {} has it, and it takes one process at a time", computing.next()?.pid)
    } else {
        let is_unsized = |it: &&GpuProcess| card.memory_used.is_none() && it.memory.is_none() && it.lineage.is_some();
        format!("pid {} computes on it, and the driver does not say with how much", computing.find(is_unsized)?.pid)
    };
    Some(Obstacle::Locked(summary))
}

fn named(processes: &[Occupant]) -> u64 {
    processes.iter().filter_map(|occupant| occupant.memory).sum()
}

/// What `tenant` holds of a card that it was given, if that can be told.
pub(super) fn memory_of(tenant: &Tenant, reading: &Reading, tenants: &[&Tenant]) -> Option<u64> {
    let card = &reading.card;
    tenant.seen_on(reading).and_then(|(_, memory)| memory).or_else(|| {
        let is_foreign = |pid| card.foreign.iter().flat_map(|it| &it.processes).any(|it| it.pid == pid);
        let unclaimed = reading.processes.iter().filter(|process| !is_foreign(process.pid)).filter_map(|it| it.memory);
        // With whole cards, what looks like a stranger may be the job's own container.
        let memory = if tenant.share.is_some() { unclaimed.reduce(|a, b| a + b) } else { card.memory_used };
        memory.filter(|_| tenants.iter().filter(|other| other.has(card)).count() == 1)
    })
}

#[cfg(test)]
mod tests {
    use trainyard_supervisor::process::Lineage;

    use super::*;
    use crate::gpus::Vendor;

    const G: u64 = 1 << 30;

    /// Each process is a pid, its gigabytes, and its ancestor if it can be seen.
    fn reading(used: u64, processes: &[(u32, u64, Option<i32>)]) -> Reading {
        let process = |&(pid, memory, ancestor): &(u32, u64, Option<i32>)| GpuProcess {
            pid,
            memory: Some(memory * G),
            role: Role::Computes,
            lineage: ancestor.map(|pid| Lineage { user: "bob".into(), ancestors: vec![pid] }),
        };
        let card = Card { uuid: Some(GpuUuid("a".into())), memory_used: Some(used * G), ..Card::default() };
        Reading { processes: processes.iter().map(process).collect(), ..Reading::new(card, Vendor::Nvidia) }
    }

    #[test]
    fn a_process_of_unknown_size_keeps_jobs_off_a_card_whose_memory_is_unknown_too() {
        let mut seen = reading(0, &[(9, 0, Some(1))]);
        seen.processes[0].memory = None;
        seen.card.foreign = foreign_use(&seen, &[], None);
        assert_eq!(blocker(&seen), None);
        seen.card.memory_used = None;
        assert!(matches!(blocker(&seen), Some(Obstacle::Locked(summary)) if summary.starts_with("pid 9 ")));
    }

    #[test]
    fn a_process_under_a_supervisor_of_two_jobs_is_neither_ones_trespass() {
        let on = |card: &str| Tenant { job: None, supervisor: Some(70), gpus: vec![GpuUuid(card.into())], share: None };
        let (tenants, mut seen) = ([&on("a"), &on("b")], reading(20, &[(1, 20, Some(70))]));
        assert!(foreign_use(&seen, &tenants, None).is_some());
        hide_the_ambiguous(&mut seen, &tenants);
        assert_eq!(foreign_use(&seen, &tenants, None), None);
    }

    #[test]
    fn what_no_booking_explains_is_foreign() {
        let tenant = |card: &str, share: Option<u64>| Tenant {
            job: Some(JobId(7)),
            supervisor: Some(70),
            gpus: vec![GpuUuid(card.into())],
            share: share.map(|share| Size(share * G)),
        };
        let (whole, four, elsewhere) = (tenant("a", None), tenant("a", Some(4)), tenant("b", None));
        let cases = [
            (&whole, reading(0, &[]), reading(20, &[(1, 20, None)]), ""),
            (
                &whole,
                reading(0, &[]),
                reading(23, &[(1, 20, Some(70)), (2, 3, Some(1))]),
                "3G held by pid 2 of user bob",
            ),
            (&four, reading(0, &[]), reading(6, &[(1, 6, Some(70))]), "2G held by job 7 outside its booking"),
            (&four, reading(0, &[]), reading(6, &[]), "2G held by other processes"),
            (&four, reading(18, &[]), reading(18, &[]), "18G held by other processes"),
            (&four, reading(9, &[(2, 9, None)]), reading(12, &[(1, 3, None), (2, 9, None)]), "9G held by pid 2"),
            (&elsewhere, reading(0, &[]), reading(5, &[(1, 5, Some(70))]), "5G held by job 7 outside its booking"),
        ];
        for (tenant, earlier, now, expected) in cases {
            let foreign = foreign_use(&now, &[tenant], foreign_use(&earlier, &[], None).as_ref());
            assert_eq!(foreign.map(|it| it.to_string()).unwrap_or_default(), expected);
        }
        assert_eq!(
            [reading(18, &[]), reading(18, &[(1, 5, None)])].map(|it| memory_of(&four, &it, &[&four])),
            [None, Some(5 * G)]
        );
    }
}
