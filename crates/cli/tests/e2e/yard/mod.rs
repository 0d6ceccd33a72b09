//! A queue of a test's own, in a temporary folder.

mod browser;
mod hosts;
mod http;
mod lab;
mod process;
mod project;
mod receiver;
mod terminal;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub(crate) use browser::{Browser, Web};
pub(crate) use hosts::Host;
pub(crate) use http::exchange;
pub(crate) use lab::{Lab, Node};
use nix::sys::signal::Signal;
pub(crate) use process::{Finished, Running, children, is_alive, name as process_name, signal, until, until_within};
pub(crate) use project::{GIT, flip, warning};
pub(crate) use receiver::{Received, Receiver};
use serde_json::Value;
use tempfile::TempDir;
pub(crate) use terminal::Terminal;
use trainyard_fake_nvml::{FakeCard, FakeMachine, Personality};
use trainyard_model::GpuUuid;

pub(crate) const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
/// Above the largest that Linux gives out. So the driver shows a process of the host to an agent in a container.
pub(crate) const HIDDEN_PID: u32 = 5_000_000;
pub(crate) const G: u64 = 1 << 30;
pub(crate) const NODE: &str = "box";

#[derive(Clone)]
pub(crate) struct Yard {
    root: Arc<TempDir>,
    /// What commands run behind, such as `nsenter`.
    prefix: Vec<String>,
    /// An empty value removes the variable.
    variables: Vec<(String, String)>,
    /// `TRAINYARD_HOME`.
    pub(crate) home: PathBuf,
    /// The folder that commands and jobs run in.
    pub(crate) work: PathBuf,
    pub(crate) binary: PathBuf,
    pub(crate) cards: Vec<FakeCard>,
    personality: Personality,
}

impl Yard {
    pub(crate) fn without_gpus() -> Self {
        Self::with_gpus(0)
    }

    pub(crate) fn with_gpus(count: u32) -> Self {
        // The locks on cards are host-wide, so each test needs UUIDs of its own.
        static CARDS: AtomicU32 = AtomicU32::new(0);
        let card = |_| FakeCard {
            uuid: format!("GPU-test-{}-{}", std::process::id(), CARDS.fetch_add(1, Ordering::Relaxed)),
            name: "NVIDIA Fake 4090".into(),
            memory: Some(24 << 30),
            ..FakeCard::default()
        };
        Self::with_cards((0..count).map(card).collect())
    }

    pub(crate) fn with_cards(cards: Vec<FakeCard>) -> Self {
        let root = tempfile::Builder::new().prefix("yard-").tempdir().unwrap();
        let base = root.path().canonicalize().unwrap();
        let binary = env!("CARGO_BIN_EXE_trainyard").into();
        let yard = Self {
            root: root.into(),
            prefix: Vec::new(),
            variables: Vec::new(),
            home: base.join("home"),
            work: base.join("work"),
            binary,
            cards,
            personality: Personality::default(),
        };
        fs::create_dir(&yard.work).unwrap();
        yard.install_driver();
        yard.configure("");
        yard
    }

    pub(crate) fn with_personality(mut self, personality: Personality) -> Self {
        self.personality = personality;
        fs::remove_file(self.root().join("libnvidia-ml.so.1")).unwrap();
        self.install_driver();
        self
    }

    fn install_driver(&self) {
        let library = std::env::current_exe().unwrap().with_file_name("libtrainyard_fake_nvml.so");
        self.personality.install(&library.canonicalize().unwrap(), &self.root().join("libnvidia-ml.so.1")).unwrap();
        self.set_machine(|_| {});
    }

    pub(crate) fn altered(mut self, change: impl FnOnce(&mut Vec<FakeCard>)) -> Self {
        change(&mut self.cards);
        self.set_machine(|_| {});
        self
    }

    /// The same folders, seen with other variables.
    pub(crate) fn with(&self, variables: &[(&str, &str)]) -> Self {
        let mut view = self.clone();
        view.variables.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
        view
    }

    /// The same folders, with each command run by these words.
    pub(crate) fn behind(&self, words: &[&str]) -> Self {
        let mut view = self.clone();
        view.prefix.extend(words.iter().map(ToString::to_string));
        view
    }

    pub(crate) fn root(&self) -> &Path {
        self.root.path()
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.home.join(NODE)
    }

    /// `more` continues the `[node]` table.
    pub(crate) fn configure(&self, more: &str) {
        fs::create_dir_all(&self.home).unwrap();
        fs::write(self.home.join("config.toml"), format!("[node]\nname = '{NODE}'\nmax_parallel = 8\n{more}")).unwrap();
    }

    /// Makes the fake driver report the healthy machine, as altered by `change`.
    pub(crate) fn set_machine(&self, change: impl FnOnce(&mut FakeMachine)) {
        let mut machine =
            FakeMachine { cards: self.cards.clone(), personality: self.personality, ..FakeMachine::default() };
        change(&mut machine);
        fs::write(self.root().join("nvml.new"), serde_json::to_vec(&machine).unwrap()).unwrap();
        fs::rename(self.root().join("nvml.new"), self.root().join("nvml.json")).unwrap();
    }

    /// Any program, in this yard's folder and environment. `$TY` names the binary.
    pub(crate) fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let words: Vec<&std::ffi::OsStr> = self.prefix.iter().map(AsRef::as_ref).chain([program.as_ref()]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.work).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", SYSTEM_PATH)
            .env("HOME", self.root())
            .env("TRAINYARD_HOME", &self.home)
            .env("TY", &self.binary);
        command.env("LD_LIBRARY_PATH", self.root()).env(trainyard_fake_nvml::VARIABLE, self.root().join("nvml.json"));
        for (name, value) in &self.variables {
            if value.is_empty() {
                command.env_remove(name)
            } else {
                command.env(name, value)
            };
        }
        command
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    pub(crate) fn start(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }

    pub(crate) fn bash(&self, script: &str) -> Finished {
        Running::start(self.program("bash").args(["-ec", script])).finish()
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).ok()
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub(crate) fn submit(&self, flags: &[&str], line: &str) -> String {
        self.ok(&[&["submit", "--shell", line], flags].concat()).trim().to_owned()
    }

    /// Submits a job that writes its pid to `NAME.pid`, waits until [`Yard::release`], and then runs `then`.
    #[track_caller]
    pub(crate) fn hold(&self, name: &str, flags: &[&str], then: &str) -> String {
        let line = format!(
            "echo $PPID >{name}.parent; echo $$ >{name}.pid; until [ -e {name}.go ]; do sleep .02; done; {then}"
        );
        self.submit(&[flags, &["--name", name]].concat(), &line)
    }

    /// As [`Yard::hold`], and returns once the job runs.
    #[track_caller]
    pub(crate) fn running(&self, name: &str, flags: &[&str], then: &str) -> String {
        let id = self.hold(name, flags, then);
        self.pid(&format!("{name}.pid"));
        self.until_state(&id, "running");
        id
    }

    pub(crate) fn release(&self, name: &str) {
        fs::write(self.work.join(format!("{name}.go")), "").unwrap();
    }

    /// Waits for a job to write a whole line to `file`.
    #[track_caller]
    pub(crate) fn written(&self, file: &str) -> String {
        until(file, || fs::read_to_string(self.work.join(file)).ok().filter(|text| text.ends_with('\n')))
    }

    #[track_caller]
    pub(crate) fn pid(&self, file: &str) -> i32 {
        self.written(file).trim().parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn job(&self, id: &str) -> Value {
        self.json(&["show", id])
    }

    /// The indices of its cards.
    #[track_caller]
    pub(crate) fn cards_of(&self, id: &str) -> Vec<u64> {
        self.job(id)["gpus"].as_array().unwrap().iter().map(|gpu| gpu["index"].as_u64().unwrap()).collect()
    }

    /// Waits until the command prints `words`.
    #[track_caller]
    pub(crate) fn until_shown(&self, arguments: &[&str], words: &str) -> String {
        until(&format!("{arguments:?} to show {words:?}"), || Some(self.ok(arguments)).filter(|it| it.contains(words)))
    }

    #[track_caller]
    pub(crate) fn ids(&self, flags: &[&str]) -> Vec<u64> {
        let jobs = self.json(&[&["ls"], flags].concat());
        jobs.as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn until_state(&self, id: &str, state: &str) -> Value {
        until(&format!("job {id} to be {state}"), || Some(self.job(id)).filter(|job| job["state"] == state))
    }

    /// Waits until the job's waiting reason contains `words`, and gives its kind.
    #[track_caller]
    pub(crate) fn until_waiting(&self, id: &str, words: &str) -> Value {
        let reason = || Some(self.job(id)["waiting"].take()).filter(|reason| text(&reason["summary"]).contains(words));
        until(&format!("job {id} to wait with {words:?}"), reason)["kind"].take()
    }

    /// Waits until the job's warnings are of exactly these kinds.
    #[track_caller]
    pub(crate) fn until_warnings(&self, id: &str, kinds: &[&str]) -> Value {
        let has_them = |job: &Value| {
            job["warnings"].as_array().unwrap().iter().map(|it| text(&it["kind"])).eq(kinds.iter().copied())
        };
        until(&format!("job {id} to have the warnings {kinds:?}"), || Some(self.job(id)).filter(has_them))
    }

    #[track_caller]
    pub(crate) fn until_step(&self, id: &str, step: u64) -> Value {
        until(&format!("job {id} to reach step {step}"), || {
            Some(self.job(id)).filter(|job| job["progress"]["step"] == step)
        })
    }

    #[track_caller]
    pub(crate) fn until_node(&self, name: &str, state: &str) -> Value {
        let is_it = |node: &Value| node["name"] == name && node["state"] == state;
        until(&format!("node {name} to be {state}"), || {
            let nodes: Vec<Value> = serde_json::from_str(&self.run(&["nodes", "--json"]).stdout).ok()?;
            nodes.into_iter().find(is_it)
        })
    }

    #[track_caller]
    /// The last that `doctor` has of this check.
    pub(crate) fn finding(&self, check: &str) -> Value {
        let done = self.run(&["doctor", "--json"]);
        let all: Vec<Value> = serde_json::from_str(&done.stdout).unwrap();
        assert_eq!(done.code, Some(all.iter().any(|it| it["verdict"] == "failed").into()));
        all.into_iter().rfind(|it| it["check"] == check).unwrap()
    }

    /// `words` are in its summary or its remedy.
    #[track_caller]
    pub(crate) fn assert_finding(&self, check: &str, verdict: &str, words: &str) {
        let finding = self.finding(check);
        assert!(finding["verdict"] == verdict && finding.to_string().contains(words), "{finding}");
    }

    pub(crate) fn token(&self, name: &str, role: &str) -> String {
        self.ok(&["token", "create", name, "--role", role]).trim().to_owned()
    }

    #[track_caller]
    pub(crate) fn finished(&self, id: &str) -> Value {
        self.run(&["wait", id]);
        self.job(id)
    }

    /// The log of a job that must succeed.
    #[track_caller]
    pub(crate) fn output(&self, id: &str) -> String {
        let job = self.finished(id);
        let log = self.ok(&["logs", id]);
        assert_eq!(job["state"], "succeeded", "{job:#}\n{log}");
        log
    }

    /// The folder of an attempt that the server has not settled.
    pub(crate) fn attempt_folder(&self, id: &str) -> PathBuf {
        self.state().join("attempts").join(text(&self.job(id)["attempts"][0]["id"]))
    }

    pub(crate) fn daemon_pid(&self) -> i32 {
        self.json(&["daemon", "status"])["pid"].as_i64().unwrap().try_into().unwrap()
    }

    pub(crate) fn kill_daemon(&self) {
        process::kill_and_wait(self.daemon_pid());
    }

    pub(crate) fn kill(&self, pid_file: &str) {
        process::kill_and_wait(self.pid(pid_file));
    }

    /// The supervisor that waits for the next job: the one that has no folder open.
    pub(crate) fn spare(&self) -> i32 {
        let daemon = self.daemon_pid();
        let is_spare = |&pid: &i32| {
            let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            let is_idle = !files.into_iter().any(|file| file.path().is_dir());
            is_idle && is_alive(pid) && process::name(pid) == "ty-supervisor"
        };
        until("a spare", || process::children(daemon).into_iter().find(is_spare))
    }

    /// The daemon, clients and jobs that this test has started: their environment names its folder.
    pub(crate) fn processes(&self) -> Vec<i32> {
        process::with_in_environment(self.root().file_name().unwrap().to_str().unwrap())
    }

    pub(crate) fn end_processes(&self) {
        for _ in 0..500 {
            let processes = self.processes();
            if processes.is_empty() {
                return;
            }
            for pid in processes {
                // A test may have frozen a supervisor, which ends by itself once it is left alone.
                for child in process::children(pid) {
                    signal(child, Signal::SIGCONT);
                }
                signal(pid, Signal::SIGKILL);
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    /// Gives the yard a binary that it may replace, and that other users can reach.
    pub(crate) fn copy_binary(&mut self) {
        // By another process: a file that this one had open for writing could be inherited by a fork, and not be run.
        self.bash(r#"cp "$TY" ../trainyard"#).ok();
        self.binary = self.root().join("trainyard");
    }
}

impl Drop for Yard {
    fn drop(&mut self) {
        if Arc::strong_count(&self.root) > 1 {
            return;
        }
        self.end_processes();
        for card in self.cards.iter().chain(self.cards.iter().flat_map(|card| card.mig.iter().flatten().flatten())) {
            let _ = fs::remove_file(trainyard_supervisor::lease::gpu_lock_path(&GpuUuid(card.uuid.clone())));
        }
        if std::thread::panicking() {
            let log = fs::read_to_string(self.state().join("daemon.log")).unwrap_or_default();
            #[expect(clippy::print_stderr)]
            {
                eprintln!("daemon.log:\n{log}");
            }
        }
    }
}

/// For flags that need no quoting.
pub(crate) fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A job's state, failure kind and exit code, in one line.
pub(crate) fn outcome(job: &Value) -> String {
    let words = [text(&job["state"]), text(&job["failure"]["kind"]), &job["exit_code"].to_string()].join(" ");
    words.replace("  ", " ")
}

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}
