//! The link to a server on another host. All connections go outward.

mod upload;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::process::ChildStdout;
use tokio::sync::{Notify, Semaphore};
use trainyard_client::{Client, Error};
use trainyard_model::errand::ErrandId;
use trainyard_model::json_size;
use trainyard_model::sync::{AttemptReport, Envelope, Orders, Report, Revision, Stamp};
use trainyard_supervisor::process::Identity;
use upload::Uploads;

use crate::{Link, WorkDir};

/// In bytes: half of what the server takes of a report.
const ACCOUNTS_AT_ONCE: usize = 16 << 20;

#[derive(Clone)]
pub struct Remote(Arc<Shared>);

struct Shared {
    client: Client,
    run: u32,
    began: u64,
    sequence: AtomicU64,
    /// One report is being held and one is on its way. While the link is down, the rest wait here and are replaced.
    in_flight: Arc<Semaphore>,
    /// The answer that has yet to be heeded, and the lowest sequence number that may replace it.
    inbox: Mutex<(Option<Result<Orders, Error>>, u64)>,
    answered: Notify,
    uploads: Uploads,
    /// The last thing that was wrong, so that it is said once.
    trouble: Mutex<Option<String>>,
    removed: AtomicBool,
}

impl Remote {
    pub fn new(client: Client, work_dir: WorkDir) -> io::Result<Self> {
        let run = getrandom::u32().map_err(|error| io::Error::other(error.to_string()))?;
        let began = Identity::own()?.start_time;
        let (uploads, in_flight) = (Uploads::new(client.clone(), work_dir), Semaphore::new(2).into());
        let (sequence, inbox, answered, trouble, removed) = Default::default();
        Ok(Self(Shared { client, run, began, sequence, in_flight, inbox, answered, uploads, trouble, removed }.into()))
    }

    /// In a task of its own: dropping the request would close its connection, which tells the server that we are gone.
    async fn send(&self, report: Report) {
        let permit = Arc::clone(&self.0.in_flight).acquire_owned().await;
        let stamp =
            Stamp { run: self.0.run, began: self.0.began, sequence: self.0.sequence.fetch_add(1, Ordering::Relaxed) };
        let shared = Arc::clone(&self.0);
        tokio::spawn(async move {
            let answer = shared.client.sync(&Envelope { stamp, report }).await;
            drop(permit);
            let is_empty = answer.as_ref().is_ok_and(|orders| orders.revision == Revision::default());
            let mut inbox = shared.inbox.lock().unwrap_or_else(PoisonError::into_inner);
            if !is_empty && stamp.sequence >= inbox.1 {
                *inbox = (Some(answer), stamp.sequence + 1);
                shared.answered.notify_one();
            }
        });
    }

    /// To any report, if it is the newest so far. On a busy node with a slow link, the latest report never gets one.
    async fn answer(&self) -> Result<Orders, Error> {
        loop {
            if let Some(answer) = self.0.inbox.lock().unwrap_or_else(PoisonError::into_inner).0.take() {
                return answer;
            }
            self.0.answered.notified().await;
        }
    }

    fn note(&self, answer: &Result<Orders, Error>) {
        let now = answer.as_ref().err().map(ToString::to_string);
        let before =
            std::mem::replace(&mut *self.0.trouble.lock().unwrap_or_else(PoisonError::into_inner), now.clone());
        match now {
            _ if now == before => {}
            Some(trouble) => tracing::warn!("{trouble}; jobs go on, and the agent keeps trying"),
            None => tracing::info!("the server answers again"),
        }
        let Ok(orders) = answer else { return };
        self.0.uploads.note_epoch(orders.revision.epoch);
        match (self.0.removed.swap(orders.removed, Ordering::Relaxed), orders.removed) {
            (false, true) => tracing::warn!("an admin has removed this node; restarting its agent brings it back"),
            (true, false) => tracing::info!("an admin has resumed this node"),
            _ => {}
        }
    }
}

/// After an outage, many attempts may have ended. The server settles the first, and the next report has further ones.
fn hold_back_accounts(attempts: &mut [AttemptReport]) {
    let mut bytes = 0;
    for attempt in attempts {
        if bytes >= ACCOUNTS_AT_ONCE {
            attempt.account = None;
        }
        bytes += attempt.account.as_ref().map_or(0, json_size);
    }
}

impl Link for Remote {
    async fn sync(&self, report: Report) -> io::Result<Option<Orders>> {
        let answer = loop {
            let (mut report, mut progress) = self.0.uploads.keep_up_with(report.clone());
            hold_back_accounts(&mut report.attempts);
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
            Err(error) if matches!(error.kind(), Some("unauthorized" | "forbidden")) => Err(io::Error::other(error)),
            answer => {
                self.note(&answer);
                Ok(answer.ok())
            }
        }
    }

    fn client(&self) -> Client {
        self.0.client.clone()
    }

    async fn deliver(&self, errand: ErrandId, result: ChildStdout) {
        // The client asks again for what it has not got.
        let _ = self.0.client.deliver(errand, result).await;
    }
}

#[cfg(test)]
mod tests {
    use trainyard_model::AttemptId;
    use trainyard_model::api::MAX_AGENT_REQUEST;
    use trainyard_model::artifact::Artifact;
    use trainyard_model::reading::Account;

    use super::*;

    #[test]
    fn more_accounts_than_the_server_takes_at_once_wait_for_the_next_report() {
        let path = "x".repeat(4000).into();
        let output = Artifact { path, size: 1, sha256: None, expected: true, executable: false };
        let account = Box::new(Account { outputs: vec![output; 100], ..Account::default() });
        let ended = |id| AttemptReport { account: Some(account.clone()), ..AttemptReport::new(AttemptId(id)) };
        let mut attempts: Vec<_> = (0..100).map(ended).collect();
        assert!(json_size(&attempts) as u64 > MAX_AGENT_REQUEST.0);
        hold_back_accounts(&mut attempts);
        assert!((json_size(&attempts) as u64) < MAX_AGENT_REQUEST.0);
        assert!(attempts[0].account.is_some());
    }
}
