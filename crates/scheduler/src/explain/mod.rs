//! Waiting reasons. They are worked out when someone asks, so that a long queue costs nothing to keep.

mod shortage;

use std::cmp::Reverse;

pub use shortage::never_fits;
use trainyard_model::api::NodeReason;
use trainyard_model::node::{Gpus, Mode};
use trainyard_model::{Needs, Timestamp, WaitKind, WaitReason, count, joined};

use crate::eligible::{Sieve, Unmet};
use crate::guests::{Applicant, Cap};
use crate::host::Host;
use crate::pass::Reservation;
use crate::rank::Rank;
use crate::{Scheduler, Step, Ticket};

pub struct Verdict {
    pub reason: WaitReason,
    /// The nearest to running the job first.
    pub nodes: Vec<NodeReason>,
}

impl Scheduler {
    /// Why `ticket` is still in the queue after a pass, judged on the node that comes nearest to running it.
    pub fn why(&self, ticket: &Ticket, now: Timestamp) -> WaitReason {
        let (needs, sieve) = (&ticket.terms.needs, Sieve::new(&ticket.terms.needs, &self.hosts));
        let nearest = (0..self.hosts.len()).max_by_key(|&at| self.nearness(ticket, &sieve, at));
        let (at, host) = match nearest.map(|at| (at, sieve.test(&self.hosts[at]))) {
            Some((at, Ok(()))) => (at, &self.hosts[at]),
            unmet => return no_node(needs, unmet.and_then(|(_, test)| test.err()).unwrap_or(Unmet::AnyNode)),
        };
        if let Some(limit) = self.over_limit(ticket, now).filter(|_| host.vacant.fits(&needs.amounts)) {
            return limit;
        }

        let (mut reason, name) = (self.on_host(ticket, at, now), &host.node().name);
        let has_others = self.hosts.iter().filter(|it| it.state.mode != Mode::Removed).nth(1).is_some();
        if has_others && reason.kind != WaitKind::Node {
            reason.summary = format!("on {name}: {}", reason.summary);
        }
        if has_others && needs.earlier_node.as_ref() == Some(name) && host.state.mode != Mode::Stopped {
            reason.summary += "; the job stays with its output folder there";
        }
        reason
    }

    /// The same, and node by node.
    pub fn explain(&self, ticket: &Ticket, now: Timestamp) -> Verdict {
        let (needs, sieve) = (&ticket.terms.needs, Sieve::new(&ticket.terms.needs, &self.hosts));
        let mut order: Vec<_> =
            (0..self.hosts.len()).filter(|&at| self.hosts[at].state.mode != Mode::Removed).collect();
        order.sort_by_cached_key(|&at| Reverse(self.nearness(ticket, &sieve, at)));
        let judge = |at: usize| {
            let host = &self.hosts[at];
            let reason =
                sieve.test(host).map_or_else(|unmet| ruled_out(needs, host, unmet), |()| self.on_host(ticket, at, now));
            NodeReason { node: host.node().name.clone(), reason }
        };
        Verdict { reason: self.why(ticket, now), nodes: order.into_iter().map(judge).collect() }
    }

    pub(crate) fn over_limit(&self, ticket: &Ticket, now: Timestamp) -> Option<WaitReason> {
        let (owner, wanted) = (&ticket.terms.owner, u32::from(ticket.terms.needs.amounts.gpus));
        let limit = self.gpus_per_user.filter(|_| wanted > 0 && ticket.step.party().is_none())?;
        let account = self.ledger.find(owner);
        let held = account.and_then(|at| self.ledger.in_order(now).nth(at)).map_or(0, |balance| balance.gpus);
        let rank = self.rank(ticket, now).without_share();
        let is_earlier = |it: &Rank| it.job != rank.job && it.without_share() < rank;
        let earlier: Vec<_> =
            self.plan.earmarks.iter().filter(|(it, by, _)| Some(*by) == account && is_earlier(it)).collect();
        let earmarked: u32 = earlier.iter().map(|&&(.., gpus)| u32::from(gpus)).sum();
        let rest = match earlier.first() {
            _ if held + earmarked + wanted <= limit => return None,
            _ if wanted > limit => ", so it cannot start until one of the two is changed".to_owned(),
            Some((first, ..)) if held + wanted <= limit => format!(", and their job {} goes first", first.job),
            _ => String::new(),
        };
        let needs = count(wanted, "GPU");
        Some(WaitReason::new(
            WaitKind::Limit,
            format!("needs {needs}; {owner} has {held} of the {limit} that [limits] gpus_per_user allows{rest}"),
        ))
    }

    fn cap_on(&self, ticket: &Ticket, host: &Host) -> Option<WaitReason> {
        let job = Applicant { place: ticket.place(), terms: &ticket.terms, party: ticket.step.party()? };
        let of_sweep = self.queue.line_of(ticket).and_then(|line| self.caps.of_its_sweep(&self.hosts, line, job));
        let owner = &ticket.terms.owner;
        Some(match of_sweep.or_else(|| self.caps.of_its_owner(host, job, false))? {
            Cap::Sweep(ahead) => {
                WaitReason::new(WaitKind::Sweep, format!("its sweep has {} preparing", count(ahead, "job")))
            }
            Cap::Owner(ahead) => {
                WaitReason::new(WaitKind::Slots, format!("{owner} has {} preparing", count(ahead, "job")))
            }
            Cap::Waiting(others) => {
                let others = count(others, "job");
                WaitReason::new(
                    WaitKind::WaitFor,
                    format!("it takes turns with {others} of {owner} to try its wait_for line"),
                )
            }
        })
    }

    fn nearness(&self, ticket: &Ticket, sieve: &Sieve, at: usize) -> impl Ord + use<> {
        let (host, amounts) = (&self.hosts[at], &ticket.terms.needs.amounts);
        let is_kept_for_it = self.plan.reservations.get(&at).is_some_and(|kept| kept.rank.job == ticket.job);
        let size = (host.bare.fits(amounts), host.vacant.fits(amounts), host.takes_jobs(), is_kept_for_it);
        let room = (host.room.fits(amounts), host.room.suitable(amounts).count(), host.node().gpus.cards().len());
        (
            sieve.test(host).map_or_else(|unmet| (false, unmet), |()| (true, Unmet::AnyNode)),
            !is_elsewhere(ticket, host),
            size,
            room,
            Reverse(at),
        )
    }

    fn on_host(&self, ticket: &Ticket, at: usize, now: Timestamp) -> WaitReason {
        let (host, amounts) = (&self.hosts[at], &ticket.terms.needs.amounts);
        let (node, name) = (host.node(), &host.node().name);
        if let (Gpus::Unknown(problem), 1..) = (&node.gpus, amounts.gpus) {
            let needs = count(amounts.gpus, "GPU");
            WaitReason::new(WaitKind::Driver, format!("needs {needs}, but {problem}; a job with --gpus 0 would run"))
        } else if let Some(too_small) = never_fits(node, amounts, &name.0) {
            too_small
        } else if host.state.mode != Mode::Open {
            let mode = if host.state.mode == Mode::Drained { "drained" } else { "stopped" };
            WaitReason::new(WaitKind::Node, format!("{name} is {mode}, until `trainyard node resume {name}`"))
        } else if !host.state.connected {
            WaitReason::new(WaitKind::Node, format!("{name} is unreachable"))
        } else if let Some(trouble) = &node.trouble {
            WaitReason::new(WaitKind::Node, format!("{name} can start nothing: {trouble}"))
        } else if let Some(cap) = self.cap_on(ticket, host) {
            cap
        } else if let Some(shortage) = shortage::at_present(host, amounts) {
            shortage
        } else if let Some(limit) = self.over_limit(ticket, now) {
            limit
        } else if let Some(kept) = self.plan.reservations.get(&at)
            && !self.plan.room(&self.hosts, at, ticket.terms.span, now).fits(amounts)
        {
            reserved(kept, amounts.gpus > 0 && !self.plan.room(&self.hosts, at, None, now).has_cards(amounts), now)
        } else if is_elsewhere(ticket, host) {
            WaitReason::new(WaitKind::Preparing, "it has room, but the job has prepared on another node")
        } else if let Some(external) = node.external_scheduler() {
            WaitReason::new(WaitKind::ExternalQueue, format!("it has to go through {}'s queue", external.backend))
        } else {
            WaitReason::new(WaitKind::Starting, "it has room, and the job is next")
        }
    }
}

fn is_elsewhere(ticket: &Ticket, host: &Host) -> bool {
    matches!(&ticket.step, Step::Ready(name) if *name != host.node().name)
}

fn reserved(kept: &Reservation, is_about_cards: bool, now: Timestamp) -> WaitReason {
    let (what, need) = match kept.wanted.vram {
        Some(share) if is_about_cards => {
            ("the free GPU memory is", format!("{share} on {}", shortage::cards(kept.wanted.gpus)))
        }
        None if is_about_cards => ("the free GPUs are", count(kept.wanted.gpus, "GPU")),
        _ => ("the free CPUs and memory are", shortage::host_needs(&kept.wanted)),
    };
    let window = kept
        .window(now)
        .map(|window| window.rounded_down(2))
        .filter(|&window| window > trainyard_model::Duration::ZERO);
    let loan = window.map(|window| format!("; only a job whose time limit and grace end within {window} may go first"));
    let first = kept.rank.job;
    WaitReason::new(
        WaitKind::Reserved,
        format!("{what} kept for job {first}, which is first in line and needs {need}{}", loan.unwrap_or_default()),
    )
}

fn ruled_out(needs: &Needs, host: &Host, unmet: Unmet) -> WaitReason {
    let summary = match (unmet, &needs.site) {
        (Unmet::Site, Some(site)) => {
            format!("it does not have the job's folder and environment, which are on {}", site.host)
        }
        (Unmet::Labels, _) => {
            format!("it lacks the labels {}", listed(needs.labels.difference(&host.node().settings.labels)))
        }
        (Unmet::Container, _) => "it runs no containers".to_owned(),
        (Unmet::EarlierNode, _) => format!("the job stays with its output folder on {}", listed(&needs.earlier_node)),
        _ => format!("the job asks for node {}", listed(&needs.node)),
    };
    WaitReason::new(WaitKind::NoNode, summary)
}

fn no_node(needs: &Needs, unmet: Unmet) -> WaitReason {
    let labels = listed(&needs.labels);
    let host = needs.site.as_ref().map_or("", |site| &site.host);
    let summary = match (unmet, &needs.node, &needs.earlier_node) {
        (Unmet::Name, Some(node), _) => format!("there is no node {node}"),
        (Unmet::EarlierNode, _, Some(node)) => {
            format!("its output folder is on {node}, which no longer suits it; `node stop {node}` lets it go elsewhere")
        }
        (Unmet::Site, node, _) => {
            let others = node
                .as_ref()
                .map_or("no node is there or declares".to_owned(), |node| format!("{node} does not declare"));
            format!(
                "it needs its folder and environment on {host}, and {others} the same [node] filesystem; a job with \
                 --snapshot or --clean-env runs on any node"
            )
        }
        (Unmet::Labels, ..) if needs.site.is_some() || needs.node.is_some() => {
            format!("it requires the labels {labels}, which no node has on which it may run")
        }
        (Unmet::Labels, ..) => format!("it requires the labels {labels}, which no node has"),
        (Unmet::Container, ..) => "it needs podman, which no node has on which it may run".to_owned(),
        _ => "no node has joined yet; `trainyard agent` makes a host one".to_owned(),
    };
    WaitReason::new(WaitKind::NoNode, summary)
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    joined(items, ", ").unwrap_or_default()
}
