//! The `mlflow server` that we run while jobs need one and the config names none.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, ChildStdin, Command};

use super::Trackers;
use crate::own_user::OWN_USER;

/// This wraps the server, and ends its whole process group when its stdin closes. So the server does not outlive even a
/// daemon that is killed.
const WRAPPER_SCRIPT: &str =
    r#"exec 3<&0; { read -r _ <&3; kill 0; } & "$@" </dev/null 3<&-; code=$?; trap '' TERM; kill 0; exit $code"#;
/// Without these, MLflow calls home, and starts workers that take a gigabyte.
const QUIET_VARIABLES: [(&str, &str); 3] = [
    ("MLFLOW_DISABLE_TELEMETRY", "true"),
    ("MLFLOW_MODEL_CATALOG_URI", ""),
    ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false"),
];

const PORT_FILE: &str = "port";
const PORT_TRIES: u32 = 20;
const PORT_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Where and whether this daemon may run a local server.
pub(crate) struct LocalMlflow {
    pub(crate) folder: PathBuf,
    /// Every user of this host may use the daemon.
    pub(crate) is_daemon_shared: bool,
}

impl LocalMlflow {
    /// Returns the URL for a job's own script, but only if a server can come there, since the script would fail
    /// otherwise. `path` is the job's PATH.
    pub(crate) fn url_for_job(&self, trackers: &Trackers, owner: &str, path: Option<&String>) -> Option<String> {
        self.find_program(trackers, owner, path).ok()?;
        saved_port(&self.folder).ok().map(url_of)
    }

    /// Returns the `mlflow` to run for a job of `owner`, or why there is none.
    pub(super) fn find_program(
        &self,
        trackers: &Trackers,
        owner: &str,
        path: Option<&String>,
    ) -> Result<PathBuf, String> {
        let is_own_job = owner == *OWN_USER;
        if self.is_daemon_shared || (!is_own_job && rustix::process::geteuid().is_root()) {
            return Err(
                "a local server would run as root, and ask nobody for a login; set [track.mlflow] url".to_owned()
            );
        }
        let mut folders = Vec::new();
        if let Some(own_path) = std::env::var_os("PATH") {
            folders.extend(std::env::split_paths(&own_path));
        }
        // The server runs as the daemon's user, so another user has no say in which program it is.
        if is_own_job && let Some(path) = path {
            folders.extend(std::env::split_paths(path));
        }
        folders.retain(|folder| folder.is_absolute());
        folders.extend(std::env::home_dir().map(|home| home.join(".local/bin")));
        let mut candidates =
            trackers.program.clone().into_iter().chain(folders.iter().map(|folder| folder.join("mlflow")));
        let program = candidates.find(|program| program.is_file());
        program.ok_or_else(|| "mlflow is not installed; install it, or set [track.mlflow] url or program".to_owned())
    }
}

/// A running server, which stops when this is dropped.
pub(super) struct LocalServer {
    wrapper: Child,
    _wrapper_stdin: Option<ChildStdin>,
    log: PathBuf,
    pub(super) url: String,
}

impl LocalServer {
    pub(super) async fn start(folder: &Path, program: &Path) -> io::Result<Self> {
        let port = free_port(folder).await?;
        let log = folder.join("server.log");
        let output = File::create(&log)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WRAPPER_SCRIPT, "ty-mlflow"]).arg(program);
        command.args(["server", "--host=127.0.0.1", "--workers=1", &format!("--port={port}")]);
        command.args(["--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts"]);
        command.current_dir(folder).envs(QUIET_VARIABLES).env_remove("MLFLOW_TRACKING_URI");
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let mut wrapper = command.spawn()?;
        Ok(Self { _wrapper_stdin: wrapper.stdin.take(), wrapper, log, url: url_of(port) })
    }

    /// Returns `None` while the server runs.
    pub(super) fn why_ended(&mut self) -> Option<String> {
        self.wrapper.try_wait().ok()??;
        Some(format!("the local server has ended, and {} says why", self.log.display()))
    }
}

fn url_of(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

/// The port is chosen once and kept in a file, since jobs learn it before the server runs.
fn saved_port(folder: &Path) -> io::Result<u16> {
    let file = folder.join(PORT_FILE);
    if let Some(port) = fs::read_to_string(&file).ok().and_then(|text| text.trim().parse().ok()) {
        return Ok(port);
    }
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    fs::create_dir_all(folder)?;
    fs::write(file, port.to_string())?;
    Ok(port)
}

/// Waits for the saved port, which a server that is still stopping has for a moment. Whoever has it for longer must not
/// get our metrics, so then another is chosen.
async fn free_port(folder: &Path) -> io::Result<u16> {
    let port = saved_port(folder)?;
    for _ in 0..PORT_TRIES {
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return Ok(port);
        }
        tokio::time::sleep(PORT_RETRY_DELAY).await;
    }
    fs::remove_file(folder.join(PORT_FILE))?;
    saved_port(folder)
}
