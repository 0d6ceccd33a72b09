//! Finding the code of a job that runs in its user's folder, in order to record it at the submit.
//!
//! That is the source and config files of its project, of the paths that its command names, and of what its Python
//! imports from other folders. They are stored as a tree whose paths start at `/`, in the same store as snapshots.
//!
//! A folder that is too large to walk, such as a home folder, is only probed for the names that the code mentions.

mod finder;
mod kinds;
mod python;
mod submit;
mod walk;

pub use finder::FoundCode;
pub use kinds::{is_among_configs, is_compiled, is_plain_json, is_source, is_surely_code, is_weights, may_be_code};
pub use submit::find_code;
