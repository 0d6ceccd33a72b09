//! Checking whether the cluster would take a job, by the calls that the daemon itself makes.

use trainyard_agent::executor::slurm::{try_sbatch, try_squeue};
use trainyard_model::spec::{Draft, Spec};
use trainyard_project::tools::on_path;
use trainyard_sdk::Home;
use trainyard_sdk::config::ExecutorKind;
use trainyard_sdk::local::SavedFlags;
use trainyard_supervisor::host;

use super::finding::{Diagnosis, DoctorCheck};
use crate::work_dir;

pub(super) async fn check(home: Option<&Home>) -> Vec<Diagnosis> {
    let check = DoctorCheck("slurm");
    // The daemon has kept the variables of the shell that gave `--slurm`.
    let SavedFlags { slurm: flag, cluster_variables, .. } =
        home.and_then(|it| SavedFlags::load(&it.state).ok()).unwrap_or_default();
    let is_in_use = flag.unwrap_or(home.is_some_and(|home| home.config.has_slurm));
    let home = match (on_path("sbatch").is_some(), home) {
        (true, Some(home)) if is_in_use => home,
        (false, _) if is_in_use => {
            return vec![check.failed("sbatch is not on PATH", "load Slurm's module, or use a login node")];
        }
        (true, _) => {
            return vec![check.skipped("it is not in use; `trainyard daemon start --slurm` would change that")];
        }
        (false, _) => return vec![check.skipped("sbatch is not on PATH")],
    };
    if let Err(problem) = try_squeue(&cluster_variables).await {
        return vec![
            check.failed(problem.to_string(), "check SLURM_CONF, or wait for the controller; jobs wait meanwhile"),
        ];
    }
    let Some(job) = default_job(home) else { return vec![check.skipped("[defaults] has a mistake")] };
    let work_dir = work_dir::of_daemon(home, ExecutorKind::Slurm).root;
    let mut findings = vec![match try_sbatch(&job, &home.config.sbatch, &work_dir, &cluster_variables).await {
        Ok(()) => check.ok("it would take a job with the config's options and defaults"),
        Err(problem) => {
            let problem = problem.to_string();
            // The last line of sbatch's complaint is its verdict, so that goes first.
            let lines: Vec<_> = problem.trim_start_matches("sbatch: ").rsplit("; ").collect();
            check.failed(
                format!("it would refuse a job: {}", lines.join("; ")),
                "set [slurm] sbatch = [\"--account=…\", \"--partition=…\"] and [defaults] as your cluster asks",
            )
        }
    }];
    if host::network_filesystem(&work_dir).is_none() {
        findings.push(check.warning(
            format!("{} seems to be on a disk of this host", work_dir.display()),
            "unless the compute nodes have it too, set [slurm] work_dir to a folder that they share",
        ));
    }
    findings
}

/// A job that is submitted without flags, as far as Slurm is concerned.
fn default_job(home: &Home) -> Option<Spec> {
    let Draft { gpus, cpus, memory, time_limit, grace, sbatch, .. } = home.config.deferred.defaults().ok()?;
    let shell = Some("true".to_owned());
    Draft { shell, gpus, cpus, memory, time_limit, grace, sbatch, ..Draft::default() }.resolve().ok()
}
