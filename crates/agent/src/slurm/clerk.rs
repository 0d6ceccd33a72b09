//! All that is asked of Slurm, one command at a time, and no more often than a busy controller can bear.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use trainyard_model::spec::Table;
use trainyard_model::{AttemptId, Warning, WarningKind};

use super::case::Case;
use super::refusal::Refusal;
use super::request::Request;
use super::status::Row;
use super::{Desk, commands, script};
use crate::Event;

/// The pause between two polls is a quarter of the time since anything happened, within these bounds.
const POLLS: (Duration, Duration) = (Duration::from_secs(5), Duration::from_mins(1));
/// The pause after a refusal doubles from the first to the last of these.
const BACKOFF: (Duration, Duration) = (Duration::from_secs(5), Duration::from_mins(1));
/// After so many in a row, a refusal that we do not understand is taken as final, unless Slurm has taken its like.
const MAX_UNCLEAR: u32 = 4;
/// For so long a final refusal goes for all jobs with the same needs, so that a sweep asks once.
const FINAL_FOR: Duration = Duration::from_secs(5);
/// For so long an error of `sacct` holds up the jobs that it might explain.
const SACCT_PATIENCE: Duration = Duration::from_mins(5);

pub(super) struct Clerk<'a> {
    desk: &'a Desk,
    polled_at: Option<Instant>,
    /// By the needs that were refused. A full partition does not hold up the jobs for another.
    setbacks: HashMap<Vec<String>, Setback>,
    /// By the command that is failing.
    troubles: BTreeMap<WarningKind, String>,
    has_accounting: bool,
    sacct_fails_since: Option<Instant>,
}

struct Setback {
    message: String,
    refusal: Refusal,
    count: u32,
    until: Instant,
}

impl<'a> Clerk<'a> {
    pub(super) fn new(desk: &'a Desk) -> Self {
        Self {
            desk,
            polled_at: None,
            setbacks: HashMap::new(),
            troubles: BTreeMap::new(),
            has_accounting: true,
            sacct_fails_since: None,
        }
    }

    pub(super) async fn work(mut self) {
        loop {
            let (poll, submit, now) = (self.next_poll(), self.next_submit(), Instant::now());
            if poll.is_some_and(|at| at <= now) {
                self.poll().await;
            } else if let Some((_, id, request)) = submit.as_ref().filter(|(at, ..)| at.is_none()) {
                self.submit(*id, request).await;
            } else if let Some(next) = poll.into_iter().chain(submit.and_then(|(at, ..)| at)).min() {
                let _ = tokio::time::timeout_at(next.into(), self.desk.news.notified()).await;
            } else {
                self.setbacks.retain(|_, setback| setback.refusal == Refusal::Final && now < setback.until);
                self.note(WarningKind::ExternalQueue, None);
                self.desk.news.notified().await;
            }
        }
    }

    /// None while Slurm has no job of ours.
    fn next_poll(&self) -> Option<Instant> {
        let cases = self.desk.cases.borrow();
        let news_at = cases.values().filter(|case| case.may_be_in_slurm()).map(Case::news_at).max()?;
        let pause = |last: Instant| last + (last.saturating_duration_since(news_at) / 4).clamp(POLLS.0, POLLS.1);
        Some(self.polled_at.map_or(news_at, pause))
    }

    /// With the time until which it has to wait, if any.
    fn next_submit(&self) -> Option<(Option<Instant>, AttemptId, Request)> {
        let (now, cases) = (Instant::now(), self.desk.cases.borrow());
        let wait = |request: &Request| {
            let setback = self.setbacks.get(&request.needs).filter(|it| now < it.until && !self.is_final(it, request));
            setback.map(|it| it.until)
        };
        let unsent = cases.iter().filter_map(|(&id, case)| Some((id, case.unsent()?)));
        let (id, request) = unsent.min_by_key(|(_, request)| (wait(request), request.place))?;
        Some((wait(request), id, request.clone()))
    }

    fn is_final(&self, setback: &Setback, request: &Request) -> bool {
        let is_alike = |case: &Case| case.job_id().is_some() && case.has_needs(&request.needs);
        match setback.refusal {
            Refusal::Final => true,
            Refusal::Passing => false,
            Refusal::Unclear => {
                setback.count >= MAX_UNCLEAR && !request.is_sequel && self.desk.those(is_alike).is_empty()
            }
        }
    }

    async fn submit(&mut self, id: AttemptId, request: &Request) {
        let is_known = self.setbacks.get(&request.needs).is_some_and(|it| Instant::now() < it.until);
        if !is_known {
            match self.send(id, request).await {
                Ok(job_id) => {
                    self.setbacks.remove(&request.needs);
                    return self.desk.change(id, |case| case.end_sending(Some(job_id)));
                }
                Err((refusal, message)) => self.set_back(request, refusal, message),
            }
        }
        let setback = &self.setbacks[&request.needs];
        if self.is_final(setback, request) {
            self.desk.change(id, |case| case.refuse(setback.message.clone()));
        } else {
            // Slurm may have taken it all the same, which the next poll shows.
            self.desk.change(id, |case| case.end_sending(None));
            self.desk.change_all(|case| case.note_refusal(&request.needs, &setback.message));
        }
    }

    async fn send(&self, id: AttemptId, request: &Request) -> Result<u32, (Refusal, String)> {
        let (work_dir, options) = (&self.desk.work_dir, request.options());
        let prepare = || {
            let binary = script::provide_binary(&work_dir.root.join("bin"), work_dir.unsettled()? == [id])?;
            let script = script::write(&work_dir.attempt(id), &binary, &options)?;
            let mut noted = Ok(());
            self.desk.change(id, |case| noted = case.begin_sending());
            noted.map(|()| script)
        };
        let cannot_write = |error| (Refusal::Passing, format!("cannot write to {}: {error}", work_dir.root.display()));
        let script = prepare().map_err(cannot_write)?;
        commands::sbatch(&options, &script).await.map_err(|message| (Refusal::of(&message), message))
    }

    fn set_back(&mut self, request: &Request, refusal: Refusal, message: String) {
        let before = self.setbacks.get(&request.needs).filter(|it| it.refusal == refusal).map_or(0, |it| it.count);
        let pause =
            if refusal == Refusal::Final { FINAL_FOR } else { (BACKOFF.0 * (1 << before.min(16))).min(BACKOFF.1) };
        if before == 0 && refusal != Refusal::Final {
            tracing::warn!("{message}; trying again");
        }
        let setback = Setback { message, refusal, count: before + 1, until: Instant::now() + pause };
        self.setbacks.insert(request.needs.clone(), setback);
    }

    /// An error says nothing about any job.
    async fn poll(&mut self) {
        let (asked_at, mut asked) = (Instant::now(), self.desk.those(Case::may_be_in_slurm));
        let answer = commands::squeue(&Table::new()).await;
        self.polled_at = Some(Instant::now());
        self.note(
            WarningKind::ExternalQueue,
            answer.as_ref().err().map(|error| format!("{error}; jobs go on, and keep their state")),
        );
        let Ok(mut rows) = answer else { return self.desk.change_all(|case| case.note_silence(asked_at)) };
        let is_listed = |id: &AttemptId| rows.iter().any(|row| row.attempt == *id);
        let forgotten: Vec<_> = (self.desk.cases.borrow().iter())
            .filter(|(id, case)| !is_listed(id) && case.needs_accounting())
            .filter_map(|(&id, case)| Some((id, case.job_id()?)))
            .collect();
        match self.ask_accounting(&forgotten).await {
            Some(accounted) => rows.extend(accounted),
            None => asked.retain(|id| forgotten.iter().all(|(other, _)| other != id)),
        }

        let mut by_attempt = HashMap::<_, Vec<Row>>::new();
        rows.into_iter().for_each(|row| by_attempt.entry(row.attempt).or_default().push(row));
        let (mut to_stop, mut to_cancel) = (Vec::new(), Vec::new());
        for &id in &asked {
            self.desk.change(id, |case| {
                let was_in_doubt = case.job_id().is_none();
                case.hear(by_attempt.remove(&id).unwrap_or_default(), asked_at);
                self.setbacks.retain(|needs, _| !(was_in_doubt && case.job_id().is_some() && case.has_needs(needs)));
                to_stop.extend(case.to_stop());
                to_cancel.extend(case.to_cancel());
            });
        }
        // Only ids that the controller has just shown to be ours: one that has lost its state gives them out again.
        if !to_cancel.is_empty() && commands::scancel(&to_cancel).await.inspect_err(|it| tracing::warn!("{it}")).is_ok()
        {
            self.desk.change_all(|case| case.note_cancelled(&to_cancel));
        }
        if !to_stop.is_empty() {
            // It fails for a job that has ended meanwhile. For any other, the next poll asks again.
            let _ = commands::ask_to_stop(&to_stop).await;
        }
    }

    /// The rows of the jobs that the controller has forgotten, unless it is worth asking again.
    async fn ask_accounting(&mut self, forgotten: &[(AttemptId, u32)]) -> Option<Vec<Row>> {
        if forgotten.is_empty() || !self.has_accounting {
            return Some(Vec::new());
        }
        let answer = commands::sacct(&forgotten.iter().map(|&(_, job_id)| job_id).collect::<Vec<_>>()).await;
        self.has_accounting = !answer.as_ref().is_err_and(|error| error.contains("disabled"));
        let consequence = "a job that squeue has forgotten is judged by its folder alone";
        self.note(
            WarningKind::ExternalAccounting,
            answer.as_ref().err().map(|error| format!("{error}; {consequence}")),
        );
        self.sacct_fails_since = answer.is_err().then(|| self.sacct_fails_since.unwrap_or_else(Instant::now));
        if self.has_accounting && self.sacct_fails_since.is_some_and(|since| since.elapsed() < SACCT_PATIENCE) {
            return None;
        }
        // Accounting lags, and may go on calling a job running that no controller knows.
        let is_wanted = |row: &Row| row.status.is_over() && forgotten.contains(&(row.attempt, row.job_id));
        Some(answer.unwrap_or_default().into_iter().rev().filter(is_wanted).collect())
    }

    /// A trouble is logged once, and shown for as long as it lasts.
    fn note(&mut self, command: WarningKind, trouble: Option<String>) {
        if self.troubles.get(&command) == trouble.as_ref() {
            return;
        }
        match trouble.inspect(|trouble| tracing::warn!("{trouble}")) {
            Some(trouble) => self.troubles.insert(command, trouble),
            None => self.troubles.remove(&command),
        };
        let warnings = self.troubles.iter().map(|(command, trouble)| Warning::new(command.clone(), trouble)).collect();
        let _ = self.desk.events.send(Event::ClusterWarnings(warnings));
    }
}
