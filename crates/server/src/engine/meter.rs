//! The figures for Prometheus. Counters begin at zero with each start of the server.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, Histogram, HistogramOpts, Opts};
use trainyard_model::Timestamp;
use trainyard_model::api::NodeState;
use trainyard_model::job::{Job, StateName};
use trainyard_model::manifest::{Lookup, PhaseName};

use super::Engine;
use crate::Error;

/// From a second to a week.
const WAIT_BUCKETS: [f64; 11] = [1., 10., 60., 300., 900., 3600., 10_800., 21_600., 43_200., 86_400., 604_800.];
const CACHED: [PhaseName; 4] = [PhaseName::Code, PhaseName::Data, PhaseName::Image, PhaseName::Dependencies];

/// Of one commit, since one that fails must not count.
#[derive(Default)]
pub(super) struct Measures {
    ends: Vec<StateName>,
    waits: Vec<Duration>,
    lookups: Vec<Lookup>,
}

impl Measures {
    pub(super) fn note(&mut self, before: &Job, after: &Job) {
        self.ends
            .extend((before.finished_at().is_none() && after.finished_at().is_some()).then(|| after.state().name()));
        let Some((was, is)) = before.active_lead().zip(after.latest_lead()).filter(|(a, b)| a.id == b.id) else {
            return;
        };
        let start = is.start().filter(|_| was.start().is_none());
        self.waits.extend(start.map(|start| Duration::from(start.at.since(after.queued_at()))));
        self.lookups.extend(is.final_report().into_iter().flat_map(|account| &account.cache));
    }
}

pub(super) struct Meter {
    finished: CounterVec,
    waits: Histogram,
    lookups: CounterVec,
    gpu_time: CounterVec,
}

impl Meter {
    pub(super) fn new() -> prometheus::Result<Self> {
        let waits = HistogramOpts::new("trainyard_job_wait_seconds", "From being queued to the start of an attempt.");
        let meter = Self {
            finished: counter("jobs_finished_total", "Jobs that have ended, by their state.", &["state"])?,
            gpu_time: counter("gpu_seconds_total", "The GPU time of each owner's jobs.", &["owner"])?,
            waits: Histogram::with_opts(waits.buckets(WAIT_BUCKETS.into()))?,
            lookups: counter(
                "cache_lookups_total",
                "Looks into a node's cache, by ended attempts.",
                &["kind", "result"],
            )?,
        };
        // So that the first of each shows as an increase.
        StateName::FINISHED.iter().for_each(|state| meter.finished.with_label_values(&[state.as_str()]).reset());
        for (phase, result) in CACHED.iter().flat_map(|phase| ["hit", "miss"].map(|result| (phase, result))) {
            meter.lookups.with_label_values(&[phase.as_str(), result]).reset();
        }
        Ok(meter)
    }

    pub(super) fn add(&self, Measures { ends, waits, lookups }: Measures) {
        ends.iter().for_each(|state| self.finished.with_label_values(&[state.as_str()]).inc());
        waits.iter().for_each(|wait| self.waits.observe(wait.as_secs_f64()));
        for Lookup { phase, is_hit } in lookups {
            self.lookups.with_label_values(&[phase.as_str(), if is_hit { "hit" } else { "miss" }]).inc();
        }
    }
}

fn counter(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<CounterVec> {
    CounterVec::new(Opts::new(name, help).namespace("trainyard"), labels)
}

fn gauge<const N: usize>(
    (name, help, labels): (&str, &str, [&str; N]),
    values: impl IntoIterator<Item = ([String; N], f64)>,
) -> prometheus::Result<Vec<MetricFamily>> {
    let gauge = GaugeVec::new(Opts::new(name, help).namespace("trainyard"), &labels)?;
    values.into_iter().for_each(|(labels, value)| gauge.with_label_values(&labels).add(value));
    Ok(gauge.collect())
}

impl Engine {
    #[expect(clippy::cast_precision_loss)]
    pub(crate) fn measurements(&self, now: Timestamp) -> Result<prometheus::Result<Vec<MetricFamily>>, Error> {
        let (cards, nodes, usage) = (self.gpus()?, self.node_statuses(now), self.usage(now));
        let waiting = (StateName::Queued, self.work.queued.values().sum::<usize>() as f64);
        let jobs = self.work.active.values().map(|entry| (entry.job.state().name(), 1.0)).chain([waiting]);
        let jobs = jobs.chain(StateName::ACTIVE.map(|state| (state, 0.0))).map(|(state, n)| ([state.to_string()], n));
        let states =
            [NodeState::Ready, NodeState::Unreachable, NodeState::Draining, NodeState::Drained, NodeState::Stopped];
        let in_state = |state| ([format!("{state}")], nodes.iter().filter(|node| node.state == state).count() as f64);
        let of_cards = |name, help, value: fn(&trainyard_model::api::GpuStatus) -> Option<f64>| {
            let values =
                cards.iter().filter_map(|it| Some(([it.node.to_string(), it.card.label().to_string()], value(it)?)));
            gauge((name, help, ["node", "gpu"]), values)
        };
        let Meter { finished, waits, lookups, gpu_time } = &self.meter;
        for it in &usage {
            // The total falls when an end is reported late, and Prometheus would take that for a reset to zero.
            let counter = gpu_time.with_label_values(&[&it.owner]);
            counter.inc_by((it.gpu_hours * 3600.0 - counter.get()).max(0.0));
        }
        let all = [
            gauge(("jobs", "Unfinished jobs, by their state.", ["state"]), jobs),
            Ok([finished.collect(), waits.collect(), lookups.collect()].concat()),
            gauge(("nodes", "Nodes, by their state.", ["state"]), states.map(in_state)),
            gauge(
                ("node_up", "1 if the node's agent is in touch.", ["node"]),
                nodes.iter().map(|node| ([node.name.to_string()], f64::from(node.connected))),
            ),
            of_cards("gpu_jobs", "The jobs that have booked the card.", |it| Some(it.jobs.len() as f64)),
            of_cards("gpu_free", "1 if a job could have the whole card now.", |it| Some(it.free.into())),
            of_cards("gpu_utilization_ratio", "How busy the card is.", |it| {
                Some(f64::from(it.card.utilization?) / 100.0)
            }),
            of_cards("gpu_memory_used_bytes", "The card's memory in use.", |it| Some(it.card.memory_used? as f64)),
            of_cards("gpu_memory_bytes", "All of the card's memory.", |it| Some(it.card.memory_total? as f64)),
            Ok(gpu_time.collect()),
        ];
        Ok(all.into_iter().collect::<prometheus::Result<Vec<_>>>().map(|families| families.concat()))
    }
}
