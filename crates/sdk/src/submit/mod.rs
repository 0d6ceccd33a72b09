//! The whole of a submit, from job keys to a queued job.
//!
//! | Step | Module |
//! |---|---|
//! | Merge the keys with a job file, a recipe and the defaults, and check the result | [`layers`] |
//! | Add the caller's folder and environment | [`origin`] |
//! | Refuse a script whose lines for a cluster's own tools would be ignored | [`crate::cluster`] |
//! | Warn of likely typos | [`typos`] |
//! | Pin the code: a commit, a copy of the tree, or a record of its source files | [`revision`], [`snapshot`], [`record`] |
//! | Upload that, and send the submission under an idempotency key | this one |
//!
//! [`resume`] takes those of these steps that a job needs which goes on from another.

mod layers;
pub(crate) mod origin;
mod record;
mod resume;
mod revision;
mod snapshot;
mod trainer_tip;
mod typos;

use std::path::PathBuf;

use trainyard_client::{Client, Error as ApiError, IdempotencyKey};
use trainyard_model::api::{DryRun, Job, NewSweep, Submission};
use trainyard_model::spec::{Draft, Layers, Placeholders, Spec};
use trainyard_project::{provenance, surroundings};

use crate::upload::{Upload, retry_while_incomplete};
use crate::{Connection, Result};

/// What a user asks for.
#[derive(Clone, Default)]
pub struct JobRequest {
    /// These go over the keys of the file, the recipe and the config's defaults.
    pub keys: Draft,
    pub file: Option<PathBuf>,
    pub recipe: Option<String>,
    /// A preset of the file or the recipe.
    pub preset: Option<String>,
}

/// A job or a sweep that has been checked as far as the client can, and whose code has been hashed.
pub struct PreparedSubmit {
    submission: Submission,
    /// The snapshot and the recorded code.
    uploads: Vec<Upload>,
    /// Sending this again therefore queues nothing more.
    key: IdempotencyKey,
}

impl PreparedSubmit {
    fn new(submission: Submission, uploads: Vec<Upload>) -> Result<Self> {
        Ok(Self { submission, uploads, key: IdempotencyKey::random()? })
    }

    /// A sweep is queued by [`Connection::submit_sweep`], and any other job by [`Connection::submit`].
    pub fn is_sweep(&self) -> bool {
        self.submission.draft.is_sweep()
    }
}

impl Connection {
    pub async fn prepare(&self, request: JobRequest) -> Result<PreparedSubmit> {
        let job_file = request.file.as_ref().map(|file| self.home.environment.resolve(file));
        let (mut submission, spec) = Box::pin(layers::merge(self, request)).await?;
        let mut uploads = Vec::new();
        if let Some(spec) = spec {
            uploads.extend(self.pin_code(&mut submission, &spec).await?);
            // A job with nothing of this environment may run on a node whose folders are not these.
            if !spec.live_code && (!spec.clean_env || self.is_only_node().await?) {
                uploads.extend(record::record_code(self, &mut submission, &spec, job_file.as_deref())?);
            }
        }
        PreparedSubmit::new(submission, uploads)
    }

    /// Adds only the caller's folder and environment to `keys` and `defaults`. It reads no file and records no code.
    pub fn prepare_plain(&self, keys: Draft, defaults: Draft) -> Result<PreparedSubmit> {
        PreparedSubmit::new(origin::attach(self, Layers::new(keys, defaults))?, Vec::new())
    }

    /// Gives the spec that the server would queue. Nothing is uploaded.
    pub async fn dry_run(&self, request: JobRequest) -> Result<DryRun> {
        let (mut submission, spec) = Box::pin(layers::merge(self, request)).await?;
        if let Some(spec) = spec {
            self.pin_code(&mut submission, &spec).await?;
        }
        self.call(async |client| client.dry_run(&submission).await).await
    }

    pub async fn submit(&self, prepared: &PreparedSubmit) -> Result<Job> {
        self.upload_and_send(prepared, Client::submit).await
    }

    pub async fn submit_sweep(&self, prepared: &PreparedSubmit) -> Result<NewSweep> {
        self.upload_and_send(prepared, Client::submit_sweep).await
    }

    async fn upload_and_send<T>(
        &self,
        prepared: &PreparedSubmit,
        request: impl AsyncFn(&Client, &Submission, IdempotencyKey) -> Result<T, ApiError>,
    ) -> Result<T> {
        retry_while_incomplete(async |is_first_try| {
            for upload in &prepared.uploads {
                // The server checks the whole tree anyway, and most often has all that has not changed.
                if !is_first_try {
                    upload.send(self, &upload.hashed_tree.digests()).await?;
                } else if upload.hashed_tree.has_new_files() {
                    upload.send(self, &upload.hashed_tree.new_digests()).await?;
                }
            }
            self.call(async |client| request(client, &prepared.submission, prepared.key).await).await
        })
        .await
    }

    /// Notes in the submission which script, commit or snapshot the job is to run, and gives the snapshot.
    async fn pin_code(&self, submission: &mut Submission, spec: &Spec) -> Result<Option<Upload>> {
        let first_job = Placeholders::default().fill(spec.member(0));
        // In a sweep over folders, each job has a script of its own.
        let has_one_folder = submission.draft.cwd == first_job.cwd;
        let folder = origin::local_folder(&first_job).filter(|_| has_one_folder);
        submission.provenance.script = folder.and_then(|folder| provenance::script(&first_job.program, &folder));

        if let Some(repo) = &first_job.repo {
            let environment = &self.home.environment;
            let rev = first_job.rev.as_deref().unwrap_or("HEAD");
            submission.provenance.git = revision::resolve(self, repo, rev).await?;
            let whole = submission.draft.clone().resolve().unwrap_or_else(|_| first_job.clone());
            let found = surroundings::of_repo(&whole, &environment.folder()?, &environment.table())?;
            submission.provenance.surroundings = found.map(Box::new);
        }
        if first_job.snapshot { snapshot::freeze(self, submission, &first_job).map(Some) } else { Ok(None) }
    }

    /// Says whether this host is the queue's only node, so that even a job that may run anywhere sees its files.
    async fn is_only_node(&self) -> Result<bool> {
        Ok(!self.target.is_remote() && self.call(async |client| client.status().await).await?.standalone)
    }
}
