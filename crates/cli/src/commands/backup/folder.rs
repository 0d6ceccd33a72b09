//! What a backup holds, and where each part of it belongs.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use trainyard_content::disk;
use trainyard_model::{AttemptId, NodeName, Timestamp};
use trainyard_supervisor::Condition;
use trainyard_supervisor::process::Identity;

use super::mirror::{Existing, mirror};
use crate::daemon::{self, Flags};
use crate::exit::Usage;
use crate::home::Home;

const FORMAT: u32 = 1;
const LABEL: &str = "backup.json";
const CONFIG: &str = "config.toml";
const LOGS: &str = "logs";

#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    format: u32,
    pub(super) node: NodeName,
    /// The state folder that it is of.
    pub(super) state: PathBuf,
    pub(super) made_at: Timestamp,
    /// As it is shown. Absent until a backup has been completed.
    database: Option<String>,
}

pub(super) struct Folder {
    path: PathBuf,
    pub(super) label: Label,
    /// Keeps two backups out of one folder.
    _lock: Option<File>,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let label = read_label(path)?.ok_or_else(|| Usage(format!("{} is not a backup", path.display())))?;
        ensure!(label.database.is_some(), "the backup in {} was never completed", path.display());
        Ok(Self { path: path.to_owned(), label, _lock: None })
    }

    pub(super) fn for_backup_of(home: &Home, path: &Path) -> Result<Self> {
        let shown = path.display();
        match read_label(path)? {
            Some(Label { state, .. }) if state != home.state => {
                bail!(Usage(format!("{shown} has the backup of another queue, that of {}", state.display())))
            }
            None if !disk::children(path).is_empty() => bail!(Usage(format!("{shown} is neither empty nor a backup"))),
            _ => {}
        }
        // It has the jobs' environments and the server's key.
        let folder = fs::create_dir_all(path)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o700)))
            .and_then(|()| File::open(path));
        let lock = folder.with_context(|| format!("cannot create {shown}"))?;
        ensure!(!matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)), "a backup to {shown} is under way");
        let (node, state, made_at) = (home.node.clone(), home.state.clone(), SystemTime::now().into());
        let folder = Self {
            path: path.to_owned(),
            label: Label { format: FORMAT, node, state, made_at, database: None },
            _lock: Some(lock),
        };
        (!path.join(LABEL).exists()).then(|| folder.write_label()).transpose()?;
        Ok(folder)
    }

    pub(super) fn database(&self) -> PathBuf {
        self.path.join("queue.db")
    }

    pub(super) fn config(&self) -> PathBuf {
        self.path.join(CONFIG)
    }

    pub(super) fn flags(&self) -> Result<Flags> {
        Flags::load(&self.path)
    }

    pub(super) fn is_of(&self, home: &Home) -> bool {
        self.label.state == home.state
    }

    /// Whether `home` is to have a second copy, on a host that still has the original.
    pub(super) fn is_tried_in(&self, home: &Home) -> bool {
        !self.is_of(home) && self.label.state.exists()
    }

    pub(super) fn original_runs(&self) -> bool {
        let lock = File::open(self.label.state.join(crate::home::LOCK));
        lock.is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    /// `database` is as it is shown.
    pub(super) fn was_made_from(&self, database: &str) -> bool {
        self.label.database.as_deref() == Some(database)
    }

    /// If the attempt was running at the backup.
    pub(super) fn supervisor_of(&self, attempt: AttemptId) -> Option<Identity> {
        let folder = trainyard_supervisor::Folder::open(&self.path.join(LOGS).join(attempt.to_string())).ok()?;
        let Condition::Abandoned(claim) = folder.inspect().ok()? else { return None };
        Some(claim?.supervisor)
    }

    pub(super) fn take_files(&self, home: &Home) -> Result<()> {
        let own = self.path.canonicalize()?;
        // An attempt moves from the first to the second, and so is found in one of them.
        let work_dirs = [false, true].map(|for_slurm| daemon::own_work_dir(home, for_slurm));
        let logs = work_dirs.iter().flat_map(|it| [it.attempts(), it.logs()]).map(|folder| (folder, LOGS));
        for (place, name) in logs.chain(config_of(home)).chain(files_of(home)) {
            let is_within = place.canonicalize().is_ok_and(|place| own.starts_with(place));
            ensure!(!is_within, Usage(format!("a backup cannot be in {}, which it copies", place.display())));
            mirror(&place, &self.path.join(name), Existing::Update)?;
        }
        Ok(mirror(&Flags::path(&home.state), &Flags::path(&self.path), Existing::Update)?)
    }

    pub(super) fn finish(mut self, database: String) -> io::Result<()> {
        self.label.database = Some(database);
        self.write_label().and_then(|()| disk::sync_filesystem(&self.path))
    }

    pub(super) fn give_config(&self, home: &Home) -> io::Result<()> {
        self.give(config_of(home))
    }

    pub(super) fn give_files(&self, home: &Home) -> Result<()> {
        self.give(files_of(home))?;
        let work_dir = daemon::own_work_dir(home, self.flags()?.is_slurm());
        for folder in disk::children(&self.path.join(LOGS)) {
            let name = folder.file_name().unwrap_or_default();
            // The agent has to be able to move its own there.
            if !work_dir.attempts().join(name).exists() {
                mirror(&folder, &work_dir.logs().join(name), Existing::Keep)?;
            }
        }
        Ok([&home.root, &work_dir.root]
            .into_iter()
            .filter(|it| it.exists())
            .try_for_each(|it| disk::sync_filesystem(it))?)
    }

    fn give(&self, parts: impl IntoIterator<Item = (PathBuf, &'static str)>) -> io::Result<()> {
        parts.into_iter().try_for_each(|(place, name)| mirror(&self.path.join(name), &place, Existing::Keep))
    }

    fn write_label(&self) -> io::Result<()> {
        disk::replace(&self.path.join(LABEL), &serde_json::to_vec_pretty(&self.label)?)
    }
}

fn config_of(home: &Home) -> [(PathBuf, &'static str); 2] {
    [(home.config_file().to_owned(), CONFIG), (home.config_file().with_file_name("recipes"), "recipes")]
}

fn files_of(home: &Home) -> [(PathBuf, &'static str); 3] {
    [(home.content(), "content"), (home.uploads(), "uploads"), (home.certificate(), "tls.pem")]
}

fn read_label(folder: &Path) -> Result<Option<Label>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let path = folder.join(LABEL);
    let unreadable = || format!("cannot read {}", path.display());
    let bytes = match fs::read(&path) {
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => return Ok(None),
        bytes => bytes.with_context(unreadable)?,
    };
    let Version { format } = serde_json::from_slice(&bytes).with_context(unreadable)?;
    ensure!(format <= FORMAT, "the backup has format {format}, and this trainyard knows {FORMAT} at most; upgrade it");
    serde_json::from_slice(&bytes).with_context(unreadable)
}
