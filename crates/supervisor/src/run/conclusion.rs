//! What is done with a job's files once its last process is gone.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use trainyard_formats::{artifact, feed};
use trainyard_model::job::{Exit, StopCause};
use trainyard_model::{Size, WaitKind, WaitReason, Warning, WarningKind};

use super::Agent;
use super::slow_step::{self, SlowStep, is_stop_pending};
use super::work::Work;
use crate::Folder;
use crate::files::inventory::{self, Hashing};
use crate::folder::feed::Feeder;

/// After a cancel, its files have so long to answer.
const GRACE: Duration = Duration::from_secs(8);

pub(super) struct Conclusion<'a> {
    folder: &'a Folder,
    agent: &'a Agent,
    work: Arc<Work>,
    feeder: Option<Feeder>,
    /// Its files did not answer.
    has_given_up: bool,
}

impl<'a> Conclusion<'a> {
    pub(super) fn new(folder: &'a Folder, agent: &'a Agent, work: &Arc<Work>, feeder: Feeder) -> Self {
        Self { folder, agent, work: Arc::clone(work), feeder: Some(feeder), has_given_up: false }
    }

    /// Adds what its files say of its exit. It has its GPUs until then, since the next job may write the same files.
    pub(super) fn check_files(&mut self, exit: &mut Exit, was_asked_to_stop: bool) -> io::Result<()> {
        if !self.work.has_files_to_check() {
            return Ok(());
        }
        let feeder = self.feeder.take_if(|_| !self.work.spec.metrics_from.is_empty());
        let (work, mut checked) = (Arc::clone(&self.work), exit.clone());
        let check = move || (feeder.is_some_and(Feeder::finish), work.check_files(&mut checked).map(|()| checked));
        let describe = || slow_step::looking_at(&self.work.cwd);
        let is_cancelled = || was_asked_to_stop || is_stop_pending();
        let step = SlowStep { agent: self.agent, describe: &describe, is_cancelled: &is_cancelled, grace: GRACE };
        if let Some((is_feed_empty, checked)) = step.run(check) {
            self.tidy_feed(is_feed_empty);
            *exit = checked?;
        } else {
            self.has_given_up = true;
            // What it was to write is unknown, so it cannot have succeeded.
            exit.stop.get_or_insert(StopCause::Request);
            let summary = format!("its files in {} did not answer, so none is on record", self.work.cwd.display());
            exit.remarks.push(Warning::new(WarningKind::Files, summary));
        }
        Ok(())
    }

    pub(super) fn record_inventory(mut self, with_hashes: bool) -> io::Result<()> {
        if self.has_given_up {
            return Ok(());
        }
        let hashing = Arc::new(Hashing::default());
        let (work, feeder, progress) = (Arc::clone(&self.work), self.feeder.take(), Arc::clone(&hashing));
        let take = move || {
            let is_feed_empty = feeder.is_some_and(Feeder::finish);
            let Work { owner, files, spec, .. } = &*work;
            (is_feed_empty, owner.act(|| inventory::take(files.clone(), spec, with_hashes, &progress)))
        };
        let describe = || {
            let doing = match hashing.bytes() {
                (_, 0) => "listing its outputs".to_owned(),
                (done, total) => format!("hashing its outputs: {} of {}", Size(done), Size(total)),
            };
            WaitReason::new(WaitKind::Outputs, doing + "; it holds no GPU, and cancel ends that")
        };
        let is_cancelled = || hashing.cancel_if(self.folder.is_to_skip_hashes() || is_stop_pending());
        let step = SlowStep { agent: self.agent, describe: &describe, is_cancelled: &is_cancelled, grace: GRACE };
        let Some((is_feed_empty, listed)) = step.run(take) else { return Ok(()) };
        self.tidy_feed(is_feed_empty);

        let (inventory, rest) = listed?;
        if !rest.is_empty() {
            let mut lines = BufWriter::new(self.folder.create_file(artifact::REST_FILE)?);
            rest.iter().try_for_each(|file| writeln!(lines, "{}", serde_json::to_string(file)?))?;
            lines.flush()?;
        }
        if inventory.files.is_empty() && inventory.left_out == 0 && inventory.overwritten.is_empty() {
            return Ok(());
        }
        self.folder.create_file(artifact::FILE)?.write_all(&serde_json::to_vec(&inventory)?)
    }

    fn tidy_feed(&self, is_empty: bool) {
        if is_empty {
            self.folder.remove(feed::FILE);
        }
    }
}
