//! An attempt's folder, which is all that an agent and a supervisor share.
//!
//! | Entry | Written by | Meaning |
//! |---|---|---|
//! | a lock on the folder | supervisor | The supervisor is alive, and the attempt has not ended. |
//! | `spec.json` | agent | The format's version and the `Assignment`. It is replaced when the GPUs are granted. |
//! | `preparing.json` | supervisor | [`Preparing`]. A preparation comes before the start marker, and may be repeated. |
//! | `staged.json` | supervisor | The result of staging. |
//! | `facts.jsonl` | supervisor | See [`trainyard_formats::manifest`]. |
//! | `start` | whoever comes first | The start marker: a file with a supervisor's [`StartRecord`], or a cancel's folder. |
//! | `log`, `times` | supervisor | See [`trainyard_formats::log`]. |
//! | a lock on `log` | supervisor | The supervisor has yet to finish `feed` and `artifacts.json`. |
//! | `feed`, `artifacts.json` | supervisor | See [`trainyard_formats::feed`] and [`trainyard_formats::artifact`]. |
//! | `saves.json` | supervisor | When the job writes its checkpoints: see [`trainyard_model::saves`]. |
//! | `time-limit.json` | agent | A time limit that replaces the one in `spec.json`. |
//! | `diverged` | agent | The job has `stop_on`, and its loss stays not finite. |
//! | `skip-hashes` | agent | A cancel does not want to wait for the hashes in `artifacts.json`. |
//! | `series*`, `reading.json` | agent | What the agent has read from the log: see [`trainyard_formats::series`]. |
//! | `hang.wanted` | agent | The job has stalled, and the agent asks where its processes stand. |
//! | `hang.json`, `hang-at-stop.json` | supervisor | The answer, and the same from just before a stop as stalled. |
//! | `exit.reserve` | supervisor | Room for the exit record. |
//! | `exit.json` | supervisor | The exit record. An empty or torn one counts as absent. |
//!
//! On a cluster the two are on different hosts, and further files take the place of the locks.
//!
//! # Why an attempt runs at most once
//!
//! 1. The server commits the assignment, with the node's boot id, before it sends it.
//! 2. Supervisors, and an agent that cancels, compete for one start marker, which is created exclusively. A stop that comes
//!    between the marker and the job's start is looked for last, and a cancel is answered only once the node has it.
//! 3. The marker is not synced, so a power loss may take it. An attempt of an earlier boot, or one that was seen to start,
//!    is therefore never ordered to start. The server calls it `missing`, and without an exit record it is `lost`.
//! 4. The folder of a settled attempt is kept. If a database that was restored from a copy asks for the attempt again, it
//!    gets the result.

mod exit_record;
pub(crate) mod format1;
mod handle;
mod hang;
pub(crate) mod log;
mod marker;
mod spec_file;
mod state;
mod version;

pub(crate) use exit_record::{EXIT_RECORD, parse_record};
pub use handle::{Folder, Preparing};
pub(crate) use handle::{SAVES_FILE, SPEC_FILE, STAGED_FILE};
pub(crate) use hang::HANG_AT_STOP_FILE;
pub use marker::StartRecord;
pub(crate) use marker::{JobProcesses, MarkerFile, START_MARKER, parse_start_record};
pub use state::FolderState;
pub use version::{WORK_DIR_FORMAT, check_format};
