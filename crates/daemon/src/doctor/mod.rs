//! Finding what goes wrong on a host in practice, and how to fix it. No daemon is started, and nothing is changed.

mod finding;
mod machine;
mod queue;
mod slurm;
mod tools;

pub use finding::{CheckOutcome, Diagnosis};
use trainyard_sdk::{Home, Observer, Target};

use crate::db_snapshot;

/// If `home` could not be found, that is the first diagnosis, and the checks that need none still run.
pub async fn examine(home: Result<Home, trainyard_sdk::Error>, observer: &dyn Observer) -> Vec<Diagnosis> {
    let home = home.map_err(anyhow::Error::from);
    let gpus = trainyard_agent::survey().await;
    let mut findings = queue::config(home.as_ref());
    if let Ok(home) = &home {
        findings.extend(queue::daemon(home, gpus.as_ref().ok(), observer).await);
        // A mere client of a lab keeps nothing here.
        if home.state.exists() || Target::find(home, observer).is_ok_and(|target| target.is_own()) {
            let database = db_snapshot::database_name(home).await;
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
