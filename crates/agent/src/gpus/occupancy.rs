//! Whose a card's memory is.
//!
//! A process that can be seen is a job's if it descends from that job's supervisor, and else a stranger's. In a
//! container none can be seen. Then memory counts as our jobs' as far as their bookings explain it.

use std::cmp::Reverse;

use trainyard_model::card::{Card, ForeignUse, Obstacle, Occupant};
use trainyard_model::{GpuUuid, JobId, Size};

use super::{CardReading, GpuProcess, GpuProcessRole};

/// A desktop takes up to about 4G. What draws with more than this, or than half of the card, is at work.
const LARGEST_DESKTOP: u64 = 6 << 30;

/// The cards that one of our attempts has.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GpuBooking {
    pub(crate) job: Option<JobId>,
    pub(crate) supervisor: Option<i32>,
    pub(crate) gpus: Vec<GpuUuid>,
    pub(crate) share: Option<Size>,
}

impl GpuBooking {
    pub(super) fn has(&self, card: &Card) -> bool {
        card.uuid.as_ref().is_some_and(|uuid| self.gpus.contains(uuid))
    }

    fn owns(&self, process: &GpuProcess) -> bool {
        process.lineage.as_ref().zip(self.supervisor).is_some_and(|(lineage, pid)| lineage.ancestors.contains(&pid))
    }

    /// Returns the pid of one of the attempt's processes on the card, and what they hold there.
    pub(super) fn seen_on(&self, reading: &CardReading) -> Option<(u32, Option<u64>)> {
        let own = reading.processes.iter().filter(|process| self.owns(process));
        Some((own.clone().next()?.pid, own.map(|process| process.memory).sum()))
    }

    fn booked_on(&self, card: &Card) -> u64 {
        if self.has(card) { self.share.map_or(u64::MAX, |share| share.0) } else { 0 }
    }
}

/// A supervisor that has gone on to its next job during the reading does not tell whose a process was.
pub(super) fn hide_ambiguous_processes(reading: &mut CardReading, bookings: &[&GpuBooking]) {
    for process in &mut reading.processes {
        if bookings.iter().filter(|booking| booking.owns(process)).count() > 1 {
            process.lineage = None;
        }
    }
}

/// Returns what is in use beyond the `bookings`, which are of all attempts that may have been running during the
/// reading. `before` is the result for the last one.
pub(super) fn foreign_use(
    reading: &CardReading,
    bookings: &[&GpuBooking],
    before: Option<&ForeignUse>,
) -> Option<ForeignUse> {
    let card = &reading.card;
    let before = before.cloned().unwrap_or_default();
    let mut processes = Vec::new();
    let mut explained = 0;
    let mut unseen_bookings = 0u64;
    for booking in bookings {
        let booked = booking.booked_on(card);
        let seen = booking.seen_on(reading).and_then(|(pid, memory)| Some((pid, memory?)));
        if let Some((pid, memory)) = seen {
            explained += memory;
            if memory > booked {
                processes.push(Occupant { pid, user: None, memory: Some(memory - booked), job: booking.job });
            }
        }
        if seen.is_none() || booking.share.is_none() {
            unseen_bookings = unseen_bookings.saturating_add(booked);
        }
    }
    for process in reading.processes.iter().filter(|process| !bookings.iter().any(|booking| booking.owns(process))) {
        let was_here = before.processes.iter().any(|it| it.pid == process.pid && it.job.is_none());
        if process.lineage.is_some() || unseen_bookings == 0 || was_here {
            explained += process.memory.unwrap_or(0);
            let user = process.lineage.as_ref().map(|lineage| lineage.user.clone());
            processes.push(Occupant { pid: process.pid, user, memory: process.memory, job: None });
        }
    }

    // A job that has yet to allocate must not pass for the holder of what was there before it.
    let rest = card.memory_used.unwrap_or(0).saturating_sub(explained);
    let unattributed = rest
        .saturating_sub(unseen_bookings)
        .max(rest.min(before.memory.saturating_sub(total_memory(&before.processes))));
    processes.sort_by_key(|occupant| Reverse(occupant.memory));
    let desktop = desktop_memory(reading, &processes, unattributed);
    let foreign = ForeignUse { memory: total_memory(&processes) + unattributed, desktop, processes, is_cooling: false };
    Some(foreign).filter(|it| it.memory > 0 || !it.processes.is_empty())
}

/// Returns the processes of the reading that are among the `occupants`.
fn among<'a>(reading: &'a CardReading, occupants: &'a [Occupant]) -> impl Iterator<Item = &'a GpuProcess> {
    reading.processes.iter().filter(|process| occupants.iter().any(|occupant| occupant.pid == process.pid))
}

/// A desktop's memory is that of processes that only draw, and on a card with a screen also what no process explains:
/// WSL and amdgpu name no holder of that.
fn desktop_memory(reading: &CardReading, occupants: &[Occupant], unattributed: u64) -> u64 {
    let mut memory = 0;
    let mut has_desktop = reading.has_display;
    let mut has_unsized_work = false;
    for process in among(reading, occupants) {
        match (process.role, process.memory) {
            (GpuProcessRole::Draws, Some(bytes)) => memory += bytes,
            (GpuProcessRole::Draws | GpuProcessRole::ComputesAndDraws, None) => has_desktop = true,
            (_, None) => has_unsized_work = true,
            (_, Some(_)) => {}
        }
    }
    if has_desktop && !has_unsized_work {
        memory += unattributed;
    }
    memory.min(LARGEST_DESKTOP).min(reading.card.memory_total.map_or(u64::MAX, |total| total / 2))
}

/// Finds a process that keeps every job off the card, however little it is known to hold.
pub(super) fn blocker(reading: &CardReading) -> Option<Obstacle> {
    let card = &reading.card;
    let mut computing = among(reading, &card.foreign.as_ref()?.processes).filter(|it| it.role != GpuProcessRole::Draws);
    let summary = if card.is_exclusive {
        format!("pid {} has it, and it takes one process at a time", computing.next()?.pid)
    } else {
        let is_unsized = |it: &&GpuProcess| card.memory_used.is_none() && it.memory.is_none() && it.lineage.is_some();
        format!("pid {} computes on it, and the driver does not say with how much", computing.find(is_unsized)?.pid)
    };
    Some(Obstacle::Locked(summary))
}

fn total_memory(processes: &[Occupant]) -> u64 {
    processes.iter().filter_map(|occupant| occupant.memory).sum()
}

/// Returns what an attempt holds of a card that it was given, if that can be told.
pub(super) fn memory_of(booking: &GpuBooking, reading: &CardReading, bookings: &[&GpuBooking]) -> Option<u64> {
    let card = &reading.card;
    booking.seen_on(reading).and_then(|(_, memory)| memory).or_else(|| {
        let is_foreign = |pid| card.foreign.iter().flat_map(|it| &it.processes).any(|it| it.pid == pid);
        let unclaimed = reading.processes.iter().filter(|process| !is_foreign(process.pid)).filter_map(|it| it.memory);
        // With whole cards, what looks like a stranger may be the job's own container.
        let memory = if booking.share.is_some() { unclaimed.reduce(|a, b| a + b) } else { card.memory_used };
        memory.filter(|_| bookings.iter().filter(|other| other.has(card)).count() == 1)
    })
}

#[cfg(test)]
mod tests {
    use trainyard_supervisor::process::Lineage;

    use super::*;
    use crate::gpus::Vendor;

    const G: u64 = 1 << 30;

    /// Each process is a pid, its gigabytes, and its ancestor if it can be seen.
    fn reading(used: u64, processes: &[(u32, u64, Option<i32>)]) -> CardReading {
        let process = |&(pid, memory, ancestor): &(u32, u64, Option<i32>)| GpuProcess {
            pid,
            memory: Some(memory * G),
            role: GpuProcessRole::Computes,
            lineage: ancestor.map(|pid| Lineage { user: "bob".into(), ancestors: vec![pid] }),
        };
        let card = Card { uuid: Some(GpuUuid("a".into())), memory_used: Some(used * G), ..Card::default() };
        CardReading { processes: processes.iter().map(process).collect(), ..CardReading::new(card, Vendor::Nvidia) }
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
    fn a_process_under_a_supervisor_of_two_jobs_is_held_against_neither() {
        let on =
            |card: &str| GpuBooking { job: None, supervisor: Some(70), gpus: vec![GpuUuid(card.into())], share: None };
        let bookings = [&on("a"), &on("b")];
        let mut seen = reading(20, &[(1, 20, Some(70))]);
        assert!(foreign_use(&seen, &bookings, None).is_some());
        hide_ambiguous_processes(&mut seen, &bookings);
        assert_eq!(foreign_use(&seen, &bookings, None), None);
    }

    #[test]
    fn what_no_booking_explains_is_foreign() {
        let booking = |card: &str, share: Option<u64>| GpuBooking {
            job: Some(JobId(7)),
            supervisor: Some(70),
            gpus: vec![GpuUuid(card.into())],
            share: share.map(|share| Size(share * G)),
        };
        let whole = booking("a", None);
        let four = booking("a", Some(4));
        let elsewhere = booking("b", None);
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
        for (booking, earlier, now, expected) in cases {
            let foreign = foreign_use(&now, &[booking], foreign_use(&earlier, &[], None).as_ref());
            assert_eq!(foreign.map(|it| it.to_string()).unwrap_or_default(), expected);
        }
        assert_eq!(
            [reading(18, &[]), reading(18, &[(1, 5, None)])].map(|it| memory_of(&four, &it, &[&four])),
            [None, Some(5 * G)]
        );
    }
}
