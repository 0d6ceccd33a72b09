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
use trainyard_sdk::local::{SavedFlags, lock};
use trainyard_sdk::{Error, Home};
use trainyard_supervisor::FolderState;
use trainyard_supervisor::process::ProcessIdentity;

use super::mirror::{Existing, mirror};
use crate::work_dir;

const BACKUP_FORMAT: u32 = 1;
const METADATA_FILE: &str = "backup.json";
const CONFIG_FILE: &str = "config.toml";
const LOGS_FOLDER: &str = "logs";

#[derive(Serialize, Deserialize)]
pub(super) struct BackupMetadata {
    format: u32,
    pub(super) node: NodeName,
    /// The state folder that was backed up.
    pub(super) state: PathBuf,
    pub(super) made_at: Timestamp,
    /// The database, without its password. This is `None` until a backup has been completed.
    database: Option<String>,
}

pub(super) struct BackupFolder {
    path: PathBuf,
    pub(super) metadata: BackupMetadata,
    /// Keeps two backups out of one folder.
    _lock: Option<File>,
}

impl BackupFolder {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let metadata =
            read_metadata(path)?.ok_or_else(|| Error::Usage(format!("{} is not a backup", path.display())))?;
        ensure!(metadata.database.is_some(), "the backup in {} was never completed", path.display());
        Ok(Self { path: path.to_owned(), metadata, _lock: None })
    }

    pub(super) fn create(home: &Home, path: &Path) -> Result<Self> {
        let shown = path.display();
        match read_metadata(path)? {
            Some(BackupMetadata { state, .. }) if state != home.state => {
                bail!(Error::Usage(format!("{shown} has the backup of another queue, that of {}", state.display())))
            }
            None if !disk::children(path).is_empty() => {
                bail!(Error::Usage(format!("{shown} is neither empty nor a backup")))
            }
            _ => {}
        }
        // A backup has the jobs' environments and the server's key.
        let folder = fs::create_dir_all(path)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o700)))
            .and_then(|()| File::open(path));
        let lock = folder.with_context(|| format!("cannot create {shown}"))?;
        ensure!(!matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)), "a backup to {shown} is under way");
        let folder = Self {
            path: path.to_owned(),
            metadata: BackupMetadata {
                format: BACKUP_FORMAT,
                node: home.node.clone(),
                state: home.state.clone(),
                made_at: SystemTime::now().into(),
                database: None,
            },
            _lock: Some(lock),
        };
        if !path.join(METADATA_FILE).exists() {
            folder.write_metadata()?;
        }
        Ok(folder)
    }

    pub(super) fn database(&self) -> PathBuf {
        self.path.join("queue.db")
    }

    pub(super) fn config(&self) -> PathBuf {
        self.path.join(CONFIG_FILE)
    }

    pub(super) fn flags(&self) -> Result<SavedFlags> {
        Ok(SavedFlags::load(&self.path)?)
    }

    pub(super) fn is_of(&self, home: &Home) -> bool {
        self.metadata.state == home.state
    }

    /// Says whether `home` is to have a second copy, on a host that still has the original.
    pub(super) fn is_trial_in(&self, home: &Home) -> bool {
        !self.is_of(home) && self.metadata.state.exists()
    }

    pub(super) fn original_runs(&self) -> bool {
        lock::is_held(&lock::path_in(&self.metadata.state))
    }

    pub(super) fn was_made_from(&self, database: &str) -> bool {
        self.metadata.database.as_deref() == Some(database)
    }

    /// The supervisor of an attempt that was running at the backup.
    pub(super) fn supervisor_of(&self, attempt: AttemptId) -> Option<ProcessIdentity> {
        let folder = trainyard_supervisor::Folder::open(&self.path.join(LOGS_FOLDER).join(attempt.to_string())).ok()?;
        let FolderState::Abandoned(start_record) = folder.inspect().ok()? else { return None };
        Some(start_record?.supervisor)
    }

    pub(super) fn save_files(&self, home: &Home) -> Result<()> {
        let own = self.path.canonicalize()?;
        // An attempt moves from `attempts` to `logs`, which are copied in that order,
        // and so is found in one of them.
        let work_dirs = work_dir::all_of_daemon(home);
        let logs = work_dirs.iter().flat_map(|it| [it.attempts(), it.logs()]).map(|folder| (folder, LOGS_FOLDER));
        for (place, name) in logs.chain(config_of(home)).chain(files_of(home)) {
            let is_within = place.canonicalize().is_ok_and(|place| own.starts_with(place));
            ensure!(!is_within, Error::Usage(format!("a backup cannot be in {}, which it copies", place.display())));
            mirror(&place, &self.path.join(name), Existing::Update)?;
        }
        Ok(mirror(&SavedFlags::path(&home.state), &SavedFlags::path(&self.path), Existing::Update)?)
    }

    pub(super) fn finish(mut self, database: String) -> io::Result<()> {
        self.metadata.database = Some(database);
        self.write_metadata()?;
        disk::sync_filesystem(&self.path)
    }

    pub(super) fn restore_config(&self, home: &Home) -> io::Result<()> {
        self.restore_parts(config_of(home))
    }

    pub(super) fn restore_files(&self, home: &Home) -> Result<()> {
        self.restore_parts(files_of(home))?;
        let work_dir = work_dir::of_daemon(home, self.flags()?.executor());
        for folder in disk::children(&self.path.join(LOGS_FOLDER)) {
            let name = folder.file_name().unwrap_or_default();
            // The agent has to be able to move its own there.
            if !work_dir.attempts().join(name).exists() {
                mirror(&folder, &work_dir.logs().join(name), Existing::Keep)?;
            }
        }
        for root in [&home.root, &work_dir.root] {
            if root.exists() {
                disk::sync_filesystem(root)?;
            }
        }
        Ok(())
    }

    fn restore_parts(&self, parts: impl IntoIterator<Item = (PathBuf, &'static str)>) -> io::Result<()> {
        for (place, name) in parts {
            mirror(&self.path.join(name), &place, Existing::Keep)?;
        }
        Ok(())
    }

    fn write_metadata(&self) -> io::Result<()> {
        disk::replace(&self.path.join(METADATA_FILE), &serde_json::to_vec_pretty(&self.metadata)?)
    }
}

fn config_of(home: &Home) -> [(PathBuf, &'static str); 2] {
    [(home.config_file().to_owned(), CONFIG_FILE), (home.own_recipes_folder(), "recipes")]
}

fn files_of(home: &Home) -> [(PathBuf, &'static str); 3] {
    [(home.content(), "content"), (home.uploads(), "uploads"), (home.certificate(), "tls.pem")]
}

fn read_metadata(folder: &Path) -> Result<Option<BackupMetadata>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let path = folder.join(METADATA_FILE);
    let unreadable = || format!("cannot read {}", path.display());
    let bytes = match fs::read(&path) {
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => return Ok(None),
        bytes => bytes.with_context(unreadable)?,
    };
    let Version { format } = serde_json::from_slice(&bytes).with_context(unreadable)?;
    ensure!(
        format <= BACKUP_FORMAT,
        "the backup has format {format}, and this trainyard knows {BACKUP_FORMAT} at most; upgrade it"
    );
    serde_json::from_slice(&bytes).with_context(unreadable)
}
