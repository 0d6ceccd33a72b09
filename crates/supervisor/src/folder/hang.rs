//! The files through which an agent asks where a stalled job's processes stand, and the supervisor answers.
//!
//! They are files and no signal, since the two may be on different hosts, and since an older supervisor ignores a file.

use std::io;

use rustix::fs::AtFlags;
use trainyard_model::hang::Hang;

use super::handle::Folder;

const REQUEST_FILE: &str = "hang.wanted";
const ANSWER_FILE: &str = "hang.json";
pub(crate) const HANG_AT_STOP_FILE: &str = "hang-at-stop.json";

/// The agent's side.
impl Folder {
    pub fn request_hang(&self) -> io::Result<()> {
        self.remove(ANSWER_FILE);
        self.create_file(REQUEST_FILE).map(drop)
    }

    /// The answer to the last request, once there is one. Like [`Self::hang_at_stop`], it has no summary and is not redacted.
    pub fn requested_hang(&self) -> Option<Hang> {
        self.read_hang(ANSWER_FILE)
    }

    /// Where the processes stood just before they were stopped as stalled.
    pub fn hang_at_stop(&self) -> Option<Hang> {
        self.read_hang(HANG_AT_STOP_FILE)
    }

    fn read_hang(&self, name: &str) -> Option<Hang> {
        serde_json::from_slice(&self.read(name).ok()??).ok()
    }
}

/// The supervisor's side.
impl Folder {
    /// Returns whether there was a request.
    pub(crate) fn take_hang_request(&self) -> bool {
        rustix::fs::unlinkat(&self.dir, REQUEST_FILE, AtFlags::empty()).is_ok()
    }

    pub(crate) fn write_requested_hang(&self, hang: &Hang) -> io::Result<()> {
        self.replace(ANSWER_FILE, &serde_json::to_vec(hang)?)
    }

    pub(crate) fn write_hang_at_stop(&self, hang: &Hang) -> io::Result<()> {
        self.replace(HANG_AT_STOP_FILE, &serde_json::to_vec(hang)?)
    }

    /// Opens the folder again, without sharing this handle's lock.
    pub(crate) fn reopen(&self) -> io::Result<Self> {
        Ok(Self { path: self.path.clone(), dir: self.open_file(".", rustix::fs::OFlags::RDONLY)? })
    }
}
