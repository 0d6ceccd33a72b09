//! Where a job stands in the queue, and when it is likely to start.

use trainyard_model::{JobId, Timestamp};

use crate::{Decision, Scheduler, Ticket};

/// How many ends of attempts an estimate plays through. One that is further off would be a guess anyway.
const HORIZON: usize = 2000;

impl Scheduler {
    /// From 1, among the jobs that could have one of its nodes, as fair share stands now.
    pub fn place(&self, ticket: &Ticket, now: Timestamp) -> Option<usize> {
        let own = self.queue.line_of(ticket).filter(|line| !line.able.is_clear() && ticket.step.party().is_none())?;
        let (rank, standings) = (self.rank(ticket, now), self.standings(now));
        let rivals = self.queue.lines.iter().filter(|((_, step), line)| {
            let wants_the_same = !own.wants_gpus || line.wants_gpus;
            wants_the_same && step.party().is_none() && !line.able.is_disjoint(&own.able)
        });
        let lanes = rivals.flat_map(|(_, line)| line.lanes.iter().map(move |lane| (line, lane)));
        let ahead =
            lanes.map(|(line, lane)| lane.jobs.keys().filter(|&&it| line.rank(&standings, lane, it) < rank).count());
        Some(1 + ahead.sum::<usize>())
    }

    /// So many jobs at most, as fair share stands now.
    pub fn next_in_line(&self, most: usize, now: Timestamp) -> Vec<JobId> {
        let standings = &self.standings(now);
        let lanes = self.queue.lines.values().flat_map(|line| line.lanes.iter().map(move |lane| (line, lane)));
        let mut ranks: Vec<_> = lanes
            .flat_map(|(line, lane)| lane.jobs.keys().take(most).map(move |&it| line.rank(standings, lane, it)))
            .collect();
        ranks.sort_unstable();
        ranks.into_iter().take(most).map(|rank| rank.place().1).collect()
    }

    /// Plays the queue forward, with each attempt ending when it is expected to and no other ever ending.
    pub fn estimate_start(mut self, job: JobId, mut now: Timestamp) -> Option<Timestamp> {
        for _ in 0..HORIZON {
            let ends = self.hosts.iter().filter_map(|host| Some((host.state.holders.first()?.until?, host)));
            let (end, host) = ends.min_by_key(|&(end, _)| end)?;
            now = now.max(end);
            let mut state = host.state.clone();
            let ended = state.holders.remove(0);
            self.charge(&state.node.name, &ended, now);
            self.set_node(state, now);
            let node = self.pass(now).into_iter().find_map(|decision| match decision {
                Decision::Start { job: started, node, .. } if started == job => Some(node),
                _ => None,
            });
            if let Some(node) = node {
                // On a cluster its wait would only begin.
                return self.hosts.named(&node).filter(|host| !host.is_cluster()).map(|_| now);
            }
        }
        None
    }
}
