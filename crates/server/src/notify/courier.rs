//! The life of one channel: gather what has happened, write the messages, keep them, and deliver them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use trainyard_model::JobId;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::SweepSummary;
use trainyard_model::event::{Event, Kind};

use super::Channel;
use super::delivery::deliver;
use super::ledger::{Item, Ledger, News, TOLD_OF_A_SWEEP};
use super::message::Message;
use crate::engine::Engine;
use crate::outbound::Backoff;
use crate::{Api, Error};

/// After a quiet time so many messages may go at once, and then one in each interval.
const BURST: u32 = 10;
const INTERVAL: Duration = Duration::from_secs(30);
/// For what happens together to be told together.
const GATHERING: Duration = Duration::from_millis(300);
/// A target that is away is tried for so long, and one that refuses so often.
const PATIENCE: Duration = Duration::from_hours(24);
const TRIES: u32 = 5;

struct Courier {
    api: Arc<Api>,
    channel: Channel,
    /// When it will have all of its [`BURST`] again.
    rested_at: Instant,
}

/// A channel that is new begins after the event `since`.
pub(super) async fn run(api: Arc<Api>, channel: Channel, since: u64) -> Infallible {
    let (mut courier, mut backoff) = (Courier { api, channel, rested_at: Instant::now() }, Backoff::new());
    loop {
        // The database is away or full. What was saved last is still true.
        let Err(_) = courier.work(since).await;
        backoff.wait().await;
    }
}

impl Courier {
    async fn work(&mut self, since: u64) -> Result<Infallible, Error> {
        let digest = self.channel.digest();
        let kept = self.api.server.read(move |engine| Ok(engine.store().channel(&digest)?)).await?;
        let mut ledger = kept.unwrap_or(Ledger { after: since, ..Ledger::default() });
        loop {
            self.save(&ledger).await?;
            if let Some(message) = ledger.outbox.pop_front() {
                self.insist(&message).await;
                self.rested_at =
                    self.rested_at.max(Instant::now()).min(Instant::now() + INTERVAL * (BURST - 1)) + INTERVAL;
                continue;
            }
            self.api.server.feed.beyond(ledger.after).await;
            sleep(GATHERING).await;
            sleep_until(self.rested_at.checked_sub(INTERVAL * (BURST - 1)).unwrap_or_else(Instant::now)).await;
            self.compose(&mut ledger).await?;
        }
    }

    async fn save(&self, ledger: &Ledger) -> Result<(), Error> {
        let (digest, ledger) = (self.channel.digest(), ledger.clone());
        let save = move |engine: &mut Engine, _| Ok(engine.store().save_channel(&digest, &ledger)?);
        self.api.server.write(save, |_, ()| Ok(())).await
    }

    async fn insist(&self, message: &Message) {
        let (began, mut backoff, mut refusals) = (Instant::now(), Backoff::new(), 0);
        let tell = |trouble: String| {
            let trouble = format!("{}: {trouble}", self.channel.label());
            self.api.troubles.send_modify(|all| {
                if all.insert(self.channel.digest(), trouble.clone()).as_ref() != Some(&trouble) {
                    tracing::warn!("{trouble}");
                }
            });
        };
        while let Err((problem, may_pass)) = deliver(&self.channel.target, message).await {
            refusals += u32::from(!may_pass);
            if refusals == TRIES || began.elapsed() > PATIENCE {
                return tell(format!("{problem}, so a message was dropped"));
            }
            tell(format!("{problem}; trying again"));
            backoff.wait().await;
        }
        self.api.troubles.send_modify(|all| drop(all.remove(&self.channel.digest())));
    }

    async fn compose(&self, ledger: &mut Ledger) -> Result<(), Error> {
        let spent = self.rested_at.saturating_duration_since(Instant::now()).as_millis().div_ceil(INTERVAL.as_millis());
        let room = (BURST as usize).saturating_sub(spent.try_into().unwrap_or(usize::MAX)).max(1);
        let mut news = News::default();
        let sweeps = loop {
            if let Some(sweeps) = self.gather(ledger, &mut news, room).await? {
                break sweeps;
            }
        };
        let queue_empty = news.queue_empty.take();
        for item in news.into_items(room) {
            let message = match item {
                Item::One(event) => self.write(&event, ledger).await?,
                Item::Many(first, heap) => Message::of_many(self.write(&first, ledger).await?, first.kind, heap),
            };
            ledger.outbox.push_back(message);
        }
        let is_over =
            |first: &JobId| sweeps.get(first).is_none_or(|it| it.states.keys().all(|state| state.is_finished()));
        for (first, heap) in ledger.sweeps.extract_if(.., |first, _| is_over(first)).filter(|(_, it)| it.has_untold()) {
            ledger.outbox.extend(sweeps.get(&first).map(|sweep| Message::of_sweep(sweep, heap)));
        }
        ledger.outbox.extend(queue_empty.as_ref().map(Message::bare));
        Ok(())
    }

    /// Takes in a page of events. After the last, it gives the large sweeps as they stood just then.
    async fn gather(
        &self,
        ledger: &mut Ledger,
        news: &mut News,
        room: usize,
    ) -> Result<Option<BTreeMap<JobId, SweepSummary>>, Error> {
        let (after, mut firsts) = (ledger.after, ledger.sweeps.keys().copied().collect::<BTreeSet<_>>());
        let read = move |engine: &Engine| {
            let bursts = engine.store().events_after(after)?;
            firsts.extend(bursts.iter().filter_map(|burst| burst.first.sweep));
            let sweeps = firsts.into_iter().filter_map(|first| engine.store().sweep(first).transpose());
            let sweeps = sweeps.map(|sweep| sweep.map(|it| (it.first, it))).collect::<Result<BTreeMap<_, _>, _>>()?;
            Ok((bursts, sweeps, engine.last_event()))
        };
        let (bursts, sweeps, last) = self.api.server.read(read).await?;
        if let Some(missed @ 1..) = bursts.first().map(|burst| burst.first.id - after - 1) {
            tracing::warn!("{} has missed {missed} events, which are no longer kept", self.channel.label());
        }
        for burst in bursts.iter().filter(|burst| self.channel.wants(&burst.first)) {
            news.take_in(ledger, burst, burst.first.sweep.is_some_and(|first| sweeps.contains_key(&first)), room);
        }
        ledger.after = bursts.last().map_or(last, trainyard_model::event::Burst::last_id);
        Ok((ledger.after == last).then_some(sweeps))
    }

    async fn write(&self, event: &Event, ledger: &Ledger) -> Result<Message, Error> {
        let id = event.job;
        let job = match self.api.server.read(move |engine| engine.job(id, &Caller::local("", Role::Viewer))).await {
            Err(Error::NotFound(_)) => return Ok(Message::bare(event)),
            job => job?,
        };
        let attempts = job.attempts.iter().map(|it| it.id).filter(|_| event.kind != Kind::Started).collect();
        let metrics = self.api.with_catalogue(attempts, |catalogue| catalogue.summaries()).await.unwrap_or_default();
        let mut message = Message::of_job(event, job, metrics.into_iter().map(|it| (it.name, it.last)).collect());
        if event.sweep.is_some_and(|first| ledger.sweeps.contains_key(&first)) {
            message.text = format!(
                "{}\nof its sweep, the first {TOLD_OF_A_SWEEP} are told, and the rest at its end",
                message.text
            );
        }
        Ok(message)
    }
}
