//! What `doctor` finds. The suites that have podman, Slurm, FUSE or a small disk try its checks of those.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use nix::sys::signal::Signal;
use trainyard_fake_nvml::Driver;

use crate::yard::{Lab, Yard, assert_contains, signal, words};

#[test]
fn a_sound_host_passes_and_gets_no_daemon() {
    let yard = Yard::with_gpus(2);
    let report = yard.ok(&["doctor"]);
    assert_contains(&report, "ok       gpus        2 × NVIDIA Fake 4090 with 24G, driver ");
    assert_contains(&report, "none is running");
    assert!(!yard.state().exists());

    yard.running("a", &[], "");
    yard.assert_finding("daemon", "ok", "1 job running");
    yard.assert_finding("database", "ok", "is sound");
    yard.kill_daemon();
    yard.assert_finding("database", "ok", "is sound");
}

#[test]
fn a_broken_driver_or_card_is_named_with_its_remedy() {
    let yard = Yard::with_gpus(2);
    yard.configure("gpus = [0, 5]");
    yard.assert_finding("gpus", "warning", "there is no GPU 5");
    yard.configure("");
    yard.set_machine(|machine| machine.cards[1].lost = true);
    yard.assert_finding("gpus", "failed", "GPU 1 cannot be used: it fell off the bus");
    yard.set_machine(|machine| machine.driver = Driver::Mismatched);
    yard.assert_finding("gpus", "failed", "so reboot");
    yard.set_machine(|machine| machine.driver = Driver::Hanging);
    yard.assert_finding("gpus", "failed", "has not answered");
}

#[test]
fn a_daemon_that_is_out_of_date_or_hangs_is_noticed() {
    let mut yard = Yard::without_gpus();
    yard.copy_binary();
    yard.ok(&["ls"]);
    yard.bash(r#"cp "$TY" new; mv new "$TY""#).ok();
    yard.assert_finding("daemon", "warning", "its binary has been replaced");

    let yard = yard.altered(|cards| cards.clone_from(&Yard::with_gpus(1).cards));
    yard.assert_finding("daemon", "failed", "it knows of no GPU, and this host has 1");
    signal(yard.daemon_pid(), Signal::SIGSTOP);
    yard.assert_finding("daemon", "failed", "it does not answer");
}

#[test]
fn a_daemon_of_an_older_version_is_named() {
    let yard = Yard::without_gpus();
    yard.ok(&["ls"]);
    let mut status = yard.http("GET /v1/daemon", "").1;
    status["version"] = "0.0.1".into();
    yard.ok(&words("daemon stop"));
    let listener = UnixListener::bind(yard.state().join("daemon.sock")).unwrap();
    let answer = format!("HTTP/1.1 200 OK\r\ntrainyard-version: 0.0.1\r\nconnection: close\r\n\r\n{status}");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 1024]).and_then(|_| stream.write_all(answer.as_bytes()));
        }
    });
    yard.assert_finding("daemon", "warning", "it is version 0.0.1, and this client");
}

#[test]
fn a_slip_in_the_config_or_a_recipe_is_named_and_the_host_is_still_checked() {
    let yard = Yard::with_gpus(1);
    yard.configure("max_paralel = 2");
    yard.assert_finding("config", "failed", "did you mean max_parallel?");
    yard.assert_finding("gpus", "ok", "1 ×");
    yard.configure("[[notify]]\nurl = 'nowhere'");
    yard.assert_finding("config", "failed", "notify[1].url");
    yard.configure("min_free_disk = '100000T'");
    yard.assert_finding("disk", "failed", "below [node] min_free_disk");
    yard.configure("[checkouts]\nscript = '/nowhere'");
    yard.assert_finding("config", "warning", "correct [checkouts] script");
    yard.configure("");
    yard.write("../home/recipes/mine.toml", "comand = ['x']");
    yard.assert_finding("config", "warning", "did you mean command?");
}

#[test]
fn damage_that_a_start_does_not_see_is_found_while_the_daemon_runs() {
    let yard = Yard::without_gpus();
    yard.ok(&words("submit --hold --name needle -- true"));
    yard.ok(&words("daemon stop"));
    // In an index, where the name and the owner stand side by side and no spec follows.
    let path = yard.state().join("queue.db");
    let owner = yard.bash("id -un").ok();
    let mut file = fs::read(&path).unwrap();
    let key = format!("needle{}", owner.trim());
    let is_key = |bytes: &[u8]| bytes.starts_with(key.as_bytes()) && bytes[key.len()] != b'{';
    let at = file.windows(key.len() + 1).position(is_key).unwrap();
    file[at] = b'N';
    fs::write(path, file).unwrap();

    assert_eq!(yard.ids(&[]), [1]);
    yard.assert_finding("database", "failed", "missing from index");
}

#[test]
fn a_lab_is_checked_from_a_client() {
    let lab = Lab::new();
    let client = lab.client(&lab.token("ada", "user"));
    client.assert_finding("daemon", "ok", "0 jobs running");
    lab.client(&lab.token("b", "node")).assert_finding("daemon", "ok", "a node's");
    let node = lab.join("a", 9, &[]);
    node.host.assert_finding("daemon", "ok", "the agent of ");
    client.assert_finding("nodes", "warning", "trainyard node set a --max-parallel 9");
    node.agent.kill();
    lab.until_node("a", "unreachable");
    client.assert_finding("nodes", "warning", "trainyard node remove a");
    lab.server.kill();
    client.assert_finding("daemon", "failed", "cannot reach http://");
    lab.assert_finding("daemon", "failed", "start `trainyard server` again");
}

#[test]
fn without_uv_or_python_it_says_what_will_fail() {
    let yard = Yard::without_gpus().with(&[("PATH", "/nowhere")]);
    yard.assert_finding("uv", "warning", "--install-deps fails");
    yard.assert_finding("podman", "skipped", "not on PATH");
    yard.configure("[slurm]");
    yard.assert_finding("slurm", "failed", "load Slurm's module");
}
