mod gate;
mod peer;

use std::env;
use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use gate::{Audience, Gate};
use tokio::net::TcpListener;

use crate::connection::Connection;
use crate::{exit, output};

const EXAMPLES: &str = "\
It listens on loopback until Ctrl-C, and gives the browser your own rights on the queue that your commands use. A link
works once, and Enter prints another.

Examples:
  trainyard web
  trainyard web --port 8000 --no-open";

const USUAL_PORTS: std::ops::Range<u16> = 7080..7100;

/// Open the web pages in a browser
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Web {
    /// The port to listen on [default: 7080, or the next that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

impl Web {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<ExitCode> {
        daemon.call(async |client| client.status().await).await?;
        let (listener, stopped) = (self.listen().await?, exit::at_a_signal()?);
        let port = listener.local_addr()?.port();
        let gate = Arc::new(Gate::new(daemon.client.clone(), port));
        let forward = forwarding(port);
        forward.iter().for_each(|command| output::remark(&format!("on your own machine, first run:  {command}")));
        // An editor's remote session names a browser of its own, and forwards the port by itself.
        let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| variable(name).is_some());
        let browser = variable("BROWSER").or_else(|| (has_screen && forward.is_none()).then(|| "xdg-open".to_owned()));
        let browser = browser.filter(|_| !self.no_open);
        // Anyone can read a browser's command line.
        let link = gate.new_link(if browser.is_some() { Audience::OwnUser } else { Audience::Anyone })?;
        writeln!(io::stdout(), "{link}")?;
        if let Some(browser) = browser {
            let mut open = tokio::process::Command::new(&browser);
            let opened = open
                .arg(&link)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn();
            if let Err(error) = opened {
                output::warning(&format!("cannot run {browser}: {error}; open the link yourself"));
            }
        }
        if io::stdin().is_terminal() {
            output::remark("the link works once; Enter prints another, and Ctrl-C stops");
            let gate = Arc::clone(&gate);
            // In the background of a shell, a read would stop the whole process.
            let is_in_front =
                || rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp());
            let renew = move || {
                io::stdin().lines().try_for_each(|line| {
                    writeln!(io::stdout(), "{}", line.and_then(|_| gate.new_link(Audience::Anyone))?)
                })
            };
            if is_in_front() {
                std::thread::spawn(renew);
            }
        }
        tokio::select! {
            ended = axum::serve(listener, gate.router().into_make_service_with_connect_info::<SocketAddr>()) => Ok(ended.map(|()| ExitCode::FAILURE)?),
            code = stopped => Ok(code),
        }
    }

    async fn listen(&self) -> Result<TcpListener> {
        let ports = self.port.map_or_else(|| USUAL_PORTS.chain([0]).collect(), |port| vec![port]);
        let addresses: Vec<_> = ports.iter().map(|&port| (Ipv4Addr::LOCALHOST, port).into()).collect();
        TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {}", ports[0]))
    }
}

/// The command for someone who has come by SSH, to the address by which they came.
fn forwarding(port: u16) -> Option<String> {
    let connection = variable("SSH_CONNECTION")?;
    let [_, _, address, ssh_port] = connection.split(' ').collect::<Vec<_>>()[..] else { return None };
    let user = variable("USER").map(|user| user + "@").unwrap_or_default();
    let other_port = if ssh_port == "22" { String::new() } else { format!(" -p {ssh_port}") };
    Some(format!("ssh -N -L {port}:127.0.0.1:{port}{other_port} {user}{address}"))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
