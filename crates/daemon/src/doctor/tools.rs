//! The programs that some jobs need. Each is really called, since being installed is not the same as working.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::process::Command;
use trainyard_agent::GpuSurvey;
use trainyard_content::disk;
use trainyard_model::spec::Table;
use trainyard_supervisor::cdi;

use super::finding::{CheckOutcome, Diagnosis, DoctorCheck};

const TOOL_TIMEOUT: Duration = Duration::from_secs(30);

/// Gives what the program prints. The error is the last line of its stderr.
pub(super) async fn run_tool(program: impl AsRef<OsStr>, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    let output = command.args(arguments).current_dir("/").stdin(Stdio::null()).kill_on_drop(true).output();
    let output =
        tokio::time::timeout(TOOL_TIMEOUT, output).await.map_err(|_| format!("no answer in {TOOL_TIMEOUT:?}"))?;
    let output = output.map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(stderr.trim().lines().next_back().map_or(output.status.to_string(), str::to_owned))
}

pub(super) async fn podman(gpus: Option<&GpuSurvey>) -> Vec<Diagnosis> {
    let check = DoctorCheck("podman");
    if trainyard_project::tools::on_path("podman").is_none() {
        return vec![check.skipped("it is not on PATH; only jobs with --image need it")];
    }
    let info: Value = match run_tool("podman", &["info", "--format=json"]).await {
        Ok(text) => serde_json::from_str(&text).unwrap_or_default(),
        Err(problem) => {
            return vec![check.warning(format!("it does not work: {problem}"), "mend what `podman info` says")];
        }
    };
    let version = info["version"]["Version"].as_str().unwrap_or("unknown");
    let host = &info["host"];
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    let is_rootless = host["security"]["rootless"] == true;
    let mut findings = vec![if numbers < vec![4, 1] {
        check.warning(format!("it is version {version}"), "upgrade it to 4.1 or later, which can give a container GPUs")
    } else if is_rootless && host["idMappings"]["uidmap"].as_array().is_none_or(|ranges| ranges.len() < 2) {
        let remedy = "have root give you a range in /etc/subuid and /etc/subgid, and run `podman system migrate`";
        check.warning("you have no subordinate ids, so most images cannot be unpacked", remedy)
    } else {
        check.ok(format!("version {version}, {}", if is_rootless { "rootless" } else { "as root" }))
    }];
    if let Err(problem) = cdi::check(version, &read_cdi_specs()) {
        findings.push(check.with_message(CheckOutcome::Warning, &problem));
    }
    let unknown: Vec<_> = gpus.iter().flat_map(|it| &it.without_cdi).map(ToString::to_string).collect();
    if !unknown.is_empty() {
        findings.push(check.warning(
            format!("CDI has no device for GPU {}, so no container can have that", unknown.join(", ")),
            "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml",
        ));
    }
    findings
}

/// Returns the path and text of each CDI file that can be read.
fn read_cdi_specs() -> Vec<(PathBuf, String)> {
    let mut specs = Vec::new();
    for folder in cdi::FOLDERS {
        for file in disk::children(folder.as_ref()) {
            if let Ok(text) = std::fs::read_to_string(&file) {
                specs.push((file, text));
            }
        }
    }
    specs
}

pub(super) async fn uv() -> Diagnosis {
    let check = DoctorCheck("uv");
    let env: Table = ["PATH", "HOME"].into_iter().filter_map(|it| Some((it.into(), std::env::var(it).ok()?))).collect();
    match trainyard_project::tools::find(&env, "uv") {
        Some(uv) => match run_tool(&uv, &["--version"]).await {
            Ok(version) => check.ok(version),
            Err(problem) => check.warning(format!("{} does not work: {problem}", uv.display()), "install it again"),
        },
        None if run_tool("python3", &["-c", "import venv, ensurepip"]).await.is_ok() => {
            check.skipped("it is not installed, so --install-deps uses pip, which is slower and reads no uv.lock")
        }
        None => check.warning("neither it nor Python's venv is installed, so --install-deps fails", "install uv"),
    }
}
