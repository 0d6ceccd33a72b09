//! What is booked on a node, in the scheduler's terms.
//!
//! A card is booked if either side thinks so: the server may have lost its database, and the agent may not have heard
//! of a placement yet.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use trainyard_model::Timestamp;
use trainyard_model::job::AttemptPart;
use trainyard_model::saves::Saves;
use trainyard_model::sync::{AttemptReport, Preparation};
use trainyard_scheduler::{Allocation, NodeSnapshot, PreparationStatus, PreparingJob, Work};

use super::LiveNode;
use crate::engine::live_jobs::LiveJobs;
use crate::store::JobEntry;

/// Returns what the attempt has booked, or `None` before its grant and after its end.
pub(crate) fn booking_of(JobEntry { job, scheduling }: &JobEntry, attempt: &AttemptPart) -> Option<Allocation> {
    let granted_at = attempt.granted_at().filter(|_| !attempt.has_ended())?;
    // The wait in a cluster's own queue is not GPU time.
    let since = attempt.running_since().unwrap_or(granted_at);
    let is_pending = attempt.awaits_gpus();
    Some(Allocation {
        job: Some(job.id),
        scheduling: Arc::clone(scheduling),
        gpus: attempt.gpus().iter().map(|gpu| gpu.uuid.clone()).collect(),
        since,
        until: scheduling.span.filter(|_| !is_pending).map(|span| since + span),
        is_pending,
        loan: attempt.loan,
        work: Work {
            saves: Saves::default(),
            stop_requested_at: job.state().stop_requests().since(),
            lost_to_preemption: job.lost_to_preemption(),
        },
    })
}

impl LiveNode {
    pub(in crate::engine) fn bookings(&self, jobs: &LiveJobs, now: Timestamp) -> NodeSnapshot {
        let mut allocations = Vec::new();
        let mut preparing = Vec::new();
        for (entry, attempt) in jobs.on_node(self.name()) {
            if let Some(allocation) = booking_of(entry, attempt) {
                let until = allocation.until.into_iter().chain(self.expected_end(attempt, now)).min();
                let saves = self.report_of(attempt.id).map(|report| report.reading.saves).unwrap_or_default();
                allocations.push(Allocation { until, work: Work { saves, ..allocation.work }, ..allocation });
            } else if !attempt.has_ended() {
                preparing.push(self.preparing_job(entry, attempt));
            }
        }
        for report in self.unknown_attempts(jobs) {
            allocations.push(Allocation {
                gpus: report.gpus.clone(),
                since: now,
                is_pending: self.offer.is_cluster() && report.start.is_none(),
                ..Allocation::default()
            });
        }
        NodeSnapshot {
            node: Arc::clone(&self.offer),
            mode: self.record.mode,
            connected: self.is_connected,
            allocations,
            preparing,
        }
    }

    /// Returns the attempts that run on the node and belong to no active job.
    pub(in crate::engine) fn unknown_attempts(&self, jobs: &LiveJobs) -> Vec<&AttemptReport> {
        let known: BTreeSet<_> = jobs.on_node(self.name()).map(|(_, attempt)| attempt.id).collect();
        let running = self.attempts.iter().filter(|report| report.ending.is_none() && report.preparation.is_none());
        running.filter(|report| !known.contains(&report.id)).collect()
    }

    /// Returns when the attempt will end by the ETA in its own log.
    fn expected_end(&self, attempt: &AttemptPart, now: Timestamp) -> Option<Timestamp> {
        let report = self.report_of(attempt.id).filter(|_| self.is_connected)?;
        Some(now + Duration::from_secs(report.reading.progress.eta_s?).into())
    }

    /// Describes an attempt that is on the node to prepare, and has booked nothing yet.
    fn preparing_job(&self, entry: &JobEntry, attempt: &AttemptPart) -> PreparingJob {
        let preparation = self.report_of(attempt.id).and_then(|report| report.preparation.as_ref());
        let status = if entry.job.is_to_stop() {
            PreparationStatus::Leaving
        } else if attempt.is_ready() {
            PreparationStatus::Ready
        } else if let Some(&Preparation::Waiting { is_shared, has_timeout, .. }) = preparation {
            PreparationStatus::Waiting { is_shared, has_timeout }
        } else {
            PreparationStatus::Working
        };
        PreparingJob {
            job: entry.job.id,
            sweep: entry.job.batch.sweep(),
            scheduling: Arc::clone(&entry.scheduling),
            since: attempt.placed_at,
            status,
        }
    }
}
