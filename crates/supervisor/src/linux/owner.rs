//! Acting as a job's owner.
//!
//! A supervisor that is root stays root, so that the job can neither signal it nor forge what is in its folder. It
//! takes the owner's rights for as long as it touches the job's own files. The system calls are made directly, since
//! the C library's would change every thread.

use std::ffi::CString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::SigSet;
use nix::unistd::{User, getgrouplist};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use trainyard_content::disk;

/// Empty where jobs run as this process does.
#[derive(Clone, Debug, Default)]
pub(crate) struct Owner(Option<Ids>);

#[derive(Clone, Debug)]
struct Ids {
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

/// Whether this process has more rights than the owner of a job may use.
pub fn runs_for_another(owner: &str) -> bool {
    owner != "root" && rustix::process::geteuid().is_root()
}

impl Owner {
    /// Root runs a job as its owner or not at all. Anyone else runs every job as themselves.
    pub(crate) fn find(name: &str) -> Result<Self, String> {
        if !runs_for_another(name) {
            return Ok(Self(None));
        }
        let failed = |error| format!("cannot look up the user {name}: {error}");
        let unknown = || format!("there is no Unix user {name} on {}", super::host::name().unwrap_or_default());
        let user = User::from_name(name).map_err(failed)?.ok_or_else(unknown)?;
        let groups = getgrouplist(&CString::new(name).map_err(|_| unknown())?, user.gid).map_err(failed)?;
        Ok(Self(Some(Ids {
            user: Uid::from_raw(user.uid.as_raw()),
            group: Gid::from_raw(user.gid.as_raw()),
            groups: groups.iter().map(|group| Gid::from_raw(group.as_raw())).collect(),
        })))
    }

    /// Runs `work` with the owner's rights and no others, on this thread.
    pub(crate) fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let Some(ids) = &self.0 else { return Ok(work()) };
        let (group, groups) = (rustix::process::getegid(), rustix::process::getgroups()?);
        set_thread_groups(&ids.groups)?;
        let assumed = set_thread_res_gid(None, ids.group, None).and_then(|()| set_thread_res_uid(None, ids.user, None));
        let result = assumed.map(|()| work());
        set_thread_res_uid(None, Uid::ROOT, None)?;
        set_thread_res_gid(None, group, None)?;
        set_thread_groups(&groups)?;
        Ok(result?)
    }

    /// For good. The process must have one thread.
    pub(crate) fn assume(&self) -> io::Result<()> {
        let Some(Ids { user, group, groups }) = &self.0 else { return Ok(()) };
        set_thread_groups(groups)?;
        set_thread_res_gid(*group, *group, *group)?;
        Ok(set_thread_res_uid(*user, *user, *user)?)
    }

    /// Has `command` run as the owner for good, and with no signal blocked.
    #[expect(unsafe_code)]
    pub(crate) fn equip<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let owner = self.clone();
        // SAFETY: it makes system calls, and allocates nothing.
        unsafe {
            command
                .pre_exec(move || SigSet::empty().thread_set_mask().map_err(Into::into).and_then(|()| owner.assume()))
        }
    }

    /// Makes a folder that is the owner's alone, unless it is there. It must be in one that they cannot write.
    pub(crate) fn provide(&self, folder: &Path) -> io::Result<()> {
        crate::files::outputs::create_root(folder.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        match DirBuilder::new().mode(0o700).create(folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => self.give(folder),
        }
    }

    /// Removes a folder from [`Owner::provide`], and gives the size that this frees.
    pub(crate) fn clear(&self, folder: &Path, dry_run: bool) -> io::Result<u64> {
        if !folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return Ok(0);
        }
        let empty = || {
            (!dry_run).then(|| disk::open_up(folder)).transpose()?;
            disk::children(folder).iter().map(|path| disk::clear(path, dry_run)).sum::<io::Result<u64>>()
        };
        let size = self.act(empty)??;
        (!dry_run).then(|| std::fs::remove_dir(folder)).transpose().map(|_| size)
    }

    /// `path` must be in a folder that the owner cannot write.
    pub(crate) fn give(&self, path: &Path) -> io::Result<()> {
        let give = |ids: &Ids| std::os::unix::fs::lchown(path, Some(ids.user.as_raw()), Some(ids.group.as_raw()));
        self.0.as_ref().map_or(Ok(()), give)
    }
}
