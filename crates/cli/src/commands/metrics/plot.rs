//! `metrics --plot`: which curves a figure has, and what it calls them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use trainyard_model::api::{CompareRequest, ComparedItem, Comparison};
use trainyard_model::metrics::find_name;
use trainyard_model::{JobId, joined};
use trainyard_phrases::comparison::{counted_runs, is_sound, ranking, run_state};
use trainyard_phrases::pairs;
use trainyard_sdk::Connection;

use super::curve::{Curve, MAX_POINTS, XAxis};
use super::svg::{Figure, Line, Panel};
use super::{JobMetrics, Metric};
use crate::commands::compare::Items;
use crate::exit::UsageError;
use crate::output::{self, job};

const MAX_LINES: usize = 200;
const MAX_PANELS: usize = 12;

pub(super) async fn write(
    connection: &Connection,
    request: &CompareRequest,
    names: &[String],
    file: &Path,
) -> Result<()> {
    ensure!(names.len() <= MAX_PANELS, UsageError(format!("a plot has up to {MAX_PANELS} metrics")));
    let (comparison, items) = leading_items(connection, request).await?;
    let runs: Vec<_> = items.iter().flat_map(runs_of).collect();
    let no_runs = "there is nothing to plot, since only runs that have succeeded enter a mean";
    ensure!(!runs.is_empty(), UsageError(no_runs.to_owned()));
    let jobs = JobMetrics::fetch(connection, runs).await?;
    JobMetrics::check_names(&jobs, names)?;
    let names = if names.is_empty() { default_names(&comparison) } else { names.to_vec() };

    let mut panels = Vec::new();
    for name in names {
        let has_steps = jobs.iter().filter_map(|job| job.metric_like(&name)).all(|Metric { has_steps, .. }| *has_steps);
        let x_axis = if has_steps { XAxis::Step } else { XAxis::Report };
        let mut curves = Vec::new();
        for item in &items {
            let runs = runs_of(item);
            let mut run_curves = Vec::new();
            for job in jobs.iter().filter(|job| runs.contains(&job.id)) {
                let Some(metric) = job.metric_like(&name) else { continue };
                let mut curve = Curve::default();
                let add = |sample| {
                    curve.push(sample, x_axis);
                    Ok(())
                };
                connection.for_each_point(job.id, &metric.name, add).await?;
                run_curves.push(curve.shortened());
            }
            curves.push(Curve::mean_of(&run_curves));
        }
        let known = find_name(&name, comparison.directions.keys().map(String::as_str));
        panels.push(Panel { direction: known.map(|name| comparison.directions[name]), metric: name, x_axis, curves });
    }
    let curves = || panels.iter().flat_map(|panel| &panel.curves);
    let nothing = "there is nothing to plot: no metric has been read, or the runs of each mean share no step";
    ensure!(curves().any(|curve| !curve.points.is_empty()), UsageError(nothing.to_owned()));

    let mut notes = Vec::new();
    if items.len() > 1 {
        notes.push(ranking(&comparison));
    }
    if let Some(over) = joined(&comparison.mean_over, " and ") {
        notes.push(format!("Lines are means over {over}, and bands are ± one standard deviation."));
    }
    if curves().any(|curve| curve.is_averaged) {
        notes.push(format!("Long curves are averaged down to {MAX_POINTS} points."));
    }
    let lines = items.iter().map(|item| line(item, &items)).collect();
    let svg = Figure { lines, panels, notes }.svg();
    std::fs::write(file, svg).with_context(|| format!("cannot write {}", file.display()))
}

/// The best jobs or groups come first.
async fn leading_items(connection: &Connection, request: &CompareRequest) -> Result<(Comparison, Vec<ComparedItem>)> {
    let (comparison, mut stream) = Items::fetch(connection, request).await?;
    let mut items = Vec::new();
    while let Some(item) = stream.next().await? {
        if items.len() == MAX_LINES {
            output::remark(&format!("the plot has only the first {MAX_LINES} lines"));
            break;
        }
        items.push(item);
    }
    stream.remark_if_ungrouped(&comparison);
    Ok((comparison, items))
}

fn runs_of(item: &ComparedItem) -> Vec<JobId> {
    match item {
        ComparedItem::Job(job) => vec![job.id],
        ComparedItem::Group(group) => group.counted.clone(),
    }
}

/// The metric that ranks the jobs, and the training's loss.
fn default_names(Comparison { ranked_by, metrics, .. }: &Comparison) -> Vec<String> {
    let loss = ["loss", "train_loss"].iter().find_map(|name| find_name(name, metrics.iter().map(String::as_str)));
    let first = ranked_by.as_ref().or(metrics.first()).map(String::as_str);
    let mut names: Vec<_> = first.into_iter().chain(loss).map(str::to_owned).collect();
    names.dedup();
    names
}

fn line(item: &ComparedItem, all: &[ComparedItem]) -> Line {
    let do_names_differ = all.iter().any(|other| other.name() != item.name());
    let params = pairs(item.params());
    let name = (params.is_none() && (do_names_differ || all.len() == 1)).then(|| item.name().to_owned());
    let settings = params.or(name);
    let is_sound = is_sound(item);
    match item {
        ComparedItem::Job(job) => {
            let is_plain = is_sound && job.state.is_finished();
            let state = (!is_plain).then(|| run_state(job.state, job.diverged).0.replace('_', " "));
            let label = joined([Some(format!("#{}", job.id)), settings].into_iter().flatten(), " ").unwrap_or_default();
            Line { label, remark: state, is_sound }
        }
        ComparedItem::Group(group) => Line {
            label: settings.unwrap_or_else(|| format!("#{}", job::id_list(&group.jobs))),
            remark: Some(format!("n = {}", counted_runs(group))),
            is_sound,
        },
    }
}
