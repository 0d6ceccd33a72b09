//! `doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use trainyard_daemon::doctor::{self, CheckOutcome, Diagnosis};
use trainyard_model::count;

use crate::commands::doctor::DoctorArgs;
use crate::commands::find_home;
use crate::output::{self, BAD, DIM, GOOD, NOTABLE, TerminalObserver, escape_controls};

pub(super) fn examine(command: &DoctorArgs) -> Result<ExitCode> {
    let runtime = trainyard_sdk::runtime()?;
    let findings = runtime.block_on(doctor::examine(find_home(), &TerminalObserver));
    // A call to the driver may hang.
    runtime.shutdown_background();
    if command.json {
        output::json(&findings)?;
    } else {
        for finding in &findings {
            print(finding)?;
        }
    }
    let number_of = |verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
    let failures = number_of(CheckOutcome::Failed);
    output::remark(&match (failures, number_of(CheckOutcome::Warning)) {
        (0, 0) => "all is well".to_owned(),
        (_, warnings) => format!("{} and {}", count(failures, "failure"), count(warnings, "warning")),
    });
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(Diagnosis { check, verdict, summary, remedy }: &Diagnosis) -> io::Result<()> {
    let (word, style) = match verdict {
        CheckOutcome::Ok => ("ok", GOOD),
        CheckOutcome::Skipped => ("skipped", DIM),
        CheckOutcome::Warning => ("warning", NOTABLE),
        CheckOutcome::Failed => ("FAILED", BAD),
    };
    let mut out = anstream::stdout().lock();
    writeln!(out, "{style}{word:7}{style:#}  {check:10}  {}", escape_controls(summary))?;
    if let Some(remedy) = remedy {
        writeln!(out, "{:21}{DIM}->{DIM:#} {}", "", escape_controls(remedy))?;
    }
    Ok(())
}
