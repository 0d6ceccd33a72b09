//! Starting, finding and stopping the daemon.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::signal::Signal;

use crate::yard::{Running, Yard, assert_contains, is_alive, outcome, signal, until};

#[test]
fn twenty_racing_clients_get_one_daemon() {
    let yard = Yard::without_gpus();
    let clients: Vec<_> = (0..20).map(|_| yard.start(&["submit", "--", "true"])).collect();
    let mut ids: Vec<u32> = clients.into_iter().map(|client| client.finish().ok().trim().parse().unwrap()).collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(1..=20));

    yard.ok(&["wait", "1-20"]);
    assert_eq!(yard.processes(), [yard.daemon_pid()]);
    assert_eq!(fs::read_to_string(yard.state().join("daemon.log")).unwrap().matches("listens on").count(), 1);
}

#[test]
fn debug_output_is_turned_on_by_a_variable_which_reaches_the_daemon_that_a_command_starts() {
    let yard = Yard::without_gpus();
    let daemon_log = || fs::read_to_string(yard.state().join("daemon.log")).unwrap();
    let quiet = yard.run(&["run", "--", "true"]).stderr;
    yard.ok(&["daemon", "stop"]);
    assert!(!quiet.contains("DEBUG") && !daemon_log().contains("DEBUG"), "{quiet}{}", daemon_log());
    assert_contains(&daemon_log(), " INFO trainyard 0.");

    let verbose = yard.with(&[("TRAINYARD_LOG", "trainyard=debug")]).run(&["ls"]).stderr;
    assert_contains(&verbose, "DEBUG trainyard_sdk::local::start: starting the daemon");
    assert_contains(&daemon_log(), "DEBUG trainyard_daemon::serve: the state folder is locked");

    let mistyped = yard.with(&[("TRAINYARD_LOG", "trainyard=loud")]).run(&["ls"]);
    assert_contains(&mistyped.stderr, "warning: TRAINYARD_LOG is ignored");
    mistyped.ok();
}

#[test]
fn a_state_folder_too_deep_for_a_socket_address_works() {
    let mut yard = Yard::without_gpus();
    yard.home = yard.home.join("it's a rather long name ".repeat(8)).join("é".repeat(100));
    yard.configure("");
    let log = yard.ok(&["run", "--shell", r#"touch "{{output_dir}}/a" {{output_dir}}/b; ls "$TRAINYARD_OUTPUT_DIR""#]);
    assert_eq!(log, "a\nb\n");
}

#[test]
fn start_stop_and_status_say_what_is() {
    let yard = Yard::without_gpus();
    assert_eq!(yard.run(&["daemon", "status"]).fails(1), "no daemon is running\n");
    yard.ok(&["daemon", "stop"]);
    yard.ok(&["daemon", "start"]);
    let pid = yard.daemon_pid();
    yard.ok(&["daemon", "start"]);
    assert_contains(&yard.run(&["daemon", "start", "--foreground"]).fails(1), "running already");
    assert_contains(&yard.ok(&["daemon", "status"]), &format!("pid {pid},"));

    let id = yard.running("a", &[], "");
    yard.ok(&["daemon", "stop"]);
    assert!(!is_alive(pid) && is_alive(yard.pid("a.pid")));
    yard.release("a");
    assert_eq!(outcome(&yard.finished(&id)), "succeeded 0");
}

#[test]
fn max_parallel_takes_effect_at_once_and_lasts_until_changed() {
    let yard = Yard::without_gpus();
    let slots = || yard.json(&["daemon", "status"])["max_parallel"].clone();
    yard.ok(&["daemon", "start", "--max-parallel", "1"]);
    yard.running("a", &[], "");
    let second = yard.hold("b", &[], "");
    assert_eq!(yard.until_waiting(&second, "max_parallel is 1"), "slots");

    yard.ok(&["daemon", "start", "--max-parallel", "2"]);
    assert_eq!(slots(), 2);
    yard.until_state(&second, "running");
    yard.ok(&["daemon", "stop"]);
    yard.ok(&["daemon", "start"]);
    assert_eq!(slots(), 2);
    yard.ok(&["daemon", "start", "--max-parallel", "auto"]);
    assert_eq!(slots(), 8);
}

#[test]
fn neither_daemon_nor_job_inherits_the_starters_descriptors_signals_or_folder() {
    let yard = Yard::without_gpus();
    // The pipeline ends only if nothing keeps descriptor 7 open.
    yard.bash(r#"trap '' INT TERM HUP USR1; "$TY" ls 7>&1 | cat"#).ok();
    assert_eq!(fs::read_link(format!("/proc/{}/cwd", yard.daemon_pid())).unwrap().to_str(), Some("/"));

    let status = yard.ok(&["run", "--", "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]);
    // Signals 32 and 33 are the C library's own.
    let masks = status.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() & !(0b11 << 31));
    assert!(masks.eq([0, 0]), "{status}");
    assert_eq!(yard.ok(&["run", "--", "ls", "/proc/self/fd"]), "0\n1\n2\n3\n");
}

#[test]
fn jobs_outlive_the_terminal_and_login_that_started_the_daemon() {
    let yard = Yard::without_gpus();
    let pty = nix::pty::openpty(None, None).unwrap();
    let master = pty.master.try_clone().unwrap();
    let slave = pty.slave.try_clone().unwrap();
    drop(pty);
    let runtime_dir = yard.root().join("run");
    fs::create_dir(&runtime_dir).unwrap();
    let line = "echo up; until [ -e a.go ]; do sleep .02; done; echo $XDG_RUNTIME_DIR";
    let mut login = yard.program("setsid");
    login.args(["--ctty".as_ref(), yard.binary.as_os_str()]).args(["run", "--shell", line]);
    let login = Running::start(login.env("XDG_RUNTIME_DIR", &runtime_dir).stdin(slave));
    login.until_printed("up\n");
    let daemon = yard.daemon_pid();

    drop(master);
    assert_eq!(login.finish().code, None, "the hang-up ends the client");
    fs::remove_dir(runtime_dir).unwrap();
    yard.release("a");
    assert_eq!((yard.output("1").as_str(), yard.daemon_pid()), ("up\n\n", daemon));
}

#[test]
fn ctrl_c_on_a_foreground_daemon_leaves_its_jobs_running() {
    let yard = Yard::without_gpus();
    let daemon = Running::start(yard.program("setsid").arg(&yard.binary).args(["daemon", "start", "--foreground"]));
    daemon.until_printed("listens on");
    let id = yard.running("a", &[], "");
    signal(-daemon.pid(), Signal::SIGINT);
    assert_contains(&daemon.finish().stderr, "jobs go on running");
    yard.release("a");
    assert_eq!(outcome(&yard.finished(&id)), "succeeded 0");
}

#[test]
fn a_job_can_use_the_daemon_but_not_start_one() {
    let yard = Yard::without_gpus();
    let inner = yard.ok(&["run", "--shell", r#""$TY" submit --shell 'echo $TRAINYARD_JOB_ID' 2>/dev/null"#]);
    assert_eq!(yard.output(inner.trim()), "2\n");

    let tries =
        r#"for words in ls 'daemon start' 'daemon start --foreground'; do "$TY" $words; done 2>all; mv all errors"#;
    yard.running("a", &[], tries);
    yard.ok(&["daemon", "stop"]);
    yard.release("a");
    assert_eq!(yard.written("errors").matches("a job may not start a daemon").count(), 3);
    yard.run(&["daemon", "status"]).fails(1);
}

#[test]
fn without_trainyard_home_the_state_is_private_and_under_xdg() {
    let yard = Yard::without_gpus();
    let script = r#"unset TRAINYARD_HOME; umask 0; mkdir -p ~/.config/trainyard
        printf '[defaults]\npriority = 4' >~/.config/trainyard/config.toml; "$TY" submit --json -- true"#;
    assert_contains(&yard.bash(script).ok(), r#""priority": 4"#);
    let state = yard.root().join(".local/state/trainyard").join(trainyard_supervisor::host::name().unwrap());
    let mode = |name: &str| fs::metadata(state.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "queue.db", "queue.db-wal"].map(mode), [0o700, 0o600, 0o600]);

    let moved = r#"unset TRAINYARD_HOME; export XDG_STATE_HOME=~/state XDG_CONFIG_HOME=~/config; mkdir -p ~/config/trainyard
        printf '[node]\nname = "moved"' >~/config/trainyard/config.toml; "$TY" ls"#;
    yard.bash(moved).ok();
    assert!(yard.root().join("state/trainyard/moved/queue.db").exists());
}

#[test]
fn an_idle_daemon_without_gpus_sleeps() {
    let yard = Yard::without_gpus();
    yard.ok(&["run", "--", "true"]);
    let switches = format!("cat /proc/{}/task/*/status | grep ctxt_switches", yard.daemon_pid());
    let is_still = || (yard.bash(&switches).stdout == yard.bash(&format!("sleep 3; {switches}")).stdout).then_some(());
    until("three seconds without a wake-up", is_still);
}

#[test]
fn a_daemon_of_another_version_that_is_not_understood_is_named() {
    let yard = Yard::without_gpus();
    fs::create_dir(yard.state()).unwrap();
    let listener = UnixListener::bind(yard.state().join("daemon.sock")).unwrap();
    let client = yard.start(&["ls"]);
    let (mut stream, _) = listener.accept().unwrap();
    assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
    stream.write_all(b"HTTP/1.1 200 OK\r\ntrainyard-version: 9.9.9\r\ncontent-length: 2\r\n\r\n{}").unwrap();
    let message = client.finish().fails(1);
    assert_contains(&message, "the daemon (version 9.9.9) and this client");
    assert_contains(&message, "trainyard daemon stop");
}

#[test]
fn a_refusal_after_a_lost_answer_says_that_the_first_try_may_have_worked() {
    let yard = Yard::without_gpus();
    yard.token("ada", "user");
    let socket = yard.state().join("daemon.sock");
    let moved = yard.state().join("moved.sock");
    fs::rename(&socket, &moved).unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let client = yard.start(&["token", "revoke", "ada"]);
    let (mut from_client, _) = listener.accept().unwrap();
    let mut to_daemon = UnixStream::connect(&moved).unwrap();
    let mut bytes = [0; 1024];
    let length = from_client.read(&mut bytes).unwrap();
    to_daemon.write_all(&bytes[..length]).unwrap();
    assert!(to_daemon.read(&mut bytes).unwrap() > 0);
    fs::rename(&moved, &socket).unwrap();
    drop(from_client);
    assert_contains(&client.finish().fails(2), "may have been carried out: there is no token named ada");
    assert!(!yard.run(&["token", "revoke", "ada"]).fails(2).contains("carried out"));
}

#[test]
fn jobs_have_their_submitters_limits_and_not_those_of_whoever_started_the_daemon() {
    let yard = Yard::without_gpus();
    yard.bash(r#"ulimit -S -t 50 -n 64; taskset -c "$(cut -d' ' -f39 /proc/self/stat)" "$TY" ls"#).ok();
    let show = "ulimit -S -t; ulimit -S -n; nproc";
    let [inside, outside] = [format!(r#""$TY" run --shell '{show}'"#), show.into()];
    assert_eq!(
        yard.bash(&format!("ulimit -S -n 321; {inside}")).ok(),
        yard.bash(&format!("ulimit -S -n 321; {outside}")).ok()
    );

    let start = yard.bash(r#""$TY" daemon stop; ulimit -t 50; "$TY" ls"#);
    assert_contains(&start.stderr, "the daemon was started under ulimit -t");
}

#[test]
fn a_result_is_kept_while_the_node_goes_by_another_name() {
    let yard = Yard::without_gpus();
    let id = yard.running("a", &[], "exit 7");
    let rename = |from, to| {
        let script =
            format!(r#""$TY" daemon stop; cd "$TRAINYARD_HOME"; mv {from} {to}; sed -i s/{from}/{to}/ config.toml"#);
        yard.bash(&script).ok();
    };
    rename("box", "other");
    yard.release("a");
    until("the job to end", || (!is_alive(yard.pid("a.parent"))).then_some(()));
    assert_contains(&yard.ok(&["show", &id]), r#"set [node] name = "box""#);
    rename("other", "box");
    assert_eq!(outcome(&yard.finished(&id)), "failed exit 7");
}

#[test]
fn a_command_says_that_it_waits_for_a_suspended_daemon() {
    let yard = Yard::without_gpus();
    yard.ok(&["daemon", "start"]);
    let daemon = yard.daemon_pid();
    crate::yard::signal(daemon, nix::sys::signal::Signal::SIGSTOP);
    let commands = [&["ls"][..], &["daemon", "status"], &["daemon", "start"]].map(|words| yard.start(words));
    for command in &commands {
        command.until_printed(&format!("which is suspended; `kill -CONT {daemon}`"));
    }
    crate::yard::signal(daemon, nix::sys::signal::Signal::SIGCONT);
    for command in commands {
        command.finish().ok();
    }
}
