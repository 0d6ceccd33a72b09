//! A scheduling pass. The heads of the lines take turns by rank: each starts, or has something kept for it if it is the
//! first that could run on some node. Then those behind it may borrow what is kept, if they give it back in time.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use trainyard_model::card::Gpu;
use trainyard_model::{Amounts, Duration, JobId, NodeName, Terms, Timestamp};

use crate::guests::{Guest, GuestStatus, Reception};
use crate::host::{Holder, Keep};
use crate::hosts::{Hosts, both};
use crate::ledger::Ledger;
use crate::queue::{Line, Promise, Step};
use crate::rank::{Rank, Standings};
use crate::room::{Claim, Room};
use crate::{Scheduler, Ticket};

/// For so long, a job that has begun to prepare on a node is expected to use the room that is there.
const NEWCOMER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The job gets a slot and these cards.
    Start { job: JobId, node: NodeName, gpus: Vec<Gpu> },
    /// It goes to this node, and gets nothing yet.
    Prepare { job: JobId, node: NodeName },
    /// It should go back in line and prepare anew: another node has room, or another job needs its place.
    Recall(JobId),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// By the place of their node.
    pub(crate) reservations: BTreeMap<usize, Reservation>,
    /// Of `gpus_per_user`: what an owner's later jobs must leave for an earlier one, with the owner and the GPUs.
    pub(crate) earmarks: Vec<(Rank, usize, u16)>,
    /// When a guest may be recalled, though nothing else has happened.
    pub(crate) expires: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub(crate) rank: Rank,
    pub(crate) wanted: Amounts,
    pub(crate) claim: Claim,
    pub(crate) until: Option<Timestamp>,
}

impl Reservation {
    /// How long what is kept may be borrowed.
    pub(crate) fn window(&self, now: Timestamp) -> Option<Duration> {
        self.until.map(|until| until.since(now))
    }
}

impl Plan {
    pub(crate) fn expire_by(&mut self, time: Timestamp) {
        self.expires = Some(self.expires.map_or(time, |expires| expires.min(time)));
    }

    /// What a job of this `span` may use on a node.
    pub(crate) fn room<'a>(
        &self,
        hosts: &'a Hosts,
        at: usize,
        span: Option<Duration>,
        now: Timestamp,
    ) -> Cow<'a, Room> {
        let mut room = Cow::Borrowed(&hosts[at].room);
        if let Some(kept) = self.reservations.get(&at).filter(|kept| span.is_none() || span > kept.window(now)) {
            room.to_mut().book(&kept.claim);
            // One of those that it waits for will leave it a slot.
            room.to_mut().slots += 1;
        }
        room
    }

    /// Of the nodes in `among` where the job may start now, the one that it spoils least for larger jobs. A cluster
    /// comes last, since the job may have to wait there.
    pub(crate) fn best_host(&self, hosts: &Hosts, among: &FixedBitSet, terms: &Terms, now: Timestamp) -> Option<usize> {
        let amounts = terms.needs.amounts;
        let rate = |at: usize| {
            let room = self.room(hosts, at, terms.span, now);
            let (host, is_kept) = (&hosts[at], self.reservations.contains_key(&at));
            let rating =
                || (host.is_cluster(), is_kept, room.waste(&amounts), host.state.holders.len(), &host.node().name, at);
            room.fits(&amounts).then(rating)
        };
        hosts.fitting(among, amounts).filter_map(rate).min().map(|(.., at)| at)
    }
}

impl Scheduler {
    /// Takes every job that may go on now out of the queue, and books it on its node.
    pub fn pass(&mut self, now: Timestamp) -> Vec<Decision> {
        self.queue.note_time(now);
        let limit = self.gpus_per_user.map_or(i64::MAX, i64::from);
        let mut pass = Pass {
            now,
            limit,
            standings: self.standings(now),
            gpus_left: self.ledger.in_order(now).map(|balance| limit - i64::from(balance.gpus)).collect(),
            unclaimed: self.hosts.up.clone(),
            hosts: &mut self.hosts,
            ledger: &mut self.ledger,
            plan: Plan::default(),
            decisions: Vec::new(),
        };
        let (mut preparing, mut starting) = (Vec::new(), Vec::new());
        for ((needs, step), line) in &mut self.queue.lines {
            match step.party() {
                Some(party) => preparing.push((party, line)),
                None => starting.push((needs.amounts, step, line)),
            }
        }
        pass.start_jobs(&mut starting);
        let mut reception = Reception {
            now,
            caps: self.caps,
            hosts: pass.hosts,
            plan: &mut pass.plan,
            gpus_left: &pass.gpus_left,
            turns: &mut self.turns,
            decisions: &mut pass.decisions,
        };
        reception.place_all(&mut preparing);
        reception.recall_surplus();
        pass.recall_one(&mut starting);

        let Pass { plan, decisions, .. } = pass;
        self.plan = plan;
        self.queue.lines.retain(|_, line| !line.lanes.is_empty());
        decisions
    }

    /// Whether the next pass would start a new job, if the last has started all else that it could.
    pub fn would_start(&self, ticket: &Ticket, now: Timestamp) -> bool {
        let mut plan = self.plan.clone();
        // Shares drift between passes, so only a higher priority is sure to go before what has been kept.
        plan.reservations.retain(|_, kept| kept.rank.place().0 <= ticket.place().0);
        let able = Line::new(&ticket.terms.needs, &ticket.step, &self.hosts).able;
        let best = plan.best_host(&self.hosts, &able, &ticket.terms, now);
        self.over_limit(ticket, now).is_none() && best.is_some_and(|at| !self.hosts[at].is_cluster())
    }
}

type Lines<'a> = [(Amounts, &'a Step, &'a mut Line)];

struct Pass<'a> {
    now: Timestamp,
    limit: i64,
    hosts: &'a mut Hosts,
    ledger: &'a mut Ledger,
    standings: Standings,
    /// Of each owner's limit, by the numbers of their accounts.
    gpus_left: Vec<i64>,
    /// The nodes for which nobody is first in line yet.
    unclaimed: FixedBitSet,
    plan: Plan,
    decisions: Vec<Decision>,
}

impl Pass<'_> {
    fn start_jobs(&mut self, lines: &mut Lines<'_>) {
        let first_turn = |(at, (amounts, _, line)): (usize, &(Amounts, _, &mut Line))| {
            Some(Reverse((self.head(line, amounts, None)?.0, at, None)))
        };
        let mut turns: BinaryHeap<_> = lines.iter().enumerate().filter_map(first_turn).collect();
        while let Some(Reverse((rank, at, mut window))) = turns.pop() {
            let (amounts, _, line) = &mut lines[at];
            let is_hopeless =
                line.able.is_disjoint(&self.unclaimed) && self.hosts.fitting(&line.able, *amounts).next().is_none();
            if is_hopeless {
                continue;
            }
            // Its owner may have been served since, and then it goes back in line.
            let head = self.head(line, amounts, window);
            if let Some((rank, owner)) = head.filter(|&(now_first, _)| now_first == rank)
                && !self.take_turn(line, rank, owner, window.is_none())
            {
                let lenders = self.hosts.fitting(&line.able, *amounts).filter_map(|at| self.plan.reservations.get(&at));
                let Some(longest) = lenders.filter_map(|kept| kept.window(self.now)).max() else { continue };
                window = Some(longest);
            }
            turns.extend(self.head(line, amounts, window).map(|(rank, _)| Reverse((rank, at, window))));
        }
    }

    fn head(&self, line: &Line, amounts: &Amounts, window: Option<Duration>) -> Option<(Rank, usize)> {
        let may_have_more = |owner: usize| amounts.gpus == 0 || self.gpus_left[owner] > 0;
        let is_possible = i64::from(amounts.gpus) <= self.limit && !line.able.is_disjoint(&self.hosts.up);
        is_possible.then(|| line.head(&self.standings, window, may_have_more))?
    }

    /// Says whether the next job of its line has a chance too.
    fn take_turn(&mut self, line: &mut Line, rank: Rank, owner: usize, is_first: bool) -> bool {
        let Some(terms) = line.terms(owner, rank.place()).cloned() else { return false };
        let amounts = terms.needs.amounts;
        if amounts.gpus > 0 && self.gpus_left[owner] < amounts.gpus.into() {
            if !both(&line.able, &self.hosts.up).ones().any(|at| self.hosts[at].vacant.fits(&amounts)) {
                return false;
            }
            self.earmark(rank, owner, amounts.gpus);
        } else if let Some(at) = self.plan.best_host(self.hosts, &line.able, &terms, self.now) {
            line.take(owner, rank.place());
            self.start(rank.job, owner, terms, at);
        } else {
            if is_first && self.reserve(line, rank, owner, amounts) {
                self.earmark(rank, owner, amounts.gpus);
            }
            return false;
        }
        true
    }

    /// Otherwise the owner's own small jobs could starve their large one.
    fn earmark(&mut self, rank: Rank, owner: usize, gpus: u16) {
        self.gpus_left[owner] -= i64::from(gpus);
        self.plan.earmarks.push((rank, owner, gpus));
    }

    fn start(&mut self, job: JobId, owner: usize, terms: Arc<Terms>, at: usize) {
        let (node, amounts) = (self.hosts[at].node(), terms.needs.amounts);
        let cards = self.plan.room(self.hosts, at, terms.span, self.now).pick(&amounts, node);
        let gpus: Vec<_> = cards.into_iter().filter_map(|card| node.gpus.cards()[card].as_gpu()).collect();
        let (uuids, is_pending) = (gpus.iter().map(|gpu| gpu.uuid.clone()).collect(), node.is_cluster());
        let until = terms.span.filter(|_| !is_pending).map(|span| self.now + span);
        self.decisions.push(Decision::Start { job, node: node.name.clone(), gpus });

        let holder = Holder { job: Some(job), terms, gpus: uuids, since: self.now, until, is_pending };
        self.hosts[at].meter(&holder).into_iter().for_each(|meter| self.ledger.open(meter, self.now));
        self.hosts.admit(at, holder);
        self.hosts.guests_mut(at).retain(|guest| guest.job != job);
        self.gpus_left[owner] -= i64::from(amounts.gpus);
        self.standings.note_start(owner, amounts.gpus);
    }

    /// Keeps room on the node that should have it soonest, of those for which the job is first in line.
    fn reserve(&mut self, line: &mut Line, rank: Rank, owner: usize, amounts: Amounts) -> bool {
        // Nothing is kept idle for a job that only a repair, or a stranger's going, could start.
        let within_reach =
            both(&line.able, &self.unclaimed).into_ones().filter(|&at| self.hosts[at].vacant.fits(&amounts));
        let mut candidates: Vec<_> = within_reach.collect();
        // A promise puts it before all of its priority, so it has to be before them already.
        let is_first_everywhere = both(&line.able, &self.hosts.up).is_subset(&self.unclaimed);
        candidates.iter().for_each(|&at| self.unclaimed.remove(at));
        // All jobs need the same of a cluster, one slot, so none can pass another there.
        candidates.retain(|&at| !self.hosts[at].is_cluster());

        let promised =
            line.promise.as_ref().filter(|it| it.place == rank.place()).map(|it| it.hosts.clone()).unwrap_or_default();
        let (mut hosts, mut is_costly) = (Vec::new(), !promised.is_empty());
        // What is in the way may run for weeks. So each day without a known end brings one more node.
        while hosts.len() <= line.days_overdue(rank.place())
            && let Some(at) = promised
                .iter()
                .copied()
                .find(|at| candidates.contains(at))
                .or_else(|| self.soonest(&candidates, &amounts))
            && let Some(Keep { claim, until, is_costly: idles_some }) = self.hosts[at].keep_for(&amounts)
        {
            candidates.retain(|&other| other != at);
            hosts.push(at);
            is_costly |= idles_some && is_first_everywhere;
            self.plan.reservations.insert(at, Reservation { rank, wanted: amounts, claim, until });
            if until.is_some() {
                break;
            }
        }
        let has_reserved = !hosts.is_empty();
        if has_reserved && is_costly {
            line.promise = Some(Promise { owner, place: rank.place(), hosts });
        }
        has_reserved
    }

    fn soonest(&self, candidates: &[usize], amounts: &Amounts) -> Option<usize> {
        let mut best: Option<(Timestamp, Reverse<usize>, usize)> = None;
        for &at in candidates {
            let host = &self.hosts[at];
            let ready_at = host.ready_at(amounts, self.now, best.map(|(ready_at, ..)| ready_at));
            let this = ready_at.map(|ready_at| (ready_at, Reverse(host.room.suitable(amounts).count()), at));
            best = best.into_iter().chain(this).min();
        }
        best.map(|(.., at)| at)
    }

    /// One at a time, or all that are ready would move for one free card.
    fn recall_one(&mut self, lines: &mut Lines<'_>) {
        let mut ready = lines.iter_mut().filter(|(_, step, _)| matches!(step, Step::Ready(_))).peekable();
        let is_left = |at: usize| self.hosts[at].state.guests.iter().any(|it| it.status == GuestStatus::Leaving);
        if ready.peek().is_none() || self.hosts.up.ones().any(is_left) {
            return;
        }
        let is_newcomer = |guest: &Guest| guest.is_on_its_way() && self.now < guest.since + NEWCOMER;
        let is_expecting = |at: usize| self.hosts[at].state.guests.iter().any(is_newcomer);
        let arrivals =
            self.hosts.up.ones().flat_map(|at| &self.hosts[at].state.guests).map(|guest| guest.since + NEWCOMER);
        if let Some(end) = arrivals.filter(|&end| end > self.now).min() {
            self.plan.expire_by(end);
        }
        let unspoken_for: FixedBitSet = self.hosts.up.ones().filter(|&at| !is_expecting(at)).collect();
        let movable = ready.filter_map(|(amounts, step, line)| {
            // A node that is out of touch could not be told.
            let is_in_touch =
                matches!(step, Step::Ready(name) if self.hosts.named(name).is_some_and(|it| it.state.connected));
            let has_quota = |owner: usize| amounts.gpus == 0 || self.gpus_left[owner] >= amounts.gpus.into();
            let (rank, owner) = line.head(&self.standings, None, has_quota)?;
            let terms = line.terms(owner, rank.place()).filter(|_| is_in_touch)?;
            self.plan.best_host(self.hosts, &both(&line.suited, &unspoken_for), terms, self.now)?;
            Some((rank, owner, line))
        });
        if let Some((rank, owner, line)) = movable.min_by_key(|&(rank, ..)| rank) {
            line.take(owner, rank.place());
            self.decisions.push(Decision::Recall(rank.job));
        }
    }
}
