//! Telling the user what a call waits for, when the daemon or server takes a request and does not answer.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::local::lock;
use crate::{Connection, Target};

const FIRST_PROBE_DELAY: Duration = Duration::from_secs(1);
/// A request may be a long poll, so the daemon has stalled only if it does not give its status within this time either.
const STATUS_PROBE_TIMEOUT: Duration = Duration::from_secs(4);
const STATUS_PROBE_INTERVAL: Duration = Duration::from_secs(15);

impl Connection {
    /// Awaits `request`. If the other side stalls meanwhile, remarks on that once for the whole connection.
    pub async fn report_if_stalled<T>(&self, request: impl Future<Output = T>) -> T {
        let report = Box::pin(async {
            let explanation = self.wait_for_stall().await;
            if !self.has_reported_stall.swap(true, Relaxed) {
                self.observer.remark(&explanation);
            }
            std::future::pending().await
        });
        tokio::select! {
            biased;
            answer = request => answer,
            never = report => never,
        }
    }

    async fn wait_for_stall(&self) -> String {
        sleep(FIRST_PROBE_DELAY).await;
        loop {
            let daemon = if self.target.is_own() { lock::holder(&self.home.lock()) } else { None };
            if let Some(lock::LockHolder { pid, is_suspended: true }) = daemon {
                return format!(
                    "waiting for the daemon, which is suspended; `kill -CONT {pid}` resumes it, and jobs go on"
                );
            }
            if timeout(STATUS_PROBE_TIMEOUT, self.client.status()).await.is_err() {
                return match (&self.target, daemon) {
                    (Target::Remote(url, _), _) => format!("waiting for {url}, which does not answer"),
                    (_, None) => "waiting for the daemon, which does not answer".to_owned(),
                    (_, Some(daemon)) => format!(
                        "waiting for the daemon (pid {}), which does not answer; it may be busy, or its disk may \
                         hang. `trainyard daemon stop` ends it, and jobs go on",
                        daemon.pid
                    ),
                };
            }
            sleep(STATUS_PROBE_INTERVAL).await;
        }
    }
}
