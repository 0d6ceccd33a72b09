//! Putting back a copy of the database.
//!
//! A SQLite copy is made safe before it is put in place. A PostgreSQL database is brought back by `pg_restore`, before
//! or after the files, so for that `restore` leaves a note, by which the next start makes it safe.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trainyard_content::disk;
use trainyard_model::access::{Caller, Role};
use trainyard_model::{Limits, Timestamp, count};

use crate::engine::{Destination, Engine, Restored};
use crate::own_user::OWN_USER;
use crate::setup::RESTORE_NOTE;
use crate::store::{DatabaseFile, LAST_COMMIT, Store, put_in_place};
use crate::{Address, Error, OpenError, Setup};

#[derive(Debug, thiserror::Error)]
pub(crate) enum FinishRestoreError {
    #[error("{}: {source}", path.display())]
    Note { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Engine(#[from] Error),
}

/// Replaces the SQLite file `database` by `copy`. Nobody else may be using `state_dir`.
pub fn restore(copy: &Path, database: &Path, state_dir: &Path, to: &Destination) -> Result<Restored, OpenError> {
    let draft = database.with_added_extension("new");
    let failed = |error: &dyn std::error::Error| OpenError::Unavailable {
        database: draft.display().to_string(),
        problem: error.to_string(),
    };
    DatabaseFile::frozen(copy)?.copy_to(&draft)?;
    for outdated in [LAST_COMMIT, RESTORE_NOTE] {
        disk::remove(&state_dir.join(outdated)).map_err(|error| failed(&error))?;
    }
    let setup = Setup {
        database: Address::Sqlite(draft.clone()),
        state_dir: state_dir.to_owned(),
        has_waited: false,
        own_node: None,
        limits: Limits::default(),
    };
    let restored = recover_and_close(Store::open(&setup)?, &setup, to).map_err(|error| failed(&error))?;
    put_in_place(&draft, database).map_err(|error| failed(&error))?;
    Ok(restored)
}

fn recover_and_close(store: Store, setup: &Setup, destination: &Destination) -> Result<Restored, Error> {
    let now = SystemTime::now().into();
    Engine::new(store, setup, now)?.recover_from_backup(destination, &server_itself(), now)
}

impl Destination {
    /// Leaves the note for a database that `pg_restore` brings back.
    pub fn await_database(&self, state_dir: &Path) -> io::Result<()> {
        disk::replace(&state_dir.join(RESTORE_NOTE), &serde_json::to_vec(self)?)?;
        disk::sync_filesystem(state_dir)
    }
}

/// Acts on the note of [`Destination::await_database`], if there is one.
pub(crate) fn finish(engine: &mut Engine, state_dir: &Path, now: Timestamp) -> Result<(), FinishRestoreError> {
    let note = state_dir.join(RESTORE_NOTE);
    let failed = |source| FinishRestoreError::Note { path: note.clone(), source };
    let bytes = match std::fs::read(&note) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        bytes => bytes.map_err(failed)?,
    };
    let destination = serde_json::from_slice(&bytes).map_err(|error| failed(error.into()))?;
    let Restored { lost, held } = engine.recover_from_backup(&destination, &server_itself(), now)?;
    for (job, _) in lost {
        tracing::warn!("job {job} was running at the backup, and now counts as lost");
    }
    if !held.is_empty() {
        let jobs = count(held.len(), "job");
        tracing::warn!("{jobs} may have run since the backup, and will begin no attempt until `trainyard release`");
    }
    disk::remove(&note).map_err(failed)?;
    disk::sync_filesystem(state_dir).map_err(failed)
}

fn server_itself() -> Caller {
    Caller::local(OWN_USER.as_str(), Role::Admin)
}
