//! The loop of one channel: collect what has happened, write the messages, save them, and deliver them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use trainyard_model::JobId;
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{Detail, SweepQuery};
use trainyard_model::event::{Event, EventKind, EventRun};

use super::batching::{ChannelState, EARLY_MESSAGES_PER_SWEEP, EventBatch, PlannedMessage, has_held_back_events};
use super::delivery::deliver;
use super::message::Message;
use super::rate_limit::RateLimit;
use super::summary::message_id;
use super::{Channel, NotifyContext};
use crate::Error;
use crate::engine::{EngineView, views};
use crate::outbound::{Backoff, SendError};
use crate::service::sweeps;

/// A sender waits this long after an event, so that what happens together is told together.
const NOTIFY_DEBOUNCE: Duration = Duration::from_millis(300);
/// A message is dropped when its target has been away for this long, or has refused it this many times.
const MAX_DELIVERY_TIME: Duration = Duration::from_hours(24);
const MAX_REFUSALS: u32 = 5;
/// Each round has room for the ends of this many sweeps, so that a flood of their jobs cannot hold back their winners.
const MIN_SWEEP_MESSAGES: usize = 3;

/// The sweeps whose end may get a message, by their first job.
type SweepStatuses = BTreeMap<JobId, SweepStatus>;

struct ChannelSender {
    context: Arc<NotifyContext>,
    channel: Channel,
    rate_limit: RateLimit,
}

/// A channel that has no stored state begins after the event `since`.
pub(super) async fn run(context: Arc<NotifyContext>, channel: Channel, since: u64) -> Infallible {
    let mut sender = ChannelSender { context, channel, rate_limit: RateLimit::new(Instant::now()) };
    let mut backoff = Backoff::new();
    loop {
        // The database is away or full. What was saved last is still true, so the sender begins again from that.
        let Err(error) = sender.follow_events(since).await;
        tracing::debug!("{} pauses: {error}", sender.channel.label());
        backoff.wait().await;
    }
}

impl ChannelSender {
    async fn follow_events(&mut self, since: u64) -> Result<Infallible, Error> {
        let digest = self.channel.digest();
        let stored = self.context.server.read_store(move |store| store.channel(&digest)).await?;
        let mut state = stored.unwrap_or(ChannelState { after: since, ..ChannelState::default() });
        // A sweep may have ended whose message has found no room yet.
        let mut has_backlog = !state.followed_sweeps().is_empty();
        loop {
            self.save(&state).await?;
            if let Some(message) = state.outbox.pop_front() {
                self.deliver_with_retries(&message).await;
                self.rate_limit.count_message(Instant::now());
                continue;
            }
            if !has_backlog {
                self.context.server.feed().wait_for_event_after(state.after).await;
            }
            sleep(NOTIFY_DEBOUNCE.max(self.rate_limit.pause(Instant::now()))).await;
            has_backlog = self.fill_outbox(&mut state).await?;
        }
    }

    async fn save(&self, state: &ChannelState) -> Result<(), Error> {
        let digest = self.channel.digest();
        let state = state.clone();
        self.context.server.write_store(move |store| store.save_channel(&digest, &state)).await
    }

    async fn deliver_with_retries(&self, message: &Message) {
        let began = Instant::now();
        let mut backoff = Backoff::new();
        let mut refusals = 0;
        while let Some(channel) = self.channel_as_configured()
            && let Err(error) = deliver(&channel.target, message).await
        {
            if matches!(error, SendError::Refused(..) | SendError::NotPossible(_)) {
                refusals += 1;
            }
            if refusals == MAX_REFUSALS || began.elapsed() > MAX_DELIVERY_TIME {
                return self.report_problem(&format!("{error}, so a message was dropped"));
            }
            self.report_problem(&format!("{error}; trying again"));
            if let SendError::Throttled(pause) = error {
                sleep(pause).await;
            }
            backoff.wait().await;
        }
        self.context.problems.send_modify(|problems| {
            problems.remove(&self.channel.digest());
        });
    }

    /// Returns the channel as the config has it now, with a token that may have been corrected, or `None` if it has
    /// left the config.
    fn channel_as_configured(&self) -> Option<Channel> {
        match (self.context.channels)() {
            Ok(channels) => channels.into_iter().find(|channel| channel.digest() == self.channel.digest()),
            Err(_) => Some(self.channel.clone()),
        }
    }

    /// Shows the problem in the daemon's status, and logs it unless it is the same as the last.
    fn report_problem(&self, problem: &str) {
        let problem = format!("{}: {problem}", self.channel.label());
        self.context.problems.send_modify(|problems| {
            if problems.insert(self.channel.digest(), problem.clone()).as_ref() != Some(&problem) {
                tracing::warn!("{problem}");
            }
        });
    }

    /// Writes the messages for all new events. Returns whether the rate limit has left a finished sweep unreported.
    async fn fill_outbox(&self, state: &mut ChannelState) -> Result<bool, Error> {
        let room = self.rate_limit.room(Instant::now()).max(1);
        let mut batch = EventBatch::new(room);
        let sweeps = self.collect_events(state, &mut batch).await?;
        let queue_empty = batch.queue_empty.take();
        for planned in batch.plan() {
            let message = match planned {
                PlannedMessage::Single(event) => self.write_message(&event, state).await?,
                PlannedMessage::Summary { first, all } => {
                    Message::for_many(self.write_message(&first, state).await?, first.kind, all)
                }
            };
            state.outbox.push_back(message);
        }

        // A sweep that is not among `sweeps` has been pruned.
        let is_over = |first: &JobId| sweeps.get(first).is_none_or(|sweep| sweep.is_over);
        let ChannelState { sweeps: large_sweeps, awaited_winners, .. } = state;
        large_sweeps.retain(|first, events| {
            !is_over(first) || has_held_back_events(events) || awaited_winners.contains_key(first)
        });
        let room_left = room.saturating_sub(state.outbox.len()).max(MIN_SWEEP_MESSAGES);
        for first in state.followed_sweeps().into_iter().filter(is_over).take(room_left) {
            let message = self.write_sweep_message(first, state).await?;
            state.outbox.extend(message);
        }
        if let Some(event) = queue_empty {
            state.outbox.push_back(Message::without_details(&event));
        }
        Ok(state.followed_sweeps().iter().any(is_over))
    }

    /// Takes in all new events, a page at a time. Returns the sweeps as they stood right after the last event.
    async fn collect_events(&self, state: &mut ChannelState, batch: &mut EventBatch) -> Result<SweepStatuses, Error> {
        loop {
            let after = state.after;
            let known_sweeps = state.followed_sweeps();
            let page = self.context.server.read(move |view| EventPage::read(view, after, known_sweeps)).await?;
            if let Some(missed @ 1..) = page.event_runs.first().map(|event_run| event_run.first.id - after - 1) {
                tracing::warn!("{} has missed {missed} events, which are no longer kept", self.channel.label());
            }
            for event_run in &page.event_runs {
                self.take_in(event_run, &page.sweeps, state, batch);
            }
            state.after = page.event_runs.last().map_or(page.last_event, EventRun::last_id);
            if state.after == page.last_event {
                return Ok(page.sweeps);
            }
        }
    }

    fn take_in(&self, event_run: &EventRun, sweeps: &SweepStatuses, state: &mut ChannelState, batch: &mut EventBatch) {
        let event = &event_run.first;
        let first = event.sweep.filter(|_| event.kind != EventKind::QueueEmpty);
        let sweep = first.and_then(|first| Some((first, *sweeps.get(&first)?)));
        if let Some((first, status)) = sweep
            && status.has_goal
            && self.channel.wants_winners(&event.owner)
            // A sweep that is cancelled before any of its jobs has run has nothing to tell.
            && event.attempt > 0
            && event.state.is_finished()
        {
            state.awaited_winners.insert(first, message_id(event));
        }
        if self.channel.wants(event) {
            let large_sweep = sweep.filter(|(_, status)| status.is_large);
            batch.add(event_run, large_sweep.map(|(first, _)| state.sweeps.entry(first).or_default()));
        }
    }

    /// Takes a sweep that has ended out of `state`. Returns its message, unless it has been pruned.
    async fn write_sweep_message(&self, first: JobId, state: &mut ChannelState) -> Result<Option<Message>, Error> {
        let mut events = state.sweeps.remove(&first).unwrap_or_default();
        if let Some(last) = state.awaited_winners.remove(&first) {
            events.last = last;
        }
        let only_the_leader = SweepQuery { limit: Some(1) };
        match sweeps::report(&self.context.server, first, only_the_leader, Caller::local("", Role::Viewer)).await {
            Err(Error::NotFound(_)) => Ok(None),
            report => Ok(Some(Message::for_sweep(&report?, events))),
        }
    }

    async fn write_message(&self, event: &Event, state: &ChannelState) -> Result<Message, Error> {
        let NotifyContext { server, logs, .. } = &*self.context;
        let id = event.job;
        let viewer = Caller::local("", Role::Viewer);
        let job = match server.read(move |view| views::job(view, id, &viewer, Detail::Whole)).await {
            Err(Error::NotFound(_)) => return Ok(Message::without_details(event)),
            job => job?,
        };
        let mut metrics = BTreeMap::new();
        if event.kind != EventKind::Started {
            // The job may be an attempt further on than the event.
            let so_far = job.attempts.iter().filter(|attempt| attempt.attempt <= event.attempt);
            let attempts: Vec<_> = so_far.map(|attempt| attempt.id).collect();
            match logs.with_series(attempts, |index| index.summaries()).await {
                Ok(all) => metrics.extend(all.into_iter().map(|series| (series.name, series.last))),
                Err(error) => tracing::debug!(job = %id, "a message goes without its metrics: {error}"),
            }
        }
        let mut message = Message::for_job(event, job, metrics);
        if event.sweep.is_some_and(|first| state.sweeps.contains_key(&first)) {
            message.text = format!(
                "{}\nof its sweep, the first {EARLY_MESSAGES_PER_SWEEP} are told, and the rest at its end",
                message.text
            );
        }
        Ok(message)
    }
}

/// Some events and the sweeps that they may concern, as they were at one moment.
struct EventPage {
    event_runs: Vec<EventRun>,
    sweeps: SweepStatuses,
    /// The last event of all, which may lie beyond this page.
    last_event: u64,
}

impl EventPage {
    fn read(view: EngineView<'_>, after: u64, mut sweep_ids: BTreeSet<JobId>) -> Result<Self, Error> {
        let event_runs = view.store().events_after(after)?;
        sweep_ids.extend(event_runs.iter().filter_map(|event_run| event_run.first.sweep));
        let mut sweeps = SweepStatuses::new();
        for first in sweep_ids {
            sweeps.extend(SweepStatus::read(view, first)?.map(|status| (first, status)));
        }
        Ok(Self { event_runs, sweeps, last_event: view.last_event() })
    }
}

#[derive(Clone, Copy)]
struct SweepStatus {
    is_large: bool,
    has_goal: bool,
    is_over: bool,
}

impl SweepStatus {
    /// Returns `None` for a sweep that has been pruned, and for a small one without a goal.
    fn read(view: EngineView<'_>, first: JobId) -> Result<Option<Self>, Error> {
        let store = view.store();
        if let Some(summary) = store.sweep(first)? {
            let is_over = summary.states.keys().all(|state| state.is_finished());
            return Ok(Some(Self { is_large: true, has_goal: summary.goal.is_some(), is_over }));
        }
        let Some(job) = store.member_of_sweep(first)? else { return Ok(None) };
        if store.outline(job.batch)?.goal.is_none() {
            return Ok(None);
        }
        let is_over = store.dependency_status((first, job.batch.last))?.unfinished == 0;
        Ok(Some(Self { is_large: false, has_goal: true, is_over }))
    }
}
