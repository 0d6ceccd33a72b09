//! What the layout of a checkpoint folder, and the markers beside it, say about whether its save was finished.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::names::is_temporary;
use super::reader::Reader;

const MAX_INDEX: u64 = 64 << 20;
/// The Hugging Face Trainer keeps this file in a checkpoint while it saves on a signal.
const SENTINEL: &str = "checkpoint-is-incomplete.txt";
/// After a save, `DeepSpeed`, Megatron and verl write its step to a file beside the folder. Each pair is the prefix of
/// such a folder's name, and the name of that file.
const LATEST_FILES: [(&str, &str); 3] = [
    ("global_step", "latest"),
    ("iter_", "latest_checkpointed_iteration.txt"),
    ("global_step_", "latest_checkpointed_iteration.txt"),
];

/// How a checkpoint folder shows that its save was not finished. The content of its files is not looked at.
pub(crate) fn folder_defect(folder: &Path) -> Option<String> {
    let names = names_in(folder)?;
    if names.is_empty() {
        return Some("is empty".to_owned());
    }
    if names.contains(SENTINEL) {
        return Some(format!("is marked as incomplete by {SENTINEL}"));
    }
    // The parts of a checkpoint, such as its model and its optimizer, may each have a folder.
    let of_a_part = |name: &String| {
        let part = folder.join(name);
        missing_part(&part, &names_in(&part)?).map(|missing| format!("{name}/{missing}"))
    };
    let missing = missing_part(folder, &names)
        .or_else(|| missing_trainer_state(folder, &names))
        .or_else(|| names.iter().find_map(of_a_part));
    if let Some(missing) = missing {
        return Some(format!("lacks {missing}"));
    }
    if names.iter().all(|name| is_temporary(name)) {
        return Some("holds only temporary files".to_owned());
    }
    unfinished_marker(folder).or_else(|| later_than_latest(folder))
}

fn names_in(folder: &Path) -> Option<BTreeSet<String>> {
    Some(fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
}

/// The name of a missing file that the other files in the folder call for.
fn missing_part(folder: &Path, names: &BTreeSet<String>) -> Option<String> {
    let has = |extension: &str| names.iter().any(|name| name.ends_with(extension));
    // PyTorch writes `.metadata` once all ranks are done, or `__RANK.metadata` if they do not wait for each other.
    if has(".distcp") && !has(".metadata") {
        return Some(".metadata".to_owned());
    }
    // TensorFlow moves the files out of `PREFIX_temp`, and writes the index last.
    if names.contains("variables_temp") && !has(".index") {
        return Some("variables.index".to_owned());
    }
    // sd-scripts writes `train_state.json` first. Accelerate then writes its files, and the random states last.
    if names.contains("train_state.json") && folder.to_string_lossy().ends_with("-state") && !has(".pkl") {
        return Some("random_states_0.pkl".to_owned());
    }
    // If a model is saved in one file, the shard index of an earlier save may have been left beside it.
    let is_index = |name: &&String| name.strip_suffix(".index.json").is_some_and(|model| !names.contains(model));
    let mut shards = names.iter().filter(is_index).filter_map(|index| shards(&folder.join(index))).flatten();
    shards.find(|shard| !folder.join(shard).exists())
}

/// The files that a Hugging Face shard index lists.
fn shards(index: &Path) -> Option<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let index: Index = serde_json::from_slice(&Reader::open(index).ok()?.head(MAX_INDEX).ok()?).ok()?;
    Some(index.weight_map.into_values().collect())
}

/// The Trainer writes its arguments after the model, and its state last. Accelerate and `save_pretrained` write neither.
fn missing_trainer_state(folder: &Path, names: &BTreeSet<String>) -> Option<String> {
    const STATE: &str = "trainer_state.json";

    step_of(folder, "checkpoint-")?;
    (names.contains("training_args.bin") && !names.contains(STATE)).then(|| STATE.to_owned())
}

/// While `NeMo` writes the file or folder `NAME.ckpt` or `NAME`, it keeps a file `NAME-unfinished` beside it.
pub(super) fn unfinished_marker(checkpoint: &Path) -> Option<String> {
    let name = checkpoint.file_name()?.to_str()?;
    let stem = [".nemo", ".ckpt", "-EMA"].iter().fold(name, |name, end| name.strip_suffix(end).unwrap_or(name));
    let marker = format!("{stem}-unfinished");
    checkpoint.with_file_name(&marker).is_file().then(|| format!("is marked as incomplete by {marker}"))
}

fn later_than_latest(folder: &Path) -> Option<String> {
    LATEST_FILES.iter().find_map(|(prefix, file)| {
        let step = step_of(folder, prefix)?;
        let text = String::from_utf8(Reader::open(&folder.with_file_name(file)).ok()?.head(64).ok()?).ok()?;
        let latest: u64 = text.trim().trim_start_matches(prefix).parse().ok()?;
        (latest < step).then(|| format!("was not finished: the file {file} beside it names step {latest}"))
    })
}

fn step_of(folder: &Path, prefix: &str) -> Option<u64> {
    folder.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok()
}
