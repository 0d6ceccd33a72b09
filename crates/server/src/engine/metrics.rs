//! The counters for Prometheus. They begin at zero with each start of the server. The gauges keep no state, and are in
//! [`views`](super::views).

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, Histogram, HistogramOpts, Opts};
use trainyard_model::api::OwnerUsage;
use trainyard_model::job::{Job, StateName};
use trainyard_model::manifest::{Lookup, PhaseName};

/// The buckets of the wait for a start, in seconds: from a second to a week.
const WAIT_BUCKETS: [f64; 11] = [1., 10., 60., 300., 900., 3600., 10_800., 21_600., 43_200., 86_400., 604_800.];
const CACHED_PHASES: [PhaseName; 4] = [PhaseName::Code, PhaseName::Data, PhaseName::Image, PhaseName::Dependencies];

pub(super) struct Metrics {
    finished_jobs: CounterVec,
    waits: Histogram,
    cache_lookups: CounterVec,
    gpu_seconds: CounterVec,
    uncommitted: Observations,
}

/// What the open transaction would add. It is kept apart, since a counter cannot go back if the commit fails.
#[derive(Default)]
struct Observations {
    final_states: Vec<StateName>,
    waits: Vec<Duration>,
    cache_lookups: Vec<Lookup>,
}

impl Metrics {
    pub(super) fn new() -> prometheus::Result<Self> {
        let waits = HistogramOpts::new("trainyard_job_wait_seconds", "From being queued to the start of an attempt.");
        let metrics = Self {
            finished_jobs: counter("jobs_finished_total", "Jobs that have ended, by their state.", &["state"])?,
            gpu_seconds: counter("gpu_seconds_total", "The GPU time of each owner's jobs.", &["owner"])?,
            waits: Histogram::with_opts(waits.buckets(WAIT_BUCKETS.into()))?,
            cache_lookups: counter(
                "cache_lookups_total",
                "Looks into a node's cache, by ended attempts.",
                &["kind", "result"],
            )?,
            uncommitted: Observations::default(),
        };
        // Each series exists from the start, so that its first count shows as an increase.
        for state in StateName::FINISHED {
            metrics.finished_jobs.with_label_values(&[state.as_str()]).reset();
        }
        for phase in CACHED_PHASES {
            for result in ["hit", "miss"] {
                metrics.cache_lookups.with_label_values(&[phase.as_str(), result]).reset();
            }
        }
        Ok(metrics)
    }

    /// Observes one change of a job.
    pub(super) fn observe(&mut self, before: &Job, after: &Job) {
        if before.finished_at().is_none() && after.finished_at().is_some() {
            self.uncommitted.final_states.push(after.state().name());
        }
        let Some(old) = before.active_lead() else { return };
        let Some(new) = after.latest_lead().filter(|new| new.id == old.id) else { return };
        if let (None, Some(start)) = (old.start(), new.start()) {
            self.uncommitted.waits.push(start.at.since(after.queued_at()).into());
        }
        if let Some(final_report) = new.final_report() {
            self.uncommitted.cache_lookups.extend(&final_report.cache);
        }
    }

    pub(super) fn commit(&mut self) {
        let Observations { final_states, waits, cache_lookups } = std::mem::take(&mut self.uncommitted);
        for state in final_states {
            self.finished_jobs.with_label_values(&[state.as_str()]).inc();
        }
        for wait in waits {
            self.waits.observe(wait.as_secs_f64());
        }
        for Lookup { phase, is_hit } in cache_lookups {
            let result = if is_hit { "hit" } else { "miss" };
            self.cache_lookups.with_label_values(&[phase.as_str(), result]).inc();
        }
    }

    pub(super) fn roll_back(&mut self) {
        self.uncommitted = Observations::default();
    }

    pub(super) fn job_counters(&self) -> Vec<MetricFamily> {
        [self.finished_jobs.collect(), self.waits.collect(), self.cache_lookups.collect()].concat()
    }

    /// Brings each owner's counter up to `usage`, and returns the counters.
    pub(super) fn gpu_time_counters(&self, usage: &[OwnerUsage]) -> Vec<MetricFamily> {
        for owner in usage {
            let counter = self.gpu_seconds.with_label_values(&[&owner.owner]);
            // The total falls when an end is reported late, and Prometheus would take that for a reset to zero.
            counter.inc_by((owner.gpu_hours * 3600.0 - counter.get()).max(0.0));
        }
        self.gpu_seconds.collect()
    }
}

fn counter(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<CounterVec> {
    CounterVec::new(Opts::new(name, help).namespace("trainyard"), labels)
}
