use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Far more than anything takes. It only turns a hang into a failure.
const WAIT_TIMEOUT: Duration = Duration::from_mins(1);

#[track_caller]
pub(crate) fn until<T>(what: &str, condition: impl FnMut() -> Option<T>) -> T {
    until_within(WAIT_TIMEOUT, what, condition)
}

#[track_caller]
pub(crate) fn until_within<T>(timeout: Duration, what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(began.elapsed() < timeout, "gave up waiting for {what}");
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// A command whose output can be read while it runs.
pub(crate) struct Running {
    child: Child,
    streams: [File; 2],
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let streams = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let child = command.stdout(streams[0].try_clone().unwrap()).stderr(streams[1].try_clone().unwrap()).spawn();
        Self { child: child.unwrap(), streams }
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// Waits for `words` on stdout or stderr.
    #[track_caller]
    pub(crate) fn until_printed(&self, words: &str) {
        self.until_printed_within(WAIT_TIMEOUT, words);
    }

    #[track_caller]
    pub(crate) fn until_printed_within(&self, timeout: Duration, words: &str) {
        until_within(timeout, words, || {
            let is_running = is_alive(self.pid());
            let printed = self.read().concat();
            assert!(is_running || printed.contains(words), "it ended without {words:?}:\n{printed}");
            printed.contains(words).then_some(())
        });
    }

    /// Waits for a whole line on stdout that has `words`.
    #[track_caller]
    pub(crate) fn line_with(&self, words: &str) -> String {
        until(words, || {
            let [stdout, _] = self.read();
            let line = stdout.split_inclusive('\n').find(|line| line.contains(words))?;
            line.strip_suffix('\n').map(Into::into)
        })
    }

    #[track_caller]
    pub(crate) fn finish(self) -> Finished {
        self.finish_within(WAIT_TIMEOUT)
    }

    #[track_caller]
    pub(crate) fn finish_within(mut self, timeout: Duration) -> Finished {
        let code = until_within(timeout, "a command to end", || self.child.try_wait().unwrap()).code();
        let [stdout, stderr] = self.read();
        Finished { code, stdout, stderr }
    }

    /// With KILL, and returns when it is gone.
    pub(crate) fn kill(&self) {
        kill_and_wait(self.pid());
    }

    fn read(&self) -> [String; 2] {
        self.streams.each_ref().map(|file| {
            let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
            file.read_exact_at(&mut bytes, 0).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            #[expect(clippy::print_stderr)]
            {
                let [stdout, stderr] = self.read();
                eprintln!("process {} said:\n{stderr:.4000}\nand printed:\n{stdout:.4000}", self.pid());
            }
        }
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// The stderr of a command that must fail with `code`, and print no data.
    #[track_caller]
    pub(crate) fn fails(self, code: i32) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (Some(code), ""), "{self:#?}");
        self.stderr
    }
}

pub(crate) fn signal(pid: i32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid), signal);
}

pub(super) fn kill_and_wait(pid: i32) {
    signal(pid, Signal::SIGKILL);
    until("a killed process to end", || (!is_alive(pid)).then_some(()));
}

fn status(pid: i32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.trim().to_owned())
}

pub(crate) fn is_alive(pid: i32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
        || status(pid, "Threads").is_some_and(|n| n != "1" && n != "0")
}

pub(crate) fn name(pid: i32) -> String {
    status(pid, "Name").unwrap_or_default()
}

fn all() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub(crate) fn children(parent: i32) -> Vec<i32> {
    all().filter(|&pid| status(pid, "PPid") == Some(parent.to_string())).collect()
}

pub(super) fn with_in_environment(words: &str) -> Vec<i32> {
    let environment = |pid| fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    all().filter(|pid| String::from_utf8_lossy(&environment(*pid)).contains(words)).collect()
}
