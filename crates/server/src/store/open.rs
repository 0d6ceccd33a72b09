//! Becoming, and staying, the one server of a database.

use std::time::SystemTime;

use trainyard_model::Timestamp;
use trainyard_model::spec::shell::quote;

use super::database::migrate;
use super::open_outcome::{OpenError, OpenedDatabase};
use super::{Address, Counters, Error, RedactionCache, Result, Store, postgres, sqlite};
use crate::Setup;
use crate::setup::RESTORE_NOTE;

impl Store {
    pub(crate) fn open(Setup { database: address, state_dir, has_waited, .. }: &Setup) -> Result<Self, OpenError> {
        let opened = match address {
            Address::Sqlite(path) => sqlite::open(path, state_dir)?,
            Address::Postgres(url) => postgres::open(url, *has_waited)?,
        };
        let note = state_dir.join(RESTORE_NOTE);
        if opened.version == 0 && note.exists() {
            let problem = format!(
                "it is empty, and a backup's files have been restored; run pg_restore first. To begin with an empty \
                 queue instead:  rm {}",
                quote(&note.to_string_lossy())
            );
            return Err(OpenError::Unavailable { database: address.to_string(), problem });
        }
        Self::adopt(opened, address)
    }

    pub(super) fn adopt(opened: OpenedDatabase, address: &Address) -> Result<Self, OpenError> {
        let OpenedDatabase { database, version, last_job, warning } = opened;
        let failed = |error| OpenError::from_store(address, error);
        migrate(&*database, version, database.migrations()).map_err(failed)?;
        let known = Counters { last_job, ..Counters::default() };
        let mut store = Self {
            database,
            name: address.to_string(),
            in_transaction: false.into(),
            is_locked: true,
            committed: known,
            pending: known,
            last_spec: None.into(),
            redaction: RedactionCache::default(),
            warning,
        };
        store.take_over().map_err(failed)?;
        store.convert_old_names().map_err(failed)?;
        Ok(store)
    }

    /// Makes sure that the database is there and still this server's. Returns whether it had been away, in which case a
    /// commit that seemed to fail may be in it.
    pub(crate) fn check(&mut self) -> Result<bool> {
        let has_reconnected = self.database.reconnect();
        // The lock has ended with the old connection, whether or not there is a new one.
        if !matches!(has_reconnected, Ok(false)) {
            self.is_locked = false;
        }
        has_reconnected?;
        if self.is_locked {
            return Ok(false);
        }
        // The lock comes first: whoever has it raises the epoch next.
        let has_lock = self.database.lock()?;
        let found = self.counters()?;
        if found.epoch > self.committed.epoch {
            return Err(Error::Superseded);
        }
        if !has_lock {
            return Err(Error::Unreachable("another connection holds its lock".to_owned()));
        }
        if found.commits < self.committed.commits {
            return Err(Error::Behind(self.committed.commits - found.commits));
        }
        self.take_over()?;
        self.is_locked = true;
        Ok(true)
    }

    /// Raises the epoch, which every commit checks.
    fn take_over(&mut self) -> Result<()> {
        let found = self.counters()?;
        let known = self.committed;
        // Agents ignore answers of a lower epoch. With the time as its floor, they accept those of a new database too.
        let epoch = (found.epoch.max(known.epoch) + 1).max(Timestamp::from(SystemTime::now()).0);
        self.committed = Counters { epoch, last_job: found.last_job.max(known.last_job), ..found };
        self.pending = self.committed;
        tracing::debug!(epoch, commits = found.commits, "taking over the database");
        let params = [epoch.into(), self.committed.last_job.into()];
        self.database.execute("UPDATE meta SET epoch = ?1, last_job = ?2", &params).map(drop)
    }

    fn counters(&self) -> Result<Counters> {
        let counters = self.row("SELECT epoch, commits, last_job, job_count FROM meta", &[], |row| {
            Ok(Counters {
                epoch: row.number(0)?,
                commits: row.number(1)?,
                last_job: row.number(2)?,
                job_count: row.number(3)?,
            })
        })?;
        counters.ok_or_else(|| Error::Damaged("the table meta is empty".to_owned()))
    }
}
