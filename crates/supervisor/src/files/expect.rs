//! Checking that a job that has exited with 0 has written the files in its `expect`, and that they are complete.

use super::evidence::Author;
use super::integrity;
use super::job_files::{JobFiles, MatchedFile};
use crate::resume::CarriedFiles;

/// The failure summary for the first of `globs` that is not met.
pub(crate) fn first_unmet(files: &JobFiles, globs: &[String]) -> Option<String> {
    let problem = globs.iter().find_map(|glob| problem_with(files, glob))?;
    Some(format!("exited 0, but {problem}"))
}

fn problem_with(files: &JobFiles, glob: &str) -> Option<String> {
    let (own, others): (Vec<_>, Vec<_>) =
        files.files_of(files.matches(glob)).into_iter().partition(|file| file.author.is_job());
    let overwritten = others.iter().find(|file| matches!(file.author, Author::Overwritten(_)));
    let uncertain = others.iter().find(|file| own.is_empty() && matches!(file.author, Author::Unknown(_)));
    if let Some(MatchedFile { path, author, .. }) = overwritten.or(uncertain) {
        return Some(format!("{} {author}", path.display()));
    }
    let carried = CarriedFiles::read(files.output_dir());
    let (copies, own): (Vec<_>, Vec<_>) =
        own.into_iter().partition(|file| carried.is_unchanged_copy(&file.path, &file.metadata));
    if own.is_empty() {
        return Some(match copies.first() {
            Some(copy) => format!("{} is still the copy from the job that it resumes", copy.path.display()),
            None => explain_no_match(files, glob),
        });
    }
    find_defect(files, &own)
}

fn explain_no_match(files: &JobFiles, glob: &str) -> String {
    let direct = files.matches(glob);
    // A deeper match is only suggested, since it may be part of a checkpoint rather than the result.
    if let Some(deeper) = files.matches_at_any_depth(glob).difference(&direct).last() {
        format!("wrote nothing that matches {glob}; **/{glob} would match {}", deeper.display())
    } else if direct.is_empty() {
        format!("wrote nothing that matches {glob}")
    } else {
        format!("what matches {glob} is empty or was there before")
    }
}

fn find_defect(files: &JobFiles, own: &[MatchedFile]) -> Option<String> {
    // A script may leave an empty file on purpose, as a sign that it is done.
    let is_done_marker = |file: &&MatchedFile| {
        file.metadata.len() == 0 && file.path.extension().is_none_or(|extension| extension != "safetensors")
    };
    let defective: Vec<_> = own
        .iter()
        .filter(|file| !is_done_marker(file))
        .filter_map(|file| Some((file, integrity::file_defect(&file.path)?)))
        .collect();
    // What an earlier attempt has left half-written does not count against this one, unless there is nothing else.
    let are_all_defective = defective.len() == own.len();
    let (file, defect) =
        defective.iter().find(|(file, _)| are_all_defective || files.is_new(&file.path, &file.metadata))?;
    Some(format!("{} {defect}", file.path.display()))
}
