//! Staging brings a job its code, data, image and environment. Synchronous.
//!
//! Two short-lived processes do it. [`receive`] is the agent's, and gets through the agent what the server has. [`stage`]
//! is the supervisor's: it runs the user's own git, installers and podman, and so outlives the agent.
//!
//! Both have only the job owner's rights, so that root never writes into a folder that a user can change. Either may be
//! killed at any moment, which the [`Cache`] is built to survive.
//!
//! What a node learns for the manifest, such as a list of packages, leaves as [`StagingMessage::Fact`]. It ends up in a file of the
//! attempt's folder that uploads as the log does, so it is in no report and in no job's record.

mod cache;
mod dependencies;
mod error;
mod image;
mod podman;
mod receive;
mod repo;
mod report;
mod request;
mod stage;
mod staged;
mod surroundings;
mod tools;
mod verify;
mod work;

pub use cache::{Cache, EntryUsage, verify_and_lock};
pub use dependencies::installed_in;
pub use podman::{Podman, exports};
pub use receive::receive;
pub use report::StagingMessage;
pub use request::StagingRequest;
pub use stage::stage;
pub use staged::Staged;
pub use verify::verify;
pub use work::WorkFolder;
