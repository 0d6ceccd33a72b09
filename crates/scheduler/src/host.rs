//! One node: who is on it, and when it will have room.

use std::borrow::Cow;
use std::sync::Arc;

use trainyard_model::card::Card;
use trainyard_model::node::{Mode, Node};
use trainyard_model::{Amounts, Duration, GpuUuid, JobId, Size, Terms, Timestamp};

use crate::guests::Guest;
use crate::ledger::{Meter, WHOLE};
use crate::room::{Claim, Room, unsigned};

/// For choosing a node only, an attempt whose end is unknown is taken to go on this long.
const UNKNOWN_STAY: Duration = Duration::from_secs(24 * 3600);

/// A node and what is booked on it.
#[derive(Clone, Debug)]
pub struct NodeState {
    pub node: Arc<Node>,
    pub mode: Mode,
    /// Its agent is in touch.
    pub connected: bool,
    pub holders: Vec<Holder>,
    pub guests: Vec<Guest>,
}

/// An attempt that has been granted a slot and its cards.
#[derive(Clone, Debug)]
pub struct Holder {
    /// Absent for an attempt that the server does not know.
    pub job: Option<JobId>,
    pub terms: Arc<Terms>,
    pub gpus: Vec<GpuUuid>,
    pub since: Timestamp,
    /// By its limit or its own ETA, whichever is earlier.
    pub until: Option<Timestamp>,
    /// It waits in Slurm. Its GPUs count against its owner's limit, and cost nothing yet.
    pub is_pending: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Host {
    /// Its holders are in the order in which they are expected to go.
    pub(crate) state: NodeState,
    /// Of each holder.
    claims: Vec<Claim>,
    pub(crate) bare: Room,
    pub(crate) vacant: Room,
    pub(crate) room: Room,
}

/// What is kept on a node for a job that does not fit there yet.
pub(crate) struct Keep {
    pub(crate) claim: Claim,
    /// When it should fit. Absent if that takes the end of an attempt whose end is unknown.
    pub(crate) until: Option<Timestamp>,
    /// Something is unused for its sake.
    pub(crate) is_costly: bool,
}

impl Holder {
    /// Of those whose end is unknown, the oldest count as going first.
    fn departure(&self) -> (bool, Option<Timestamp>, Timestamp, Option<JobId>) {
        (self.until.is_none(), self.until, self.since, self.job)
    }

    pub fn has(&self, card: &Card) -> bool {
        card.uuid.as_ref().is_some_and(|uuid| self.gpus.contains(uuid))
    }
}

impl Host {
    pub(crate) fn new(mut state: NodeState) -> Self {
        let (holders, vacant) = (std::mem::take(&mut state.holders), Room::vacant(&state.node));
        let mut host = Self { bare: Room::bare(&state.node), room: vacant.clone(), vacant, claims: Vec::new(), state };
        holders.into_iter().for_each(|holder| host.admit(holder));
        if let Some(cluster) = host.node().external_scheduler() {
            let left = cluster.max_pending.saturating_sub(host.pending());
            host.room.slots = host.room.slots.min(left.try_into().unwrap_or(i64::MAX));
        }
        host
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.node().is_cluster()
    }

    pub(crate) fn pending(&self) -> usize {
        self.state.holders.iter().filter(|holder| holder.is_pending).count()
    }

    /// How many such jobs it could start at once if it were empty, at most.
    pub(crate) fn most_at_once(&self, amounts: &Amounts) -> usize {
        let most = self.bare.most_at_once(amounts);
        self.node().external_scheduler().map_or(most, |cluster| most.min(cluster.max_pending))
    }

    pub(crate) fn node(&self) -> &Node {
        &self.state.node
    }

    pub(crate) fn admit(&mut self, holder: Holder) {
        let cards = self.node().gpus.cards().iter().enumerate().filter(|(_, card)| holder.has(card));
        let claim = Claim { amounts: holder.terms.needs.amounts, cards: cards.map(|(at, _)| at).collect() };
        self.room.book(&claim);
        let at = self.state.holders.partition_point(|other| other.departure() <= holder.departure());
        self.state.holders.insert(at, holder);
        self.claims.insert(at, claim);
    }

    pub(crate) fn takes_jobs(&self) -> bool {
        self.state.mode == Mode::Open && self.state.connected && self.node().trouble.is_none()
    }

    pub(crate) fn suits_the_same_jobs_as(&self, other: &Self) -> bool {
        let (a, b) = (self.node(), other.node());
        (&self.bare, self.state.mode, &a.host, &a.filesystem, &a.settings.labels, a.capabilities.runs_containers)
            == (
                &other.bare,
                other.state.mode,
                &b.host,
                &b.filesystem,
                &b.settings.labels,
                b.capabilities.runs_containers,
            )
    }

    pub(crate) fn meters(&self) -> impl Iterator<Item = Meter<'_>> {
        self.state.holders.iter().filter_map(|holder| self.meter(holder))
    }

    /// A share of a card costs that share of a GPU.
    pub(crate) fn meter<'a>(&self, holder: &'a Holder) -> Option<Meter<'a>> {
        let Amounts { gpus, vram, .. } = holder.terms.needs.amounts;
        let weight = vram.map_or(WHOLE * u64::from(gpus), |Size(share)| {
            let totals = self.node().gpus.cards().iter().filter(|card| holder.has(card)).map(|card| card.memory_total);
            let totals = totals.map(|total| total.unwrap_or(self.node().memory.0).max(1));
            totals.map(|total| (share.saturating_mul(WHOLE) / total).clamp(1, WHOLE)).sum()
        });
        (holder.job.is_some() && gpus > 0).then_some(Meter {
            owner: &holder.terms.owner,
            gpus,
            weight: if holder.is_pending { 0 } else { weight },
            since: holder.since,
        })
    }

    /// When the job is likely to fit, unless that is after `latest`.
    pub(crate) fn ready_at(&self, amounts: &Amounts, now: Timestamp, latest: Option<Timestamp>) -> Option<Timestamp> {
        let is_in_time = |at: Timestamp| latest.is_none_or(|latest| at <= latest);
        let unknown = now + UNKNOWN_STAY;
        let ends = self.state.holders.iter().map(|holder| holder.until.map_or(unknown, |until| until.max(now)));
        let count =
            if is_in_time(unknown) { usize::MAX } else { ends.clone().take_while(|&at| is_in_time(at)).count() };
        let (awaited, _) = self.shadow(amounts, count)?;
        Some(ends.take(awaited).next_back().unwrap_or(now)).filter(|&at| is_in_time(at))
    }

    /// How many holders have to go for the job to fit, if `most` are enough, and the room that they leave.
    fn shadow(&self, amounts: &Amounts, most: usize) -> Option<(usize, Cow<'_, Room>)> {
        let (mut room, mut awaited) = (Cow::Borrowed(&self.room), 0);
        while !room.fits(amounts) {
            let next = self.claims.get(awaited).filter(|_| awaited < most)?;
            room.to_mut().release(next);
            awaited += 1;
        }
        Some((awaited, room))
    }

    pub(crate) fn keep_for(&self, amounts: &Amounts) -> Option<Keep> {
        let (awaited, shadow) = self.shadow(amounts, usize::MAX)?;
        let until = self.state.holders[..awaited].last().and_then(|last| last.until);
        let lacks_cards = !self.room.has_cards(amounts);

        // Where nobody knows who goes first, it may be any card that could serve.
        let mut cards: Vec<_> = if until.is_some() { &shadow } else { &self.vacant }.suitable(amounts).collect();
        if until.is_some() || !lacks_cards {
            let at_hand: Vec<_> = self.room.suitable(amounts).collect();
            cards.sort_by_key(|card| !at_hand.contains(card));
            cards.truncate(amounts.gpus.into());
        }

        // What those who go are sure to give back need not be kept now.
        let is_in_the_way = |claim: &&Claim| {
            if lacks_cards {
                claim.cards.iter().any(|card| cards.contains(card))
            } else if self.room.has_memory(amounts) {
                self.room.slots <= 0
            } else {
                claim.amounts.memory.is_some()
            }
        };
        let in_the_way = || self.claims.iter().filter(is_in_the_way).map(|claim| claim.amounts);
        let (cpus, memory) = match until {
            Some(_) => {
                (u32::try_from(shadow.cpus - self.room.cpus).ok(), Some(unsigned(shadow.memory - self.room.memory)))
            }
            None => (in_the_way().map(|it| it.cpus).min(), in_the_way().map(|it| it.memory).min().flatten()),
        };
        let cpus = amounts.cpus.saturating_sub(cpus.unwrap_or(0));
        let memory = amounts.memory.map(|all| Size(all.0.saturating_sub(memory.unwrap_or_default().0)));

        let idles_cards = lacks_cards && cards.iter().any(|&card| self.room.is_partly_idle(card));
        let is_costly =
            self.room.is_open() && (idles_cards || !self.room.has_cpus(amounts) || !self.room.has_memory(amounts));
        Some(Keep { claim: Claim { amounts: Amounts { cpus, memory, ..*amounts }, cards }, until, is_costly })
    }
}
