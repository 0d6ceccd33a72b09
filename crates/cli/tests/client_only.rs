//! Tests of a binary without the daemon's side, which is what a Mac has. They need no server: where a request must
//! arrive, a listener on loopback takes it and refuses it.
#![cfg(not(daemon))]
#![expect(clippy::unwrap_used)]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;

use serde_json::{Value, json};
use trainyard_model::api::{VERSION, header};

/// Runs the binary in `folder`, with a home of its own there, and gives its exit code and stderr.
fn trainyard(folder: &Path, url: Option<&str>, arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trainyard"));
    command.args(arguments).current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin");
    command.env("TRAINYARD_HOME", folder.join("home")).envs(url.map(|url| ("TRAINYARD_URL", url)));
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// Gives the URL of a server that has all content and refuses all else, and the submissions that it is sent.
fn refusing_server() -> (String, mpsc::Receiver<Value>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, submissions) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = stream.unwrap();
            let (request_line, body) = read_request(&stream);
            if request_line.starts_with("POST /v1/jobs ") {
                sender.send(serde_json::from_slice(&body).unwrap()).unwrap();
            }
            let (status, answer) = if request_line.contains("/v1/content/missing") {
                ("200 OK", json!({ "digests": [] }))
            } else {
                ("403 Forbidden", json!({ "error": { "kind": "forbidden", "summary": "not today", "fields": {} } }))
            };
            let answer = answer.to_string();
            let headers = format!("{}: {VERSION}\r\ncontent-length: {}", header::VERSION, answer.len());
            write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\nconnection: close\r\n\r\n{answer}").unwrap();
        }
    });
    (url, submissions)
}

fn read_request(stream: &TcpStream) -> (String, Vec<u8>) {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    (head[0].clone(), body)
}

#[test]
fn a_command_without_a_server_says_how_to_name_one_and_leaves_no_state() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [&["ls"][..], &["submit", "--", "true"], &["daemon", "status"]] {
        let (code, stderr) = trainyard(folder.path(), None, arguments);
        assert!(code == Some(2) && stderr.contains("set TRAINYARD_URL=https://HOST:PORT"), "{arguments:?}: {stderr}");
    }
    assert!(!folder.path().join("home").exists());
}

#[test]
fn a_command_of_the_hosts_side_says_that_it_needs_the_full_build() {
    let folder = tempfile::tempdir().unwrap();
    let commands: [&[&str]; 8] = [
        &["daemon", "start"],
        &["server"],
        &["agent"],
        &["service", "install"],
        &["doctor"],
        &["backup", "there"],
        &["restore", "there"],
        &["shell"],
    ];
    for arguments in commands {
        let (code, stderr) = trainyard(folder.path(), None, arguments);
        let expected = format!("`trainyard {}` needs the full build", arguments[0]);
        assert!(code != Some(0) && stderr.contains(&expected), "{arguments:?}: {stderr}");
    }
}

#[test]
fn a_snapshot_is_hashed_here_and_sent_to_the_server_at_the_url() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("train.py"), "print('loss 1')").unwrap();
    let (url, submissions) = refusing_server();
    let (code, stderr) = trainyard(folder.path(), Some(&url), &["submit", "--snapshot", "--", "python3", "train.py"]);
    assert!(code == Some(1) && stderr.contains("not today"), "{stderr}");

    let submission = submissions.try_recv().unwrap();
    let snapshot = &submission["provenance"]["snapshot"];
    assert_eq!(snapshot["root"].as_str(), folder.path().canonicalize().unwrap().to_str(), "{submission}");
    assert_eq!(snapshot["files"], 1, "{submission}");
    let host = submission["origin"]["site"]["host"].as_str().unwrap();
    assert_eq!(host.starts_with("macos:"), !trainyard_platform::CAN_BE_NODE, "{host}");
}

#[test]
fn a_log_is_read_without_a_server() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("train.log"), "step 1/2 loss=0.5\n").unwrap();
    assert_eq!(trainyard(folder.path(), None, &["read", "train.log"]), (Some(0), String::new()));
    assert!(!folder.path().join("home").exists());
}
