//! What Prometheus gets at a scrape: the engine's counters, and gauges that are worked out from the other views.
#![expect(clippy::cast_precision_loss, reason = "Prometheus has only floating-point values")]

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts};
use trainyard_model::api::{GpuStatus, NodeState, NodeStatus};
use trainyard_model::job::StateName;

use super::EngineView;
use super::daemon::usage;
use super::nodes::{gpus, node_statuses};
use crate::Error;

const LISTED_NODE_STATES: [NodeState; 5] =
    [NodeState::Ready, NodeState::Unreachable, NodeState::Draining, NodeState::Drained, NodeState::Stopped];

/// Leaves out the families that have no series.
pub(crate) fn prometheus_metrics(view: EngineView<'_>) -> Result<Vec<MetricFamily>, Error> {
    let mut families = job_gauge(view)?;
    families.extend(view.metrics.job_counters());
    families.extend(node_gauges(&node_statuses(view))?);
    families.extend(gpu_gauges(&gpus(view)?)?);
    families.extend(view.metrics.gpu_time_counters(&usage(view)));
    families.retain(|family| !family.get_metric().is_empty());
    Ok(families)
}

fn job_gauge(view: EngineView<'_>) -> prometheus::Result<Vec<MetricFamily>> {
    let jobs = gauge("jobs", "Unfinished jobs, by their state.", &["state"])?;
    for state in StateName::ACTIVE {
        jobs.with_label_values(&[state.as_str()]).set(0.0);
    }
    jobs.with_label_values(&[StateName::Queued.as_str()]).set(view.jobs.queued_count() as f64);
    for entry in view.jobs.active() {
        jobs.with_label_values(&[entry.job.state().name().as_str()]).inc();
    }
    Ok(jobs.collect())
}

fn node_gauges(nodes: &[NodeStatus]) -> prometheus::Result<Vec<MetricFamily>> {
    let by_state = gauge("nodes", "Nodes, by their state.", &["state"])?;
    for state in LISTED_NODE_STATES {
        let count = nodes.iter().filter(|node| node.state == state).count();
        by_state.with_label_values(&[state.to_string()]).set(count as f64);
    }
    let up = gauge("node_up", "1 if the node's agent is in touch.", &["node"])?;
    for node in nodes {
        up.with_label_values(&[node.name.to_string()]).set(node.connected.into());
    }
    Ok([by_state.collect(), up.collect()].concat())
}

fn gpu_gauges(gpus: &[GpuStatus]) -> prometheus::Result<Vec<MetricFamily>> {
    let per_card = |name, help, value_of: fn(&GpuStatus) -> Option<f64>| -> prometheus::Result<_> {
        let cards = gauge(name, help, &["node", "gpu"])?;
        for gpu in gpus {
            if let Some(value) = value_of(gpu) {
                cards.with_label_values(&[gpu.node.to_string(), gpu.card.label().to_string()]).add(value);
            }
        }
        Ok(cards.collect())
    };
    let families = [
        per_card("gpu_jobs", "The jobs that have booked the card.", |gpu| Some(gpu.jobs.len() as f64))?,
        per_card("gpu_free", "1 if a job could have the whole card now.", |gpu| Some(gpu.free.into()))?,
        per_card("gpu_utilization_ratio", "How busy the card is.", |gpu| {
            Some(f64::from(gpu.card.utilization?) / 100.0)
        })?,
        per_card("gpu_memory_used_bytes", "The card's memory in use.", |gpu| Some(gpu.card.memory_used? as f64))?,
        per_card("gpu_memory_bytes", "All of the card's memory.", |gpu| Some(gpu.card.memory_total? as f64))?,
    ];
    Ok(families.concat())
}

fn gauge(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
    GaugeVec::new(Opts::new(name, help).namespace("trainyard"), labels)
}
