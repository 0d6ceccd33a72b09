//! The `mlflow server` that we run while jobs need one and the config names none.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, ChildStdin, Command};

/// It ends its whole group when its stdin closes, so that the server does not outlive even a daemon that is killed.
const KEEPER: &str =
    r#"exec 3<&0; { read -r _ <&3; kill 0; } & "$@" </dev/null 3<&-; code=$?; trap '' TERM; kill 0; exit $code"#;
const NOT_FOUND: i32 = 127;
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

/// Its port is kept, since jobs learn it before it runs.
pub(crate) fn url(folder: &Path) -> io::Result<String> {
    port(folder).map(|port| format!("http://127.0.0.1:{port}"))
}

fn port(folder: &Path) -> io::Result<u16> {
    if let Some(port) = fs::read_to_string(folder.join("port")).ok().and_then(|text| text.trim().parse().ok()) {
        return Ok(port);
    }
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    fs::create_dir_all(folder).and_then(|()| fs::write(folder.join("port"), port.to_string())).map(|()| port)
}

impl LocalServer {
    /// `more_path` is searched after our own PATH.
    pub(super) async fn start(folder: &Path, program: Option<&Path>, more_path: Option<&String>) -> io::Result<Self> {
        // One that is still stopping has it for a moment. Whoever has it for longer must not get our metrics.
        for tries_left in (0..20).rev() {
            if TcpListener::bind((Ipv4Addr::LOCALHOST, port(folder)?)).is_ok() {
                break;
            }
            (tries_left == 0).then(|| fs::remove_file(folder.join("port"))).transpose()?;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        let own = std::env::home_dir().map(|home| home.join(".local/bin").to_string_lossy().into_owned());
        let path: Vec<_> = std::env::var("PATH").into_iter().chain(own).chain(more_path.cloned()).collect();
        let (log, mut command) = (folder.join("server.log"), Command::new("/bin/sh"));
        let output = File::create(&log)?;
        command.args(["-c", KEEPER, "ty-mlflow"]).arg(program.unwrap_or("mlflow".as_ref()));
        command.args(["server", "--host=127.0.0.1", "--workers=1", &format!("--port={}", port(folder)?)]);
        command.args(["--backend-store-uri=sqlite:///mlflow.db", "--artifacts-destination=artifacts"]);
        command.current_dir(folder).envs(QUIET).env("PATH", path.join(":")).env_remove("MLFLOW_TRACKING_URI");
        let mut keeper =
            command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).process_group(0).spawn()?;
        Ok(Self { _lifeline: keeper.stdin.take(), keeper, log, url: url(folder)? })
    }

    /// Why it has ended, if it has.
    pub(super) fn end(&mut self) -> Option<String> {
        Some(match self.keeper.try_wait().ok()??.code() {
            Some(NOT_FOUND) => "mlflow is not installed; install it, or set [track.mlflow] url or program".to_owned(),
            _ => format!("the local server has ended, and {} says why", self.log.display()),
        })
    }
}
