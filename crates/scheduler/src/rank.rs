//! The order of jobs: by priority, then by fair share, then by id.

use std::cmp::Reverse;

use trainyard_model::JobId;

/// The order of one owner's jobs. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey {
    pub(crate) priority: Reverse<i32>,
    pub(crate) job: JobId,
}

/// The order of all owners' jobs. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) priority: Reverse<i32>,
    urgency: Urgency,
    usage: RecentUsage,
    pub(crate) job: JobId,
}

/// What goes before fair share, which alone could starve a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Cards have stood idle for the job. Were it passed now, it could be passed every time.
    Reserved,
    /// The job has been displaced, and so was ahead of all that wait.
    Returning,
    /// The job has long been its owner's next of its shape. An owner who is kept busy on some nodes would never have
    /// their turn on others.
    Overdue,
    Ordinary,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecentUsage {
    pub(crate) gpu_milliseconds: u64,
    /// The GPUs that the owner has now.
    pub(crate) gpus: u32,
}

pub(crate) struct OwnerShare {
    pub(crate) usage: RecentUsage,
    /// The owner's oldest job that is in line for GPUs.
    pub(crate) oldest_gpu_job: Option<JobId>,
}

/// How each owner stands at one moment, by their index.
pub(crate) struct FairShares(pub(crate) Vec<OwnerShare>);

impl Rank {
    pub(crate) fn key(self) -> QueueKey {
        QueueKey { priority: self.priority, job: self.job }
    }

    /// This is for comparing two jobs of one owner that were ranked at different times.
    pub(crate) fn without_usage(self) -> Self {
        Self { usage: RecentUsage::default(), ..self }
    }
}

impl FairShares {
    /// A job without a GPU adds nothing to its owner's usage, so a stream of them would take every slot for ever and
    /// leave the cards idle. Such a job therefore ranks behind every older job that wants a GPU.
    pub(crate) fn rank(&self, owner: usize, key: QueueKey, wants_gpus: bool, urgency: Urgency) -> Rank {
        let usage = if wants_gpus {
            self.0.get(owner).map(|share| share.usage)
        } else {
            let with_older_job = self.0.iter().filter(|it| it.oldest_gpu_job.is_some_and(|oldest| oldest < key.job));
            with_older_job.map(|share| share.usage).max()
        };
        Rank { priority: key.priority, urgency, usage: usage.unwrap_or_default(), job: key.job }
    }

    pub(crate) fn add_gpus(&mut self, owner: usize, gpus: u16) {
        self.0[owner].usage.gpus += u32::from(gpus);
    }
}
