//! `web`: serves the queue's pages on loopback, and opens them in a browser.

mod proxy;

use std::env;
use std::io::{self, IsTerminal, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use proxy::{ProxyAudience, WebProxy};
use tokio::net::TcpListener;
use trainyard_sdk::Connection;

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
pub(crate) struct WebArgs {
    /// The port to listen on [default: 7080, or the next that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

impl WebArgs {
    pub(super) async fn execute(self, connection: &Connection) -> Result<ExitCode> {
        connection.call(async |client| client.status().await).await?;
        let listener = self.listen().await?;
        let stopped = exit::stop_signal()?;
        let port = listener.local_addr()?.port();
        let proxy = Arc::new(WebProxy::new(connection.client.clone(), port));
        let ssh_command = port_forwarding_command(port);
        if let Some(command) = &ssh_command {
            output::remark(&format!("on your own machine, first run:  {command}"));
        }
        let browser = if self.no_open { None } else { find_browser(ssh_command.is_some()) };
        // Anyone can read a browser's command line.
        let link = proxy.new_link(if browser.is_some() { ProxyAudience::OwnUser } else { ProxyAudience::Anyone })?;
        writeln!(io::stdout(), "{link}")?;
        if let Some(browser) = browser {
            open_in(&browser, &link);
        }
        if io::stdin().is_terminal() {
            output::remark("the link works once; Enter prints another, and Ctrl-C stops");
            print_link_at_each_enter(Arc::clone(&proxy));
        }
        let service = proxy.router().into_make_service_with_connect_info::<SocketAddr>();
        tokio::select! {
            ended = axum::serve(listener, service) => Ok(ended.map(|()| ExitCode::FAILURE)?),
            code = stopped => Ok(code),
        }
    }

    async fn listen(&self) -> Result<TcpListener> {
        let ports = self.port.map_or_else(|| USUAL_PORTS.chain([0]).collect(), |port| vec![port]);
        let addresses: Vec<_> = ports.iter().map(|&port| (Ipv4Addr::LOCALHOST, port).into()).collect();
        TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {}", ports[0]))
    }
}

fn find_browser(is_over_ssh: bool) -> Option<String> {
    // An editor's remote session names a browser of its own, and forwards the port by itself.
    variable("BROWSER").or_else(|| trainyard_platform::browser_opener().filter(|_| !is_over_ssh).map(str::to_owned))
}

fn open_in(browser: &str, link: &str) {
    let mut command = tokio::process::Command::new(browser);
    command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    if let Err(error) = command.spawn() {
        output::warning(&format!("cannot run {browser}: {error}; open the link yourself"));
    }
}

fn print_link_at_each_enter(proxy: Arc<WebProxy>) {
    // In the background of a shell, a read would stop the whole process.
    if !rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp()) {
        return;
    }
    std::thread::spawn(move || -> io::Result<()> {
        for line in io::stdin().lines() {
            line?;
            writeln!(io::stdout(), "{}", proxy.new_link(ProxyAudience::Anyone)?)?;
        }
        Ok(())
    });
}

/// For someone who has come by SSH, the command that forwards `port` from the address by which they came.
fn port_forwarding_command(port: u16) -> Option<String> {
    let connection = variable("SSH_CONNECTION")?;
    let [_, _, address, ssh_port] = connection.split(' ').collect::<Vec<_>>()[..] else { return None };
    let user = variable("USER").map(|user| user + "@").unwrap_or_default();
    let other_port = if ssh_port == "22" { String::new() } else { format!(" -p {ssh_port}") };
    Some(format!("ssh -N -L {port}:127.0.0.1:{port}{other_port} {user}{address}"))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
