//! Requests written by hand, so that the API is tested apart from our own client.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use super::Yard;

/// `request` is like `GET /healthz`, and may be followed by header lines.
pub(crate) fn exchange(mut stream: impl Read + Write, request: &str, body: &str) -> (u16, String) {
    let (line, headers) = request.split_once('\n').unwrap_or((request, ""));
    let headers: String = headers.lines().map(|header| header.to_owned() + "\r\n").collect();
    let length = body.len();
    let message =
        format!("{line} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}");
    // A refusal may come, and the connection close, before the body is through.
    let _ = stream.write_all(message.as_bytes());
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    let answer = String::from_utf8(answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

impl Yard {
    pub(crate) fn http_text(&self, request: &str, body: &str) -> (u16, String) {
        let stream = UnixStream::connect(self.state().join("daemon.sock")).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_mins(1))).unwrap();
        exchange(stream, request, body)
    }

    pub(crate) fn http(&self, request: &str, body: &str) -> (u16, Value) {
        let (status, body) = self.http_text(request, body);
        (status, serde_json::from_str(&body).unwrap())
    }
}
