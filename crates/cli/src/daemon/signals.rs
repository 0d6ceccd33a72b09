use std::io;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        let [terminate, interrupt, hangup] =
            [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
        Ok(Self { terminate: terminate?, interrupt: interrupt?, hangup: hangup? })
    }

    /// Gives the outcome of `work`, or nothing if TERM or Ctrl-C comes first. HUP calls `reload`.
    pub(super) async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
        reload: impl Fn() -> Result<()>,
    ) -> Option<T> {
        let reloading = async {
            while self.hangup.recv().await.is_some() {
                if let Err(error) = reload() {
                    tracing::error!("keeping the old settings: {error:#}");
                }
            }
        };
        tokio::select! {
            outcome = work => Some(outcome),
            () = reloading => None,
            _ = self.terminate.recv() => None,
            _ = self.interrupt.recv() => None,
        }
    }
}
