//! An interactive shell on booked GPUs.

use std::fs::{self, File};
use std::io::{Read, Write};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;

use crate::yard::{Running, Yard, assert_contains, is_alive, outcome, signal, until};

/// `trainyard shell` as the one process of a login.
struct Login {
    client: Running,
    keyboard: File,
}

impl Login {
    fn open(yard: &Yard) -> Self {
        let pty = openpty(&Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        // The copies are closed on exec.
        let master = pty.master.try_clone().unwrap();
        let slave = pty.slave.try_clone().unwrap();
        drop(pty);
        let mut login = yard.program("setsid");
        login
            .args(["--ctty".as_ref(), yard.binary.as_os_str(), "shell".as_ref()])
            .env("SHELL", "/bin/bash")
            .env("SSH_AUTH_SOCK", "/agent");
        Self { client: Running::start(login.stdin(slave)), keyboard: master.into() }
    }

    /// Returns once the shell has the GPU, and has started a process that no hang-up ends.
    fn busy(yard: &Yard) -> Self {
        let login = Self::open(yard);
        login.client.until_printed("has GPU 0");
        login.type_in("echo $$ >shell.pid; setsid sh -c 'echo $$ >left.pid; exec sleep 1000' >/dev/null 2>&1 &\n");
        yard.pid("left.pid");
        login
    }

    fn type_in(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }
}

#[test]
fn a_shell_has_its_gpu_and_a_whole_terminal_and_exits_as_it_was_told() {
    let yard = Yard::with_gpus(2);
    yard.running("a", &[], "");
    let login = Login::open(&yard);
    login.client.until_printed("this shell is job 2, and has GPU 1");
    login.type_in("echo got:$CUDA_VISIBLE_DEVICES:$SSH_AUTH_SOCK:$(stty size)\n");
    login.client.until_printed("got:1:/agent:31 97");
    // One Ctrl-C, when only the sleep can get it: a shell that gets one drops what is typed next.
    login.type_in("sh -c 'echo $$ >sleep.pid; exec sleep 1000'\n");
    let sleep = yard.pid("sleep.pid");
    until("the sleep", || (fs::read_to_string(format!("/proc/{sleep}/comm")).unwrap() == "sleep\n").then_some(()));
    login.type_in("\x03");
    until("Ctrl-C to end the sleep", || (!is_alive(sleep)).then_some(()));
    login.type_in("exit 7\n");
    assert_eq!((login.client.finish().code, outcome(&yard.job("2")).as_str()), (Some(7), "succeeded 0"));
}

#[test]
fn the_gpu_is_freed_only_with_all_that_the_shell_started_however_it_ends() {
    let endings: [fn(&Yard, Login) -> Running; 5] = [
        |yard, login| {
            yard.ok(&["node", "stop", "box"]);
            login.client.until_printed("cancelled");
            yard.ok(&["node", "resume", "box"]);
            login.client
        },
        |_, login| login.client,
        |_, login| {
            login.client.kill();
            login.client
        },
        |yard, login| {
            yard.ok(&["cancel", "1"]);
            login.client.until_printed("cancelled");
            login.client
        },
        |_, login| {
            login.type_in("exit\n");
            let _ = (&login.keyboard).read_to_end(&mut Vec::new());
            login.client
        },
    ];
    for end in endings {
        let yard = Yard::with_gpus(1);
        let login = Login::busy(&yard);
        let next = yard.submit(&[], "! kill -0 $(cat left.pid) && ! kill -0 $(cat shell.pid)");
        yard.until_waiting(&next, "GPU 0 runs job 1");
        let client = end(&yard, login);
        assert_eq!(outcome(&yard.finished(&next)), "succeeded 0");
        assert!(!is_alive(yard.pid("left.pid")));
        client.finish();
    }
}

#[test]
fn a_shell_that_is_given_up_while_it_waits_takes_no_gpu() {
    let yard = Yard::with_gpus(1);
    yard.running("a", &[], "");
    assert_contains(&yard.run(&["shell", "--now"]).fails(125), "cannot start now");
    let [interrupted, killed] = [(); 2].map(|()| {
        let client = yard.start(&["shell"]);
        client.until_printed("waits: needs 1 GPU");
        client
    });
    signal(interrupted.pid(), Signal::SIGINT);
    assert_eq!((interrupted.finish().code, outcome(&yard.job("2")).as_str()), (Some(130), "cancelled null"));
    killed.kill();
    yard.release("a");
    assert_eq!(yard.bash(r#"echo 'echo $CUDA_VISIBLE_DEVICES' | "$TY" shell"#).ok(), "0\n");
    assert_contains(&yard.ok(&["logs", "3"]), "its terminal has gone");
}
