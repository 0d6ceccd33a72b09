//! Telling people and programs what has happened.
//!
//! Each channel follows the stored events by itself, and keeps its place and its unsent messages in one record of the
//! store. So nothing is queued on a job's path, and a restart loses nothing. A message is sent at least once.

mod batching;
mod channel;
mod delivery;
mod message;
mod rate_limit;
mod sender;
mod summary;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use channel::Channel;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{Logs, Server};

/// The config is read this long after an event, out of the way of the job that has caused it.
const CONFIG_READ_DELAY: Duration = Duration::from_millis(50);
/// While events keep coming, the config is read no more often than this.
const CONFIG_READ_INTERVAL: Duration = Duration::from_secs(1);

/// What keeps each channel from delivering, by the channel's digest.
pub(crate) type DeliveryProblems = watch::Sender<BTreeMap<String, String>>;

pub(crate) struct NotifyContext {
    pub(crate) server: Server,
    pub(crate) logs: Logs,
    /// Reads the channels as the config has them now.
    pub(crate) channels: Box<dyn Fn() -> Result<Vec<Channel>, String> + Send + Sync>,
    pub(crate) problems: DeliveryProblems,
}

/// Keeps a sender running for each channel of the config, which it reads again when something happens.
pub(crate) async fn run(context: NotifyContext) -> Infallible {
    let context = Arc::new(context);
    let feed = context.server.feed();
    // Dropping a `JoinSet` ends the sender in it.
    let mut senders = BTreeMap::<String, JoinSet<_>>::new();
    let mut configured = None;
    let mut seen = feed.last_event();
    loop {
        let seen_before = std::mem::replace(&mut seen, feed.last_event());
        // While the config has an error, the senders stay as they are. The daemon's status shows that error.
        if let Ok(channels) = (context.channels)() {
            let digests: Vec<_> = channels.iter().map(Channel::digest).collect();
            senders.retain(|digest, _| digests.contains(digest));
            context.problems.send_modify(|problems| problems.retain(|digest, _| digests.contains(digest)));
            if configured.as_ref() != Some(&digests) {
                configured = Some(digests.clone());
                if let Err(error) = context.server.write_store(move |store| store.forget_channels_but(&digests)).await {
                    tracing::debug!("cannot forget the channels that have left the config: {error}");
                }
            }
            for channel in channels {
                senders
                    .entry(channel.digest())
                    .or_insert_with(|| JoinSet::from_iter([sender::run(Arc::clone(&context), channel, seen_before)]));
            }
        }
        if seen != seen_before {
            sleep(CONFIG_READ_INTERVAL).await;
        }
        feed.wait_for_event_after(seen).await;
        sleep(CONFIG_READ_DELAY).await;
    }
}
