//! Telling from its folder how far an attempt has come.

use std::io;

use trainyard_model::job::Ending;

use super::handle::{Folder, Preparing};
use super::marker::{START_MARKER, StartRecord, parse_start_record};

/// The content of a start marker is `None` if it has yet to be written, or was lost in a power failure.
#[derive(Debug, PartialEq)]
pub enum FolderState {
    /// No supervisor has won the start marker.
    Unclaimed,
    /// The same, but a supervisor is preparing the attempt.
    Preparing(Preparing),
    /// A live supervisor has won the start marker.
    Supervised(Option<StartRecord>),
    Ended(Option<StartRecord>, Ending),
    /// The supervisor has died without leaving an exit record.
    Abandoned(Option<StartRecord>),
}

impl Folder {
    /// The order of the reads matters. A supervisor locks, writes the marker, writes the record and unlocks. So seeing a
    /// marker, then no lock, and then no record can only mean that it has died.
    pub fn inspect(&self) -> io::Result<FolderState> {
        let was_claimed = match self.is_claimed() {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                return Ok(FolderState::Ended(None, Ending::Withdrawn));
            }
            claimed => claimed?,
        };
        let preparing = if was_claimed { None } else { self.read_preparing()? };
        // Until a supervisor has left one of those two, testing the lock could keep it from taking that.
        let is_supervised = (was_claimed || preparing.is_some()) && self.is_locked()?;
        // The marker is read again, as the supervisor may since have filled it, or taken it back on a full disk.
        let marker = self.read(START_MARKER)?;
        let start_record = marker.as_deref().and_then(parse_start_record);
        if let Some(ending) = self.read_exit_record()? {
            return Ok(FolderState::Ended(start_record, ending));
        }
        if was_claimed && marker.is_some() {
            return Ok(if is_supervised {
                FolderState::Supervised(start_record)
            } else {
                FolderState::Abandoned(start_record)
            });
        }
        Ok(match preparing {
            Some(preparing) if is_supervised => FolderState::Preparing(preparing),
            _ => FolderState::Unclaimed,
        })
    }

    /// Whether another supervisor has had this attempt already. One whose preparation failed has left a record but no
    /// marker.
    pub(crate) fn has_been_run(&self) -> io::Result<bool> {
        Ok(self.is_claimed()? || self.read_exit_record()?.is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::path::Path;

    use trainyard_model::Timestamp;
    use trainyard_model::job::Start;

    use super::*;
    use crate::folder::exit_record::{EXIT_RECORD, RESERVED_BYTES};
    use crate::linux::process::ProcessIdentity;

    fn start_record() -> StartRecord {
        StartRecord::new(ProcessIdentity::own().unwrap(), Start::new(Timestamp(0), 1))
    }

    fn two_views(root: &Path) -> (Folder, Folder) {
        let path = root.join("attempt");
        fs::create_dir(&path).unwrap();
        (Folder::open(&path).unwrap(), Folder::open(&path).unwrap())
    }

    #[test]
    fn a_folder_tells_a_live_supervisor_from_a_dead_one_and_an_ended_one() {
        let root = tempfile::tempdir().unwrap();
        let (agent, supervisor) = two_views(root.path());
        assert_eq!(agent.inspect().unwrap(), FolderState::Unclaimed);

        assert!(supervisor.try_lock().unwrap());
        let reserve = supervisor.reserve_exit_record().unwrap();
        supervisor.claim(&start_record()).unwrap();
        assert_eq!(agent.inspect().unwrap(), FolderState::Supervised(Some(start_record())));

        supervisor.unlock();
        assert_eq!(agent.inspect().unwrap(), FolderState::Abandoned(Some(start_record())));

        // A power loss can leave a record that was not yet synced as an empty file.
        supervisor.create_file(EXIT_RECORD).unwrap();
        assert_eq!(agent.inspect().unwrap(), FolderState::Abandoned(Some(start_record())));

        supervisor.create_file(EXIT_RECORD).unwrap().write_all(br#"{"kind": "of a later version"}"#).unwrap();
        let FolderState::Ended(_, Ending::Lost { summary }) = agent.inspect().unwrap() else { panic!("not ended") };
        assert!(summary.starts_with("this version cannot read"));

        let ending =
            Ending::Unstartable { cause: trainyard_model::FailureKind::Start, summary: "x".repeat(2 * RESERVED_BYTES) };
        supervisor.write_exit_record(&reserve, &ending).unwrap();
        assert_eq!(agent.inspect().unwrap(), FolderState::Ended(Some(start_record()), ending));
    }

    #[test]
    fn a_failed_preparation_keeps_a_second_supervisor_out() {
        let root = tempfile::tempdir().unwrap();
        let (first, second) = two_views(root.path());
        assert!(!second.has_been_run().unwrap());
        first.write_exit_record(&first.reserve_exit_record().unwrap(), &Ending::StoppedInPreparation).unwrap();
        assert!(second.has_been_run().unwrap());
    }

    #[test]
    fn a_cancel_that_was_cut_short_still_counts() {
        let root = tempfile::tempdir().unwrap();
        let (agent, supervisor) = two_views(root.path());
        fs::create_dir(agent.path.join(START_MARKER)).unwrap();
        assert!(supervisor.claim(&start_record()).is_err());
        assert_eq!(agent.inspect().unwrap(), FolderState::Ended(None, Ending::Withdrawn));
    }

    #[test]
    fn only_one_of_start_and_cancel_wins() {
        let root = tempfile::tempdir().unwrap();
        let (agent, supervisor) = two_views(root.path());
        assert!(agent.withdraw().unwrap());
        assert!(supervisor.claim(&start_record()).is_err());

        let (agent, supervisor) = two_views(root.path());
        supervisor.claim(&start_record()).unwrap();
        assert!(!agent.withdraw().unwrap());
        assert!(supervisor.claim(&start_record()).is_err());
        assert!(supervisor.is_claimed().unwrap());
    }
}
