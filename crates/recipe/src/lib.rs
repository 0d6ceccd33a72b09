//! The files that give a job its keys: job files, trainer profiles, and recipes, which are the job files that can be
//! asked for by name, with nothing but their parameters.

mod file;
mod folders;
mod library;
mod recipe;
mod schema;
mod source;
mod trainer;

use std::collections::BTreeMap;

pub use file::JobFile;
pub use library::Library;
pub use recipe::Recipe;
pub use source::{ReadTextError, read_text};
pub use trainer::{RecognizedTrainer, TrainerError, Trainers};
use trainyard_model::spec::Draft;

/// `[checkouts]`: for each program that recipes run, the job keys that say where it is.
pub type Checkouts = BTreeMap<String, Draft>;

/// Replaces a leading `~` by the home folder of this process.
pub fn expand_home(path: &str) -> String {
    let inside = std::path::Path::new(path).strip_prefix("~").ok().zip(std::env::home_dir());
    inside.map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest).to_string_lossy().into_owned())
}
