//! What is done with a job's files once its last process is gone: checking them for the exit record, and listing them.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use trainyard_formats::{artifact, feed};
use trainyard_model::job::{Exit, StopCause};
use trainyard_model::{Size, WaitKind, WaitReason, Warning, WarningKind};

use super::job::PreparedJob;
use super::metrics_copier::MetricsCopier;
use crate::files::inventory::{self, HashProgress};
use crate::folder::Folder;
use crate::linux::signals::is_stop_pending;
use crate::notice::AgentSocket;
use crate::slow_step::{self, SlowStep};

/// After a cancel, a step on the job's files is abandoned if it has not ended within this time.
const FILE_STEP_GRACE: Duration = Duration::from_secs(8);

pub(super) struct Conclusion<'a> {
    folder: &'a Folder,
    agent: &'a AgentSocket,
    job: Arc<PreparedJob>,
    /// `None` once the copier has been told to finish.
    metrics: Option<MetricsCopier>,
    /// Set if the check of the files was abandoned, so that listing them would hang too.
    is_abandoned: bool,
}

impl<'a> Conclusion<'a> {
    pub(super) fn new(
        folder: &'a Folder,
        agent: &'a AgentSocket,
        job: Arc<PreparedJob>,
        metrics: MetricsCopier,
    ) -> Self {
        Self { folder, agent, job, metrics: Some(metrics), is_abandoned: false }
    }

    /// Adds to `exit` what the job's files say. The job keeps its GPUs meanwhile, since the next job may write the same files.
    pub(super) fn check_files(&mut self, exit: &mut Exit, was_asked_to_stop: bool) -> io::Result<()> {
        if !self.job.has_files_to_check() {
            return Ok(());
        }
        // For the same reason, its metrics files have to be copied to their ends now.
        let metrics = self.metrics.take();
        let job = Arc::clone(&self.job);
        let mut checked = exit.clone();
        let check = move || {
            let is_feed_empty = metrics.is_some_and(MetricsCopier::finish);
            (is_feed_empty, job.check_files(&mut checked).map(|()| checked))
        };
        let step = SlowStep {
            agent: self.agent,
            describe: &|| slow_step::slow_folder_reason(&self.job.cwd),
            is_cancelled: &|| was_asked_to_stop || is_stop_pending(),
            grace: FILE_STEP_GRACE,
        };
        let Some((is_feed_empty, checked)) = step.run(check) else {
            self.is_abandoned = true;
            // Nobody knows whether the job has written what it should, so it must not count as succeeded.
            exit.stop.get_or_insert(StopCause::Request);
            let summary = format!("its files in {} did not answer, so none is on record", self.job.cwd.display());
            exit.remarks.push(Warning::new(WarningKind::Files, summary));
            return Ok(());
        };
        if is_feed_empty {
            self.folder.remove(feed::FEED_FILE);
        }
        *exit = checked?;
        Ok(())
    }

    /// Lists the job's outputs in the attempt's folder.
    pub(super) fn write_inventory(mut self, with_hashes: bool) -> io::Result<()> {
        if self.is_abandoned {
            return Ok(());
        }
        let progress = Arc::new(HashProgress::default());
        let take_inventory = {
            let job = Arc::clone(&self.job);
            let metrics = self.metrics.take();
            let progress = Arc::clone(&progress);
            move || {
                let is_feed_empty = metrics.is_some_and(MetricsCopier::finish);
                let listed =
                    job.owner.with_rights(|| inventory::take(job.files.clone(), &job.spec, with_hashes, &progress));
                (is_feed_empty, listed)
            }
        };
        let is_cancelled = || {
            if self.folder.should_skip_hashes() || is_stop_pending() {
                progress.cancel();
            }
            progress.is_cancelled()
        };
        let step = SlowStep {
            agent: self.agent,
            describe: &|| describe(&progress),
            is_cancelled: &is_cancelled,
            grace: FILE_STEP_GRACE,
        };
        let Some((is_feed_empty, listed)) = step.run(take_inventory) else { return Ok(()) };
        if is_feed_empty {
            self.folder.remove(feed::FEED_FILE);
        }

        let (inventory, rest) = listed?;
        if !rest.is_empty() {
            let mut lines = BufWriter::new(self.folder.create_file(artifact::REST_FILE)?);
            for file in &rest {
                writeln!(lines, "{}", serde_json::to_string(file)?)?;
            }
            lines.flush()?;
        }
        if inventory.files.is_empty() && inventory.left_out == 0 && inventory.overwritten.is_empty() {
            return Ok(());
        }
        self.folder.create_file(artifact::ARTIFACTS_FILE)?.write_all(&serde_json::to_vec(&inventory)?)
    }
}

fn describe(progress: &HashProgress) -> WaitReason {
    let activity = match progress.bytes() {
        (_, 0) => "listing its outputs".to_owned(),
        (done, total) => format!("hashing its outputs: {} of {}", Size(done), Size(total)),
    };
    WaitReason::new(WaitKind::Outputs, activity + "; it holds no GPU, and cancel ends that")
}
