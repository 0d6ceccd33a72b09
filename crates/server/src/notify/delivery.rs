//! Getting one message to its target, in a form in which users' text stays text.

use std::process::Stdio;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::CONTENT_TYPE;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::channel::{ChannelTarget, MessageFormat};
use super::message::Message;
use crate::outbound::{self, SendError};

const NOTIFY_COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// ntfy makes an attachment of a body above 4096 bytes.
const MAX_TEXT_BYTES: usize = 3500;

pub(super) async fn deliver(target: &ChannelTarget, message: &Message) -> Result<(), SendError> {
    let text = printable(&message.text[..message.text.floor_char_boundary(MAX_TEXT_BYTES)]);
    let title = printable(&message.title).replace('\n', " ");
    let (url, format, token) = match target {
        ChannelTarget::Command(argv) => {
            return run_command(argv, message, &title, &text).await.map_err(SendError::NotPossible);
        }
        ChannelTarget::Web { url, format, token } => (url, format, token),
    };
    let mut request = outbound::client_for(url).await?.post(url.clone());
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let request = match format {
        MessageFormat::Json => request.header(CONTENT_TYPE, "application/json").body(json!(message).to_string()),
        MessageFormat::Slack => request.header(CONTENT_TYPE, "application/json").body(for_slack(&title, &text)),
        MessageFormat::Ntfy => {
            let tag = if message.is_about_failure() { "warning" } else { "steam_locomotive" };
            let request = request.header("Title", for_header(&title)).header("Tags", tag);
            // ntfy shows the word "triggered" for an empty body.
            request.body(if text.trim().is_empty() { title } else { text })
        }
    };
    outbound::send(request).await?;
    Ok(())
}

fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// Slack finds mentions and links by `<` and `>`, even with its markup off.
fn for_slack(title: &str, text: &str) -> String {
    let text = format!("{title}\n{text}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false }).to_string()
}

/// Encodes text as RFC 2047 has it, which ntfy reads.
fn for_header(text: &str) -> String {
    if text.is_ascii() && !text.contains("=?") {
        return text.to_owned();
    }
    format!("=?UTF-8?Q?{}?=", utf8_percent_encode(text, NON_ALPHANUMERIC).to_string().replace('%', "="))
}

/// The command gets the message in its environment and on its stdin, and never among its arguments.
async fn run_command(argv: &[String], message: &Message, title: &str, text: &str) -> Result<(), String> {
    let job = message.job.as_ref().map(|job| job.id.to_string()).unwrap_or_default();
    let variables = [("EVENT", message.event.as_str()), ("JOB", &job), ("TITLE", title), ("TEXT", text)];
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).envs(variables.map(|(name, value)| (format!("TRAINYARD_NOTIFY_{name}"), value)));
    command.current_dir(std::env::home_dir().filter(|home| home.is_dir()).unwrap_or("/".into()));
    // The command's stderr goes to the daemon's log.
    let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn();
    let mut child = child.map_err(|error| format!("it cannot be started: {error}"))?;
    let mut group = KillGroupOnDrop(child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())));
    let input = child.stdin.take();
    let finish = async {
        if let Some(mut input) = input {
            // The command need not read its input.
            let _ = input.write_all(format!("{}\n", json!(message)).as_bytes()).await;
        }
        child.wait().await
    };
    let ended = tokio::time::timeout(NOTIFY_COMMAND_TIMEOUT, finish)
        .await
        .map_err(|_| format!("it took more than {NOTIFY_COMMAND_TIMEOUT:?}"))?;
    group.0 = None;
    match ended.map_err(|error| error.to_string())? {
        status if status.success() => Ok(()),
        status => Err(format!("it ended with {status}")),
    }
}

/// The process group of a command that has not ended. It is killed at the timeout, and when the daemon stops.
struct KillGroupOnDrop(Option<Pid>);

impl Drop for KillGroupOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0
            && let Err(error) = kill_process_group(group, Signal::KILL)
        {
            tracing::debug!("cannot kill a notification's command: {error}");
        }
    }
}
