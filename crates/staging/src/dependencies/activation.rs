//! What `conda activate` does besides setting PATH. Packages such as CUDA and the compilers bring scripts for it.

use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_model::spec::Table;

use super::files::{entries, has_extension, read_json};
use crate::tools;

/// Prints the environment, sources its arguments, and prints the environment again.
const RUN_SCRIPTS: &str = r#"env -0; printf '\0'; for script; do . "$script" >&2; done; env -0"#;

/// The variables that differ from `env` once the conda environment at `prefix` is active. PATH is always among them.
pub(super) fn variables(env: &Table, prefix: &Path) -> io::Result<Table> {
    let path = format!("{}/bin:{}", prefix.display(), env.get("PATH").map_or("", String::as_str));
    let mut changed = Table::from([("PATH".into(), path), ("CONDA_PREFIX".into(), prefix.display().to_string())]);
    for file in activation_files(prefix, "env_vars.d", "json") {
        let listed = read_json(&file)?;
        changed.extend(entries(&listed).filter_map(|(name, value)| Some((name.into(), value.as_str()?.into()))));
    }
    let scripts = activation_files(prefix, "activate.d", "sh");
    if scripts.is_empty() {
        return Ok(changed);
    }
    let mut shell = tools::command(env, tools::find(env, "bash").unwrap_or_else(|| "/bin/sh".into()));
    let printed = tools::output_text(shell.envs(&changed).args(["-c", RUN_SCRIPTS, "activate"]).args(scripts))?;
    let (before, after) = printed.split_once("\0\0").unwrap_or_default();
    let new = after.split('\0').filter(|line| !before.split('\0').any(|old| old == *line));
    changed.extend(new.filter_map(|line| line.split_once('=')).map(|(name, value)| (name.into(), value.into())));
    Ok(changed)
}

fn activation_files(prefix: &Path, folder: &str, extension: &str) -> Vec<PathBuf> {
    let mut files = disk::children(&prefix.join("etc/conda").join(folder));
    files.retain(|file| has_extension(file, &[extension]));
    files.sort();
    files
}
