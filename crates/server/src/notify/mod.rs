//! Telling people and programs what has happened.
//!
//! Each channel follows the stored events by itself, and keeps its place and its unsent messages in the store. So no
//! job waits for it, and a restart loses nothing. A message is sent at least once.

mod budget;
mod channel;
mod courier;
mod delivery;
mod ledger;
mod message;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

pub use channel::Channel;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Api;

/// Out of the way of the job that has caused the event.
const DELAY: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_secs(1);

/// What keeps each channel from delivering, by its digest.
pub(crate) type Troubles = watch::Sender<BTreeMap<String, String>>;

/// Keeps a courier for each channel of the config, which it reads again when something happens.
pub(crate) async fn run(api: &Arc<Api>) -> Infallible {
    let (mut couriers, mut seen) = (BTreeMap::<String, JoinSet<_>>::new(), api.server.feed.last());
    let mut known = None;
    loop {
        let since = std::mem::replace(&mut seen, api.server.feed.last());
        if let Ok(channels) = (api.settings)().and_then(|settings| settings.channels) {
            let digests: Vec<_> = channels.iter().map(Channel::digest).collect();
            couriers.retain(|digest, _| digests.contains(digest));
            api.troubles.send_modify(|troubles| troubles.retain(|digest, _| digests.contains(digest)));
            if known.replace(digests.clone()).as_ref() != Some(&digests) {
                let forget =
                    move |engine: &mut crate::engine::Engine, _| Ok(engine.store().forget_channels_but(&digests)?);
                let _ = api.server.write(forget, |_, ()| Ok(())).await;
            }
            for channel in channels {
                let start = || JoinSet::from_iter([courier::run(Arc::clone(api), channel.clone(), since)]);
                couriers.entry(channel.digest()).or_insert_with(start);
            }
        }
        if since != seen {
            sleep(PAUSE).await;
        }
        api.server.feed.beyond(seen).await;
        sleep(DELAY).await;
    }
}
