//! An HTTP server on loopback that keeps what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::until;

pub(crate) struct Receiver {
    pub(crate) url: String,
    /// With 0 it never answers, and with 429 it asks for a pause of 3 seconds.
    status: Arc<AtomicU16>,
    received: Arc<Mutex<Vec<Received>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Received {
    /// The request's line and headers.
    pub(crate) head: String,
    pub(crate) body: String,
    pub(crate) answer: u16,
}

impl Received {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

impl Receiver {
    pub(crate) fn answering(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let receiver = Self { url, status: AtomicU16::new(status).into(), received: Arc::default() };
        let status = Arc::clone(&receiver.status);
        let kept = Arc::clone(&receiver.received);
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let answer = status.load(Ordering::SeqCst);
                kept.lock().unwrap().extend(read(&stream, answer));
                match answer {
                    0 => unanswered.push(stream),
                    429 => drop(write!(stream, "HTTP/1.1 429 X\r\nRetry-After: 3\r\nConnection: close\r\n\r\n")),
                    _ => drop(write!(stream, "HTTP/1.1 {answer} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")),
                }
            }
        });
        receiver
    }

    pub(crate) fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub(crate) fn all(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    /// The first whose head or body has these words.
    #[track_caller]
    pub(crate) fn until(&self, words: &str) -> Received {
        until(words, || self.all().into_iter().find(|it| it.head.contains(words) || it.body.contains(words)))
    }
}

fn read(stream: &TcpStream, answer: u16) -> Option<Received> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head).ok()? > 2 {}
    let mut request = Received { head, body: String::new(), answer };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_string(&mut request.body).ok().map(|_| request)
}
