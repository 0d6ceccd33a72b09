//! The link to a server on another host. All connections go outward, and stay open.
//!
//! The server answers a held report after 10 seconds, or when the next one comes, and that prompts another: this is the
//! heartbeat. A report is numbered, since the next may overtake it. The agent takes any answer that is the newest so
//! far, because on a slow link a busy node's latest report never gets one.

mod upload;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::process::ChildStdout;
use tokio::sync::{Notify, Semaphore};
use trainyard_client::{Client, Error};
use trainyard_model::api::ApiErrorKind;
use trainyard_model::json_size;
use trainyard_model::node_task::NodeTaskId;
use trainyard_model::sync::{AttemptReport, Envelope, Orders, Report, Revision, Stamp};
use trainyard_supervisor::process::ProcessIdentity;
use upload::Uploads;

use crate::error::AgentError;
use crate::link::ServerLink;
use crate::work_dir::WorkDir;

/// This is half of what the server takes of a report.
const MAX_FINAL_REPORT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Remote(Arc<RemoteState>);

struct RemoteState {
    client: Client,
    run: u32,
    start_ticks: u64,
    sequence: AtomicU64,
    /// One report is being held and one is on its way. While the link is down, the rest wait here and are replaced.
    in_flight: Arc<Semaphore>,
    inbox: Mutex<AnswerSlot>,
    answered: Notify,
    uploads: Uploads,
    /// This is kept so that each error is logged once.
    last_error: Mutex<Option<String>>,
    removed: AtomicBool,
}

#[derive(Default)]
struct AnswerSlot {
    /// The newest answer, until the agent takes it.
    answer: Option<Result<Orders, Error>>,
    /// The lowest number of a report whose answer is still wanted.
    next_sequence: u64,
}

impl Remote {
    pub fn new(client: Client, work_dir: WorkDir) -> Result<Self, AgentError> {
        Ok(Self(Arc::new(RemoteState {
            run: getrandom::u32().map_err(AgentError::NoRandomness)?,
            start_ticks: ProcessIdentity::own().map_err(AgentError::Startup)?.start_time,
            sequence: AtomicU64::new(0),
            in_flight: Arc::new(Semaphore::new(2)),
            inbox: Mutex::default(),
            answered: Notify::new(),
            uploads: Uploads::new(client.clone(), work_dir),
            client,
            last_error: Mutex::default(),
            removed: AtomicBool::new(false),
        })))
    }

    /// The request has a task of its own. Dropping it would close its connection, which tells the server we are gone.
    async fn send(&self, report: Report) {
        let permit = Arc::clone(&self.0.in_flight).acquire_owned().await;
        let stamp = Stamp {
            run: self.0.run,
            start_ticks: self.0.start_ticks,
            sequence: self.0.sequence.fetch_add(1, Ordering::Relaxed),
        };
        let shared = Arc::clone(&self.0);
        tokio::spawn(async move {
            let answer = shared.client.sync(&Envelope { stamp, report }).await;
            drop(permit);
            let is_empty = answer.as_ref().is_ok_and(|orders| orders.revision == Revision::default());
            let mut inbox = shared.inbox.lock().unwrap_or_else(PoisonError::into_inner);
            if !is_empty && stamp.sequence >= inbox.next_sequence {
                *inbox = AnswerSlot { answer: Some(answer), next_sequence: stamp.sequence + 1 };
                shared.answered.notify_one();
            }
        });
    }

    /// Waits for the answer to any report, if it is the newest so far.
    async fn answer(&self) -> Result<Orders, Error> {
        loop {
            if let Some(answer) = self.0.inbox.lock().unwrap_or_else(PoisonError::into_inner).answer.take() {
                return answer;
            }
            self.0.answered.notified().await;
        }
    }

    fn on_answer(&self, answer: &Result<Orders, Error>) {
        let now = answer.as_ref().err().map(ToString::to_string);
        let before =
            std::mem::replace(&mut *self.0.last_error.lock().unwrap_or_else(PoisonError::into_inner), now.clone());
        match now {
            _ if now == before => {}
            Some(problem) => tracing::warn!("{problem}; jobs go on, and the agent keeps trying"),
            None => tracing::info!("the server answers again"),
        }
        let Ok(orders) = answer else { return };
        self.0.uploads.set_epoch(orders.revision.epoch);
        match (self.0.removed.swap(orders.removed, Ordering::Relaxed), orders.removed) {
            (false, true) => tracing::warn!("an admin has removed this node; restarting its agent brings it back"),
            (true, false) => tracing::info!("an admin has resumed this node"),
            _ => {}
        }
    }
}

/// After an outage, many attempts may have ended. The server settles the first, and the next report has further ones.
fn hold_back_final_reports(attempts: &mut [AttemptReport]) {
    let mut bytes = 0;
    for attempt in attempts {
        if bytes >= MAX_FINAL_REPORT_BYTES {
            attempt.final_report = None;
        }
        bytes += attempt.final_report.as_ref().map_or(0, json_size);
    }
}

impl ServerLink for Remote {
    async fn sync(&self, report: Report) -> Result<Option<Orders>, AgentError> {
        let answer = loop {
            let (mut report, mut progress) = self.0.uploads.keep_up_with(report.clone());
            hold_back_final_reports(&mut report.attempts);
            let until_outdated = async {
                self.send(report).await;
                progress.changed().await
            };
            tokio::select! {
                biased;
                answer = self.answer() => break answer,
                _ = until_outdated => {}
            }
        };
        match answer {
            Err(error) if matches!(error.kind(), Some(ApiErrorKind::Unauthorized | ApiErrorKind::Forbidden)) => {
                Err(AgentError::Rejected(error.into()))
            }
            answer => {
                self.on_answer(&answer);
                Ok(answer.ok())
            }
        }
    }

    fn client(&self) -> Client {
        self.0.client.clone()
    }

    async fn deliver_task_result(&self, node_task: NodeTaskId, result: ChildStdout) {
        // The client asks again for what it has not got.
        if let Err(error) = self.0.client.deliver_task_result(node_task, result).await {
            tracing::debug!("cannot deliver the result of a node task: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use trainyard_model::AttemptId;
    use trainyard_model::api::MAX_AGENT_REQUEST;
    use trainyard_model::artifact::Artifact;
    use trainyard_model::reading::FinalReport;

    use super::*;

    #[test]
    fn more_final_reports_than_the_server_takes_at_once_wait_for_the_next_sync() {
        let path = "x".repeat(4000).into();
        let output = Artifact { path, size: 1, sha256: None, expected: true, executable: false };
        let final_report = Box::new(FinalReport { outputs: vec![output; 100], ..FinalReport::default() });
        let ended =
            |id| AttemptReport { final_report: Some(final_report.clone()), ..AttemptReport::new(AttemptId(id)) };
        let mut attempts: Vec<_> = (0..100).map(ended).collect();
        assert!(json_size(&attempts) as u64 > MAX_AGENT_REQUEST.0);
        hold_back_final_reports(&mut attempts);
        assert!((json_size(&attempts) as u64) < MAX_AGENT_REQUEST.0);
        assert!(attempts[0].final_report.is_some());
    }
}
