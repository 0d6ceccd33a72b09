//! The names that writers give to a file until it is complete.

/// Whether a name is of the kind that a file or folder has while it is being written, before it is renamed.
pub(crate) fn is_temporary(name: &str) -> bool {
    const ENDINGS: [&str; 6] = [".part", ".partial", ".incomplete", ".inprogress", ".temp", "-unfinished"];

    let name = name.to_ascii_lowercase();
    let is_tmp = |word: &str| matches!(word.trim_end_matches(|c: char| c.is_ascii_digit()), "tmp" | "tempstate");
    // Python's `tempfile` adds eight characters to `tmp`, and Rust's six to `.tmp`.
    let stem = name.split('.').next().unwrap_or_default();
    let is_random = stem.starts_with("tmp") && stem.len() == 11 || name.starts_with(".tmp");
    // `temp` alone is as likely to mean a temperature, so it counts only where TensorFlow adds it to a checkpoint's prefix.
    let is_tensorflow_prefix = |prefix: &str| {
        prefix.ends_with(|c: char| c.is_ascii_digit()) || prefix.ends_with("ckpt") || prefix == "variables"
    };
    name.split(['.', '-', '_']).any(is_tmp)
        || is_random
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.strip_suffix("_temp").is_some_and(is_tensorflow_prefix)
}
