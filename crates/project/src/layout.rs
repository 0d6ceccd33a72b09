//! The names on a node that a client has to know too: where a job's copy of its code is, and the preloaded library.

use std::path::{Component, Path, PathBuf};

/// A job's work folder is its output folder with this extension added.
pub const WORK_EXTENSION: &str = "work";
/// The entry of a work folder that holds the copy of the code, if the job reaches above its tree.
pub const AROUND: &str = "around";
/// The variable that names the preloaded library's folder in a job.
pub const PRELOAD_VARIABLE: &str = "TRAINYARD_PRELOAD";
pub const PRELOAD_LIBRARY: &str = "libtrainyard.so";

pub fn work_folder(output_dir: &Path) -> PathBuf {
    output_dir.with_added_extension(WORK_EXTENSION)
}

/// The copy of the code in a work folder. The job can replace the link `code`, so only one into [`AROUND`] is followed.
pub fn code_folder(work_folder: &Path) -> PathBuf {
    let is_ours = |target: &PathBuf| {
        target.starts_with(AROUND) && target.components().all(|component| matches!(component, Component::Normal(_)))
    };
    let linked = work_folder.join("code").read_link().ok().filter(is_ours);
    work_folder.join(linked.unwrap_or_else(|| "code".into()))
}

/// Takes the library out of a value of `LD_PRELOAD`, for a job that is submitted from inside another.
pub fn without_preload_library(list: &str) -> String {
    let others = list.split([':', ' ']).filter(|library| !library.ends_with(PRELOAD_LIBRARY));
    others.collect::<Vec<_>>().join(":")
}
