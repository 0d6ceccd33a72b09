//! Job files, and recipes: the job files that can be asked for by name, with nothing but their parameters.

mod file;
mod library;
mod recipe;
mod schema;
mod source;

use std::collections::BTreeMap;

pub use file::JobFile;
pub use library::Library;
pub use recipe::Recipe;
pub use source::{ReadTextError, read_text};
use trainyard_model::spec::Draft;

/// `[checkouts]`: for each program that recipes run, the job keys that say where it is.
pub type Checkouts = BTreeMap<String, Draft>;

/// Replaces a leading `~` by the home folder of this process.
pub fn expand_home(path: &str) -> String {
    let inside = std::path::Path::new(path).strip_prefix("~").ok().zip(std::env::home_dir());
    inside.map_or_else(|| path.to_owned(), |(rest, home)| home.join(rest).to_string_lossy().into_owned())
}
