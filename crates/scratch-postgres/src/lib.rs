//! A real PostgreSQL in a temporary folder, for tests. Its programs are on `PATH`, where `scripts/test` puts them.
#![expect(clippy::unwrap_used, clippy::missing_panics_doc, reason = "a test fails by panicking")]

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};

use nix::unistd::{User, geteuid};
use tempfile::TempDir;

pub struct Postgres {
    folder: TempDir,
    pub port: u16,
}

impl Postgres {
    /// Creates and starts a server that trusts everyone on loopback and on its socket.
    pub fn create() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let postgres = Self { folder: tempfile::Builder::new().prefix("pg-").tempdir().unwrap(), port };
        if let Some(user) = unprivileged_user() {
            std::os::unix::fs::chown(postgres.folder(), Some(user.uid.as_raw()), None).unwrap();
        }
        postgres.run("initdb", &["-U", "postgres", "-A", "trust", "-N", "-E", "UTF8", "--locale=C"]);
        postgres.start();
        postgres
    }

    /// The folder that has the server's socket. Its files are in the subfolder `data`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn start(&self) {
        let options = format!("-p {} -c listen_addresses=127.0.0.1 -k {}", self.port, self.folder().display());
        self.run("pg_ctl", &["start", "-w", "-l", "log", "-o", &options]);
    }

    /// Stops the server abruptly, as a crash would.
    pub fn stop(&self) {
        self.run("pg_ctl", &["stop", "-m", "immediate"]);
    }

    /// Creates an empty database, and returns its URL.
    pub fn database(&self, name: &str) -> String {
        self.sql("postgres", &format!("CREATE DATABASE {name}"));
        format!("postgres://postgres@127.0.0.1:{}/{name}", self.port)
    }

    pub fn sql(&self, database: &str, sql: &str) -> String {
        self.run(
            "psql",
            &["-XAt", "-h", "127.0.0.1", "-p", &self.port.to_string(), "-U", "postgres", "-c", sql, database],
        )
    }

    /// Runs a program in the server's folder and as its user, and returns its output. Panics if the program fails.
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.try_run(program, arguments).unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        assert!(output.status.success(), "{output:?}\n{:?}", std::fs::read_to_string(self.folder().join("log")));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn try_run(&self, program: &str, arguments: &[&str]) -> std::io::Result<Output> {
        let mut command = Command::new(program);
        if let Some(user) = unprivileged_user() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command.args(arguments).current_dir(self.folder()).env("PGDATA", self.folder().join("data")).output()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // The test may have stopped it already.
        let _ = self.try_run("pg_ctl", &["stop", "-m", "immediate"]);
    }
}

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
fn unprivileged_user() -> Option<User> {
    if geteuid().is_root() { Some(User::from_name("nobody").unwrap().unwrap()) } else { None }
}
