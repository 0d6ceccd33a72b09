//! `diff`: what differs between two jobs.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use anstyle::Style;
use anyhow::Result;
use trainyard_model::api::{ChangedFile, ChangedValue, DiffQuery, JobDiff};
use trainyard_model::{Selector, joined};
use trainyard_sdk::Connection;

use crate::output::{self, BAD, BUSY, DIM, GOOD, PLAIN, escape_controls};

const EXAMPLES: &str = "\
Examples:
  trainyard diff 12 15
  trainyard diff @baseline best@tune";

const HEADING: Style = Style::new().bold();
/// Two values that are longer together stand on a line each.
const MAX_PAIR_LENGTH: usize = 60;

/// Show what differs between two jobs: parameters, code, config, data, packages and machine
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct DiffArgs {
    /// An id (12), @NAME for the latest submit with that name, best@NAME, or tag:K=V
    #[arg(value_name = "JOB")]
    old: Selector,
    /// The job to set against it
    #[arg(value_name = "OTHER_JOB")]
    new: Selector,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl DiffArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        let old = connection.one_job(&self.old).await?.id;
        let query = DiffQuery { to: connection.one_job(&self.new).await?.id };
        let diff = connection.call(async |client| client.diff(old, query).await).await?;
        if self.json {
            return Ok(output::json(&diff)?);
        }
        if diff.values.is_empty() && diff.files.is_empty() {
            output::remark(&format!("no difference is on record between jobs {old} and {}", diff.new));
        } else {
            let mut out = BufWriter::new(anstream::stdout().lock());
            write_diff(&mut out, &diff)?;
            out.flush()?;
        }
        for gap in &diff.not_compared {
            output::remark(&format!("not compared: {gap}"));
        }
        Ok(())
    }
}

fn write_diff(out: &mut impl Write, JobDiff { old, new, values, files, .. }: &JobDiff) -> io::Result<()> {
    writeln!(out, "{BAD}job {old}{BAD:#} → {GOOD}job {new}{GOOD:#}")?;
    let sections: BTreeSet<_> = values.iter().map(|it| it.section).chain(files.iter().map(|it| it.section)).collect();
    for section in sections {
        writeln!(out, "\n{HEADING}{section}{HEADING:#}")?;
        let (hidden, shown): (Vec<_>, Vec<_>) =
            values.iter().filter(|value| value.section == section).partition(|value| value.old == value.new);
        for value in shown {
            write_value(out, value)?;
        }
        if let Some(names) = joined(hidden.iter().map(|value| escape_controls(&value.name)), ", ") {
            writeln!(out, "  {names}: {DIM}a hidden value differs{DIM:#}")?;
        }
        for file in files.iter().filter(|file| file.section == section) {
            write_file(out, file)?;
        }
    }
    Ok(())
}

fn write_value(out: &mut impl Write, ChangedValue { name, old, new, .. }: &ChangedValue) -> io::Result<()> {
    let name = escape_controls(name);
    let [old, new] = [old, new].map(|value| match value.as_deref() {
        None => "(none)".to_owned(),
        Some("") => "''".to_owned(),
        Some(text) => escape_controls(text),
    });
    if old.len() + new.len() <= MAX_PAIR_LENGTH {
        writeln!(out, "  {name}: {BAD}{old}{BAD:#} → {GOOD}{new}{GOOD:#}")
    } else {
        writeln!(out, "  {name}:\n    {BAD}-{old}{BAD:#}\n    {GOOD}+{new}{GOOD:#}")
    }
}

fn write_file(out: &mut impl Write, ChangedFile { path, change, patch, .. }: &ChangedFile) -> io::Result<()> {
    writeln!(out, "  {}: {change}", escape_controls(path))?;
    for line in patch.iter().flat_map(|patch| patch.lines()) {
        let style = match line.chars().next() {
            Some('-') => BAD,
            Some('+') => GOOD,
            Some('@') => BUSY,
            _ => PLAIN,
        };
        writeln!(out, "    {style}{}{style:#}", escape_controls(&line.replace('\t', "    ")))?;
    }
    Ok(())
}
