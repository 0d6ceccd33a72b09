//! Finding the files that look like code, but are really outputs or data. A job reads those as they are now, and not as
//! they were recorded at its submit.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_model::spec::{CodeRecord, Program, Spec};
use trainyard_model::sync::Assignment;
use trainyard_preload::Journal;
use trainyard_project::record::{is_plain_json, is_source, is_surely_code, may_be_code};
use trainyard_staging::Cache;

use super::recorded::RecordedCode;
use crate::files::evidence::NodeWrites;
use crate::files::walk::canonical;

/// An exit record names at most this many generated paths.
const MAX_GENERATED_PATHS: usize = 16;

/// The files that a job has written and that a later job may have recorded as its code. If there are too many, their
/// folders stand for them.
pub(crate) fn written_by(journal: &Journal) -> Vec<PathBuf> {
    let mut paths: BTreeSet<_> = journal.paths().filter(|path| path.to_str().is_some() && may_be_code(path)).collect();
    paths.extend(journal.moved_folders().filter(|path| path.to_str().is_some()));
    let mut depth = paths.iter().map(|path| path.ancestors().count()).max().unwrap_or(0);
    while paths.len() > MAX_GENERATED_PATHS {
        // The deepest paths are replaced by their parents.
        paths = paths
            .into_iter()
            .filter_map(|path| if path.ancestors().count() == depth { path.parent() } else { Some(path) })
            .collect();
        depth -= 1;
    }
    paths.into_iter().filter(|path| path.exists()).map(Path::to_owned).collect()
}

/// Loads the job's recorded code, and leaves out the files that are outputs or data. `journal` is the job's own, and `cwd`
/// is canonical.
pub(crate) fn load_recorded_code(
    spec: &Spec,
    assignment: &Assignment,
    journal: &Journal,
    cwd: &Path,
) -> io::Result<RecordedCode> {
    let Some(record) = spec.provenance.record else { return Ok(RecordedCode::default()) };
    let mut code = RecordedCode::load(record, &Cache(assignment.local.cache.clone()).store())?;
    let named = paths_in(&spec.program, cwd);
    let awaited = spec.wait_for.clone().map(|line| paths_in(&Program::Shell(line), cwd)).unwrap_or_default();
    let mut outputs = OutputDetector { assignment, record, journal, node_writes: None };

    code.remove_files(|path, has_changed| {
        // Jobs pass each other results in plain JSON files, and update those while others run.
        let is_data = is_plain_json(path)
            && if has_changed { outputs.is_written_by_any_job(path) } else { !named.contains(path) };
        let is_awaited = awaited.contains(path) && !is_source(path);
        is_data || is_awaited || outputs.is_meant_for_this_job(path, has_changed)
    });
    code.forget_removed_results(|path| named.contains(path));
    // A job is meant to see what it waits for, and what it names although that did not exist at its submit.
    if spec.wait_for.is_none() {
        code.hide_added(record.at, |path| named.contains(path) || outputs.is_meant_for_this_job(path, true));
    }
    Ok(code)
}

/// Every word of a command as a path, both with and without its symlinks resolved.
fn paths_in(program: &Program, cwd: &Path) -> BTreeSet<PathBuf> {
    let words = program.words().into_iter().filter_map(|word| word.rsplit('=').next()).map(str::to_owned);
    let paths = words.chain(program.scripts()).map(|word| cwd.join(word));
    paths.flat_map(|path| [canonical(&path), path.components().collect()]).collect()
}

struct OutputDetector<'a> {
    assignment: &'a Assignment,
    record: CodeRecord,
    journal: &'a Journal,
    /// This is read when it is first needed, which for most jobs is never.
    node_writes: Option<NodeWrites>,
}

impl OutputDetector<'_> {
    /// Whether the file was written by this job, or by one that it runs `after`.
    fn is_meant_for_this_job(&mut self, path: &Path, has_changed: bool) -> bool {
        let Assignment { generated, local, .. } = self.assignment;
        if self.journal.written(path).is_some() || generated.contains(path) {
            return true;
        }
        // A folder in `generated` stands for many files, and the user's edits may be among them.
        if !has_changed || !path.ancestors().any(|folder| generated.contains(folder)) {
            return false;
        }
        // We cannot read the journals of other nodes, so on a shared filesystem the file's name has to decide.
        self.is_written_by_any_job(path) || (local.shares_filesystem && !is_surely_code(path))
    }

    fn is_written_by_any_job(&mut self, path: &Path) -> bool {
        let output_dir = &self.assignment.output_dir;
        let outputs = output_dir.parent().unwrap_or(output_dir);
        self.node_writes.get_or_insert_with(|| NodeWrites::since(self.record.at, outputs)).is_written_by_a_job(path)
    }
}
