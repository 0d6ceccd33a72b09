//! `doctor`: what goes wrong on a host in practice, and how to mend it. It starts no daemon, and mends nothing itself.

mod machine;
mod queue;
mod slurm;
mod tools;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use trainyard_model::count;

use crate::home::Home;
use crate::output::{self, BAD, DIM, GOOD, NOTABLE, harmless};
use crate::route::Route;
use crate::{daemon, runtime};

const EXAMPLES: &str = "\
It looks at this host as this shell sees it, so run it on each host of a lab, as the user of its agent or server. It
exits 1 if a check fails, and 0 if there are only warnings.

Examples:
  trainyard doctor
  trainyard doctor --json | jq 'map(select(.remedy))'";

/// Check this host and its queue, and say how to mend what is wrong
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Doctor {
    /// Print an array of findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// It does not apply here, or cannot be told from here.
    Skipped,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    summary: String,
    remedy: Option<String>,
}

/// Makes the findings of one check.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn ok(self, summary: impl Into<String>) -> Finding {
        Finding { check: self.0, verdict: Verdict::Ok, summary: summary.into(), remedy: None }
    }

    fn skipped(self, why: impl Into<String>) -> Finding {
        Finding { verdict: Verdict::Skipped, ..self.ok(why) }
    }

    fn warning(self, summary: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { verdict: Verdict::Warning, remedy: Some(remedy.into()), ..self.ok(summary) }
    }

    fn failed(self, summary: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { verdict: Verdict::Failed, ..self.warning(summary, remedy) }
    }

    /// From a message that has its remedy after a semicolon, as ours do.
    fn told(self, verdict: Verdict, message: &str) -> Finding {
        let (summary, remedy) = message.split_once("; ").map_or((message, None), |(it, rest)| (it, Some(rest.into())));
        Finding { verdict, remedy, ..self.ok(summary) }
    }
}

impl Doctor {
    pub(super) fn execute(self) -> Result<ExitCode> {
        let runtime = runtime()?;
        let findings = runtime.block_on(examine());
        // A call to the driver may hang.
        runtime.shutdown_background();
        if self.json { output::json(&findings) } else { findings.iter().try_for_each(print) }?;
        let [failed, warned] = [Verdict::Failed, Verdict::Warning]
            .map(|verdict| findings.iter().filter(|it| it.verdict == verdict).count());
        output::remark(&match (failed, warned) {
            (0, 0) => "all is well".to_owned(),
            _ => format!("{} and {}", count(failed, "failure"), count(warned, "warning")),
        });
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

async fn examine() -> Vec<Finding> {
    let (home, gpus) = (Home::find(), trainyard_agent::survey().await);
    let mut findings = queue::config(home.as_ref());
    if let Ok(home) = &home {
        findings.extend(queue::daemon(home, gpus.as_ref().ok()).await);
        // A mere client of a lab keeps nothing here.
        if home.state.exists() || matches!(Route::find(home), Ok(Route::Own)) {
            let database = daemon::database_of(home).await;
            findings.push(queue::database(home, database.as_deref()).await);
            findings.extend(queue::disks(home, database.ok()));
        }
    }
    let home = home.as_ref().ok();
    findings.extend(machine::gpus(gpus.as_ref(), home));
    findings.extend([machine::cgroups(home), machine::logout().await]);
    findings.extend(tools::podman(gpus.as_ref().ok()).await);
    findings.extend(slurm::check(home).await);
    findings.push(tools::uv().await);
    findings
}

fn print(Finding { check, verdict, summary, remedy }: &Finding) -> std::io::Result<()> {
    let (word, style) = match verdict {
        Verdict::Ok => ("ok", GOOD),
        Verdict::Skipped => ("skipped", DIM),
        Verdict::Warning => ("warning", NOTABLE),
        Verdict::Failed => ("FAILED", BAD),
    };
    let mut out = anstream::stdout().lock();
    writeln!(out, "{style}{word:7}{style:#}  {check:10}  {}", harmless(summary))?;
    remedy.iter().try_for_each(|remedy| writeln!(out, "{:21}{DIM}->{DIM:#} {}", "", harmless(remedy)))
}
