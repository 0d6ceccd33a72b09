//! Acting as a job's owner.
//!
//! A supervisor that is root stays root, so that the job can neither signal it nor forge what is in its folder. It takes
//! the owner's ids on one thread for as long as it touches the job's own files, and the job's process takes them for good.
//! The system calls are made directly, since libc's wrappers would change the ids of every thread.

use std::ffi::CString;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::SigSet;
use nix::unistd::{User, getgrouplist};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use trainyard_content::disk;

/// The user as whom a job runs. It has no ids if that is the user of this process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Owner(Option<Ids>);

#[derive(Clone, Debug)]
struct Ids {
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum OwnerError {
    #[error("cannot look up the user {name}: {source}")]
    Lookup { name: String, source: nix::Error },
    #[error("there is no Unix user {name} on {host}")]
    Unknown { name: String, host: String },
}

/// Only the message is kept, since callers outside this crate print an error together with its sources.
impl From<OwnerError> for io::Error {
    fn from(error: OwnerError) -> Self {
        Self::other(error.to_string())
    }
}

/// Whether this process has more rights than the job's `owner`, and so must take on that user's ids.
pub fn runs_for_another(owner: &str) -> bool {
    owner != "root" && rustix::process::geteuid().is_root()
}

impl Owner {
    /// Root runs a job as its owner or not at all. Anyone else runs every job as themselves.
    pub(crate) fn find(name: &str) -> Result<Self, OwnerError> {
        if !runs_for_another(name) {
            return Ok(Self(None));
        }
        let failed = |source| OwnerError::Lookup { name: name.to_owned(), source };
        let unknown =
            || OwnerError::Unknown { name: name.to_owned(), host: trainyard_platform::host_name().unwrap_or_default() };
        let user = User::from_name(name).map_err(failed)?.ok_or_else(unknown)?;
        let groups = getgrouplist(&CString::new(name).map_err(|_| unknown())?, user.gid).map_err(failed)?;
        Ok(Self(Some(Ids {
            user: Uid::from_raw(user.uid.as_raw()),
            group: Gid::from_raw(user.gid.as_raw()),
            groups: groups.iter().map(|group| Gid::from_raw(group.as_raw())).collect(),
        })))
    }

    /// Runs `work` on this thread with the owner's rights and no others.
    pub(crate) fn with_rights<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let Some(ids) = &self.0 else { return Ok(work()) };
        let group = rustix::process::getegid();
        let groups = rustix::process::getgroups()?;
        set_thread_groups(&ids.groups)?;
        let switched =
            set_thread_res_gid(None, ids.group, None).and_then(|()| set_thread_res_uid(None, ids.user, None));
        let result = switched.map(|()| work());
        set_thread_res_uid(None, Uid::ROOT, None)?;
        set_thread_res_gid(None, group, None)?;
        set_thread_groups(&groups)?;
        Ok(result?)
    }

    /// Takes on the owner's ids with no way back. The process must have a single thread.
    pub(crate) fn switch_permanently(&self) -> io::Result<()> {
        let Some(Ids { user, group, groups }) = &self.0 else { return Ok(()) };
        set_thread_groups(groups)?;
        set_thread_res_gid(*group, *group, *group)?;
        Ok(set_thread_res_uid(*user, *user, *user)?)
    }

    /// Makes `command` run as the owner, and with no signal blocked.
    #[expect(unsafe_code)]
    pub(crate) fn apply_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let owner = self.clone();
        let before_exec = move || {
            SigSet::empty().thread_set_mask()?;
            owner.switch_permanently()
        };
        // SAFETY: the closure only makes system calls, and allocates nothing.
        unsafe { command.pre_exec(before_exec) }
    }

    /// Creates a folder that only the owner can enter, unless it exists. The owner must not be able to write to its parent.
    pub(crate) fn create_private_folder(&self, folder: &Path) -> io::Result<()> {
        create_root(folder.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        match DirBuilder::new().mode(0o700).create(folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => self.chown(folder),
        }
    }

    /// Empties a private folder as the owner, removes it as this process, and returns the bytes freed.
    pub(crate) fn remove_private_folder(&self, folder: &Path, dry_run: bool) -> io::Result<u64> {
        if !folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            return Ok(0);
        }
        let freed = self.with_rights(|| {
            if !dry_run {
                disk::make_folders_writable(folder)?;
            }
            disk::children(folder).iter().map(|path| disk::clear(path, dry_run)).sum::<io::Result<u64>>()
        })??;
        if !dry_run {
            fs::remove_dir(folder)?;
        }
        Ok(freed)
    }

    /// Gives `path` to the owner. They must not be able to write to its folder, or they could swap it for another file.
    pub(crate) fn chown(&self, path: &Path) -> io::Result<()> {
        let Some(ids) = &self.0 else { return Ok(()) };
        std::os::unix::fs::lchown(path, Some(ids.user.as_raw()), Some(ids.group.as_raw()))
    }
}

/// Creates the parent of private folders, and its own parents, so that other users can pass through but not list them.
pub fn create_root(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o711).create(folder)?;
    // The umask may have taken some of those permissions away.
    for created in missing {
        fs::set_permissions(created, Permissions::from_mode(0o711))?;
    }
    Ok(())
}
