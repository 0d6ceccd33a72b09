//! A server on loopback, and agents with folders and cards of their own.

use std::net::TcpStream;
use std::ops::Deref;

use super::{Running, Yard, exchange, text};

/// It stands for an admin's shell on the server's host.
pub(crate) struct Lab {
    pub(crate) server: Running,
    pub(crate) address: String,
    head: Yard,
}

pub(crate) struct Node {
    pub(crate) agent: Running,
    pub(crate) token: String,
    pub(crate) host: Yard,
    arguments: Vec<String>,
}

impl Deref for Lab {
    type Target = Yard;

    fn deref(&self) -> &Yard {
        &self.head
    }
}

impl Lab {
    pub(crate) fn new() -> Self {
        Self::on(Yard::without_gpus(), "127.0.0.1:0")
    }

    pub(crate) fn on(head: Yard, address: &str) -> Self {
        Self::led_by(head, address, |head, address| head.start(&["server", "--listen", address]))
    }

    pub(crate) fn led_by(head: Yard, address: &str, start: impl Fn(&Yard, &str) -> Running) -> Self {
        let server = start(&head, address);
        server.until_printed("listens on");
        let status = head.json(&["daemon", "status"]);
        let port = text(&status["url"]).rsplit_once(':').unwrap().1;
        Self { server, address: format!("{}:{port}", address.rsplit_once(':').unwrap().0), head }
    }

    /// Another server, with the same address and folder.
    pub(crate) fn start_server(&self) -> Running {
        self.start(&["server", "--listen", &self.address])
    }

    pub(crate) fn restart(&mut self) {
        self.server.kill();
        self.server = self.start_server();
        self.server.until_printed("listens on");
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// A shell that has this token.
    pub(crate) fn client(&self, token: &str) -> Yard {
        self.with(&[("TRAINYARD_URL", &self.url()), ("TRAINYARD_TOKEN", token)])
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_mins(1))).unwrap();
        stream
    }

    pub(crate) fn request(&self, token: &str, request: &str, body: &str) -> (u16, String) {
        exchange(self.connect(), &format!("{request}\nAuthorization: Bearer {token}"), body)
    }

    pub(crate) fn join(&self, name: &str, gpus: u32, flags: &[&str]) -> Node {
        self.join_from(&Yard::with_gpus(gpus), &self.url(), name, flags)
    }

    pub(crate) fn join_from(&self, host: &Yard, url: &str, name: &str, flags: &[&str]) -> Node {
        let token = self.token(name, "node");
        let host = host.with(&[("TRAINYARD_TOKEN", &token)]);
        let arguments = [&["agent", "--server", url, "--name", name], flags].concat();
        let node = Node {
            agent: host.start(&arguments),
            token,
            host,
            arguments: arguments.into_iter().map(Into::into).collect(),
        };
        self.until_node(name, "ready");
        node
    }

    /// The flags of a job that may run on any node, and that the test can still see and release.
    pub(crate) fn anywhere<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--clean-env", "--cwd", self.work.to_str().unwrap()], more].concat()
    }
}

impl Node {
    /// Another agent, with the same flags and token.
    pub(crate) fn start_on(&self, host: &Yard) -> Running {
        Running::start(host.command(&[]).args(&self.arguments).env("TRAINYARD_TOKEN", &self.token))
    }

    pub(crate) fn restart(&mut self) {
        self.agent.kill();
        self.agent = self.start_on(&self.host);
    }
}
