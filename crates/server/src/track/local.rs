//! The `mlflow server` that we run while jobs need one and the config names none.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, ChildStdin, Command};

use super::Trackers;
use crate::Api;
use crate::api::OWN_NAME;

/// It ends its whole group when its stdin closes, so that the server does not outlive even a daemon that is killed.
const KEEPER: &str =
    r#"exec 3<&0; { read -r _ <&3; kill 0; } & "$@" </dev/null 3<&-; code=$?; trap '' TERM; kill 0; exit $code"#;
/// Without these it calls home, and starts workers that take a gigabyte.
const QUIET: [(&str, &str); 3] = [
    ("MLFLOW_DISABLE_TELEMETRY", "true"),
    ("MLFLOW_MODEL_CATALOG_URI", ""),
    ("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false"),
];

/// It stops when this is dropped.
pub(super) struct LocalServer {
    keeper: Child,
    _lifeline: Option<ChildStdin>,
    log: PathBuf,
    pub(super) url: String,
}

/// For a job's own script, which would fail if it were sent to a server that cannot come. `path` is the job's PATH.
pub(crate) fn url_for(api: &Api, settings: &Trackers, owner: &str, path: Option<&String>) -> Option<String> {
    program(api, settings, owner, path).ok().and_then(|_| url(&api.mlflow_dir).ok())
}

/// The `mlflow` to run for a job of `owner`, or why there is none.
pub(super) fn program(api: &Api, settings: &Trackers, owner: &str, path: Option<&String>) -> Result<PathBuf, String> {
    let is_own = owner == *OWN_NAME;
    if api.shared || (!is_own && rustix::process::geteuid().is_root()) {
        return Err("a local server would run as root, and ask nobody for a login; set [track.mlflow] url".to_owned());
    }
    // It runs as we do, so another user has no say in which program it is.
    let lists = std::env::var_os("PATH").into_iter().chain(path.filter(|_| is_own).map(Into::into));
    let folders = lists.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>()).filter(|it| it.is_absolute());
    let found = folders.chain(std::env::home_dir().map(|home| home.join(".local/bin"))).map(|it| it.join("mlflow"));
    let program = settings.program.clone().into_iter().chain(found).find(|program| program.is_file());
    program.ok_or_else(|| "mlflow is not installed; install it, or set [track.mlflow] url or program".to_owned())
}

fn url(folder: &Path) -> io::Result<String> {
    port(folder).map(|port| format!("http://127.0.0.1:{port}"))
}

/// It is kept, since jobs learn it before the server runs.
fn port(folder: &Path) -> io::Result<u16> {
    if let Some(port) = fs::read_to_string(folder.join("port")).ok().and_then(|text| text.trim().parse().ok()) {
        return Ok(port);
    }
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    fs::create_dir_all(folder).and_then(|()| fs::write(folder.join("port"), port.to_string())).map(|()| port)
}

impl LocalServer {
    pub(super) async fn start(folder: &Path, program: &Path) -> io::Result<Self> {
        // One that is still stopping has it for a moment. Whoever has it for longer must not get our metrics.
        for tries_left in (0..20).rev() {
            if TcpListener::bind((Ipv4Addr::LOCALHOST, port(folder)?)).is_ok() {
                break;
            }
            if tries_left == 0 {
                fs::remove_file(folder.join("port"))?;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        let (log, mut command) = (folder.join("server.log"), Command::new("/bin/sh"));
        let output = File::create(&log)?;
        command.args(["-c", KEEPER, "ty-mlflow"]).arg(program);
        command.args(["server", "--host=127.0.0.1", "--workers=1", &format!("--port={}", port(folder)?)]);
        command.args(["--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts"]);
        command.current_dir(folder).envs(QUIET).env_remove("MLFLOW_TRACKING_URI");
        let mut keeper =
            command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0).spawn()?;
        Ok(Self { _lifeline: keeper.stdin.take(), keeper, log, url: url(folder)? })
    }

    /// Why it has ended, if it has.
    pub(super) fn end(&mut self) -> Option<String> {
        self.keeper.try_wait().ok()?.map(|_| format!("the local server has ended, and {} says why", self.log.display()))
    }
}
