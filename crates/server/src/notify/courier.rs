//! The life of one channel: gather what has happened, write the messages, keep them, and deliver them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use trainyard_model::JobId;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::SweepSummary;
use trainyard_model::event::{Event, Kind};

use super::Channel;
use super::budget::Budget;
use super::delivery::deliver;
use super::ledger::{Item, Ledger, News, TOLD_OF_A_SWEEP};
use super::message::Message;
use crate::engine::Engine;
use crate::outbound::{Backoff, Setback};
use crate::{Api, Error};

/// For what happens together to be told together.
const GATHERING: Duration = Duration::from_millis(300);
/// A target that is away is tried for so long, and one that refuses so often.
const PATIENCE: Duration = Duration::from_hours(24);
const TRIES: u32 = 5;

struct Courier {
    api: Arc<Api>,
    channel: Channel,
    budget: Budget,
}

/// A channel that is new begins after the event `since`.
pub(super) async fn run(api: Arc<Api>, channel: Channel, since: u64) -> Infallible {
    let (mut courier, mut backoff) = (Courier { api, channel, budget: Budget(Instant::now()) }, Backoff::new());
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
        // A sweep may have ended whose message has found no room yet.
        let mut has_more = !ledger.sweeps.is_empty();
        loop {
            self.save(&ledger).await?;
            if let Some(message) = ledger.outbox.pop_front() {
                self.insist(&message).await;
                self.budget.spend(Instant::now());
                continue;
            }
            if !has_more {
                self.api.server.feed.beyond(ledger.after).await;
            }
            sleep(GATHERING.max(self.budget.pause(Instant::now()))).await;
            has_more = self.compose(&mut ledger).await?;
        }
    }

    /// As the config has it now, with a token that may have been mended. Nothing if it has been taken out.
    fn current(&self) -> Option<Channel> {
        let find = |channels: Vec<Channel>| channels.into_iter().find(|it| it.digest() == self.channel.digest());
        (self.api.settings)().and_then(|settings| settings.channels).map_or_else(|_| Some(self.channel.clone()), find)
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
        while let Some(channel) = self.current()
            && let Err(problem) = deliver(&channel.target, message).await
        {
            refusals += u32::from(matches!(problem, Setback::Refused(..) | Setback::Unready(_)));
            if refusals == TRIES || began.elapsed() > PATIENCE {
                return tell(format!("{problem}, so a message was dropped"));
            }
            tell(format!("{problem}; trying again"));
            if let Setback::Throttled(pause) = problem {
                sleep(pause).await;
            }
            backoff.wait().await;
        }
        self.api.troubles.send_modify(|all| drop(all.remove(&self.channel.digest())));
    }

    /// Says whether it has left something for want of room.
    async fn compose(&self, ledger: &mut Ledger) -> Result<bool, Error> {
        let room = self.budget.room(Instant::now()).max(1);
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
        ledger.sweeps.retain(|first, heap| !is_over(first) || heap.has_untold());
        for (first, heap) in
            ledger.sweeps.extract_if(.., |first, _| is_over(first)).take(room.saturating_sub(ledger.outbox.len()))
        {
            ledger.outbox.extend(sweeps.get(&first).map(|sweep| Message::of_sweep(sweep, heap)));
        }
        ledger.outbox.extend(queue_empty.as_ref().map(Message::bare));
        Ok(ledger.sweeps.keys().any(is_over))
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
