//! A real SQLite in memory that outlives its servers, and fails as a full disk or a database elsewhere would.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use trainyard_model::JobId;
use trainyard_model::job::Job;

use super::database::{Database, Row, Value, migrate};
use super::open_outcome::OpenedDatabase;
use super::sqlite::Sqlite;
use super::{Address, Counters, Error, NodeRecord, Result, Store, job_record};

#[derive(Clone, Copy, Debug)]
pub(crate) enum CommitFault {
    Refused,
    /// The connection breaks, before or after the commit has been made.
    Cut {
        is_saved: bool,
    },
}

#[derive(Clone)]
pub(crate) struct FaultyDatabase(Rc<Shared>);

struct Shared {
    sqlite: Sqlite,
    /// How the next commit is to fail.
    commit_fault: Cell<Option<CommitFault>>,
    is_cut: Cell<bool>,
    is_remote: bool,
    commits: Cell<u32>,
    last_read: RefCell<Vec<Vec<Value>>>,
}

impl FaultyDatabase {
    pub(crate) fn new(is_remote: bool) -> Self {
        let sqlite = Sqlite::connect(Path::new(":memory:")).unwrap();
        migrate(&sqlite, 0, sqlite.migrations()).unwrap();
        Self(Rc::new(Shared {
            sqlite,
            commit_fault: Cell::new(None),
            is_cut: Cell::new(false),
            is_remote,
            commits: Cell::new(0),
            last_read: RefCell::default(),
        }))
    }

    pub(crate) fn open(&self) -> Store {
        self.0.is_cut.set(false);
        let opened =
            OpenedDatabase { database: Box::new(self.clone()), version: usize::MAX, last_job: 0, warning: None };
        Store::adopt(opened, &Address::Sqlite("memory".into())).unwrap()
    }

    pub(crate) fn fail_next_commit(&self, commit_fault: CommitFault) {
        self.0.commit_fault.set(Some(if self.0.is_remote { commit_fault } else { CommitFault::Refused }));
    }

    pub(crate) fn commits(&self) -> u32 {
        self.0.commits.get()
    }

    /// The jobs whose records have changed since the last call, and all nodes. They are read from the database, not from the server.
    pub(crate) fn changes(&self) -> (Vec<Job>, Vec<NodeRecord>) {
        let rows = |sql| self.0.sqlite.query(sql, &[]).unwrap().into_iter();
        let job = |row: Row| {
            let mut job: Job = job_record::decode(row.text(1).unwrap()).unwrap();
            job.id = JobId(row.number(0).unwrap());
            job
        };
        let nodes = rows("SELECT record FROM nodes").map(|row| row.json(0).unwrap());
        let now: Vec<_> = rows("SELECT id, record FROM jobs ORDER BY id").map(|row| row.0).collect();
        let before = self.0.last_read.replace(now.clone());
        assert!(now.len() >= before.len(), "a job has gone from the record");
        let changed = now.into_iter().enumerate().filter(|(at, row)| before.get(*at) != Some(row));
        (changed.map(|(_, row)| job(Row(row))).collect(), nodes.collect())
    }

    fn connected(&self) -> Result<&Sqlite> {
        if self.0.is_cut.get() { Err(Error::Unreachable("cut".into())) } else { Ok(&self.0.sqlite) }
    }
}

impl Database for FaultyDatabase {
    fn execute(&self, sql: &str, params: &[Value]) -> Result<u64> {
        self.connected()?.execute(sql, params)
    }

    fn query(&self, sql: &str, params: &[Value]) -> Result<Vec<Row>> {
        self.connected()?.query(sql, params)
    }

    fn script(&self, sql: &str) -> Result<()> {
        self.connected()?.script(sql)
    }

    fn begin(&self) -> Result<()> {
        self.connected()?.begin()
    }

    fn commit(&self, counters: Counters) -> Result<()> {
        let sqlite = self.connected()?;
        let commit_fault = self.0.commit_fault.take();
        self.0.commits.update(|commits| commits + 1);
        match commit_fault {
            None => sqlite.commit(counters),
            Some(CommitFault::Refused) => Err(Error::Failed("refused".into())),
            Some(CommitFault::Cut { is_saved }) => {
                sqlite.script(if is_saved { "COMMIT" } else { "ROLLBACK" })?;
                self.0.is_cut.set(true);
                Err(Error::InDoubt("cut".into()))
            }
        }
    }

    fn migrations(&self) -> &'static [&'static str] {
        self.0.sqlite.migrations()
    }

    fn is_disk_full(&self) -> bool {
        false
    }

    fn compact(&self) -> Result<()> {
        Ok(())
    }

    fn is_remote(&self) -> bool {
        self.0.is_remote
    }

    fn reconnect(&mut self) -> Result<bool> {
        Ok(self.0.is_cut.replace(false))
    }

    fn lock(&self) -> Result<bool> {
        Ok(true)
    }
}
