//! Which jobs go to a node to prepare. Each is a process there, so there are caps, and these must change no order and
//! block no job that could run:
//!
//! - Only the guests that come before a job count against it. One that it has pushed past the cap goes back in line.
//! - A job that could start at once gets in past those that could not.
//! - Guests that wait for their `wait_for` line hold up no other job. If there are too many of them, they take turns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Bound;
use std::sync::Arc;

use trainyard_model::{Duration, JobId, Terms, Timestamp};

use crate::host::Host;
use crate::hosts::{Hosts, both};
use crate::pass::{Decision, Plan};
use crate::queue::{Line, Party};
use crate::rank::Place;

/// A guest whose `wait_for` line keeps failing stays for so long, when others have yet to try theirs.
const TURN: Duration = Duration::from_secs(60);

/// An attempt that is on the node to prepare, and holds nothing.
#[derive(Clone, Debug)]
pub struct Guest {
    pub job: JobId,
    /// The first job of its sweep.
    pub sweep: Option<JobId>,
    pub terms: Arc<Terms>,
    pub since: Timestamp,
    pub status: GuestStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestStatus {
    Working,
    /// For its `wait_for` line.
    Waiting {
        /// All jobs of its sweep wait for the same.
        is_shared: bool,
        /// To begin anew would put that off.
        has_timeout: bool,
    },
    /// It needs only its GPUs.
    Ready,
    /// It has been called back.
    Leaving,
}

#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// Or two for each node, or as many as could run at once, if that is more.
    pub of_sweep: usize,
    /// On one node. Or as many as that has slots.
    pub of_owner: usize,
    /// Of one owner on one node: those with a `wait_for` line that has yet to succeed.
    pub waiting: usize,
}

impl Default for Caps {
    fn default() -> Self {
        Self { of_sweep: 16, of_owner: 64, waiting: 256 }
    }
}

/// What keeps a job from preparing, with the number of guests that are in its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cap {
    Sweep(usize),
    Owner(usize),
    Waiting(usize),
}

/// A job that wants to prepare.
#[derive(Clone, Copy)]
pub(crate) struct Applicant<'a> {
    pub(crate) place: Place,
    pub(crate) terms: &'a Terms,
    pub(crate) party: Party,
}

impl Guest {
    fn place(&self) -> Place {
        (Reverse(self.terms.priority), self.job)
    }

    pub(crate) fn is_on_its_way(&self) -> bool {
        matches!(self.status, GuestStatus::Working | GuestStatus::Ready)
    }

    fn may_be_waiting(&self) -> bool {
        match self.status {
            GuestStatus::Working => !self.terms.has_no_wait_for,
            GuestStatus::Waiting { .. } => true,
            GuestStatus::Ready | GuestStatus::Leaving => false,
        }
    }

    /// A time in the future is from before a jump of the clock.
    fn end_of_turn(&self, now: Timestamp) -> Option<Timestamp> {
        let can_yield = matches!(self.status, GuestStatus::Waiting { has_timeout: false, .. });
        can_yield.then(|| if self.since > now + TURN { now } else { self.since + TURN })
    }
}

fn guests_of<'a>(host: &'a Host, owner: &'a str) -> impl Iterator<Item = &'a Guest> + Clone {
    host.state.guests.iter().filter(move |guest| guest.terms.owner == owner)
}

impl Caps {
    fn on(self, host: &Host) -> usize {
        if host.is_cluster() { self.of_owner } else { self.of_owner.max(host.node().settings.max_parallel) }
    }

    pub(crate) fn of_its_sweep(self, hosts: &Hosts, line: &Line, job: Applicant<'_>) -> Option<Cap> {
        let sweep = job.party.sweep?;
        let is_ahead = |guest: &&Guest| {
            let stands_for_it =
                guest.is_on_its_way() || matches!(guest.status, GuestStatus::Waiting { is_shared: true, .. });
            guest.sweep == Some(sweep)
                && stands_for_it
                && guest.place() < job.place
                && guest.terms.needs == job.terms.needs
        };
        let able = both(&line.able, &hosts.up);
        let ahead = able.ones().flat_map(|at| &hosts[at].state.guests).filter(is_ahead).count();
        let at_once: usize = able.ones().map(|at| hosts[at].most_at_once(&job.terms.needs.amounts)).sum();
        (ahead >= self.of_sweep.max(2 * able.count_ones(..)).max(at_once)).then_some(Cap::Sweep(ahead))
    }

    pub(crate) fn of_its_owner(self, host: &Host, job: Applicant<'_>, could_start: bool) -> Option<Cap> {
        let (guests, cap) = (guests_of(host, &job.terms.owner), self.on(host));
        let on_their_way = guests.clone().filter(|guest| guest.is_on_its_way());
        let is_among_first = on_their_way.clone().filter(|guest| guest.place() < job.place).count() < cap;
        let count = on_their_way.count();
        // Those that leave are processes too, until they have gone.
        let leaving = guests.clone().filter(|guest| guest.status == GuestStatus::Leaving).count();
        if !(is_among_first || (could_start && count < cap + cap.div_ceil(2))) || leaving >= cap {
            return Some(Cap::Owner(count + leaving));
        }
        let mut waiting = guests.filter(|guest| guest.may_be_waiting());
        let count = waiting.clone().count();
        let is_crowded = job.party.has_wait_for && count >= self.waiting;
        (is_crowded && waiting.any(|guest| guest.terms.priority >= job.terms.priority)).then_some(Cap::Waiting(count))
    }
}

/// The part of a pass that places and recalls guests.
pub(crate) struct Reception<'a> {
    pub(crate) now: Timestamp,
    pub(crate) caps: Caps,
    pub(crate) hosts: &'a mut Hosts,
    pub(crate) plan: &'a mut Plan,
    /// Of each owner's limit, by the numbers of their accounts.
    pub(crate) gpus_left: &'a [i64],
    /// For each owner, the last job that has been given a turn to try its `wait_for` line.
    pub(crate) turns: &'a mut BTreeMap<usize, Place>,
    pub(crate) decisions: &'a mut Vec<Decision>,
}

type Lines<'a> = [(Party, &'a mut Line)];

impl Reception<'_> {
    /// Preparing takes nothing from anyone, so there is no order to keep between owners.
    pub(crate) fn place_all(&mut self, lines: &mut Lines<'_>) {
        let all = lines.iter().enumerate().flat_map(|(at, (_, line))| line.lanes.iter().map(move |lane| (at, lane)));
        let mut next_up: BinaryHeap<_> = all.map(|(at, lane)| Reverse((lane.head, at, lane.owner))).collect();
        // For each owner, the lines in which their next job waits for a turn.
        let mut crowded_out = BTreeMap::<_, Vec<_>>::new();
        while let Some(Reverse((head, at, owner))) = next_up.pop() {
            let (party, line) = &mut lines[at];
            let placed = self.place(line, *party, owner, head).or_else(|cap| match self.borrower(line, owner) {
                Some(borrower) if borrower != head => self.place(line, *party, owner, borrower).map_err(|_| cap),
                _ => Err(cap),
            });
            match placed {
                Ok(()) => next_up.extend(line.lane(owner).map(|lane| Reverse((lane.head, at, owner)))),
                Err(Some(Cap::Waiting(_))) => crowded_out.entry(owner).or_default().push(at),
                Err(_) => {}
            }
        }
        for (owner, among) in crowded_out {
            while self.give_turn(lines, owner, &among).is_some() {}
        }
    }

    /// The job that could use what is kept for another.
    fn borrower(&self, line: &Line, owner: usize) -> Option<Place> {
        let kept = self.plan.reservations.iter().filter(|(at, _)| line.able[**at]);
        line.lane(owner)?.first_within(kept.filter_map(|(_, kept)| kept.window(self.now)).max()?)
    }

    /// The error has no cap if no node could take the job anyway.
    fn place(&mut self, line: &mut Line, party: Party, owner: usize, place: Place) -> Result<(), Option<Cap>> {
        let terms = line.terms(owner, place).ok_or(None)?;
        let (job, amounts) = (Applicant { place, terms, party }, &terms.needs.amounts);
        if let Some(cap) = self.caps.of_its_sweep(self.hosts, line, job) {
            return Err(Some(cap));
        }
        let (mut best, mut refusal) = (None, None);
        for at in both(&line.able, &self.hosts.up).into_ones() {
            let host = &self.hosts[at];
            let has_room = self.plan.room(self.hosts, at, terms.span, self.now).fits(amounts);
            let has_quota = amounts.gpus == 0 || self.gpus_left[owner] >= amounts.gpus.into();
            let could_start = has_room && has_quota && !self.is_spoken_for(host, terms);
            match self.caps.of_its_owner(host, job, could_start) {
                Some(cap @ Cap::Waiting(_)) => refusal = Some(cap),
                Some(cap) => refusal = refusal.or(Some(cap)),
                None => {
                    let (guests, waste) = (host.state.guests.len(), host.room.waste(amounts));
                    let rating = (!has_room, !host.vacant.fits(amounts), host.is_cluster(), guests, waste, at);
                    best = best.into_iter().chain([rating]).min();
                }
            }
        }
        let (.., at) = best.ok_or(refusal)?;
        self.receive(line, party, owner, place, at);
        Ok(())
    }

    /// Whether the room is for those of its kind that have got in past the cap. More would only be sent back.
    fn is_spoken_for(&self, host: &Host, terms: &Terms) -> bool {
        let on_their_way = guests_of(host, &terms.owner).filter(|guest| guest.is_on_its_way());
        let past_cap = on_their_way.clone().count().saturating_sub(self.caps.on(host));
        let alike =
            on_their_way.filter(|guest| guest.status == GuestStatus::Working && guest.terms.needs == terms.needs);
        past_cap.min(alike.count()) >= host.room.most_at_once(&terms.needs.amounts)
    }

    fn receive(&mut self, line: &mut Line, party: Party, owner: usize, place: Place, at: usize) {
        let Some(terms) = line.take(owner, place) else { return };
        let (job, status) = (place.1, GuestStatus::Working);
        self.hosts.guests_mut(at).push(Guest { job, sweep: party.sweep, terms, since: self.now, status });
        self.decisions.push(Decision::Prepare { job, node: self.hosts[at].node().name.clone() });
    }

    /// Has the guest that has waited longest make way for the owner's next job, round and round.
    fn give_turn(&mut self, lines: &mut Lines<'_>, owner: usize, among: &[usize]) -> Option<()> {
        let next_after = |last: Bound<Place>| {
            let next_in = |&at: &usize| {
                let (party, line) = &lines[at];
                let (&place, terms) = line.lane(owner)?.jobs.range((last, Bound::Unbounded)).next()?;
                let is_capped = self.caps.of_its_sweep(self.hosts, line, Applicant { place, terms, party: *party });
                is_capped.is_none().then_some((place, at))
            };
            among.iter().filter_map(next_in).min()
        };
        let after_last = self.turns.get(&owner).and_then(|&last| next_after(Bound::Excluded(last)));
        let (place, at) = after_last.or_else(|| next_after(Bound::Unbounded))?;
        let (party, line) = &mut lines[at];

        let name = &line.terms(owner, place)?.owner;
        let ends = both(&line.able, &self.hosts.up).into_ones().flat_map(|host| {
            let now = self.now;
            guests_of(&self.hosts[host], name).filter_map(move |guest| Some((guest.end_of_turn(now)?, guest.job, host)))
        });
        let (end, longest, host) = ends.min()?;
        if end > self.now {
            self.plan.expire_by(end);
            return None;
        }
        self.recall(host, longest);
        self.receive(line, *party, owner, place, host);
        self.turns.insert(owner, place);
        Some(())
    }

    /// Sends back in line those that earlier jobs have pushed past the cap. One that is at work may finish that,
    /// unless it is far past.
    pub(crate) fn recall_surplus(&mut self) {
        for at in self.hosts.up.clone().into_ones() {
            let (host, mut surplus) = (&self.hosts[at], Vec::new());
            let cap = self.caps.on(host);
            if host.state.guests.len() <= cap {
                continue;
            }
            let mut guests: Vec<_> = host.state.guests.iter().filter(|guest| guest.is_on_its_way()).collect();
            guests.sort_by_key(|guest| (&guest.terms.owner, guest.place()));
            for own in guests.chunk_by(|a, b| a.terms.owner == b.terms.owner) {
                let past = own.iter().enumerate().skip(cap);
                let idle = past.filter(|(number, guest)| guest.status == GuestStatus::Ready || *number >= 2 * cap);
                surplus.extend(idle.map(|(_, guest)| guest.job));
            }
            surplus.into_iter().for_each(|job| self.recall(at, job));
        }
    }

    fn recall(&mut self, at: usize, job: JobId) {
        for guest in self.hosts.guests_mut(at).iter_mut().filter(|guest| guest.job == job) {
            guest.status = GuestStatus::Leaving;
        }
        self.decisions.push(Decision::Recall(job));
    }
}
