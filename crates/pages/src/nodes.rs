//! The page of the nodes, with the use of GPUs by owner.

use maud::{Markup, html};
use serde_json::json;
use trainyard_model::Size;
use trainyard_model::access::Role;
use trainyard_model::api::{NodeState, NodeStatus, OwnerUsage};
use trainyard_phrases::NodePhrases;

use crate::Frame;
use crate::components::{action, ago, badge, empty, text};

pub fn nodes(frame: &Frame, nodes: &[NodeStatus], usage: &[OwnerUsage]) -> Markup {
    let is_node_warning =
        |summary: &str| nodes.iter().flat_map(|node| &node.warnings).any(|it| summary.ends_with(&it.summary));
    let most = usage.iter().map(|owner| owner.recent_gpu_hours).fold(f64::MIN_POSITIVE, f64::max);
    let content = html! {
        section #nodes data-live {
            h1 { "Nodes" }
            @for warning in frame.status.warnings.iter().filter(|it| !is_node_warning(&it.summary) && !it.is_urgent()) {
                p.callout.notable { (text(&warning.summary)) }
            }
            @if nodes.is_empty() {
                (empty("No node has joined yet", &html! { code { "trainyard agent" } " makes a host one." }))
            }
            div.cards.large { @for node in nodes { (card(frame, node)) } }
        }
        section #usage data-live {
            h2 { "Use by owner" small { "in the order of fair share" } }
            @if usage.is_empty() {
                (empty("Nobody has used a GPU yet", &html! {
                    "Of equal priorities, whoever has used least lately goes first."
                }))
            } @else {
                table {
                    thead {
                        tr {
                            th { "Owner" }
                            th.wide { "Recent GPU hours" }
                            th.figure.extra { "In all" }
                            th.figure { "GPUs" }
                            th.figure.extra { "Running" }
                            th.figure.extra { "Waiting" }
                        }
                    }
                    tbody {
                        @for owner in usage {
                            tr {
                                td { (text(&owner.owner)) }
                                td.wide {
                                    span.bar {
                                        progress max=(most) value=(owner.recent_gpu_hours) aria-hidden="true" {}
                                        span { (format!("{:.1}", owner.recent_gpu_hours)) }
                                    }
                                }
                                td.figure.extra { (format!("{:.1}", owner.gpu_hours)) }
                                td.figure { (owner.gpus) @if let Some(limit) = owner.gpu_limit { " / " (limit) } }
                                td.figure.extra { (owner.running) }
                                td.figure.extra { (owner.waiting) }
                            }
                        }
                    }
                }
            }
        }
        (gpu_time(usage))
    };
    frame.page(("/nodes", "Nodes"), "", &content)
}

fn gpu_time(usage: &[OwnerUsage]) -> Markup {
    let owners: Vec<_> = usage.iter().filter(|owner| owner.gpu_hours > 0.0).collect();
    let parts = |it: &OwnerUsage| [it.useful_gpu_hours, it.repeated_gpu_hours, it.failed_gpu_hours, it.idle_gpu_hours];
    html! {
        section #gpu-time data-live {
            @if !owners.is_empty() {
                h2 { "Where GPU time went" small { "in hours" } }
                table {
                    thead {
                        tr {
                            th { "Owner" }
                            th.figure { "Useful" }
                            th.figure title="Work that a stop lost" { "Repeated" }
                            th.figure { "Failed" }
                            th.figure title="A booked card did nothing" { "Idle" }
                        }
                    }
                    tbody {
                        @for owner in owners {
                            tr {
                                td { (text(&owner.owner)) }
                                @for hours in parts(owner) {
                                    td.figure {
                                        (format!("{hours:.1}")) " "
                                        span.dim.extra { (format!("{:.0}%", 100.0 * hours / owner.gpu_hours)) }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn card(frame: &Frame, node: &NodeStatus) -> Markup {
    let (words, tone) = node.describe();
    let gauge = |label: &str, used: u64, all: u64, figure: String| {
        html! { label.gauge { span { (label) } progress max=(all.max(1)) value=(used) {} span { (figure) } } }
    };
    let counted = |label, used: usize, all: usize| gauge(label, used as u64, all as u64, format!("{used} / {all}"));
    let booked = Size(node.memory.0.saturating_sub(node.free_memory.0));
    let (label, verb) = if matches!(node.state, NodeState::Ready | NodeState::Unreachable) {
        ("Drain", "drain")
    } else {
        ("Resume", "resume")
    };
    html! {
        article.card id={ "node-" (node.name) } {
            div.heading {
                h3 { (node.name) " " (badge((&words, tone))) }
                @if frame.caller.role == Role::Admin {
                    (action(label, (&format!("/v1/nodes/{}/{verb}", node.name), &json!({})), None))
                }
            }
            p.dim {
                @if let Some(cluster) = node.executor.cluster() { "a " (cluster) " cluster · " }
                "version " (text(&node.version)) " · seen " (ago(node.last_seen, frame.now))
            }
            small { "Booked" }
            (counted("Jobs", node.jobs.len(), node.max_parallel))
            @if !node.executor.is_cluster() {
                @if node.gpus > 0 && node.state == NodeState::Ready {
                    (counted("GPUs", node.gpus - node.free_gpus, node.gpus))
                }
                (counted("CPUs", node.cpus.saturating_sub(node.free_cpus) as usize, node.cpus as usize))
                (gauge("Memory", booked.0, node.memory.0, format!("{booked} / {}", node.memory)))
            }
            @if !node.labels.is_empty() { p { @for label in &node.labels { span.badge { (text(&label.0)) } " " } } }
            @for warning in &node.warnings { p.notable { (text(&warning.summary)) } }
        }
    }
}
