//! The new job's side of a resume: copies of what a further attempt of the old job would find.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use trainyard_content::{cannot, disk};
use trainyard_formats::manifest::MANIFEST_FILE;
use trainyard_model::sync::ResumedJob;
use trainyard_staging::WorkFolder;

use super::choice::CheckpointChoice;
use super::copy::{CarriedFiles, copy_file};
use super::keep::OldFiles;
use super::ledger::Ledger;
use super::record::{CarriedCheckpoint, FolderMoves};
use crate::files::checkpoints::without_digits;
use crate::files::walk::{canonical, files_under, is_our_event_file};

/// A checkpoint names others within this many bytes of the start of a file: `torch.save` puts the tensors last.
const MENTION_SEARCH_BYTES: u64 = 8 << 20;

pub(super) fn carry(old: &ResumedJob, found: &OldFiles, output_dir: &Path) -> io::Result<()> {
    let old_work = WorkFolder::beside(&old.output_dir);
    let work = WorkFolder::beside(output_dir);
    let choice = &found.choice;
    let earlier = CarriedCheckpoint::read(&old_work);
    let moves = FolderMoves::between(&old.output_dir, output_dir, earlier.as_ref());
    let ledger = Ledger::read(&old_work)?;
    let needed = needed_checkpoints(choice, &ledger);
    let unneeded = unneeded_checkpoints(choice, &needed);
    let is_wanted = |path: &Path| {
        let is_left_out = unneeded.iter().copied().chain(&found.final_results).any(|other| path.starts_with(other));
        let is_ours = path.ends_with(MANIFEST_FILE) || is_our_event_file(path);
        needed.iter().any(|checkpoint| path.starts_with(checkpoint)) || !(is_left_out || is_ours)
    };

    for folder in [&old.output_dir, &CarriedCheckpoint::folder(&old_work)] {
        copy_folder(&canonical(folder), &moves, is_wanted)?;
    }
    for (path, _) in old_work.written() {
        let path = canonical(&path);
        if let Some(copy) = moves.apply(&path).filter(|_| is_wanted(&path)) {
            copy_file(&path, &copy)?;
        }
    }
    let copy_of = |path: &Path| moves.apply(path).unwrap_or_else(|| CarriedCheckpoint::copy_of(&work, path));
    for checkpoint in needed.iter().filter(|checkpoint| moves.apply(checkpoint).is_none()) {
        for path in with_companions(checkpoint, &found.cwd, &old_work).iter().filter(|path| is_wanted(path)) {
            copy_file(&old_work.kept(path), &copy_of(path))?;
        }
    }

    CarriedFiles::record(output_dir)?;
    ledger.write(&work, |path| Some(copy_of(&canonical(path))).filter(|copy| copy.exists()))?;
    // With no ledger, only a job whose checkpoints all lie in one folder can be taken for a single training.
    let is_single_training = choice.all.iter().all(|other| other.parent() == choice.all[0].parent());
    let is_unassigned = earlier.is_some_and(|earlier| earlier.is_unassigned && choice.all.len() <= 1);
    let is_unassigned = is_unassigned || (!old.has_ledger && is_single_training);
    CarriedCheckpoint::new(old.job, copy_of(&choice.checkpoint), choice.rejection.clone(), moves, is_unassigned)?
        .write(&work)
}

/// The chosen checkpoint, those that it names, such as the best so far, and the last of each other training.
fn needed_checkpoints(choice: &CheckpointChoice, ledger: &Ledger) -> BTreeSet<PathBuf> {
    let mut needed: BTreeSet<_> = ledger.last_checkpoints().map(canonical).collect();
    let (newer, older) = choice.newer_and_older();
    needed.retain(|path| !newer.contains(path));
    needed.insert(choice.checkpoint.clone());

    for (file, _) in files_under(&choice.stored_at) {
        let mut bytes = Vec::new();
        // A file that cannot be read fails the copy, which says why.
        let _ = File::open(file).and_then(|file| file.take(MENTION_SEARCH_BYTES).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        needed.extend(older.iter().filter(|other| mentions(&text, other)).cloned());
    }
    needed
}

fn mentions(text: &str, checkpoint: &Path) -> bool {
    let name = format!("/{}", checkpoint.file_name().unwrap_or_default().display());
    text.match_indices(&name).any(|(at, _)| !text[at + name.len()..].starts_with(|next: char| next.is_ascii_digit()))
}

/// The checkpoints that were passed over, and the older ones that differ from a needed one only in their numbers.
fn unneeded_checkpoints<'a>(choice: &'a CheckpointChoice, needed: &BTreeSet<PathBuf>) -> Vec<&'a PathBuf> {
    let is_superseded = |path: &&PathBuf| {
        needed.iter().any(|other| other.parent() == path.parent() && without_digits(other) == without_digits(path))
    };
    let (newer, older) = choice.newer_and_older();
    newer.iter().chain(older.iter().filter(is_superseded)).filter(|path| !needed.contains(*path)).collect()
}

/// The kept files of a checkpoint, by their original paths. One that is a single file may need those beside it.
fn with_companions(checkpoint: &Path, cwd: &Path, old_work: &WorkFolder) -> Vec<PathBuf> {
    let folder = checkpoint.parent().filter(|_| old_work.kept(checkpoint).is_file()).unwrap_or(checkpoint);
    let kept = old_work.kept(folder);
    let originals =
        files_under(&kept).into_iter().filter_map(|(copy, _)| Some(folder.join(copy.strip_prefix(&kept).ok()?)));
    // The subfolders of the working folder are the rest of the project.
    originals.filter(|path| folder != cwd || path.parent() == Some(cwd)).collect()
}

/// A link to something in the old job's folders leads to its copy afterwards.
fn copy_folder(folder: &Path, moves: &FolderMoves, is_wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
    disk::walk(folder, |path, metadata| {
        let Some(copy) = moves.apply(path).filter(|_| is_wanted(path)) else { return Ok(false) };
        if metadata.is_dir() {
            fs::create_dir_all(&copy).map_err(cannot("create", &copy))?;
        } else if metadata.is_symlink() {
            let target = path.read_link()?;
            disk::remove(&copy)?;
            symlink(moves.apply(&target).unwrap_or(target), &copy).map_err(cannot("create", &copy))?;
        } else if metadata.is_file() {
            copy_file(path, &copy)?;
        }
        Ok(true)
    })
}
