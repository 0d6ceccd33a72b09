//! The files that look like code, yet are a job's outputs or its data. A job gets these as they are.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use trainyard_model::spec::{Program, Record, Spec};
use trainyard_model::sync::Assignment;
use trainyard_preload::Journal;
use trainyard_project::record::{is_plain_json, is_source, is_surely_code, may_be_code};
use trainyard_staging::Cache;

use super::recorded::RecordedCode;
use crate::files::{JobWrites, real};

/// So many paths go into an exit record.
const MAX_GENERATED: usize = 16;

/// What a job has written that a later one may have recorded as its code. Of too many files, their folders.
pub(crate) fn by(journal: &Journal) -> Vec<PathBuf> {
    let mut paths: BTreeSet<_> = journal.paths().filter(|path| path.to_str().is_some() && may_be_code(path)).collect();
    paths.extend(journal.moved_folders().filter(|path| path.to_str().is_some()));
    let mut depth = paths.iter().map(|path| path.ancestors().count()).max().unwrap_or(0);
    while paths.len() > MAX_GENERATED {
        let shorten = |path| if Path::ancestors(path).count() == depth { Path::parent(path) } else { Some(path) };
        paths = paths.into_iter().filter_map(shorten).collect();
        depth -= 1;
    }
    paths.into_iter().filter(|path| path.exists()).map(Path::to_owned).collect()
}

/// The job's recorded code, without those files. `journal` is its own, and `cwd` has no links.
pub(crate) fn code_without(
    spec: &Spec,
    assignment: &Assignment,
    journal: &Journal,
    cwd: &Path,
) -> io::Result<RecordedCode> {
    let Some(record) = spec.provenance.record else { return Ok(RecordedCode::default()) };
    let mut code = RecordedCode::load(record, &Cache(assignment.local.cache.clone()).store())?;
    let named = paths_in(&spec.program, cwd);
    let awaited = spec.wait_for.clone().map(|line| paths_in(&Program::Shell(line), cwd)).unwrap_or_default();
    let mut outputs = Outputs { assignment, record, journal, writes: None };

    code.release(|path, has_changed| {
        // Jobs pass each other results in such files, and update them while others run.
        let is_data =
            is_plain_json(path) && if has_changed { outputs.is_any_jobs(path) } else { !named.contains(path) };
        is_data || (awaited.contains(path) && !is_source(path)) || outputs.is_for_this_job(path, has_changed)
    });
    code.forget_removed_results(|path| named.contains(path));
    // What a job waits for, or names without its being there yet, it is meant to see.
    if spec.wait_for.is_none() {
        code.hide_added(record.at, |path| named.contains(path) || outputs.is_for_this_job(path, true));
    }
    Ok(code)
}

fn paths_in(program: &Program, cwd: &Path) -> BTreeSet<PathBuf> {
    let words = program.words().into_iter().filter_map(|word| word.rsplit('=').next()).map(str::to_owned);
    let paths = words.chain(program.scripts()).map(|word| cwd.join(word));
    paths.flat_map(|path| [real(&path), path.components().collect()]).collect()
}

struct Outputs<'a> {
    assignment: &'a Assignment,
    record: Record,
    journal: &'a Journal,
    /// Read at the first question, which most jobs never ask.
    writes: Option<JobWrites>,
}

impl Outputs<'_> {
    /// Whether this job has written the file, or one that it comes after.
    fn is_for_this_job(&mut self, path: &Path, has_changed: bool) -> bool {
        let Assignment { generated, local, .. } = self.assignment;
        if self.journal.written(path).is_some() || generated.contains(path) {
            return true;
        }
        // A folder stands for many files, and the user's edits may be among them.
        if !has_changed || !path.ancestors().any(|folder| generated.contains(folder)) {
            return false;
        }
        // The journals of other nodes are out of reach, so there the file's name has to tell.
        self.is_any_jobs(path) || (local.shares_filesystem && !is_surely_code(path))
    }

    fn is_any_jobs(&mut self, path: &Path) -> bool {
        let output_dir = &self.assignment.output_dir;
        let outputs = output_dir.parent().unwrap_or(output_dir);
        self.writes.get_or_insert_with(|| JobWrites::since(self.record.at, outputs)).has(path)
    }
}
