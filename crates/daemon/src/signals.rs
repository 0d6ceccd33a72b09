//! The signals of a long-running process: TERM and Ctrl-C stop it, and HUP has it read its config again.

use std::io;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Gives the outcome of `work`, or `None` if a stop comes first.
    pub(crate) async fn until_stopped<T>(
        &mut self,
        work: impl Future<Output = T>,
        reload: impl Fn() -> Result<()>,
    ) -> Option<T> {
        let reloading = async {
            while self.hangup.recv().await.is_some() {
                match reload() {
                    Ok(()) => tracing::debug!("the config has been read again"),
                    Err(error) => tracing::error!("keeping the old settings: {error:#}"),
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
