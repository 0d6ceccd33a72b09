//! The limits on requests and connections.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::yard::{Lab, Yard, assert_contains, until};

/// With so few open files, it takes 96 connections, and 24 from one caller.
fn cramped() -> Lab {
    Lab::on(Yard::without_gpus().behind(&["prlimit", "--nofile=256"]), "127.0.0.1:0")
}

fn send(lab: &Lab, text: &str) -> TcpStream {
    let mut stream = lab.connect();
    let _ = stream.write_all(text.as_bytes());
    stream
}

/// Empty if the server has closed the connection without a word.
fn status_line(mut stream: &TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).map(|()| String::from_utf8_lossy(&line).into_owned()).unwrap_or_default()
}

#[test]
fn a_body_or_a_head_above_the_limit_is_refused_without_being_read() {
    let lab = Lab::new();
    let token = lab.token("ada", "user");
    let announced = send(
        &lab,
        &format!("POST /v1/jobs HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 1048577\r\n\r\n"),
    );
    assert_eq!(status_line(&announced), "HTTP/1.1 413");
    let chunk = format!("10000\r\n{}\r\n", " ".repeat(0x10000));
    let endless = format!(
        "POST /v1/jobs HTTP/1.1\r\nAuthorization: Bearer {token}\r\nTransfer-Encoding: chunked\r\n\r\n{}",
        chunk.repeat(17)
    );
    assert_eq!(status_line(&send(&lab, &endless)), "HTTP/1.1 413");
    let spec = r#"{"shell": "true"}"#;
    let padded = |size: usize| spec.to_owned() + &" ".repeat(size - spec.len());
    assert_eq!([1 << 20, 20 << 20].map(|size| lab.request(&token, "POST /v1/jobs", &padded(size)).0), [201, 413]);

    let with_cookie = |size| lab.request(&token, &format!("GET /v1/jobs\nCookie: {}", "x".repeat(size)), "").0;
    assert_eq!([60_000, 70_000].map(with_cookie), [200, 431]);
}

#[test]
fn idle_and_slow_connections_give_way_and_are_closed() {
    let lab = cramped();
    let _node = lab.join("a", 1, &[]);
    let token = lab.token("boss", "viewer");
    let id = lab.running("a", &lab.anywhere(&["--setup", "echo up"]), "echo done");
    let follower = lab.client(&token).start(&["logs", "-f", &id]);
    follower.until_printed("up");

    let crowd: Vec<_> =
        (0..600).map(|at| send(&lab, if at % 2 == 0 { "" } else { "GET /v1/jobs HTTP/1.1\r\nHo" })).collect();
    assert_eq!(lab.client(&token).json(&["nodes"])[0]["state"], "ready");
    lab.release("a");
    assert_eq!(follower.finish().ok(), "up\ndone\n");
    assert!(crowd.iter().all(|stream| status_line(stream).is_empty()));
}

#[test]
fn one_caller_cannot_take_all_the_connections_and_a_full_server_says_so() {
    let lab = cramped();
    lab.submit(&[], "true");
    let tokens = ["a", "b", "c", "d", "e"].map(|name| lab.token(name, "user"));
    // The answer to the first request shows that the connection has its place, and the second keeps it.
    let open = |token: &str| {
        let head = format!("HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n");
        let stream = send(&lab, &format!("GET /v1/whoami {head}GET /v1/jobs/1?wait=10m {head}"));
        (status_line(&stream), stream)
    };
    let fill = |token: &String| {
        (0..24).map(|_| until("a place", || Some(open(token)).filter(|it| it.0 == "HTTP/1.1 200"))).collect::<Vec<_>>()
    };

    let mut held = fill(&tokens[0]);
    let (status, refusal) = lab.request(&tokens[0], "GET /v1/jobs", "");
    assert_eq!((status, lab.request(&tokens[1], "GET /v1/jobs", "").0), (429, 200));
    assert_contains(&refusal, "24 connections");
    held.extend(tokens[1..4].iter().flat_map(fill));
    assert_eq!(lab.request(&tokens[4], "GET /v1/jobs", "").0, 503);
    drop(held);
    lab.client(&tokens[4]).ok(&["ls"]);
}
