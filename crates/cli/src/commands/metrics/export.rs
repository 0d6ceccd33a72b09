//! Every point of some metrics, as CSV or JSON. It is written as it arrives, since a series may have millions of points.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use trainyard_model::metrics::Sample;
use trainyard_sdk::Connection;

use super::JobMetrics;
use crate::output;

/// With `by_job`, the first column is the job.
pub(super) async fn csv(connection: &Connection, jobs: &[JobMetrics], by_job: bool) -> Result<()> {
    let first_field = |text: &dyn std::fmt::Display| if by_job { format!("{text},") } else { String::new() };
    let mut out = BufWriter::new(io::stdout());
    writeln!(out, "{}metric,attempt,step,time,value", first_field(&"job"))?;
    for job in jobs {
        for metric in &job.metrics {
            let start = first_field(&job.id) + &output::csv_text(&metric.name);
            let row = |Sample { attempt, step, time, value }| {
                let step = step.map(|step| step.to_string()).unwrap_or_default();
                writeln!(out, "{start},{attempt},{step},{time},{}", output::csv_number(Some(value)))
            };
            connection.for_each_point(job.id, &metric.name, row).await?;
        }
    }
    Ok(out.flush()?)
}

/// With `by_job`, the object of each job stands under its id.
pub(super) async fn json(connection: &Connection, jobs: &[JobMetrics], by_job: bool) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    if let ([job], false) = (jobs, by_job) {
        write_object(&mut out, connection, job).await?;
    } else {
        write!(out, "{{")?;
        for (at, job) in jobs.iter().enumerate() {
            write!(out, "{}\n\"{}\": ", if at > 0 { "," } else { "" }, job.id)?;
            write_object(&mut out, connection, job).await?;
        }
        write!(out, "\n}}")?;
    }
    writeln!(out)?;
    Ok(out.flush()?)
}

async fn write_object(out: &mut impl Write, connection: &Connection, job: &JobMetrics) -> Result<()> {
    write!(out, "{{")?;
    for (at, metric) in job.metrics.iter().enumerate() {
        write!(out, "{}\n  {}: [", if at > 0 { "," } else { "" }, serde_json::to_string(&metric.name)?)?;
        let mut comma = "";
        let item =
            |point| write!(out, "{}\n    {}", std::mem::replace(&mut comma, ","), serde_json::to_string(&point)?);
        connection.for_each_point(job.id, &metric.name, item).await?;
        write!(out, "\n  ]")?;
    }
    Ok(write!(out, "\n}}")?)
}
