//! The link to a server on another host. All connections go outward.

mod upload;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::process::ChildStdout;
use tokio::sync::Semaphore;
use trainyard_client::{Client, Error};
use trainyard_model::errand::ErrandId;
use trainyard_model::sync::{Envelope, Orders, Report, Stamp};
use upload::Uploads;

use crate::{Link, WorkDir};

#[derive(Clone)]
pub struct Remote(Arc<Shared>);

struct Shared {
    client: Client,
    run: u32,
    sequence: AtomicU64,
    /// One report is being held and one is on its way. While the link is down, the rest wait here and are replaced.
    in_flight: Arc<Semaphore>,
    uploads: Uploads,
    /// The last thing that was wrong, so that it is said once.
    trouble: Mutex<Option<String>>,
    removed: AtomicBool,
}

impl Remote {
    pub fn new(client: Client, work_dir: WorkDir) -> io::Result<Self> {
        let run = getrandom::u32().map_err(|error| io::Error::other(error.to_string()))?;
        let (uploads, in_flight) = (Uploads::new(client.clone(), work_dir), Semaphore::new(2).into());
        let (sequence, trouble, removed) = Default::default();
        Ok(Self(Shared { client, run, sequence, in_flight, uploads, trouble, removed }.into()))
    }

    /// In a task of its own: dropping the request would close its connection, which tells the server that we are gone.
    async fn exchange(&self, report: Report) -> Result<Orders, Error> {
        let permit = Arc::clone(&self.0.in_flight).acquire_owned().await;
        let stamp = Stamp { run: self.0.run, sequence: self.0.sequence.fetch_add(1, Ordering::Relaxed) };
        let client = self.0.client.clone();
        let request = tokio::spawn(async move {
            let _permit = permit;
            client.sync(&Envelope { stamp, report }).await
        });
        request.await.unwrap_or(Err(Error::Interrupted))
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
        if answer.as_ref().is_ok_and(|orders| !self.0.removed.swap(orders.removed, Ordering::Relaxed) && orders.removed)
        {
            tracing::warn!("an admin has removed this node; it joins again when its agent is restarted");
        }
    }
}

impl Link for Remote {
    async fn sync(&self, report: Report) -> io::Result<Option<Orders>> {
        let answer = loop {
            let (report, mut progress) = self.0.uploads.keep_up_with(report.clone());
            tokio::select! {
                answer = self.exchange(report) => break answer,
                _ = progress.changed() => {}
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

    async fn deliver(&self, errand: ErrandId, result: ChildStdout) {
        // The client asks again for what it has not got.
        let _ = self.0.client.deliver(errand, result).await;
    }
}
