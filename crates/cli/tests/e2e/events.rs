//! The event stream, and the other ways in which a program follows a job and gets its files.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::yard::{Yard, assert_contains, text, words};

struct Stream(BufReader<UnixStream>);

impl Stream {
    /// Returns once the server has noted its place. HTTP/1.0 has no chunks.
    fn open(yard: &Yard, query: &str, header: &str) -> Self {
        let mut socket = UnixStream::connect(yard.state().join("daemon.sock")).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
        write!(socket, "GET /v1/events{query} HTTP/1.0\r\n{header}\r\n").unwrap();
        let mut stream = Self(BufReader::new(socket));
        assert_contains(&stream.block(), "text/event-stream");
        stream
    }

    fn block(&mut self) -> String {
        let lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Its name and its data.
    fn next(&mut self) -> (String, Value) {
        let block = std::iter::repeat_with(|| self.block()).take(3).find(|block| block.contains("data: ")).unwrap();
        let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
        let (name, data): (_, Value) =
            (field("event: ").unwrap(), serde_json::from_str(field("data: ").unwrap()).unwrap());
        assert!(name != "job" || field("id: ") == Some(&data["id"].to_string()), "{block}");
        (name.to_owned(), data)
    }

    fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut events = vec![self.next().1];
        while events.last().unwrap()["kind"] != kind {
            events.push(self.next().1);
        }
        events
    }
}

/// Whether an attempt is seen `stopping` depends on how fast it ends.
fn kinds(events: &[Value]) -> String {
    events.iter().map(|it| text(&it["kind"])).filter(|kind| *kind != "stopping").collect::<Vec<_>>().join(" ")
}

#[test]
fn a_stream_resumes_after_its_last_event_even_across_a_crash() {
    let yard = Yard::without_gpus();
    yard.output(&yard.submit(&[], "true"));
    let mut stream = Stream::open(&yard, "", "");
    yard.running("a", &["--retries", "1"], "exit 3");
    let before = stream.until("started");
    assert_eq!(kinds(&before), "submitted preparing started");

    yard.kill_daemon();
    yard.release("a");
    yard.finished("2");
    let after =
        Stream::open(&yard, "?after=0", &format!("Last-Event-ID: {}\r\n", before[2]["id"])).until("queue_empty");
    assert_eq!(kinds(&after), "retried preparing started failed queue_empty");
    let ids: Vec<_> = before.iter().chain(&after).map(|event| event["id"].as_u64().unwrap()).collect();
    assert!(ids.array_windows().all(|[a, b]| a + 1 == *b), "{ids:?}");
    let failed = &after[after.len() - 2];
    assert_eq!(["job", "attempt", "exit_code"].map(|key| failed[key].as_u64().unwrap()), [2, 2, 3]);

    assert_eq!(Stream::open(&yard, "?after=99999", "").next().0, "reset");
    assert_eq!(yard.http("GET /v1/events\nLast-Event-ID: x", "").0, 422);
}

#[test]
fn a_follower_gets_every_event_of_a_large_sweep_or_only_those_of_its_job() {
    let yard = Yard::without_gpus();
    yard.ok(&["daemon", "start"]);
    let mut stream = Stream::open(&yard, "", "");
    yard.submit(&words("--hold --array 1-3000"), "true");
    yard.ok(&words("edit 7 --priority 1"));
    yard.ok(&words("cancel 1-3000"));
    let jobs = stream.until("queue_empty").into_iter().map(|event| event["job"].as_u64().unwrap());
    assert!(jobs.eq((1..=3000).chain([7]).chain(1..=3000).chain([3000])));
    assert_eq!(kinds(&Stream::open(&yard, "?job=7&after=0", "").until("cancelled")), "submitted edited cancelled");
}

#[test]
fn progress_comes_to_those_who_ask_for_it() {
    let yard = Yard::without_gpus();
    yard.running("a", &[], "echo 'step 5/10 loss=0.25'; sleep 100");
    let mut stream = Stream::open(&yard, "?progress=true", "");
    yard.release("a");
    let (name, progress) = stream.next();
    assert_eq!(format!("{name} {} {} {}", progress["job"], progress["step"], progress["loss"]), "progress 1 5 0.25");
}

#[test]
fn a_log_has_a_tail_by_bytes_and_a_file_has_ranges() {
    let yard = Yard::without_gpus();
    yard.output(
        &yard.submit(&[], r#"printf abcdef; printf 0123456789 | tee {{output_dir}}/$'a "b"\n.bin' >{{output_dir}}/m"#),
    );
    assert_eq!(
        [2, 99].map(|bytes| yard.http_text(&format!("GET /v1/jobs/1/log?tail_bytes={bytes}"), "").1),
        ["ef", "abcdef"]
    );

    let get = |headers: &str| yard.http_text(&format!("GET /v1/jobs/1/artifacts/file?path=m\n{headers}"), "");
    let cases = [
        ("2-4", 206, "234"),
        ("7-", 206, "789"),
        ("-2", 206, "89"),
        ("8-99", 206, "89"),
        ("0-1,3-4", 200, "0123456789"),
    ];
    for (range, status, bytes) in cases {
        assert_eq!(get(&format!("Range: bytes={range}")), (status, bytes.to_owned()), "{range}");
    }
    assert_eq!(["Range: bytes=10-", "Range: bytes=1-\nIf-Range: \"other\""].map(|headers| get(headers).0), [416, 200]);
    assert_eq!(yard.http_text("GET /v1/jobs/1/artifacts/file?path=../../queue.db", "").0, 404);

    let curl =
        format!("curl -si --unix-socket {}/daemon.sock 'localhost/v1/jobs/1/artifacts/file", yard.state().display());
    let answer = yard.bash(&format!("{curl}?path=a+%22b%22%0A.bin' -r 1-2")).ok();
    ["filename*=UTF-8''a%20%22b%22%0A.bin\r\n", "content-range: bytes 1-2/10\r\n"]
        .iter()
        .for_each(|it| assert_contains(&answer, it));
    let tag = answer.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap();
    assert_eq!(get(&format!("Range: bytes=9-\nIf-Range: {tag}")), (206, "9".to_owned()));
}
