//! Making sure that nothing that a preparation has started outlives it.

use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, wait};
use trainyard_model::Signal;

use crate::linux::process::Process;

/// A process that is stuck in the kernel is left behind after this long. A preparation holds no GPU, so that is safe.
const KILL_CHILDREN_TIMEOUT: Duration = Duration::from_secs(10);

/// Kills and reaps all descendants of this process.
pub(super) fn kill_descendants() {
    let deadline = Instant::now() + KILL_CHILDREN_TIMEOUT;
    // `wait` fails once there is no child left.
    while let Ok(reaped) = wait(WaitOptions::NOHANG)
        && Instant::now() < deadline
    {
        if reaped.is_none() {
            for process in Process::descendants() {
                process.identity.signal(Signal::KILL);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
